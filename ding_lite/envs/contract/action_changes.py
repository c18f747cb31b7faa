"""Detects wrappers that change an env's actions. A mask from inside such a wrapper is not for the policy's actions."""

import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ding_lite.envs.contract.actions import read_action_space
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.spaces import space_kind
from ding_lite.envs.contract.wrapping import class_names, declares_a_mask, library_of, passes_results_on

_OBSERVATION_WRAPPERS = {"ObservationWrapper", "VectorObservationWrapper"}


@dataclass(frozen=True)
class ActionChange:
    """Facts about the outermost wrapper that changes an env's actions, which decide whether a mask still applies."""

    wrapper: str  # the class's name
    new_size: int  # the wrapper's number of choices, if the env inside has another number; otherwise 0
    may_rewrite_info: bool  # the wrapper, or a layer around it, could put a mask of its own into the info
    may_rewrite_obs: bool  # or into the observation
    has_obs_mask_inside: bool  # an env inside the wrapper declares `obs["action_mask"]`
    outer_names: frozenset[str]  # the attributes that the wrapper and the layers around it define


def action_change(layers: list[Any]) -> ActionChange | None:
    """The first wrapper among `layers`, outermost first, that changes actions; or None."""
    for index, (outer, inner) in enumerate(pairwise(layers)):
        if not passes_results_on(outer):
            break
        if _changes_actions(outer, inner):
            outer_layers, inner_layers = layers[: index + 1], layers[index + 1 :]
            has_custom_step = any(map(has_own_step, outer_layers))
            changes_obs = any(class_names(layer) & _OBSERVATION_WRAPPERS for layer in outer_layers)
            size = sum(_choices(outer) or ())
            return ActionChange(
                wrapper=type(outer).__name__,
                new_size=size if size != sum(_choices(inner) or ()) else 0,
                may_rewrite_info=has_custom_step,
                may_rewrite_obs=has_custom_step or changes_obs,
                has_obs_mask_inside=any(map(declares_a_mask, inner_layers)),
                outer_names=frozenset(name for layer in outer_layers for name in dir(layer)),
            )
    return None


def has_own_step(layer: Any) -> bool:
    """Whether the layer's `step` is not Gymnasium's, gym's or ding_lite's, and so may do anything with an action."""
    return library_of(layer.step) not in ("gym", "gymnasium", "ding_lite")


def _changes_actions(outer: Any, inner: Any) -> bool:
    """Whether the wrapper `outer` has other discrete choices than `inner`, or maps a choice to a different one."""
    outer_choices, inner_choices = _choices(outer), _choices(inner)
    if outer_choices is not None and inner_choices is not None and outer_choices != inner_choices:
        return True
    names = class_names(outer)
    space = getattr(outer, "action_space", None)
    if "ActionWrapper" not in names or "StickyAction" in names or space_kind(space) != "Discrete":
        return False
    trial = copy.copy(outer)  # its `action` may count or remember calls
    first = int(getattr(space, "start", 0))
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
