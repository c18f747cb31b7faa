"""Reward normalisation."""

import numpy as np
from torch import nn

from ding_lite.data.rollout import Rollout
from ding_lite.rl_utils.moments import RunningMoments
from ding_lite.rl_utils.returns import discounted_sum


class RewardScale(nn.Module):
    """Tracks the root mean square of R = r + γ·R_before, which is of the size of the values to be learnt.

    Rewards are only scaled, never shifted: a shift would change what is best wherever episodes can end early.
    """

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.moments = RunningMoments()
        self._gamma = gamma
        self._carried = np.zeros(0)  # each env's R at the end of the last rollout

    @property
    def factor(self) -> float:
        return 1 / self.moments.root_mean_square

    def observe(self, rollout: Rollout) -> None:
        if (missing := rollout.env_id.max() + 1 - len(self._carried)) > 0:
            self._carried = np.append(self._carried, np.zeros(missing))
        continues = (rollout.predecessor < 0) & ~rollout.first
        rewards = rollout.reward + continues * self._gamma * self._carried[rollout.env_id]
        self._carried[rollout.env_id] = returns = discounted_sum(rewards, self._gamma, rollout.predecessor)
        self.moments.update(returns)

    def observe_unordered(self, rollout: Rollout) -> None:
        """For shuffled rows: R's size if the rewards were independent, and episodes ended at their mean rate."""
        carried = self._gamma * (1 - max(rollout.done.mean(), 1 / len(rollout)))
        mean, variance = rollout.reward.mean() / (1 - carried), rollout.reward.var() / (1 - carried**2)
        self.moments.update(np.full(len(rollout), np.sqrt(mean**2 + variance)))
