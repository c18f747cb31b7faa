"""`Shard`: splits batches and averages gradients among data-parallel learners."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


class LostLearner(RuntimeError):
    """Raised when an all-reduce with the other parallel learners fails, as when one of them has died."""


@dataclass
class Shard:
    """Which of `size` parallel learners this is. All draw the same batch, and each takes its own part of it."""

    rank: int = 0
    size: int = 1

    def part(self, rows: Any) -> Any:
        """This learner's slice of `rows`. With fewer rows than learners, every learner takes them all."""
        count = len(rows)
        if self.size == 1 or count < self.size:
            return rows
        return rows[self.rank * count // self.size : (self.rank + 1) * count // self.size]

    def average_(self, tensor: Tensor) -> None:
        """Replace `tensor`, in place, by its mean over the learners."""
        if self.size > 1:
            try:
                torch.distributed.all_reduce(tensor)
            except RuntimeError as error:
                raise LostLearner(str(error)) from None
            tensor /= self.size

    def whole(self, part: Tensor) -> Tensor:
        """Concatenate all the learners' `part`s, which have one shape, in the order of their ranks."""
        if self.size == 1:
            return part
        parts = part.new_zeros(self.size, *part.shape)
        parts[self.rank] = part * self.size
        self.average_(parts)
        return parts.flatten(0, 1)
