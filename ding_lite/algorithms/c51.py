"""C51 (Bellemare et al. 2017): learn a categorical distribution over a fixed set of returns, the atoms."""

import torch
from torch import Tensor, nn

from ding_lite.model.q_network import QModelConfig
from ding_lite.model.settings import AtomsConfig
from ding_lite.policy.atoms import AtomsOption, projected, warn_of_clipped_returns, widen_support
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.q_learning import NoisyQConfig, QLearning
from ding_lite.rl_utils.losses import td_target


class C51ModelConfig(AtomsConfig, QModelConfig):
    pass


class C51Config(NoisyQConfig, AtomsOption):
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
        target_atoms = td_target(batch.reward[:, None, None], batch.discount[:, None, None], self.support)
        next_probs = self.following(batch).softmax(-1)
        target_q = (next_probs * target_atoms).sum(-1)
        if not self.cfg.clip_returns:
            widen_support(self.support, target_q, self.shard)
        target = projected(next_probs, target_atoms, self.support)
        cross_entropy = -(target * self.taken(batch).log_softmax(-1)).sum(-1)
        metrics = self.descend(cross_entropy, batch.weight, cross_entropy, self.margin_loss(batch))
        return metrics | {"target_q": target_q}

    def finish_update(self, batch: Batch, metrics: Metrics) -> None:
        super().finish_update(batch, metrics)
        if self.cfg.clip_returns:
            warn_of_clipped_returns(self.support, metrics)
