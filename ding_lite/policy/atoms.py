"""What the algorithms that learn a categorical distribution of returns share."""

from functools import partial

from torch import Tensor

from ding_lite.model.settings import AtomsConfig
from ding_lite.policy.base import BasePolicy, Metrics
from ding_lite.utils.notices import notify


def warn_of_clipped_returns(policy: BasePolicy, atoms: AtomsConfig, metrics: Metrics) -> None:
    """Makes "target_q" check itself if it is logged. It holds the target distributions' means, before projection."""
    metrics["target_q"] = partial(_checked, policy, atoms, metrics["target_q"])


def _checked(policy: BasePolicy, atoms: AtomsConfig, targets: Tensor) -> Tensor:
    low, high = atoms.v_min, atoms.v_max
    slack = (high - low) / (atoms.n_atom - 1)
    if ((targets > high + slack) | (targets < low - slack)).any():
        otherwise = "" if policy.cfg.reward_norm else ", or set policy.reward_norm=True"
        notify(
            f"Some returns lie outside policy.model.v_min to v_max ({low:g} to {high:g}) and are clipped, so a "
            f"better action can look no better. Widen that range{otherwise}."
        )
    return targets
