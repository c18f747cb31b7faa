"""Adjusts prices for the stock splits in `env.splits`, and refuses unexplained jumps that look like splits.

`env.real_moves` lists the jumps that the user declares to be real.
"""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from ding_lite.config import ConfigError
from dizoo.trading.market import listed
from dizoo.trading.prices.factors import DOUBTED, rescaled, scale_before
from dizoo.trading.prices.jumps import ADJUSTED, Jump, jumps_in
from dizoo.trading.prices.times import label_of
from dizoo.trading.settings import TradingConfig, symbol_and_time

_CONTRADICTION = math.log(1.15)  # a declared split may not enlarge its bar's move by more


class LikelySplit(ConfigError):
    """The prices have a jump that neither the file nor the user explains."""


def with_splits_settled(frames: list[pd.DataFrame], cfg: TradingConfig) -> tuple[list[pd.DataFrame], list[str]]:
    """Return each symbol's bars adjusted for `env.splits`, and notes on the splits and large moves for the summary.

    A jump that looks like a split is refused, unless `env.splits` or `env.real_moves` explains it.
    """
    splits = cfg.splits or {}
    unnamed = [key for key in splits if not symbol_and_time(key)[0]]
    if unnamed and len(frames) > 1:
        example = f"{frames[0]['symbol'].iloc[0]} {unnamed[0]}"
        raise ConfigError(f"env.splits has {unnamed[0]!r}, but several symbols are traded. Name one: {example!r}.")
    settled = []
    applied: list[str] = []
    jumps: list[Jump] = []
    for bars in frames:
        rows = _rows_of(splits, bars)
        if rows:
            bars = _adjusted(bars, rows, splits)
        applied += rows
        jumps += _not_declared_real(jumps_in(bars), bars, cfg)
        settled.append(bars.drop(columns=[ADJUSTED, DOUBTED], errors="ignore"))
    _refuse([jump for jump in jumps if jump.is_likely_split], len(frames) > 1)
    notes = []
    if splits:
        notes.append(f"Applied {len(applied)} of the {len(splits)} splits in env.splits.")
    if len(applied) < len(splits):
        notes.append(f"Not within the traded prices: {listed([key for key in splits if key not in applied])}.")
    if jumps:
        notes.append(f"Large moves that are traded as real: {listed(list(map(str, jumps)))}.")
    return settled, notes


def _rows_of(keys: Iterable[str], bars: pd.DataFrame) -> dict[str, int]:
    """For each key such as "AAPL 2020-08-31" that falls between two of this symbol's bars, the later bar's row."""
    rows = {}
    for key in keys:
        symbol, time = symbol_and_time(key)
        row = int(bars["time"].searchsorted(time))
        if symbol in (None, bars["symbol"].iloc[0]) and 0 < row < len(bars):
            rows[key] = row
    return rows


def _adjusted(bars: pd.DataFrame, rows: dict[str, int], splits: dict[str, float]) -> pd.DataFrame:
    """`bars` with the prices before each declared split scaled. A split that the closes contradict is refused."""
    moves = np.diff(np.log(bars["close"].to_numpy(float)))
    log_ratios = np.zeros(len(bars) - 1)
    for key, row in rows.items():
        log_ratios[row - 1] += math.log(splits[key])
    for key, row in rows.items():
        if abs(moves[row - 1] + log_ratios[row - 1]) > abs(moves[row - 1]) + _CONTRADICTION:
            before, after = bars["close"].iloc[row - 1 : row + 1]
            raise ConfigError(
                f"env.splits has {splits[key]:g} for {key!r}, but on {label_of(bars['time'].iloc[row])} the close goes "
                f"from {before:.6g} to {after:.6g}. Give the new shares for each old one, at the first bar after the "
                "split. If these prices are adjusted already, leave that split out."
            )
    if DOUBTED in bars:  # a file may write a ratio on the eve of its split
        is_declared = np.isin(np.arange(len(bars)), [[row - 1, row] for row in rows.values()])
        bars = bars.assign(**{DOUBTED: bars[DOUBTED].mask(is_declared)})
    return rescaled(bars, scale_before(log_ratios))


def _not_declared_real(jumps: list[Jump], bars: pd.DataFrame, cfg: TradingConfig) -> list[Jump]:
    if not jumps or cfg.real_moves == "all":
        return []
    real = {bars["time"].iloc[row] for row in _rows_of(cfg.real_moves or (), bars).values()}
    return [jump for jump in jumps if jump.time not in real]


def _refuse(jumps: list[Jump], needs_a_symbol: bool) -> None:
    if not jumps:
        return
    first = jumps[0]
    key = f"{first.symbol} {label_of(first.time)}" if needs_a_symbol else label_of(first.time)
    guess = first.files_ratio or _nearest_ratio(first.before / first.after)
    lines = [
        "These moves look like splits, which a backtest would take for gains or losses:",
        *(f"  {jump}" for jump in jumps),
        "Say what each is, or correct the file if it is a misprint.",
        f"  A split, with the new shares for each old one, as in env.splits={{{key!r}: {guess:.6g}}}",
        f"  A real move: env.real_moves=[{key!r}], or env.real_moves='all' if the prices have no unadjusted splits",
    ]
    raise LikelySplit("\n".join(lines))


def _nearest_ratio(ratio: float) -> float:
    if ratio < 1:
        return 1 / _nearest_ratio(1 / ratio)
    return 1.5 if ratio < 1.7 else round(ratio)
