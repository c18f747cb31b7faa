"""`learn.lr_scheduler`: how the learning rates fall over a run."""

import math
from typing import Literal

from ding_lite.config.schema import Count, Fraction, Schema
from ding_lite.rl_utils.schedules import Clock, annealed

_STEPS_AT_THE_FIRST_RATE = 100_000
_UPDATES_FOR_A_FULL_DECAY = 2000


class LrSchedulerConfig(Schema):
    type: Literal["linear", "cosine", "auto"] = "linear"
    """The shape of the decay. `auto` keeps the first rate for half of the run, and then falls linearly. If the run's
    end is unknown, it falls as 1/√steps from 100,000 steps on."""
    min_lr_lambda: Fraction = 0.0
    """The final learning rate, as a share of the first."""
    epoch_num: Count | None = None
    """The number of collections over which it decays; by default the whole run."""

    @property
    def needs_an_end(self) -> bool:
        """Whether it works only in a run with a limit of steps or seconds."""
        return self.type != "auto" and not self.epoch_num

    def share_at(self, clock: Clock) -> float:
        progress = clock.collects / self.epoch_num if self.epoch_num else clock.progress
        if self.type != "auto":
            return annealed(self.type, 1.0, self.min_lr_lambda, progress or 0.0)
        if progress is None:
            return max(self.min_lr_lambda, 1 / math.sqrt(max(1.0, clock.steps / _STEPS_AT_THE_FIRST_RATE)))
        # A lower rate takes the noise out of the last weights. After few steps they are short of learning instead.
        depth = min(1.0, clock.train_iter / _UPDATES_FOR_A_FULL_DECAY)
        return annealed("linear", 1.0, self.min_lr_lambda, depth * max(0.0, 2 * progress - 1))


AUTO_SCHEDULE = LrSchedulerConfig.model_construct(set(), type="auto")
"""A default whose `type` counts as unset, so that a config's own `lr_scheduler` is linear unless it says otherwise."""
