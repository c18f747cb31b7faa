"""SAC (Haarnoja et al. 2018), with its temperature tuned to a target entropy."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.config.schema import Count, Positive
from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_actor_critic import Actor, Critics, QActorCriticConfig
from ding_lite.policy.base import Batch, Metrics, Policy, of_the_present
from ding_lite.policy.critic import CriticLearnConfig, CriticLearner
from ding_lite.policy.settings import CollectConfig, OffPolicyConfig, OffPolicyLearnConfig, TeamOption
from ding_lite.rl_utils.distributions import squashed_gaussian
from ding_lite.rl_utils.losses import weighted_mean

_LOG_STD_RANGE = (-20.0, 2.0)


class SoftLearnConfig(CriticLearnConfig):
    learning_rate_q: Positive = 1e-3
    """Adam's step size for the critics."""
    learning_rate_policy: Positive = 1e-3
    """For the actor."""
    learning_rate_alpha: Positive = 3e-3
    """For the temperature's logarithm."""
    alpha: Positive = 0.01
    """The first temperature: the reward for a unit of entropy."""
    auto_alpha: bool = True
    """Tune the temperature."""
    target_entropy: float | None = None
    """What it is tuned for. By default -1 for each continuous element, or 30% of the most that the legal choices
    allow."""


class SACLearnConfig(SoftLearnConfig, OffPolicyLearnConfig):
    update_per_collect: Count = 8


class SACConfig(OffPolicyConfig, TeamOption):
    reward_norm: bool = True
    model: QActorCriticConfig = QActorCriticConfig()
    learn: SACLearnConfig = SACLearnConfig()
    collect: CollectConfig = CollectConfig(n_sample=16)


class Temperature(nn.Module):
    """α, which falls while the policy's entropy is above its target and rises while it is below."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        learn = policy.cfg.learn
        self.log_alpha = nn.Parameter(torch.tensor(math.log(learn.alpha), device=policy.device))
        self.optimiser = policy.adam([self.log_alpha], learn.learning_rate_alpha) if learn.auto_alpha else None

    @property
    def alpha(self) -> float:
        return math.exp(self.log_alpha.item())

    def step(self, entropy: Tensor, target: Tensor | float) -> Metrics:
        if self.optimiser is not None:
            loss = self.log_alpha * (entropy - target).detach()
            self.optimiser.step(loss, alpha_loss=loss)
        return {"alpha": self.alpha, "entropy": entropy.detach()}


class SACPolicy(Policy):
    Config = SACConfig
    cfg: Any
    action_kinds: ClassVar[tuple[str, ...]] = ("continuous",)
    needs_bounds = True

    def build(self, model: nn.Module | None) -> None:
        learn, (critics, actor) = self.cfg.learn, self.make_networks(model)
        self.critic = CriticLearner(self, self.placed(critics), learn.learning_rate_q)
        self.actor = self.placed(actor)
        self.actor_optimiser = self.adam(self.actor.parameters(), learn.learning_rate_policy)
        self.temperature = Temperature(self)

    def make_networks(self, model: nn.Module | None) -> tuple[Critics, Actor]:
        inputs, controls, sizes = self.inputs, self.outputs.controls, self.cfg.model
        return Critics(inputs, controls, 0, sizes, model), Actor(inputs, 2 * controls, sizes, model)

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return {"control": self.actor(obs)[:, : self.outputs.controls].tanh()}

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        with self.acting():
            return {"control": self.sample(self.prepared(obs))[0].cpu().numpy()}

    def update(self, batch: Batch) -> Metrics:
        critic, alpha = self.critic, self.temperature.alpha
        with torch.no_grad():
            control, log_prob = self.sample(batch.next_obs)
            log_prob = log_prob if batch.next_present is None else log_prob * batch.next_present
            next_value = (
                critic.target(batch.next_obs, of_the_present(control, batch.next_present)).amin(0) - alpha * log_prob
            )
        metrics = critic.step(
            critic.network(batch.obs, of_the_present(batch.action["control"], batch.present)), next_value, batch
        )
        return metrics | self.improve_actor(batch)

    def improve_actor(self, batch: Batch) -> Metrics:
        critic, alpha, target_entropy = self.critic, self.temperature.alpha, self.cfg.learn.target_entropy
        control, log_prob = self.sample(batch.obs)
        control = of_the_present(control, batch.present)
        actor_loss = weighted_mean(alpha * log_prob - critic.network.judge(batch.obs, control), batch.present)
        metrics = self.actor_optimiser.step(actor_loss, actor_loss=actor_loss)
        target_entropy = -self.outputs.controls if target_entropy is None else target_entropy
        return metrics | self.temperature.step(-weighted_mean(log_prob.detach(), batch.present), target_entropy)

    def sample(self, obs: Tensors, tries: int = 0) -> tuple[Tensor, Tensor]:
        """Controls, (B, D) or (B, tries, D), and their log-probabilities."""
        output = self.actor(obs)
        mean, log_std = (output[:, None].expand(-1, tries, -1) if tries else output).chunk(2, -1)
        return squashed_gaussian(mean, log_std.clamp(*_LOG_STD_RANGE), self.noise(mean.shape))
