"""The length of a typical step, which `discount_factor` is for in an env whose steps differ in length."""

from dataclasses import dataclass, replace

import numpy as np

from ding_lite.data.rollout import Rollout
from ding_lite.rl_utils.returns import UNTIMED

_MEASURED_STEPS = 1000


@dataclass
class TypicalStep:
    """The mean duration of a run's first steps, in the env's unit.

    It is then fixed. If it followed the policy, a policy that took longer steps would change its own objective.
    """

    total: float = 0.0
    count: int = 0
    is_fixed: bool = False

    def observe(self, rollout: Rollout) -> None:
        if self.is_fixed or rollout.duration is None:
            return
        timed = rollout.duration[rollout.duration != UNTIMED]
        self.total += float(timed.sum(dtype=np.float64))
        self.count += len(timed)
        self.is_fixed = self.count >= _MEASURED_STEPS and self.total > 0

    def converted(self, rollout: Rollout) -> Rollout:
        """The rollout with its durations in typical steps. It has none as long as the env has given none."""
        if rollout.duration is None:
            return rollout
        if not self.count:
            return replace(rollout, duration=None)
        in_steps = rollout.duration / (self.total / self.count or 1.0)
        return replace(rollout, duration=np.where(rollout.duration == UNTIMED, UNTIMED, in_steps).astype(np.float32))
