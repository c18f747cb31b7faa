"""One file for each algorithm, on shared parts. A policy never knows where it runs."""

from typing import TYPE_CHECKING

from ding_lite.policy.base import Batch
from ding_lite.policy.q_learning import QConfig, QLearning
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.utils.lazy import lazy_names

if TYPE_CHECKING:
    from ding_lite.run.loading import create_policy

__all__ = ["Batch", "QConfig", "QLearning", "TrainedPolicy", "create_policy"]
__getattr__ = lazy_names(__name__, create_policy="ding_lite.run.loading")
