"""A file's own column of split ratios or adjustment factors, applied to its prices.

Vendors disagree on what such a column means. It may be a running factor to multiply or to divide by, or a ratio on the
day of a split or on its eve, either way up. The prices may also be adjusted already. So the meaning is taken from the
prices: it is the one under which they move least.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from dizoo.trading.prices.numbers import read_numbers

FACTOR = "adjustment"
RATIO = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:[:/]|[ -]for[ -])\s*(\d+(?:\.\d+)?)\s*")
_PRICES = ("open", "high", "low", "close")
_CLEAR_EVIDENCE = 4.0  # mean moves of a bar; less does not overrule a running factor's usual meaning


def read_factors(column: "pd.Series[Any]", mark: str, label: str, strict: "pd.Series[bool]") -> "pd.Series[float]":
    """Numbers, or ratios such as "2:1"."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    spelt = (RATIO.fullmatch(cell) for cell in column.unique() if isinstance(cell, str))
    ratios = column.map({found[0]: float(found[1]) / float(found[2]) for found in spelt if found and float(found[2])})
    return ratios.astype(float).fillna(read_numbers(column, mark, label, strict & ratios.isna()))


def with_factors_applied(prices: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """`prices`, which are in order of time, without their factor column; and a sentence on what it changed."""
    if FACTOR not in prices:
        return prices, ""
    close, factors = prices["close"].to_numpy(float), prices[FACTOR].to_numpy(float)
    scale, applied = np.ones(len(prices)), 0
    for rows in prices.groupby("symbol").indices.values():
        log_ratios = _log_ratios(close[rows], factors[rows])
        scale[rows] = scale_before(log_ratios)
        applied += int(np.count_nonzero(log_ratios))
    if not applied:
        return prices.drop(columns=FACTOR), "The file's adjustment factors change nothing."
    return rescaled(prices.drop(columns=FACTOR), scale), f"Applied the file's splits and adjustments: {applied:,}."


def scale_before(log_ratios: np.ndarray) -> np.ndarray:
    """What each bar's prices are multiplied by, given the log of the split ratio between each bar and the next."""
    return np.exp(-np.append(np.cumsum(log_ratios[::-1])[::-1], 0.0))


def rescaled(prices: pd.DataFrame, scale: np.ndarray) -> pd.DataFrame:
    """The value that was traded in each bar stays the same."""
    columns = {name: prices[name] * scale for name in _PRICES if name in prices}
    if "volume" in prices:
        columns["volume"] = prices["volume"] / scale
    return prices.assign(**columns)


def _log_ratios(close: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """(bars - 1,): what one symbol's factors add to each of its log returns."""
    returns, is_given = np.diff(np.log(close)), np.isfinite(factors) & (factors > 0)
    logs, nothing = np.log(np.where(is_given, factors, 1.0)), np.zeros(len(returns))
    if not (logs.any() and len(returns)):
        return nothing

    def movement(log_ratios: np.ndarray) -> float:
        return float(np.abs(returns + log_ratios).sum())

    steps = np.diff(pd.Series(logs).where(is_given).ffill().bfill().to_numpy())
    is_running = ((logs[1:] != 0) & (logs[:-1] != 0)).any()
    if not is_running:  # a running factor may also be written only where it changes
        return min([nothing, logs[1:], -logs[1:], logs[:-1], -logs[:-1], steps, -steps], key=movement)
    # Most steps are dividends, which are too small to see in the prices, and which raise a holder's return.
    usual = steps if np.sign(steps).sum() >= 0 else -steps
    best = min([usual, -usual, nothing], key=movement)
    is_clear = movement(usual) - movement(best) > _CLEAR_EVIDENCE * movement(best) / len(returns)
    return best if is_clear else usual
