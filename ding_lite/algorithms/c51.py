"""C51 (Bellemare et al. 2017), and Rainbow (Hessel et al. 2018), which is C51 with every option turned on."""

from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from ding_lite.model.q_network import QModelConfig
from ding_lite.policy.base import Batch, Metrics
from ding_lite.policy.exploration import EpsConfig, EpsOtherConfig
from ding_lite.policy.q_learning import NoisyQConfig, QLearning
from ding_lite.rl_utils.losses import project_onto_atoms, td_target
from ding_lite.utils.notices import notify

_UPDATES_BETWEEN_CHECKS = 20


class C51ModelConfig(QModelConfig):
    n_atom: int = Field(default=51, ge=2, le=65_536)
    """The number of values that a return may take."""
    v_min: float = -5.0
    """The lowest of them. With `reward_norm`, returns are about 1 in size."""
    v_max: float = 5.0
    """The highest."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.v_min >= self.v_max:
            raise ValueError("v_min must be less than v_max")
        return self


class C51Config(NoisyQConfig):
    model: C51ModelConfig = C51ModelConfig()


class RainbowConfig(C51Config):
    priority: bool = True
    priority_IS_weight: bool = True
    noisy_net: bool = True
    other: EpsOtherConfig = EpsOtherConfig(eps=EpsConfig(start=0.5, end=0.01))


class C51Policy(QLearning):
    Config = C51Config
    support: Tensor

    def build(self, model: nn.Module | None) -> None:
        own = self.cfg.model
        self.atoms = own.n_atom
        self.register_buffer("support", torch.linspace(own.v_min, own.v_max, own.n_atom, device=self.device))
        super().build(model)

    def expected(self, table: Tensor) -> Tensor:
        return table.softmax(-1) @ self.support

    def update(self, batch: Batch) -> Metrics:
        with torch.no_grad():
            moved = td_target(batch.reward[:, None, None], batch.discount[:, None, None], self.support)
            following = self.following(batch).softmax(-1)
            target = project_onto_atoms(following, moved, self.cfg.model.v_min, self.cfg.model.v_max)
            if self.clock.train_iter % _UPDATES_BETWEEN_CHECKS == 0:
                self._mention_clipping((following * moved).sum(-1))
        cross_entropy = -(target * self.taken(batch).log_softmax(-1)).sum(-1)
        return self.descend(cross_entropy, batch.weight, priority=cross_entropy)

    def _mention_clipping(self, values: Tensor) -> None:
        own = self.cfg.model
        slack = (own.v_max - own.v_min) / (own.n_atom - 1)
        if values.max() > own.v_max + slack or values.min() < own.v_min - slack:
            otherwise = "" if self.cfg.reward_norm else ", or set policy.reward_norm=True"
            notify(
                f"Some returns lie outside policy.model.v_min to v_max ({own.v_min:g} to {own.v_max:g}) and are "
                f"clipped, so a better action can look no better. Widen that range{otherwise}."
            )


class RainbowPolicy(C51Policy):
    Config = RainbowConfig
