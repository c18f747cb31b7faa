"""QR-DQN (Dabney et al. 2018): learn evenly spaced quantiles of the return."""

import torch
from torch import Tensor, nn

from ding_lite.config.schema import Positive, Width
from ding_lite.model.q_network import QModelConfig
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.q_learning import NoisyQConfig, QLearnConfig, QLearning
from ding_lite.rl_utils.losses import quantile_huber, td_target


class QuantileModelConfig(QModelConfig):
    num_quantiles: Width = 16
    """Quantiles of each action's return."""


class QuantileLearnConfig(QLearnConfig):
    kappa: Positive = 0.01
    """Where the Huber loss turns from quadratic to linear. Errors within it learn expectiles instead of quantiles,
    whose mean misjudges a skewed return, so keep it far below the returns' size."""


class QRDQNConfig(NoisyQConfig):
    model: QuantileModelConfig = QuantileModelConfig()
    learn: QuantileLearnConfig = QuantileLearnConfig()


def midpoints(count: int, device: torch.device) -> Tensor:
    """The evenly spaced quantile fractions (i + ½)/count, for i from 0 to count − 1."""
    return (torch.arange(count, device=device) + 0.5) / count


class QRDQNPolicy(QLearning):
    Config = QRDQNConfig
    cfg: QRDQNConfig

    def build(self, model: nn.Module | None) -> None:
        self.atoms = self.cfg.model.num_quantiles
        self._fractions = midpoints(self.atoms, self.device)
        super().build(model)

    def expected(self, table: Tensor) -> Tensor:
        return table.mean(-1)

    def update(self, batch: Batch) -> Metrics:
        targets = td_target(batch.reward[:, None, None], batch.discount[:, None, None], self.following(batch))
        losses = quantile_huber(self.taken(batch), targets, self._fractions, self.cfg.learn.kappa)
        return self.descend(losses, batch.weight, losses, self.margin_loss(batch))
