"""What the policy-gradient algorithms share: the network, sampling from it, advantages and minibatches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.config.schema import Decay, Fraction, NonNegative, Positive, Steps
from ding_lite.data.rollout import Rollout, take
from ding_lite.envs.contract.layout import MASK, Arrays
from ding_lite.model.actor_critic import ActorCritic
from ding_lite.model.inputs import Tensors
from ding_lite.model.shortcut import shortcut
from ding_lite.policy.base import Policy
from ding_lite.policy.settings import CollectConfig, LearnConfig, PolicyConfig
from ding_lite.rl_utils.distributions import ActionDistribution
from ding_lite.rl_utils.losses import presence_weights, weighted_mean
from ding_lite.rl_utils.moments import RunningMoments, standardised
from ding_lite.rl_utils.returns import gae, lag_weights

_MOST_PREPARED_BYTES = 1 << 23


class GradientLearnConfig(LearnConfig):
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    """The decay of Adam's means of the gradient and of its square."""
    eps: Positive = 1e-5
    """Added to Adam's denominator."""
    entropy_weight: NonNegative = 0.0
    """The weight of the entropy bonus."""
    adv_norm: bool = True
    """Standardise advantages in each batch."""
    grad_clip_value: Positive | None = 0.5


class OnPolicyLearnConfig(GradientLearnConfig):
    sequence_len: Steps = 16
    """With a recurrent layer: the steps through which gradients flow."""


class AdvantageLearnConfig(OnPolicyLearnConfig):
    value_weight: NonNegative = 0.5
    """The weight of the value loss."""
    value_norm: bool = True
    """The critic predicts returns divided by their running size."""


class AdvantageCollectConfig(CollectConfig):
    discount_factor: Fraction = 0.99
    """γ."""
    gae_lambda: Fraction = 0.95
    """λ: 0 trusts the critic after one step, 1 never does."""
    unroll_len: Literal[1] = 1


class GradientConfig(PolicyConfig):
    action_space: Literal["discrete", "continuous", "hybrid"] | None = None
    """Not needed. If given, it is checked against the env."""


@dataclass
class Minibatch:
    """For a recurrent network `obs` is padded sequences, and `real` lists the rows that the other columns are for."""

    obs: Tensors
    state: Tensor | None
    real: Tensor | None
    action: Tensors
    present: Tensor | None  # in a team whose agents come and go: each row's weight in the actor's losses
    log_prob: Tensor  # under the weights from before this rollout was learnt from
    advantage: Tensor  # standardised with `adv_norm`, and weighted for any lag or absence
    value: Any = None
    value_target: Any = None


class PolicyGradient(Policy):
    cfg: Any

    def build(self, model: nn.Module | None) -> None:
        learn = self.cfg.learn
        self.network = self.placed(self.make_network(model))
        self.state_size = self.network.memory.state_size if self.cfg.model.lstm_type else 0
        self.optimiser = self.adam(self.network.parameters(), learn.learning_rate, betas=learn.betas, eps=learn.eps)
        self.returns = RunningMoments()
        self._shortcut = None if self.state_size else shortcut(self.inputs, self.network.encoder, self.network.actor)

    def make_network(self, model: nn.Module | None) -> ActorCritic:
        orthogonal = getattr(self.cfg.learn, "ppo_param_init", True)
        return ActorCritic(self.inputs, self.outputs, self.cfg.model, model, orthogonal)

    def example_action(self) -> Arrays:
        size = self.outputs.choices + 2 * self.outputs.controls
        return super().example_action() | {"output": np.zeros((1, size), np.float32)}

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        output, _, state = self.network.forward(obs, state, with_value=False)
        return self.outputs.distribution(output, obs).mode() | ({} if state is None else {"next_state": state})

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """Notes the network's output, from which the log-probabilities are later computed in one pass."""
        if self._shortcut:
            output, after = self.network.completed(self._shortcut(obs)), None
        else:
            with self.acting():
                tensor, _, after = self.network.forward(
                    self.prepared(obs), self.tensor_or_none(state), with_value=False
                )
            output = tensor.cpu().numpy()
        action = self.outputs.sample(self.rng, output, obs)
        action["output"] = output
        return action if after is None else action | {"next_state": after.cpu().numpy()}

    @torch.no_grad()
    def _in_pieces(self, obs: Arrays, state: np.ndarray | None) -> list[Any]:
        """The network's outputs, values and next states for many rows, of which few are prepared at a time."""
        step, pieces = max(1, _MOST_PREPARED_BYTES // self.inputs.row_bytes), []
        for start in range(0, len(next(iter(obs.values()))), step):
            rows = slice(start, start + step)
            own = self.prepared({key: array[rows] for key, array in obs.items()})
            pieces.append(self.network(own, None if state is None else self.tensor(state[rows])))
        return [None if parts[0] is None else torch.cat(parts).cpu().numpy() for parts in zip(*pieces)]

    def log_probs(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray | None]:
        """Each action's log-probability before this rollout is learnt from, and its importance weight if data lags.

        A clip centred on the stale policy that acted would let each round undo the one before. So it is centred on
        the learner's, and the weights make up for the difference (Hilton et al. 2021).
        """
        action = self.tensors({key: rollout.action[key] for key in ("choice", "control") if key in rollout.action})
        masks = {MASK: self.tensor(rollout.obs[MASK])} if self.outputs.masked else {}

        def under(output: np.ndarray) -> np.ndarray:
            return self.outputs.distribution(self.tensor(output), masks).log_prob(action).cpu().numpy()

        acted = under(rollout.action["output"])
        if not self.data_lags:
            return acted, None
        now = under(self._in_pieces(rollout.obs, rollout.action.get("state"))[0])
        return now, lag_weights(now, acted)

    def advantages(self, rollout: Rollout) -> list[np.ndarray]:
        """GAE's advantages, the values and their targets, on the critic's own scale."""
        ends, scale = np.flatnonzero(rollout.successor < 0), self.returns.root_mean_square
        _, values, after = self._in_pieces(rollout.obs, rollout.action.get("state"))
        _, last_values, _ = self._in_pieces(take(rollout.next_obs, ends), None if after is None else after[ends])
        value = values * scale
        next_value = value[rollout.successor]
        next_value[ends] = last_values * scale
        reward, discount = self.scaled(rollout.reward), self.cfg.gamma * ~rollout.terminated
        advantage = gae(reward, value, next_value, discount, rollout.successor, self.cfg.collect.gae_lambda)
        if self.cfg.learn.value_norm:
            self.returns.update(value + advantage)
        return [column / self.returns.root_mean_square for column in (advantage, value, value + advantage)]

    def one_pass(
        self, rollout: Rollout, log_probs: tuple[np.ndarray, np.ndarray | None], columns: Sequence[np.ndarray]
    ) -> Iterator[Minibatch]:
        """The rollout once, shuffled, in nearly equal batches. `columns` are `Minibatch`'s, from `advantage` on."""
        learn, (log_prob, lag) = self.cfg.learn, log_probs
        action = {key: array for key, array in rollout.action.items() if key not in ("output", "state")}
        state, present = rollout.action.get("state"), self.team.present(rollout.obs) if self.team else None
        table, weights = np.stack([log_prob, *columns], dtype=np.float32), np.zeros(len(rollout), np.float32)
        units = self.rng.permutation(rollout.sequences(learn.sequence_len if self.state_size else 1))
        for unit in np.array_split(units, min(len(units), -(-len(rollout) // (learn.batch_size * self.agents)))):
            whole = unit[unit >= 0]  # the batch, of which this learner may get a part
            if learn.adv_norm:
                counted = whole if present is None else whole[present[whole]]
                table[1, counted] = standardised(table[1, counted])
            if present is not None:
                weights[whole] = presence_weights(present[whole])
                table[1, whole] *= weights[whole]
            if lag is not None:
                table[1, whole] *= lag[whole]
            unit = self.shard.part(unit)
            padded, first, real = unit.ravel(), None, None
            rows = padded[padded >= 0]
            if state is not None:
                first, real = self.tensor(state[unit[:, 0]]), self.tensor(np.flatnonzero(padded >= 0))
            obs, own = self.prepared(take(rollout.obs, padded)), self.tensors(take(action, rows))
            weight = None if present is None else self.tensor(weights[rows])
            yield Minibatch(obs, first, real, own, weight, *map(self.tensor, table.take(rows, 1)))

    def judge(self, obs: Tensors, state: Tensor | None, real: Tensor | None) -> tuple[ActionDistribution, Any]:
        """The current policy and values, for the real rows."""
        output, value, _ = self.network.forward(obs, state)
        if real is not None:
            output, value = output[real], None if value is None else value[real]
            obs = self.masks(obs, real)
        return self.outputs.distribution(output, obs), value

    def masks(self, obs: Tensors, rows: Tensor) -> Tensors:
        """All that a distribution needs of these rows' observations."""
        return {MASK: obs[MASK][rows]} if self.outputs.masked else {}

    def descend(
        self,
        distribution: ActionDistribution,
        policy_loss: Tensor,
        value_loss: Tensor | None,
        present: Tensor | None = None,
    ) -> dict[str, Any]:
        learn, total, terms = self.cfg.learn, policy_loss, {"policy_loss": policy_loss}
        if value_loss is not None:
            total, terms["value_loss"] = total.add(value_loss, alpha=learn.value_weight), value_loss
        if not learn.entropy_weight:
            return self.optimiser.step(total, **terms) | {
                "entropy": lambda: weighted_mean(distribution.entropy(), present)
            }
        terms["entropy"] = weighted_mean(distribution.entropy(), present)
        return self.optimiser.step(total.add(terms["entropy"], alpha=-learn.entropy_weight), **terms)
