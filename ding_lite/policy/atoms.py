"""Helpers for the atoms (the support) of a categorical return distribution, for C51, Rainbow and XQC."""

from functools import partial

import torch
from torch import Tensor

from ding_lite.config.schema import Schema
from ding_lite.engine.shard import Shard
from ding_lite.policy.base import Metrics
from ding_lite.rl_utils.losses import project_onto_atoms
from ding_lite.utils.notices import notify

_HEADROOM = 1.5  # a widened range reaches this many times as far as the return that widened it
_DIVERGED = 1e30  # a return this many ranges out widens nothing, so that the atoms stay finite


class AtomsOption(Schema):
    clip_returns: bool = False
    """Keep the atoms from `model.v_min` to `v_max`, and clip any return outside. Otherwise the range widens as
    needed."""


def widen_support(support: Tensor, targets: Tensor, shard: Shard) -> None:
    """Stretch the atoms in place, about their middle, if any of the target distributions' means lies outside them.

    The learnt values stretch too. That cannot feed on itself: a target r + γ·V passes the edge only while the edge is
    below r / (1 − γ).
    """
    middle = (support[0] + support[-1]) / 2
    half_width = (support[-1] - support[0]) / 2
    farthest = (targets - middle).abs().reshape(1, -1).amax(1)
    reach = shard.whole(farthest).amax(0) / half_width  # parallel learners must widen alike
    growth = torch.where((reach > 1) & (reach < _DIVERGED), _HEADROOM * reach - 1, torch.zeros_like(reach))
    support.add_((support - middle) * growth)


def projected(probability: Tensor, position: Tensor, support: Tensor) -> Tensor:
    """Project the distribution with `probability` at each `position`, both (..., atoms), onto the atoms `support`."""
    last = len(support) - 1
    return project_onto_atoms(probability, (position - support[0]) * (last / (support[-1] - support[0])), 0, last)


def warn_of_clipped_returns(support: Tensor, metrics: Metrics) -> None:
    """Warn, whenever the metric "target_q" is logged, if a target distribution's mean lies outside `support`."""
    metrics["target_q"] = partial(_warn_if_clipped, support, metrics["target_q"])


def _warn_if_clipped(support: Tensor, targets: Tensor) -> Tensor:
    low, high = float(support[0]), float(support[-1])
    slack = float(support[1] - support[0])
    if ((targets > high + slack) | (targets < low - slack)).any():
        notify(
            f"Some returns lie outside policy.model.v_min to v_max ({low:g} to {high:g}) and are clipped, so a "
            "better action can look no better. With policy.clip_returns=False, the range widens to hold them."
        )
    return targets
