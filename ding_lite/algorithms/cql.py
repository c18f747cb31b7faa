"""CQL (Kumar et al. 2020): push down the values of actions that the data does not show."""

import math

import torch
from torch import Tensor, nn

from ding_lite.algorithms.sac import SACPolicy, SoftLearnConfig
from ding_lite.config.schema import BatchSize, NonNegative, Width
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_actor_critic import Critics
from ding_lite.policy.base import Batch, Metrics
from ding_lite.policy.critic import CriticLearner, OfflineCriticConfig
from ding_lite.policy.settings import OfflineLearnConfig
from ding_lite.rl_utils.distributions import pick
from ding_lite.rl_utils.losses import conservative_gap


class CQLLearnConfig(SoftLearnConfig, OfflineLearnConfig):
    batch_size: BatchSize = 128
    min_q_weight: NonNegative = 0.01
    """The weight of the penalty. The default suits `reward_norm=True`; the paper's 1 to 5 are for raw rewards."""
    num_actions: Width = 3
    """Continuous actions tried for the penalty: this many uniform, and as many from the policy now and next."""


class CQLConfig(OfflineCriticConfig):
    learn: CQLLearnConfig = CQLLearnConfig()


class CQLPolicy(SACPolicy):
    """With continuous actions it is SAC. With discrete ones it is Q-learning, and has no actor or temperature."""

    Config = CQLConfig  # type: ignore[assignment]
    action_kinds = ("discrete", "continuous")

    def build(self, model: nn.Module | None) -> None:
        if self.outputs.controls:
            return super().build(model)
        critics = self.placed(Critics(self.inputs, 0, self.outputs.choices, self.cfg.model, model))
        self.critic = CriticLearner(self, critics, self.cfg.learn.learning_rate_q)

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        if self.outputs.controls:
            return super().greedy(obs, state)
        return {"choice": self.outputs.legal(self.outputs.by_head(self.critic.network(obs).sum(0)), obs).argmax(2)}

    def update(self, batch: Batch) -> Metrics:
        q, gap, next_value = (self._of_controls if self.outputs.controls else self._of_choices)(batch)
        metrics = self.critic.step(q, next_value, batch, self.cfg.learn.min_q_weight * gap.sum(0).mean())
        return metrics | self.improve_actor(batch) if self.outputs.controls else metrics

    def _of_choices(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        outputs, critic = self.outputs, self.critic
        with torch.no_grad():
            following = outputs.by_head(critic.target(batch.next_obs).amin(0))
            next_value = pick(following, self.greedy(batch.next_obs, None)["choice"])
        tables = [outputs.legal(outputs.by_head(own), batch.obs) for own in critic.network(batch.obs)]
        q = torch.stack([pick(table, batch.action["choice"]) for table in tables])
        return q, conservative_gap(torch.stack(tables), 0.0, q), next_value

    def _of_controls(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        critic, recorded, tries = self.critic, batch.action["control"], self.cfg.learn.num_actions
        with torch.no_grad():
            now, later = (self.sample(obs, tries) for obs in (batch.obs, batch.next_obs))
            next_value = critic.target(batch.next_obs, later[0][:, 0]).amin(0)
            uniform = self.tensor(2 * self.drawn(self.rng.random, now[0].shape) - 1)
            log_density = torch.cat([torch.full_like(now[1], -recorded.shape[1] * math.log(2)), now[1], later[1]], 1)
        q = critic.network(batch.obs, torch.cat([recorded[:, None], uniform, now[0], later[0]], 1))
        return q[..., 0], conservative_gap(q[..., 1:], log_density, q[..., 0]), next_value
