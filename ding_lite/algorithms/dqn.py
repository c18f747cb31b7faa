"""DQN (Mnih et al. 2015), with double Q-learning and n-step returns."""

from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.q_learning import NoisyQConfig, QLearning
from ding_lite.rl_utils.losses import td_target


class DQNPolicy(QLearning):
    Config = NoisyQConfig

    def update(self, batch: Batch) -> Metrics:
        target = td_target(batch.reward[:, None], batch.discount[:, None], self.following(batch))
        error = self.taken(batch) - target
        return self.descend(error.square(), batch.weight, error, self.margin_loss(batch)) | {"target_q": target}
