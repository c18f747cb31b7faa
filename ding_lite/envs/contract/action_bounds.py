"""Bounds that move with the state: (low, high) for the next continuous action, in the observation or the info.

Bounds from an info are stored beside the observation's fields, as one array of (2, the action's size).
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ding_lite.envs.contract.actions import ActionField, ActionLayout
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import BOUNDS, Arrays, Field, ObsLayout, flatten
from ding_lite.envs.contract.validator import numeric_array
from ding_lite.envs.contract.wrapping import class_names
from ding_lite.utils.errors import brief

IN_INFO = f"info[{BOUNDS!r}]"
_IN_OBS = f"obs[{BOUNDS!r}]"
_ACTION_WRAPPERS = {"ActionWrapper", "VectorActionWrapper"}
LATE_BOUNDS = (
    f"{IN_INFO} cannot be obeyed, because the env gave none at its first reset. Give it from then on. A BaseEnv's "
    f"reset has no info, so it must give {_IN_OBS}; a SimulationEnv must give bounds in its first decide()."
)
UNBOUNDED_RUN = "{}'s action_bounds are not obeyed, because this policy was trained without them. A new run obeys them."


def gives_bounds(layout: ObsLayout, info: Mapping[Any, Any]) -> bool:
    return _observes_bounds(layout) or info.get(BOUNDS) is not None


def _observes_bounds(layout: ObsLayout) -> bool:
    return type(layout.tree) is dict and BOUNDS in layout.tree


def with_bounds(layout: ObsLayout, action: ActionLayout, layers: list[Any]) -> ObsLayout:
    """For an env that gives bounds: `layout` with its `bounds_keys`, and with a field for bounds from the info.

    `layers` are the env and those inside it.
    """
    is_observed = _observes_bounds(layout)
    label = _IN_OBS if is_observed else IN_INFO
    for layer in layers:
        if class_names(layer) & _ACTION_WRAPPERS:
            raise ContractViolation(
                f"{label} cannot be obeyed behind {type(layer).__name__}, which changes the actions. Leave that "
                "wrapper out: ding_lite scales actions to the bounds itself."
            )
    size = math.prod(_check_can_be_bounded(action, label).shape)
    if not is_observed:
        stored = Field(IN_INFO, (2, size), "float32")
        return replace(layout, fields=layout.fields | {BOUNDS: stored}, bounds_keys=(BOUNDS,))
    branch = layout.tree[BOUNDS]
    if type(branch) is dict:
        branch = (branch["low"], branch["high"]) if branch.keys() == {"low", "high"} else ()
    fields = {key: layout.fields[key] for key in flatten(branch, branch)}
    is_a_pair = [math.prod(field.shape) for field in fields.values()] == [size, size]
    is_stacked = [(field.shape[:1], math.prod(field.shape)) for field in fields.values()] == [((2,), 2 * size)]
    if not (is_a_pair or is_stacked):
        raise ContractViolation(
            f"{label} must be (low, high), each with the action's {size} number(s). "
            f"If a wrapper changes the observation, give them as {IN_INFO}."
        )
    return replace(layout, bounds_keys=tuple(fields))


def _check_can_be_bounded(action: ActionLayout, label: str) -> ActionField:
    """The field of the action that moving bounds are for. Raises unless there is exactly one such."""
    continuous = [field for field in action.fields.values() if field.kind == "continuous"]
    if action.agents or action.agent_names:
        raise ContractViolation(f"{label} does not work for a team.")
    if len(continuous) != 1 or continuous[0].is_simplex:
        raise ContractViolation(f"{label} is for an action with one continuous Box, but the env takes {action}.")
    if not np.isfinite(continuous[0].bounds).all():
        raise ContractViolation(f"with {label}, action_space needs finite bounds that hold every action.")
    return continuous[0]


def read_bounds(given: Any, label: str, action: ActionLayout, rows: int | None = None) -> np.ndarray:
    """Validate (low, high), and return it as float32 of (2, size), or of (rows, 2, size) for a batch.

    The action space's own bounds hold too, and stand in for None.
    """
    field = action.continuous_field
    outer_low, outer_high = (bound.astype(np.float64) for bound in field.bounds)
    shape = field.shape if rows is None else (rows, *field.shape)
    if given is None:
        given = outer_low, outer_high
    try:
        if isinstance(given, Mapping):
            given = given["low"], given["high"]
        low, high = (_shaped(numeric_array(bound, label).astype(np.float64), shape) for bound in given)
    except (TypeError, ValueError, KeyError):
        raise ContractViolation(
            f"{label} is {brief(given)}; it must be (low, high), each one number or of the shape {shape}."
        ) from None
    inner_low, inner_high = np.maximum(low, outer_low), np.minimum(high, outer_high)
    _check_leaves_an_action(low, high, outer_low, outer_high, label, field)
    return np.stack(
        [x.reshape(*shape[: len(shape) - len(field.shape)], -1) for x in _inward(inner_low, inner_high)], -2
    )


def final_bounds(info: Mapping[Any, Any], action: ActionLayout, latest: np.ndarray) -> np.ndarray:
    """The bounds of an episode's last observation. An env owes none then, so the `latest` ones may stand in."""
    try:
        return latest if info.get(BOUNDS) is None else read_bounds(info[BOUNDS], IN_INFO, action)
    except ContractViolation:
        return latest


def _shaped(bound: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return bound.reshape(shape) if bound.size == math.prod(shape) else np.broadcast_to(bound, shape)


def _inward(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bounds in float32, rounded towards each other, so that no action passes one by a rounding error."""
    near_low, near_high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    inner_low = np.where(near_low < low, np.nextafter(near_low, np.float32(np.inf)), near_low)
    inner_high = np.where(near_high > high, np.nextafter(near_high, np.float32(-np.inf)), near_high)
    has_room = inner_low <= inner_high
    return np.where(has_room, inner_low, near_low), np.where(has_room, inner_high, near_low)


def bounds_in(layout: ObsLayout, obs: Mapping[str, Any]) -> tuple[Any, Any]:
    """The lows and the highs in a batch of observations, each (rows, size). They are arrays or tensors, as `obs` is."""
    first = layout.bounds_keys[0]
    size = math.prod(layout.fields[first].shape)
    if len(layout.bounds_keys) == 2:
        return obs[first].reshape(-1, size), obs[layout.bounds_keys[1]].reshape(-1, size)
    both = obs[first].reshape(-1, 2, size // 2)
    return both[:, 0], both[:, 1]


def check_observed_bounds(layout: ObsLayout, action: ActionLayout, obs: Arrays, rows: Any = slice(None)) -> None:
    """Refuse bounds in these `rows` of the observations, if they leave no action."""
    low, high = (bound[rows] for bound in bounds_in(layout, obs))
    field = action.continuous_field
    outer_low, outer_high = (bound.ravel() for bound in field.bounds)
    _check_leaves_an_action(low, high, outer_low, outer_high, _IN_OBS, field)


def _check_leaves_an_action(
    low: np.ndarray, high: np.ndarray, outer_low: np.ndarray, outer_high: np.ndarray, label: str, field: ActionField
) -> None:
    """Bounds may cross by a rounding error, as they do where a store is just full. NaN fails the test."""
    slack = 1e-6 * (outer_high - outer_low)
    is_open = np.maximum(low, outer_low) <= np.minimum(high, outer_high) + slack
    if not is_open.all():
        place = np.unravel_index(np.argmin(is_open), is_open.shape)
        raise ContractViolation(
            f"{label} has low={low[place]:.7g} and high={high[place]:.7g}, which leave none of the env's {field}."
        )
