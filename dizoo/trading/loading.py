"""From the env's options to its `Market`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from ding_lite.config import ConfigError
from ding_lite.utils import printable
from dizoo.trading.features import HORIZONS, NoValue, past_features, users_features
from dizoo.trading.market import LEAST_BARS, Market
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe import Universe

if TYPE_CHECKING:
    import pandas as pd

ECB_RATES = Path(__file__).with_name("ecb_euro_rates.csv")
_CHECKED_SYMBOLS = 3  # of a universe, on which a feature function is tried with parts of the history
_PANEL_BYTES = 100  # for each symbol at each time, in a universe and its backtest


class UnknownSymbol(ConfigError):
    """The data lacks `env.symbol`."""


def load_market(cfg: TradingConfig) -> Market:
    try:
        return _load(cfg)
    except MemoryError as error:
        raise ConfigError(
            f"The features do not fit in the memory that is available. {error}. Lower env.window, which is "
            f"{cfg.window:,}, or give fewer bars or symbols."
        ) from None


def _load(cfg: TradingConfig) -> Market:
    from dizoo.trading.series import OutsideSeries  # here, since workers get a finished Market and need no pandas
    from dizoo.trading.sources import prices_in
    from dizoo.trading.splits import with_splits_settled

    prices, summary, details, in_utc = prices_in(ECB_RATES if cfg.data is None else cfg.data, cfg)
    summary, by_symbol = summary.replace(str(ECB_RATES), "The ECB's euro reference rates"), prices.groupby("symbol")
    symbols = _chosen(cfg, sorted(map(str, by_symbol.groups)))
    frames, observed = [by_symbol.get_group(symbol).reset_index(drop=True) for symbol in symbols], cfg.extra_columns
    frames, on_splits = with_splits_settled(frames, cfg)
    summary = " ".join([summary, *on_splits])
    if in_utc and cfg.rules and isinstance(cfg.rules.flat_at_session_end, str):
        summary += " The time in env.rules.flat_at_session_end is therefore UTC's."
    for each in cfg.series or ():
        series = OutsideSeries(each, bool((prices["time"] == prices["time"].dt.normalize()).all()), in_utc)
        frames, observed = [series.joined_to(bars) for bars in frames], [*observed, *series.names]
        summary += f" {series.summary}"
    market = _universe(cfg, frames, observed) if cfg.is_universe else _market(cfg, frames, observed)
    if market.start_dependent:
        summary += (
            f" {', '.join(market.start_dependent)} of env.features depends on where the history starts, so a signal "
            "needs a file that starts where this one does. A rolling window would not."
        )
    return replace(market, summary=summary + market.summary, details=details)


def _market(cfg: TradingConfig, frames: "list[pd.DataFrame]", observed: list[str], checks: bool = True) -> Market:
    """On the times that all have."""
    time, summary = frames[0]["time"].to_numpy(), ""
    for bars in frames[1:]:
        time = np.intersect1d(time, bars["time"].to_numpy())
    if len(time) < (least := _least_bars(cfg)):
        raise ConfigError(
            f"env.data has {len(time):,} bars, which is too few: the features alone need {least:,}, with "
            f"env.window={cfg.window}."
        )
    # One asset's features pass through float64 while the others' are held, and then all are joined.
    _require_memory(len(time) * cfg.window * (8 + 8 * len(frames)))
    if unshared := max(map(len, frames)) - len(time):
        summary = (
            f" Only the times that all {len(frames)} symbols have are traded, which leaves out {unshared:,}. "
            "env.symbol='all' keeps them."
        )
    features, closes, fills, own = [], [], [], [users_features(bars, observed, cfg.features, checks) for bars in frames]
    for bars, users in zip(frames, own):
        rows = bars["time"].to_numpy().searchsorted(time)
        closes.append(bars["close"].to_numpy(float)[rows])
        fills.append(bars.get("open", bars["close"]).fillna(bars["close"]).to_numpy(float)[rows])
        features += [past_features(closes[-1], cfg.window), users.values[rows]]
    table, names = np.concatenate(features, 1), [_name(cfg, bars["symbol"].iloc[0]) for bars in frames]
    first = max(least - 2, int(np.isnan(table).any(1).sum()))
    return Market(names, time, np.stack(closes, 1), np.stack(fills, 1), table, first, summary, **_notes(own))


def _universe(cfg: TradingConfig, frames: "list[pd.DataFrame]", observed: list[str]) -> Universe:
    lengths = np.array([len(bars) for bars in frames])
    _require_memory(2 * 4 * int(lengths.sum()) * (cfg.window + len(HORIZONS)))
    _require_memory(_PANEL_BYTES * len(frames) * len(np.unique(np.concatenate([bars["time"] for bars in frames]))))
    checked, least = np.argsort(-lengths)[:_CHECKED_SYMBOLS], min(_least_bars(cfg) + LEAST_BARS, lengths.max())
    each, short, lacking = list[Market](), list[str](), list[NoValue]()
    for index, bars in enumerate(frames):
        try:
            each += [_market(cfg, [bars], observed, index in checked)] if len(bars) >= least else []
            short += [bars["symbol"].iloc[0]] * (len(bars) < least)
        except NoValue as error:
            lacking.append(error)
    if not each:
        raise lacking[0]
    summary = f" Left out, with under {least} bars: {_listed(short)}." * bool(short)
    summary += f" Left out for a feature: {len(lacking)} of the symbols. {lacking[0]}" if lacking else ""
    held_out = _held_out(cfg, [own.names[0] for own in each])
    universe = Universe.of(each, held_out, summary="", **_notes(each))
    if delisted := [name for name, bar in zip(universe.names, universe.gone) if bar < len(universe.time)]:
        summary += f" Taken as delisted, and sold at the last price: {_listed(delisted)}."
    elif cfg.data is not None:
        summary += " No symbol ever delists. If these are today's survivors, every strategy's result is flattered."
    summary += f" Only the test trades {_listed(held_out)}, and it trades no others." * bool(held_out)
    return replace(universe, summary=summary)


def _held_out(cfg: TradingConfig, names: list[str]) -> list[str]:
    if isinstance(given := cfg.test_symbols, float):
        chosen = sorted(np.random.default_rng(0).permutation(names)[: max(1, round(given * len(names)))].tolist())
    else:
        chosen = [_name(cfg, printable(symbol)) for symbol in given or ()]
    if not set(chosen) < set(names):
        raise ConfigError(f"env.test_symbols is {given!r}, but it must be some, not all, of: {_listed(names, 30)}.")
    return chosen


def _chosen(cfg: TradingConfig, available: list[str]) -> list[str]:
    if cfg.is_universe:
        return available
    given = cfg.symbol or ("USD" if cfg.data is None else available[0] if len(available) == 1 else None)
    symbols = [printable(name) for name in (given if isinstance(given, list) else [given or ""])]
    if not given or not set(symbols) <= set(available) or len(set(symbols)) < len(symbols):
        raise UnknownSymbol(
            f"env.symbol is {cfg.symbol!r}; it must be 'all', one of the data's, or a list of them: "
            f"{_listed(available, 30)}."
        )
    return symbols


def _notes(parts: list[Any]) -> dict[str, Any]:
    keys = "stale", "start_dependent"
    return {key: tuple(dict.fromkeys(note for part in parts for note in getattr(part, key))) for key in keys}


def _name(cfg: TradingConfig, symbol: str) -> str:
    return f"EUR/{symbol}" if cfg.data is None else symbol


def _least_bars(cfg: TradingConfig) -> int:
    return max(cfg.window, *HORIZONS) + 2


def _listed(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def _require_memory(size: int) -> None:
    if size > psutil.virtual_memory().available:
        raise MemoryError(f"They need {size / 10**9:,.1f} GB")
