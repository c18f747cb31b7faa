"""The traded assets' prices and features as arrays, and their training, validation and test periods."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from ding_lite.config import ConfigError
from dizoo.trading.features import HORIZONS, trailing_volatility
from dizoo.trading.settings import TradingConfig

LEAST_BARS = 20  # in a period
_PIECE_BARS = 4096
Period = tuple[int, int]
"""A range of bars, as indices: the first bar that is observed, and the last that is reached."""


@dataclass(frozen=True)
class Market:
    """The traded assets' bars as arrays. An order made at one bar's close fills at the next bar's `fill` price."""

    names: list[str]
    time: np.ndarray  # (bars,)
    close: np.ndarray  # (bars, assets)
    fill: np.ndarray  # (bars, assets): the open, or the close where there is none
    features: np.ndarray  # (bars, features), asset after asset
    first: int  # the first bar with all of its features
    summary: str  # how the data was read, in words
    feature_names: tuple[str, ...] = ()  # of one asset's features
    details: tuple[str, ...] = ()  # further notes on how the data was read
    stale: tuple[str, ...] = ()  # a sentence for each feature whose next value is overdue
    start_dependent: tuple[str, ...] = ()  # the features whose values depend on where the history starts
    joins: tuple[int, ...] = ()  # where several symbols' bars lie end to end: the first bar of each later one
    free_loans: bool = False  # any account borrows cash, at no interest, as in the backtests of formats 1 and 2

    @property
    def unit(self) -> float:
        """The share of the equity that a position of 1 stands for."""
        return 1 / len(self.names)

    @property
    def observation_names(self) -> list[str]:
        """Of the features, asset after asset, and then of the positions."""
        if len(self.names) == 1:
            return [*self.feature_names, "position"]
        features = [f"{name}: {feature}" for name in self.names for feature in self.feature_names]
        return features + [f"{name}: position" for name in self.names]

    def even_split(self, bars: slice) -> np.ndarray:
        """(bars, assets): the positions that share the equity equally among the assets that there are."""
        return np.ones_like(self.close[bars])

    def possible(self, bar: int, wanted: list[float], moves: list[bool]) -> tuple[list[float], list[bool]]:
        """The `wanted` positions and their `moves`, changed for any asset that cannot be traded in this bar."""
        return wanted, moves

    def halted(self, bar: int) -> list[int]:
        """The assets that have no price to trade at in this bar."""
        return []

    def part(self, split: str) -> Self:
        """The market with only the assets that are traded in `split`: "train", "validation" or "test"."""
        return self

    @property
    def bars_per_year(self) -> float:
        """Bars in a year, counted over the whole span, so that nights, weekends and holidays are allowed for."""
        return (len(self.time) - 1) / self.years(0, len(self.time) - 1)

    def years(self, first: int, last: int) -> float:
        return float((self.time[last] - self.time[first]) / np.timedelta64(1, "D")) / 365.25

    @cached_property
    def years_since_the_last_bar(self) -> np.ndarray:
        return np.asarray(np.diff(self.time, prepend=self.time[0]) / np.timedelta64(1, "D") / 365.25)

    @cached_property
    def volatility(self) -> np.ndarray:
        """(bars, assets): the root mean square of the latest 60 log returns, annualised by the symbol's bars a year."""
        bars_per_year = np.empty(len(self.time))
        for start, end in pairwise([0, *self.joins, len(self.time)]):
            bars_per_year[start:end] = (end - start - 1) / self.years(start, end - 1)
        return np.asarray(trailing_volatility(self.close) * np.sqrt(bars_per_year[:, None]))

    def with_one_more_bar(self) -> Self:
        """The market with a last bar added in which nothing moves, so that a final order can be played."""
        close, fill = (np.vstack([prices, self.close[-1:]]) for prices in (self.close, self.fill))
        time = np.append(self.time, self.time[-1] + 1)
        features = np.vstack([self.features, self.features[-1:]])
        return replace(self, time=time, close=close, fill=fill, features=features)

    def label(self, bar: int) -> str:
        return time_label(self.time[bar])

    def fingerprint(self) -> str:
        """A checksum of the prices and features, by which a resumed run knows that its data is the same."""
        checksum = 0
        for array in (self.close, self.fill, self.features):
            for start in range(0, len(array), _PIECE_BARS):
                checksum = zlib.crc32(array[start : start + _PIECE_BARS].tobytes(), checksum)
        return f"{len(self.time):,} bars, checksum {checksum:08x}"


def time_label(time: np.datetime64) -> str:
    return str(np.datetime_as_string(time, "s")).replace("T", " ").removesuffix(" 00:00:00")


def listed(names: list[str], most: int = 8) -> str:
    """The first `most` names for a message, and a count of the rest."""
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most:,} more"
    return ", ".join(names)


def periods_of(market: Market, cfg: TradingConfig) -> dict[str, Period]:
    """The "train", "validation" and "test" periods. Each starts by observing the last bar of the one before.

    With folds, the test period is cut into parts. Each part's validation period, as long as the first's, lies just
    before it, and its training period is everything earlier. Under `all_bars`, training takes every bar, and the
    other two periods are the latest of those.
    """
    bars = len(market.time)
    fold = cfg.fold or cfg.folds
    if fold > cfg.folds:
        raise ConfigError(f"env.fold is {fold}, but env.folds is {cfg.folds}.")
    validation = _bar_at(market, "validation_start", cfg.validation_start) - 1
    test = _bar_at(market, "test_start", cfg.test_start) - 1
    sizes = {
        "training": validation - market.first,
        "validation": test - validation,
        "test": (bars - 1 - test) // cfg.folds,
    }
    short = [f"{name} {max(size, 0):,}" for name, size in sizes.items() if size < LEAST_BARS]
    if short and market.first > max(cfg.window, *HORIZONS):
        raise ConfigError(
            f"A column, series or feature of yours has no value before {market.label(min(market.first, bars - 1))}, "
            f"so the first {market.first:,} of the {bars:,} bars cannot be used. Each period needs {LEAST_BARS}, but "
            f"these have too few: {', '.join(short)}. Leave that feature out, or give later dates as "
            "env.validation_start and env.test_start."
        )
    if short:
        raise ConfigError(
            f"env.data has {bars:,} bars, from {market.label(0)} to {market.label(-1)}, and the features "
            f"need the first {market.first}. Each period needs {LEAST_BARS}, but these have "
            f"too few: {', '.join(short)}. Give more data, or change env.validation_start, env.test_start, env.folds "
            "or env.window."
        )
    if cfg.all_bars:
        return {"train": (market.first, bars - 1), "validation": (test, bars - 1), "test": (test, bars - 1)}
    cuts = np.linspace(test, bars - 1, cfg.folds + 1).astype(int).tolist()
    edges = [market.first, cuts[fold - 1] - (test - validation), cuts[fold - 1], cuts[fold]]
    return {name: (edges[index], edges[index + 1]) for index, name in enumerate(("train", "validation", "test"))}


def _bar_at(market: Market, option: str, start: float | str) -> int:
    if not isinstance(start, str):
        return int(len(market.time) * start)
    try:
        return int(market.time.searchsorted(np.datetime64(start)))
    except (ValueError, OverflowError):
        raise ConfigError(
            f"env.{option} is {start!r}; write a date as 2019-01-31, or give a share such as 0.6."
        ) from None
