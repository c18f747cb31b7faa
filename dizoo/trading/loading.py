"""Builds the trading env's `Market` from its options: reads the prices, adjusts for splits and computes features."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ding_lite.config import ConfigError
from ding_lite.utils import printable, require_memory
from dizoo.trading.features import HORIZONS, NoValue, UsersFeatures, past_feature_names, past_features, users_features
from dizoo.trading.market import LEAST_BARS, Market, listed
from dizoo.trading.rules import closing_bars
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
        raise ConfigError(f"The features do not fit in memory ({error}). {_less_memory(cfg)}") from None


def _load(cfg: TradingConfig) -> Market:
    from dizoo.trading.series import OutsideSeries  # here, since workers get a finished Market and need no pandas
    from dizoo.trading.sources import prices_in
    from dizoo.trading.splits import with_splits_settled

    prices = prices_in(ECB_RATES if cfg.data is None else cfg.data, cfg)
    by_symbol = prices.frame.groupby("symbol")
    symbols = _chosen(cfg, sorted(map(str, by_symbol.groups)))
    frames = [by_symbol.get_group(symbol).reset_index(drop=True) for symbol in symbols]
    frames, on_splits = with_splits_settled(frames, cfg)
    summary = " ".join([prices.summary.replace(str(ECB_RATES), "The ECB's euro reference rates"), *on_splits])
    if prices.in_utc and cfg.rules and isinstance(cfg.rules.flat_at_session_end, str):
        summary += " The time in env.rules.flat_at_session_end is therefore UTC's."
    observed = list(cfg.extra_columns)
    for series_cfg in cfg.series or ():
        is_daily = bool((prices.frame["time"] == prices.frame["time"].dt.normalize()).all())
        series = OutsideSeries(series_cfg, is_daily, prices.in_utc)
        frames = [series.joined_to(bars) for bars in frames]
        observed += series.names
        summary += f" {series.summary}"
    market = _universe(cfg, frames, observed) if cfg.is_universe else _market(cfg, frames, observed)
    if cfg.rules and cfg.rules.flat_at_session_end:  # refuses daily bars now, rather than inside an env
        closing_bars(market.lines if isinstance(market, Universe) else market, cfg.rules.flat_at_session_end)
    if market.start_dependent:
        summary += (
            f" {', '.join(market.start_dependent)} of env.features depends on where the history starts, so a signal "
            "needs a file that starts where this one does. A rolling window would not."
        )
    return replace(market, summary=summary + market.summary, details=prices.details)


def _market(cfg: TradingConfig, frames: "list[pd.DataFrame]", observed: list[str], checks: bool = True) -> Market:
    """The market of the symbols in `frames`, on the times that all have. `observed` names columns to add as features.

    `checks` tests `env.features` for looking ahead.
    """
    time = frames[0]["time"].to_numpy()
    for bars in frames[1:]:
        time = np.intersect1d(time, bars["time"].to_numpy())
    least = _least_bars(cfg)
    if len(time) < least:
        raise ConfigError(
            f"env.data has {len(time):,} bars, which is too few: the features alone need {least:,}, with "
            f"env.window={cfg.window}."
        )
    # One asset's features pass through float64 while the others' are held, and then all are joined.
    _require_memory(len(time) * cfg.window * (8 + 8 * len(frames)), cfg)
    unshared = max(map(len, frames)) - len(time)
    summary = ""
    if unshared:
        summary = (
            f" Only the times that all {len(frames)} symbols have are traded, which leaves out {unshared:,}. "
            "env.symbol='all' keeps them."
        )
    added = [users_features(bars, observed, cfg.features, checks) for bars in frames]
    features, closes, fills = [], [], []
    for bars, users in zip(frames, added):
        rows = bars["time"].to_numpy().searchsorted(time)
        closes.append(bars["close"].to_numpy(float)[rows])
        fills.append(bars.get("open", bars["close"]).fillna(bars["close"]).to_numpy(float)[rows])
        features += [past_features(closes[-1], cfg.window), users.values[rows]]
    table = np.concatenate(features, 1)
    names = [_name(cfg, bars["symbol"].iloc[0]) for bars in frames]
    first = max(least - 2, int(np.isnan(table).any(1).sum()))
    market = Market(
        names,
        time,
        np.stack(closes, 1),
        np.stack(fills, 1),
        table,
        first,
        summary,
        (*past_feature_names(cfg.window), *added[0].names),
    )
    return _with_feature_notes(market, added)


def _universe(cfg: TradingConfig, frames: "list[pd.DataFrame]", observed: list[str]) -> Market:
    """The `Universe` of the symbols in `frames` that have enough bars and all the features."""
    lengths = np.array([len(bars) for bars in frames])
    _require_memory(2 * 4 * int(lengths.sum()) * (cfg.window + len(HORIZONS)), cfg)
    _require_memory(_PANEL_BYTES * len(frames) * len(np.unique(np.concatenate([bars["time"] for bars in frames]))), cfg)
    checked = np.argsort(-lengths)[:_CHECKED_SYMBOLS]
    least = min(_least_bars(cfg) + LEAST_BARS, lengths.max())
    markets: list[Market] = []
    too_short: list[str] = []
    lacking: list[NoValue] = []
    for index, bars in enumerate(frames):
        if len(bars) < least:
            too_short.append(bars["symbol"].iloc[0])
            continue
        try:
            markets.append(_market(cfg, [bars], observed, checks=index in checked))
        except NoValue as error:
            lacking.append(error)
    if not markets:
        raise lacking[0]
    held_out = _held_out(cfg, [market.names[0] for market in markets])
    universe = Universe.of(markets, held_out)
    delisted = [name for name, bar in zip(universe.names, universe.gone) if bar < len(universe.time)]
    summary = ""
    if too_short:
        summary += f" Left out, with under {least} bars: {listed(too_short)}."
    if lacking:
        summary += f" Left out for a feature: {len(lacking)} of the symbols. {lacking[0]}"
    if delisted:
        summary += f" Taken as delisted, and sold at the last price: {listed(delisted)}."
    elif cfg.data is not None:
        summary += " No symbol ever delists. If these are today's survivors, every strategy's result is flattered."
    if held_out:
        summary += f" Only the test trades {listed(held_out)}, and it trades no others."
    return _with_feature_notes(replace(universe, summary=summary), markets)


def _held_out(cfg: TradingConfig, names: list[str]) -> list[str]:
    """The symbols of `env.test_symbols`. A share of them is drawn the same way in every run."""
    if cfg.all_bars:
        return []
    if isinstance(cfg.test_symbols, float):
        count = max(1, round(cfg.test_symbols * len(names)))
        chosen = sorted(np.random.default_rng(0).permutation(names)[:count].tolist())
    else:
        chosen = [_name(cfg, printable(symbol)) for symbol in cfg.test_symbols or ()]
    if not set(chosen) < set(names):
        raise ConfigError(
            f"env.test_symbols is {cfg.test_symbols!r}, but it must be some, not all, of: {listed(names, 30)}."
        )
    return chosen


def _chosen(cfg: TradingConfig, available: list[str]) -> list[str]:
    """The symbols to trade, by `env.symbol`."""
    if cfg.is_universe:
        return available
    if cfg.symbol:
        symbols = list(map(printable, cfg.symbol if isinstance(cfg.symbol, list) else [cfg.symbol]))
    elif cfg.data is None:
        symbols = ["USD"]
    else:
        symbols = available if len(available) == 1 else []
    if not symbols or not set(symbols) <= set(available) or len(set(symbols)) < len(symbols):
        raise UnknownSymbol(
            f"env.symbol is {cfg.symbol!r}; it must be 'all', one of the data's, or a list of them: "
            f"{listed(available, 30)}."
        )
    return symbols


def _with_feature_notes(market: Market, parts: Sequence[Market | UsersFeatures]) -> Market:
    """`market` with the notes on stale and start-dependent features of all its symbols, each note once."""
    stale = dict.fromkeys(note for part in parts for note in part.stale)
    start_dependent = dict.fromkeys(name for part in parts for name in part.start_dependent)
    return replace(market, stale=tuple(stale), start_dependent=tuple(start_dependent))


def _name(cfg: TradingConfig, symbol: str) -> str:
    return f"EUR/{symbol}" if cfg.data is None else symbol


def _least_bars(cfg: TradingConfig) -> int:
    return max(cfg.window, *HORIZONS) + 2


def _require_memory(size: int, cfg: TradingConfig) -> None:
    require_memory(size, "Computing the features", _less_memory(cfg))


def _less_memory(cfg: TradingConfig) -> str:
    return f"Lower env.window, which is {cfg.window:,}, or give fewer bars or symbols."
