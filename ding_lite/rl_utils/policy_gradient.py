"""The maths of the policy gradients: action distributions, advantages and clipped losses.

An action has up to two parts: "choice", (B, K) indices for K discrete heads, and "control", (B, D) real numbers.
`torch.distributions` is not used, since its checks and objects are slow on small batches.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ding_lite.rl_utils.distributions import HALF_LOG_TWO_PI
from ding_lite.rl_utils.returns import discounted_sum

_MOST_LAG_WEIGHT = 2.0


def gaussian_log_prob(value: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """log N(value; mean, std), summed over the last axis."""
    return -(0.5 * ((value - mean) * (-log_std).exp()).square() + log_std + HALF_LOG_TWO_PI).sum(-1)


class ActionDistribution:
    """Independent categorical heads, `logits` (B, K, N), and a diagonal Gaussian (B, D). Either may be absent."""

    def __init__(self, logits: Tensor | None, gaussian: tuple[Tensor, Tensor] | None) -> None:
        self.logits, self.gaussian = logits, gaussian

    @cached_property
    def log_probs(self) -> Tensor:
        assert self.logits is not None
        return self.logits.log_softmax(-1)

    def log_prob(self, action: Mapping[str, Tensor]) -> Tensor:
        if self.gaussian is None:
            return self._choice_log_prob(action["choice"])
        control = gaussian_log_prob(action["control"], *self.gaussian)
        return control if self.logits is None else control + self._choice_log_prob(action["choice"])

    def _choice_log_prob(self, choice: Tensor) -> Tensor:
        return self.log_probs.gather(2, choice.unsqueeze(2)).sum((1, 2))

    def entropy(self) -> Tensor:
        parts = [] if self.logits is None else [-(self.log_probs.exp() * self.log_probs).sum((-2, -1))]
        if self.gaussian:
            parts.append((self.gaussian[1] + (0.5 + HALF_LOG_TWO_PI)).sum(-1))
        return sum(parts[1:], parts[0])

    def parameters(self) -> dict[str, Tensor]:
        found = {} if self.logits is None else {"probs": self.logits.softmax(-1)}
        return found | ({"mean": self.gaussian[0], "std": self.gaussian[1].exp()} if self.gaussian else {})

    def mode(self) -> dict[str, Tensor]:
        action = {} if self.logits is None else {"choice": self.logits.argmax(-1)}
        return action | ({"control": self.gaussian[0]} if self.gaussian else {})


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


def approx_kl(log_ratio: Tensor) -> Tensor:
    """For each sample of an old policy, ρ − 1 − log ρ, whose mean estimates KL(old ‖ new). Schulman 2020."""
    return log_ratio.expm1() - log_ratio


def lag_weights(log_prob: np.ndarray, acted: np.ndarray) -> np.ndarray:
    """π/μ for actions that an older policy μ took, capped so that no few rows make the whole gradient."""
    return np.asarray(np.exp(np.minimum(log_prob - acted, np.log(_MOST_LAG_WEIGHT))), np.float32)


def clipped_surrogate(
    ratio: Tensor, advantage: Tensor, clip: float, high: float | None = None, dual: float | None = None
) -> Tensor:
    """−min(ρ·A, clip(ρ, 1 − ε, 1 + ε)·A) for each sample. Schulman et al. 2017, eq. 7.

    `high` is the upper ε, if that differs. With `dual`, a negative A costs at most −dual·A (Ye et al. 2020).
    """
    ratio = ratio if dual is None else torch.where(advantage < 0, ratio.clamp(max=dual), ratio)
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + (high or clip)) * advantage)


def clipped_value_error(value: Tensor, old_value: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """The mean of ½(V − R)². With `clip`, moving V further than that from its old value earns nothing."""
    if clip is not None:
        near = old_value + (value - old_value).clamp(-clip, clip)
        value = torch.where((near - target).abs() > (value - target).abs(), near, value)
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
    """Value targets v and policy advantages, for sequences (..., L) of an older policy. Espeholt et al. 2018, sec. 4.

    `ratio` is π/μ, and 0 in padding. `clips` bound it in the targets (ρ̄), in the trace (c̄) and in the advantages.
    """
    rho, trace, rho_policy = (ratio.clamp(max=clip) for clip in clips)
    error, decay = rho * (reward + discount * next_value - value), discount * lambda_ * trace
    gains = [torch.zeros_like(error[..., 0])]
    for step in reversed(range(error.shape[-1])):
        gains.append(torch.addcmul(error[..., step], decay[..., step], gains[-1]))
    gain = torch.stack(gains[::-1], -1)
    return value + gain[..., :-1], rho_policy * (reward + discount * (next_value + gain[..., 1:]) - value)
