"""Infers the layout of an env's observations from its first real one.

A declared space does not set the shapes: it says which integers stay integers, and gives bounds and sequences.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import MASK, Field, ObsLayout, PaddedSequence, Tree, leaf_names
from ding_lite.envs.contract.sequences import Padding, add_field, sequence_layout
from ding_lite.envs.contract.spaces import choices_of, space_kind, varying_kind
from ding_lite.envs.contract.validator import conform, is_text, numeric_array, pandas_names
from ding_lite.utils.errors import brief

_NO_PADDING = Padding()
_CAVEATS = {
    "Sequence": "It is padded only to a limit that you state, as in env.max_sequence_length=20. If action i picks "
    "item i, set env.action_picks_from too.",
    "Graph": "ding_lite has no graph network. Give the nodes as a Sequence, or as a Box.",
    "OneOf": "ding_lite reads only values of one shape. Use a Dict with a field for each alternative.",
    "Text": "ding_lite reads no text from envs. Encode it as numbers in a wrapper.",
}


def infer_layout(obs: Any, space: Any, padding: Padding = _NO_PADDING) -> tuple[ObsLayout, list[str]]:
    """The layout of `obs`, and the ways in which it departs from the declared `space` (which may be None)."""
    fields: dict[str, Field] = {}
    departures: list[str] = []
    caveats: list[str] = []
    sequences: list[PaddedSequence] = []

    def visit(value: Any, space: Any, path: tuple[Any, ...]) -> Tree:
        key, label = leaf_names("obs", path)
        kind = space_kind(space)
        varying = varying_kind(space)
        if varying == "Sequence" and padding.limit_of(key):
            return sequence_layout(space, path, padding, fields, sequences)
        if varying:
            caveats.append(f"{label} is a {varying} space. {_CAVEATS[varying]}")
        if isinstance(value, Mapping):
            declared = dict(space.spaces) if kind == "Dict" else {}
            kept = [name for name in value if not _is_left_out(value[name], declared.get(name))]
            if not kept or not all(isinstance(name, str | int) for name in value):
                raise ContractViolation(
                    f"{label} is {brief(value)}; a dict must hold at least one key with numbers, "
                    "and only str or int keys."
                )
            if kind and set(declared) != set(value):
                departures.append(f"{label} has the keys {list(value)}, but is declared as {brief(space)}")
            names = sorted((str(name) if isinstance(name, str) else int(name) for name in kept), key=str)
            return {name: visit(value[name], declared.get(name), (*path, name)) for name in names}
        if kind == "Tuple" and isinstance(value, tuple | list) and len(value) == len(space.spaces):
            return tuple(visit(item, space.spaces[i], (*path, i)) for i, item in enumerate(value))
        if isinstance(value, tuple) and not _is_one_array(value):
            return tuple(visit(item, None, (*path, i)) for i, item in enumerate(value))
        array = numeric_array(value, label)
        field, followed = _field_of(array, space, label, is_mask=path[:1] == (MASK,))
        pixel_range = _pixel_range(array, space) if field.dtype == "float32" and array.ndim >= 3 else None
        add_field(fields, key, replace(field, names=pandas_names(value), pixel_range=pixel_range))
        if not followed:
            departures.append(f"{label} is {array.dtype} of shape {array.shape}, but is declared as {brief(space)}")
        return key

    try:
        tree = visit(obs, space, ())
    except ContractViolation as violation:
        raise ContractViolation(" ".join([str(violation), *caveats])) from None
    padding.check_used(sequences)
    return ObsLayout(tree, fields, tuple(sequences), " ".join(caveats)), departures


def _is_left_out(value: Any, space: Any) -> bool:
    """Whether a dict's entry is text, which the layout leaves out. An empty list is text only if declared so."""
    if space_kind(space) or not is_text(value):
        return False
    return isinstance(value, str) or np.size(value) > 0 or varying_kind(space) == "Text"


def _is_one_array(items: tuple[Any, ...]) -> bool:
    try:
        numeric_array(items, "")
    except ContractViolation:
        return False
    return True


def _field_of(array: np.ndarray, space: Any, label: str, is_mask: bool) -> tuple[Field, bool]:
    """How to store `array`, and whether it follows `space`."""
    kind = space_kind(space)
    if is_mask:
        dtype = "bool"
    elif array.dtype == np.uint8:
        dtype = "uint8"
    else:
        dtype = "float32"
    undeclared = Field(label, array.shape, dtype)
    if kind is None:
        return undeclared, True
    if not (array.shape == space.shape or (kind == "Discrete" and array.shape == (1,))):
        return undeclared, False
    if is_mask or np.dtype(space.dtype).kind not in "iu":
        return undeclared, True
    if array.dtype.kind == "f":
        return undeclared, False
    sizes, starts = choices_of(space) if kind in ("Discrete", "MultiDiscrete") else ((), ())
    high = _channel_maxima(space.high) if kind == "Box" and array.ndim > 1 else None
    declared = Field(label, array.shape, np.dtype(space.dtype).name, sizes, starts, high=high)
    try:
        conform(array, declared)
    except ContractViolation:
        return undeclared, False
    return declared, True


def _pixel_range(array: np.ndarray, space: Any) -> bool | None:
    """Whether a float array has an image's range: True for pixels' bounds, False if beyond any pixel's, else None."""
    if space_kind(space) != "Box":
        return False if np.abs(array).max(initial=0) > 255 else None
    low, high = float(space.low.min()), float(space.high.max())
    if low < -255 or high > 255:
        return False
    return True if low in (-1, 0) and high in (1, 255) else None


def _channel_maxima(bounds: np.ndarray) -> Any:
    """The largest of `bounds` as nested lists that broadcast: one for each channel of an image, otherwise only one.

    An image has three axes, and its channels are the shorter of the first and the last.
    """
    others = tuple(range(bounds.ndim))
    if bounds.ndim == 3:
        others = (0, 1) if bounds.shape[2] < bounds.shape[0] else (1, 2)
    return bounds.max(others, keepdims=True, initial=0).tolist()
