"""The critics of the off-policy actor-critic algorithms, with their target and optimiser."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from ding_lite.config.schema import BatchSize, Fraction, Steps
from ding_lite.engine.optimiser import Target
from ding_lite.model.q_actor_critic import Critics, QActorCriticConfig
from ding_lite.policy.base import Batch, Metrics, Policy
from ding_lite.policy.settings import LearnConfig, OfflineConfig
from ding_lite.rl_utils.losses import td_target, weighted_mean


class CriticLearnConfig(LearnConfig):
    batch_size: BatchSize = 256
    discount_factor: Fraction = 0.99
    """γ."""
    target_theta: Annotated[float, Field(gt=0, le=1)] = 0.005
    """The share of the way that a target network moves at each step."""


class CriticLearner(nn.Module):
    def __init__(self, policy: Policy, network: Critics, learning_rate: float) -> None:
        super().__init__()
        self.network, self._theta = network, policy.cfg.learn.target_theta
        self.optimiser = policy.adam(network.parameters(), learning_rate)
        self.target = Target(network)

    def step(self, q: Tensor, next_value: Tensor, batch: Batch, penalty: Tensor | None = None) -> Metrics:
        """Move each critic's `q`, (critics, B, ...), towards r + γ·`next_value`, (B, ...)."""
        shape = (-1,) + (1,) * (next_value.ndim - 1)
        target = td_target(batch.reward.view(shape), batch.discount.view(shape), next_value)
        error = q - target
        loss = weighted_mean((error * error).sum(0), batch.weight)
        if penalty is None:
            metrics = self.optimiser.step(loss, critic_loss=loss)
        else:
            metrics = self.optimiser.step(loss + penalty, critic_loss=loss, penalty=penalty)
        self.target.follow(self._theta)
        priority = error.detach().abs().mean(0)
        if batch.present is not None and batch.weight is not None:
            priority = priority * (batch.weight > 0).view(shape)
        return metrics | {"target_q": target, "priority": priority}


class OfflineCriticConfig(OfflineConfig):
    nstep: Steps = 1
    """Rewards summed before the target bootstraps."""
    reward_norm: bool = True
    model: QActorCriticConfig = QActorCriticConfig(actor_head_hidden_size=128, critic_head_hidden_size=128)
