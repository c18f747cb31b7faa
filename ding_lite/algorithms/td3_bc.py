"""TD3+BC (Fujimoto and Gu 2021): TD3 on a dataset, with an actor that stays near the dataset's actions."""

from torch import Tensor

from ding_lite.algorithms.td3 import DelayedConfig, DelayedLearnConfig, TD3Policy
from ding_lite.config.schema import Positive
from ding_lite.policy.actor_critic import OfflineCriticConfig
from ding_lite.policy.batches import Batch
from ding_lite.policy.settings import OfflineLearnConfig


class TD3BCLearnConfig(DelayedLearnConfig, OfflineLearnConfig):
    search_space = dict(alpha=(0.5, 20.0))
    alpha: Positive = 2.5
    """The weight of the Q-value, divided by its mean size, against the behaviour-cloning loss."""


class TD3BCConfig(OfflineCriticConfig, DelayedConfig):
    learn: TD3BCLearnConfig = TD3BCLearnConfig()


class TD3BCPolicy(TD3Policy):
    Config = TD3BCConfig
    cfg: TD3BCConfig

    def actor_loss(self, q: Tensor, control: Tensor, batch: Batch) -> Tensor:
        weight = self.cfg.learn.alpha / (q.detach().abs().mean() + 1e-8)
        return (control - batch.action["control"]).square().mean() - weight * q.mean()
