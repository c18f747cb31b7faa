"""Reads the file of `signal --holdings`: the units that the user holds of each symbol, and perhaps the cash."""

import difflib
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import pandas as pd

from ding_lite.config import ConfigError
from ding_lite.data import (
    DataStart,
    RawTable,
    TableKind,
    is_missing,
    looks_numeric,
    number_digits,
    parse_numbers,
    proven_decimal_mark,
    read_table,
)
from ding_lite.utils import printable
from dizoo.trading.market import listed
from dizoo.trading.prices.tables import filled_count
from dizoo.trading.prices.vocabulary import plain

Rows = list[list[str]]
_MAX_BYTES = 20_000_000
_CASH = "cash"
_TOTAL = re.compile(r"((account|grand) )?(sub)?(totals?|sum|summe|gesamt|合计)\W*", re.IGNORECASE)


def _headings(words: str) -> list[str]:
    return [plain(word) for word in words.split(", ")]


# Of several such columns, the one whose heading comes first here is taken.
_SYMBOL_HEADINGS = _headings(
    "symbol, symbols, ticker, tickers, ticker symbol, stock symbol, trading symbol, sym, symbole, simbolo, тикер, "
    "code, stock code, security code, 证券代码, 股票代码, 代码, 銘柄コード, コード, 종목코드, "
    "instrument, financial instrument, pair, asset, security, stock, coin, contract, fund, product, "
    "wertpapier, titre, activo, ativo, isin, symbol isin, name, holding, currency"
)
_SURE_UNITS_HEADINGS = _headings(
    "units, quantity, qty, shares, units held, quantity held, shares held, shares owned, number of shares, "
    "no of shares, num shares, number of units, share count, net quantity, net qty, total quantity, position qty, "
    "stück, stückzahl, anzahl, menge, bestand, quantité, cantidad, quantidade, quantità, aantal, antal, количество, "
    "持仓数量, 证券数量, 股票余额, 股数, 数量, 保有数量, 보유수량, 수량"
)
# These could also head a sum of money, as in "Amount (USD)".
_UNSURE_UNITS_HEADINGS = _headings(
    "position, positions, pos, net position, position size, held, holding, holdings, size, amount, balance"
)
_SIDE_HEADINGS = _headings("side, direction, long short, position")


class HoldingsFile(NamedTuple):
    """What a file of holdings says."""

    units: dict[str, float]  # by the run's name for the symbol; negative for a short
    cash: float | None
    summary: str  # how the file was read, in words


class _Columns(NamedTuple):
    """Which columns have the symbols and the units."""

    symbol: int
    units: int


class _Symbols:
    """Finds the run's name for a symbol as the user writes it."""

    def __init__(self, names: Sequence[str], aliases: Mapping[str, str], named_after_the_file: bool) -> None:
        self._names, self._named_after_the_file = list(names), named_after_the_file
        self._spellings = {**aliases, **{name: name for name in names}}
        self._names_by_folded: dict[str, set[str]] = {}
        for spelling, name in self._spellings.items():
            self._names_by_folded.setdefault(_folded(spelling), set()).add(name)

    def name_of(self, cell: str) -> str | None:
        text = printable(cell.removeprefix('="').removesuffix('"').removeprefix("'"))  # spreadsheets' marks for text
        if text in self._spellings:
            return self._spellings[text]
        found = self._names_by_folded.get(_folded(text), set())
        return next(iter(found)) if len(found) == 1 else None

    def is_at_the_start_of(self, cell: str) -> bool:
        """Whether a cell is a symbol or the cash, or is a row of one that another separator would have split."""
        first_word = re.split(r"[\s,;:|=]", cell)[0]
        return bool(self.name_of(cell) or self.name_of(first_word)) or first_word.casefold() == _CASH

    def advice_on(self, cell: str) -> str:
        """The end of the error about a symbol that the run does not trade."""
        names = {_CASH: _CASH} | {spelling.casefold(): name for spelling, name in self._spellings.items()}
        if guesses := difflib.get_close_matches(cell.casefold(), names, n=1):
            return f"Did you mean {names[guesses[0]]}?"
        traded = f"It trades {listed(self._names)}."
        if self._named_after_the_file:
            traded += f" That is only the price file's name: if it has {cell[:80]}'s prices, say so with --symbol."
        return f"{traded} If that is your cash, name the row cash. Leave other holdings out, of the equity too."


def _folded(symbol: str) -> str:
    return normalize("NFKC", symbol).casefold()


def read_holdings(
    path: str | os.PathLike[str],
    names: Sequence[str],
    aliases: Mapping[str, str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    named_after_the_file: bool = False,
) -> HoldingsFile:
    """Read a file of holdings in the symbols `names`. `aliases` maps other spellings to those names.

    `named_after_the_file` says that the one name is only that of the price file.
    """
    symbols = _Symbols(names, aliases or {}, named_after_the_file)
    kind = TableKind(
        find_data=partial(_find_holdings, symbols=symbols),
        no_data="it has neither headings such as 'symbol' and 'units', nor a symbol and a number in each row",
        section="--holdings",
        max_bytes=_MAX_BYTES,
        max_parquet_bytes=_MAX_BYTES,
    )
    name = printable(str(path))
    try:
        frame = _flat_json(Path(os.path.expanduser(path)))
        table = read_table(path if frame is None else frame, kind, encoding, sheet)
        holdings = _holdings_in(table, symbols)
    except ConfigError as error:
        raise ConfigError(f"The holdings in {name}: {error}") from None
    return holdings._replace(summary=f"{name}: {holdings.summary}")


def _flat_json(path: Path) -> pd.DataFrame | None:
    """The rows of a JSON object such as {"ABC": 10}, which is no table to `read_table`. None for any other file."""
    try:
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            return None
        pairs = json.loads(path.read_bytes(), object_pairs_hook=tuple)  # a dict would drop all but a symbol's last lot
    except (OSError, ValueError, RecursionError):
        return None
    if pairs != [] and (not isinstance(pairs, tuple) or any(isinstance(value, tuple | list) for _, value in pairs)):
        return None
    columns = _columns_under([key for key, _ in pairs])
    if columns and isinstance(pairs[columns.symbol][1], str):  # COIN and SIZE are symbols too
        return pd.DataFrame([dict(pairs)])  # one record, as in {"symbol": "ABC", "units": 10}
    return pd.DataFrame(list(pairs), columns=["symbol", "units"], dtype=object)


def _find_holdings(rows: Rows, symbols: _Symbols) -> DataStart | None:
    """The row after the headings, or else the first row that may be a holding. Headings score higher."""
    headed = [index for index, row in enumerate(rows) if _columns_under(row)]
    if headed:
        return DataStart(headed[0] + 1, 10)
    numbered = [index for index, row in enumerate(rows) if any(map(looks_numeric, row[1:]))]
    if not numbered:
        return None
    named = [index for index, row in enumerate(rows) if symbols.is_at_the_start_of(next(filter(None, row)))]
    return DataStart(min(numbered + named), len(numbered) / len(rows))


def _columns_under(headings: list[str]) -> _Columns | None:
    """The columns that these headings show, or None if they lack the symbols or the units."""
    words = [plain(heading) for heading in headings]
    bare_words = ["" if re.search(r"[(\[$€£¥]", heading) else word for heading, word in zip(headings, words)]
    symbol = next((words.index(word) for word in _SYMBOL_HEADINGS if word in words), None)
    choices = [words.index(word) for word in _SURE_UNITS_HEADINGS if word in words]
    choices += [bare_words.index(word) for word in _UNSURE_UNITS_HEADINGS if word in bare_words]
    units = next((column for column in choices if column != symbol), None)
    return None if symbol is None or units is None else _Columns(symbol, units)


def _holdings_in(table: RawTable, symbols: _Symbols) -> HoldingsFile:
    headings, rows = _cells_of(table)
    columns = _columns_under(headings) if headings else _Columns(symbol=0, units=1)
    if columns is None:
        raise ConfigError(
            f"it needs a column of symbols and one of units, but its headings are {listed(list(map(repr, headings)))}. "
            "Head those two 'symbol' and 'units'."
        )
    if headings and headings.count(headings[columns.units]) > 1:
        raise ConfigError(f"it has two columns headed {headings[columns.units]!r}. Rename the one without the units.")
    decimal = _decimal_mark(table, rows, columns)
    side_columns = [index for index, heading in enumerate(headings) if plain(heading) in _SIDE_HEADINGS]
    lots: dict[str, list[float]] = {}
    cash: list[float] = []
    for number, row in enumerate(rows, 1):
        repeats_the_headings = bool(headings) and row[: len(headings)] == headings
        if repeats_the_headings or _is_a_note(row, columns, symbols):
            continue
        cell = row[columns.symbol]
        name = symbols.name_of(cell)
        try:
            if any(map(looks_numeric, row[len(headings) or 2 :])):
                raise ConfigError(
                    f"has more cells than the {len(headings) or 2} expected. Each column needs a heading, and a number "
                    "with a comma in it must be in quotes."
                )
            if not cell:
                raise ConfigError(f"has {row[columns.units]!r} units, but no symbol.")
            if name is None and cell.casefold() != _CASH:
                raise ConfigError(f"has {cell[:80]!r}, which the run does not trade. {symbols.advice_on(cell)}")
            units = _units(row[columns.units], decimal, cell)
        except ConfigError as error:
            raise ConfigError(f"data row {number:,} {error}") from None
        if name is None:
            cash.append(units)
        else:
            is_short = any(row[index].casefold() == "short" for index in side_columns)
            lots.setdefault(name, []).append(-abs(units) if is_short else units)
    taken = f"{headings[columns.units]!r} of each {headings[columns.symbol]!r}" if headings else "no headings"
    summary = ", ".join(filter(None, [table.description, taken]))
    return HoldingsFile({name: math.fsum(lot) for name, lot in lots.items()}, sum(cash) if cash else None, summary)


def _cells_of(table: RawTable) -> tuple[list[str], Rows]:
    """The headings, which are empty if there are none, and the data rows as text, at least as wide."""
    headings = table.headers[-1] if table.headers else []
    columns = table.columns
    if table.is_typed and not headings[0]:  # a frame's row numbers
        headings, columns = headings[1:], columns[1:]
    texts = [column.astype(object).where(column.notna(), "") for column in columns]
    rows = [[str(cell).strip() for cell in row] for row in zip(*texts)]
    if table.is_typed and all(map(str.isdigit, headings)):  # JSON rows, of which the first may be the headings
        headings = rows.pop(0) if rows and _columns_under(rows[0]) else []
    if filled_count(headings) < 2:  # a title
        headings = []
    if not headings:
        filled = [index for index, column in enumerate(zip(*rows)) if any(column)]
        rows = [[row[index] for index in filled] for row in rows]
    while headings and not headings[-1]:
        headings = headings[:-1]
    return headings, [row + [""] * (max(len(headings), 2) - len(row)) for row in rows]


def _is_a_note(row: list[str], columns: _Columns, symbols: _Symbols) -> bool:
    """Whether a row is a total or a line of prose, as brokers put under the holdings."""
    symbol, units = row[columns.symbol], row[columns.units]
    first_cell = next(filter(None, row), "")
    if symbols.is_at_the_start_of(symbol) or symbols.is_at_the_start_of(first_cell):
        return False
    if _TOTAL.fullmatch(symbol or first_cell):
        return True
    if looks_numeric(units):
        return False
    return not symbol or (" " in symbol and not any(map(looks_numeric, row)))


def _decimal_mark(table: RawTable, rows: Rows, columns: _Columns) -> str | None:
    """The decimal mark that the units show, or else the other numbers, or else the format. None if it is in doubt."""
    if table.is_typed:
        return "."
    units = [row[columns.units] for row in rows]
    others = [cell for row in rows for index, cell in enumerate(row) if index not in columns]
    for cells in units, others:
        marks = []
        for cell in cells:
            mark = proven_decimal_mark(number_digits(cell))
            if mark and math.isfinite(_number(cell, mark)):  # a date such as 14.03.2024 proves nothing
                marks.append(mark)
        if marks and (cells is units or len(set(marks)) == 1):
            return marks[0]
    return "." if table.separator in (None, ",") else None


def _units(cell: str, decimal: str | None, symbol: str) -> float:
    if is_missing(cell):
        raise ConfigError(f"has no number of units for {symbol!r}.")
    units = _number(cell, decimal or ".")
    if not abs(units) < 1e15 or "%" in cell:
        mark = f" with the decimal mark {decimal!r}" if decimal and re.search("[.,]", cell) else ""
        raise ConfigError(f"has {cell[:80]!r} for {symbol!r}, which is not a number of units{mark}.")
    if decimal is None and units != _number(cell, ","):
        raise ConfigError(
            f"has {cell!r} for {symbol!r}, whose mark could be a decimal mark or a thousands mark. "
            f"Write {re.sub('[.,]', '', cell)}, or add a 0 to the decimals."
        )
    return units


def _number(cell: str, decimal: str) -> float:
    """The number in a cell, or NaN."""
    numbers, _ = parse_numbers(pd.Series([cell], dtype=object), decimal)
    return float(numbers[0])
