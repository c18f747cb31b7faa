"""CQL (Kumar et al. 2020): push down the values of actions that the data does not show."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.algorithms.sac import SACPolicy, SoftConfig
from ding_lite.config.schema import BatchSize, NonNegative, Width
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_actor_critic import Critics
from ding_lite.policy.actor_critic import CriticLearner, OfflineCriticConfig, SoftLearnConfig
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.settings import OfflineLearnConfig
from ding_lite.rl_utils.distributions import pick
from ding_lite.rl_utils.losses import conservative_gap


class CQLLearnConfig(SoftLearnConfig, OfflineLearnConfig):
    search_space = dict(min_q_weight=(0.05, 10.0))
    batch_size: BatchSize = 128
    min_q_weight: NonNegative = 0.01
    """The weight of the penalty. The default suits `reward_norm=True`; the paper's 1 to 5 are for raw rewards."""
    num_actions: Width = 3
    """Continuous actions tried for the penalty: this many uniform, and as many from the policy now and next."""


class CQLConfig(OfflineCriticConfig, SoftConfig):
    learn: CQLLearnConfig = CQLLearnConfig()


class CQLPolicy(SACPolicy):
    """For continuous actions: SAC, with the penalty estimated from tried actions."""

    Config = CQLConfig
    cfg: CQLConfig
    action_kinds = ("discrete", "continuous")

    @classmethod
    def for_actions(cls, spec: EnvSpec) -> type[Policy]:
        return DiscreteCQLPolicy if all(field.kind == "discrete" for field in spec.action.fields.values()) else cls

    def draw_noise(self, rows: int) -> Tensors:
        shape = rows, self.cfg.learn.num_actions, self.outputs.controls
        tries = {name: self.noise(shape, uniform=name == "uniform") for name in ("now", "next", "uniform")}
        return tries | {"actor": self.noise((rows, self.outputs.controls))}

    def update(self, batch: Batch) -> Metrics:
        recorded, noise = batch.action["control"], batch.noise
        with self.not_learning():
            now, later = self.sample(batch.obs, noise["now"]), self.sample(batch.next_obs, noise["next"])
            next_value = self.target_q(batch.next_obs, later[0][:, 0])
        log_density = torch.cat([torch.full_like(now[1], -recorded.shape[1] * math.log(2)), now[1], later[1]], 1)
        q = self.critic.network(
            batch.obs, torch.cat([recorded[:, None], 2 * noise["uniform"] - 1, now[0], later[0]], 1)
        )
        penalty = self.cfg.learn.min_q_weight * conservative_gap(q[..., 1:], log_density, q[..., 0]).sum(0).mean()
        return self.critic.step(q[..., 0], next_value, batch, penalty) | self.improve_actor(batch)


class DiscreteCQLPolicy(Policy):
    """For discrete actions: Q-learning with the exact penalty. It has no actor, and acts on its critics."""

    Config = CQLConfig
    cfg: CQLConfig

    def build(self, model: nn.Module | None) -> None:
        critics, learn = Critics(self.trunk, 0, self.outputs.choices, self.cfg.model, acts=True), self.cfg.learn
        self.critic = CriticLearner(self, critics, learn.learning_rate_q, learn.target_theta)

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return {"choice": self.outputs.legal(self.outputs.by_head(self.critic.network(obs).sum(0)), obs).argmax(2)}

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        return self.act(obs, state)

    def inspect(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return self.outputs.greedy_values(self.outputs.by_head(self.critic.network(obs).mean(0)), obs)

    def update(self, batch: Batch) -> Metrics:
        outputs, critic = self.outputs, self.critic
        with self.not_learning():
            following = outputs.by_head(critic.target(batch.next_obs).amin(0))
            next_value = pick(following, self.greedy(batch.next_obs, None)["choice"])
        tables = [outputs.legal(outputs.by_head(values), batch.obs) for values in critic.network(batch.obs)]
        q = torch.stack([pick(table, batch.action["choice"]) for table in tables])
        penalty = self.cfg.learn.min_q_weight * conservative_gap(torch.stack(tables), 0.0, q).sum(0).mean()
        return critic.step(q, next_value, batch, penalty)
