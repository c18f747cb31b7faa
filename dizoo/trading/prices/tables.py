"""From a file or a frame to header rows and columns of cells, whatever the encoding, separator and title lines."""

import csv
import gzip
import io
import json
import os
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, time
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ding_lite.config import ConfigError
from ding_lite.utils import printable
from dizoo.trading.prices.json_tables import STARTS_AS_JSON, frame_in
from dizoo.trading.prices.numbers import looks_numeric
from dizoo.trading.prices.times import looks_like_clock, looks_like_time
from dizoo.trading.prices.vocabulary import meanings

MAX_BYTES = 500_000_000
MAX_WORKBOOK_BYTES = MAX_JSON_BYTES = 100_000_000
MAX_CELLS, _EXCEL_ROWS = 50_000_000, 1_048_576  # empty cells count too
MAX_PARQUET_ROWS, MAX_PARQUET_BYTES = 50_000_000, 2_000_000_000  # unpacked
_HEAD_LINES = 200
_ENCODINGS = ("cp1252", "gb18030", "cp1251", "cp932", "cp949", "cp950", "cp1250", "cp1254", "mac-roman")
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


@dataclass(frozen=True)
class Table:
    headers: list[list[str]]  # the non-empty rows above the data, each as wide as it
    cells: "list[pd.Series[Any]]"  # one for each column: text, or typed where the source is
    stem: str
    kind: str
    commas_separate: bool = True  # or nothing does; then a point in a number is a decimal point unless shown not to be

    def label(self, index: int) -> str:
        alone = [row[index] for row in self.headers[-1:] if row[index] and sum(map(bool, row)) == 1]
        named = alone or [row[index] for row in self.headers if row[index] and sum(map(bool, row)) > 1]
        return repr(" ".join(named[-2:])) if named else f"column {index}"


def read_table(source: Any, sheet: str | int | None = None) -> Table:
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "asset", "")
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(f"prices come from a file or a DataFrame, not from a {type(source).__name__}.")
    try:
        with (path := Path(source).expanduser()).open("rb") as file:
            if (size := path.stat().st_size) > MAX_BYTES:
                raise _too_large(MAX_BYTES)
            data = _unpacked(file.read(size or MAX_BYTES + 1))  # a pipe or a device has no size
    except (ConfigError, MemoryError):
        raise
    except Exception as error:  # each kind of compression has errors of its own
        raise ConfigError(f"it cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    stem = printable(Path(path.stem).stem if path.suffix in (".gz", ".zip") else path.stem)
    if data.startswith(b"PK\x03\x04"):
        return _from_workbook(data, stem, sheet)
    if data.startswith(b"PAR1"):
        return _from_parquet(data, stem)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ConfigError("it is an old or password-protected Excel file. Save it as plain .xlsx or CSV.")
    return _from_text(data, stem)


def _too_large(limit: int) -> ConfigError:
    return ConfigError(f"it is larger than {limit // 10**6} MB, the limit for such a file.")


def _unpacked(data: bytes) -> bytes:
    """The one file inside a .gz or .zip, read no further than the limit."""
    if data.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    elif data.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        files = [own for own in archive.infolist() if not own.is_dir() and not own.filename.startswith("__MACOSX")]
        if sum(own.file_size for own in files) > MAX_BYTES:
            raise _too_large(MAX_BYTES)
        if any(own.flag_bits & 1 for own in files):
            raise ConfigError("it is a zip with a password. Unpack it, and give the file inside.")
        if "[Content_Types].xml" not in archive.namelist():
            if len(files) != 1:
                raise ConfigError(f"it is an archive of {len(files)} files. Unpack it, and give one CSV or xlsx file.")
            data = archive.open(files[0]).read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise _too_large(MAX_BYTES)
    return data


def _from_frame(frame: pd.DataFrame, stem: str, kind: str) -> Table:
    depth, index = frame.columns.nlevels, frame.index
    headings: list[Any] = [column if depth > 1 else (column,) for column in frame.columns]
    cells = [frame.iloc[:, position].reset_index(drop=True) for position in range(frame.shape[1])]
    for level in reversed(range(index.nlevels)):
        values = pd.Series(index.get_level_values(level))
        if index.names[level] is not None or (len(values) and looks_like_time(str(values.iloc[0]))):
            headings.insert(0, (index.names[level] or "",) * depth)
            cells.insert(0, values)
    named = not all(isinstance(column, int) for column in frame.columns)
    headers = [[printable(str(heading[level])) for heading in headings] for level in range(depth * named)]
    return Table(headers, cells, stem, kind)


def _from_parquet(data: bytes, stem: str) -> Table:
    try:
        from pyarrow.parquet import read_metadata

        about = read_metadata(io.BytesIO(data))
        stored = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
        rows, size = about.num_rows, max(stored, 8 * about.num_rows * about.num_columns)
        if rows <= MAX_PARQUET_ROWS and size <= MAX_PARQUET_BYTES:
            return _from_frame(pd.read_parquet(io.BytesIO(data)), stem, "Parquet")
    except ImportError:
        raise ConfigError('Parquet needs pyarrow. In the ding_lite folder, run: pip install ".[parquet]"') from None
    except (OSError, ValueError, NotImplementedError) as error:
        raise ConfigError(f"it is a damaged Parquet file: {error}") from None
    limit = f"{MAX_PARQUET_ROWS:,} rows and {MAX_PARQUET_BYTES // 10**6:,} MB"
    raise ConfigError(f"it declares {rows:,} rows and {size // 10**6:,} MB unpacked, but the limit is {limit}.")


def _from_workbook(data: bytes, stem: str, wanted: str | int | None) -> Table:
    """The sheet of that name or number, or else the one that holds prices."""
    import openpyxl

    if len(data) > MAX_WORKBOOK_BYTES:
        raise _too_large(MAX_WORKBOOK_BYTES)
    try:
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = {title: rows for title, rows in _sheets(book) if _data_rows(rows[:_HEAD_LINES])}
    except (ConfigError, MemoryError):
        raise
    except Exception as error:
        raise ConfigError(f"it is a damaged workbook: {error}") from None
    if wanted is not None:
        titles = dict[Any, str](enumerate(book.sheetnames)) | {title: title for title in book.sheetnames}
        if (title := titles.get(str(wanted), titles.get(wanted))) not in sheets:
            raise ConfigError(f"env.sheet is {wanted!r}, but the sheets with prices are {list(sheets)}.")
        sheets = {title: sheets[title]}
    longest = max(map(len, sheets.values()), default=0)
    sheets = {title: rows for title, rows in sheets.items() if len(rows) > longest / 10}
    if len(sheets) != 1:
        found = f"prices on the sheets {list(sheets)}; name one in env.sheet" if sheets else "no sheet of prices"
        raise ConfigError(f"it has {found}.")
    ((title, rows),) = sheets.items()
    start = _data_start(rows[:_HEAD_LINES])
    grid = pd.DataFrame(dict(enumerate(zip_longest(*rows[start:], fillvalue=""))), dtype=object)
    return _assemble(rows[:start], grid, stem, f"sheet {title!r}", True)


def _sheets(book: Any) -> Iterator[tuple[str, list[list[str]]]]:
    """Each sheet's filled rows. Past the 256th column, empty ones are closed up, so that a stray cell costs little."""
    passed = 0
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs write wrong ones, and the rest would be cut off
        rows, used = [], set[int]()
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            if row and (cells := {at: text for at, v in enumerate(row) if v is not None and (text := _cell_text(v))}):
                rows.append((cells, len(row)))
                used.update(cells)
            passed += len(row) or 1
            if number > _EXCEL_ROWS or passed > MAX_CELLS or len(rows) * len(used) > MAX_CELLS:
                limit = f"row {_EXCEL_ROWS:,}" if number > _EXCEL_ROWS else f"{MAX_CELLS:,} cells, empty ones included"
                raise ConfigError(f"sheet {sheet.title!r} goes past the limit, {limit}. Save the prices by themselves.")
        columns = sorted(used.union(range(max((at for at in used if at < 256), default=0))))
        yield sheet.title, [[own.get(at, "") for at in columns if at < width] for own, width in rows]


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else repr(cell)
    return "" if cell is None else cell.isoformat() if isinstance(cell, date | time) else str(cell).strip()


def _from_text(data: bytes, stem: str) -> Table:
    text, encoding = _decode(data)
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a\x00")
    if STARTS_AS_JSON.match(text):
        if len(data) > MAX_JSON_BYTES:
            raise _too_large(MAX_JSON_BYTES)
        return _from_frame(frame_in(text), stem, "JSON")
    lines = [line for line in text.split("\n", 5 * _HEAD_LINES)[: 5 * _HEAD_LINES] if line.strip()][:_HEAD_LINES]
    heads = {separator: _split(lines, separator) for separator in _SEPARATORS}
    # Spaces come last: they also stand between a date and its time, in files that are separated by something else.
    counts = {separator: len(_data_rows(head)) / (1 + (separator == " ")) for separator, head in heads.items()}
    separator = next(separator for separator, count in counts.items() if count >= 0.9 * max(counts.values()))
    if not counts[separator]:
        first = f" It starts with {lines[0][:80]!r}." if lines else " It is empty."
        raise ConfigError(f"none of its first lines has both a date and a number.{first}")
    head, offset = heads[separator], 0
    start = _data_start(head)
    for line in lines[:start]:
        offset = text.index(line, offset) + len(line)
    width = max(map(len, head)) + 1  # one spare, so that a row with a cell too many is seen rather than cut
    if width * text.count("\n") > max(MAX_CELLS, len(text)):  # every row would be padded to that width
        raise ConfigError(f"one of its first lines has {width - 1:,} cells, far more than the others.")
    try:
        grid = pd.read_csv(
            io.StringIO(separator.join("x" * width) + "\n" + text[offset:]),  # this first row sets the width
            sep=r"\s+" if separator == " " else separator,
            header=None,
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
        ).iloc[1:]
    except pd.errors.ParserError as error:
        raise ConfigError(f"its rows are not all of one shape: {str(error).split(': ')[-1].strip()}.") from None
    return _assemble(head[:start], grid, stem, f"{encoding}, {_SEPARATORS[separator]}", separator == ",")


def _decode(data: bytes) -> tuple[str, str]:
    """Of the legacy encodings that can decode it, the one in which most of its headings are known words."""
    try:
        encoding: str = json.detect_encoding(data)
        return data.decode(encoding), encoding.removesuffix("-sig")
    except UnicodeDecodeError:
        head = b"\n".join(data[:20_000].splitlines()[:30])

    def known_words(encoding: str) -> int:
        try:
            lines = head.decode(encoding).splitlines()
        except UnicodeDecodeError:
            return -1
        return sum(bool(meanings(cell)) for separator in ",;\t" for row in _split(lines, separator) for cell in row)

    encoding = max(_ENCODINGS, key=known_words)
    return data.decode(encoding, errors="replace"), encoding


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        return [[cell.strip('"') for cell in line.split()] for line in lines]
    rows = (
        next(csv.reader([line[:100_000].replace("\0", "")], delimiter=separator, skipinitialspace=True))
        for line in lines
    )
    return [[cell.strip() for cell in row] for row in rows]


def _data_rows(rows: list[list[str]]) -> list[int]:
    """The rows that have a time, and a number beside it."""

    def is_data(row: list[str]) -> bool:
        timed = next((index for index, cell in enumerate(islice(row, 40)) if looks_like_time(cell)), None)
        return timed is not None and any(looks_numeric(cell) for index, cell in enumerate(row) if index != timed)

    def is_dated_in_parts(row: list[str]) -> bool:
        return len(row) > 3 and all(map(str.isdigit, row[:3])) and any(len(cell) == 4 for cell in row[:3])

    return [index for index, row in enumerate(rows) if is_data(row) or is_dated_in_parts(row)]


def _data_start(rows: list[list[str]]) -> int:
    """After the header if there is one, since a title above it may well hold a date and a number."""
    data = _data_rows(rows)
    for index, row in enumerate(rows[: data[-1]]):
        if index not in data and sum(bool(meanings(cell)) for cell in row) > 1 and not any(map(looks_numeric, row)):
            data = [own for own in data if own > index] if sum(own < index for own in data) < 4 else data
            break
    start = data[0]
    while start and len(rows[start - 1]) == len(rows[start]):
        if not (looks_like_time(rows[start - 1][0]) or looks_like_clock(rows[start - 1][0])):
            break
        start -= 1  # a first bar with no prices, or the quote of an unfinished day
    return start


def _unheaded(headers: list[list[str]], first_row: list[str], count: int) -> list[int]:
    """The `count` columns with no heading: an index, as R and pandas print it, and each clock after a date."""
    timed = sum(bool(meanings(cell).keys() & {"time", "clock"}) for row in headers if len(row) > 1 for cell in row)
    clocks = [index for index, cell in enumerate(first_row) if timed < 2 and looks_like_clock(cell)]
    choices = [clocks] if timed else [[0], [0, *clocks]]
    return next((columns for columns in choices if len(columns) == count), [])


def _assemble(above: list[list[str]], grid: pd.DataFrame, stem: str, kind: str, commas_separate: bool) -> Table:
    cells = [grid.iloc[:, index].fillna("").reset_index(drop=True) for index in range(grid.shape[1])]
    filled = [column.to_numpy() != "" for column in cells]
    rows = np.any(filled, axis=0)
    headers = [list(map(printable, row)) for row in above if any(row)]
    widths = Counter(
        max(index for index, own in enumerate(filled) if own[row]) + 1 for row in rows.nonzero()[0][:_HEAD_LINES]
    )
    usual = widths.most_common(1)[0][0]
    named = max((max(index for index, cell in enumerate(row) if cell) + 1 for row in headers[-3:]), default=0)
    if 1 < named < usual:
        for index in _unheaded(headers[-2:], [column.iloc[rows.argmax()] for column in cells[:usual]], usual - named):
            headers = [[*row[:index], "", *row[index:]] if sum(map(bool, row)) > 1 else row for row in headers]
            named += 1
    has_header = any(sum(map(bool, row)) > 1 and any(map(meanings, row)) for row in headers)
    width = named if has_header else max(widths)
    for index in range(width, len(cells)):
        if filled[index].any() and any(map(looks_numeric, cells[index][filled[index]][:20])):
            raise ConfigError(
                f"data row {filled[index][rows].argmax() + 1:,} has more cells than the {width} expected. "
                "A number with a comma in it must be in quotes."
            )
    cells = [column[rows].reset_index(drop=True) for column in cells[:width]]
    return Table([(row + [""] * width)[:width] for row in headers], cells, stem, kind, commas_separate)
