"""Means and variances, running and of one batch."""

import math
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

_MOST_AT_ONCE = 1 << 20  # numbers merged in one go, since `update` makes two float64 copies of them
Values = TypeVar("Values", np.ndarray, Tensor)


class RunningMoments(nn.Module):
    """The mean and variance of each element of all the rows so far, merged batch by batch (Chan et al. 1979).

    With `memory`, the earlier rows together weigh as at most that many, so old data fades. It is a module only so that
    checkpoints include it.
    """

    def __init__(self, shape: tuple[int, ...] = (), memory: float = math.inf) -> None:
        super().__init__()
        self._memory = memory
        self._moments = np.zeros((3, *shape))  # count, mean, variance

    @property
    def count(self) -> float:
        return float(self._moments.flat[0])

    @property
    def mean(self) -> np.ndarray:
        return self._moments[1]

    @property
    def variance(self) -> np.ndarray:
        return self._moments[2]

    @property
    def root_mean_square(self) -> float:
        """√E[x²] of a scalar stream; 1 while every value has been 0, so that it is safe to divide by."""
        return float(np.sqrt(self.variance + self.mean**2)) or 1.0

    def update(self, batch: np.ndarray) -> None:
        if len(batch) > 1 and batch.size > _MOST_AT_ONCE:
            for half in np.array_split(batch, 2):
                self.update(half)
            return
        moments = self._moments
        rows = len(batch)
        share = rows / (min(moments.flat[0], self._memory) + rows)
        offsets = batch - moments[1]
        shift = offsets.sum(0) / rows
        offsets -= shift
        moments[2] = (1 - share) * (moments[2] + share * shift**2) + (offsets * offsets).sum(0) * (share / rows)
        moments[1] += share * shift
        moments[0] += rows

    def rescale(self, factor: float) -> None:
        """Change the moments as if every value so far had been multiplied by `factor`."""
        self._moments[1] *= factor
        self._moments[2] *= factor**2

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._moments)

    def set_extra_state(self, state: Tensor) -> None:
        self._moments[...] = state.cpu().numpy()


def standardised(values: np.ndarray) -> np.ndarray:
    """`values` with mean 0 and deviation 1. A single value is left as it is, since centring would erase it."""
    if len(values) < 2:
        return values
    centred = values - values.sum() / len(values)
    return centred / (np.sqrt(centred.dot(centred) / (len(values) - 1)) + 1e-8)


def explained_variance(predicted: Values, actual: Values) -> float:
    """The share of the variance of `actual` that `predicted` explains: 1 − Var(actual − predicted)/Var(actual).

    It is 1 for a perfect prediction, 0 or less for one no better than a constant, and NaN if `actual` never varies.
    """
    variance = float(actual.var()) if len(actual) > 1 else 0.0
    return 1 - float((actual - predicted).var()) / variance if variance else math.nan


def margin_of_the_mean(values: np.ndarray, level: float = 0.95) -> float:
    """Half the width of Student's confidence interval for the mean of `values`."""
    return float(student_quantile(len(values) - 1, level) * values.std(ddof=1) / np.sqrt(len(values)))


@cache
def student_quantile(freedom: int, level: float = 0.95) -> float:
    """The t such that Student's distribution with `freedom` degrees of freedom has `level` of its mass within ±t."""
    # With t = √ν·tan θ, the density of θ is proportional to cos^(ν−1) θ, which is summed over a fine grid.
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.append(0, (np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)).cumsum())
    return float(np.sqrt(freedom) * np.tan(np.interp(level * mass[-1], mass, edges)))
