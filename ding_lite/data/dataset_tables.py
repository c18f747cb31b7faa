"""Reads a table with one logged transition in each row into arrays by role: obs, action, reward and so on.

`table_files` reads the file, `table_cells` turns cells into numbers, and `table_order` sorts the rows.
"""

import math
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from ding_lite.data.dataset import DatasetContent, Headings, TableOptions
from ding_lite.data.table_cells import column_numbers, numbers_or_labels, table_decimal_mark
from ding_lite.data.table_files import MEMORY_ADVICE, DataStart, RawTable, Rows, TableKind, read_table
from ding_lite.data.table_order import row_order
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.contract.step_measures import DURATION
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.notices import inform
from ding_lite.utils.resources import require_memory

_EPISODE, _STEP = "episode", "step"
_SPELLINGS = {
    "timelimit.truncated": "truncated",
    **dict.fromkeys(("t", "timestep", "time_step"), _STEP),
    **dict.fromkeys(("episode_id", "episode_index", "ep", "ep_id", "trajectory", "traj_id"), _EPISODE),
}
_SCALAR_ROLES = ("reward", "terminated", "truncated", "done", DURATION, _EPISODE, _STEP)
_NUMBERED = re.compile(r"(.+?)[ _.\[]?(\d+)\]?")  # obs_3, obs.3, obs[3] or obs3
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|sum|average|mean)( \w+)?:?|(gesamt|summe|ergebnis|totale|totaal|suma|somme|soma|razem)\w*:?"
    r"|итого:?|всего:?|合计|总计|合計|總計|総計|합계",
    re.IGNORECASE,
)
_MOST_FOOTER_ROWS = 5


def table_content(
    source: Path | pd.DataFrame,
    columns: Mapping[str, Any],
    shapes: Mapping[str, tuple[int, ...]],
    spellings: Mapping[str, str],
    options: TableOptions,
) -> DatasetContent:
    """Read a table's file or a DataFrame into a dataset's arrays, sorted by episode and step.

    `columns` is `policy.collect.columns`. `shapes` has one row's shape for each array of observations or actions, and
    `spellings` maps other libraries' names for those arrays to ours.
    """
    roles = _ColumnRoles(columns, {**shapes, **dict.fromkeys(_SCALAR_ROLES, ())}, {**spellings, **_SPELLINGS})
    frame, raw = _read_frame(source, roles, options)
    frame = _without_footer(roles.spelt_as_configured(frame).dropna(how="all"))
    try:
        headings = roles.assign(list(frame.columns))
    except ContractViolation as violation:
        if raw is None or raw.guessed_encoding is None:
            raise
        advice = f"It was read as {raw.guessed_encoding}; if its words look wrong, set policy.collect.encoding."
        raise ContractViolation(f"{violation} {advice}") from None
    if not len(frame):
        raise ContractViolation("it has no rows.")
    roles_in_table = frozenset(headings)
    episode_names = list(headings.pop(_EPISODE, ()))
    step_names = list(headings.pop(_STEP, ()))
    value_names = [name for names in headings.values() for name in names]
    decimal = options.decimal or table_decimal_mark(frame, value_names, raw.separator if raw else None)
    arrays = {role: _array(frame, role, names, roles.shapes[role], decimal) for role, names in headings.items()}
    if episode_names or step_names:
        arrays = _in_order(arrays, frame[episode_names], frame[step_names], decimal)
    return DatasetContent(arrays, roles_in_table, headings)


def with_plain_headings(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` with text for each heading, and the named levels of its index as columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    return frame.reset_index(drop=True).rename(columns=lambda heading: str(heading).strip())


def table_array(frame: pd.DataFrame, role: str, names: Sequence[str], shape: tuple[int, ...]) -> np.ndarray:
    """(rows, *shape): the numbers in the columns `names`, for `predict`. `role` names the array in errors."""
    repeated = set(names) & set(frame.columns[frame.columns.duplicated()])
    if repeated:
        raise ContractViolation(f"it has two columns named {min(repeated)!r}.")
    if not len(frame):
        raise ContractViolation("it has no rows.")
    is_numeric = all(pd.api.types.is_numeric_dtype(frame[name]) for name in names)
    return _array(frame, role, names, shape, None if is_numeric else table_decimal_mark(frame, names, None))


def _array(
    frame: pd.DataFrame, role: str, names: Sequence[str], shape: tuple[int, ...], decimal: str | None
) -> np.ndarray:
    """The numbers in the columns `names`, as one array of (rows, *shape). `role` names the array in errors.

    `decimal` is the mark for a text column whose own cells leave it in doubt. None refuses such a column.
    """
    if not names:
        raise ContractViolation(f"policy.collect.columns names nothing for {role}.")
    array = np.concatenate([column_numbers(frame[name], decimal).reshape(len(frame), -1) for name in names], 1)
    if array.shape[1] != math.prod(shape):
        raise ContractViolation(
            f"{role} is read from {brief(list(names))}: {array.shape[1]} numbers a row, "
            f"but it must have {math.prod(shape)}."
        )
    return array.reshape(len(frame), *shape)


class _ColumnRoles:
    """Tells which columns hold each array: by `policy.collect.columns`, or else by the usual headings."""

    def __init__(
        self, columns: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], spellings: Mapping[str, str]
    ) -> None:
        self.shapes = shapes
        self._spellings = spellings
        self._configured = _flattened(columns)  # for each role, its headings or patterns; None to read none
        self._configured_names = [name for names in self._configured.values() for name in names or ()]
        unknown = sorted(self._configured.keys() - shapes.keys())
        if unknown:
            raise ContractViolation(
                f"policy.collect.columns has {unknown[0]}, but for this env its keys are: {', '.join(shapes)}."
            )

    def find_data(self, rows: Rows) -> DataStart | None:
        """Find where the data starts among a file's first `rows`, or return None if no row has several cells.

        The header is the first row with the most of the headings that are looked for. Rows above it are titles.
        """
        candidates = [index for index, row in enumerate(rows) if sum(map(bool, row)) > 1]
        if not candidates:
            return None
        wanted = {_folded(name) for name in self._configured_names}
        patterns = [name for name in wanted if re.search(r"[*?[]", name)]

        def is_wanted(cell: str) -> bool:
            heading = _folded(cell)
            if heading in wanted or any(fnmatchcase(heading, pattern) for pattern in patterns):
                return True
            numbered = _NUMBERED.fullmatch(cell)
            return self._role_of(numbered[1] if numbered else cell) in self.shapes

        counts = {index: sum(map(is_wanted, filter(None, rows[index]))) for index in candidates}
        header = max(candidates, key=counts.__getitem__)
        # If no separator shows a wanted heading, rows of one width tell the separator, so errors can list the headings.
        share_as_wide = sum(len(row) == len(rows[header]) for row in rows) / len(rows)
        return DataStart(header + 1, counts[header] + share_as_wide)

    def spelt_as_configured(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Rename each heading that the config spells with another case or spacing, since the policy keeps the names."""
        absent = {_folded(name): name for name in self._configured_names if name not in frame.columns}
        others = [heading for heading in frame.columns if heading not in self._configured_names]
        return frame.rename(columns={heading: absent.get(_folded(heading), heading) for heading in others})

    def assign(self, headings: list[str]) -> Headings:
        """The columns of each role that the table has, in the order in which they fill the array."""
        chosen = {
            role: _matching(role, names, headings) for role, names in self._configured.items() if names is not None
        }
        free = [heading for heading in headings if not any(heading in names for names in chosen.values())]
        for role in self.shapes:
            if role in self._configured:
                continue
            if usual := self._usual_columns(role, free):
                chosen[role] = usual
        required = [role for role in self.shapes if role.startswith(("obs", "action")) and "action_mask" not in role]
        lacking = [role for role in required if role not in chosen]
        if lacking:
            raise ContractViolation(
                f"say which columns hold {lacking[0]}, in policy.collect.columns. It has: {brief(headings)}."
            )
        if _STEP not in self._configured and _EPISODE not in chosen:  # the steps may count from 0 again and again
            chosen.pop(_STEP, None)
        self._check_other_columns(chosen, headings)
        for role in chosen:
            if role.startswith("next_obs"):
                chosen[role] = _in_the_order_of(chosen.get(role.removeprefix("next_"), []), chosen[role])
        return {role: tuple(names) for role, names in chosen.items()}

    def _check_other_columns(self, chosen: dict[str, list[str]], headings: list[str]) -> None:
        """List the columns that are not read. Refuse one that repeats a heading, or seems to be a next observation."""
        used = [name for names in chosen.values() for name in names]
        unused = [heading for heading in headings if heading not in used]
        repeated = [name for name in used if headings.count(name) > 1 or f"{name}.1" in unused]  # as pandas renames it
        if repeated:
            raise ContractViolation(f"it has two columns named {repeated[0]!r}.")
        if unused:
            inform(f"These columns are not read: {brief(unused)}. policy.collect.columns says which are.")
        is_next_obs_settled = any(role.startswith("next_obs") for role in (*chosen, *self._configured))
        like_next_obs = [name for name in unused if "next" in name.lower()]
        if like_next_obs and not is_next_obs_settled:
            raise ContractViolation(
                f"its column {like_next_obs[0]!r} is not read. Give the next observation's columns as next_obs in "
                "policy.collect.columns, or next_obs=None if it has none."
            )

    def _usual_columns(self, role: str, headings: list[str]) -> list[str]:
        """The column with the role's name, or those with that name and a number, such as obs_0, by their numbers."""
        if role in headings:
            return [role]
        synonyms = [heading for heading in headings if self._role_of(heading) == role]
        if synonyms:
            return synonyms[:1]
        numbered = filter(None, map(_NUMBERED.fullmatch, headings))
        return _by_number([match for match in numbered if self._role_of(match[1]) == role])

    def _role_of(self, heading: str) -> str:
        """Our name for a heading: "obs/cash" for "State/cash", and "next_obs" for "Next obs"."""
        root, slash, field = heading.partition("/")
        root = _folded(root).replace(" ", "_")
        return self._spellings.get(root, root) + slash + field


def _folded(heading: str) -> str:
    """A heading without the differences that typing makes: case, spacing and the form of accents."""
    return " ".join(normalize("NFKC", heading).casefold().split())


def _flattened(columns: Mapping[str, Any], prefix: str = "") -> dict[str, list[str] | None]:
    """`policy.collect.columns` with a key for each array, such as "obs/cash", and a list for each value."""
    flat: dict[str, list[str] | None] = {}
    for key, value in columns.items():
        role = f"{prefix}{key}"
        if isinstance(value, Mapping):
            flat |= _flattened(value, f"{role}/")
        elif isinstance(value, list | tuple | pd.Index):
            flat[role] = [str(name) for name in value]
        else:
            flat[role] = None if value is None else [str(value)]
    return flat


def _matching(role: str, names: list[str], headings: list[str]) -> list[str]:
    """The columns that `names` stand for. A name may be a pattern, such as "price_*", whose columns go by number."""
    columns = []
    for name in names:
        found = [name] if name in headings else [heading for heading in headings if fnmatchcase(heading, name)]
        if not found:
            found = [heading for heading in headings if fnmatchcase(_folded(heading), _folded(name))]
        if not found:
            hint = did_you_mean(name, headings) or f" It has: {brief(headings)}."
            raise ContractViolation(
                f"policy.collect.columns names {name!r} for {role}, but it has no such column.{hint}"
            )
        numbered = list(filter(None, map(_NUMBERED.fullmatch, found)))
        is_one_series = len(numbered) == len(found) and len({match[1] for match in numbered}) == 1
        columns += _by_number(numbered) if is_one_series else found
    return columns


def _by_number(numbered: list[re.Match[str]]) -> list[str]:
    return [match[0] for match in sorted(numbered, key=lambda match: int(match[2]))]


def _in_the_order_of(obs_names: list[str], next_names: list[str]) -> list[str]:
    """Reorder the next observation's columns, such as next_x and next_y, to match the observation's, x and y.

    If the names do not pair up, `next_names` keeps the order in which the table or the config lists them.
    """

    def stem(name: str) -> str:
        return re.sub(r"next|[\W_]", "", name.lower())

    by_stem = {stem(name): name for name in next_names}
    if len(by_stem) == len(next_names) and sorted(by_stem) == sorted(map(stem, obs_names)):
        return [by_stem[stem(name)] for name in obs_names]
    return next_names


def _read_frame(
    source: Path | pd.DataFrame, roles: _ColumnRoles, options: TableOptions
) -> tuple[pd.DataFrame, RawTable | None]:
    """The table under its headings, with NaN for an empty cell; and, for a file, how it was read."""
    if isinstance(source, pd.DataFrame):
        return with_plain_headings(source), None
    if source.is_dir():
        parts = import_extra("pyarrow.dataset", "parquet", "A Parquet dataset").dataset(source)
        require_memory(8 * parts.count_rows() * len(parts.schema), f"Reading {source}", MEMORY_ADVICE)
        return with_plain_headings(pd.read_parquet(source)), None
    kind = TableKind(roles.find_data, "none of its first lines has several headings", "policy.collect")
    try:
        raw = read_table(source, kind, options.encoding, options.sheet)
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from None
    header = [heading.strip() for heading in raw.headers[-1]]
    if raw.is_typed:
        kept = [index for index, heading in enumerate(header) if heading or index >= raw.index_levels]
        return pd.concat([raw.columns[index].rename(header[index]) for index in kept], axis=1), raw
    columns = []
    for index, column in enumerate(raw.columns):
        is_filled = column != ""
        if index < len(header) and header[index]:
            columns.append(column.where(is_filled).rename(header[index]))
        elif is_filled.any() and (index < len(header) or raw.separator is None):
            columns.append(column.where(is_filled).rename(f"Unnamed: {index}"))  # as pandas names it
        elif is_filled.any():
            raise ConfigError(
                f"{source} cannot be read: row {is_filled.argmax():,}, counted from 0, has more cells than the "
                f"{len(header)} headings. A number with a comma in it must be in quotes."
            )
    return (pd.concat(columns, axis=1) if columns else pd.DataFrame(columns=header)), raw


def _without_footer(frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out the last rows that are no transitions: a spreadsheet's totals, and notes such as "Source: ..."."""
    for _ in range(min(_MOST_FOOTER_ROWS, len(frame) - 1)):
        is_filled = frame.iloc[-1].notna().to_numpy()
        column = frame.iloc[:, int(is_filled.argmax())]
        label = column.iloc[-1]
        if not isinstance(label, str):
            break
        is_note = is_filled.sum() == 1 and bool(re.search(r"[^\W\d_]{2}", label))
        if not (is_note or _TOTAL.fullmatch(label.strip())):
            break
        if (column.iloc[:-1].astype(str) == label).any():  # so it is one of the column's own values
            break
        inform(f"The table's last row, {brief(label)}, is taken for a total or a note, and is left out.")
        frame = frame.iloc[:-1]
    return frame


def _in_order(arrays: Arrays, episodes: pd.DataFrame, steps: pd.DataFrame, decimal: str | None) -> Arrays:
    """`arrays` sorted by episode and step, with flags that end each episode at its last row."""
    for name, column in (*episodes.items(), *steps.items()):
        if column.isna().any():
            raise ContractViolation(f"column {name!r} is empty in row {column.isna().argmax():,}, counted from 0.")
    if episodes.size:
        labels = episodes.map(lambda label: label.strip() if isinstance(label, str) else label)
        episode = labels.groupby(list(labels), sort=False).ngroup().to_numpy()
    else:
        episode = np.zeros(len(steps), int)
    steps = steps.assign(**{str(name): numbers_or_labels(column, decimal) for name, column in steps.items()})
    order = row_order(episode, steps)
    if (np.diff(order) < 0).any():
        inform(f"The rows are sorted by {brief([*episodes, *steps])}. From here on, row numbers count in that order.")
        arrays = {role: array[order] for role, array in arrays.items()}
        episode = episode[order]
    if not episodes.size:
        return arrays
    is_last = np.append(np.diff(episode) != 0, True)
    endings = [arrays[flag] != 0 for flag in ("terminated", "done") if flag in arrays]
    if not endings:
        inform("No column says which episodes truly ended, so all are taken to, unless a time limit cut them off.")
        return arrays | {"done": is_last}
    return arrays | {"truncated": np.where(is_last & ~np.any(endings, 0), True, arrays.get("truncated", False))}
