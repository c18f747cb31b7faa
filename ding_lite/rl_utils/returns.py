"""Return estimators over flat rows of transitions.

Rows from many envs are mixed. `successor[i]` is the row that continues row i's episode, or -1 if none does:
the episode ended, was cut off, or has not been collected further. Whether a row bootstraps is a separate
matter, settled by its `discount`: 0 after a true ending, γ otherwise, and γ^τ for a step that lasts τ typical steps.
"""

import numpy as np

UNTIMED = -1.0
"""Among durations, the mark of a step that has none. Such a step counts as one of typical length."""


def step_discounts(
    gamma: float, duration: np.ndarray | None, rows: np.ndarray | slice = slice(None)
) -> np.ndarray | float:
    """γ^τ for these `rows`, where τ is a step's duration in typical steps. Without durations it is γ."""
    if duration is None:
        return gamma
    lasted = duration[rows]
    return np.asarray(gamma ** np.where(lasted == UNTIMED, 1, lasted), np.float32)


def discounted_sum(values: np.ndarray, decay: np.ndarray | float, successor: np.ndarray) -> np.ndarray:
    """The discounted sum from each row to its episode's end: y[i] = values[i] + decay[i]·y[successor[i]].

    Each pass doubles how far the links reach, so L steps take log₂ L passes.
    """
    total = values.astype(np.float64)
    weight = np.where(successor >= 0, decay, 0.0)
    link = successor
    while weight.any():
        total += weight * total[link]
        weight, link = weight * weight[link], link[link]
    return total


def nstep_return(
    rows: np.ndarray,
    reward: np.ndarray,
    terminated: np.ndarray,
    successor: np.ndarray,
    gamma: float,
    nstep: int,
    duration: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The n-step return from each of `rows`, the discount of the value to bootstrap from, and the last row summed.

    The return is Σ γᵗ·rₖ over up to `nstep` steps, where t is the time until step k begins.
    A team's `reward` has a column for each agent.
    """
    total = reward[rows]
    discount = np.full(rows.shape, step_discounts(gamma, duration, rows), np.float32)
    last = rows
    for _ in range(nstep - 1):
        following = successor[last]
        goes_on = following >= 0
        last = np.where(goes_on, following, last)
        total = total + (goes_on * discount * reward[last].T).T  # transposed, to broadcast over a team's columns
        discount = np.where(goes_on, discount * step_discounts(gamma, duration, last), discount)
    return total, discount * ~terminated[last], last


def group_advantages(scores: np.ndarray, scaled: bool = True) -> np.ndarray:
    """GRPO's advantages: (r − mean)/(deviation + 10⁻⁴) within each row of `scores`, (groups, group size).

    Without `scaled` they are only centred. Equal scores give exactly 0.

    A score of NaN is unknown: it gets 0, and is left out of the mean and the deviation.
    """
    known = ~np.isnan(scores)
    count = known.sum(1, keepdims=True, dtype=scores.dtype)
    # Subtracting one of a group's own scores first keeps rounding from giving equal scores an advantage.
    first_known = np.take_along_axis(scores, known.argmax(1)[:, None], 1)
    shifted = np.where(known, scores - first_known, 0)
    centred = (shifted - shifted.sum(1, keepdims=True) / np.maximum(count, 1)) * known
    deviation = np.sqrt((centred * centred).sum(1, keepdims=True) / np.maximum(count - 1, 1))
    return np.asarray(centred / (deviation + 1e-4) if scaled else centred)


def leave_one_out(scores: np.ndarray) -> np.ndarray:
    """RLOO's advantages: each score minus the mean of the other known scores in its row, (groups, group size)."""
    count = (~np.isnan(scores)).sum(1, keepdims=True)
    return np.asarray(group_advantages(scores, scaled=False) * count / np.maximum(count - 1, 1))


def overlong_penalty(lengths: np.ndarray, limit: int, span: int) -> np.ndarray:
    """A length penalty that rises from 0 to 1 over the last `span` tokens before `limit`. Yu et al. 2025, eq. 13."""
    return np.clip((lengths - limit + span) / max(span, 1), 0, 1)
