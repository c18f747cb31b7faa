"""Elo ratings."""

from collections.abc import Sequence

import numpy as np

_FARTHEST = 4000.0  # how far from the opponents' ratings the search reaches, in Elo points
_HALVINGS = 40


def expected_score(lead: np.ndarray | float) -> np.ndarray | float:
    """The mean score of a player who is rated `lead` points above the opponent. A win scores 1 and a draw ½."""
    return 1 / (1 + 10 ** (-lead / 400))


def fitted_rating(opponents: Sequence[float], scores: Sequence[float], games: int) -> float:
    """The most likely rating (Bradley and Terry 1952), from the mean score in `games` against each rated opponent.

    One draw, shared among the opponents, is added, so that a perfect record has a finite rating.
    """
    ratings = np.array(opponents)
    draws = 1 / len(opponents)
    earned = sum((score * games + draws / 2) / (games + draws) for score in scores)
    low, high = ratings.min() - _FARTHEST, ratings.max() + _FARTHEST
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if np.sum(expected_score(middle - ratings)) < earned:
            low = middle
        else:
            high = middle
    return round(float(low + high) / 2, 3) + 0.0  # adding 0.0 turns -0.0 into 0.0
