"""Where an env written for DI-engine expects other actions than its `action_space` describes."""

from typing import Any

from ding_lite.envs.contract.actions import ActionLayout
from ding_lite.envs.contract.spaces import choices_of, space_kind
from ding_lite.utils.notices import notify


def recast_space(space: Any) -> Any:
    """There a multi-discrete action is a sequence of (1,) arrays, and a hybrid one is a dict of two fixed names."""
    from gymnasium import spaces

    if space_kind(space) == "MultiDiscrete" and len(space.shape) == 1:
        return spaces.Tuple(spaces.Discrete(size, start=start) for size, start in zip(*choices_of(space)))
    if space_kind(space) == "Tuple" and [space_kind(part) for part in space.spaces] == ["Discrete", "Box"]:
        hybrid = spaces.Dict()
        hybrid.spaces.update(zip(("action_type", "action_args"), space.spaces))  # its constructor refuses gym's
        return hybrid
    return space


def mention_scaling(env_name: str, actions: ActionLayout) -> None:
    """DI-engine never rescales, so its envs often do, and would now do it a second time."""
    for field in actions.fields.values():
        if field.kind == "continuous" and any(
            (low, high) != (-1, 1) and high - low < float("inf") for low, high in zip(field.low, field.high)
        ):
            return notify(
                f"{env_name} gets {field}, where DI-engine would give it about -1 to 1. If it rescales them itself, "
                "set env.act_scale=True; False confirms that it does not."
            )
