"""`LoggedTable`: the rows of a DataFrame, or of one or several files, under their headings."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ding_lite.data.dataset import TableOptions
from ding_lite.data.table_cells import column_numbers, numbers_or_labels, numbers_with_gaps, table_decimal_mark
from ding_lite.data.table_files import MEMORY_ADVICE, RawTable, TableKind, read_table
from ding_lite.data.table_order import row_order
from ding_lite.data.table_roles import ColumnRoles
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.notices import inform
from ding_lite.utils.resources import require_memory

_TOTAL = re.compile(
    r"(grand |sub)?(totals?|sum|average|mean)( \w+)?:?|(gesamt|summe|ergebnis|totale|totaal|suma|somme|soma|razem)\w*:?"
    r"|итого:?|всего:?|合计|总计|合計|總計|総計|합계",
    re.IGNORECASE,
)
_MOST_FOOTER_ROWS, _FEW_ROWS = 5, 10


class _Part(NamedTuple):
    """One file's rows in the whole table."""

    name: str
    rows: slice
    separator: str | None


class LoggedTable:
    """`frame` has the rows of all the `sources`, with NaN for an empty cell. `headings` has each role's columns.

    Each file keeps its own decimal mark. Call `find_decimal_marks` before reading any numbers.
    """

    def __init__(self, sources: Sequence[Path | pd.DataFrame], roles: ColumnRoles, options: TableOptions) -> None:
        self._decimal = options.decimal
        self._parts: list[_Part] = []
        frames, start, guessed_encoding = [], 0, None
        for source in sources:
            frame, raw = _read_frame(source, roles, options)
            frames.append(_without_footer(roles.spelt_as_configured(frame).dropna(how="all")))
            rows = slice(start, start := start + len(frames[-1]))
            self._parts.append(_Part(str(source) if len(sources) > 1 else "", rows, raw.separator if raw else None))
            guessed_encoding = guessed_encoding or (raw and raw.guessed_encoding)
        try:
            self.headings = roles.assign(list(frames[0].columns) if len(frames) == 1 else _all_headings(frames))
        except ContractViolation as violation:
            if not guessed_encoding:
                raise
            advice = f"It was read as {guessed_encoding}; if its words look wrong, set policy.collect.encoding."
            raise ContractViolation(f"{violation} {advice}") from None
        if not start:
            raise ContractViolation("it has no rows.")
        self.frame = frames[0].reset_index(drop=True) if len(frames) == 1 else self._joined(frames)
        self._parts = [part for part in self._parts if part.rows.stop > part.rows.start]
        self._marks: list[str | None] = []

    @property
    def decimal(self) -> str | None:
        """The decimal mark of all the files, or None if it is in doubt or differs."""
        return self._marks[0] if len(set(self._marks)) == 1 else None

    def find_decimal_marks(self, number_columns: Sequence[str]) -> None:
        self._marks = [
            self._decimal or table_decimal_mark(self.frame.iloc[part.rows], number_columns, part.separator)
            for part in self._parts
        ]

    def numbers(self, name: str, may_have_gaps: bool = False) -> np.ndarray:
        """A column's numbers, (rows, numbers in a cell). A gap is NaN."""
        read, arrays = numbers_with_gaps if may_have_gaps else column_numbers, []
        for part, mark in zip(self._parts, self._marks):
            cells = self.frame[name].iloc[part.rows]
            with _naming(part.name):
                arrays.append(read(cells, mark).reshape(len(cells), -1))
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def order(self, episode_names: Sequence[str], step_names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The rows' indices sorted by episode and step, and the number of each sorted row's episode."""
        episodes, steps = self.frame[list(episode_names)], self.frame[list(step_names)]
        for name, column in (*episodes.items(), *steps.items()):
            if column.isna().any():
                raise ContractViolation(f"column {name!r} is empty in row {column.isna().argmax():,}, counted from 0.")
        episode = np.zeros(len(self.frame), int)
        if episodes.size:
            labels = episodes.apply(_trimmed)
            episode = labels.groupby(list(labels), sort=False).ngroup().to_numpy()
        steps = steps.assign(**{str(name): numbers_or_labels(column, self.decimal) for name, column in steps.items()})
        order = row_order(episode, steps)
        if (np.diff(order) < 0).any():
            inform(
                f"The rows are sorted by {brief([*episodes, *steps])}. From here on, row numbers count in that order."
            )
        self._mention_shared_episodes(episode, episode_names)
        return order, episode[order]

    def _joined(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        used = list(dict.fromkeys(name for names in self.headings.values() for name in names))
        for part, frame in zip(self._parts, frames):
            for name in used:
                if (count := list(frame.columns).count(name)) != 1:
                    raise ContractViolation(f"{part.name} has {'two columns' if count else 'no column'} {name!r}.")
        joined = pd.concat([frame[used] for frame in frames if len(frame)], ignore_index=True)
        self._refuse_overlap(joined)
        return joined

    def _refuse_overlap(self, joined: pd.DataFrame) -> None:
        """Refuse files that share rows, as exports of overlapping periods do, unless rows repeat anyway."""
        hashes = pd.util.hash_pandas_object(joined.astype(str), index=False).to_numpy()
        distinct = [np.unique(hashes[part.rows]) for part in self._parts]
        repeats_within, earlier = len(hashes) - sum(map(len, distinct)), distinct[0]
        for part, own in zip(self._parts[1:], distinct[1:]):
            shared = np.count_nonzero(np.isin(own, earlier))
            if shared > _FEW_ROWS + 10 * len(distinct) * repeats_within:
                raise ContractViolation(
                    f"{shared:,} rows of {part.name} are in an earlier file too, and would count double."
                )
            earlier = np.union1d(earlier, own)

    def _mention_shared_episodes(self, episode: np.ndarray, names: Sequence[str]) -> None:
        if len(self._parts) > 1 and names:
            in_each_file = np.concatenate([np.unique(episode[part.rows]) for part in self._parts])
            if count := np.count_nonzero(np.bincount(in_each_file) > 1):
                inform(f"{count:,} values of {brief(list(names))} are in several files. Each is taken for one episode.")


def with_plain_headings(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` with text for each heading, and the named levels of its index as columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    return frame.reset_index(drop=True).rename(columns=lambda heading: str(heading).strip())


def _all_headings(frames: Sequence[pd.DataFrame]) -> list[str]:
    return list(dict.fromkeys(heading for frame in frames for heading in frame.columns))


def _trimmed(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Text without the spaces around it. One file may have numbers where another has them as text."""
    return column if pd.api.types.is_numeric_dtype(column) else column.astype(str).str.strip()


@contextmanager
def _naming(file_name: str) -> Iterator[None]:
    try:
        yield
    except ContractViolation as violation:
        raise ContractViolation(f"in {file_name}, {violation}" if file_name else str(violation)) from None


def _read_frame(
    source: Path | pd.DataFrame, roles: ColumnRoles, options: TableOptions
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
