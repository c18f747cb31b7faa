"""Public names of `ding_lite.policy` whose code lives in a higher layer. Only users import them from here."""

from ding_lite.algorithms.ppo import PPOConfig, PPOPolicy
from ding_lite.algorithms.sac import SACConfig, SACPolicy
from ding_lite.entry.policies import create_policy

__all__ = ["PPOConfig", "PPOPolicy", "SACConfig", "SACPolicy", "create_policy"]
