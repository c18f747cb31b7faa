"""Return estimators over flat rows of transitions.

Rows from many envs are mixed. `successor[i]` is the row that continues row i's episode, or -1 if none does:
the episode ended, was cut off, or has not been collected further. Whether a row bootstraps is a separate
matter, settled by its `discount`: 0 after a true ending, γ otherwise.
"""

import numpy as np

_MOST_LAG_WEIGHT = 2.0


def discounted_sum(values: np.ndarray, decay: np.ndarray | float, successor: np.ndarray) -> np.ndarray:
    """Solves y[i] = values[i] + decay[i]·y[successor[i]], doubling the reach of the links in each pass."""
    total = values.astype(np.float64)
    weight, link = np.where(successor >= 0, decay, 0.0), successor
    while weight.any():
        total += weight * total[link]
        weight, link = weight * weight[link], link[link]
    return total


def gae(
    reward: np.ndarray,
    value: np.ndarray,
    next_value: np.ndarray,
    discount: np.ndarray,
    successor: np.ndarray,
    lambda_: float,
) -> np.ndarray:
    """A = δ + γλ·A′ with δ = r + γ·V(s′) − V(s), all of shape (rows,). Schulman et al. 2016, eq. 16."""
    return discounted_sum(reward + discount * next_value - value, discount * lambda_, successor)


def nstep_return(
    rows: np.ndarray, reward: np.ndarray, terminated: np.ndarray, successor: np.ndarray, gamma: float, nstep: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of `rows`: Σ γᵏ·rₖ over up to `nstep` steps, the discount of what follows, and the last row reached.

    A team's `reward` has a column for each agent.
    """
    total, discount, last = reward[rows], np.full(rows.shape, gamma, np.float32), rows
    for _ in range(nstep - 1):
        following = successor[last]
        goes_on = following >= 0
        last = np.where(goes_on, following, last)
        total = total + (goes_on * discount * reward[last].T).T
        discount = np.where(goes_on, discount * np.float32(gamma), discount)
    return total, discount * ~terminated[last], last


def lag_weights(log_prob: np.ndarray, acted: np.ndarray) -> np.ndarray:
    """π/μ for actions that an older policy μ took, capped so that no few rows make the whole gradient."""
    return np.asarray(np.exp(np.minimum(log_prob - acted, np.log(_MOST_LAG_WEIGHT))), np.float32)


def vtrace(
    reward: np.ndarray,
    value: np.ndarray,
    next_value: np.ndarray,
    discount: np.ndarray,
    successor: np.ndarray,
    ratio: np.ndarray,
    lambda_: float = 1.0,
    clips: tuple[float, float, float] = (1.0, 1.0, 1.0),
) -> tuple[np.ndarray, np.ndarray]:
    """Value targets v and policy advantages, for data from an older policy. Espeholt et al. 2018, section 4.

    `ratio` is π/μ. `clips` bound it in the targets (ρ̄), in the trace (c̄) and in the advantages.
    """
    rho, trace, rho_policy = (np.minimum(ratio, clip) for clip in clips)
    gain = discounted_sum(rho * (reward + discount * next_value - value), discount * lambda_ * trace, successor)
    next_target = next_value + np.where(successor >= 0, gain[successor], 0)
    return value + gain, rho_policy * (reward + discount * next_target - value)


def group_advantages(scores: np.ndarray, scaled: bool = True) -> np.ndarray:
    """(r − mean)/(deviation + 10⁻⁴) within each row of `scores`, (groups, G). Equal scores give exactly 0.

    A score of NaN is unknown: it gets 0, and is left out of the mean and the deviation.
    """
    known = ~np.isnan(scores)
    count = known.sum(1, keepdims=True, dtype=scores.dtype)
    shifted = np.where(known, scores - np.take_along_axis(scores, known.argmax(1)[:, None], 1), 0)
    centred = (shifted - shifted.sum(1, keepdims=True) / np.maximum(count, 1)) * known
    deviation = np.sqrt((centred * centred).sum(1, keepdims=True) / np.maximum(count - 1, 1))
    return np.asarray(centred / (deviation + 1e-4) if scaled else centred)


def leave_one_out(scores: np.ndarray) -> np.ndarray:
    """r − the mean of the other known scores in its row of `scores`, (groups, G)."""
    count = (~np.isnan(scores)).sum(1, keepdims=True)
    return np.asarray(group_advantages(scores, scaled=False) * count / np.maximum(count - 1, 1))


def overlong_penalty(lengths: np.ndarray, limit: int, span: int) -> np.ndarray:
    """Rises from 0 to 1 over the last `span` tokens before `limit`. Yu et al. 2025, eq. 13."""
    return np.clip((lengths - limit + span) / max(span, 1), 0, 1)
