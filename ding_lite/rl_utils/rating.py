"""Elo ratings."""

from collections.abc import Sequence

import numpy as np

_FARTHEST = 4000.0  # from the opponents, in points
_HALVINGS = 40


def expected_score(lead: np.ndarray | float) -> np.ndarray | float:
    """1 / (1 + 10^(−lead/400)), where a win scores 1 and a draw ½."""
    return 1 / (1 + 10 ** (-lead / 400))


def fitted_rating(opponents: Sequence[float], scores: Sequence[float], games: int) -> float:
    """The most likely rating (Bradley and Terry 1952), from the mean score in `games` against each rated opponent.

    One draw, shared among the opponents, is added, so that a perfect record has a finite rating.
    """
    ratings, draws = np.array(opponents), 1 / len(opponents)
    earned = sum((score * games + draws / 2) / (games + draws) for score in scores)
    low, high = ratings.min() - _FARTHEST, ratings.max() + _FARTHEST
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if np.sum(expected_score(middle - ratings)) < earned else (low, middle)
    return round(float(low + high) / 2, 3) or 0.0
