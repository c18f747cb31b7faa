"""Losses. Each takes tensors of one shape unless it says otherwise."""

import numpy as np
import torch
from torch import Tensor


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """The TD target, r + γ·V(s′). `discount` is 0 after a true ending, and γⁿ after n steps otherwise."""
    return torch.addcmul(reward, discount, next_value)


def weighted_mean(loss: Tensor, weight: Tensor | None) -> Tensor:
    """The mean of `loss`, (B, ...), with importance weights (B,) if there are any."""
    return loss.mean() if weight is None else (loss.reshape(len(weight), -1).mean(1) * weight).mean()


def large_margin_loss(q: Tensor, shown: Tensor, margin: float) -> Tensor:
    """DQfD's loss, which pushes the demonstrated action's Q-value above the others. Hester et al. 2018, eq. 2.

    maxₐ(Q(a) + margin·1[a ≠ shown]) − Q(shown), for `q` (..., N) and the demonstrated indices `shown` (...).
    """
    index = shown.unsqueeze(-1)
    handicap = torch.full_like(q, margin).scatter(-1, index, 0.0)
    return (q + handicap).amax(-1) - q.gather(-1, index).squeeze(-1)


def smoothed_cross_entropy(probs: Tensor, shown: Tensor, even: Tensor, smoothing: Tensor | float) -> Tensor:
    """The cross-entropy of `probs`, (..., N), against the indices `shown`, (...), with label smoothing.

    The target puts 1 − `smoothing` on the shown action, and spreads the rest by the distribution `even`, (..., N).
    """
    on_shown = torch.ones_like(even[..., :1]) - smoothing
    target = (even * smoothing).scatter_add(-1, shown.unsqueeze(-1), on_shown)
    return -(target * (probs + 1e-10).log()).sum(-1)


def presence_weights(present: np.ndarray) -> np.ndarray:
    """Weights that turn a mean over the last axis into the mean over the entries where `present` is true."""
    return np.asarray(present * (present.shape[-1] / np.maximum(present.sum(-1, keepdims=True), 1)), np.float32)


def kl_estimate(log_prob: Tensor, reference: Tensor) -> Tensor:
    """An estimate of KL(π‖π_ref) for each sample, which is unbiased and never negative.

    It is eᵈ − d − 1, with d = log π_ref − log π kept within ±20.
    """
    gap = (reference - log_prob).clamp(-20, 20)
    return gap.expm1() - gap


def token_weights(lengths: np.ndarray, aggregation: str, longest: int) -> np.ndarray:
    """Each token's weight in the loss of a batch of sequences of these `lengths`: (total tokens,).

    `aggregation` is `policy.learn.loss_aggregation`, and `longest` the most tokens that a sequence may have.
    """
    divisor = {
        "seq-mean-token-mean": lengths,
        "token-mean": lengths.mean(),
        "seq-mean-token-sum": 1,
        "seq-mean-token-sum-norm": longest,
    }[aggregation]
    return np.broadcast_to(1 / (len(lengths) * np.asarray(divisor)), lengths.shape).repeat(lengths)


def preference_loss(chosen: Tensor, rejected: Tensor, centre_weight: float) -> Tensor:
    """A reward model's Bradley-Terry loss for each pair of scores, with a term that centres the scores on 0.

    −log σ(chosen − rejected) + centre_weight·(chosen + rejected)².
    """
    return centre_weight * (chosen + rejected).square() - torch.nn.functional.logsigmoid(chosen - rejected)


def expectile_loss(error: Tensor, tau: float) -> Tensor:
    """IQL's expectile loss, |τ − 1[u < 0]|·u², for each `error` u = target − estimate. Kostrikov et al. 2022, eq. 5."""
    return torch.where(error < 0, 1 - tau, tau) * error.square()


def conservative_gap(proposed: Tensor, log_density: Tensor | float, recorded: Tensor) -> Tensor:
    """CQL's penalty, log Σₐ exp(Q(a))/density(a) − Q(the dataset's action). Kumar et al. 2020, eq. 4.

    `proposed`, (..., N), holds the Q-values of actions drawn with `log_density`, and `recorded`, (...), the dataset's.
    """
    return (proposed - log_density).logsumexp(-1) - recorded


def project_onto_atoms(probability: Tensor, position: Tensor, v_min: float, v_max: float) -> Tensor:
    """C51's projection: share the mass at each `position` between the two nearest of N evenly spaced atoms.

    The atoms run from `v_min` to `v_max`. The tensors and the result are (..., N).

    Bellemare et al. 2017, algorithm 1.
    """
    last = probability.shape[-1] - 1
    place = ((position - v_min) * (last / (v_max - v_min))).clamp(0, last).expand_as(probability)
    lower = place.floor().clamp(max=last - 1)
    upper_mass = probability * (place - lower)
    index = lower.long()
    projected = torch.zeros_like(probability).scatter_add_(-1, index, probability - upper_mass)
    return projected.scatter_add_(-1, index + 1, upper_mass)


def least_by_mean(probability: Tensor, support: Tensor) -> Tensor:
    """For each row, the distribution of the critic with the lower mean: (1 or 2 critics, B, atoms) → (B, atoms)."""
    mean = (probability * support).sum(-1, keepdim=True)
    return torch.where(mean[0] <= mean[-1], probability[0], probability[-1])


def quantile_huber(quantiles: Tensor, targets: Tensor, fractions: Tensor, kappa: float) -> Tensor:
    """The quantile Huber loss of QR-DQN and IQN. Dabney et al. 2018, eq. 10.

    Σᵢ meanⱼ |τᵢ − 1[uᵢⱼ < 0]|·Huber_κ(uᵢⱼ)/κ, with uᵢⱼ = targetⱼ − quantileᵢ.

    `quantiles` and their `fractions` τ are (..., N), `targets` is (..., M), and the result is (...).
    """
    predicted, target = torch.broadcast_tensors(quantiles.unsqueeze(-1), targets.unsqueeze(-2))
    weight = torch.where(target < predicted.detach(), 1 - fractions.unsqueeze(-1), fractions.unsqueeze(-1))
    huber = torch.nn.functional.smooth_l1_loss(predicted, target, reduction="none", beta=kappa)
    return (weight * huber).sum((-2, -1)) / targets.shape[-1]


_SQUASH_SLOPE = 1e-3


def squashed_value(value: Tensor) -> Tensor:
    """R2D2's value rescaling, h(x) = sign(x)·(√(|x| + 1) − 1) + εx. Pohlen et al. 2018."""
    return value.sign() * ((value.abs() + 1).sqrt() - 1) + _SQUASH_SLOPE * value


def unsquashed_value(value: Tensor) -> Tensor:
    """The inverse of `squashed_value`. The quadratic's root is in the form that does not cancel in float32."""
    constant = value.abs() + 1 + _SQUASH_SLOPE
    root = 2 * constant / (1 + (1 + 4 * _SQUASH_SLOPE * constant).sqrt())
    return value.sign() * (root.square() - 1)
