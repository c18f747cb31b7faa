"""`env.splits` and `env.real_moves`: the user's word on the jumps in the traded symbols' prices."""

import math

import numpy as np
import pandas as pd

from ding_lite.config import ConfigError
from dizoo.trading.prices.factors import DOUBTED, rescaled, scale_before
from dizoo.trading.prices.jumps import ADJUSTED, Jump, jumps_in
from dizoo.trading.prices.times import label_of
from dizoo.trading.settings import TradingConfig, symbol_and_time

_CONTRADICTION = math.log(1.15)  # a declared split may not enlarge its bar's move by more
_MOST_NAMED = 8


class LikelySplit(ConfigError):
    """The prices have a jump that neither the file nor the user explains."""


def with_splits_settled(frames: list[pd.DataFrame], cfg: TradingConfig) -> tuple[list[pd.DataFrame], list[str]]:
    """Each symbol's bars, adjusted for `env.splits`, and sentences on that. An unexplained likely split is refused."""
    splits = cfg.splits or {}
    unnamed = [key for key in splits if not symbol_and_time(key)[0]]
    if unnamed and len(frames) > 1:
        example = f"{frames[0]['symbol'].iloc[0]} {unnamed[0]}"
        raise ConfigError(f"env.splits has {unnamed[0]!r}, but several symbols are traded. Name one: {example!r}.")
    settled, applied, jumps = [], list[str](), list[Jump]()
    for bars in frames:
        rows = {key: row for key in splits if (row := _row_of(key, bars))}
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
        notes.append(f"Not within the traded prices: {_listed([key for key in splits if key not in applied])}.")
    if jumps:
        notes.append(f"Large moves that are traded as real: {_listed(list(map(str, jumps)))}.")
    return settled, notes


def _row_of(key: str, bars: pd.DataFrame) -> int | None:
    """The first bar from that time on, if `key` is of this symbol and there are bars on both sides of it."""
    symbol, time = symbol_and_time(key)
    if symbol and symbol != bars["symbol"].iloc[0]:
        return None
    row = int(bars["time"].searchsorted(time))
    return row if 0 < row < len(bars) else None


def _adjusted(bars: pd.DataFrame, rows: dict[str, int], splits: dict[str, float]) -> pd.DataFrame:
    moves, log_ratios = np.diff(np.log(bars["close"].to_numpy(float))), np.zeros(len(bars) - 1)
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
    real = {bars["time"].iloc[row] for key in cfg.real_moves or () if (row := _row_of(key, bars))}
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


def _listed(texts: list[str]) -> str:
    if len(texts) > _MOST_NAMED:
        return f"{', '.join(texts[:_MOST_NAMED])} and {len(texts) - _MOST_NAMED:,} more"
    return ", ".join(texts)
