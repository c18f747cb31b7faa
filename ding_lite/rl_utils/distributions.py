"""Action distributions, without the checks and objects that make `torch.distributions` slow on small batches.

An action has up to two parts: "choice", (B, K) indices for K discrete heads, and "control", (B, D) real numbers.
"""

import math
from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor

ILLEGAL = -1e30
"""The score of an action that may not be taken. It is finite, so that 0·ILLEGAL is 0 in an entropy."""
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def pick(table: Tensor, choice: Tensor) -> Tensor:
    """The chosen entries: (B, K, N) and (B, K) give (B, K); (B, K, N, atoms) gives (B, K, atoms)."""
    if table.ndim == 4:
        return table.gather(2, choice[:, :, None, None].expand(-1, -1, 1, table.shape[3])).squeeze(2)
    return table.gather(-1, choice.unsqueeze(-1)).squeeze(-1)


def gaussian_log_prob(value: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """log N(value; mean, std), summed over the last axis."""
    return -(0.5 * ((value - mean) * (-log_std).exp()).square() + log_std + _HALF_LOG_TWO_PI).sum(-1)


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
            parts.append((self.gaussian[1] + (0.5 + _HALF_LOG_TWO_PI)).sum(-1))
        return sum(parts[1:], parts[0])

    def mode(self) -> dict[str, Tensor]:
        action = {} if self.logits is None else {"choice": self.logits.argmax(-1)}
        return action | ({"control": self.gaussian[0]} if self.gaussian else {})


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(mean + std·noise), (B, D), and log π(a), (B,). Haarnoja et al. 2018, appendix C.

    log(1 − tanh²u) is taken as 2·(log 2 − u − softplus(−2u)), which stays finite where tanh saturates.
    """
    raw = torch.addcmul(mean, log_std.exp(), noise)
    constant = 0.5 * noise.square() + (_HALF_LOG_TWO_PI + 2 * math.log(2))
    return raw.tanh(), (2 * (raw + torch.nn.functional.softplus(-2 * raw)) - log_std - constant).sum(-1)
