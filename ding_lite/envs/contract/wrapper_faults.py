"""Wrappers that would hide an env's bounds, shares or costs, so that a policy would silently break them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from ding_lite.envs.contract.action_changes import has_own_step
from ding_lite.envs.contract.layout import BOUNDS
from ding_lite.envs.contract.spaces import is_simplex, space_kind
from ding_lite.envs.contract.wrapping import class_names, is_wrapper

_RESCALING = {"ClipAction", "RescaleAction"}
_SKIPPING = {"AtariPreprocessing", "MaxAndSkipEnv", "MaxAndSkipObservation", "RepeatAction"}


def hidden_by_a_wrapper(layers: list[Any], gives_bounds: bool, cost_names: Sequence[str] = ()) -> str:
    """The error message if one of `layers`, outermost first, hides such a thing; or ""."""
    for outer, inner in pairwise(layers):
        if not is_wrapper(outer):
            continue
        name = type(outer).__name__
        if not gives_bounds and _observes_bounds(inner) and not _observes_bounds(outer):
            return f"{name} hides obs[{BOUNDS!r}]. Leave that wrapper out, or give the bounds as info[{BOUNDS!r}]."
        if class_names(outer) & _RESCALING and is_simplex(_space(inner, "action_space")):
            return f"{name} turns a Simplex into a plain Box, whose actions are no shares. Leave that wrapper out."
    if cost_names and (name := step_joining_wrapper(layers)):
        return f"{name} keeps only the last info of the steps that it joins, so their costs would be lost."
    return ""


def step_joining_wrapper(layers: list[Any]) -> str:
    """The name of a wrapper that makes one step of several, and keeps only the last one's info; or "".

    One further out that has a `step` of its own may be what fills in the info, so the search ends there.
    """
    for layer in layers:
        if is_wrapper(layer) and class_names(layer) & _SKIPPING:
            return type(layer).__name__
        if has_own_step(layer):
            break
    return ""


def _space(layer: Any, name: str) -> Any:
    return getattr(layer, f"single_{name}", getattr(layer, name, None))


def _observes_bounds(layer: Any) -> bool:
    space = _space(layer, "observation_space")
    return space_kind(space) == "Dict" and BOUNDS in space.spaces
