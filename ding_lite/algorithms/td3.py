"""TD3 (Fujimoto et al. 2018). For a team it is MADDPG (Lowe et al. 2017), with shared weights."""

from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from ding_lite.config.schema import LEARNING_RATES, Count, NonNegative, Positive, Schema
from ding_lite.engine.target import Target
from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.inputs import Tensors
from ding_lite.policy.actor_critic import (
    CriticConfig,
    CriticLearnConfig,
    OffPolicyActorCritic,
    zero_absent_actions,
)
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.settings import OffPolicyCollectConfig, OffPolicyConfig, OffPolicyLearnConfig, TeamOption
from ding_lite.rl_utils.losses import weighted_mean


class NoiseRange(Schema):
    min: float = -0.5
    """The lowest noise on a target action."""
    max: float = 0.5
    """The highest noise on a target action."""


class DelayedLearnConfig(CriticLearnConfig):
    search_space = dict(learning_rate_actor=LEARNING_RATES, learning_rate_critic=LEARNING_RATES)
    learning_rate_actor: Positive = 1e-3
    """Adam's step size for the actor."""
    learning_rate_critic: Positive = 1e-3
    """Adam's step size for the critics."""
    actor_update_freq: Count = 2
    """Critic steps for each step of the actor."""
    noise: bool = True
    """Target policy smoothing: add noise to the next action in the critics' targets."""
    noise_sigma: NonNegative = 0.2
    """The deviation of the noise on a target action, on the scale where the action's bounds are -1 and 1."""
    noise_range: NoiseRange = NoiseRange()


class TD3LearnConfig(DelayedLearnConfig, OffPolicyLearnConfig):
    update_per_collect: Count = 8


class TD3CollectConfig(OffPolicyCollectConfig):
    search_space = dict(noise_sigma=(0.03, 0.5))
    n_sample: Count = 16
    noise_sigma: NonNegative = 0.1
    """The deviation of the exploration noise."""


class DelayedConfig(CriticConfig):
    """The options that TD3 shares with TD3+BC."""

    learn: DelayedLearnConfig = DelayedLearnConfig()


class TD3Config(DelayedConfig, OffPolicyConfig, TeamOption):
    learn: TD3LearnConfig = TD3LearnConfig()
    collect: TD3CollectConfig = TD3CollectConfig()


class TD3Policy(OffPolicyActorCritic):
    Config: ClassVar[type[DelayedConfig]] = TD3Config
    cfg: DelayedConfig
    action_kinds = ("continuous",)
    needs_bounds = True

    def build(self, model: nn.Module | None) -> None:
        learn = self.cfg.learn
        self.build_parts(self.outputs.controls, learn.learning_rate_critic, learn.learning_rate_actor)
        self.target_actor = Target(self.actor)

    def only_for_learning(self) -> list[nn.Module]:
        return [self.critic, self.target_actor]

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return {"control": self.actor(obs).tanh()}

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        control = self.act(obs, state)["control"]
        collect = self.cfg.collect
        sigma = collect.noise_sigma if isinstance(collect, TD3CollectConfig) else 0.0  # TD3+BC has no such option
        noise = sigma * self.rng.standard_normal(control.shape, np.float32)
        return {"control": (control + noise).clip(-1, 1)}

    def inspect(self, obs: Tensors, state: Tensor | None) -> Tensors:
        control = self.greedy(obs, state)["control"]
        return {"mean": control, "q": self.critic.network.min_q(obs, control)}

    def draw_noise(self, rows: int) -> Tensors:
        return {"target": self.noise((rows, self.outputs.controls))} if self.cfg.learn.noise else {}

    def update(self, batch: Batch) -> Metrics:
        learn = self.cfg.learn
        critic = self.critic
        control = self.target_actor(batch.next_obs).tanh()
        if learn.noise:
            noise = (learn.noise_sigma * batch.noise["target"]).clamp(learn.noise_range.min, learn.noise_range.max)
            control = (control + noise).clamp(-1, 1)
        next_value = critic.target(batch.next_obs, zero_absent_actions(control, batch.next_live)).amin(0)
        q = critic.network(batch.obs, zero_absent_actions(batch.action["control"], batch.live))
        metrics = critic.step(q, next_value, batch)
        if self.phase():
            metrics |= self.improve_actor(batch)
        self.target_actor.follow(learn.target_theta)
        return metrics

    def updates_in_a_row(self) -> int:
        return super().updates_in_a_row() if self.cfg.learn.actor_update_freq == 1 else 1

    def phase(self) -> bool:
        """Whether this update trains the actor too, as one in every `actor_update_freq` does."""
        return self.clock.train_iter % self.cfg.learn.actor_update_freq == 0

    def improve_actor(self, batch: Batch) -> Metrics:
        control = zero_absent_actions(self.actor(batch.obs).tanh(), batch.live)
        q = self.critic.network.min_q(batch.obs, control, first_only=True)
        actor_loss = self.actor_loss(q, control, batch)
        return self.actor_optimiser.step(actor_loss, actor_loss=actor_loss)

    def actor_loss(self, q: Tensor, control: Tensor, batch: Batch) -> Tensor:
        return -weighted_mean(q, batch.live)
