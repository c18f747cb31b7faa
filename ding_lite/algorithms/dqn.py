"""DQN (Mnih et al. 2015), with double Q-learning and n-step returns."""

import torch
from torch.nn.functional import mse_loss

from ding_lite.policy.base import Batch, Metrics
from ding_lite.policy.q_learning import NoisyQConfig, QLearning
from ding_lite.rl_utils.losses import td_target


class DQNPolicy(QLearning):
    Config = NoisyQConfig

    def update(self, batch: Batch) -> Metrics:
        with torch.no_grad():
            target = td_target(batch.reward.unsqueeze(1), batch.discount.unsqueeze(1), self.following(batch))
        q = self.taken(batch)
        losses = mse_loss(q, target, reduction="mean" if batch.weight is None else "none")
        return self.descend(losses, batch.weight, priority=q.detach() - target) | {"target_q": target}
