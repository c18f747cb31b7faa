"""What the algorithms that learn a categorical distribution of returns share."""

from torch import Tensor

from ding_lite.model.settings import AtomsConfig
from ding_lite.policy.base import BasePolicy
from ding_lite.utils.notices import notify

_UPDATES_BETWEEN_CHECKS = 20


def warn_of_clipped_returns(policy: BasePolicy, atoms: AtomsConfig, targets: Tensor) -> None:
    """`targets` are the means of an update's target distributions, before they were projected."""
    low, high = atoms.v_min, atoms.v_max
    slack, is_due = (high - low) / (atoms.n_atom - 1), policy.clock.train_iter % _UPDATES_BETWEEN_CHECKS == 0
    if is_due and (targets.max() > high + slack or targets.min() < low - slack):
        otherwise = "" if policy.cfg.reward_norm else ", or set policy.reward_norm=True"
        notify(
            f"Some returns lie outside policy.model.v_min to v_max ({low:g} to {high:g}) and are clipped, so a "
            f"better action can look no better. Widen that range{otherwise}."
        )
