"""Recorded transitions in a table, one for each row: a CSV or Parquet file, or a DataFrame. See docs/offline.md."""

import csv
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ding_lite.data.dataset import DatasetContent
from ding_lite.data.table_order import is_text_column, row_order
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import Arrays
from ding_lite.utils.errors import brief, did_you_mean
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.notices import inform
from ding_lite.utils.resources import require_memory

_EPISODE, _STEP = "episode", "step"
_SPELLINGS = {"timelimit.truncated": "truncated", **dict.fromkeys(("t", "timestep", "time_step"), _STEP)}
_SPELLINGS |= dict.fromkeys(("episode_id", "episode_index", "ep", "ep_id", "trajectory", "traj_id"), _EPISODE)
_FLAGS = ("terminated", "truncated", "done")
_WORDS = {"true": "1", "false": "0"}
_NUMBERED = r"(.+?)[ _.\[]?(\d+)\]?"
_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"
_GROUPED_BY_POINTS = r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?"
_POINT_NUMBER = r"[-+]?\d*\.?\d+"
_PLAIN_NUMBER = r"\s*[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?\s*"
_CSV_MEMORY = 12  # times the file's size
_ADVICE = "A dataset is held in memory whole, so save a part of it."


def read_csv(path: Path) -> pd.DataFrame:
    require_memory(_CSV_MEMORY * path.stat().st_size, f"Reading {path}", f"{_ADVICE} Parquet needs less.")
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # of rows with more cells than there are headings
        frame = _csv(path)
    with_commas = [name for name, column in frame.items() if _has_decimal_commas(column)]
    if not with_commas:
        return frame
    texts = _csv(path, dtype=str)
    for name in texts if _points_group_thousands(path, texts, with_commas) else with_commas:
        if texts[name].dropna().str.fullmatch(_GROUPED_BY_POINTS).all():
            frame[name] = pd.to_numeric(texts[name].str.replace(".", "").str.replace(",", "."))
    return frame


def _points_group_thousands(path: Path, texts: pd.DataFrame, with_commas: list[Any]) -> bool:
    """Whether 1.300 is 1300 in every column, given those whose cells, such as "1,2", may have decimal commas."""
    for _, column in texts.items():
        cells = column.dropna()
        if cells.str.fullmatch(_POINT_NUMBER).all() and not cells.str.fullmatch(_GROUPED_BY_POINTS).all():
            return False  # a column has decimal points, as in 0.5
    with path.open(encoding="utf-8-sig", newline="") as file:
        is_comma_separated = len(next(csv.reader(file))) == len(texts.columns)
    return not is_comma_separated or any(texts[name].str.contains(r"\..*,").any() for name in with_commas)


def _csv(path: Path, dtype: type[str] | None = None) -> pd.DataFrame:
    return pd.read_csv(
        path, sep=None, engine="python", encoding="utf-8-sig", index_col=False, skipinitialspace=True, dtype=dtype
    )


def _has_decimal_commas(column: "pd.Series[Any]") -> bool:
    if not is_text_column(column):
        return False
    text = column.dropna().astype(str)
    decimals = text[text.str.contains(",") & ~text.str.fullmatch(_THOUSANDS)]
    return len(decimals) > 0 and bool(text.str.fullmatch(_GROUPED_BY_POINTS).all())


def read_parquet(path: Path) -> pd.DataFrame:
    """One file, or a folder of them."""
    about = import_extra("pyarrow.dataset", "parquet", "A Parquet dataset").dataset(path)
    require_memory(8 * about.count_rows() * len(about.schema), f"Reading {path}", _ADVICE)
    return pd.read_parquet(path)


def with_plain_headings(frame: pd.DataFrame) -> pd.DataFrame:
    """With text for each heading, and the named levels of the index as columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    return frame.rename(columns=lambda heading: str(heading).strip())


def table_arrays(
    frame: pd.DataFrame, named: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], spellings: Mapping[str, str]
) -> DatasetContent:
    """`named` is `policy.collect.columns`, and `shapes` the env's shape for each array of observations or actions."""
    frame = with_plain_headings(frame).dropna(how="all")
    shapes = {**shapes, **dict.fromkeys(("reward", *_FLAGS, _EPISODE, _STEP), ())}
    spellings = {**spellings, **_SPELLINGS}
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
    if _STEP not in given and _EPISODE not in chosen:  # it may count from 0 again and again
        chosen.pop(_STEP, None)
    used = [name for names in chosen.values() for name in names]
    for name in (name for name in used if headings.count(name) > 1 or f"{name}.1" in set(headings) - set(used)):
        raise ContractViolation(f"it has two columns named {name!r}.")
    if unused := [heading for heading in headings if heading not in used]:
        inform(f"These columns are not read: {brief(unused)}. policy.collect.columns says which are.")
    if not any(role.startswith("next_obs") for role in (*chosen, *given)):
        for name in (name for name in unused if "next" in name.lower()):
            raise ContractViolation(
                f"its column {name!r} is not read. Give the next observation's columns as next_obs in "
                "policy.collect.columns, or next_obs=None if it has none."
            )
    for role in chosen:
        if role.startswith("next_obs"):
            chosen[role] = _in_the_order_of(chosen.get(role.removeprefix("next_"), []), chosen[role])
    roles = frozenset(chosen)
    episode, step = (chosen.pop(role, []) for role in (_EPISODE, _STEP))
    arrays = {role: table_array(frame, role, names, shapes[role]) for role, names in chosen.items()}
    if episode or step:
        arrays = _in_order(arrays, frame[episode], frame[step])
    return DatasetContent(arrays, roles, {role: tuple(names) for role, names in chosen.items()})


def _flat(named: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in named.items():
        flat |= _flat(value, f"{path}{key}/") if isinstance(value, Mapping) else {f"{path}{key}": value}
    return flat


def _named(role: str, given: Any, headings: list[str]) -> list[str]:
    """A name that is no heading may be a pattern, such as "price_*", whose columns go by their numbers, if any."""
    names = []
    for name in map(str, given if isinstance(given, list | tuple | pd.Index) else [given]):
        if not (found := [name] if name in headings else [each for each in headings if fnmatchcase(each, name)]):
            hint = did_you_mean(name, headings) or f" It has: {brief(headings)}."
            raise ContractViolation(
                f"policy.collect.columns names {name!r} for {role}, but it has no such column.{hint}"
            )
        numbered = [match for each in found if (match := re.fullmatch(_NUMBERED, each))]
        is_series = len(numbered) == len(found) and len({match[1] for match in numbered}) == 1
        names += [match[0] for match in sorted(numbered, key=lambda match: int(match[2]))] if is_series else found
    return names


def _usual(role: str, headings: list[str], spellings: Mapping[str, str]) -> list[str]:
    """The column with the role's own name, or those with that name and a number, such as obs_0, in that order."""

    def means_it(heading: str) -> bool:
        root, slash, rest = heading.partition("/")
        return spellings.get(root.lower(), root.lower()) + slash + rest == role

    if exact := [heading for heading in headings if means_it(heading)]:
        return [role] if role in exact else exact[:1]
    numbered = (re.fullmatch(_NUMBERED, heading) for heading in headings)
    return [match[0] for match in sorted((m for m in numbered if m and means_it(m[1])), key=lambda m: int(m[2]))]


def _in_the_order_of(obs_names: list[str], next_names: list[str]) -> list[str]:
    """Columns such as next_x and next_y go in the order of x and y, however the table or the config lists them."""

    def stem(name: str) -> str:
        return re.sub(r"next|[\W_]", "", name.lower())

    by_stem = {stem(name): name for name in next_names}
    if len(by_stem) == len(next_names) and sorted(by_stem) == sorted(map(stem, obs_names)):
        return [by_stem[stem(name)] for name in obs_names]
    return next_names


def table_array(frame: pd.DataFrame, role: str, names: Sequence[str], shape: tuple[int, ...]) -> np.ndarray:
    """(rows, *shape): the numbers in these columns. `role` names the array in errors."""
    if repeated := set(names) & set(frame.columns[frame.columns.duplicated()]):
        raise ContractViolation(f"it has two columns named {min(repeated)!r}.")
    if not names or not len(frame):
        raise ContractViolation(
            f"policy.collect.columns names nothing for {role}." if len(frame) else "it has no rows."
        )
    array = np.concatenate([_numbers(frame[name]).reshape(len(frame), -1) for name in names], 1)
    if array.shape[1] != math.prod(shape):
        raise ContractViolation(
            f"{role} is read from {brief(list(names))}: {array.shape[1]} numbers a row, "
            f"but it must have {math.prod(shape)}."
        )
    return array.reshape(len(frame), *shape)


def _numbers(column: "pd.Series[Any]") -> np.ndarray:
    def refuse(wrong: Any, why: str) -> None:
        if (rows := np.flatnonzero(wrong)).size:
            held = "is empty" if column.isna().iloc[rows[0]] else f"holds {brief(column.iloc[rows[0]])}"
            raise ContractViolation(f"column {column.name!r} {held} in row {rows[0]:,}, counted from 0{why}.")

    refuse(column.isna(), "")
    if isinstance(column.iloc[0], str) and column.iloc[0].lstrip().startswith("["):  # an array, as `to_csv` prints it
        parts = (np.array(re.findall(r"[^][,\s]+", str(cell)), object) for cell in column)
        arrays = [np.asarray(pd.to_numeric(each, errors="coerce"), float) for each in parts]
        refuse([np.isnan(each).any() for each in arrays], ", which is not a whole list of numbers")
        column = pd.Series(arrays, name=column.name)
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


def _in_order(arrays: Arrays, episodes: pd.DataFrame, steps: pd.DataFrame) -> Arrays:
    """Each episode's rows are put together, by their steps, and its last one ends it."""
    for name, column in (*episodes.items(), *steps.items()):
        if (rows := np.flatnonzero(column.isna())).size:
            raise ContractViolation(f"column {name!r} is empty in row {rows[0]:,}, counted from 0.")
    episode = (
        episodes.groupby(list(episodes), sort=False).ngroup().to_numpy() if episodes.size else np.zeros(len(steps))
    )
    for name, column in steps.items():
        if is_text_column(column) and column.astype(str).str.fullmatch(_PLAIN_NUMBER).all():
            steps = steps.assign(**{str(name): _numbers(column)})
    if (np.diff(order := row_order(episode, steps)) < 0).any():
        inform(f"The rows are sorted by {brief([*episodes, *steps])}. From here on, row numbers count in that order.")
        arrays, episode = {role: array[order] for role, array in arrays.items()}, episode[order]
    if not episodes.size:
        return arrays
    last = np.append(np.diff(episode) != 0, True)
    ended = [arrays[flag] != 0 for flag in ("terminated", "done") if flag in arrays]
    if not ended:
        inform("No column says which episodes truly ended, so all are taken to, unless a time limit cut them off.")
        return arrays | {"done": last}
    return arrays | {"truncated": np.where(last & ~np.any(ended, 0), True, arrays.get("truncated", False))}
