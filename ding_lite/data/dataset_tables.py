"""Recorded transitions in a table, one for each row: a CSV or Parquet file, or a DataFrame. See docs/offline.md."""

import math
import re
import warnings
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import Arrays
from ding_lite.utils.errors import brief, did_you_mean
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.notices import inform
from ding_lite.utils.resources import require_memory

_EPISODE = "episode"
_FLAGS = ("terminated", "truncated", "done")
_WORDS = {"true": "1", "false": "0"}
_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"
_CSV_MEMORY = 12  # times the file's size
_ADVICE = "A dataset is held in memory whole, so save a part of it."


def read_csv(path: Path) -> pd.DataFrame:
    require_memory(_CSV_MEMORY * path.stat().st_size, f"Reading {path}", f"{_ADVICE} Parquet needs less.")
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # of rows with more cells than there are headings
        return pd.read_csv(
            path, sep=None, engine="python", encoding="utf-8-sig", index_col=False, skipinitialspace=True
        )


def read_parquet(path: Path) -> pd.DataFrame:
    about = import_extra("pyarrow.parquet", "parquet", "A Parquet dataset").read_metadata(path)
    require_memory(8 * about.num_rows * about.num_columns, f"Reading {path}", _ADVICE)
    return pd.read_parquet(path)


def table_arrays(
    frame: pd.DataFrame, named: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], spellings: Mapping[str, str]
) -> Arrays:
    """`named` is `policy.collect.columns`, and `shapes` the env's shape for each array of observations or actions."""
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True).dropna(how="all")
    frame = frame.rename(columns=lambda heading: str(heading).strip())
    shapes = {**shapes, **dict.fromkeys(("reward", *_FLAGS, _EPISODE), ())}
    headings, given = list(frame.columns), _flat(named)
    for role in given.keys() - shapes.keys():
        raise ContractViolation(
            f"policy.collect.columns has {role}, but for this env its keys are: {', '.join(shapes)}."
        )
    chosen = {role: _named(role, given[role], headings) for role in given if given[role] is not None}
    free = [heading for heading in headings if not any(heading in names for names in chosen.values())]
    chosen |= {role: found for role in shapes if role not in given and (found := _usual(role, free, spellings))}
    for role in (role for role in shapes if role.startswith(("obs", "action")) and "action_mask" not in role):
        if role not in chosen:
            raise ContractViolation(
                f"say which columns hold {role}, in policy.collect.columns. It has: {brief(headings)}."
            )
    used = [name for names in chosen.values() for name in names]
    for name in (name for name in used if headings.count(name) > 1 or f"{name}.1" in set(headings) - set(used)):
        raise ContractViolation(f"it has two columns named {name!r}.")
    if unused := [heading for heading in headings if heading not in used]:
        inform(f"These columns are not read: {brief(unused)}. policy.collect.columns says which are.")
    episode = chosen.pop(_EPISODE, None)
    arrays = {role: _array(frame, role, names, shapes[role]) for role, names in chosen.items()}
    return _by_episode(arrays, frame[episode]) if episode and len(frame) else arrays


def _flat(named: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in named.items():
        flat |= _flat(value, f"{path}{key}/") if isinstance(value, Mapping) else {f"{path}{key}": value}
    return flat


def _named(role: str, given: Any, headings: list[str]) -> list[str]:
    """A name that is no heading may be a pattern, such as "price_*", which takes columns in the table's order."""
    names = []
    for name in map(str, given if isinstance(given, list | tuple | pd.Index) else [given]):
        if not (found := [name] if name in headings else [each for each in headings if fnmatchcase(each, name)]):
            hint = did_you_mean(name, headings) or f" It has: {brief(headings)}."
            raise ContractViolation(
                f"policy.collect.columns names {name!r} for {role}, but it has no such column.{hint}"
            )
        names += found
    return names


def _usual(role: str, headings: list[str], spellings: Mapping[str, str]) -> list[str]:
    """The column with the role's own name, or those with that name and a number, such as obs_0, in that order."""

    def means_it(heading: str) -> bool:
        root, slash, rest = heading.partition("/")
        return spellings.get(root.lower(), root.lower()) + slash + rest == role

    if exact := [heading for heading in headings if means_it(heading)]:
        return [role] if role in exact else exact[:1]
    numbered = (re.fullmatch(r"(.+?)[ _.\[]?(\d+)\]?", heading) for heading in headings)
    return [match[0] for match in sorted((m for m in numbered if m and means_it(m[1])), key=lambda m: int(m[2]))]


def _array(frame: pd.DataFrame, role: str, names: list[str], shape: tuple[int, ...]) -> np.ndarray:
    if not names or not len(frame):
        raise ContractViolation(
            f"policy.collect.columns names nothing for {role}." if len(frame) else "it has no rows."
        )
    array = np.concatenate([_numbers(frame[name]).reshape(len(frame), -1) for name in names], 1)
    if array.shape[1] != math.prod(shape):
        raise ContractViolation(
            f"{role} is read from {brief(names)}: {array.shape[1]} numbers a row, but it must have {math.prod(shape)}."
        )
    return array.reshape(len(frame), *shape)


def _numbers(column: "pd.Series[Any]") -> np.ndarray:
    def refuse(wrong: Any, why: str) -> None:
        if (rows := np.flatnonzero(wrong)).size:
            held = "is empty" if column.isna().iloc[rows[0]] else f"holds {brief(column.iloc[rows[0]])}"
            raise ContractViolation(f"column {column.name!r} {held} in row {rows[0]:,}, counted from 0{why}.")

    refuse(column.isna(), "")
    if isinstance(column.iloc[0], list | tuple | np.ndarray):
        cells = [np.concatenate([np.ravel(part) for part in cell] or [np.zeros(0)]) for cell in column]
        refuse([len(cell) != len(cells[0]) for cell in cells], f", but row 0 holds {len(cells[0])} numbers")
        return np.stack(cells)
    if (values := column.infer_objects().to_numpy()).dtype.kind in "biuf":
        return values
    text = column.astype(str).str.strip().str.lower().replace(_WORDS)
    if not text[text.str.contains(",")].str.fullmatch(_THOUSANDS).all():  # so its commas are decimal ones
        text = text.where(text.str.contains(".", regex=False), text.str.replace(",", "."))
    numbers = pd.to_numeric(text, errors="coerce")
    refuse(numbers.isna(), ", which is not one plain number")
    return numbers.to_numpy()


def _by_episode(arrays: Arrays, keys: pd.DataFrame) -> Arrays:
    """Each episode's rows are put together, in their order, and its last one ends it."""
    episode = keys.groupby(list(keys.columns), sort=False, dropna=False).ngroup().to_numpy()
    if (np.diff(episode) < 0).any():
        inform("The episodes' rows are mixed, so each episode's are put together, in the order that they have.")
        order = episode.argsort(kind="stable")
        arrays, episode = {role: array[order] for role, array in arrays.items()}, episode[order]
    last = np.append(np.diff(episode) != 0, True)
    ended = [arrays[flag] != 0 for flag in ("terminated", "done") if flag in arrays]
    if not ended:
        inform("No column says how an episode ended, so each is taken to end truly, and not at a time limit.")
        return arrays | {"done": last}
    return arrays | {"truncated": np.where(last & ~np.any(ended, 0), True, arrays.get("truncated", False))}
