"""Reward normalisation."""

import math

import numpy as np
from torch import nn

from ding_lite.data.rollout import Rollout
from ding_lite.rl_utils.moments import RunningMoments
from ding_lite.rl_utils.returns import discounted_sum, step_discounts


class RewardScale(nn.Module):
    """Gives the `factor` that scales rewards so that the running return R = r + γ·R_before is about 1 in size.

    For a step that lasts τ typical steps, γ^τ takes the place of γ.

    The size is R's root mean square, or √(E[R⁴] / 3·E[R²]) if that is larger. The two agree for a normal distribution,
    but where R is mostly 0 the first shrinks with a prize's rarity, and the second stays near the prize.
    Rewards are only scaled, never shifted: a shift would change what is best wherever episodes can end early.
    """

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.moments = RunningMoments()
        self._gamma = gamma
        self._fourth = 0.0  # E[R⁴]
        self._carried = np.zeros(0)  # each env's R at the end of the last rollout

    @property
    def factor(self) -> float:
        size = self.moments.root_mean_square
        return 1 / max(size, math.sqrt(self._fourth / 3) / size)

    def observe(self, rollout: Rollout) -> None:
        """Update R's moments from a rollout in time order."""
        new_envs = rollout.env_id.max() + 1 - len(self._carried)
        if new_envs > 0:
            self._carried = np.append(self._carried, np.zeros(new_envs))
        continues = (rollout.predecessor < 0) & ~rollout.first
        discounts = step_discounts(self._gamma, rollout.duration)
        rewards = rollout.reward + continues * discounts * self._carried[rollout.env_id]
        returns = discounted_sum(rewards, discounts, rollout.predecessor)
        self._carried[rollout.env_id] = returns  # each env's last row wins
        squares = returns * returns
        self._update(returns, squares.dot(squares) / len(returns))

    def observe_unordered(self, rollout: Rollout) -> None:
        """Update R's moments from shuffled rows, as if rewards were independent and episodes ended at a steady rate."""
        decay = float(np.mean(step_discounts(self._gamma, rollout.duration))) * (
            1 - max(rollout.done.mean(), 1 / len(rollout))
        )
        reward = rollout.reward.astype(np.float64)
        square = (reward.mean() / (1 - decay)) ** 2 + reward.var() / (1 - decay**2)
        fourth = ((reward - reward.mean()) ** 4).mean() / (1 - decay**4)
        self._update(np.full(len(rollout), np.sqrt(square)), fourth)

    def rescale(self, factor: float) -> None:
        """Change the moments as if every reward so far had been multiplied by `factor`."""
        self.moments.rescale(factor)
        self._carried *= factor
        self._fourth *= factor**4

    def _update(self, returns: np.ndarray, fourth: float) -> None:
        self.moments.update(returns)
        self._fourth += float(fourth - self._fourth) * len(returns) / self.moments.count

    def get_extra_state(self) -> dict[str, float]:
        return {"fourth": self._fourth}

    def set_extra_state(self, state: dict[str, float]) -> None:
        self._fourth = state["fourth"]
