"""What the value-based algorithms share: a Q-network and its target, ε-greedy acting, and the step on a loss."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from ding_lite.config.schema import DISCOUNT_FACTORS, LEARNING_RATES, Count, Fraction, NonNegative, Positive, Steps
from ding_lite.engine.target import Target
from ding_lite.envs.contract.layout import Arrays, rows_in
from ding_lite.model.custom import CustomModule, CustomNetwork
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_network import QModelConfig, QNetwork
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.exploration import EpsOtherConfig, epsilon_greedy
from ding_lite.policy.settings import OffPolicyCollectConfig, OffPolicyConfig, OffPolicyLearnConfig
from ding_lite.rl_utils.distributions import pick
from ding_lite.rl_utils.losses import large_margin_loss, weighted_mean
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify


class QLearnConfig(OffPolicyLearnConfig):
    search_space = dict(
        learning_rate=LEARNING_RATES, update_per_collect=[2, 4, 8, 16], target_update_freq=[30, 100, 300, 1000]
    )
    update_per_collect: Count = 8
    learning_rate: Positive = 5e-4
    """Adam's step size."""
    target_update_freq: Count = 100
    """Gradient steps between copies to the target network. It is not used with `target_update_theta`."""
    target_update_theta: Annotated[float, Field(gt=0, le=1)] | None = None
    """Polyak averaging's τ. If set, the target network moves this share of the distance at every step, and is never
    copied to."""
    double_q: bool = True
    """Choose the next action with the online network, and value it with the target (van Hasselt et al. 2016)."""
    demo_margin: NonNegative | None = None
    """How far a demonstrated action's Q-value is pushed above the other actions': by default 0.1, and 0 turns it off.
    With `reward_norm`, values are about 1."""


class ValueConfig(OffPolicyConfig):
    search_space = dict(nstep=[1, 3, 5])
    nstep: Steps = 3
    reward_norm: bool = True
    model: QModelConfig = QModelConfig()
    learn: QLearnConfig = QLearnConfig()
    collect: OffPolicyCollectConfig = OffPolicyCollectConfig(n_sample=32)
    other: EpsOtherConfig = EpsOtherConfig()

    @property
    def margin(self) -> float:
        """The margin of DQfD's loss, or 0 if there are no demonstrations."""
        if self.demonstrations is None:
            return 0.0
        return 0.1 if self.learn.demo_margin is None else self.learn.demo_margin

    @model_validator(mode="after")
    def _a_margin_has_demonstrations(self) -> Self:
        if self.learn.demo_margin and self.demonstrations is None:
            raise ValueError("learn.demo_margin is for demonstrations, but collect.demo_path gives none")
        return self


class QConfig(ValueConfig):
    search_space = dict(discount_factor=DISCOUNT_FACTORS)
    discount_factor: Fraction = 0.99
    """The discount γ of future rewards, for each step."""


class NoisyQConfig(QConfig):
    search_space = {"learn.batch_size": [32, 64, 128, 256]}
    noisy_net: bool = False
    """Explore through learnt noise on the head's weights, as well as by ε."""


class QLearning(Policy):
    """The base of the value-based algorithms, each of which writes its loss in `update`.

    A distributional one sets `atoms`, the network's outputs for each action, and turns those into a Q-value in
    `expected`. Each element of a MultiDiscrete action gets a head of its own, which learns as if it acted alone.
    """

    Config: ClassVar[type[ValueConfig]] = QConfig
    cfg: ValueConfig
    action_kinds = ("discrete",)
    atoms = 0

    def takes_whole_model(self) -> bool:
        return True

    def build(self, model: nn.Module | None) -> None:
        learn = self.cfg.learn
        if learn.target_update_theta and learn.target_update_freq != QLearnConfig().target_update_freq:
            notify(
                "policy.learn.target_update_freq is not used, since target_update_theta moves the target network at "
                "every gradient step. For a whole copy at intervals, leave out target_update_theta."
            )
        self._noisy = isinstance(self.cfg, NoisyQConfig) and self.cfg.noisy_net
        self.q: Any = self.placed(self.make_network(model))
        self.optimiser = self.adam(self.q.parameters(), self.cfg.learn.learning_rate)
        self.target = Target(self.q)

    def make_network(self, model: nn.Module | None) -> nn.Module:
        choices = self.outputs.choices
        if model is None:
            return QNetwork(self.trunk, choices, self.cfg.model, self.atoms, self._noisy)
        if self._noisy:
            raise ConfigError("policy.noisy_net needs our layers. Use encoder= instead of model=, or set it to False.")
        returns = {"atoms": (choices, self.atoms)} if self.atoms else {"Q-values": (choices,)}
        return CustomNetwork(CustomModule(model), self.inputs.for_actor, returns)

    def only_for_learning(self) -> list[nn.Module]:
        return [self.target]

    def table(self, network: nn.Module, obs: Tensors, noisy: bool | Tensor | None = True) -> Tensor:
        """The network's output for every action, with no mask applied: (B, K, N), or (B, K, N, atoms).

        B is the batch size, K the number of discrete action heads, and N the most choices in a head. Noisy layers use
        `noisy` if it is a tensor, new noise if it is True, and otherwise their mean weights.
        """
        if noisy is True and self._noisy:
            rows = len(next(iter(obs.values())))
            noisy = self._weight_noise(rows)
        output = network(obs, noisy) if isinstance(noisy, Tensor) else network(obs)
        return self.outputs.by_head(output)

    def expected(self, table: Tensor) -> Tensor:
        """The Q-values, (batch, heads, choices), from a `table`: for a distribution of returns, its mean."""
        return table

    def best(self, table: Tensor, obs: Tensors) -> Tensor:
        """The legal choice with the highest Q-value in each action head: (batch, heads)."""
        return self.outputs.legal(self.expected(table), obs).argmax(2)

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return {"choice": self.best(self.table(self.q, obs, False), obs)}

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        if self._noisy:
            action = self.infer(QLearning._noisy_greedy, obs, self._weight_noise(rows_in(obs)).cpu().numpy())
        else:
            action = self.act(obs, state)
        return epsilon_greedy(self, self.cfg.other.eps, action, obs)

    def inspect(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return self.outputs.greedy_values(self.expected(self.table(self.q, obs, False)), obs)

    def _noisy_greedy(self, obs: Tensors, noise: Tensor) -> Tensors:
        return {"choice": self.best(self.table(self.q, obs, noise), obs)}

    def exploration_metrics(self) -> dict[str, float]:
        return super().exploration_metrics() | {"epsilon": self.cfg.other.eps.at(self.clock.env_step)}

    def draw_noise(self, rows: int) -> Tensors:
        if not self._noisy:
            return {}
        passes = ("target", "next", "now") if self.cfg.learn.double_q else ("target", "now")
        return {name: self._weight_noise(rows) for name in passes}

    def _weight_noise(self, rows: int) -> Tensor:
        """Standard normal noise for all the noisy layers of one pass, (rows, total noise size)."""
        return torch.cat([self.noise((rows, size)) for sizes in self.q.head.noise_sizes for size in sizes], 1)

    def taken(self, batch: Batch) -> Tensor:
        """The online network's output for the actions taken: (batch, heads), or (batch, heads, atoms)."""
        return pick(self.table(self.q, batch.obs, batch.noise.get("now")), batch.action["choice"])

    def following(self, batch: Batch) -> Tensor:
        """The target network's output for the best legal next actions: (batch, heads), or (batch, heads, atoms)."""
        with self.not_learning():
            ranking = table = self.table(self.target, batch.next_obs, batch.noise.get("target"))
            if self.cfg.learn.double_q:
                ranking = self.table(self.q, batch.next_obs, batch.noise.get("next"))
            return pick(table, self.best(ranking, batch.next_obs))

    def margin_loss(self, batch: Batch) -> Tensor | None:
        """DQfD's loss on the batch's demonstrations, if it has any."""
        if batch.demo is None or not self.cfg.margin:
            return None
        q = self.outputs.legal(self.expected(self.table(self.q, batch.obs, False)), batch.obs)
        return weighted_mean(large_margin_loss(q, batch.action["choice"], self.cfg.margin), batch.demo)

    def descend(self, losses: Tensor, weight: Tensor | None, priority: Tensor, margin: Tensor | None = None) -> Metrics:
        """Take one gradient step on `losses`, which are each sample's, (B, ...), or already their mean.

        `weight` holds any importance weights, `priority` each sample's error, and `margin` any `margin_loss`.
        """
        loss = weighted_mean(losses, weight) if losses.ndim else losses
        if margin is None:
            if self.cfg.learn.demo_margin:
                raise ConfigError(
                    f"policy.learn.demo_margin is set, but {self.cfg.type}'s update does not use it. "
                    "Pass margin=self.margin_loss(batch) to descend, or leave the key out."
                )
            metrics = self.optimiser.step(loss, q_loss=loss)
        else:
            metrics = self.optimiser.step(loss + margin, q_loss=loss, margin_loss=margin)
        if self.cfg.learn.target_update_theta:
            self.target.follow(self.cfg.learn.target_update_theta)
        return metrics | {"priority": priority.detach()}

    def updates_in_a_row(self) -> int:
        learn, most = self.cfg.learn, super().updates_in_a_row()
        until_the_copy = learn.target_update_freq - self.clock.train_iter % learn.target_update_freq
        return most if learn.target_update_theta else min(most, until_the_copy)

    def finish_update(self, batch: Any, metrics: Metrics) -> None:
        learn = self.cfg.learn
        if not learn.target_update_theta and (self.clock.train_iter + 1) % learn.target_update_freq == 0:
            self.target.follow()
