"""Reads a table with one logged transition in each row into arrays by role: obs, action, reward and so on.

`logged_table` reads the files, `table_roles` finds the columns, and `table_cells` turns cells into numbers.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ding_lite.data.dataset import DatasetContent, TableOptions
from ding_lite.data.logged_table import LoggedTable
from ding_lite.data.table_cells import column_numbers, table_decimal_mark
from ding_lite.data.table_roles import EPISODE, STEP, ColumnRoles
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import Arrays
from ding_lite.utils.errors import brief
from ding_lite.utils.notices import inform


def table_content(
    sources: Sequence[Path | pd.DataFrame],
    columns: Mapping[str, Any],
    shapes: Mapping[str, tuple[int, ...]],
    options: TableOptions,
) -> DatasetContent:
    """Read a table's files or a DataFrame into a dataset's arrays, sorted by episode and step.

    `columns` is `policy.collect.columns`. `shapes` has one row's shape for each array of observations or actions.
    """
    table = LoggedTable(sources, ColumnRoles(columns, shapes), options)
    headings = {role: names for role, names in table.headings.items() if role not in (EPISODE, STEP)}
    table.find_decimal_marks([name for names in headings.values() for name in names])
    arrays = {role: role_array(table.numbers, role, names, shapes.get(role, ())) for role, names in headings.items()}
    if EPISODE in table.headings or STEP in table.headings:
        order, episode = table.order(table.headings.get(EPISODE, ()), table.headings.get(STEP, ()))
        arrays = {role: array[order] for role, array in arrays.items()}
        if EPISODE in table.headings:
            arrays = with_endings(arrays, episode)
    return DatasetContent(arrays, frozenset(table.headings), headings)


def table_array(frame: pd.DataFrame, role: str, names: Sequence[str], shape: tuple[int, ...]) -> np.ndarray:
    """(rows, *shape): the numbers in the columns `names`, for `predict`. `role` names the array in errors."""
    repeated = set(names) & set(frame.columns[frame.columns.duplicated()])
    if repeated:
        raise ContractViolation(f"it has two columns named {min(repeated)!r}.")
    if not len(frame):
        raise ContractViolation("it has no rows.")
    is_numeric = all(pd.api.types.is_numeric_dtype(frame[name]) for name in names)
    decimal = None if is_numeric else table_decimal_mark(frame, names, None)
    return role_array(lambda name: column_numbers(frame[name], decimal).reshape(len(frame), -1), role, names, shape)


def role_array(
    numbers: Callable[[str], np.ndarray], role: str, names: Sequence[str], shape: tuple[int, ...]
) -> np.ndarray:
    """The `numbers` of the columns `names`, as one array of (rows, *shape). `role` names the array in errors."""
    if not names:
        raise ContractViolation(f"policy.collect.columns names nothing for {role}.")
    array = np.concatenate(list(map(numbers, names)), 1)
    if array.shape[1] != math.prod(shape):
        raise ContractViolation(
            f"{role} is read from {brief(list(names))}: {array.shape[1]} numbers a row, "
            f"but it must have {math.prod(shape)}."
        )
    return array.reshape(len(array), *shape)


def with_endings(arrays: Arrays, episode: np.ndarray) -> Arrays:
    """The sorted `arrays`, with flags that end each episode at its last row."""
    is_last = np.append(np.diff(episode) != 0, True)
    endings = [arrays[flag] != 0 for flag in ("terminated", "done") if flag in arrays]
    if not endings:
        inform(
            "No column tells of endings, so each episode truly ends at its last row, unless a time limit cut it off."
        )
        return arrays | {"done": is_last}
    return arrays | {"truncated": np.where(is_last & ~np.any(endings, 0), True, arrays.get("truncated", False))}
