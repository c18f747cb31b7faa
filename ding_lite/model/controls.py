"""Maps a policy's controls onto shares, and onto bounds that move; and back.

A policy learns and explores among controls alone, so whatever it chooses is an action that the env allows.
The functions that decode take arrays and tensors alike.
"""

from typing import Any

import numpy as np

_LOGITS_PER_CONTROL = 4.0  # so that controls from -1 to 1 reach a share of 1/3000 of another


def shares_of(control: Any) -> Any:
    """The softmax of the scaled controls, along the last axis."""
    logits = _LOGITS_PER_CONTROL * control
    if not isinstance(logits, np.ndarray):
        return logits.softmax(-1)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def controls_of_shares(shares: np.ndarray) -> np.ndarray:
    """Controls from -1 to 1 that give these shares, as nearly as any do."""
    logits = np.log(np.maximum(shares, 1e-30) / shares.max(-1, keepdims=True))
    below_the_highest = np.maximum(logits / _LOGITS_PER_CONTROL, -2)
    return np.asarray(below_the_highest - below_the_highest.min(-1, keepdims=True) / 2)


def spread_of_shares(control: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The shares' deviations, to first order, where the controls have these independent ones."""
    shares = shares_of(control)
    slopes = _LOGITS_PER_CONTROL * shares[..., None] * (np.eye(shares.shape[-1]) - shares[..., None, :])
    return np.asarray(np.linalg.norm(slopes * spread[..., None, :], axis=-1))


def neutral_action(low: Any, high: Any, is_signed: Any) -> Any:
    """The action that a control of 0 stands for: the middle of the bounds, or the nearest to 0 where `is_signed` is 1.

    An action that may have either sign usually does nothing at 0, and that should not move with the state.
    """
    return is_signed * (0 * low).clip(low, high) + (1 - is_signed) * (low + high) / 2


def within_bounds(control: Any, low: Any, neutral: Any, high: Any) -> Any:
    """The action for which -1, 0 and 1 are `low`, `neutral` and `high`, with straight lines between."""
    up, down = control.clip(0, 1), (-control).clip(0, 1)  # the ONNX exporter fails on two clips of one tensor
    return (neutral + up * (high - neutral) - down * (neutral - low)).clip(low, high)


def controls_within_bounds(action: np.ndarray, low: np.ndarray, neutral: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The inverse of `within_bounds`. An action beyond a bound counts as at that bound."""
    offset = action.clip(low, high) - neutral
    room = np.where(offset > 0, high - neutral, neutral - low)
    return np.asarray(offset / np.where(room > 0, room, 1))
