"""Reads users' tables: CSV and other text, JSON, xlsx and Parquet, also inside a .gz or .zip.

The reader finds the encoding and the separator, and parts the title and header rows from the data. What the cells mean
is left to the caller: `dataset_tables` for logged transitions, and `dizoo.trading.prices` for prices.
"""

import codecs
import csv
import gzip
import io
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, time
from itertools import islice, zip_longest
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import chardet
import numpy as np
import pandas as pd

from ding_lite.utils.errors import ConfigError
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.resources import require_memory

if TYPE_CHECKING:
    from openpyxl import Workbook

MAX_WORKBOOK_BYTES = 100_000_000
_MAX_UNPACKED_WORKBOOK_BYTES = 500_000_000  # a workbook's parts together, unpacked
MAX_CELLS = 50_000_000  # empty cells count too
_EXCEL_ROWS = 1_048_576
_NUMBERED_COLUMNS = 256  # in a sheet, empty columns past this many are closed up, so that a stray cell costs little
_HEAD_ROWS = 200  # the first filled rows, among which the data must start
_HEAD_CHARACTERS = 2_000_000
_PIECE_BYTES = 1 << 20
_SAMPLED_BYTES = 200_000
_WORD = re.compile(rb"(?:[\x81-\xfe]\d[\x81-\xfe]\d|[\x40-\xff])+")  # GB18030 has digits inside some characters
_TEXT_MEMORY = 12  # times the text's size, for a Python string in each cell
MEMORY_ADVICE = "A table is held in memory whole, so save a part of it."
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}  # the first wins a tie
_GZIP, _ZIP, _PARQUET, _OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*[\[{]|\{\s*")')
_STARTS_AS_JSON_LINES = re.compile(r"\s*\{.*\}[ \t]*\n\s*\{")

Rows = list[list[str]]


class DataStart(NamedTuple):
    """Where the data begins among a file's first rows."""

    row: int  # the index of the first data row; the rows before it are titles and headers
    score: float  # positive; of several separators, the one whose rows score highest is taken


@dataclass(frozen=True)
class TableKind:
    """What `read_table` needs to know about one kind of table, such as prices."""

    find_data: Callable[[Rows], DataStart | None]  # given the first filled rows; None if they are no such table
    no_data: str  # the error's words when `find_data` finds nothing
    section: str  # the config section with the options `encoding` and `sheet`, for errors
    max_bytes: float = np.inf  # of a file, also after unpacking. The available memory is a limit in any case
    max_json_bytes: float = np.inf
    max_parquet_rows: float = np.inf
    max_parquet_bytes: float = np.inf  # unpacked


@dataclass(frozen=True)
class RawTable:
    """A table's cells, before any meaning is given to them."""

    headers: Rows  # the filled rows above the data, titles included, each as long as it was written
    columns: "list[pd.Series[Any]]"  # text, with "" for an empty cell; or typed, from JSON, Parquet or a DataFrame
    is_typed: bool  # the source names its columns itself, so `headers` holds no titles
    description: str = ""  # how the file was read, such as "utf-8, semicolons"
    separator: str | None = None  # of a text file
    guessed_encoding: str | None = None  # a legacy code page, which a few words cannot show for certain
    index_levels: int = 0  # how many of the first columns were a frame's index; an unnamed level has the heading ""


def read_table(
    source: str | os.PathLike[str] | pd.DataFrame,
    kind: TableKind,
    encoding: str | None = None,
    sheet: str | int | None = None,
) -> RawTable:
    """Read a table's cells from a DataFrame, or from a file, whose content tells its format.

    Errors call the source "it", so the caller must put its name in front.

    `encoding` is that of a text file; by default chardet detects it. `sheet` is a workbook's sheet, by name or by
    number from 0; by default the one that holds the table.
    """
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source, "")
    else:
        data = _file_content(source, kind.max_bytes)
        if data.startswith(_ZIP):
            return _from_workbook(data, kind, sheet)
        if data.startswith(_OLD_EXCEL):
            raise ConfigError("it is an old or password-protected Excel file. Save it as plain .xlsx or CSV.")
        table = _from_parquet(data, kind) if data.startswith(_PARQUET) else _from_text(data, kind, encoding)
    if sheet is not None:
        raise ConfigError(f"{kind.section}.sheet is {sheet!r}, but this is no workbook.")
    return table


def _file_content(source: str | os.PathLike[str], max_bytes: float) -> bytes:
    """The file's bytes, or those of the one file in a .gz or .zip. Nothing past the limit is read or unpacked."""
    try:
        path = Path(source).expanduser()
        with path.open("rb") as file:
            data = _read_within(file, max_bytes, path.stat().st_size)
        if data.startswith(_GZIP):
            return _read_within(gzip.GzipFile(fileobj=io.BytesIO(data)), max_bytes)
        if data.startswith(_ZIP):
            return _unzipped(data, max_bytes)
        return data
    except (ConfigError, MemoryError):
        raise
    except Exception as error:  # each kind of compression has its own errors
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise ConfigError(f"it cannot be read: {reason}.") from None


def _read_within(file: IO[bytes] | gzip.GzipFile, max_bytes: float, declared_size: int = 0) -> bytes:
    """Read all of `file`, and raise as soon as it passes `max_bytes` or the available memory.

    It is read in pieces, since a pipe, a device or a .gz declares no size.
    """
    content = io.BytesIO()
    piece = file.read(_PIECE_BYTES)
    memory_per_byte = 1 if piece.startswith((_GZIP, _ZIP, _PARQUET)) else _TEXT_MEMORY
    while piece:
        content.write(piece)
        size = max(declared_size, content.tell())
        _check_size(size, max_bytes)
        require_memory(memory_per_byte * size - content.tell(), "reading it", MEMORY_ADVICE)
        piece = file.read(_PIECE_BYTES)
    return content.getvalue()


def _check_size(size: int, max_bytes: float) -> None:
    if size > max_bytes:
        raise ConfigError(f"it is larger than {max_bytes / 10**6:.0f} MB, the limit for such a file.")


def _unzipped(data: bytes, max_bytes: float) -> bytes:
    """The one file in a zip. A workbook is a zip too, and is returned as it is."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = [member for member in archive.infolist() if not member.is_dir()]
    members = [member for member in members if not member.filename.startswith("__MACOSX")]
    _check_size(sum(member.file_size for member in members), max_bytes)
    if any(member.flag_bits & 1 for member in members):
        raise ConfigError("it is a zip with a password. Unpack it, and give the file inside.")
    if "[Content_Types].xml" in archive.namelist():
        return data
    if len(members) != 1:
        raise ConfigError(f"it is an archive of {len(members)} files. Unpack it, and give one CSV or xlsx file.")
    return _read_within(archive.open(members[0]), max_bytes, members[0].file_size)


def _from_frame(frame: pd.DataFrame, description: str) -> RawTable:
    """A DataFrame as a `RawTable`. Each level of its headings is a header row, and each level of its index a column."""
    depth = frame.columns.nlevels
    headings: list[Any] = [heading if depth > 1 else (heading,) for heading in frame.columns]
    columns = [frame.iloc[:, position].reset_index(drop=True) for position in range(frame.shape[1])]
    for level, name in enumerate(frame.index.names):
        headings.insert(level, ("" if name is None else name,) * depth)
        columns.insert(level, pd.Series(frame.index.get_level_values(level)))
    headers = [[str(heading[level]) for heading in headings] for level in range(depth)]
    return RawTable(headers, columns, True, description, index_levels=frame.index.nlevels)


def _from_grid(above: Rows, grid: pd.DataFrame) -> tuple[Rows, "list[pd.Series[Any]]"]:
    """The header rows and the columns of text cells, without the rows that are wholly empty."""
    grid = grid.fillna("")
    grid = grid[(grid.to_numpy() != "").any(axis=1)].reset_index(drop=True)
    return [row for row in above if any(row)], [grid.iloc[:, position] for position in range(grid.shape[1])]


def _from_parquet(data: bytes, kind: TableKind) -> RawTable:
    parquet = import_extra("pyarrow.parquet", "parquet", "Parquet")
    try:
        metadata = parquet.read_metadata(io.BytesIO(data))
        stored = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        size = max(stored, 8 * metadata.num_rows * metadata.num_columns)
        if metadata.num_rows > kind.max_parquet_rows or size > kind.max_parquet_bytes:
            raise ConfigError(
                f"it declares {metadata.num_rows:,} rows and {size // 10**6:,} MB unpacked, but the limit is "
                f"{kind.max_parquet_rows:,.0f} rows and {kind.max_parquet_bytes / 10**6:,.0f} MB."
            )
        require_memory(size, "reading it", MEMORY_ADVICE)
        return _from_frame(pd.read_parquet(io.BytesIO(data)), "Parquet")
    except ConfigError:
        raise
    except (OSError, ValueError, NotImplementedError) as error:
        raise ConfigError(f"it is a damaged Parquet file: {error}") from None


def _from_workbook(data: bytes, kind: TableKind, wanted: str | int | None) -> RawTable:
    """Read the sheet `wanted` of an xlsx workbook, or else the only sheet that holds a table.

    `pd.read_excel` is not used, since it would pad every row out to a stray cell in the sheet's far corner.
    """
    import openpyxl

    _check_size(len(data), MAX_WORKBOOK_BYTES)
    _check_size(
        sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()), _MAX_UNPACKED_WORKBOOK_BYTES
    )
    try:
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = dict(_sheet_rows(book))
    except (ConfigError, MemoryError):
        raise
    except Exception as error:  # from zipfile, the XML parser or openpyxl
        raise ConfigError(f"it is a damaged workbook: {error}") from None
    starts = {title: start for title, rows in sheets.items() if (start := kind.find_data(rows[:_HEAD_ROWS]))}
    if wanted is None:
        title = _only_long_sheet({title: len(sheets[title]) for title in starts}, kind)
    else:
        title = str(wanted)
        if title not in sheets and isinstance(wanted, int) and 0 <= wanted < len(book.sheetnames):
            title = book.sheetnames[wanted]
        if title not in starts:
            raise ConfigError(f"{kind.section}.sheet is {wanted!r}, but the sheets with a table are {list(starts)}.")
    rows, first = sheets[title], starts[title].row
    grid = pd.DataFrame(dict(enumerate(zip_longest(*rows[first:], fillvalue=""))), dtype=object)
    return RawTable(*_from_grid(rows[:first], grid), False, f"sheet {title!r}")


def _only_long_sheet(row_counts: dict[str, int], kind: TableKind) -> str:
    """The title of the sheet to read. A sheet with a tenth of the longest one's rows is taken for notes."""
    if not row_counts:
        raise ConfigError(f"on each of its sheets, {kind.no_data}.")
    titles = [title for title, count in row_counts.items() if count > max(row_counts.values()) / 10]
    if len(titles) > 1:
        raise ConfigError(f"it has tables on the sheets {titles}; name one in {kind.section}.sheet.")
    return titles[0]


def _sheet_rows(book: "Workbook") -> Iterator[tuple[str, Rows]]:
    """Each sheet's title and filled rows."""
    cell_count = 0
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs write too small a size
        filled_rows: list[tuple[dict[int, str], int]] = []  # each row's text by column, and the row's width
        used: set[int] = set()
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            texts = {column: _cell_text(cell) for column, cell in enumerate(row) if cell is not None}
            texts = {column: text for column, text in texts.items() if text}
            if texts:
                filled_rows.append((texts, len(row)))
                used.update(texts)
            cell_count += max(len(row), 1)
            if number > _EXCEL_ROWS or max(cell_count, len(filled_rows) * len(used)) > MAX_CELLS:
                limit = f"row {_EXCEL_ROWS:,}" if number > _EXCEL_ROWS else f"{MAX_CELLS:,} cells, empty ones included"
                raise ConfigError(f"sheet {sheet.title!r} goes past the limit, {limit}. Save the table by itself.")
        last_numbered = max((column for column in used if column < _NUMBERED_COLUMNS), default=0)
        columns = sorted(used.union(range(last_numbered)))
        rows = []
        for texts, width in filled_rows:
            rows.append([texts.get(column, "") for column in columns if column < width])
        yield sheet.title, rows


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        text = str(int(cell)) if cell.is_integer() else repr(cell)
        return re.sub(r"(\.\d{3})$", r"\g<1>0", text)  # 1.2340, unlike 1.234, cannot be taken for a thousand
    if isinstance(cell, date | time):
        return cell.isoformat()
    return str(cell).strip()


def _from_text(data: bytes, kind: TableKind, stated_encoding: str | None) -> RawTable:
    text, encoding = _decoded(data, stated_encoding, f"{kind.section}.encoding")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a\x00")
    if _STARTS_AS_JSON.match(text):
        _check_size(len(data), kind.max_json_bytes)
        return _from_frame(_json_frame(text), "JSON")
    separator, head, first, title_lines = _find_separator(text, kind)
    width = max(map(len, head)) + 1  # one spare column, so that a row with a cell too many is seen rather than cut
    if width * text.count("\n") > max(MAX_CELLS, 2 * len(text)):  # pandas would pad every row to that width
        raise ConfigError(f"one of its first lines has {width - 1:,} cells, far more than the others.")
    width_row = separator.join("x" * width)
    body = "".join(text.split("\n", title_lines)[title_lines:])
    try:
        grid = pd.read_csv(
            io.StringIO(f"{width_row}\n{body}"),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
        ).iloc[1:]
    except pd.errors.ParserError as error:
        raise ConfigError(
            f"it cannot be read, since its rows are not all of one shape. {str(error).strip()}."
        ) from None
    is_guess = stated_encoding is None and not encoding.startswith("utf")
    description = f"{encoding}, {_SEPARATORS[separator]}"
    return RawTable(*_from_grid(head[:first], grid), False, description, separator, encoding if is_guess else None)


def _decoded(data: bytes, encoding: str | None, option: str) -> tuple[str, str]:
    """The text, and the name of its encoding."""
    if encoding is None:
        encoding = chardet.detect(_words_in(data), encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"]
    if encoding is None:
        raise ConfigError(f"it is not text, JSON, xlsx or Parquet. If it is text, name its encoding in {option}.")
    try:
        name = codecs.lookup(encoding).name
        return data.decode(name), "utf-8" if name in ("ascii", "utf-8-sig") else name
    except LookupError:
        raise ConfigError(f"{option} is {encoding!r}, which is no text encoding. Give one such as 'cp1252'.") from None
    except ValueError as error:
        raise ConfigError(f"it is not {encoding} text ({error}). Name its encoding in {option}.") from None


def _words_in(data: bytes) -> bytes:
    """The sample that chardet judges: the distinct words, from just before the first byte that is not ASCII.

    A table is nearly all digits and repeated labels, which would drown the few words that show its code page.
    """
    if b"\0" in data[:100]:  # UTF-16 or UTF-32, which is told by where its zeros stand
        return data[:_SAMPLED_BYTES]
    first = re.search(rb"[\x80-\xff]", data)
    start = max(0, first.start() - 100) if first else 0
    return b" ".join(dict.fromkeys(_WORD.findall(data[start : start + _SAMPLED_BYTES])))


class _Split(NamedTuple):
    """A text file's first rows, as one separator splits them."""

    separator: str
    rows: Rows
    first_data_row: int
    title_lines: int  # the lines of text before that row


def _find_separator(text: str, kind: TableKind) -> _Split:
    """The separator under which the first rows look most like the kind of table. A "sep=;" line is just a title."""
    lines = text[:_HEAD_CHARACTERS].split("\n")
    scored: list[tuple[float, _Split]] = []
    for separator in _SEPARATORS:
        numbered_rows = list(islice(_filled_rows(lines, separator), _HEAD_ROWS))
        rows = [row for row, _ in numbered_rows]
        start = kind.find_data(rows)
        if start is None:
            continue
        title_lines = numbered_rows[start.row - 1][1] if start.row else 0
        # Spaces also stand between a date and its time, in files that something else separates.
        score = start.score / 2 if separator == " " else start.score
        scored.append((score, _Split(separator, rows, start.row, title_lines)))
    if not scored:
        first_line = next((line for line in lines if line.strip()), None)
        opening = "It is empty." if first_line is None else f"It starts with {first_line[:80]!r}."
        raise ConfigError(f"{kind.no_data}. {opening}")
    best = max(score for score, _ in scored)
    return next(split for score, split in scored if score >= 0.9 * best)


def _filled_rows(lines: list[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row that has some text, with the number of lines up to its end. A quoted cell may span lines."""
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield cells, reader.line_num
    except csv.Error:
        return  # a cell of over 128 kB, which pandas can still read; the rows before it show the layout


def _json_frame(text: str) -> pd.DataFrame:
    """Parse JSON or JSON Lines text into a DataFrame.

    `pd.read_json` is not used: it must be told the shape, and cannot find a table that stands under a key.
    """
    try:
        if _STARTS_AS_JSON_LINES.match(text[:_HEAD_CHARACTERS]):
            return _table_in([json.loads(line) for line in text.split("\n") if line.strip()])
        return _table_in(json.loads(text))
    except json.JSONDecodeError as error:
        raise ConfigError(f"it is damaged JSON: {error}.") from None
    except (ValueError, TypeError, RecursionError):
        raise ConfigError("it is JSON with no single table. Give a list of records, or save a CSV.") from None


def _table_in(node: Any) -> pd.DataFrame:
    """The table in a JSON value: rows, records or named columns, or else the one child that holds such a table."""
    if isinstance(node, list) and len(node) > 1:
        return pd.json_normalize(node) if isinstance(node[0], dict) else pd.DataFrame(node)
    if isinstance(node, dict) and {"columns", "data"} <= node.keys():
        return pd.DataFrame(node["data"], node.get("index"), node["columns"])
    if isinstance(node, dict) and node.keys() == {"schema", "data"}:  # pandas' orient="table"
        return _table_in(node["data"])
    nested = [child for child in _containers_in(node) if _containers_in(child)]
    if len(nested) > 1:
        raise ValueError("several tables")
    if nested:
        return _table_in(nested[0])
    frame = pd.DataFrame(node)
    if frame.empty:
        raise ValueError("no table")
    # The outer keys may be the rows' labels instead of the headings. Dates and row numbers have more digits.
    return frame.T if _fewest_digits(frame.columns) > _fewest_digits(frame.index) else frame


def _containers_in(node: Any) -> list[Any]:
    children = node.values() if isinstance(node, dict) else node
    return [child for child in children if isinstance(child, list | dict)]


def _fewest_digits(labels: "pd.Index[Any]") -> int:
    return min(sum(map(str.isdigit, str(label))) for label in labels[:_HEAD_ROWS])
