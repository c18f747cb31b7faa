"""C51 (Bellemare et al. 2017): learn the chance of each of a fixed set of returns."""

from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from ding_lite.model.q_network import QModelConfig
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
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


class C51Policy(QLearning):
    Config = C51Config
    cfg: C51Config
    support: Tensor

    def build(self, model: nn.Module | None) -> None:
        sizes = self.cfg.model
        self.atoms = sizes.n_atom
        self.register_buffer("support", torch.linspace(sizes.v_min, sizes.v_max, sizes.n_atom))
        super().build(model)

    def expected(self, table: Tensor) -> Tensor:
        return table.softmax(-1) @ self.support

    def update(self, batch: Batch) -> Metrics:
        moved = td_target(batch.reward[:, None, None], batch.discount[:, None, None], self.support)
        following = self.following(batch).softmax(-1)
        target = project_onto_atoms(following, moved, self.cfg.model.v_min, self.cfg.model.v_max)
        cross_entropy = -(target * self.taken(batch).log_softmax(-1)).sum(-1)
        metrics = self.descend(cross_entropy, batch.weight, cross_entropy, self.margin_loss(batch))
        return metrics | {"target_q": (following * moved).sum(-1)}

    def finish_update(self, batch: Batch, metrics: Metrics) -> None:
        super().finish_update(batch, metrics)
        low, high, values = self.cfg.model.v_min, self.cfg.model.v_max, metrics["target_q"]
        slack, is_due = (high - low) / (self.atoms - 1), self.clock.train_iter % _UPDATES_BETWEEN_CHECKS == 0
        if is_due and (values.max() > high + slack or values.min() < low - slack):
            otherwise = "" if self.cfg.reward_norm else ", or set policy.reward_norm=True"
            notify(
                f"Some returns lie outside policy.model.v_min to v_max ({low:g} to {high:g}) and are clipped, so a "
                f"better action can look no better. Widen that range{otherwise}."
            )
