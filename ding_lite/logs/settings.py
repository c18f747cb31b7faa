"""The `env` section of a run that has no env. It may declare what the logs do not show of the spaces."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import field_validator

from ding_lite.config.schema import Schema
from ding_lite.envs.contract.spaces import is_simplex, space_kind
from ding_lite.utils.errors import brief

Declared = list[Any] | dict[str, Any]
"""A column's labels, or the `low` and `high` of its numbers."""


class SpacesConfig(Schema):
    observation_space: Any = None
    """By column, a list of labels where the cells are codes rather than amounts, as in `{"store": [1, 2, 7]}`."""
    action_space: Any = None
    """The labels of a discrete action, or `dict(low=, high=)` for a continuous one; with several columns, a dict of
    those by column. Gymnasium's `Discrete`, `Box` and `Dict` do too."""

    @field_validator("observation_space", "action_space", mode="before")
    @classmethod
    def _in_plain_form(cls, space: Any) -> Any:
        return None if space is None else _plain(space)


def declared_for(space: Any, names: list[str]) -> dict[str, Declared]:
    """What a plain `space` declares for each of these columns. Raises ValueError if it does not fit them."""
    if space is None:
        return {}
    if isinstance(space, dict) and not _is_bounds(space):
        if unknown := [name for name in space if name not in names]:
            raise ValueError(f"it names {unknown[0]!r}, but the columns are {brief(names)}")
        return space
    if isinstance(space, list) or len(names) == 1:
        return dict.fromkeys(names, space)
    try:
        lows, highs = (np.broadcast_to(np.ravel(space[side]), len(names)).tolist() for side in ("low", "high"))
    except ValueError:
        raise ValueError(f"it must have one low and one high for each of {brief(names)}") from None
    return {name: dict(low=low, high=high) for name, low, high in zip(names, lows, highs)}


def _is_bounds(space: Mapping[str, Any]) -> bool:
    return space.keys() == {"low", "high"} and not any(isinstance(bound, Mapping) for bound in space.values())


def _plain(space: Any, is_for_one_column: bool = False) -> Any:
    kind = space_kind(space)
    if kind == "Discrete":
        return list(range(int(space.start), int(space.start + space.n)))
    if kind == "Box" and not is_simplex(space):
        space = dict(low=space.low, high=space.high)
    if isinstance(space, Mapping) and _is_bounds(space):
        low, high = np.broadcast_arrays(*(np.asarray(space[side], float) for side in ("low", "high")))
        if not (low < high).all():
            raise ValueError("each low must be below its high")
        largest = np.finfo(np.float32).max  # which a stored config can hold, unlike infinity
        return dict(low=low.clip(-largest).tolist(), high=high.clip(None, largest).tolist())
    if isinstance(space, Mapping) and not is_for_one_column:
        return {str(name): _plain(part, True) for name, part in space.items()}
    if isinstance(space, list | tuple | range | np.ndarray) and len(space):
        labels = [label.item() if isinstance(label, np.generic) else label for label in space]
        if all(isinstance(label, str | int | float) for label in labels):
            return labels
    raise ValueError(
        f"it must be a list of labels, dict(low=, high=), or a dict of those by column, not {brief(space)}"
    )
