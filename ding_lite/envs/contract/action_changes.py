"""Wrappers that change actions. A mask from the env inside one is for other actions than the policy's."""

import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ding_lite.envs.contract.actions import read_action_space
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.spaces import space_kind
from ding_lite.envs.contract.wrapping import class_names, declares_a_mask, passes_results_on


@dataclass(frozen=True)
class ActionChange:
    """The outermost wrapper that is known to change actions."""

    wrapper: str
    new_size: int  # its number of choices, if the env inside has another number; otherwise 0
    may_rewrite_info: bool  # it, or a layer around it, could give a mask of its own there
    may_rewrite_obs: bool
    has_obs_mask_inside: bool
    outer_names: frozenset[str]  # the attributes that it and the layers around it define


def action_change(layers: list[Any]) -> ActionChange | None:
    for index, (outer, inner) in enumerate(pairwise(layers)):
        if not passes_results_on(outer):
            break
        if _changes_actions(outer, inner):
            above = layers[: index + 1]
            has_own_code = any(map(has_own_step, above))
            size = sum(_choices(outer) or ())
            observing = {"ObservationWrapper", "VectorObservationWrapper"}
            return ActionChange(
                type(outer).__name__,
                size if size != sum(_choices(inner) or ()) else 0,
                has_own_code,
                has_own_code or any(class_names(layer) & observing for layer in above),
                any(map(declares_a_mask, layers[index + 1 :])),
                frozenset(name for layer in above for name in dir(layer)),
            )
    return None


def has_own_step(layer: Any) -> bool:
    """Whether its `step` is other code than Gymnasium's, gym's or ours, and so may do anything with an action."""
    library = getattr(layer.step, "__module__", "").partition(".")[0]
    return library not in ("gym", "gymnasium", "ding_lite")


def _changes_actions(outer: Any, inner: Any) -> bool:
    given, taken = _choices(outer), _choices(inner)
    if given is not None and taken is not None and given != taken:
        return True
    names, space = class_names(outer), getattr(outer, "action_space", None)
    if "ActionWrapper" not in names or "StickyAction" in names or space_kind(space) != "Discrete":
        return False
    trial, first = copy.copy(outer), int(getattr(space, "start", 0))  # `action` may count or remember its calls
    inner_first = int(getattr(inner.action_space, "start", 0))
    try:
        return any(trial.action(first + choice) != inner_first + choice for choice in range(outer.action_space.n))
    except Exception:  # it depends on the state of an episode
        return True


def _choices(layer: Any) -> list[int] | None:
    """The number of choices of each discrete element of one env's action, or None if its space does not say."""
    space = getattr(layer, "single_action_space", getattr(layer, "action_space", None))
    try:
        fields = read_action_space(space, boxed=False, rescales=False, agents=0).fields.values()
    except ContractViolation:
        return None
    return [size for field in fields if field.kind == "discrete" for size in field.sizes]
