"""One file for each algorithm, on shared parts. A policy never knows where it runs."""

from ding_lite.policy.base import Batch
from ding_lite.policy.q_learning import QConfig, QLearning

__all__ = ["Batch", "QConfig", "QLearning"]
