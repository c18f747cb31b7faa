"""Reads a price file into a `PriceTable`: finds where its bars start, and lines its headings up with its columns."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ding_lite.config import ConfigError
from ding_lite.data import DataStart, RawTable, TableKind, looks_numeric, read_table
from ding_lite.utils import printable
from dizoo.trading.prices.times import looks_like_clock, looks_like_time
from dizoo.trading.prices.vocabulary import meanings

Source = str | os.PathLike[str] | pd.DataFrame
Rows = list[list[str]]
_SAMPLED_ROWS = 200
_MOST_DATED_TITLES = (
    3  # rows with a date and a number that may stand above the header, such as "Exported,2024-03-15,12"
)


@dataclass(frozen=True)
class PriceTable:
    """The cells of a price file, with its header rows lined up over them."""

    headers: Rows  # the filled rows above the data, each with one cell for each column
    cells: "list[pd.Series[Any]]"  # one for each column: text, or typed where the source is
    stem: str  # the file's name without its suffix, which is the symbol if the file names none
    description: str  # how the file was read, such as "utf-8, semicolons"; empty for a DataFrame
    has_decimal_points: bool  # whether to take 1.234 for a fraction when no other number settles it
    guessed_encoding: str | None

    def label(self, index: int) -> str:
        """How messages name a column: by its heading, or else by its number."""
        if self.headers and self.headers[-1][index] and filled_count(self.headers[-1]) == 1:
            return repr(self.headers[-1][index])  # yfinance writes "Date" in a row by itself
        headings = [row[index] for row in self.headers if row[index] and filled_count(row) > 1]
        return repr(" ".join(headings[-2:])) if headings else f"column {index}"

    @contextmanager
    def doubting_the_encoding(self, section: str) -> Iterator[None]:
        """Add to an error that the headings may be garbled, if the file's code page was a guess."""
        try:
            yield
        except ConfigError as error:
            if self.guessed_encoding is None:
                raise
            advice = f"It was read as {self.guessed_encoding}; if its words look wrong, set {section}.encoding."
            raise ConfigError(f"{error} {advice}") from None


def filled_count(row: list[str]) -> int:
    return sum(map(bool, row))


def source_name(source: Source) -> str:
    return "The DataFrame" if isinstance(source, pd.DataFrame) else printable(str(source))


def read_price_table(
    source: Source, encoding: str | None = None, sheet: str | int | None = None, section: str = "env"
) -> PriceTable:
    """Read a file or a DataFrame into a `PriceTable`.

    `section` is the config section with the options `encoding` and `sheet`, for error messages.
    """
    if isinstance(source, pd.DataFrame):
        stem = "asset"
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        stem = printable(Path(path.stem).stem if path.suffix in (".gz", ".zip") else path.stem)
    else:
        raise ConfigError(f"prices come from a file or a DataFrame, not from a {type(source).__name__}.")
    kind = TableKind(
        find_data=_find_bars,
        no_data="none of its first lines has both a date and a number (write a date as in 2024-01-31 or 20240131)",
        section=section,
        max_bytes=500_000_000,
        max_json_bytes=100_000_000,
        max_parquet_rows=50_000_000,
        max_parquet_bytes=2_000_000_000,
    )
    raw = read_table(source, kind, encoding, sheet)
    headers, cells = _without_an_idle_index(raw) if raw.is_typed else _lined_up(raw)
    headers = [list(map(printable, row)) for row in headers]
    return PriceTable(headers, cells, stem, raw.description, raw.separator in (None, ","), raw.guessed_encoding)


def _find_bars(rows: Rows) -> DataStart | None:
    """The first bar among a file's first rows. The score is the number of rows that look like bars."""
    bars = [index for index, row in enumerate(rows) if _looks_like_a_bar(row)]
    if not bars:
        return None
    start = bars[0]
    header = next((index for index in range(bars[-1]) if index not in bars and _looks_like_a_header(rows[index])), None)
    if header is not None and sum(index < header for index in bars) <= _MOST_DATED_TITLES:
        start = next(index for index in bars if index > header)
    while start and len(rows[start - 1]) == len(rows[start]):
        if not (looks_like_time(rows[start - 1][0]) or looks_like_clock(rows[start - 1][0])):
            break
        start -= 1  # a first bar with no prices, or the quote of an unfinished day
    return DataStart(start, len(bars))


def _looks_like_a_bar(row: list[str]) -> bool:
    """Whether a row has a time and a number, or starts with a year, a month and a day in three cells."""
    if len(row) > 3 and all(map(str.isdigit, row[:3])) and any(len(cell) == 4 for cell in row[:3]):
        return True
    time_index = next((index for index, cell in enumerate(row[:40]) if looks_like_time(cell)), None)
    return time_index is not None and any(map(looks_numeric, row[:time_index] + row[time_index + 1 :]))


def _looks_like_a_header(row: list[str]) -> bool:
    return sum(bool(meanings(cell)) for cell in row) > 1 and not any(map(looks_numeric, row))


def _without_an_idle_index(raw: RawTable) -> "tuple[Rows, list[pd.Series[Any]]]":
    """Leave out the levels of a frame's index that have no name and hold no times."""
    headings = raw.headers[0]
    kept = []
    for index, column in enumerate(raw.columns):
        if index >= raw.index_levels or headings[index] or (len(column) and looks_like_time(str(column.iloc[0]))):
            kept.append(index)
    columns = [raw.columns[index] for index in kept]
    if headings[raw.index_levels :] == [str(number) for number in range(len(headings) - raw.index_levels)]:
        return [], columns  # pandas numbers the columns that have no heading
    return [[row[index] for index in kept] for row in raw.headers], columns


def _lined_up(raw: RawTable) -> "tuple[Rows, list[pd.Series[Any]]]":
    """The header rows and the columns, cut or padded to one width. A number past that width is refused."""
    headers, columns = raw.headers, raw.columns
    sample = np.column_stack([column.iloc[:_SAMPLED_ROWS] for column in columns]).tolist()
    row_widths = Counter(map(_width, sample))
    usual_width = row_widths.most_common(1)[0][0]
    header_width = max(map(_width, headers[-3:]), default=0)
    if 1 < header_width < usual_width:
        for index in _unheaded_columns(headers[-2:], sample[0][:usual_width], usual_width - header_width):
            headers = [[*row[:index], "", *row[index:]] if filled_count(row) > 1 else row for row in headers]
            header_width += 1
    has_header = any(filled_count(row) > 1 and any(map(meanings, row)) for row in headers)
    width = header_width if has_header else max(row_widths)
    for column in columns[width:]:
        extra_cells = column[column != ""]
        if any(map(looks_numeric, extra_cells.iloc[:20])):
            raise ConfigError(
                f"data row {extra_cells.index[0] + 1:,} has more cells than the {width} expected. "
                "A number with a comma in it must be in quotes."
            )
    width = min(width, len(columns))
    return [(row + [""] * width)[:width] for row in headers], columns[:width]


def _width(row: list[str]) -> int:
    """The number of cells up to the last filled one."""
    return max(index for index, cell in enumerate(row) if cell) + 1


def _unheaded_columns(headers: Rows, first_row: list[str], count: int) -> list[int]:
    """The `count` columns that have no heading: an index, as R and pandas print it, and each clock after a date."""
    headings = [cell for row in headers if len(row) > 1 for cell in row]
    time_headings = sum(bool(meanings(heading).keys() & {"time", "clock"}) for heading in headings)
    clocks = [index for index, cell in enumerate(first_row) if time_headings < 2 and looks_like_clock(cell)]
    choices = [clocks] if time_headings else [[0], [0, *clocks]]
    return next((columns for columns in choices if len(columns) == count), [])
