"""R2D2 (Kapturowski et al. 2019): recurrent Q-learning on replayed sequences, with stored state and burn-in."""

from typing import Self

from pydantic import model_validator
from torch import nn

from ding_lite.config.schema import Natural, Steps
from ding_lite.model.q_network import RecurrentQConfig, RecurrentQNetwork
from ding_lite.policy.data_plan import DataPlan
from ding_lite.policy.exploration import EpsOtherConfig
from ding_lite.policy.q_learning import QConfig
from ding_lite.policy.recurrent_q import RecurrentQLearning, SequenceConfig
from ding_lite.policy.settings import OffPolicyCollectConfig, PrioritisedReplayConfig


class R2D2Config(SequenceConfig, QConfig):
    burnin_step: Natural = 4
    """Steps at the start of each sequence that only refresh the stored recurrent state, and are not learnt from."""
    learn_unroll_len: Steps = 12
    """Steps learnt from in each sequence. One sample is these steps and the burn-in."""
    priority: bool = True
    model: RecurrentQConfig = RecurrentQConfig()
    collect: OffPolicyCollectConfig = OffPolicyCollectConfig(n_sample=4)
    other: EpsOtherConfig = EpsOtherConfig(replay_buffer=PrioritisedReplayConfig(replay_buffer_size=5000))

    @model_validator(mode="after")
    def _can_learn_every_step(self) -> Self:
        if self.burnin_step > self.learn_unroll_len:
            raise ValueError("burnin_step must not exceed learn_unroll_len")
        if self.other.replay_buffer.her:
            raise ValueError("her does not work on sequences; dqn, c51, qrdqn, iqn, rainbow and discrete_sac take it")
        return self

    def data_plan(self) -> DataPlan:
        return self._replay_plan(self.burnin_step + self.learn_unroll_len, sequences=True, burn_in=self.burnin_step)


class R2D2Policy(RecurrentQLearning):
    Config = R2D2Config
    cfg: R2D2Config

    def make_network(self, model: nn.Module | None) -> nn.Module:
        return RecurrentQNetwork(self.trunk, self.outputs.choices, self.cfg.model)
