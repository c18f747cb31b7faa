"""QMIX (Rashid et al. 2018): recurrent Q-learning of a team's value, which is monotonic in each agent's own."""

from typing import ClassVar, Literal, cast

from torch import Tensor, nn

from ding_lite.config.schema import DISCOUNT_FACTORS, Count, Fraction, Steps
from ding_lite.model.mixer import QMixModelConfig, QMixNetwork
from ding_lite.policy.batches import SequenceBatch
from ding_lite.policy.data_plan import DataPlan
from ding_lite.policy.exploration import EpsConfig, EpsOtherConfig
from ding_lite.policy.recurrent_q import RecurrentQLearning, SequenceConfig, SequenceLearnConfig
from ding_lite.policy.settings import CollectConfig, PrioritisedReplayConfig, TeamOption


class QMIXLearnConfig(SequenceLearnConfig):
    search_space = dict(discount_factor=DISCOUNT_FACTORS)
    discount_factor: Fraction = 0.99
    """The discount γ of future rewards, for each step."""
    value_rescale: bool = False
    demo_margin: Literal[False] = False


class QMIXCollectConfig(CollectConfig):
    n_sample: Count = 8
    unroll_len: Steps = 8
    """Steps in a sequence, which is one sample."""


class QMIXConfig(SequenceConfig, TeamOption):
    pools_rewards: ClassVar[bool] = True
    multi_agent: Literal[True] = True
    model: QMixModelConfig = QMixModelConfig()
    learn: QMIXLearnConfig = QMIXLearnConfig()
    collect: QMIXCollectConfig = QMIXCollectConfig()  # type: ignore[assignment]
    other: EpsOtherConfig = EpsOtherConfig(
        eps=EpsConfig(decay=20_000), replay_buffer=PrioritisedReplayConfig(replay_buffer_size=10_000)
    )

    def data_plan(self) -> DataPlan:
        return self._replay_plan(self.collect.unroll_len, sequences=True)


class QMIXPolicy(RecurrentQLearning):
    Config = QMIXConfig
    cfg: QMIXConfig

    def make_network(self, model: nn.Module | None) -> nn.Module:
        return QMixNetwork(self.trunk, self.outputs, self.cfg.model)

    def learnt_value(self, network: nn.Module, chosen: Tensor, batch: SequenceBatch) -> Tensor:
        """The team's value, (steps, 1), mixed from the Q-values `chosen` of the agents that are present."""
        if batch.live is not None:
            chosen = chosen * batch.live[:, None]
        return cast(QMixNetwork, network).mixed(chosen, batch.obs)
