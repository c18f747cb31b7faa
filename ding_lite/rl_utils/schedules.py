"""Schedules: the `Clock` of a run's progress, and values that are annealed over it."""

import math
from dataclasses import dataclass

LONGEST_PLANNED_RUN = 1_000_000
"""The most env steps that a default plans for. A higher limit is often only a cap, which the run never reaches."""


@dataclass
class Clock:
    """A run's counts of env steps, gradient steps and collections, and its limits.

    Schedules are functions of the clock, so restoring it restores them.
    """

    env_step: int = 0
    train_iter: int = 0
    collects: int = 0
    max_env_step: int | None = None
    max_train_iter: int | None = None
    time_fraction: float | None = None  # the share of `max_seconds` that is used up; a checkpoint leaves it out

    @property
    def steps(self) -> int:
        """The x-axis of the run's curves: env steps, or gradient steps in a run that has no env steps."""
        return self.env_step or self.train_iter

    @property
    def fraction(self) -> float | None:
        """The share of the run that is done, by whichever limit is nearer; None if there is no limit."""
        pairs = (self.env_step, self.max_env_step), (self.train_iter, self.max_train_iter)
        return max((min(1.0, done / limit) for done, limit in pairs if limit), default=None)

    @property
    def progress(self) -> float | None:
        """What schedules follow: `fraction`, or the time in a run that only `max_seconds` ends.

        Counts come first, so that one seed gives one run.
        """
        fraction = self.fraction
        return self.time_fraction if fraction is None else fraction


def annealed(shape: str, start: float, end: float, progress: float) -> float:
    """A value that moves from `start`, at progress 0, towards `end`.

    The shapes "linear" and "cosine" arrive at progress 1, where "exp" still has 1/e of the distance left.
    """
    if shape == "exp":
        left = math.exp(-progress)
    elif shape == "linear":
        left = 1 - min(progress, 1.0)
    else:
        left = (1 + math.cos(math.pi * min(progress, 1.0))) / 2
    return end + (start - end) * left
