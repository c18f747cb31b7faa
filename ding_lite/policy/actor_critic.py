"""What the off-policy actor-critic algorithms share: critics with their target, an actor, and a temperature."""

import math
from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from ding_lite.config.schema import DISCOUNT_FACTORS, LEARNING_RATES, BatchSize, Fraction, Positive, Steps
from ding_lite.engine.target import Target
from ding_lite.model.q_actor_critic import ActorNetwork, Critics, QActorCriticConfig
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.data_plan import DataPlan
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.settings import DatasetConfig, LearnConfig, OfflineConfig, PolicyConfig
from ding_lite.rl_utils.losses import td_target, weighted_mean


class CriticLearnConfig(LearnConfig):
    search_space = dict(discount_factor=DISCOUNT_FACTORS, target_theta=(0.002, 0.05), batch_size=[64, 128, 256])
    batch_size: BatchSize = 256
    discount_factor: Fraction = 0.99
    """γ."""
    target_theta: Annotated[float, Field(gt=0, le=1)] = 0.005
    """The share of the way that a target network moves at each step."""


class SoftLearnConfig(CriticLearnConfig):
    search_space = dict(learning_rate_q=LEARNING_RATES, learning_rate_policy=LEARNING_RATES)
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
    """What it is tuned for. By default -1 for each continuous element (-0.5 in `xqc`), or 30% of the most that the
    legal choices allow."""


class CriticConfig(PolicyConfig):
    reward_norm: bool = True
    model: QActorCriticConfig = QActorCriticConfig()
    learn: CriticLearnConfig = CriticLearnConfig()


class OfflineCriticConfig(CriticConfig, OfflineConfig):  # type: ignore[misc]
    nstep: Steps = 1
    """Rewards summed before the target bootstraps."""
    model: QActorCriticConfig = QActorCriticConfig(actor_head_hidden_size=128, critic_head_hidden_size=128)
    collect: DatasetConfig = Field({}, validate_default=True)

    def data_plan(self) -> DataPlan:
        return replace(super().data_plan(), nstep=self.nstep)


class CriticLearner(nn.Module):
    def __init__(self, policy: Policy, network: Critics, learning_rate: float, target_theta: float) -> None:
        super().__init__()
        self.network, self._theta = policy.placed(network), target_theta
        self.optimiser = policy.adam(network.parameters(), learning_rate)
        self.target = Target(network)

    def step(self, q: Tensor, next_value: Tensor, batch: Batch, penalty: Tensor | None = None) -> Metrics:
        """Move each critic's `q`, (critics, B, ...), towards r + γ·`next_value`, (B, ...)."""
        shape = (-1,) + (1,) * (next_value.ndim - 1)
        target = td_target(batch.reward.view(shape), batch.discount.view(shape), next_value)
        error = q - target
        terms = {"critic_loss": weighted_mean(error.square().sum(0), batch.weight)}
        terms |= {} if penalty is None else {"penalty": penalty}
        metrics = self.optimiser.step(torch.stack([*terms.values()]).sum(), **terms)
        self.target.follow(self._theta)
        priority = error.detach().abs().mean(0)
        if batch.live is not None and batch.weight is not None:
            priority = priority * (batch.weight > 0).view(shape)
        return metrics | {"target_q": target, "priority": priority}


class Temperature(nn.Module):
    """α, which falls while the policy's entropy is above its target and rises while it is below."""

    def __init__(self, policy: Policy, learn: SoftLearnConfig) -> None:
        super().__init__()
        self.log_alpha = nn.Parameter(torch.tensor(math.log(learn.alpha), device=policy.device), learn.auto_alpha)
        self.optimiser = policy.adam([self.log_alpha], learn.learning_rate_alpha) if learn.auto_alpha else None

    @property
    def alpha(self) -> Tensor:
        return self.log_alpha.detach().exp()

    def step(self, entropy: Tensor, target: Tensor | float) -> Metrics:
        if self.optimiser is not None:
            loss = self.log_alpha * (entropy - target).detach()
            self.optimiser.step(loss, alpha_loss=loss)
        return {"alpha": self.alpha, "entropy": entropy.detach()}


class OffPolicyActorCritic(Policy):
    cfg: CriticConfig

    def make_networks(self, actor_outputs: int, model: nn.Module | None) -> tuple[Critics, ActorNetwork]:
        critics = Critics(self.trunk, self.outputs.controls, self.outputs.choices, self.cfg.model)
        return critics, ActorNetwork(self.trunk, actor_outputs, self.cfg.model)

    def build_parts(self, actor_outputs: int, rates: tuple[float, float], model: nn.Module | None = None) -> None:
        """`rates` are the critics' and the actor's."""
        critics, actor = self.make_networks(actor_outputs, model)
        self.critic = CriticLearner(self, critics, rates[0], self.cfg.learn.target_theta)
        self.actor = self.placed(actor)
        self.actor_optimiser = self.adam(actor.parameters(), rates[1])
        self.is_heavy |= self.cfg.model.critic_head_hidden_size >= 256 and self.plan.batch_size >= 256

    def only_for_learning(self) -> list[nn.Module]:
        return [self.critic]


def zero_absent_actions(control: Tensor, live: Tensor | None) -> Tensor:
    """The env drops an absent agent's action, so its teammates' critics see zeros."""
    return control if live is None else control * (live > 0)[:, None]
