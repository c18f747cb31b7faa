"""Many symbols, each on its own bars, beside one calendar of all their times."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ding_lite.config import ConfigError
from dizoo.trading.market import Market, Period

_HALTED = 5  # bars or days; a symbol that ends no earlier than this before the data does is late, not delisted


@dataclass(frozen=True, kw_only=True)
class Universe(Market):
    """`lines` is all the symbols' own bars end to end, as one asset. Where a symbol has no bar, its prices stand still.

    A position is a share of the whole equity.
    """

    lines: Market = field(repr=False)
    row: np.ndarray = field(repr=False)  # (bars, assets): the symbol's latest bar in `lines`, or its first
    ready: np.ndarray = field(repr=False)  # (assets,): its first bar in `lines` with all the features
    held_out: np.ndarray = field(repr=False)  # (assets,): whether it is only for the test

    @classmethod
    def of(cls, each: list[Market], held_out: list[str], **notes: Any) -> Self:
        names, time = [own.names[0] for own in each], np.unique(np.concatenate([own.time for own in each]))
        keys = ("time", "close", "fill", "features")
        joined: Any = {key: np.concatenate([getattr(own, key) for own in each]) for key in keys}
        starts = np.cumsum([0, *(len(own.time) for own in each[:-1])])
        lines = Market([], first=0, summary="", joins=tuple(starts[1:].tolist()), **joined)
        row = starts + np.stack([(own.time.searchsorted(time, "right") - 1).clip(min=0) for own in each], 1)
        close, ready = lines.close[row, 0], starts + [own.first for own in each]
        fill = np.where(lines.time[row] == time[:, None], lines.fill[row, 0], close)
        first = int(time.searchsorted(lines.time[ready].min()))
        parts = dict(lines=lines, row=row, ready=ready, held_out=np.isin(names, held_out))
        return cls(names, time, close, fill, lines.features, first, **notes, **parts)

    @property
    def unit(self) -> float:
        return 1.0

    @cached_property
    def has_bar(self) -> np.ndarray:
        return np.asarray(self.lines.time[self.row] == self.time[:, None])

    @cached_property
    def gone(self) -> np.ndarray:
        """(assets,): the bar after a delisted symbol's last. For the others it is past the end."""
        after = self.time.searchsorted(last := self.lines.time[self.row[-1]]) + 1
        is_gone = (after + _HALTED < len(self.time)) & (self.time[-1] - last > np.timedelta64(_HALTED, "D"))
        return np.where(is_gone, after, len(self.time))

    def listed(self, bars: slice) -> np.ndarray:
        return np.asarray((self.row[bars] >= self.ready) & (np.arange(len(self.time))[bars, None] < self.gone))

    def even_split(self, bars: slice) -> np.ndarray:
        listed = self.listed(bars)
        return np.asarray(listed / listed.sum(1, keepdims=True).clip(min=1))

    def possible(self, bar: int, wanted: list[float], moves: list[bool]) -> tuple[list[float], list[bool]]:
        """A halted symbol cannot be traded, and a delisted one is sold at its last price."""
        gone = self.gone <= bar
        return np.where(gone, 0.0, wanted).tolist(), (gone | (self.has_bar[bar] & moves)).tolist()

    def halted(self, bar: int) -> list[int]:
        return np.flatnonzero(~self.has_bar[bar]).tolist()

    def part(self, split: str) -> Self:
        if not self.held_out.any():
            return self
        kept = np.flatnonzero(self.held_out == (split == "test"))
        arrays: Any = {key: getattr(self, key)[..., kept] for key in ("close", "fill", "row", "ready", "held_out")}
        return replace(self, names=[self.names[index] for index in kept], **arrays)

    def with_one_more_bar(self) -> Self:
        """For each symbol, after its own last."""
        lines, ends = self.lines, self.row[-1]
        picked = np.insert(np.arange(len(lines.time)), ends + 1, ends)
        is_new, earlier = np.append(False, picked[1:] == picked[:-1]), np.arange(len(ends))
        close, features = lines.close[picked], lines.features[picked]
        fill = np.where(is_new[:, None], close, lines.fill[picked])
        lines = replace(lines, time=lines.time[picked] + is_new, close=close, fill=fill, features=features)
        lines = replace(lines, joins=tuple(bar + count for count, bar in enumerate(lines.joins, 1)))
        row, time = np.vstack([self.row, ends + 1]) + earlier, np.append(self.time, self.time[-1] + 1)
        prices: Any = {key: np.vstack([getattr(self, key), self.close[-1:]]) for key in ("close", "fill")}
        return replace(self, time=time, features=features, lines=lines, row=row, ready=self.ready + earlier, **prices)

    def spans(self, period: Period) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The symbols that can trade in a period, and for each the first and last of its bars in `lines`."""
        first, last = np.maximum(self.row[period[0]], self.ready), self.row[period[1]]
        if not len(symbols := np.flatnonzero(last > first)):
            raise ConfigError(
                f"None of {', '.join(self.names[:9])} has bars to trade from {self.label(period[0])} to "
                f"{self.label(period[1])}. Change env.test_symbols, env.validation_start or env.test_start."
            )
        return symbols, first[symbols], last[symbols]
