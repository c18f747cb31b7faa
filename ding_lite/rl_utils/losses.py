"""Losses. Each takes tensors of one shape unless it says otherwise."""

import torch
from torch import Tensor


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """r + γ·V(s′). `discount` is 0 after a true ending, and γⁿ after n steps otherwise."""
    return torch.addcmul(reward, discount, next_value)


def weighted_mean(loss: Tensor, weight: Tensor | None) -> Tensor:
    """The mean of `loss`, (B, ...), with importance weights (B,) if there are any."""
    return loss.mean() if weight is None else (loss.reshape(len(weight), -1).mean(1) * weight).mean()


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """−min(ρ·A, clip(ρ, 1 − ε, 1 + ε)·A) for each sample. Schulman et al. 2017, eq. 7."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def clipped_value_error(value: Tensor, old_value: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """½(V − R)² for each sample. With `clip`, moving V further than that from its old value earns nothing."""
    error = (value - target).square()
    if clip is not None:
        error = torch.maximum(error, (old_value + (value - old_value).clamp(-clip, clip) - target).square())
    return 0.5 * error


def standardised(values: Tensor) -> Tensor:
    """Zero mean and unit deviation. A single value is left as it is, since centring would erase it."""
    if values.numel() < 2:
        return values
    deviation, mean = torch.std_mean(values)
    return (values - mean) / (deviation + 1e-8)
