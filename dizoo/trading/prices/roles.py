"""Finds which columns of a price table hold the time, symbol, open, high, low, close and volume: their roles.

`env.columns` decides first, then the headings, then the content. What stays in doubt is an error.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ding_lite.config import ConfigError
from ding_lite.data import looks_numeric, parse_numbers
from ding_lite.utils import printable
from dizoo.trading.prices.factors import FACTOR, RATIO, Trust
from dizoo.trading.prices.numbers import decimal_mark, sample_of
from dizoo.trading.prices.tables import PriceTable, filled_count
from dizoo.trading.prices.times import looks_like_clock, looks_like_time, read_times
from dizoo.trading.prices.vocabulary import meanings, plain, split_symbol

PRICE_ROLES = ("open", "high", "low", "close", "adjusted", FACTOR, "volume")
_ROLES = ("time", "clock", "symbol", *PRICE_ROLES)
_CLOSES = frozenset({"close", "adjusted"})
_SETTLE = "Name it in env.columns, as in dict(close='Heading'), or by its number from 0."

Roles = dict[str, int]
"""For one symbol, the column index of each role, such as "close"."""


@dataclass(frozen=True)
class PriceColumns:
    """The indices of a price table's time, symbol, price and extra columns."""

    time: list[int]  # one column, a date and a clock, or a year, a month and a day
    symbol: int | None
    series: dict[str, Roles]  # by symbol; a table with a `symbol` column has one entry
    extra: dict[str, int]  # `env.extra_columns`
    summary: str
    trust: Trust  # in any column of factors


class SeriesColumns(NamedTuple):
    """The indices of the time, symbol and value columns in a table of `env.series`."""

    time: list[int]
    symbol: int | None
    values: dict[str, int]  # by the series' name


def closing_column(roles: Roles) -> int:
    """The column that is traded as the close: the adjusted close, if there is one."""
    return roles["adjusted"] if "adjusted" in roles else roles["close"]


def find_price_columns(
    table: PriceTable, named: Mapping[str, str | int], extra_columns: Sequence[str], decimal: str | None
) -> PriceColumns:
    """Find the time, symbol, price and extra columns of a price table. `named` is `env.columns`."""
    if unknown := set(named).difference(_ROLES):
        raise ConfigError(f"env.columns has {sorted(unknown)}, but its keys may be: {', '.join(_ROLES)}.")
    if clash := set(extra_columns).intersection(_ROLES):
        raise ConfigError(f"env.extra_columns has {sorted(clash)}, which are read anyway; use them in env.features.")
    finder = _ColumnFinder(table, decimal)
    chosen = {role: finder.take_named(name, "env.columns") for role, name in named.items()}
    extra = {str(name): finder.take_named(name, "env.extra_columns") for name in extra_columns}
    time = finder.take_time(chosen.pop("time", None), chosen.pop("clock", None))
    symbol = chosen.pop("symbol") if "symbol" in chosen else finder.take_symbol()
    series = finder.series(chosen)
    if symbol is not None and len(series) > 1:
        raise ConfigError(
            f"its symbols are in {table.label(symbol)}, but its close could be any of {list(series)}. {_SETTLE}"
        )
    first = next(iter(series.values()))
    summary = f"time from {' + '.join(map(table.label, time))}, close from {table.label(closing_column(first))}"
    if len(series) > 1:
        summary += " and so on"
    adjustments = [heading for heading in finder.headings if re.search("adj|qfq|hfq|复权", heading, re.IGNORECASE)]
    if FACTOR in first and "adjusted" not in first:
        summary += f", adjustment factors from {table.label(first[FACTOR])}"
    elif adjustments and "adjusted" not in first and not named:
        summary += f", NOT adjusted by {adjustments[0]!r} (env.columns can name an adjusted close, or an adjustment)"
    opens = [heading for heading in finder.headings if meanings(heading).get("open") == 0]
    if opens and "open" not in first:
        summary += f", NOT filling at {opens[0]!r}, which may be another series (env.columns can name the open)"
    trust = Trust.LOOSE_HEADING
    if FACTOR in named:
        trust = Trust.NAMED_BY_THE_USER
    elif FACTOR in first and meanings(finder.headings[first[FACTOR]]).get(FACTOR) != 1:
        trust = Trust.SURE_HEADING
    return PriceColumns(time, symbol, series, extra, summary, trust)


def find_series_columns(table: PriceTable, names: Sequence[str] | None, decimal: str | None) -> SeriesColumns:
    """Find the time, symbol and value columns in a table of `env.series`.

    The values are the columns `names`, or else all that hold numbers.
    """
    finder = _ColumnFinder(table, decimal)
    values = {name: finder.take_named(name, "its columns") for name in names or ()}
    time = finder.take_time(None, None)
    symbol = finder.take_symbol()
    if not values:
        values = {finder.headings[index] or f"{table.stem} {index}": index for index in finder.numeric()}
    if not values:
        raise ConfigError("it has no column of numbers beside its time.")
    return SeriesColumns(time, symbol, values)


def _has_a_close(roles: Mapping[str, int]) -> bool:
    return not _CLOSES.isdisjoint(roles)


def _is_price_heading(heading: str) -> bool:
    return bool(meanings(heading).keys() & PRICE_ROLES or split_symbol(heading))


class _ColumnFinder:
    """Assigns roles, such as time or close, to a table's columns. A column is free until it is taken for a role."""

    def __init__(self, table: PriceTable, decimal: str | None) -> None:
        self._table = table
        self._decimal = decimal
        self._samples = [sample_of(column, 60) for column in table.cells]
        self._free = [index for index, sample in enumerate(self._samples) if sample or table.cells[index].any()]
        self._time: list[int] = []
        self.headings = [""] * len(table.cells)
        self._symbol_row: list[str] | None = None  # a header row that names the symbol of each column
        rows = [row for row in table.headers if filled_count(row) > max(1, len(self._free) // 3)]  # not titles
        if not rows:
            return
        ranks = [(sum(map(_is_price_heading, row)), filled_count(row), index) for index, row in enumerate(rows)]
        *_, best = max(ranks)
        self.headings = rows[best]
        others = [row for row in rows[max(0, best - 1) :] if row is not self.headings]
        labelled = [row for row in others if "symbol" in meanings(row[0])]
        roles_repeat = any(meanings(heading) and self.headings.count(heading) > 1 for heading in self.headings[1:])
        is_a_dataframe = not table.description
        if labelled:
            self._symbol_row = labelled[0]
        elif others and (roles_repeat or is_a_dataframe):
            self._symbol_row = others[0]

    def take_named(self, name: str | int, option: str) -> int:
        """The column that the user names in `option`, by its heading in any case or by its number."""
        if isinstance(name, int) and 0 <= name < len(self.headings):
            return self._take(name)
        if isinstance(name, str):
            name = printable(name)
        matches = [index for index, heading in enumerate(self.headings) if heading == name]
        if not matches:
            folded = str(name).casefold()
            matches = [index for index, heading in enumerate(self.headings) if heading.casefold() == folded]
        if len(matches) != 1:
            raise ConfigError(
                f"{option} has {name!r}, which is not one column of {self._listed(range(len(self.headings)))}."
            )
        return self._take(matches[0])

    def take_time(self, date: int | None, clock: int | None) -> list[int]:
        """Take the time's columns, and return their indices. `date` and `clock` are any that the user has named."""
        words = [plain(heading) for heading in self.headings]
        if date is None and {"year", "month", "day"} <= set(words) and not self._headed("time"):
            self._time = [self._take(words.index(part)) for part in ("year", "month", "day")]
            return self._time
        if date is None:
            date = self._take_date()
        if clock is None:
            clock = self._take_clock(date)
        self._time = [date] if clock is None else [date, clock]
        return self._time

    def take_symbol(self) -> int | None:
        """Take the column of symbols, and return its index or None.

        It is a column with a heading such as "ticker", or, where times repeat, the first column of words.
        """
        times = [self._table.cells[index].iloc[:100_000].astype(str) for index in self._time]
        times_repeat = len(set(zip(*times))) < 0.9 * len(times[0])
        headed = [index for index in self._headed("symbol") if times_repeat or self._has_few_values(index)]
        candidates = [index for index in headed if meanings(self.headings[index])["symbol"] == 0]
        if times_repeat:
            candidates += headed
            numeric = self.numeric()
            candidates += [index for index in self._free if self._samples[index] and index not in numeric]
        return self._take(candidates[0]) if candidates else None

    def numeric(self) -> list[int]:
        """The free columns that hold numbers."""
        return [index for index in self._free if self._mostly(index, looks_numeric)]

    def series(self, chosen: Roles) -> dict[str, Roles]:
        """The price columns of each symbol. `chosen` has those that the user has named."""
        stem = self._table.stem
        if _has_a_close(chosen):
            return {stem: self._going_with(chosen["close"] if "close" in chosen else chosen["adjusted"]) | chosen}
        if self._symbol_row:
            by_heading = self._by_symbol_row(self._symbol_row)
        else:
            by_heading = {stem: self._roles(self._free, PRICE_ROLES) | chosen}
        for found in (by_heading, self._by_symbol_in_heading()):
            with_closes = {symbol: roles for symbol, roles in found.items() if _has_a_close(roles)}
            if with_closes:
                return with_closes
        return self._by_content(by_heading.get(stem, {}))

    def _take(self, index: int) -> int:
        if index in self._free:
            self._free.remove(index)
        return index

    def _take_date(self) -> int:
        """Take the column of dates, and return its index.

        A number may be a volume or a price, so it counts as a time only under a time's heading, or standing first.
        """
        numeric = self.numeric()
        dated = [index for index in self._free if self._mostly(index, looks_like_time)]
        spelt = [index for index in dated if index not in numeric]
        headed = [index for index in dated if "time" in meanings(self.headings[index])]
        candidates = [index for index in headed if index in spelt] + headed + spelt
        if dated and dated[0] == min(numeric + dated):
            candidates.append(dated[0])
        if not candidates:
            raise ConfigError(
                f"it has no column of times among {self._listed(self._free)}. Name it in env.columns, as time."
            )
        for index in spelt + headed:  # further dates are neither prices nor symbols
            self._take(index)
        return self._take(candidates[0])

    def _take_clock(self, date: int) -> int | None:
        """Take the column with the time of day, and return its index. None if it is absent or the dates have one."""
        if any(":" in text and not re.search("[ T]00:00:00", text) for text in self._samples[date]):
            return None
        for index in self._free:
            is_ratio = FACTOR in meanings(self.headings[index])  # such as "1:10"
            is_of_another_date = not self.headings[index] and index != date + 1 and any(self.headings)
            if self._mostly(index, looks_like_clock) and not is_ratio and not is_of_another_date:
                return self._take(index)
        for index in self._headed("clock"):
            if self._mostly(index, lambda text: text.isdigit() and len(text) < 7):  # such as 93000
                return self._take(index)
        return None

    def _is_newest_first(self) -> bool:
        columns = [self._table.cells[index].iloc[:500] for index in self._time]
        try:
            times = read_times(columns, None).values.dropna()
        except ConfigError:  # day and month are in doubt, and either order of them runs the same way
            times = read_times(columns, True).values.dropna()
        return len(times) > 0 and times.iloc[0] > times.iloc[-1]

    def _going_with(self, close: int) -> Roles:
        """The open, high, low and other columns that belong with the `close` column that the user has named.

        The table's other price columns may be of another series.
        """
        if prefixed := split_symbol(self.headings[close]):
            roles = {}
            for index in self._free:
                other = split_symbol(self.headings[index])
                if other and other[0] == prefixed[0] and other[1] not in _CLOSES:
                    roles[other[1]] = index
            return roles
        if _has_a_close(meanings(self.headings[close])) and not self._symbol_row:
            return self._roles(self._free, ("open", "high", "low", FACTOR, "volume"))
        return {}

    def _by_symbol_row(self, symbol_row: list[str]) -> dict[str, Roles]:
        groups: dict[str, list[int]] = {}
        symbol = self._table.stem
        for index in self._free:
            symbol = symbol_row[index] or symbol  # a merged cell names its first column only
            groups.setdefault(symbol, []).append(index)
        return {symbol: self._roles(group, PRICE_ROLES) for symbol, group in groups.items()}

    def _by_symbol_in_heading(self) -> dict[str, Roles]:
        """The price columns of each symbol, from headings such as "AAPL.Close"."""
        found: dict[str, Roles] = {}
        for index in self.numeric():
            if symbol_and_role := split_symbol(self.headings[index]):
                symbol, role = symbol_and_role
                found.setdefault(symbol, {})[role] = index
        return found

    def _roles(self, indices: list[int], roles: Sequence[str]) -> Roles:
        """Among `indices`, the column whose heading means each of `roles`."""
        found = {}
        for role in roles:
            if role == FACTOR:
                matches = self._headed(role, filter(self._holds_factors, indices))
            elif role == "volume":  # MetaTrader's is all zeros for currencies, beside a count of ticks
                nonzero = [index for index in indices if any(text.strip("0.") for text in self._samples[index])]
                matches = self._headed(role, nonzero) or self._headed(role, indices)
            else:
                matches = self._headed(role, indices)
            if role not in ("close", FACTOR):
                matches = [index for index in matches if self._samples[index]]
            if len(matches) > 1 and role in _CLOSES:
                raise ConfigError(f"its close could be any of {self._listed(matches)}. {_SETTLE}")
            if len(matches) == 1 or (matches and role in (FACTOR, "volume")):
                found[role] = matches[0]
        # A lone "C" or "V" among other tickers is a symbol, not a close or a volume.
        initials = [index for index in found.values() if len(self.headings[index]) == 1]
        return {role: index for role, index in found.items() if index not in initials or len(initials) > 3}

    def _holds_factors(self, index: int) -> bool:
        """Whether a column has the heading of adjustment factors, and some cell with a number or a ratio.

        A column of factors may be empty but for one row, and a column headed "split" may hold "train" and "test".
        """
        if FACTOR not in meanings(self.headings[index]):
            return False
        cells = sample_of(self._table.cells[index].drop_duplicates(), 60)
        return any(looks_numeric(text) or RATIO.fullmatch(text) for text in cells)

    def _by_content(self, known: Roles) -> dict[str, Roles]:
        """The price columns of each symbol, judged from the numbers, for a table in which no heading names a close.

        The table may have one column of numbers, an open-high-low-close block, or a column for each symbol.

        `known` has the other roles that headings show.
        """
        numeric = [index for index in self.numeric() if index not in known.values() and not self._counts_rows(index)]
        headings = [self.headings[index] for index in numeric]
        has_part_of_a_bar = bool(known.keys() & {"open", "high", "low"})
        if len(numeric) == 1 and not has_part_of_a_bar:
            return {headings[0] or self._table.stem: known | {"close": numeric[0]}}
        # Under unknown headings, a bar's four prices may stand anywhere among the numbers.
        starts = range(min(len(numeric) - 3, 12 if any(self.headings) else 1))
        bar = next(filter(None, (self._bar_in(numeric[start:]) for start in starts)), None)
        if bar and not any(headings):
            return {self._table.stem: bar}
        could_be_symbols = len(headings) > 0 and all(headings) and len(set(headings)) == len(headings)
        if bar or has_part_of_a_bar or not could_be_symbols:
            raise ConfigError(f"its close cannot be told among {self._listed(numeric or self._free)}. {_SETTLE}")
        return {heading: {"close": index} for heading, index in zip(headings, numeric)}

    def _bar_in(self, numeric: list[int]) -> Roles | None:
        """The roles of the first four columns, if they are one asset's bars. A fifth column is the volume.

        High and low bound the other two, and of those the open lies nearer the previous bar's close.
        """
        columns = [self._table.cells[index].iloc[:500] for index in numeric[:5]]
        prices = [("close", column) for column in columns[:4]]
        mark = self._decimal or decimal_mark(prices, self._table.has_decimal_points)
        values = np.array([parse_numbers(column, mark)[0] for column in columns])
        values = values[:, (values[:4] > 0).all(0)]
        places = _places_in_a_bar(values)
        if places is None:
            return None
        first, high, low, second = places
        order = np.sign(values[first] - values[second])
        crossings = np.count_nonzero(order[1:] * order[:-1] <= 0)
        if np.median(values[high] / values[low]) > 2 or (len(order) >= 20 and crossings < len(order) / 20):
            return None  # four assets at different levels, not one asset's bars
        if len(numeric) == 6 and np.nanstd(np.log(np.abs(values[4]) + 1e-12) - np.log(values[second])) < 0.1:
            return None  # a fifth price, probably an adjusted close
        gaps_if_open_first = np.abs(values[first, 1:] - values[second, :-1]).sum()
        gaps_if_close_first = np.abs(values[second, 1:] - values[first, :-1]).sum()
        if self._is_newest_first():
            gaps_if_open_first, gaps_if_close_first = gaps_if_close_first, gaps_if_open_first
        if gaps_if_close_first < 0.5 * gaps_if_open_first:
            first, second = second, first
        roles = {"open": numeric[first], "high": numeric[high], "low": numeric[low], "close": numeric[second]}
        if len(numeric) > 4:
            roles["volume"] = numeric[4]
        return roles

    def _counts_rows(self, index: int) -> bool:
        """Whether the column is an index with no heading, as `to_csv` writes it."""
        if self.headings[index] not in ("", "Unnamed: 0"):
            return False
        head = [str(cell) for cell in self._table.cells[index].iloc[:20]]
        return all(map(str.isdigit, head)) and len(head) > 1 and set(np.abs(np.diff(list(map(int, head))))) == {1}

    def _headed(self, role: str, indices: Iterable[int] | None = None) -> list[int]:
        """The columns with the surest heading for `role`, among `indices` or else the free ones."""
        tiers = {}
        for index in self._free if indices is None else indices:
            tier = meanings(self.headings[index]).get(role)
            if tier is not None:
                tiers[index] = tier
        return [index for index, tier in tiers.items() if tier == min(tiers.values())]

    def _has_few_values(self, index: int) -> bool:
        return len(set(self._samples[index])) <= 1 + len(self._samples[index]) // 10

    def _mostly(self, index: int, test: Callable[[str], bool]) -> bool:
        return sum(map(test, self._samples[index])) > len(self._samples[index]) / 2

    def _listed(self, indices: Sequence[int]) -> str:
        return ", ".join(f"{index} {self.headings[index]!r}".removesuffix(" ''") for index in indices[:30])


def _places_in_a_bar(values: np.ndarray) -> tuple[int, int, int, int] | None:
    """Which of the first four rows of `values` are an inner price, the high, the low and the other inner price."""
    if not values.size:
        return None
    for first, high, low, second in permutations(range(4)):
        inner = values[[first, second]]
        if first < second and ((inner <= values[high]) & (inner >= values[low])).mean() > 0.97:
            return first, high, low, second
    return None
