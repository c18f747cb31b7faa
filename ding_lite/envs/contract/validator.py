"""Validates the observations, rewards, flags and infos that envs return. All pass here, and are trusted afterwards.

Each check has a fast path for values that are already right, and a slow one that converts or explains.
"""

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import Arrays, Field, ObsLayout, Tree, flatten, leaf_names
from ding_lite.utils.errors import brief

FLOAT32_MAX = float(np.finfo(np.float32).max)
_SCALARS = (float, int, np.floating, np.integer)
Writer = Callable[[Any, Any], None]
"""`write(obs, row)` checks the keys, shapes and dtypes of `obs` and copies it to that row of the arrays."""


def numeric_array(value: Any, label: str) -> np.ndarray:
    """`value` as an array of real numbers. It may be a number, a list, an array, a tensor or a pandas row."""
    if hasattr(value, "filled") and np.ma.is_masked(value):
        raise ContractViolation(f"{label} has masked entries; fill them with numbers.")
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise ContractViolation(f"{label} is {brief(value)}, which is not a rectangular array of numbers.") from None
    if array.dtype.kind == "O" and all(isinstance(item, Real | Decimal | np.bool_) for item in array.flat):
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise ContractViolation(f"{label} is {brief(value)}; it must be a number or an array of numbers.")
    return array


def is_text(value: Any) -> bool:
    """Whether `value` is a string, or an array, tuple or list of strings."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "USO" and all(map(is_text, value.flat))
    return isinstance(value, str) or (isinstance(value, tuple | list) and all(isinstance(x, str) for x in value))


def pandas_names(value: Any) -> tuple[str, ...]:
    """The labels of a Series or of a DataFrame's columns, if all are words. Otherwise, or for other values, ().

    Dates and numbers do not count, since they move with a window of data.
    """
    labels = getattr(value, "columns", value.index) if hasattr(value, "iloc") else ()
    return tuple(labels) if all(isinstance(label, str) and label[:1].isalpha() for label in labels) else ()


def conform(value: Any, field: Field, rows: tuple[int, ...] = ()) -> np.ndarray:
    """Check `value` against `field`'s shape, dtype and range, and return it as an array.

    `rows` is the shape of any leading batch axes.
    """
    array = numeric_array(value, field.label)
    if array.shape != rows + field.shape:
        raise ContractViolation(
            f"{field.label} has shape {array.shape}; earlier observations had {rows + field.shape}."
        )
    if field.names:
        names = pandas_names(value)
        if names and names != field.names:
            raise ContractViolation(
                f"{field.label} has the labels {list(names)}; earlier observations had {list(field.names)}."
            )
    if field.dtype == "float32":
        return array
    with np.errstate(invalid="ignore"):
        stored = array.astype(field.dtype)
    _refuse(stored != array, array, field.label, f"which {field.dtype} cannot hold")
    if field.sizes:
        offset = stored - np.reshape(field.starts, field.shape)
        outside = (offset < 0) | (offset >= np.reshape(field.sizes, field.shape))
        _refuse(outside, array, field.label, "which is outside its observation_space")
    return stored


def _refuse(wrong: np.ndarray, array: np.ndarray, label: str, reason: str) -> None:
    """Raise a violation that names the first element of `array` at which `wrong` is true, if there is one."""
    if wrong.any():
        index = np.argwhere(wrong)[0].tolist()
        value = array[tuple(index)]
        shown = "NaN" if value != value else value
        place = f" at {index}" if index else ""
        raise ContractViolation(f"{label} has {shown}{place}, {reason}.")


def obs_writer(layout: ObsLayout, out: Arrays, rows: tuple[int, ...] = ()) -> Writer:
    """A `Writer` into the arrays `out`. `rows` is the shape of any leading batch axes of what it is given.

    It does not look for NaN or infinity: `non_finite_rows` does that for many rows at once.
    """

    def compile_branch(tree: Tree, path: tuple[Any, ...]) -> Writer:
        if type(tree) is str:
            return _leaf_writer(layout.fields[tree], out[tree], rows)
        branches = tree.items() if type(tree) is dict else enumerate(tree)
        writers = [(name, compile_branch(branch, (*path, name))) for name, branch in branches]
        _, label = leaf_names("obs", path)
        keys = tree.keys() if type(tree) is dict else None

        def write(value: Any, row: Any) -> None:
            if type(value) is not dict or value.keys() != keys:
                check_structure(value, tree, label)
            for name, write_branch in writers:
                write_branch(value[name], row)

        return write

    return compile_branch(layout.tree, ())


def check_structure(value: Any, tree: Tree, label: str) -> None:
    """Check the keys or the length of one dict or tuple against `tree`. A dict may have extra entries of text."""
    if type(tree) is tuple:
        if not isinstance(value, tuple | list) or len(value) != len(tree):
            raise ContractViolation(f"{label} is {brief(value)}; it must be a tuple of {len(tree)} items.")
    elif not isinstance(value, Mapping):
        raise ContractViolation(f"{label} is {brief(value)}; it must be a dict with the keys {list(tree)}.")
    elif value.keys() != tree.keys():
        faults = [f"{label}[{key!r}] is missing" for key in tree if key not in value]
        faults += [f"{label}[{key!r}] is an extra key" for key in value if not (key in tree or is_text(value[key]))]
        if faults:
            raise ContractViolation(f"{' and '.join(faults)}; the keys must be {list(tree)}.")


def checked_leaves(tree: Tree, value: Any, label: str) -> dict[str, Any]:
    """`flatten`, once every level of `value` has passed `check_structure`."""
    if type(tree) is not str:
        check_structure(value, tree, label)
        for name, branch in tree.items() if type(tree) is dict else enumerate(tree):
            checked_leaves(branch, value[name], f"{label}[{name!r}]")
    return flatten(tree, value)


def _leaf_writer(field: Field, out: np.ndarray, rows: tuple[int, ...]) -> Writer:
    """A `Writer` for one field. Values that need no check beyond their dtype and shape skip `conform`."""
    shape = rows + field.shape
    ndarray = np.ndarray
    exact = None if field.sizes else np.dtype(field.dtype)
    wider = np.dtype(np.float64) if field.dtype == "float32" else None
    # A Discrete observation is usually a plain int, which needs no array to be checked.
    values = range(field.starts[0], field.starts[0] + field.sizes[0]) if field.sizes and not shape else range(0)
    flags = np.dtype(np.int8) if field.dtype == "bool" else None  # as Gymnasium and PettingZoo give masks

    def write(value: Any, row: Any) -> None:
        dtype = value.dtype if type(value) is ndarray and value.shape == shape else False
        if dtype is exact or dtype is wider or (dtype is flags and not value.tobytes().strip(b"\0\1")):
            out[row] = value
        else:
            out[row] = value if type(value) is int and value in values else conform(value, field, rows)

    return write


def surely_finite(values: np.ndarray) -> bool:
    """A fast test for no NaN or infinity. It is also False for finite values whose sum of squares overflows."""
    return float(np.vdot(values, values)) <= FLOAT32_MAX


def non_finite_rows(
    layout: ObsLayout, arrays: Arrays, rows: slice = slice(None)
) -> Iterator[tuple[int, ContractViolation]]:
    """Yield (row, violation) for each row and field that holds NaN or infinity. Rows count from the start of `rows`."""
    for key, array in arrays.items():
        if array.dtype.kind != "f" or surely_finite(array[rows]):
            continue
        for row, values in enumerate(array[rows]):
            reason = "but observations must be finite"
            if np.isinf(values).any():
                reason += " in float32"
            try:
                _refuse(~np.isfinite(values), values, layout.fields[key].label, reason)
            except ContractViolation as violation:
                yield row, violation


def read_number(value: Any, label: str) -> float:
    """A finite number from a scalar or a one-element array, list or tensor."""
    if not isinstance(value, _SCALARS):
        array = numeric_array(value, label)
        if array.size != 1:
            raise ContractViolation(f"{label} has shape {array.shape}; it must be one number.")
        value = array.item()
    number = float(value)
    if not -FLOAT32_MAX <= number <= FLOAT32_MAX:
        raise ContractViolation(f"{label} is {'NaN' if number != number else number}; it must be finite in float32.")
    return number


def read_reward(value: Any, agents: int) -> tuple[float, np.ndarray | None]:
    """The step's score, and each agent's own reward if a team's env gave those; the score is then their sum."""
    if type(value) is np.ndarray and value.size == 1:
        value = value.item()
    if isinstance(value, _SCALARS):
        return read_number(value, "reward"), None
    array = numeric_array(value, "reward")
    if array.size == 1:
        return read_number(array.item(), "reward"), None
    if not agents:
        raise ContractViolation(
            f"reward has shape {array.shape}; it must be one number. For a reward for each agent of a team, "
            "give obs['agent_state'] a row for each agent, and set policy.multi_agent=True."
        )
    if array.shape not in ((agents,), (agents, 1)):
        raise ContractViolation(
            f"reward has shape {array.shape}; it must be one number, or one for each of {agents} agents."
        )
    return read_number(array.sum(dtype=np.float64), "reward"), array.reshape(agents)


def read_flag(value: Any, label: str) -> bool:
    """A bool from a bool, a NumPy bool, 0 or 1, alone or as the one element of an array."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    try:
        number = read_number(value, label)
    except ContractViolation:
        number = None
    if number not in (0, 1):
        raise ContractViolation(f"{label} is {brief(value)}; it must be one bool.")
    return number == 1


def read_info(info: Any) -> dict[Any, Any]:
    if info is not None and not isinstance(info, Mapping):
        raise ContractViolation(f"info is {brief(info)}; it must be a dict or None.")
    return dict(info or {})
