"""The maths of the policy gradients: advantages, off-policy corrections and clipped losses."""

import math

import numpy as np
import torch
from torch import Tensor

from ding_lite.rl_utils.returns import discounted_sum

_MOST_LAG_WEIGHT = 2.0
_HARDEST_BRAKE = 0.01
_MOST_FALL, _MOST_RISE = 2 / 3, 1.2  # of the brake, in one round


def gae(
    reward: np.ndarray,
    value: np.ndarray,
    next_value: np.ndarray,
    discount: np.ndarray,
    successor: np.ndarray,
    lambda_: float,
) -> np.ndarray:
    """Generalised advantage estimates (Schulman et al. 2016, eq. 16).

    A = δ + γλ·A′ with δ = r + γ·V(s′) − V(s). All arrays are (rows,), and `successor` is as in `returns.py`.
    """
    return discounted_sum(reward + discount * next_value - value, discount * lambda_, successor)


def approx_kl(log_ratio: Tensor) -> Tensor:
    """Terms whose mean estimates KL(old ‖ new): ρ − 1 − log ρ for each ratio ρ = π_new/π_old. Schulman 2020."""
    return log_ratio.expm1() - log_ratio


def adapted_brake(brake: float, kl: float, limit: float) -> float:
    """The next factor on the learning rate, after a round of updates has moved the policy by `kl`.

    KL grows with the square of a step, so the factor changes by √(limit/kl), within bounds. It is never above 1.
    """
    change = math.sqrt(limit / kl) if kl > 0 else math.inf
    return min(1.0, max(_HARDEST_BRAKE, brake * min(_MOST_RISE, max(_MOST_FALL, change))))


def lag_weights(log_prob: np.ndarray, behaviour_log_prob: np.ndarray) -> np.ndarray:
    """Importance weights π/μ for actions that an older policy μ took, from log π and log μ.

    The weights are capped, so that a few rows cannot make the whole gradient.
    """
    return np.asarray(np.exp(np.minimum(log_prob - behaviour_log_prob, np.log(_MOST_LAG_WEIGHT))), np.float32)


def clipped_surrogate(
    ratio: Tensor, advantage: Tensor, clip: float, high: float | None = None, dual: float | None = None
) -> Tensor:
    """PPO's policy loss, −min(ρ·A, clip(ρ, 1 − ε, 1 + ε)·A), for each sample. Schulman et al. 2017, eq. 7.

    `clip` is ε, and `high` the upper ε if that differs. With `dual`, a negative A costs at most −dual·A (Ye et al.
    2020).
    """
    if dual is not None:
        ratio = torch.where(advantage < 0, ratio.clamp(max=dual), ratio)
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + (high or clip)) * advantage)


def clipped_value_error(value: Tensor, old_value: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """The value loss: the mean of ½(V − R)². With `clip`, moving V further than that from `old_value` gains nothing."""
    if clip is not None:
        clipped = old_value + (value - old_value).clamp(-clip, clip)
        value = torch.where((clipped - target).abs() > (value - target).abs(), clipped, value)
    return 0.5 * (value - target).square().mean()


def vtrace(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    discount: Tensor,
    ratio: Tensor,
    lambda_: float = 1.0,
    clips: tuple[float, float, float] = (1.0, 1.0, 1.0),
) -> tuple[Tensor, Tensor]:
    """V-trace's value targets and policy advantages, for sequences of an older policy μ. Espeholt et al. 2018, sec. 4.

    The tensors and the results are (..., steps).

    `ratio` is π/μ, and 0 in padding. `clips` bound it in the targets (ρ̄), in the trace (c̄) and in the advantages.
    """
    rho, trace, rho_policy = (ratio.clamp(max=clip) for clip in clips)
    error = rho * (reward + discount * next_value - value)
    decay = discount * lambda_ * trace
    latest_first = [torch.zeros_like(error[..., 0])]
    for step in reversed(range(error.shape[-1])):
        latest_first.append(torch.addcmul(error[..., step], decay[..., step], latest_first[-1]))
    correction = torch.stack(latest_first[::-1], -1)  # v − V, (..., L + 1)
    target = value + correction[..., :-1]
    advantage = rho_policy * (reward + discount * (next_value + correction[..., 1:]) - value)
    return target, advantage
