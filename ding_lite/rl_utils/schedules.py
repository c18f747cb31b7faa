"""Values that change over a run."""

import math
from dataclasses import dataclass


@dataclass
class Clock:
    """How far a run has come. Schedules are functions of it, so restoring it restores them."""

    env_step: int = 0
    train_iter: int = 0
    collects: int = 0
    max_env_step: int | None = None
    max_train_iter: int | None = None

    @property
    def steps(self) -> int:
        """What curves are drawn against: env steps, or gradient steps in a run that takes none."""
        return self.env_step or self.train_iter

    @property
    def fraction(self) -> float | None:
        """The share of the run that is done, by whichever limit is nearer; None if there is no limit."""
        pairs = (self.env_step, self.max_env_step), (self.train_iter, self.max_train_iter)
        return max((min(1.0, done / limit) for done, limit in pairs if limit), default=None)


def annealed(shape: str, start: float, end: float, progress: float) -> float:
    """From `start` at progress 0 towards `end`. "linear" and "cosine" arrive at 1; "exp" is then 1/e of the way off."""
    if shape == "exp":
        left = math.exp(-progress)
    else:
        left = 1 - min(progress, 1.0) if shape == "linear" else (1 + math.cos(math.pi * min(progress, 1.0))) / 2
    return end + (start - end) * left
