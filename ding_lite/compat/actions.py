"""Action formats in which an env written for DI-engine differs from what its `action_space` describes."""

from math import isfinite
from typing import Any

from ding_lite.envs.contract.actions import ActionLayout
from ding_lite.envs.contract.spaces import choices_of, space_kind
from ding_lite.utils.notices import notify


def recast_space(space: Any) -> Any:
    """The space of the actions that a DI-engine env's `step` takes, given the Gymnasium or gym space that it declares.

    In DI-engine a multi-discrete action is a sequence of (1,) arrays, and a hybrid action is a dict with the keys
    `action_type` and `action_args`.
    """
    from gymnasium import spaces

    kind = space_kind(space)
    if kind == "MultiDiscrete" and len(space.shape) == 1:
        sizes, starts = choices_of(space)
        return spaces.Tuple(spaces.Discrete(size, start=start) for size, start in zip(sizes, starts))
    if kind == "Tuple" and [space_kind(part) for part in space.spaces] == ["Discrete", "Box"]:
        discrete, box = space.spaces
        hybrid = spaces.Dict()
        hybrid.spaces.update(action_type=discrete, action_args=box)  # Dict's constructor refuses gym's spaces
        return hybrid
    return space


def mention_scaling(env_name: str, actions: ActionLayout) -> None:
    """Warn that continuous actions with bounds other than [-1, 1] may be rescaled twice.

    ding_lite rescales actions to the env's bounds. DI-engine does not, so envs written for it often rescale too.
    """
    for field in actions.fields.values():
        if field.kind != "continuous":
            continue
        if any((low, high) != (-1, 1) and isfinite(high - low) for low, high in zip(field.low, field.high)):
            notify(
                f"{env_name} gets {field}, where DI-engine would give it about -1 to 1. If it rescales them itself, "
                "set env.act_scale=True; False confirms that it does not."
            )
            return
