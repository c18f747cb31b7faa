"""SAC (Haarnoja et al. 2018), with its temperature tuned to a target entropy."""

from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from ding_lite.config.schema import Count
from ding_lite.envs.contract.layout import Arrays, rows_in
from ding_lite.model.inputs import Tensors
from ding_lite.policy.actor_critic import (
    CriticConfig,
    OffPolicyActorCritic,
    SoftLearnConfig,
    Temperature,
    zero_absent_actions,
)
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.settings import OffPolicyCollectConfig, OffPolicyConfig, OffPolicyLearnConfig, TeamOption
from ding_lite.rl_utils.distributions import squashed_gaussian
from ding_lite.rl_utils.losses import weighted_mean

_LOG_STD_RANGE = (-20.0, 2.0)


class SACLearnConfig(SoftLearnConfig, OffPolicyLearnConfig):
    search_space = dict(update_per_collect=[4, 8, 16])
    update_per_collect: Count = 8


class SoftConfig(CriticConfig):
    learn: SoftLearnConfig = SoftLearnConfig()


class SACConfig(SoftConfig, OffPolicyConfig, TeamOption):
    learn: SACLearnConfig = SACLearnConfig()
    collect: OffPolicyCollectConfig = OffPolicyCollectConfig(n_sample=16)


class SACPolicy(OffPolicyActorCritic):
    Config: ClassVar[type[SoftConfig]] = SACConfig
    cfg: SoftConfig
    action_kinds: ClassVar[tuple[str, ...]] = ("continuous",)
    needs_bounds = True
    entropy_per_control: ClassVar[float] = -1.0  # the default target

    def build(self, model: nn.Module | None) -> None:
        learn = self.cfg.learn
        self.build_parts(2 * self.outputs.controls, (learn.learning_rate_q, learn.learning_rate_policy), model)
        self.temperature = Temperature(self, learn)

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return {"control": self.actor(obs)[:, : self.outputs.controls].tanh()}

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        noise = self.rng.standard_normal((rows_in(obs), self.outputs.controls), np.float32)
        return self.infer(SACPolicy._sampled, obs, noise)

    def inspect(self, obs: Tensors, state: Tensor | None) -> Tensors:
        """The deviation after the tanh is by Gauss-Hermite quadrature."""
        mean, (points, weights) = self.greedy(obs, state)["control"], np.polynomial.hermite_e.hermegauss(32)
        noise, share = (
            self.tensor(np.asarray(x, np.float32))[None, :, None] for x in (points, weights / weights.sum())
        )
        controls = self.sample(obs, noise)[0]
        variance = (share * (controls - (share * controls).sum(1, keepdim=True)).square()).sum(1)
        return {"mean": mean, "std": variance.sqrt(), "q": self.critic.network.min_q(obs, mean)}

    def _sampled(self, obs: Tensors, noise: Tensor) -> Tensors:
        return {"control": self.sample(obs, noise)[0]}

    def sample(self, obs: Tensors, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Controls in the shape of `noise`, (B, D) or (B, tries, D), and their log-probabilities."""
        output = self.actor(obs)
        mean, log_std = (output if noise.ndim == 2 else output[:, None]).chunk(2, -1)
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
        log_prob = log_prob if batch.next_live is None else log_prob * batch.next_live
        return (
            self.target_q(batch.next_obs, zero_absent_actions(control, batch.next_live))
            - self.temperature.alpha * log_prob
        )

    def target_q(self, obs: Tensors, control: Tensor) -> Tensor:
        """What a target believes of the target critics' values, (critics, B)."""
        return self.critic.target(obs, control).amin(0)

    def improve_actor(self, batch: Batch) -> Metrics:
        control, log_prob = self.sample(batch.obs, batch.noise["actor"])
        q = self.critic.network.min_q(batch.obs, zero_absent_actions(control, batch.live))
        actor_loss = weighted_mean(self.temperature.alpha * log_prob - q, batch.live)
        metrics, wanted = self.actor_optimiser.step(actor_loss, actor_loss=actor_loss), self.cfg.learn.target_entropy
        entropy = -weighted_mean(log_prob.detach(), batch.live)
        wanted = self.entropy_per_control * self.outputs.controls if wanted is None else wanted
        return metrics | self.temperature.step(entropy, wanted)
