"""Which column is which: by the user's word, then by heading, then by content. What stays in doubt is an error."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from ding_lite.config import ConfigError
from ding_lite.utils import printable
from dizoo.trading.prices.factors import FACTOR, RATIO, Trust
from dizoo.trading.prices.numbers import decimal_mark, looks_numeric, read_numbers, sample_of
from dizoo.trading.prices.tables import Table
from dizoo.trading.prices.times import looks_like_clock, looks_like_time, read_times
from dizoo.trading.prices.vocabulary import meanings, plain, split_symbol

PRICE_ROLES = ("open", "high", "low", "close", "adjusted", FACTOR, "volume")
_ROLES = ("time", "clock", "symbol", *PRICE_ROLES)
_SETTLE = "Name it in env.columns, as in dict(close='Heading'), or by its number from 0."


@dataclass(frozen=True)
class Layout:
    time: list[int]  # one column, a date and a clock, or a year, a month and a day
    symbol: int | None
    series: dict[str, dict[str, int]]  # for each symbol that has columns of its own, the column of each role
    extra: dict[str, int]
    summary: str
    trust: Trust  # in any column of factors


def find_layout(
    table: Table, given: Mapping[str, str | int], extra_columns: Sequence[str], decimal: str | None
) -> Layout:
    columns = _Columns(table, decimal)
    if unknown := set(given).difference(_ROLES):
        raise ConfigError(f"env.columns has {sorted(unknown)}, but its keys may be: {', '.join(_ROLES)}.")
    if clash := set(extra_columns).intersection(_ROLES):
        raise ConfigError(f"env.extra_columns has {sorted(clash)}, which are read anyway; use them in env.features.")
    chosen = {role: columns.take(columns.position(name, "env.columns")) for role, name in given.items()}
    extra = {str(name): columns.take(columns.position(name, "env.extra_columns")) for name in extra_columns}
    time = columns.time(chosen.pop("time", None), chosen.pop("clock", None))
    symbol = chosen.pop("symbol") if "symbol" in chosen else columns.symbol(time)
    series = columns.series(chosen)
    if symbol is not None and len(series) > 1:
        raise ConfigError(
            f"its symbols are in {table.label(symbol)}, but its close could be any of {list(series)}. {_SETTLE}"
        )
    first = next(iter(series.values()))
    close = table.label(first["adjusted"] if "adjusted" in first else first["close"]) + " and so on" * (len(series) > 1)
    summary = f"time from {' + '.join(map(table.label, time))}, close from {close}"
    unused = [name for name in columns.names if re.search("adj|qfq|hfq|复权", name, re.I)]
    if FACTOR in first and "adjusted" not in first:
        summary += f", adjustment factors from {table.label(first[FACTOR])}"
    elif unused and "adjusted" not in first and not given:
        summary += f", NOT adjusted by {unused[0]!r} (env.columns can name an adjusted close, or an adjustment)"
    if "open" not in first and (opens := [name for name in columns.names if meanings(name).get("open") == 0]):
        summary += f", NOT filling at {opens[0]!r}, which may be another series (env.columns can name the open)"
    trust = Trust.LOOSE_HEADING
    if FACTOR in given:
        trust = Trust.NAMED_BY_THE_USER
    elif FACTOR in first and meanings(columns.names[first[FACTOR]]).get(FACTOR) != 1:
        trust = Trust.SURE_HEADING
    return Layout(time, symbol, series, extra, summary, trust)


def find_series(
    table: Table, names: Sequence[str] | None, decimal: str | None
) -> tuple[list[int], int | None, dict[str, int]]:
    """Of outside series: the time's columns, any symbol's, and those `names` or else all that hold numbers."""
    columns = _Columns(table, decimal)
    named = {name: columns.take(columns.position(name, "its columns")) for name in names or ()}
    symbol = columns.symbol(time := columns.time(None, None))
    if not (named := named or {columns.names[index] or f"{table.stem} {index}": index for index in columns.numeric()}):
        raise ConfigError("it has no column of numbers beside its time.")
    return time, symbol, named


class _Columns:
    def __init__(self, table: Table, decimal: str | None) -> None:
        self._decimal = decimal
        self._table, self._samples = table, [sample_of(column, 60) for column in table.cells]
        self._free = [index for index, sample in enumerate(self._samples) if sample or table.cells[index].any()]
        rows = [row for row in table.headers if sum(map(bool, row)) > max(1, len(self._free) // 3)]
        priced = [sum(bool(meanings(cell).keys() & PRICE_ROLES or split_symbol(cell)) for cell in row) for row in rows]
        fields = max(
            range(len(rows)), key=lambda index: (priced[index], sum(map(bool, rows[index])), index), default=None
        )
        self.names = [""] * len(table.cells) if fields is None else rows[fields]
        others = [row for row in rows[max(0, (fields or 0) - 1) :] if row is not self.names]
        labelled = [row for row in others if "symbol" in meanings(row[0])]
        repeats = any(meanings(name) and self.names.count(name) > 1 for name in self.names[1:])
        self._owners = next(iter(labelled or (others if repeats or not table.kind else [])), None)

    def position(self, name: str | int, option: str) -> int:
        if isinstance(name, int) and 0 <= name < len(self.names):
            return name
        name = printable(name) if isinstance(name, str) else name
        matches = [index for index, own in enumerate(self.names) if own == name]
        matches = matches or [index for index, own in enumerate(self.names) if own.casefold() == str(name).casefold()]
        if len(matches) != 1:
            raise ConfigError(
                f"{option} has {name!r}, which is not one column of {self._listed(range(len(self.names)))}."
            )
        return matches[0]

    def take(self, index: int) -> int:
        self._free = [own for own in self._free if own != index]
        return index

    def time(self, date: int | None, clock: int | None) -> list[int]:
        names = [plain(name) for name in self.names]
        if date is None and {"year", "month", "day"} <= set(names) and not self._named("time"):
            self._time = [self.take(names.index(part)) for part in ("year", "month", "day")]
            return self._time
        if date is None:
            dated = [index for index in self._free if self._mostly(index, looks_like_time)]
            spelt = [index for index in dated if not self._mostly(index, looks_numeric)]
            # A number may be a volume or a price, so it counts as a time only under such a heading, or standing first.
            named = [index for index in dated if "time" in meanings(self.names[index])]
            first = [
                index
                for index in dated
                if index == next(own for own in self._free if self._mostly(own, looks_numeric) or own in dated)
            ]
            ranked = [index for index in named if index in spelt] or named or spelt or first
            if not ranked:
                raise ConfigError(
                    f"it has no column of times among {self._listed(self._free)}. Name it in env.columns, as time."
                )
            date = self.take(ranked[0])
            for index in spelt + named:
                self.take(index)
        if clock is None and not any(
            ":" in text and " 00:00:00" not in text and "T00:00:00" not in text for text in self._samples[date]
        ):
            clocks = [index for index in self._free if self._mostly(index, looks_like_clock)]
            clocks = [x for x in clocks if FACTOR not in meanings(self.names[x])]  # "1:10" is a ratio there
            clocks = [x for x in clocks if self.names[x] or x == date + 1 or not any(self.names)]  # not another date's
            clocks += [
                index
                for index in self._named("clock")
                if self._mostly(index, lambda text: text.isdigit() and len(text) < 7)
            ]
            clock = self.take(clocks[0]) if clocks else None
        self._time = [date] if clock is None else [date, clock]
        return self._time

    @property
    def _newest_first(self) -> bool:
        columns = [self._table.cells[index].iloc[:500] for index in self._time]
        try:
            times = read_times(columns, None)[0].dropna()
        except ConfigError:  # day and month are in doubt, and either order of them runs the same way
            times = read_times(columns, True)[0].dropna()
        return bool(len(times)) and times.iloc[0] > times.iloc[-1]

    def symbol(self, time: list[int]) -> int | None:
        """Under its heading; or, where times repeat, the first column of words."""
        head = [self._table.cells[index].iloc[:100_000].astype(str) for index in time]
        times_repeat = len(set(zip(*head))) < 0.9 * len(head[0])
        named = [
            index
            for index in self._named("symbol")
            if times_repeat or len(set(self._samples[index])) <= 1 + len(self._samples[index]) // 10
        ]
        worded = [index for index in self._free if self._samples[index] and not self._mostly(index, looks_numeric)]
        sure = [index for index in named if meanings(self.names[index])["symbol"] == 0]
        ranked = sure or ((named or worded) if times_repeat else [])
        return self.take(ranked[0]) if ranked else None

    def numeric(self) -> list[int]:
        return [index for index in self._free if self._mostly(index, looks_numeric)]

    def series(self, chosen: dict[str, int]) -> dict[str, dict[str, int]]:
        stem, numeric = self._table.stem, self.numeric()
        if chosen.keys() & {"close", "adjusted"}:
            # The user's close may be another series than the file's open, high and low, which then do not go with it.
            index = chosen.get("close", chosen.get("adjusted", 0))
            if pair := split_symbol(self.names[index]):
                kin = {
                    own[1]: other
                    for other in self._free
                    if (own := split_symbol(self.names[other])) and own[0] == pair[0]
                }
                return {
                    stem: {role: other for role, other in kin.items() if role not in ("close", "adjusted")} | chosen
                }
            usual = meanings(self.names[index]).keys() & {"close", "adjusted"} and not self._owners
            return {
                stem: (self._roles(self._free, ("open", "high", "low", FACTOR, "volume")) if usual else {}) | chosen
            }
        if self._owners:
            groups: dict[str, list[int]] = {}
            owner = ""
            for index in self._free:  # a merged cell names its first column only
                groups.setdefault(owner := self._owners[index] or owner, []).append(index)
            found = {owner or stem: self._roles(group, PRICE_ROLES) for owner, group in groups.items()}
        else:
            found = {stem: self._roles(self._free, PRICE_ROLES) | chosen}
        if not any(roles.keys() & {"close", "adjusted"} for roles in found.values()):
            labelled, found = found.get(stem, {}), {}
            for index in numeric:
                if pair := split_symbol(self.names[index]):
                    found.setdefault(pair[0], {})[pair[1]] = index
            if not any(roles.keys() & {"close", "adjusted"} for roles in found.values()):
                return self._by_content([index for index in numeric if index not in labelled.values()], labelled)
        return {owner: roles for owner, roles in found.items() if roles.keys() & {"close", "adjusted"}}

    def _roles(self, indices: list[int], roles: Sequence[str]) -> dict[str, int]:
        found = {}
        for role in roles:
            if role == FACTOR:
                if factors := self._named(role, [index for index in indices if self._holds_factors(index)]):
                    found[role] = factors[0]
                continue
            if role == "volume":  # MetaTrader's is all zeros for currencies, beside a count of ticks
                used = [index for index in indices if any(text.strip("0.") for text in self._samples[index])]
                indices = used if self._named(role, used) else indices
            matches = [index for index in self._named(role, indices) if self._samples[index] or role == "close"]
            if len(matches) > 1 and role in ("close", "adjusted"):
                raise ConfigError(f"its close could be any of {self._listed(matches)}. {_SETTLE}")
            if matches and (len(matches) == 1 or role == "volume"):
                found[role] = matches[0]
        # A lone "C" or "V" among other tickers is a symbol, not a close or a volume.
        initials = [index for index in found.values() if len(self.names[index]) == 1]
        return {role: index for role, index in found.items() if index not in initials or len(initials) > 3}

    def _holds_factors(self, index: int) -> bool:
        """Such a column may be empty but for one row, and one headed "split" may hold "train" and "test"."""
        if FACTOR not in meanings(self.names[index]):
            return False
        cells = sample_of(self._table.cells[index].drop_duplicates(), 60)
        return any(looks_numeric(text) or RATIO.fullmatch(text) for text in cells)

    def _by_content(self, numeric: list[int], labelled: dict[str, int]) -> dict[str, dict[str, int]]:
        """With no close by name: one column of numbers, an open-high-low-close block, or a column for each symbol."""
        counter = [index for index in numeric if self.names[index] in ("", "Unnamed: 0") and self._counts_rows(index)]
        numeric, stem = [index for index in numeric if index not in counter], self._table.stem
        if len(numeric) == 1 and not labelled.keys() & {"open", "high", "low"}:
            return {self.names[numeric[0]] or stem: labelled | {"close": numeric[0]}}
        # Under unknown headings, a bar's four prices may stand anywhere among the numbers.
        starts = range(min(len(numeric) - 3, 12 if any(self.names) else 1))
        bar = next(filter(None, (self._bar_in(numeric[start:]) for start in starts)), None)
        if bar and not any(self.names[index] for index in numeric):
            return {stem: bar}
        names = [self.names[index] for index in numeric]
        if (
            bar
            or labelled.keys() & {"open", "high", "low"}
            or not names
            or not all(names)
            or len(set(names)) < len(names)
        ):
            raise ConfigError(f"its close cannot be told among {self._listed(numeric or self._free)}. {_SETTLE}")
        return {name: {"close": index} for name, index in zip(names, numeric)}

    def _bar_in(self, numeric: list[int]) -> dict[str, int] | None:
        """High and low bound the other two, and of those the open lies nearer the neighbouring bar's close."""
        columns = [self._table.cells[index].iloc[:500] for index in numeric[:5]]
        mark = self._decimal or decimal_mark([("close", column) for column in columns[:4]], self._table.commas_separate)
        values = np.array([read_numbers(column, mark, "", column.isna() & False) for column in columns])
        values = values[:, (values[:4] > 0).all(0)]
        for first, high, low, second in permutations(range(4)) if values.size else ():
            inner = values[[first, second]]
            if first < second and ((inner <= values[high]) & (inner >= values[low])).mean() > 0.97:
                break
        else:
            return None
        order = np.sign(inner[0] - inner[1])
        crossings = np.count_nonzero(order[1:] * order[:-1] <= 0)
        if np.median(values[high] / values[low]) > 2 or (len(order) >= 20 and crossings < len(order) / 20):
            return None  # four assets at different levels, not one asset's bars
        if (
            len(values) > 4
            and np.nanstd(np.log(np.abs(values[4]) + 1e-12) - np.log(values[second])) < 0.1
            and len(numeric) == 6
        ):
            return None  # a fifth price, probably an adjusted close
        onward, backward = np.abs(inner[0, 1:] - inner[1, :-1]).sum(), np.abs(inner[1, 1:] - inner[0, :-1]).sum()
        if self._newest_first:
            onward, backward = backward, onward
        if backward < 0.5 * onward:  # the bars join up only if the usual order, open before close, is reversed
            first, second = second, first
        roles = {"open": first, "high": high, "low": low, "close": second} | ({"volume": 4} if len(numeric) > 4 else {})
        return {role: numeric[index] for role, index in roles.items()}

    def _counts_rows(self, index: int) -> bool:
        head = [str(cell) for cell in self._table.cells[index].iloc[:20]]
        return all(map(str.isdigit, head)) and len(head) > 1 and set(np.abs(np.diff(list(map(int, head))))) == {1}

    def _named(self, role: str, indices: list[int] | None = None) -> list[int]:
        """The free columns with the surest heading for `role`."""
        tiers = {index: meanings(self.names[index]).get(role) for index in (self._free if indices is None else indices)}
        surest = min((tier for tier in tiers.values() if tier is not None), default=None)
        return [index for index, tier in tiers.items() if tier is not None and tier == surest]

    def _mostly(self, index: int, test: Callable[[str], bool]) -> bool:
        return sum(map(test, self._samples[index])) > len(self._samples[index]) / 2

    def _listed(self, indices: Sequence[int]) -> str:
        return ", ".join(f"{index} {self.names[index]!r}".removesuffix(" ''") for index in list(indices)[:30])
