"""TD3 (Fujimoto et al. 2018), and DDPG (Lillicrap et al. 2016), which is TD3 without its three additions.

For a team they are MADDPG (Lowe et al. 2017), with shared weights.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.config.schema import Count, NonNegative, Positive, Schema
from ding_lite.engine.optimiser import Target
from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_actor_critic import Actor, Critics, QActorCriticConfig
from ding_lite.policy.base import Batch, Metrics, Policy, of_the_present
from ding_lite.policy.critic import CriticLearnConfig, CriticLearner
from ding_lite.policy.settings import CollectConfig, OffPolicyConfig, OffPolicyLearnConfig, TeamOption
from ding_lite.rl_utils.losses import weighted_mean


class NoiseRange(Schema):
    min: float = -0.5
    """The lowest noise on a target action."""
    max: float = 0.5
    """The highest."""


class DelayedLearnConfig(CriticLearnConfig):
    learning_rate_actor: Positive = 1e-3
    """Adam's step size for the actor."""
    learning_rate_critic: Positive = 1e-3
    """And for the critics."""
    actor_update_freq: Count = 2
    """Critic steps for each step of the actor."""
    noise: bool = True
    """Smooth the targets with noise on their actions."""
    noise_sigma: NonNegative = 0.2
    """That noise's deviation, on the scale where the bounds are -1 and 1."""
    noise_range: NoiseRange = NoiseRange()


class TD3LearnConfig(DelayedLearnConfig, OffPolicyLearnConfig):
    update_per_collect: Count = 8


class TD3CollectConfig(CollectConfig):
    n_sample: Count = 16
    noise_sigma: NonNegative = 0.1
    """The deviation of the exploration noise."""


class TD3Config(OffPolicyConfig, TeamOption):
    reward_norm: bool = True
    model: QActorCriticConfig = QActorCriticConfig()
    learn: TD3LearnConfig = TD3LearnConfig()
    collect: TD3CollectConfig = TD3CollectConfig()


class DDPGConfig(TD3Config):
    model: QActorCriticConfig = QActorCriticConfig(twin_critic=False)
    learn: TD3LearnConfig = TD3LearnConfig(actor_update_freq=1, noise=False)


class TD3Policy(Policy):
    Config = TD3Config
    cfg: Any
    action_kinds = ("continuous",)
    needs_bounds = True

    def build(self, model: nn.Module | None) -> None:
        cfg, controls = self.cfg, self.outputs.controls
        critics = self.placed(Critics(self.inputs, controls, 0, cfg.model, model))
        self.critic = CriticLearner(self, critics, cfg.learn.learning_rate_critic)
        self.actor = self.placed(Actor(self.inputs, controls, cfg.model, model))
        self.actor_optimiser = self.adam(self.actor.parameters(), cfg.learn.learning_rate_actor)
        self.target_actor = Target(self.actor)

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return {"control": self.actor(obs).tanh()}

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        control = self.act(obs, state)["control"]
        noise = self.cfg.collect.noise_sigma * self.rng.standard_normal(control.shape, np.float32)
        return {"control": (control + noise).clip(-1, 1)}

    def update(self, batch: Batch) -> Metrics:
        learn, critic = self.cfg.learn, self.critic
        with torch.no_grad():
            control = self.target_actor(batch.next_obs).tanh()
            if learn.noise:
                noise = (learn.noise_sigma * self.noise(control.shape)).clamp(
                    learn.noise_range.min, learn.noise_range.max
                )
                control = (control + noise).clamp(-1, 1)
            next_value = critic.target(batch.next_obs, of_the_present(control, batch.next_present)).amin(0)
        metrics = critic.step(
            critic.network(batch.obs, of_the_present(batch.action["control"], batch.present)), next_value, batch
        )
        if self.clock.train_iter % learn.actor_update_freq == 0:
            control = of_the_present(self.actor(batch.obs).tanh(), batch.present)
            actor_loss = self.actor_loss(critic.network.judge(batch.obs, control, first_only=True), control, batch)
            metrics |= self.actor_optimiser.step(actor_loss, actor_loss=actor_loss)
        self.target_actor.follow(learn.target_theta)
        return metrics

    def actor_loss(self, q: Tensor, control: Tensor, batch: Batch) -> Tensor:
        return -weighted_mean(q, batch.present)


class DDPGPolicy(TD3Policy):
    Config = DDPGConfig
