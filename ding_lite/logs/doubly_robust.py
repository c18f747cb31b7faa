"""The estimators' maths. Rows are steps, with each episode's together and in order. Nothing is discounted.

A row's `ratio` is the policy's probability of the logged action, over the logs' own probability of it.
"""

from typing import NamedTuple

import numpy as np


class LinearFit(NamedTuple):
    """Weights of the features φ(s, a)."""

    q: np.ndarray
    """Q(s, a) = φ·q: the policy's return after a in s."""
    visits: np.ndarray
    """ratio·φ·visits: how much more often the policy is at (s, a) than the logs are."""


def fitted_q(
    features: np.ndarray,
    next_features: np.ndarray,
    ratio: np.ndarray,
    reward: np.ndarray,
    first_features: np.ndarray,
    ridge: float,
) -> LinearFit:
    """Fitted Q evaluation with linear features, solved for its fixed point, so that it cannot wander.

    Regressing Q(s, a) on r + Q(s′, π(s′)) ends at A·q = Σ ratio·φ·r, where A = Σ ratio·φ·(φ − φ′)ᵀ + ridge·I
    (Lagoudakis and Parr 2003). The transposed system gives the ratio of visits (Uehara et al. 2020).

    `features` are (rows, d), at the logged actions. `next_features` are at the policy's next action, and 0 at an
    episode's end. `first_features`, (d,), is the sum over the episodes of φ at the policy's first action.
    """
    weighted = features * ratio[:, None]
    system = weighted.T @ (features - next_features) + ridge * np.eye(features.shape[1])
    return LinearFit(np.linalg.solve(system, weighted.T @ reward), np.linalg.solve(system.T, first_features))


def stepwise_weights(ratio: np.ndarray, episode: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The product of each episode's ratios up to each row, and up to its end.

    Each step's products are divided by their mean, in which an episode that has ended keeps its last one (Thomas and
    Brunskill 2016).
    """
    weights, running = np.zeros(len(ratio)), np.ones(episode[-1] + 1)
    by_step = np.split(step.argsort(kind="stable"), np.bincount(step).cumsum()[:-1])
    for rows in by_step:
        running[episode[rows]] *= ratio[rows]
        if not running.any():
            break
        running /= running.mean()
        weights[rows] = running[episode[rows]]
    return weights, running


def doubly_robust(
    value: np.ndarray, q: np.ndarray, reward: np.ndarray, weight: np.ndarray, episode: np.ndarray
) -> np.ndarray:
    """Each episode's estimate of the policy's return: V(s₀) + Σ weight·(r + V(s′) − Q(s, a)) (Jiang and Li 2016).

    `value` is Q at the policy's action, and `q` at the logged one. The mean is right if either Q or the weights are.
    """
    goes_on = np.append(np.diff(episode) == 0, False)
    is_first = np.append(True, ~goes_on[:-1])
    errors = reward + np.where(goes_on, np.roll(value, -1), 0.0) - q
    return np.asarray(value[is_first] + np.bincount(episode, weight * errors))


def effective_size(weights: np.ndarray) -> float:
    """The number of equal weights that would make a mean as precise as these do (Kish 1965)."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0
