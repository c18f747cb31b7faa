"""The traded assets' prices and features as arrays, and the three periods."""

import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from ding_lite.config import ConfigError
from dizoo.trading.features import HORIZONS, past_features, users_features
from dizoo.trading.settings import TradingConfig

ECB_RATES = Path(__file__).with_name("ecb_euro_rates.csv")
_SUSPECT_MOVE = 0.4  # in log price: a 3-for-2 split, or more
LEAST_BARS = 20  # in a period
_PIECE_BARS = 4096
Period = tuple[int, int]
"""The first bar that is observed, and the last that is reached."""


class UnknownSymbol(ConfigError):
    """The data lacks `env.symbol`."""


@dataclass(frozen=True)
class Market:
    """`close` and `fill` are (bars, assets). An order made at one bar fills at the next one's `fill`."""

    names: list[str]
    time: np.ndarray
    close: np.ndarray
    fill: np.ndarray
    features: np.ndarray
    first: int  # the first bar with all of its features
    summary: str

    @property
    def bars_per_year(self) -> float:
        """Counted over the whole span, so that nights, weekends and holidays are allowed for."""
        return (len(self.time) - 1) / self.years(0, len(self.time) - 1)

    def years(self, first: int, last: int) -> float:
        return float((self.time[last] - self.time[first]) / np.timedelta64(1, "D")) / 365.25

    def label(self, bar: int) -> str:
        return str(np.datetime_as_string(self.time[bar], "s")).replace("T", " ").removesuffix(" 00:00:00")

    def fingerprint(self) -> str:
        checksum = 0
        for array in (self.close, self.fill, self.features):
            for start in range(0, len(array), _PIECE_BARS):
                checksum = zlib.crc32(array[start : start + _PIECE_BARS].tobytes(), checksum)
        return f"{len(self.time):,} bars, checksum {checksum:08x}"


_latest: dict[Any, Any] = {}  # a run asks for its market several times, and a large file takes seconds to read


def load_market(cfg: TradingConfig) -> Market:
    try:
        return _market(cfg, *_prices(cfg))
    except MemoryError as error:
        raise ConfigError(
            f"The features do not fit in the memory that is available. {error}. Lower env.window, which is "
            f"{cfg.window:,}, or give fewer bars or symbols."
        ) from None


def _prices(cfg: TradingConfig) -> tuple[Any, str]:
    from dizoo.trading.prices import read_prices  # here, since workers get a finished Market and need no pandas

    source = ECB_RATES if cfg.data is None else cfg.data
    options = cfg.columns, cfg.dayfirst, cfg.decimal, cfg.extra_columns, cfg.sheet
    if not (isinstance(source, str | Path) and os.path.exists(file := os.path.expanduser(source))):
        return read_prices(source, *options)
    key = os.path.realpath(file), os.stat(file).st_mtime_ns, os.stat(file).st_size, repr(options)
    if key not in _latest:
        _latest.clear()
        _latest[key] = read_prices(source, *options)
    return _latest[key]


def _market(cfg: TradingConfig, prices: Any, summary: str) -> Market:
    symbols = _chosen(cfg, sorted(prices["symbol"].unique()))
    frames = [prices[prices["symbol"] == symbol].reset_index(drop=True) for symbol in symbols]
    time = frames[0]["time"].to_numpy()
    for bars in frames[1:]:
        time = np.intersect1d(time, bars["time"].to_numpy())
    if len(time) < (least := max(cfg.window, *HORIZONS) + 2):
        raise ConfigError(
            f"env.data has {len(time):,} bars, which is too few: the features alone need {least:,}, with "
            f"env.window={cfg.window}."
        )
    # One asset's features pass through float64 while the others' are held, and then all are joined.
    if (size := len(time) * cfg.window * (8 + 8 * len(symbols))) > psutil.virtual_memory().available:
        raise MemoryError(f"They need {size / 10**9:,.1f} GB")
    if unshared := max(map(len, frames)) - len(time):
        summary += f" Only the times that all {len(symbols)} symbols have are traded, which leaves out {unshared:,}."
    features, closes, fills = [], [], []
    for bars in frames:
        rows = bars["time"].to_numpy().searchsorted(time)
        closes.append(bars["close"].to_numpy(float)[rows])
        fills.append(bars.get("open", bars["close"]).fillna(bars["close"]).to_numpy(float)[rows])
        features += [past_features(closes[-1], cfg.window), users_features(bars, cfg)[rows]]
    moves = np.diff(np.log(np.stack(closes, 1)), axis=0)
    bar, asset = np.unravel_index(np.abs(moves).argmax(), moves.shape)
    if abs(moves[bar, asset]) > _SUSPECT_MOVE:
        summary += (
            f" {symbols[asset]} moves {np.expm1(moves[bar, asset]):+.0%} "
            f"on {np.datetime_as_string(time[bar + 1], 'D')}; "
            "if that is a split or a misprint, it will be traded as real."
        )
    table = np.concatenate(features, 1)
    first = max(least - 2, int(np.isnan(table).any(1).sum()))
    names = [f"EUR/{symbol}" if cfg.data is None else symbol for symbol in symbols]
    summary = summary.replace(str(ECB_RATES), "The ECB's euro reference rates")
    return Market(names, time, np.stack(closes, 1), np.stack(fills, 1), table, first, summary)


def _chosen(cfg: TradingConfig, available: list[str]) -> list[str]:
    given = cfg.symbol or ("USD" if cfg.data is None else available[0] if len(available) == 1 else None)
    symbols = given if isinstance(given, list) else [given]
    if not set(symbols) <= set(available) or len(set(symbols)) < len(symbols):
        choices = ", ".join(available[:30])
        raise UnknownSymbol(
            f"env.symbol is {cfg.symbol!r}; it must be one of the data's, or a list of them: {choices}."
        )
    return symbols  # type: ignore[return-value]


def periods_of(market: Market, cfg: TradingConfig) -> dict[str, Period]:
    """A period's prices are its own: it starts by observing the bar before them.

    With folds, the test period is cut into parts. Each part's validation period, as long as the first's, lies just
    before it, and its training period is everything earlier.
    """
    bars, fold = len(market.time), cfg.fold or cfg.folds
    if fold > cfg.folds:
        raise ConfigError(f"env.fold is {fold}, but env.folds is {cfg.folds}.")
    validation, test = (_bar_at(market, name, getattr(cfg, name)) - 1 for name in ("validation_start", "test_start"))
    sizes = {
        "training": validation - market.first,
        "validation": test - validation,
        "test": (bars - 1 - test) // cfg.folds,
    }
    if short := [f"{name} {max(size, 0):,}" for name, size in sizes.items() if size < LEAST_BARS]:
        raise ConfigError(
            f"env.data has {bars:,} bars, from {market.label(0)} to {market.label(-1)}, and the features "
            f"need the first {market.first}. Each period needs {LEAST_BARS}, but these have "
            f"too few: {', '.join(short)}. Give more data, or change env.validation_start, env.test_start, env.folds "
            "or env.window."
        )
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
