"""The first real observation fixes the layout. A declared space only says which integers stay integers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import MASK, Field, ObsLayout, Tree, leaf_names
from ding_lite.envs.contract.spaces import choices_of, space_kind
from ding_lite.envs.contract.validator import conform, numeric_array, pandas_names
from ding_lite.utils.errors import brief


def infer_layout(obs: Any, space: Any) -> tuple[ObsLayout, list[str]]:
    """The layout of `obs`, and the ways in which it departs from the declared `space` (which may be None)."""
    fields: dict[str, Field] = {}
    departures: list[str] = []

    def visit(value: Any, space: Any, path: tuple[Any, ...]) -> Tree:
        key, label = leaf_names("obs", path)
        kind = space_kind(space)
        if isinstance(value, Mapping):
            if not value or not all(isinstance(name, str | int) for name in value):
                raise ContractViolation(
                    f"{label} is {brief(value)}; a dict must hold at least one key, and only str or int keys."
                )
            declared = dict(space.spaces) if kind == "Dict" else {}
            if kind and set(declared) != set(value):
                departures.append(f"{label} has the keys {list(value)}, but is declared as {brief(space)}")
            names = sorted((str(name) if isinstance(name, str) else int(name) for name in value), key=str)
            return {name: visit(value[name], declared.get(name), (*path, name)) for name in names}
        if kind == "Tuple" and isinstance(value, tuple | list) and len(value) == len(space.spaces):
            return tuple(visit(item, space.spaces[i], (*path, i)) for i, item in enumerate(value))
        if isinstance(value, tuple) and not _is_one_array(value):
            return tuple(visit(item, None, (*path, i)) for i, item in enumerate(value))
        if key in fields:
            raise ContractViolation(f"{label} and {fields[key].label} would both be stored as {key!r}; rename one.")
        array = numeric_array(value, label)
        fields[key], followed = _field_of(array, space, label, is_mask=key == MASK)
        fields[key] = replace(fields[key], names=pandas_names(value))
        if not followed:
            departures.append(f"{label} is {array.dtype} of shape {array.shape}, but is declared as {brief(space)}")
        return key

    return ObsLayout(visit(obs, space, ()), fields), departures


def _is_one_array(items: tuple[Any, ...]) -> bool:
    try:
        numeric_array(items, "")
    except ContractViolation:
        return False
    return True


def _field_of(array: np.ndarray, space: Any, label: str, is_mask: bool) -> tuple[Field, bool]:
    """How to store `array`, and whether it follows `space`."""
    kind = space_kind(space)
    undeclared = Field(label, array.shape, "bool" if is_mask else "uint8" if array.dtype == np.uint8 else "float32")
    if kind is None:
        return undeclared, True
    if not (array.shape == space.shape or (kind == "Discrete" and array.shape == (1,))):
        return undeclared, False
    if is_mask or np.dtype(space.dtype).kind not in "iu":
        return undeclared, True
    if array.dtype.kind == "f":
        return undeclared, False
    choices = choices_of(space) if kind in ("Discrete", "MultiDiscrete") else ((), ())
    high = _compact(space.high) if kind == "Box" and array.ndim > 1 else None
    declared = Field(label, array.shape, np.dtype(space.dtype).name, *choices, high=high)
    try:
        conform(array, declared)
    except ContractViolation:
        return undeclared, False
    return declared, True


def _compact(bounds: np.ndarray) -> Any:
    """The largest bounds along the first axis or the last, whichever may be an image's channels, as nested lists."""
    channels = -1 if bounds.shape[-1] < bounds.shape[0] else 0
    others = tuple(axis for axis in range(bounds.ndim) if bounds.ndim != 3 or axis != channels % 3)
    return bounds.max(others, keepdims=True, initial=0).tolist()
