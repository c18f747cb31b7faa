"""A market of many symbols whose bars need not share their times, aligned on one calendar of all those times."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ding_lite.config import ConfigError
from dizoo.trading.market import Market, Period

_HALTED = 5  # bars or days; a symbol that ends no earlier than this before the data does is late, not delisted


@dataclass(frozen=True, kw_only=True)
class Universe(Market):
    """A market of symbols that list, halt and delist at different times. A position is a share of the whole equity.

    `time`, `close` and `fill` are on one calendar, and where a symbol has no bar, its prices stand still. `lines` has
    the symbols' real bars end to end, as if they were one asset's.
    """

    lines: Market = field(repr=False)
    row: np.ndarray = field(repr=False)  # (bars, assets): the symbol's latest bar in `lines`, or its first
    ready: np.ndarray = field(repr=False)  # (assets,): its first bar in `lines` with all the features
    held_out: np.ndarray = field(repr=False)  # (assets,): whether it is only for the test

    @classmethod
    def of(cls, markets: list[Market], held_out: list[str]) -> Self:
        """Join markets of one symbol each. The symbols in `held_out` are for the test alone."""
        names = [market.names[0] for market in markets]
        starts = np.cumsum([0, *(len(market.time) for market in markets[:-1])])
        lines = Market(
            names=[],
            time=np.concatenate([market.time for market in markets]),
            close=np.concatenate([market.close for market in markets]),
            fill=np.concatenate([market.fill for market in markets]),
            features=np.concatenate([market.features for market in markets]),
            first=0,
            summary="",
            feature_names=markets[0].feature_names,
            joins=tuple(starts[1:].tolist()),
        )
        time = np.unique(lines.time)
        row = starts + np.stack([(market.time.searchsorted(time, "right") - 1).clip(min=0) for market in markets], 1)
        ready = starts + [market.first for market in markets]
        close = lines.close[row, 0]
        return cls(
            names=names,
            time=time,
            close=close,
            fill=np.where(lines.time[row] == time[:, None], lines.fill[row, 0], close),
            features=lines.features,
            first=int(time.searchsorted(lines.time[ready].min())),
            summary="",
            lines=lines,
            row=row,
            ready=ready,
            held_out=np.isin(names, held_out),
        )

    @property
    def unit(self) -> float:
        return 1.0

    @cached_property
    def has_bar(self) -> np.ndarray:
        """(bars, assets): whether the symbol has a real bar at that time."""
        return np.asarray(self.lines.time[self.row] == self.time[:, None])

    @cached_property
    def gone(self) -> np.ndarray:
        """(assets,): the bar after a delisted symbol's last. For the others it is past the end."""
        last = self.lines.time[self.row[-1]]
        after = self.time.searchsorted(last) + 1
        is_gone = (after + _HALTED < len(self.time)) & (self.time[-1] - last > np.timedelta64(_HALTED, "D"))
        return np.where(is_gone, after, len(self.time))

    def listed(self, bars: slice) -> np.ndarray:
        """(bars, assets): whether the symbol has all its features by then, and is not yet delisted."""
        return np.asarray((self.row[bars] >= self.ready) & (np.arange(len(self.time))[bars, None] < self.gone))

    def even_split(self, bars: slice) -> np.ndarray:
        listed = self.listed(bars)
        return np.asarray(listed / listed.sum(1, keepdims=True).clip(min=1))

    def possible(self, bar: int, wanted: list[float], moves: list[bool]) -> tuple[list[float], list[bool]]:
        """The `wanted` positions and their `moves`, changed for the symbols that cannot be traded in this bar.

        A halted symbol is not traded, and a delisted symbol is sold at its last price.
        """
        gone = self.gone <= bar
        return np.where(gone, 0.0, wanted).tolist(), (gone | (self.has_bar[bar] & moves)).tolist()

    def halted(self, bar: int) -> list[int]:
        return np.flatnonzero(~self.has_bar[bar]).tolist()

    def part(self, split: str) -> Self:
        if not self.held_out.any():
            return self
        kept = np.flatnonzero(self.held_out == (split == "test"))
        return replace(
            self,
            names=[self.names[index] for index in kept],
            close=self.close[:, kept],
            fill=self.fill[:, kept],
            row=self.row[:, kept],
            ready=self.ready[kept],
            held_out=self.held_out[kept],
        )

    def with_one_more_bar(self) -> Self:
        """The universe with a bar added after each symbol's last, in which nothing moves."""
        ends = self.row[-1]
        picked = np.insert(np.arange(len(self.lines.time)), ends + 1, ends)  # each symbol's last bar twice
        is_added = np.append(False, picked[1:] == picked[:-1])
        close = self.lines.close[picked]
        lines = replace(
            self.lines,
            time=self.lines.time[picked] + is_added,
            close=close,
            fill=np.where(is_added[:, None], close, self.lines.fill[picked]),
            features=self.lines.features[picked],
            joins=tuple(bar + count for count, bar in enumerate(self.lines.joins, 1)),
        )
        added_before = np.arange(len(ends))  # for each symbol, the bars added earlier in `lines`
        return replace(
            self,
            time=np.append(self.time, self.time[-1] + 1),
            close=np.vstack([self.close, self.close[-1:]]),
            fill=np.vstack([self.fill, self.close[-1:]]),
            features=lines.features,
            lines=lines,
            row=np.vstack([self.row, ends + 1]) + added_before,
            ready=self.ready + added_before,
        )

    def spans(self, period: Period) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The symbols that can trade in a period, and for each the first and last of its bars in `lines`."""
        first, last = np.maximum(self.row[period[0]], self.ready), self.row[period[1]]
        symbols = np.flatnonzero(last > first)
        if not len(symbols):
            raise ConfigError(
                f"None of {', '.join(self.names[:9])} has bars to trade from {self.label(period[0])} to "
                f"{self.label(period[1])}. Change env.test_symbols, env.validation_start or env.test_start."
            )
        return symbols, first[symbols], last[symbols]
