"""Distributions over actions.

An action has up to two parts, for a batch of B rows: "choice", (B, K) indices for K discrete heads of up to N choices
each, and "control", (B, D) real numbers. `torch.distributions` is not used, since its checks and objects are slow on
small batches.
"""

import math
from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor

ILLEGAL = -1e30
"""The score of an action that may not be taken. It is finite, so that 0·ILLEGAL is 0 in an entropy."""
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def pick(table: Tensor, choice: Tensor) -> Tensor:
    """Gather from `table`, (batch, heads, choices), the entry of each head's index in `choice`, (batch, heads).

    The result has the shape of `choice`. A fourth axis of `table`, such as atoms, is kept as the last.
    """
    if table.ndim == 4:
        return table.gather(2, choice[:, :, None, None].expand(-1, -1, 1, table.shape[3])).squeeze(2)
    return table.gather(-1, choice.unsqueeze(-1)).squeeze(-1)


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Sample a = tanh(mean + std·noise). Returns a, (B, D), and log π(a), (B,). Haarnoja et al. 2018, appendix C.

    log(1 − tanh²u) is taken as 2·(log 2 − u − softplus(−2u)), which stays finite where tanh saturates.
    """
    raw = torch.addcmul(mean, log_std.exp(), noise)
    constant = 0.5 * noise.square() + (HALF_LOG_TWO_PI + 2 * math.log(2))
    return raw.tanh(), (2 * (raw + torch.nn.functional.softplus(-2 * raw)) - log_std - constant).sum(-1)


def gaussian_log_prob(value: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """log N(value; mean, std), summed over the last axis."""
    return -(0.5 * ((value - mean) * (-log_std).exp()).square() + log_std + HALF_LOG_TWO_PI).sum(-1)


class ActionDistribution:
    """Independent categorical heads and a diagonal Gaussian, either of which may be None.

    `logits` is (B, K, N). `gaussian` is the means and the log deviations, each (B, D).
    """

    def __init__(self, logits: Tensor | None, gaussian: tuple[Tensor, Tensor] | None) -> None:
        self.logits = logits
        self.gaussian = gaussian

    @cached_property
    def log_probs(self) -> Tensor:
        """The log-probability of every discrete choice, (B, K, N)."""
        assert self.logits is not None
        return self.logits.log_softmax(-1)

    def log_prob(self, action: Mapping[str, Tensor]) -> Tensor:
        """The log-probability of each row's whole action, (B,)."""
        if self.gaussian is None:
            return self._choice_log_prob(action["choice"])
        control = gaussian_log_prob(action["control"], *self.gaussian)
        return control if self.logits is None else control + self._choice_log_prob(action["choice"])

    def entropy(self) -> Tensor:
        """The entropy of each row's whole action, in nats, (B,)."""
        if self.gaussian is None:
            return self._choice_entropy()
        _, log_std = self.gaussian
        control = (log_std + (0.5 + HALF_LOG_TWO_PI)).sum(-1)
        return control if self.logits is None else self._choice_entropy() + control

    def kl_from(self, other: "ActionDistribution") -> Tensor:
        """KL(self ‖ other) of each row's whole action, in nats, (B,)."""
        parts = []
        if self.logits is not None:
            parts.append((self.log_probs.exp() * (self.log_probs - other.log_probs)).sum((1, 2)))
        if self.gaussian is not None and other.gaussian is not None:
            (mean, log_std), (other_mean, other_log_std) = self.gaussian, other.gaussian
            log_ratio = log_std - other_log_std
            shift = (mean - other_mean) * (-other_log_std).exp()
            parts.append((0.5 * ((2 * log_ratio).exp() + shift.square() - 1) - log_ratio).sum(1))
        return sum(parts[1:], parts[0])

    def parameters(self) -> dict[str, Tensor]:
        """The choices' "probs", (B, K, N), and the controls' "mean" and "std", (B, D), where the action has them."""
        parameters = {}
        if self.logits is not None:
            parameters["probs"] = self.logits.softmax(-1)
        if self.gaussian is not None:
            mean, log_std = self.gaussian
            parameters |= {"mean": mean, "std": log_std.exp()}
        return parameters

    def mode(self) -> dict[str, Tensor]:
        """The most likely action."""
        action = {}
        if self.logits is not None:
            action["choice"] = self.logits.argmax(-1)
        if self.gaussian is not None:
            action["control"] = self.gaussian[0]
        return action

    def _choice_log_prob(self, choice: Tensor) -> Tensor:
        return self.log_probs.gather(2, choice.unsqueeze(2)).sum((1, 2))

    def _choice_entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum((-2, -1))
