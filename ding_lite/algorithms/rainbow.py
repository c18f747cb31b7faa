"""Rainbow (Hessel et al. 2018): C51 with prioritised replay and noisy layers too."""

from ding_lite.algorithms.c51 import C51Config, C51Policy
from ding_lite.policy.exploration import EpsConfig, EpsOtherConfig


class RainbowConfig(C51Config):
    priority: bool = True
    noisy_net: bool = True
    other: EpsOtherConfig = EpsOtherConfig(eps=EpsConfig(start=0.5, end=0.01))


class RainbowPolicy(C51Policy):
    Config = RainbowConfig
