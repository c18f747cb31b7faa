"""What the value-based algorithms share: a Q-network and its target, ε-greedy acting, and the step on a loss."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from ding_lite.config.schema import Count, Fraction, Positive, Steps
from ding_lite.engine.optimiser import Target
from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.custom import CustomNetwork
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_network import QModelConfig, QNetwork
from ding_lite.model.shortcut import shortcut
from ding_lite.policy.base import Batch, Metrics, Policy
from ding_lite.policy.exploration import EpsOtherConfig, epsilon_greedy
from ding_lite.policy.settings import CollectConfig, OffPolicyConfig, OffPolicyLearnConfig
from ding_lite.rl_utils.distributions import pick
from ding_lite.rl_utils.losses import weighted_mean
from ding_lite.utils.errors import ConfigError


class QLearnConfig(OffPolicyLearnConfig):
    update_per_collect: Count = 8
    learning_rate: Positive = 5e-4
    """Adam's step size."""
    target_update_freq: Count = 100
    """Gradient steps between copies to the target network."""
    target_update_theta: Annotated[float, Field(gt=0, le=1)] | None = None
    """Instead of copying, move the target this share of the way at every step."""
    double_q: bool = True
    """Choose the next action with the online network, and value it with the target (van Hasselt et al. 2016)."""


class QConfig(OffPolicyConfig):
    discount_factor: Fraction = 0.99
    """γ."""
    nstep: Steps = 3
    reward_norm: bool = True
    model: QModelConfig = QModelConfig()
    learn: QLearnConfig = QLearnConfig()
    collect: CollectConfig = CollectConfig(n_sample=32)
    other: EpsOtherConfig = EpsOtherConfig()


class NoisyQConfig(QConfig):
    noisy_net: bool = False
    """Explore through learnt noise on the head's weights, as well as by ε."""


class QLearning(Policy):
    """An algorithm gives `atoms`, says in `expected` how they make a value, and writes its loss in `update`.

    Each element of a MultiDiscrete action gets a head of its own, which learns as if it acted alone.
    """

    cfg: Any
    action_kinds = ("discrete",)
    atoms = 0

    def build(self, model: nn.Module | None) -> None:
        self._noisy = getattr(self.cfg, "noisy_net", False)
        self.q: Any = self.placed(self.make_network(model))
        self.optimiser = self.adam(self.q.parameters(), self.cfg.learn.learning_rate)
        self.target = Target(self.q)
        self._is_one_row = len(self.outputs.sizes) == 1 and not (self.atoms or self._noisy)  # needs no table
        # The advantages alone rank the actions.
        q = self.q
        self._shortcut = (
            shortcut(self.inputs, q.encoder, q.head.advantage) if type(q) is QNetwork and not self.atoms else None
        )

    def make_network(self, model: nn.Module | None) -> nn.Module:
        choices = self.outputs.choices
        if model is None:
            return QNetwork(self.inputs, choices, self.cfg.model, self.atoms, self._noisy)
        if self._noisy:
            raise ConfigError("policy.noisy_net works on the built-in network only. With model=, set it to False.")
        returns = {"atoms": (choices, self.atoms)} if self.atoms else {"Q-values": (choices,)}
        return CustomNetwork(model, self.inputs.for_actor, returns)

    def table(self, network: nn.Module, obs: Tensors, noisy: bool = True) -> Tensor:
        """(B, K, N), or (B, K, N, atoms)."""
        return self.outputs.by_head(network.forward(obs, self.noise) if noisy and self._noisy else network.forward(obs))

    def expected(self, table: Tensor) -> Tensor:
        return table

    def best(self, table: Tensor, obs: Tensors) -> Tensor:
        return self.outputs.legal(self.expected(table), obs).argmax(2)

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return {"choice": self.best(self.table(self.q, obs, noisy=False), obs)}

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        if self._shortcut:
            action = {"choice": self.outputs.best_choice(self._shortcut(obs), obs)}
        elif self._noisy:
            with self.acting():
                prepared = self.prepared(obs)
                action = {"choice": self.best(self.table(self.q, prepared), prepared).cpu().numpy()}
        else:
            action = self.act(obs, state)
        return epsilon_greedy(self, action, obs)

    def taken(self, batch: Batch) -> Tensor:
        """The online network's output for the actions taken: (B, K), or (B, K, atoms)."""
        if self._is_one_row:
            return self.q.forward(batch.obs).gather(1, batch.action["choice"])
        return pick(self.table(self.q, batch.obs), batch.action["choice"])

    def following(self, batch: Batch) -> Tensor:
        """The target's output for the best legal next actions."""
        if self._is_one_row and not self.outputs.masked:
            q = self.target.forward(batch.next_obs)
            if not self.cfg.learn.double_q:
                return q.amax(1, True)
            return q.gather(1, self.q.forward(batch.next_obs).argmax(1, True))
        table = self.table(self.target, batch.next_obs)
        judge = self.table(self.q, batch.next_obs) if self.cfg.learn.double_q else table
        return pick(table, self.best(judge, batch.next_obs))

    def descend(self, losses: Tensor, weight: Tensor | None, priority: Tensor) -> Metrics:
        """`losses` are each sample's, (B, ...), or already their mean."""
        loss = weighted_mean(losses, weight) if losses.ndim else losses
        metrics = self.optimiser.step(loss, q_loss=loss)
        if theta := self.cfg.learn.target_update_theta:
            self.target.follow(theta)
        elif (self.clock.train_iter + 1) % self.cfg.learn.target_update_freq == 0:
            self.target.follow()
        metrics["priority"] = priority.detach()
        return metrics
