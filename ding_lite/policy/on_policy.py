"""What the policy-gradient algorithms share: the network, sampling from it, advantages and minibatches."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor, nn

from ding_lite.config.schema import DISCOUNT_FACTORS, LEARNING_RATES, Decay, Fraction, NonNegative, Positive, Steps
from ding_lite.data.rollout import Rollout, concatenate, take
from ding_lite.engine.compiler import rounded_up
from ding_lite.envs.contract.layout import Arrays, rows_in
from ding_lite.model.actor_critic import ActorConfig, ActorCritic
from ding_lite.model.inputs import Tensors
from ding_lite.policy.base import Metrics
from ding_lite.policy.data_plan import Rollouts
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.minibatches import Minibatch as Minibatch
from ding_lite.policy.minibatches import shuffled
from ding_lite.policy.settings import CollectConfig, CuriosityOption, LearnConfig, PolicyConfig
from ding_lite.rl_utils.distributions import ActionDistribution
from ding_lite.rl_utils.losses import presence_weights, weighted_mean
from ding_lite.rl_utils.moments import RunningMoments, explained_variance, standardised
from ding_lite.rl_utils.policy_gradient import gae, lag_weights

_MOST_PREPARED_BYTES, _MOST_ROWS = 1 << 23, 512
_GATHERED_BYTES = 1 << 20  # of observations, for as many minibatches as that holds


class GradientLearnConfig(LearnConfig):
    search_space = dict(learning_rate=LEARNING_RATES, entropy_weight=[0.0, 0.001, 0.003, 0.01, 0.03])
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
    search_space = dict(
        discount_factor=DISCOUNT_FACTORS,
        gae_lambda=dict(low=0.8, high=0.99, scale="near_one"),
        n_sample=[256, 512, 1024, 2048, 4096],
    )
    discount_factor: Fraction = 0.99
    """γ."""
    gae_lambda: Fraction = 0.95
    """λ: 0 trusts the critic after one step, 1 never does."""
    unroll_len: Literal[1] = 1


class GradientConfig(PolicyConfig, CuriosityOption):
    action_space: Literal["discrete", "continuous", "hybrid"] | None = None
    """Not needed. If given, it is checked against the env."""
    model: ActorConfig = ActorConfig()
    learn: GradientLearnConfig = GradientLearnConfig()


class Evaluated(NamedTuple):
    """The log-probabilities, entropy, values and features that the current network gives for a minibatch."""

    log_prob: Tensor  # of its actions, (B,)
    entropy: Tensor  # the mean
    value: Tensor
    features: Tensor
    kl: Tensor | None = None  # of each row, (B,), from the batch's `old_output` if it has one


class PolicyGradient(Policy):
    """The base class of the policy-gradient algorithms: PPO, A2C, REINFORCE and IMPALA.

    A subclass defines `loss`, and `minibatches` with the help of `advantages` and `one_pass`.
    """

    cfg: GradientConfig

    def loss(self, batch: Minibatch, now: Evaluated) -> tuple[Tensor, Tensors]:
        """Return the total loss to minimise, and its terms by name for the log."""
        raise NotImplementedError

    def update(self, batch: Any) -> Metrics:
        return self._descend(batch, self.evaluate_actions(batch))

    def _descend(self, batch: Minibatch, now: Evaluated) -> Metrics:
        total, terms = self.loss(batch, now)
        return self.optimiser.step(total, **terms)

    def finish_update(self, batch: Any, metrics: Metrics) -> None:
        metrics |= self._of_the_rollout

    def correct_past_rewards(self, rollout: Rollout) -> float:
        factor = super().correct_past_rewards(rollout)
        self.returns.rescale(1.0 if self.reward_scale else factor)
        return factor

    def evaluate_actions(self, batch: Minibatch) -> Evaluated:
        obs, columns = batch.obs, self.network(batch.obs, batch.state)[:3]
        if batch.real is not None:
            obs = {key: obs[key][batch.real] for key in self.outputs.mask_keys if key in obs}
            columns = [column[batch.real] if len(column) else column for column in columns]
        distribution = self.outputs.distribution(columns[0], obs)
        entropy = weighted_mean(distribution.entropy(), batch.live)
        old = None if batch.old_output is None else self.outputs.distribution(batch.old_output, obs)
        kl = None if old is None else distribution.kl_from(old)
        return Evaluated(distribution.log_prob(batch.action), entropy, columns[1], columns[2], kl)

    def extra_columns(self, rollout: Rollout) -> dict[str, np.ndarray | Arrays]:
        """Override this to pass more data to `loss`, which finds each entry's rows in `batch.extra`.

        An entry is an array with a row for each row of `rollout`, or a dict of such observations.
        """
        return {}

    def advantages(self, rollout: Rollout, lambda_: float, value_norm: bool) -> list[np.ndarray]:
        """Return [GAE advantages, values, value targets] for the rollout's rows, on the critic's own scale."""
        ends, scale = np.flatnonzero(rollout.successor < 0), self.returns.root_mean_square
        now = self._in_pieces(PolicyGradient._value, rollout.obs, rollout.action.get("state"))
        # The ends are repeated up to a whole piece, since each other number of rows would be compiled anew.
        rows = np.resize(ends, max(len(ends), min(len(rollout), self._piece_rows)))
        after = now["next_state"][rows] if self.state_size else None
        last = self._in_pieces(PolicyGradient._value, take(rollout.next_obs, rows), after)
        value = now["value"] * scale
        next_value = value[rollout.successor]
        next_value[ends] = last["value"][: len(ends)] * scale
        reward, discount = self.prepare.scaled(rollout.reward), rollout.discounts(self.plan.gamma)
        advantage = gae(reward, value, next_value, discount, rollout.successor, lambda_)
        self._of_the_rollout.update(explained_variance=explained_variance(value, value + advantage))
        if value_norm:
            self.returns.update(value + advantage)
        return [column / self.returns.root_mean_square for column in (advantage, value, value + advantage)]

    def log_probs(self, rollout: Rollout, outputs: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray | float]:
        """Each action's log-probability before this rollout is learnt from, and its importance weight.

        Where data lags, a clip centred on the stale policy that acted would let each round undo the one before. So it
        is centred on the learner's, and the weights make up for the difference (Hilton et al. 2021). The same is done
        if the caller gives `actor_outputs`.
        """
        action = self.tensors({key: rollout.action[key] for key in ("choice", "control") if key in rollout.action})
        acted = self.distribution_of(rollout, rollout.action["output"]).log_prob(action).cpu().numpy()
        if outputs is None and not self.data_lags:
            return acted, 1.0
        outputs = self.actor_outputs(rollout) if outputs is None else outputs
        now = self.distribution_of(rollout, outputs).log_prob(action).cpu().numpy()
        return now, lag_weights(now, acted)

    def actor_outputs(self, rollout: Rollout) -> np.ndarray:
        """The parameters of the action distribution for each row, under the present weights and normalisers."""
        return self._in_pieces(PolicyGradient._actor_output, rollout.obs, rollout.action.get("state"))["output"]

    def distribution_of(self, rollout: Rollout, outputs: np.ndarray) -> ActionDistribution:
        masks = {key: self.tensor(rollout.obs[key]) for key in self.outputs.mask_keys if key in rollout.obs}
        return self.outputs.distribution(self.tensor(outputs), masks)

    def one_pass(
        self,
        rollout: Rollout,
        log_probs: tuple[np.ndarray, Any],
        estimates: list[np.ndarray],
        sequence_len: int,
        old_outputs: np.ndarray | None = None,
        epochs: int = 1,
    ) -> Iterator[Minibatch]:
        """Yield shuffled minibatches for one pass over the rollout, or for as many as `epochs`.

        `log_probs` is the result of the method `log_probs`, and `estimates` that of `advantages`. With `old_outputs`,
        from `actor_outputs`, a loss gets each row's KL from them.
        """
        action = {key: array for key, array in rollout.action.items() if key not in ("output", "state")}
        state, live, extra = rollout.action.get("state"), self.players.live(rollout.obs), self.extra_columns(rollout)
        table = np.stack([log_probs[0], *estimates, np.broadcast_to(log_probs[1], len(rollout))], 1, dtype=np.float32)
        most = self.plan.batch_size * self.players.count
        batches = shuffled(rollout, most, sequence_len if self.state_size else 1, epochs, self.rng)
        together = 1 if self.state_size else max(1, _GATHERED_BYTES // (self.inputs.row_bytes * batches[0].size))
        for start in range(0, len(batches), together):  # to gather several costs little more than one
            parts, columns = zip(*(self._own_part(units, table, live) for units in batches[start : start + together]))
            units = np.concatenate(parts)
            padded, first, real = units.ravel(), None, None
            rows = padded[padded >= 0]
            if state is not None:
                first, real = self.tensor(state[units[:, 0]]), self.tensor(np.flatnonzero(padded >= 0))
            inputs = self.prepared(take(rollout.obs, padded)), first, real, self.tensors(take(action, rows))
            more = {
                name: self.prepared(take(column, rows)) if isinstance(column, dict) else self.tensor(column[rows])
                for name, column in extra.items()
            }
            log_prob, advantage, value, target, weight = map(self.tensor, np.concatenate(columns, 1))
            old = None if old_outputs is None else self.tensor(old_outputs.take(rows, 0))
            whole = Minibatch(*inputs, None if live is None else weight, more, log_prob, advantage, value, target, old)
            yield from whole.split([len(part) for part in parts])

    def _own_part(self, units: np.ndarray, table: np.ndarray, live: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """This learner's share of one batch's `units`, and the columns of `table` for their rows.

        The advantages are standardised over the whole batch, and then weighted.
        """
        whole = units[units >= 0]
        columns, counted = table.take(whole, 0).T.copy(), slice(None) if live is None else live[whole]
        if self.cfg.learn.adv_norm:
            columns[1, counted] = standardised(columns[1, counted])
        columns[1] *= columns[-1]
        if live is not None:
            columns[-1] = presence_weights(live[whole])
            columns[1] *= columns[-1]
        if self.shard.size == 1:
            return units, columns
        places = self.shard.part((units >= 0).cumsum().reshape(units.shape) - 1)
        units = self.shard.part(units)
        return units, np.ascontiguousarray(columns[:, places[units >= 0]])

    def takes_whole_model(self) -> bool:
        return not (self.cfg.model.lstm_type or self.players.agents)

    def build(self, model: nn.Module | None) -> None:
        learn = self.cfg.learn
        self.network = self.placed(self.make_network(model))
        memory = self.network.memory if self.cfg.model.lstm_type else None
        self.state_size = memory.state_size if memory else 0
        self.optimiser = self.adam(self.network.parameters(), learn.learning_rate, betas=learn.betas, eps=learn.eps)
        self._of_the_rollout: Metrics = {}
        self.returns, collection = RunningMoments(), self.plan.collection
        if isinstance(self.plan.source, Rollouts) and (memory or (collection and collection.episodes < math.inf)):
            self.compiler.stay_eager("the episodes' lengths change the shape of each batch", ("updates",))

    def make_network(self, model: nn.Module | None) -> ActorCritic:
        return ActorCritic(self.trunk, self.outputs, self.cfg.model, model)

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        output, _, _, state = self.network(obs, state, with_value=False)
        return self.outputs.distribution(output, obs).mode() | ({} if state is None else {"next_state": state})

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """Sample actions, and return them with the network's "output", from which `log_probs` later works."""
        return self.infer(PolicyGradient._sampled, obs, state, self.outputs.sampling_noise(self.rng, rows_in(obs)))

    def inspect(self, obs: Tensors, state: Tensor | None) -> Tensors:
        output, value, _, _ = self.network(obs, state)
        found = self.outputs.distribution(output, obs).parameters()
        return found | ({"value": value * self.returns.root_mean_square} if len(value) else {})

    def _actor_output(self, obs: Tensors, state: Tensor | None) -> Tensors:
        output, _, _, state = self.network(obs, state, with_value=False)
        return {"output": output} | ({} if state is None else {"next_state": state})

    def _sampled(self, obs: Tensors, state: Tensor | None, noise: Tensor) -> Tensors:
        noted = PolicyGradient._actor_output(self, obs, state)
        return self.outputs.sample(noted["output"], obs, noise) | noted

    def _value(self, obs: Tensors, state: Tensor | None) -> Tensors:
        _, value, _, state = self.network(obs, state)
        return {"value": value} | ({} if state is None else {"next_state": state})

    def noted_sizes(self) -> dict[str, int]:
        return {"output": self.outputs.choices + 2 * self.outputs.controls}

    def random(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """Warm up with `explore`, not uniform actions, since the gradient needs each action's probability."""
        return self.explore(obs, state)

    @property
    def _piece_rows(self) -> int:
        """Few enough rows to stay in the processor's cache. It is a power of two, which fills its recording exactly."""
        most = min(_MOST_ROWS, _MOST_PREPARED_BYTES // self.inputs.row_bytes)
        return rounded_up(most // 2 + 1, bits=1)

    def _in_pieces(self, method: Callable[..., Tensors], obs: Arrays, state: np.ndarray | None) -> Arrays:
        """`infer` for many rows, one piece at a time."""
        step, pieces = self._piece_rows, []
        for start in range(0, rows_in(obs), step):
            rows = slice(start, start + step)
            part = {key: array[rows] for key, array in obs.items()}
            pieces.append(self.infer(method, part, None if state is None else state[rows]))
        return concatenate(pieces)
