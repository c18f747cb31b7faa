"""DQN (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2016) and n-step returns."""

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.config.schema import Count, Fraction, Positive
from ding_lite.envs.layout import Arrays
from ding_lite.model.custom import CustomNetwork
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_network import QModelConfig, QNetwork
from ding_lite.policy.base import Batch, Metrics, Policy
from ding_lite.policy.exploration import EpsOtherConfig, epsilon_greedy
from ding_lite.policy.optimiser import Target
from ding_lite.policy.settings import CollectConfig, OffPolicyConfig, OffPolicyLearnConfig
from ding_lite.rl_utils.distributions import pick
from ding_lite.rl_utils.losses import td_target, weighted_mean


class DQNLearnConfig(OffPolicyLearnConfig):
    update_per_collect: Count = 8
    learning_rate: Positive = 5e-4
    """Adam's step size."""
    target_update_freq: Count = 100
    """Gradient steps between copies to the target network."""
    double_q: bool = True
    """Choose the next action with the online network, and value it with the target."""


class DQNConfig(OffPolicyConfig):
    discount_factor: Fraction = 0.99
    """γ."""
    nstep: Count = 3
    reward_norm: bool = True
    model: QModelConfig = QModelConfig()
    learn: DQNLearnConfig = DQNLearnConfig()
    collect: CollectConfig = CollectConfig(n_sample=32)
    other: EpsOtherConfig = EpsOtherConfig()


class DQNPolicy(Policy):
    """Each element of a MultiDiscrete action gets a head of its own, which learns as if it acted alone."""

    Config = DQNConfig
    cfg: DQNConfig
    action_kinds = ("discrete",)

    def build(self, model: nn.Module | None) -> None:
        choices = self.outputs.choices
        if model is None:
            self.q: nn.Module = self.placed(QNetwork(self.inputs, choices, self.cfg.model))
        else:
            self.q = self.placed(CustomNetwork(model, self.inputs, {"Q-values": (choices,)}))
        self.optimiser = self.adam(self.q.parameters(), self.cfg.learn.learning_rate)
        self.target = Target(self.q, self.optimiser)

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return {"choice": self.outputs.legal(self.outputs.by_head(self.q(obs)), obs).argmax(-1)}

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        epsilon = self.cfg.other.eps.at(self.clock.env_step)
        return epsilon_greedy(self.act(obs, state), epsilon, self.rng, lambda: self.outputs.random(self.rng, obs))

    def exploration_metrics(self) -> dict[str, float]:
        return {"epsilon": self.cfg.other.eps.at(self.clock.env_step)}

    def update(self, batch: Batch) -> Metrics:
        learn, by_head = self.cfg.learn, self.outputs.by_head
        with torch.no_grad():
            next_q = by_head(self.target(batch.next_obs))
            judge = by_head(self.q(batch.next_obs)) if learn.double_q else next_q
            next_value = pick(next_q, self.outputs.legal(judge, batch.next_obs).argmax(-1))
            target = td_target(batch.reward[:, None], batch.discount[:, None], next_value)
        error = pick(by_head(self.q(batch.obs)), batch.action["choice"]) - target
        loss = weighted_mean(error.square(), batch.weight)
        metrics = self.optimiser.step(loss, q_loss=loss)
        if (self.clock.train_iter + 1) % learn.target_update_freq == 0:
            self.target.follow()
        return metrics | {"target_q": target, "priority": error.detach()}
