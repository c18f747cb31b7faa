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
_ENDINGS_AS_PROOF = 16  # the endings that `ResetWatch` needs for a verdict
_RESETS_AS_PROOF = 24  # the resets that `ResetMaskWatch` needs for a verdict
_RESETS_AS_DOUBT = 8  # and the resets with contrary evidence that overrule it
_WEIGHT_OF_AN_EXCEPTION = 4  # so that even odds add up to a proof less than once in a million


class RowViolation(ContractViolation):
    """A violation in one row of a batched env, so that the error can name that row's env."""

    def __init__(self, row: int, violation: ContractViolation | str) -> None:
        super().__init__(str(violation))
        self.row = row


def autoreset_mode(env: Any) -> tuple[str, bool]:
    """The env's autoreset mode ("NextStep", "SameStep" or "Disabled"), and whether the env declares it."""
    declared = (getattr(env, "metadata", None) or {}).get("autoreset_mode")
    name = str(getattr(declared, "value", declared or "NextStep")).replace("_", "").lower()
    if name not in _MODES:
        raise ContractViolation(f"its autoreset_mode is {brief(declared)}, not a gymnasium.vector.AutoresetMode.")
    return _MODES[name], declared is not None


class ResetWatch:
    """Detects that an env with no declared autoreset mode resets within the step that ends an episode.

    Such an env shows, at every ending, some value that all its rows began with, such as a clock at 0. A step later,
    when Gymnasium's default mode would only just have reset it, it never does.
    """

    def __init__(self, first_obs: Arrays) -> None:
        rows = _side_by_side(first_obs, slice(None))
        self._start = rows[0]
        self._suspects = (rows == rows[0]).all(0)  # the observation's elements that may still be such a value
        self._endings = 0

    def see(self, obs: Arrays, ended: np.ndarray, resetting: np.ndarray) -> None:
        """Take in one step's observations, and rule out the elements that do not behave as a reset's values would.

        `ended` are the rows whose episodes this step ended, and `resetting` those whose episodes the step before ended.
        """
        if len(ended):
            self._suspects &= (_side_by_side(obs, ended) == self._start).all(0)
        if len(resetting):
            self._suspects &= (_side_by_side(obs, resetting) != self._start).all(0)
            self._endings += len(resetting)

    @property
    def is_cleared(self) -> bool:
        """Whether no element of the observation still suggests an early reset, so that the watch can end."""
        return not self._suspects.any()

    @property
    def resets_early(self) -> bool:
        return self._endings >= _ENDINGS_AS_PROOF and not self.is_cleared


class ResetMaskWatch:
    """Detects that an env's `reset` ignores `reset_mask` and resets every row, even if its readings are noisy.

    It compares a row outside the mask with its own last observation, and with a row that was just reset. If the mask
    is ignored, some element nearly always lands nearer to the reset row, and none nearly always stays nearer its own.
    """

    def __init__(self) -> None:
        # For each element of the observation, the number of resets so far at which it did the one or the other.
        self._moved_to_fresh: np.ndarray | int = 0
        self._stayed: np.ndarray | int = 0

    def finds_resets(self, kept: Arrays, obs: Arrays, reset_mask: np.ndarray) -> bool:
        """Take in one reset, and return whether the resets so far show that the env ignores `reset_mask`.

        `kept` holds the rows outside the mask as they were before the reset, and `obs` all rows after it.
        """
        if reset_mask.all():
            return False
        before = _side_by_side(kept, slice(1))[0].astype(float)
        after, fresh = _side_by_side(obs, np.array([reset_mask.argmin(), reset_mask.argmax()])).astype(float)
        moved, from_fresh = np.abs(after - before), np.abs(after - fresh)
        self._moved_to_fresh += moved > from_fresh
        self._stayed += moved < from_fresh
        restarts = self._moved_to_fresh - _WEIGHT_OF_AN_EXCEPTION * self._stayed >= _RESETS_AS_PROOF
        goes_on = self._stayed - _WEIGHT_OF_AN_EXCEPTION * self._moved_to_fresh >= _RESETS_AS_DOUBT
        return bool(np.any(restarts) and not np.any(goes_on))


def _side_by_side(obs: Arrays, rows: slice | np.ndarray) -> np.ndarray:
    """These rows of every field, flattened and joined: (rows, elements)."""
    return np.column_stack([array[rows].reshape(len(array[rows]), -1) for array in obs.values()])


def mask_columns(info: Mapping[str, Any], key: str = MASK) -> Any:
    """A batched env's action masks, `info[key]`. A row that Gymnasium's `_key` marks as not given allows everything."""
    mask = info[key]
    if isinstance(mask, Mapping):
        parts = [name for name in mask if not (str(name).startswith("_") and name[1:] in mask)]
        return {name: mask_columns(mask, name) for name in parts}
    if f"_{key}" not in info:
        return mask
    is_given = numeric_array(info[f"_{key}"], f"_{key}").astype(bool)
    if is_given.all():
        return mask
    if mask is None or isinstance(mask, tuple) or getattr(mask, "dtype", None) == np.dtype(object):
        return mask  # a row that is not given holds None
    filled = numeric_array(mask, key).copy()
    filled[~is_given] = 1
    return filled


def device_of(obs: Any) -> Any:
    """The device of the first torch tensor in `obs`, or None if it holds no tensor."""
    if isinstance(obs, Mapping | tuple):
        devices = map(device_of, obs.values() if isinstance(obs, Mapping) else obs)
        return next((device for device in devices if device is not None), None)
    return obs.device if hasattr(obs, "detach") else None


def read_column(values: Any, count: int, label: str, read_one: Callable[[Any, str], Any]) -> np.ndarray:
    """Validate a batch's rewards or flags, and return them with the shape (count,).

    `read_one` is `read_number` or `read_flag`. It is called only to explain a bad value.
    """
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


def take_row(value: Any, row: int, space: Any = None) -> Any:
    """One env's part of a batched value. A value with no rows is returned whole. `space` is a single env's space."""
    if varying_kind(space) or (isinstance(value, tuple) and value and is_text(value)):
        return value[row]
    parts = space.spaces if space_kind(space) in ("Dict", "Tuple") else None
    if isinstance(value, Mapping):
        return {
            key: take_row(item, row, parts.get(key) if isinstance(parts, Mapping) else None)
            for key, item in value.items()
        }
    if isinstance(value, tuple):
        declared = parts if isinstance(parts, tuple) and len(parts) == len(value) else [None] * len(value)
        return tuple(take_row(item, row, part) for item, part in zip(value, declared))
    value = numeric_array(value, "a tensor") if hasattr(value, "detach") else value
    has_rows = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return value[row] if has_rows and row < len(value) else value


def info_row(info: Mapping[str, Any], row: int, keys: Iterable[str]) -> dict[str, Any]:
    """One env's info from a vector env's, which has a column for each key. `info["_key"]` says which rows gave one."""
    row_info = {}
    for key in keys:
        if str(key).startswith("_") or (f"_{key}" in info and not info[f"_{key}"][row]):
            continue
        column = info[key]
        row_info[key] = info_row(column, row, column) if isinstance(column, Mapping) else take_row(column, row)
    return row_info
