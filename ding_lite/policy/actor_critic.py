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
    """The discount γ of future rewards, for each step."""
    target_theta: Annotated[float, Field(gt=0, le=1)] = 0.005
    """Polyak averaging's τ: the share of the distance to the online network that a target network moves at each
    step."""


class SoftLearnConfig(CriticLearnConfig):
    search_space = dict(learning_rate_q=LEARNING_RATES, learning_rate_policy=LEARNING_RATES)
    learning_rate_q: Positive = 1e-3
    """Adam's step size for the critics."""
    learning_rate_policy: Positive = 1e-3
    """Adam's step size for the actor."""
    learning_rate_alpha: Positive = 3e-3
    """Adam's step size for the logarithm of the temperature α."""
    alpha: Positive = 0.01
    """The temperature α at the start: the reward for one nat of entropy."""
    auto_alpha: bool = True
    """Tune the temperature, so that the policy's entropy approaches `target_entropy`."""
    target_entropy: float | None = None
    """The entropy that the temperature is tuned for, in nats. By default `entropy_per_control` for each continuous
    element, or 30% of the entropy of a uniform choice among the legal actions."""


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
    """The critics' `network`, with its `optimiser` and its `target` network."""

    def __init__(self, policy: Policy, network: Critics, learning_rate: float, target_theta: float) -> None:
        super().__init__()
        self.network = policy.placed(network)
        self._theta = target_theta
        self.optimiser = policy.adam(network.parameters(), learning_rate)
        self.target = Target(network)

    def step(self, q: Tensor, next_value: Tensor, batch: Batch, penalty: Tensor | None = None) -> Metrics:
        """Take one gradient step on the critics' squared TD error, move their target, and return the metrics.

        `q` is (critics, batch, ...), and its target is r + γ·`next_value`, (batch, ...). Any `penalty` adds to the
        loss.
        """
        shape = (-1,) + (1,) * (next_value.ndim - 1)
        target = td_target(batch.reward.view(shape), batch.discount.view(shape), next_value)
        error = q - target
        terms = {"critic_loss": weighted_mean(error.square().sum(0), batch.weight)}
        if penalty is not None:
            terms["penalty"] = penalty
        metrics = self.optimiser.step(torch.stack([*terms.values()]).sum(), **terms)
        self.target.follow(self._theta)
        priority = error.detach().abs().mean(0)
        if batch.live is not None and batch.weight is not None:  # an absent agent's error sets no priority
            priority = priority * (batch.weight > 0).view(shape)
        return metrics | {"target_q": target, "priority": priority}


class Temperature(nn.Module):
    """SAC's α, the weight of the entropy. It falls while the entropy is above its target, and rises while below."""

    def __init__(self, policy: Policy, learn: SoftLearnConfig) -> None:
        super().__init__()
        log_alpha = torch.tensor(math.log(learn.alpha), device=policy.device)
        self.log_alpha = nn.Parameter(log_alpha, requires_grad=learn.auto_alpha)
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

    def build_parts(
        self, actor_outputs: int, critic_rate: float, actor_rate: float, model: nn.Module | None = None
    ) -> None:
        """Make `critic`, `actor` and `actor_optimiser`, with these learning rates."""
        critics, actor = self.make_networks(actor_outputs, model)
        self.critic = CriticLearner(self, critics, critic_rate, self.cfg.learn.target_theta)
        self.actor = self.placed(actor)
        self.actor_optimiser = self.adam(actor.parameters(), actor_rate)
        self.is_heavy |= self.cfg.model.critic_head_hidden_size >= 256 and self.plan.batch_size >= 256

    def only_for_learning(self) -> list[nn.Module]:
        return [self.critic]


def zero_absent_actions(control: Tensor, live: Tensor | None) -> Tensor:
    """`control` with zeros for absent agents. The env drops their actions, so teammates' critics must not see them."""
    return control if live is None else control * (live > 0)[:, None]
