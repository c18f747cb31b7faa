"""`Estimate`: a policy's return beside the logged one, with its intervals."""

from dataclasses import dataclass

import numpy as np

from ding_lite.rl_utils.moments import margin_of_the_mean


@dataclass(frozen=True)
class Estimate:
    """A policy's return beside the logged one. Both arrays have a value for each held-out episode."""

    logged: np.ndarray
    returns: np.ndarray | None = None  # whose mean estimates the policy's. They mean nothing if there is a `reason`
    reason: str | None = None  # why the logs cannot tell
    method: str = ""
    effective_episodes: float = 0.0
    allowance: float = 0.0  # what each interval is widened by, for doubts that the scatter of `returns` does not show
    cut_off_share: float = 0.0  # of the episodes

    def interval(self, of_the_gain: bool = False) -> tuple[float, float, float] | None:
        """The policy's return or its gain over the logged one, and the ends of its 95% interval."""
        if self.reason or self.returns is None:
            return None
        return interval_of(self.returns - self.logged if of_the_gain else self.returns, self.allowance)

    @property
    def side(self) -> int:
        """1 if the policy is clearly better than the logs, -1 if it is clearly worse, and otherwise 0."""
        gain = self.interval(of_the_gain=True)
        if gain is None:
            return 0
        negligible = 0.002 * self.logged.std() + 1e-5 * abs(self.logged.mean())
        return int(gain[1] > negligible) - int(gain[2] < -negligible)


def interval_of(values: np.ndarray, allowance: float = 0.0) -> tuple[float, float, float]:
    mean, margin = float(values.mean()), margin_of_the_mean(values) + allowance
    return mean, mean - margin, mean + margin
