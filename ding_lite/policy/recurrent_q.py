"""Q-learning on replayed sequences, with stored state: what R2D2 and QMIX share."""

import torch
from torch import Tensor, nn

from ding_lite.config.schema import BatchSize, Count, Positive
from ding_lite.model.inputs import Tensors
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import SequenceBatch
from ding_lite.policy.q_learning import QLearnConfig, QLearning, ValueConfig
from ding_lite.rl_utils.distributions import pick
from ding_lite.rl_utils.losses import large_margin_loss, squashed_value, td_target, unsquashed_value, weighted_mean

_WORST_STEP_SHARE = 0.9  # of a sequence's priority; the rest is its mean error


class SequenceLearnConfig(QLearnConfig):
    batch_size: BatchSize = 32
    update_per_collect: Count = 4
    learning_rate: Positive = 1e-3
    target_update_freq: Count = 50
    value_rescale: bool = True
    """Learn Q-values on a square-root scale, which keeps large returns from dominating the loss."""


class SequenceConfig(ValueConfig):
    learn: SequenceLearnConfig = SequenceLearnConfig()


class RecurrentQLearning(QLearning):
    cfg: SequenceConfig

    def takes_whole_model(self) -> bool:
        return False

    def build(self, model: nn.Module | None) -> None:
        super().build(model)
        self.state_size = self.q.memory.state_size

    def learnt_value(self, network: nn.Module, chosen: Tensor, batch: SequenceBatch) -> Tensor:
        """The value that the TD error compares, with one row for each env step. By default it is `chosen`.

        `chosen`, (players' rows, action heads), holds the Q-values of the chosen actions. QMIX mixes them into the
        team's value.
        """
        return chosen

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        q, next_state = self.q(obs, state)
        return {"choice": self.best(self.outputs.by_head(q), obs), "next_state": next_state}

    def inspect(self, obs: Tensors, state: Tensor | None) -> Tensors:
        if self.cfg.pools_rewards:  # an agent's own numbers only rank its actions, and have no unit
            return {}
        q = self.outputs.by_head(self.q(obs, state)[0])
        return self.outputs.greedy_values(unsquashed_value(q) if self.cfg.learn.value_rescale else q, obs)

    def update(self, batch: SequenceBatch) -> Metrics:
        learn = self.cfg.learn
        q = self._unrolled(self.q, batch)
        with torch.no_grad():
            target_q = self._unrolled(self.target, batch)
            best = self.best(q if learn.double_q else target_q, batch.obs)
            next_value = self.learnt_value(self.target.network, pick(target_q, best), batch)[batch.following]
            if learn.value_rescale:
                next_value = unsquashed_value(next_value)
            target = td_target(batch.reward[..., None], batch.discount[..., None], next_value)
            if learn.value_rescale:
                target = squashed_value(target)
        taken = self.learnt_value(self.q, pick(q, batch.action["choice"]), batch).view_as(target)
        error = (taken - target).where(batch.real[..., None], 0)
        step_errors = error.detach().abs().mean(2)
        mean_error = step_errors.sum(1) / batch.real.sum(1)
        priority = mean_error.lerp(step_errors.amax(1), _WORST_STEP_SHARE)
        losses = error.square() / batch.real.float().mean()  # so that their mean is over the real steps
        return self.descend(losses, batch.weight, priority, self._margin(q, batch))

    def _margin(self, q: Tensor, batch: SequenceBatch) -> Tensor | None:
        if batch.demo is None or not self.cfg.margin:
            return None
        losses = large_margin_loss(self.outputs.legal(q, batch.obs), batch.action["choice"], self.cfg.margin).mean(1)
        return weighted_mean(losses.view_as(batch.real) * batch.real / batch.real.float().mean(), batch.demo)

    def _unrolled(self, network: nn.Module, batch: SequenceBatch) -> Tensor:
        """The network's Q-values at every step, (rows, heads, choices), from the state after any burn-in."""
        state = batch.state
        burn_in = batch.burn_in
        if burn_in is not None and state is not None:
            with self.not_learning():
                _, refreshed = network(burn_in.obs, burn_in.state)
                state = torch.where(burn_in.is_available[:, None], refreshed, state)
        q, _ = network(batch.obs, state)
        return self.outputs.by_head(q)
