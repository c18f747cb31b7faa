"""A file's own column of split ratios or adjustment factors, applied to its prices.

Vendors disagree on what such a column means. It may be a running factor to multiply or to divide by, or a ratio on the
day of a split or on its eve, either way up. The prices may also be adjusted already. So the meaning is taken from the
prices: they stay as they are, unless they move clearly less under one of those meanings.
"""

import math
import re
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dizoo.trading.prices.numbers import read_numbers

FACTOR = "adjustment"
TRUST = "trust in the adjustment"
"""The name of the column that holds the `Trust` in the `FACTOR` column."""
DOUBTED = "doubted split"
"""The name of the column with the file's ratio at each large split that the prices may or may not be adjusted for."""
RATIO = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:[:/]|[ -]for[ -])\s*(\d+(?:\.\d+)?)\s*")
_PRICES = ("open", "high", "low", "close")
_CLEAR_EVIDENCE = 5.0  # mean moves of a bar, which is odds of about 150 to 1 if returns have a Laplace distribution
_BARS_AROUND = 41  # over which that mean is taken
_LARGE = math.log(1.2)


class Trust(IntEnum):
    """How sure it is that a column holds adjustment factors."""

    LOOSE_HEADING = 0  # such as "factor", which may be a signal of the user's
    SURE_HEADING = 1
    NAMED_BY_THE_USER = 2


class _Reading(NamedTuple):
    """What one symbol's factors mean: log ratios, (bars - 1,), that are added to its log returns or left in doubt."""

    applied: np.ndarray
    doubted: np.ndarray


def read_factors(column: "pd.Series[Any]", mark: str, label: str, strict: "pd.Series[bool]") -> "pd.Series[float]":
    """A column of factors as floats. A cell is a number, or a ratio such as "2:1"."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    ratio_of = {}
    for cell in column.unique():
        ratio = RATIO.fullmatch(cell) if isinstance(cell, str) else None
        if ratio and float(ratio[2]):
            ratio_of[cell] = float(ratio[1]) / float(ratio[2])
    ratios = column.map(ratio_of).astype(float)
    return ratios.fillna(read_numbers(column, mark, label, strict & ratios.isna()))


def with_factors_applied(prices: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """`prices`, oldest first, with their factor column applied and dropped; and a sentence on what that changed."""
    if FACTOR not in prices:
        return prices, ""
    close, factors, trust = (prices[name].to_numpy(float) for name in ("close", FACTOR, TRUST))
    scale = np.ones(len(prices))
    doubted = np.zeros(len(prices))
    applied = 0
    for rows in prices.groupby("symbol").indices.values():
        reading = _reading(close[rows], factors[rows], Trust(int(np.nan_to_num(trust[rows]).max())))
        scale[rows] = scale_before(reading.applied)
        doubted[rows[1:]] = reading.doubted
        applied += int(np.count_nonzero(reading.applied))
    prices = prices.drop(columns=[FACTOR, TRUST])
    if not applied and not doubted.any():
        return prices, "The file's adjustment factors change nothing."
    notes = []
    if applied:
        prices = rescaled(prices, scale)
        notes.append(f"Applied the file's splits and adjustments: {applied:,}.")
    if doubted.any():
        notes.append(
            f"NOT applied, since the prices may include them: {np.count_nonzero(doubted):,} of the file's adjustments. "
            "If the prices are raw, give splits in env.splits, or name a running factor in env.columns, as adjustment."
        )
        prices[DOUBTED] = np.where(np.abs(doubted) >= _LARGE, np.exp(doubted), np.nan)
    return prices, " ".join(notes)


def scale_before(log_ratios: np.ndarray) -> np.ndarray:
    """What each bar's prices are multiplied by, given the log of the split ratio between each bar and the next."""
    return np.exp(-np.append(np.cumsum(log_ratios[::-1])[::-1], 0.0))


def rescaled(prices: pd.DataFrame, scale: np.ndarray) -> pd.DataFrame:
    """Prices times `scale`, (bars,), and volumes divided by it, so that the value traded in each bar stays the same."""
    columns = {name: prices[name] * scale for name in _PRICES if name in prices}
    if "volume" in prices:
        columns["volume"] = prices["volume"] / scale
    return prices.assign(**columns)


def _reading(close: np.ndarray, factors: np.ndarray, trust: Trust) -> _Reading:
    """Work out which adjustments one symbol's `factors` call for, and which stay in doubt.

    Each meaning that vendors give such a column is tried, and the meaning under which the closes move clearly least is
    taken.
    """
    returns = np.diff(np.log(close))
    is_given = np.isfinite(factors) & (factors > 0)
    logs = np.log(np.where(is_given, factors, 1.0))
    nothing = np.zeros(len(returns))
    changes_on_most_bars = np.count_nonzero(np.diff(logs)) > max(len(returns) / 2, 2)
    if not logs.any() or (trust == Trust.LOOSE_HEADING and changes_on_most_bars):
        return _Reading(nothing, nothing)
    steps = np.diff(pd.Series(logs).where(is_given).ffill().bfill().to_numpy())
    is_running = ((logs[1:] != 0) & (logs[:-1] != 0)).any()
    if is_running:  # most of its steps are dividends, which raise a holder's return
        usual = steps if np.sign(steps).sum() >= 0 else -steps
        meanings = [usual, -usual]
    else:  # a running factor may also be written only where it changes
        usual = logs[1:]
        meanings = [usual, -usual, logs[:-1], -logs[:-1], steps, -steps]
    if not usual.any():
        return _Reading(nothing, nothing)
    best = min((ratios for ratios in meanings if ratios.any()), key=lambda ratios: np.abs(returns + ratios).sum())
    if is_running and trust == Trust.NAMED_BY_THE_USER and _evidence(returns, best, usual) < _CLEAR_EVIDENCE:
        is_contradicted = _evidence(returns, nothing, usual) >= _CLEAR_EVIDENCE
        return _Reading(nothing if is_contradicted else usual, nothing)
    if _evidence(returns, best, nothing) >= _CLEAR_EVIDENCE:
        return _Reading(best, nothing)
    # The largest ratios may settle it, though a meaning with small ones alone cannot be ruled out.
    rivals = [ratios for ratios in meanings if np.abs(ratios).max() >= _LARGE] or [best]
    is_adjusted = all(_evidence(returns, nothing, rival) >= _CLEAR_EVIDENCE for rival in rivals)
    return _Reading(nothing, nothing if is_adjusted else usual)


def _evidence(returns: np.ndarray, log_ratios: np.ndarray, rival: np.ndarray) -> float:
    """How much less the prices move under `log_ratios` than under `rival`, in mean moves of the bars nearby."""
    moves, rival_moves = np.abs(returns + log_ratios), np.abs(returns + rival)
    nearby = pd.Series(np.minimum(moves, rival_moves)).rolling(_BARS_AROUND, center=True, min_periods=1).mean()
    return float(((rival_moves - moves) / nearby.to_numpy().clip(min=1e-6)).sum())
