"""DQN (Mnih et al. 2015), with double Q-learning and n-step returns."""

from typing import Any

from ding_lite.model.q_network import QModelConfig
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.exploration import EpsConfig, EpsOtherConfig
from ding_lite.policy.lr_scheduler import AUTO_SCHEDULE
from ding_lite.policy.q_learning import NoisyQConfig, QLearnConfig, QLearning
from ding_lite.rl_utils.losses import td_target
from ding_lite.rl_utils.schedules import LONGEST_PLANNED_RUN


class DQNConfig(NoisyQConfig):
    model: QModelConfig = QModelConfig(norm_type="LN")
    learn: QLearnConfig = QLearnConfig(lr_scheduler=AUTO_SCHEDULE)
    other: EpsOtherConfig = EpsOtherConfig(eps=EpsConfig(end=0.02))

    def defaults_for(self, env_steps: int) -> dict[str, Any]:
        """Let ε fall over a sixth of a long run."""
        return {"other.eps.decay": max(EpsConfig().decay, min(env_steps, LONGEST_PLANNED_RUN) // 6)}


class DQNPolicy(QLearning):
    Config = DQNConfig

    def update(self, batch: Batch) -> Metrics:
        target = td_target(batch.reward[:, None], batch.discount[:, None], self.following(batch))
        error = self.taken(batch) - target
        return self.descend(error.square(), batch.weight, error, self.margin_loss(batch)) | {"target_q": target}
