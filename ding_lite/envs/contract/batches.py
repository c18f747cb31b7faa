"""Reading what a natively batched env returns: columns with one row for each of its envs."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import MASK, Arrays
from ding_lite.envs.contract.spaces import space_kind, varying_kind
from ding_lite.envs.contract.validator import FLOAT32_MAX, is_text, numeric_array, read_number
from ding_lite.utils.errors import brief

_MODES = {"nextstep": "NextStep", "samestep": "SameStep", "disabled": "Disabled"}
_ENDINGS_AS_PROOF = 16
_RESETS_AS_PROOF, _RESETS_AS_DOUBT = 24, 8
_WEIGHT_OF_AN_EXCEPTION = 4  # so that even odds add up to a proof less than once in a million


class RowViolation(ContractViolation):
    def __init__(self, row: int, violation: ContractViolation | str) -> None:
        super().__init__(str(violation))
        self.row = row


def autoreset_mode(env: Any) -> tuple[str, bool]:
    """The value of its Gymnasium `AutoresetMode`, and whether the env declares that."""
    declared = (getattr(env, "metadata", None) or {}).get("autoreset_mode")
    name = str(getattr(declared, "value", declared or "NextStep")).replace("_", "").lower()
    if name not in _MODES:
        raise ContractViolation(f"its autoreset_mode is {brief(declared)}, not a gymnasium.vector.AutoresetMode.")
    return _MODES[name], declared is not None


class ResetWatch:
    """For an env that declares no mode: finds signs that it resets within the step that ends an episode.

    Such an env shows, at every ending, some value that all its rows began with, such as a clock at 0. A step later,
    when Gymnasium's default mode would only just have reset it, it never does.
    """

    def __init__(self, first_obs: Arrays) -> None:
        rows = _side_by_side(first_obs, slice(None))
        self._start, self._suspects = rows[0], (rows == rows[0]).all(0)
        self._endings = 0

    def see(self, obs: Arrays, ended: np.ndarray, resetting: np.ndarray) -> None:
        """`ended` are the rows whose episodes this step ended, and `resetting` those that the step before did."""
        if len(ended):
            self._suspects &= (_side_by_side(obs, ended) == self._start).all(0)
        if len(resetting):
            self._suspects &= (_side_by_side(obs, resetting) != self._start).all(0)
            self._endings += len(resetting)

    @property
    def is_cleared(self) -> bool:
        return not self._suspects.any()

    @property
    def resets_early(self) -> bool:
        return self._endings >= _ENDINGS_AS_PROOF and not self.is_cleared


class ResetMaskWatch:
    """Finds signs that `reset` also resets the rows outside `reset_mask`, whose readings may be noisy.

    In such a row, some value nearly always lands nearer to that of a row that was to be reset than to its own last
    one, and no value nearly always stays nearer to its own.
    """

    def __init__(self) -> None:
        self._jumps: Any = 0  # for each value: at how many resets it did the first
        self._stays: Any = 0

    def finds_resets(self, kept: Arrays, obs: Arrays, reset_mask: np.ndarray) -> bool:
        """`kept` holds the rows outside the mask as they were before the reset, and `obs` all rows after it."""
        if reset_mask.all():
            return False
        before = _side_by_side(kept, slice(1))[0].astype(float)
        after, fresh = _side_by_side(obs, np.array([reset_mask.argmin(), reset_mask.argmax()])).astype(float)
        moved, from_fresh = np.abs(after - before), np.abs(after - fresh)
        self._jumps += moved > from_fresh
        self._stays += moved < from_fresh
        restarts = self._jumps - _WEIGHT_OF_AN_EXCEPTION * self._stays >= _RESETS_AS_PROOF
        goes_on = self._stays - _WEIGHT_OF_AN_EXCEPTION * self._jumps >= _RESETS_AS_DOUBT
        return bool(restarts.any() and not goes_on.any())


def _side_by_side(obs: Arrays, rows: slice | np.ndarray) -> np.ndarray:
    return np.column_stack([array[rows].reshape(len(array[rows]), -1) for array in obs.values()])


def mask_columns(info: Mapping[str, Any], key: str = MASK) -> Any:
    """`info[key]`, in which the rows that Gymnasium's `_key` marks as not given allow everything."""
    mask = info[key]
    if isinstance(mask, Mapping):
        return {name: mask_columns(mask, name) for name in mask if not (str(name)[:1] == "_" and name[1:] in mask)}
    if f"_{key}" not in info or (given := numeric_array(info[f"_{key}"], f"_{key}").astype(bool)).all():
        return mask
    if mask is None or isinstance(mask, tuple) or getattr(mask, "dtype", None) == np.dtype(object):
        return mask  # a row that is not given holds None
    filled = numeric_array(mask, key).copy()
    filled[~given] = 1
    return filled


def device_of(obs: Any) -> Any:
    """That of the first torch tensor in `obs`, or None."""
    if isinstance(obs, Mapping | tuple):
        devices = map(device_of, obs.values() if isinstance(obs, Mapping) else obs)
        return next((device for device in devices if device is not None), None)
    return obs.device if hasattr(obs, "detach") else None


def read_column(values: Any, count: int, label: str, read_one: Callable[[Any, str], Any]) -> np.ndarray:
    """`read_one` is `read_number` or `read_flag`."""
    array = numeric_array(values, label)
    if array.shape not in ((count,), (count, 1)):
        raise ContractViolation(f"{label} has shape {array.shape}; it must hold one value for each of {count} envs.")
    array = array.reshape(count)
    if array.dtype == bool or (read_one is read_number and np.abs(array).max() <= FLOAT32_MAX):
        return array
    if ((array == 0) | (array == 1)).all():
        return array != 0
    for row, value in enumerate(array):
        try:
            read_one(value, label)
        except ContractViolation as violation:
            raise RowViolation(row, violation) from None
    return array


def row_of(value: Any, row: int, space: Any = None) -> Any:
    """One env's part of a batch. What has no rows belongs to every env. `space` is one env's."""
    if varying_kind(space) or (isinstance(value, tuple) and value and is_text(value)):
        return value[row]
    parts = space.spaces if space_kind(space) in ("Dict", "Tuple") else None
    if isinstance(value, Mapping):
        return {
            key: row_of(item, row, parts.get(key) if isinstance(parts, Mapping) else None)
            for key, item in value.items()
        }
    if isinstance(value, tuple):
        declared = parts if isinstance(parts, tuple) and len(parts) == len(value) else [None] * len(value)
        return tuple(row_of(item, row, part) for item, part in zip(value, declared))
    value = numeric_array(value, "a tensor") if hasattr(value, "detach") else value
    has_rows = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return value[row] if has_rows and row < len(value) else value


def info_row(info: Mapping[str, Any], row: int, keys: Iterable[str]) -> dict[str, Any]:
    """From Gymnasium's columns, whose `_key` says which envs gave `key`."""
    given = (key for key in keys if str(key)[:1] != "_" and (f"_{key}" not in info or info[f"_{key}"][row]))
    return {
        key: info_row(info[key], row, info[key]) if isinstance(info[key], Mapping) else row_of(info[key], row)
        for key in given
    }
