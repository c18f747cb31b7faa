"""CQL (Kumar et al. 2020): push down the values of actions that the data does not show."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.algorithms.sac import ContinuousSoftLearnConfig, SACPolicy, SoftConfig
from ding_lite.config.schema import BatchSize, NonNegative, Width
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_actor_critic import Critics
from ding_lite.policy.actor_critic import CriticLearner, OfflineCriticConfig
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.settings import OfflineLearnConfig
from ding_lite.rl_utils.distributions import pick
from ding_lite.rl_utils.losses import conservative_gap


class CQLLearnConfig(ContinuousSoftLearnConfig, OfflineLearnConfig):
    search_space = dict(min_q_weight=(0.05, 10.0))
    batch_size: BatchSize = 128
    min_q_weight: NonNegative = 0.01
    """The weight of the conservative penalty. The default suits `reward_norm=True`; the paper's 1 to 5 are for raw
    rewards."""
    num_actions: Width = 3
    """Continuous actions sampled for the penalty from each of three sources: uniformly, from the policy at the
    observation, and from the policy at the next observation."""


class CQLConfig(OfflineCriticConfig, SoftConfig):
    learn: CQLLearnConfig = CQLLearnConfig()


class CQLPolicy(SACPolicy):
    """CQL for continuous actions: SAC, with the conservative penalty estimated from sampled actions."""

    Config = CQLConfig
    cfg: CQLConfig
    action_kinds = ("discrete", "continuous")

    @classmethod
    def for_actions(cls, spec: EnvSpec) -> type[Policy]:
        is_discrete = all(field.kind == "discrete" for field in spec.action.fields.values())
        return DiscreteCQLPolicy if is_discrete else cls

    def draw_noise(self, rows: int) -> Tensors:
        shape = rows, self.cfg.learn.num_actions, self.outputs.controls
        return {
            "now": self.noise(shape),
            "next": self.noise(shape),
            "uniform": self.noise(shape, uniform=True),
            "actor": self.noise((rows, self.outputs.controls)),
        }

    def update(self, batch: Batch) -> Metrics:
        data_control = batch.action["control"]
        with self.not_learning():
            controls, log_probs = self.sample(batch.obs, batch.noise["now"])
            next_controls, next_log_probs = self.sample(batch.next_obs, batch.noise["next"])
            next_value = self.target_q(batch.next_obs, next_controls[:, 0])
        uniform_controls = 2 * batch.noise["uniform"] - 1
        uniform_log_probs = torch.full_like(log_probs, -data_control.shape[1] * math.log(2))
        log_density = torch.cat([uniform_log_probs, log_probs, next_log_probs], 1)
        # One pass values the dataset's action, which comes first, and all the sampled ones.
        all_controls = torch.cat([data_control[:, None], uniform_controls, controls, next_controls], 1)
        q = self.critic.network(batch.obs, all_controls)
        penalty = self.cfg.learn.min_q_weight * conservative_gap(q[..., 1:], log_density, q[..., 0]).sum(0).mean()
        return self.critic.step(q[..., 0], next_value, batch, penalty) | self.improve_actor(batch)


class DiscreteCQLPolicy(Policy):
    """CQL for discrete actions: Q-learning with the exact penalty. There is no actor; the critics choose actions."""

    Config = CQLConfig
    cfg: CQLConfig

    def build(self, model: nn.Module | None) -> None:
        learn = self.cfg.learn
        critics = Critics(self.trunk, 0, self.outputs.choices, self.cfg.model, acts=True)
        self.critic = CriticLearner(self, critics, learn.learning_rate_q, learn.target_theta)

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        q = self.outputs.by_head(self.critic.network(obs).sum(0))
        return {"choice": self.outputs.legal(q, obs).argmax(2)}

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        return self.act(obs, state)

    def inspect(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return self.outputs.greedy_values(self.outputs.by_head(self.critic.network(obs).mean(0)), obs)

    def update(self, batch: Batch) -> Metrics:
        outputs = self.outputs
        critic = self.critic
        with self.not_learning():
            next_q = outputs.by_head(critic.target(batch.next_obs).amin(0))
            next_value = pick(next_q, self.greedy(batch.next_obs, None)["choice"])
        tables = [outputs.legal(outputs.by_head(values), batch.obs) for values in critic.network(batch.obs)]
        q = torch.stack([pick(table, batch.action["choice"]) for table in tables])
        penalty = self.cfg.learn.min_q_weight * conservative_gap(torch.stack(tables), 0.0, q).sum(0).mean()
        return critic.step(q, next_value, batch, penalty)
