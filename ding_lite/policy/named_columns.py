"""Reads an observation that is a DataFrame, a Series or a dict by its column names, never by position."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ding_lite.data.dataset import Headings
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import MASK, Arrays, Field, ObsLayout, Tree, flatten, nest
from ding_lite.envs.contract.validator import numeric_array


def with_known_spellings(obs: Any, names: Sequence[str]) -> Any:
    """`obs` with the spelling of `names` for any heading that differs only in case or spacing, as a table's may."""
    if not names:
        return obs
    if isinstance(obs, list):
        return [with_known_spellings(row, names) for row in obs] if obs and _labels(obs[0]) else obs
    labels = _labels(obs)
    if not labels or labels.issuperset(names):
        return obs
    from ding_lite.data.table_roles import folded_heading  # here, since that module loads pandas

    renamed = {}
    for name in set(names) - labels:
        matches = [key for key in obs.keys() if folded_heading(str(key)) == folded_heading(name)]  # noqa: SIM118
        if len(matches) == 1 and matches[0] not in names:
            renamed[matches[0]] = name
    if isinstance(obs, Mapping):
        return {**obs, **{name: obs[key] for key, name in renamed.items()}} if renamed else obs
    return obs.rename(columns=renamed) if obs.ndim == 2 else obs.rename(renamed)


def matched_by_name(obs: Any, layout: ObsLayout, columns: Headings) -> Any:
    """Rearrange the named values in `obs` into the env's own structure and order. Unnamed values stay as they are.

    A field's names are the table's `columns` that it was learnt from, or the labels of the env's own pandas objects.
    """
    if not columns and not any(field.names for field in layout.fields.values()):
        return obs

    def visit(tree: Tree, value: Any) -> Any:
        labels = _labels(value)
        keys = list(flatten(tree, tree))
        env_names = layout.fields[tree].names if isinstance(tree, str) else ()
        table_names = [name for key in keys for name in columns.get(key, ())]
        if labels and env_names and (not table_names or set(env_names) <= labels):
            return _in_order_of(env_names, value)
        if labels and table_names and not _has_env_structure(tree, value, table_names):
            _require(table_names, labels)
            arrays = _read_fields(value, {key: layout.fields[key] for key in keys}, columns)
            return nest(tree, arrays.__getitem__)
        if isinstance(tree, dict) and isinstance(value, Mapping):
            return {name: visit(tree[name], part) if name in tree else part for name, part in value.items()}
        if isinstance(tree, tuple) and isinstance(value, tuple) and len(value) == len(tree):
            return tuple(map(visit, tree, value))
        return value

    if isinstance(obs, list) and obs and _labels(obs[0]):
        return [visit(layout.tree, row) for row in obs]
    return visit(layout.tree, obs)


def mask_in_columns(obs: Any, layout: ObsLayout, columns: Headings) -> np.ndarray | None:
    """Read the action mask from the columns of `obs`, if the policy learnt a separate mask from those columns."""
    if layout.has_outside_mask and MASK in columns and set(columns[MASK]) <= _labels(obs):
        return _read_fields(obs, {MASK: layout.fields[MASK]}, columns)[MASK]
    return None


def check_same_places(read: Headings, known: Headings, whose: str) -> None:
    """Raise if a column of `read` is in another field or position than in `known`.

    `whose` says where `known` comes from, for the message.
    """
    places = {name: (key, index) for key, names in known.items() for index, name in enumerate(names)}
    for key, names in read.items():
        for index, name in enumerate(names):
            if name in places and name not in known.get(key, ())[index : index + 1]:
                raise ContractViolation(
                    f"its column {name!r} is read in another place than {whose}, where the order is "
                    f"{list(known[places[name][0]])}. Give the columns in that order in policy.collect.columns."
                )


def _labels(value: Any) -> set[str]:
    """A dict's keys, a DataFrame's headings or a Series' index. Pandas' row numbers and dates do not count."""
    if isinstance(value, Mapping):
        return {str(key).strip() for key in value}
    if not hasattr(value, "iloc") or not any(isinstance(label, str) for label in value.keys()):  # noqa: SIM118
        return set()
    levels = [name for name in value.index.names if name is not None] if value.ndim == 2 else []
    return {str(label).strip() for label in (*value.keys(), *levels)}


def _has_env_structure(tree: Tree, value: Any, table_names: list[str]) -> bool:
    """Whether `value` is a dict with the env's own keys, rather than with the table's."""
    if not (isinstance(tree, dict) and isinstance(value, Mapping) and tree.keys() <= value.keys()):
        return False
    further_names = set(table_names) - tree.keys()
    return not further_names or not further_names <= value.keys()


def _in_order_of(names: tuple[str, ...], value: Any) -> Any:
    """The entries of a dict, Series or DataFrame, in the order of `names`."""
    if tuple(value.keys()) == names:
        return value
    _require(names, set(value.keys()))
    if not isinstance(value, Mapping):
        return value[list(names)]
    return np.stack([numeric_array(value[name], repr(name)) for name in names], -1)


def _require(names: Sequence[str], labels: set[str]) -> None:
    missing = [name for name in names if name not in labels]
    if missing:
        raise ContractViolation(
            f"the observation lacks {missing}, of the columns that the policy learnt from. "
            "Give them by these names, or give an array in the env's order."
        )


def _read_fields(value: Any, fields: Mapping[str, Field], columns: Headings) -> Arrays:
    """Read each field from its named `columns` of `value`.

    A DataFrame, or a dict of whole columns, gives a batch. A Series, or a dict of one row's cells, gives one row.
    """
    import pandas as pd  # here, since it is slow to load and most policies never need it

    from ding_lite.data.dataset_tables import table_array
    from ding_lite.data.logged_table import with_plain_headings

    is_one_row = False
    if not isinstance(value, pd.DataFrame):
        by_name = {str(name).strip(): cell for name, cell in value.items()}
        cells = {name: by_name[name] for key in fields for name in columns[key]}
        is_one_row = all(_is_one_row([cells[name] for name in columns[key]], fields[key]) for key in fields)
        if not is_one_row and len({np.shape(cell)[:1] for cell in cells.values()}) > 1:
            raise ContractViolation(f"{list(cells)} must hold one row's values, or columns of one length.")
        value = pd.DataFrame({name: [cell] if is_one_row else list(cell) for name, cell in cells.items()})
    frame = with_plain_headings(value)
    arrays = {key: table_array(frame, field.label, columns[key], field.shape) for key, field in fields.items()}
    return {key: array[0] for key, array in arrays.items()} if is_one_row else arrays


def _is_one_row(cells: list[Any], field: Field) -> bool:
    """Whether `cells` are one row of `field`, and not whole columns.

    One row's cell may hold a list of numbers, but only where the field has more numbers than columns.
    """
    size = math.prod(field.shape)
    if all(np.ndim(cell) == 0 for cell in cells):
        return True
    return len(cells) < size and sum(np.size(cell) for cell in cells) == size and np.shape(cells[0]) != (1, size)
