"""The critics of the off-policy actor-critic algorithms, with their target and optimiser."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from ding_lite.config.schema import Count, Fraction
from ding_lite.model.q_actor_critic import Critics
from ding_lite.policy.base import Batch, Metrics, Policy
from ding_lite.policy.optimiser import Target
from ding_lite.policy.settings import OffPolicyLearnConfig
from ding_lite.rl_utils.losses import td_target, weighted_mean


class CriticLearnConfig(OffPolicyLearnConfig):
    batch_size: Count = 256
    update_per_collect: Count = 8
    discount_factor: Fraction = 0.99
    """γ."""
    target_theta: Annotated[float, Field(gt=0, le=1)] = 0.005
    """The share of the way that a target network moves at each step."""


class CriticLearner(nn.Module):
    def __init__(self, policy: Policy, network: Critics, learning_rate: float) -> None:
        super().__init__()
        self.network, self._theta = network, policy.cfg.learn.target_theta
        self.optimiser = policy.adam(network.parameters(), learning_rate)
        self.target = Target(network, self.optimiser)

    def step(self, q: Tensor, next_value: Tensor, batch: Batch) -> Metrics:
        """Move each critic's `q`, (critics, B, ...), towards r + γ·`next_value`, (B, ...)."""
        shape = (-1,) + (1,) * (next_value.ndim - 1)
        target = td_target(batch.reward.view(shape), batch.discount.view(shape), next_value)
        error = q - target
        loss = weighted_mean((error * error).sum(0), batch.weight)
        metrics = self.optimiser.step(loss, critic_loss=loss)
        self.target.follow(self._theta)
        return metrics | {"target_q": target, "priority": error.detach().abs().mean(0)}
