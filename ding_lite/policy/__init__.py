"""What an algorithm is, the bases of its three families, and the trained policy."""

from typing import TYPE_CHECKING

from ding_lite.policy.batches import Batch
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.q_learning import QConfig, QLearning
from ding_lite.policy.settings import PolicyConfig
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.utils.lazy import lazy_names

if TYPE_CHECKING:
    from ding_lite.algorithms.ppo import PPOConfig, PPOPolicy
    from ding_lite.algorithms.sac import SACConfig, SACPolicy
    from ding_lite.entry.policies import create_policy

__all__ = [
    "Batch",
    "PPOConfig",
    "PPOPolicy",
    "Policy",
    "PolicyConfig",
    "QConfig",
    "QLearning",
    "SACConfig",
    "SACPolicy",
    "TrainedPolicy",
    "create_policy",
]
__getattr__ = lazy_names(
    __name__,
    create_policy="ding_lite.entry.policies",
    **dict.fromkeys(["PPOConfig", "PPOPolicy"], "ding_lite.algorithms.ppo"),
    **dict.fromkeys(["SACConfig", "SACPolicy"], "ding_lite.algorithms.sac"),
)
