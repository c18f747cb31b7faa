"""IQL (Kostrikov et al. 2022): value only the dataset's actions, and imitate them in proportion to their advantage."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from ding_lite.config.schema import LEARNING_RATES, Positive
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_actor_critic import Critics
from ding_lite.policy.actor_critic import CriticLearnConfig, OfflineCriticConfig, OffPolicyActorCritic
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.imitation import Imitation
from ding_lite.policy.settings import OfflineLearnConfig
from ding_lite.rl_utils.distributions import pick
from ding_lite.rl_utils.losses import expectile_loss

_MOST_WEIGHT = 100.0  # of one row in the actor's loss


class IQLLearnConfig(CriticLearnConfig, OfflineLearnConfig):
    search_space = dict(
        learning_rate_q=LEARNING_RATES, learning_rate_policy=LEARNING_RATES, tau=(0.6, 0.95), beta=(0.5, 10.0)
    )
    learning_rate_q: Positive = 1e-3
    """Adam's step size for the critics."""
    learning_rate_policy: Positive = 1e-3
    """Adam's step size for the actor."""
    tau: Annotated[float, Field(gt=0, lt=1)] = 0.7
    """A state's value is this expectile of the Q-values of the dataset's actions: 0.5 is their mean, and 1 their
    best."""
    beta: Positive = 3.0
    """How sharply the actor prefers good actions, for advantages in units of their root mean square."""


class IQLConfig(OfflineCriticConfig):
    learn: IQLLearnConfig = IQLLearnConfig()


class IQLPolicy(Imitation, OffPolicyActorCritic):
    Config = IQLConfig
    cfg: IQLConfig
    action_kinds = ("discrete", "continuous")

    def build(self, model: nn.Module | None) -> None:
        learn = self.cfg.learn
        one_critic = self.cfg.model.model_copy(update={"twin_critic": False})
        self.value = self.placed(Critics(self.trunk, 0, 1, one_critic))
        self.value_optimiser = self.adam(self.value.parameters(), learn.learning_rate_q)
        actor_outputs = self.outputs.choices + self.outputs.controls
        self.build_parts(actor_outputs, learn.learning_rate_q, learn.learning_rate_policy)

    def inspect(self, obs: Tensors, state: Tensor | None = None) -> Tensors:
        estimates = super().inspect(obs, state)
        estimates["value"] = self.value(obs).view(-1)
        if self.outputs.controls:
            estimates["q"] = self.critic.network.min_q(obs, estimates["mean"])
        elif len(self.outputs.sizes) == 1:  # several heads' values mean something only as a sum
            estimates["q"] = self.outputs.by_head(self.critic.network(obs).amin(0))
        return estimates

    def update(self, batch: Batch) -> Metrics:
        learn = self.cfg.learn
        critic = self.critic
        with self.not_learning():
            q = self._q_of_batch_action(critic.target, batch).amin(0)
            next_value = self.value(batch.next_obs).view(-1)
        advantage = q - self.value(batch.obs).view(-1)
        value_loss = expectile_loss(advantage, learn.tau).mean()
        metrics = self.value_optimiser.step(value_loss, value_loss=value_loss)
        metrics |= critic.step(self._q_of_batch_action(critic.network, batch), next_value, batch)
        # The paper's β is for rewards scaled by hand to each benchmark; this one needs no such scale.
        scaled_advantage = advantage.detach() / (advantage.detach().square().mean().sqrt() + 1e-8)
        weight = (learn.beta * scaled_advantage).exp().clamp(max=_MOST_WEIGHT)
        actor_loss = (weight * self.imitation_loss(batch, power=2)).mean()
        return metrics | self.actor_optimiser.step(actor_loss, actor_loss=actor_loss)

    def _q_of_batch_action(self, critics: nn.Module, batch: Batch) -> Tensor:
        """Each critic's value of `batch.action`, (critics, B). The values of several discrete heads are summed."""
        if self.outputs.controls:
            return critics(batch.obs, batch.action["control"])
        q = self.outputs.by_head(critics(batch.obs).permute(1, 2, 0))  # (B, K, N, critics)
        return pick(q, batch.action["choice"]).sum(1).T
