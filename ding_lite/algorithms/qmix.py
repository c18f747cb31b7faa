"""QMIX (Rashid et al. 2018): recurrent Q-learning of a team's value, which is monotonic in each agent's own."""

from typing import Literal

from torch import nn

from ding_lite.algorithms.r2d2 import R2D2LearnConfig, R2D2Policy
from ding_lite.config.schema import Count, Fraction, Steps
from ding_lite.model.mixer import QMixModelConfig, QMixNetwork
from ding_lite.policy.exploration import EpsConfig, EpsOtherConfig
from ding_lite.policy.settings import CollectConfig, OffPolicyConfig, PrioritisedReplayConfig


class QMIXLearnConfig(R2D2LearnConfig):
    discount_factor: Fraction = 0.99
    """γ."""
    value_rescale: bool = False


class QMIXCollectConfig(CollectConfig):
    n_sample: Count = 8
    unroll_len: Steps = 8
    """Steps in a sequence, which is one sample."""


class QMIXConfig(OffPolicyConfig):
    multi_agent: Literal[True] = True
    nstep: Steps = 3
    reward_norm: bool = True
    model: QMixModelConfig = QMixModelConfig()
    learn: QMIXLearnConfig = QMIXLearnConfig()
    collect: QMIXCollectConfig = QMIXCollectConfig()
    other: EpsOtherConfig = EpsOtherConfig(
        eps=EpsConfig(decay=20_000), replay_buffer=PrioritisedReplayConfig(replay_buffer_size=10_000)
    )

    @property
    def sample_steps(self) -> int:
        return self.collect.unroll_len


class QMIXPolicy(R2D2Policy):
    """The update is R2D2's, on the mixed value. Rewards for each agent are summed."""

    Config = QMIXConfig  # type: ignore[assignment]
    pools_rewards = True

    def make_network(self, model: nn.Module | None) -> nn.Module:
        network = QMixNetwork(self.inputs, self.outputs, self.cfg.model, model)
        self.state_size = network.memory.state_size
        return network
