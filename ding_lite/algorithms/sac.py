"""SAC (Haarnoja et al. 2018), with its temperature tuned to a target entropy."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from ding_lite.config.schema import BatchSize, Count, Width
from ding_lite.envs.contract.layout import Arrays, rows_in
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_actor_critic import QActorCriticConfig
from ding_lite.policy.actor_critic import (
    CriticConfig,
    OffPolicyActorCritic,
    SoftLearnConfig,
    Temperature,
    zero_absent_actions,
)
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.lr_scheduler import AUTO_SCHEDULE
from ding_lite.policy.settings import (
    OffPolicyCollectConfig,
    OffPolicyConfig,
    OffPolicyLearnConfig,
    TeamOption,
)
from ding_lite.rl_utils.distributions import squashed_gaussian
from ding_lite.rl_utils.losses import weighted_mean

_LOG_STD_RANGE = (-20.0, 2.0)


class ContinuousSoftLearnConfig(SoftLearnConfig):
    entropy_per_control: float = Field(default=-1.0, allow_inf_nan=False)
    """Without `target_entropy`: the target for each element of a continuous action, in nats."""


class SACLearnConfig(ContinuousSoftLearnConfig, OffPolicyLearnConfig):
    search_space = dict(update_per_collect=[4, 8, 16])
    update_per_collect: Count = 16
    batch_size: BatchSize = 128
    entropy_per_control: float = Field(default=-0.5, allow_inf_nan=False)


class SACModelConfig(QActorCriticConfig):
    norm_type: Literal["LN", "BN"] | None = "LN"
    actor_head_hidden_size: Width = 128
    critic_head_hidden_size: Width = 128


class SoftConfig(CriticConfig):
    """The options that SAC shares with CQL and XQC."""

    learn: ContinuousSoftLearnConfig = ContinuousSoftLearnConfig()


class SACConfig(SoftConfig, OffPolicyConfig, TeamOption):
    model: SACModelConfig = SACModelConfig()
    learn: SACLearnConfig = SACLearnConfig(lr_scheduler=AUTO_SCHEDULE)
    collect: OffPolicyCollectConfig = OffPolicyCollectConfig(n_sample=16)


class SACPolicy(OffPolicyActorCritic):
    Config: ClassVar[type[SoftConfig]] = SACConfig
    cfg: SoftConfig
    action_kinds: ClassVar[tuple[str, ...]] = ("continuous",)
    needs_bounds = True

    def build(self, model: nn.Module | None) -> None:
        learn = self.cfg.learn
        actor_outputs = 2 * self.outputs.controls  # means, then log deviations
        self.build_parts(actor_outputs, learn.learning_rate_q, learn.learning_rate_policy, model)
        self.temperature = Temperature(self, learn)

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return {"control": self.actor(obs)[:, : self.outputs.controls].tanh()}

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        noise = self.rng.standard_normal((rows_in(obs), self.outputs.controls), np.float32)
        return self.infer(SACPolicy._sampled, obs, noise)

    def inspect(self, obs: Tensors, state: Tensor | None) -> Tensors:
        mean = self.greedy(obs, state)["control"]
        # The deviation after the tanh has no closed form, so it is found by Gauss-Hermite quadrature.
        points, weights = np.polynomial.hermite_e.hermegauss(32)
        noise = self.tensor(points.astype(np.float32))[None, :, None]
        share = self.tensor((weights / weights.sum()).astype(np.float32))[None, :, None]
        controls, _ = self.sample(obs, noise)
        centred = controls - (share * controls).sum(1, keepdim=True)
        variance = (share * centred.square()).sum(1)
        return {"mean": mean, "std": variance.sqrt(), "q": self.critic.network.min_q(obs, mean)}

    def _sampled(self, obs: Tensors, noise: Tensor) -> Tensors:
        return {"control": self.sample(obs, noise)[0]}

    def sample(self, obs: Tensors, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Sample actions from the actor with standard normal `noise`. Returns them and their log-probabilities.

        `noise` and the actions are (batch, action size), or (batch, samples, action size) for several in each row.
        """
        output = self.actor(obs)
        if noise.ndim == 3:
            output = output[:, None]
        mean, log_std = output.chunk(2, -1)
        return squashed_gaussian(mean, log_std.clamp(*_LOG_STD_RANGE), noise)

    def draw_noise(self, rows: int) -> Tensors:
        return {name: self.noise((rows, self.outputs.controls)) for name in ("next", "actor")}

    def update(self, batch: Batch) -> Metrics:
        with self.not_learning():
            next_value = self.next_value(batch)
        q = self.critic.network(batch.obs, zero_absent_actions(batch.action["control"], batch.live))
        return self.critic.step(q, next_value, batch) | self.improve_actor(batch)

    def next_value(self, batch: Batch) -> Tensor:
        """The soft value of `batch.next_obs`, (B,)."""
        control, log_prob = self.sample(batch.next_obs, batch.noise["next"])
        if batch.next_live is not None:  # an absent agent earns no entropy bonus
            log_prob = log_prob * batch.next_live
        next_q = self.target_q(batch.next_obs, zero_absent_actions(control, batch.next_live))
        return next_q - self.temperature.alpha * log_prob

    def target_q(self, obs: Tensors, control: Tensor) -> Tensor:
        """The Q-value to bootstrap from, (B,): the lowest of the target critics' values."""
        return self.critic.target(obs, control).amin(0)

    def improve_actor(self, batch: Batch) -> Metrics:
        """Take one gradient step of the actor and one of the temperature, and return their metrics."""
        control, log_prob = self.sample(batch.obs, batch.noise["actor"])
        q = self.critic.network.min_q(batch.obs, zero_absent_actions(control, batch.live))
        actor_loss = weighted_mean(self.temperature.alpha * log_prob - q, batch.live)
        metrics = self.actor_optimiser.step(actor_loss, actor_loss=actor_loss)
        entropy = -weighted_mean(log_prob.detach(), batch.live)
        target_entropy = self.cfg.learn.target_entropy
        if target_entropy is None:
            target_entropy = self.cfg.learn.entropy_per_control * self.outputs.controls
        return metrics | self.temperature.step(entropy, target_entropy)
