"""Picking discrete actions, and sampling bounded continuous ones."""

import math

import torch
from torch import Tensor

ILLEGAL = -1e30
"""The score of an action that may not be taken. It is finite, so that 0·ILLEGAL is 0 in an entropy."""
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def pick(table: Tensor, choice: Tensor) -> Tensor:
    """The chosen entries: (B, K, N) and (B, K) give (B, K); (B, K, N, atoms) gives (B, K, atoms)."""
    if table.ndim == 4:
        return table.gather(2, choice[:, :, None, None].expand(-1, -1, 1, table.shape[3])).squeeze(2)
    return table.gather(-1, choice.unsqueeze(-1)).squeeze(-1)


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(mean + std·noise), (B, D), and log π(a), (B,). Haarnoja et al. 2018, appendix C.

    log(1 − tanh²u) is taken as 2·(log 2 − u − softplus(−2u)), which stays finite where tanh saturates.
    """
    raw = torch.addcmul(mean, log_std.exp(), noise)
    constant = 0.5 * noise.square() + (HALF_LOG_TWO_PI + 2 * math.log(2))
    return raw.tanh(), (2 * (raw + torch.nn.functional.softplus(-2 * raw)) - log_std - constant).sum(-1)
