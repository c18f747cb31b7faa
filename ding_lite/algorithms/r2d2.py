"""R2D2 (Kapturowski et al. 2019): recurrent Q-learning on replayed sequences, with stored state and burn-in."""

from typing import Any, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from ding_lite.config.schema import BatchSize, Count, Natural, Positive, Steps
from ding_lite.data.sequences import Sequences
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_network import RecurrentQConfig, RecurrentQNetwork
from ding_lite.policy.base import Metrics
from ding_lite.policy.exploration import EpsOtherConfig
from ding_lite.policy.q_learning import QConfig, QLearnConfig, QLearning
from ding_lite.policy.settings import CollectConfig, PrioritisedReplayConfig
from ding_lite.rl_utils.distributions import pick
from ding_lite.rl_utils.losses import squashed_value, td_target, unsquashed_value
from ding_lite.rl_utils.returns import nstep_return

_WORST_STEP_SHARE = 0.9  # of a sequence's priority; the rest is its mean error


class R2D2LearnConfig(QLearnConfig):
    batch_size: BatchSize = 32
    update_per_collect: Count = 4
    learning_rate: Positive = 1e-3
    target_update_freq: Count = 50
    value_rescale: bool = True
    """Learn values on a square-root scale."""


class R2D2Config(QConfig):
    burnin_step: Natural = 4
    """Steps that only warm up the stored state, before those that are learnt from."""
    learn_unroll_len: Steps = 12
    """Steps learnt from in each sequence. A sample is one sequence: these and the burn-in."""
    priority: bool = True
    priority_IS_weight: bool = True
    model: RecurrentQConfig = RecurrentQConfig()
    learn: R2D2LearnConfig = R2D2LearnConfig()
    collect: CollectConfig = CollectConfig(n_sample=4)
    other: EpsOtherConfig = EpsOtherConfig(replay_buffer=PrioritisedReplayConfig(replay_buffer_size=5000))

    @model_validator(mode="after")
    def _can_learn_every_step(self) -> Self:
        if self.burnin_step > self.learn_unroll_len:
            raise ValueError("burnin_step must not exceed learn_unroll_len")
        if self.other.replay_buffer.her:
            raise ValueError("her does not work on sequences; dqn, c51, qrdqn, iqn, rainbow and discrete_sac take it")
        return self

    @property
    def sample_steps(self) -> int:
        return self.burnin_step + self.learn_unroll_len


class R2D2Policy(QLearning):
    Config = R2D2Config
    learns_sequences = True

    def make_network(self, model: nn.Module | None) -> nn.Module:
        network = RecurrentQNetwork(self.inputs, self.outputs.choices, self.cfg.model, model)
        self.state_size = network.memory.state_size
        return network

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        q, next_state = self.q(obs, state)
        return {"choice": self.best(self.outputs.by_head(q), obs), "next_state": next_state}

    def update(self, batch: Any) -> Metrics:
        (sequences, weight), cfg = batch, self.cfg
        members = self.members(sequences.obs)
        obs, rows = self.prepared(members), self.tensor(sequences.rows)
        present = self.team.present(members) if self.team else None
        counted = 1.0 if present is None else self.tensor(present)[:, None]  # an absent agent's value is not the team's
        q = self._unrolled(self.q, sequences, obs)
        columns = self.scaled(sequences.reward), sequences.terminated, sequences.successor
        reward, discount, last = map(self.tensor, nstep_return(sequences.rows, *columns, cfg.gamma, cfg.nstep))
        with torch.no_grad():
            target_q = self._unrolled(self.target, sequences, obs)
            best = self.best(q if cfg.learn.double_q else target_q, obs)
            following = self.target.network.mixed(pick(target_q, best) * counted, obs)[last + 1]  # type: ignore[operator]
            rescaled = cfg.learn.value_rescale
            target = td_target(
                reward[:, None], discount[:, None], unsquashed_value(following) if rescaled else following
            )
        taken = self.q.mixed(pick(q, self.tensor(sequences.action["choice"]).view(len(q), -1)) * counted, obs)
        error = taken[rows] - (squashed_value(target) if rescaled else target)
        errors = error.new_zeros(len(taken)).index_put_((rows,), error.detach().abs().mean(1))
        by_sequence = errors.view(sequences.count, -1)
        owner = rows // by_sequence.shape[1]
        mean = by_sequence.sum(1) / owner.bincount()
        priority = mean.lerp(by_sequence.amax(1), _WORST_STEP_SHARE)
        return self.descend(error.square(), None if weight is None else weight[owner], priority)

    def _unrolled(self, network: nn.Module, sequences: Sequences, obs: Tensors) -> Tensor:
        state = self.tensor(sequences.first_state).view(-1, self.state_size)
        if sequences.lead_in is not None and sequences.lead_in_state is not None:
            with torch.no_grad():
                _, warm = network(self.prepared(sequences.lead_in), self.tensor(sequences.lead_in_state))
            state = torch.where(self.tensor(sequences.has_lead_in)[:, None], warm, state)
        return self.outputs.by_head(network(obs, state)[0])
