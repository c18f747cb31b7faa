"""Finds large price moves between one bar and the next, and marks those that look like a stock split."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from dizoo.trading.prices.factors import DOUBTED
from dizoo.trading.prices.times import label_of

ADJUSTED = "adjusted"
"""The name of the column that is true where the file has visibly adjusted the close."""
_SPLIT_SIZE = math.log(1.35)  # either way: 3-for-2 on a day that gains 11%
_LARGE = math.log(1.25)  # from close to close, since the day may undo a part of its opening move
_UNUSUAL = 6.0  # times the mean move of the bars around it
_NEIGHBOURS = 20  # on each side
_LONGEST_DAILY_BAR = np.timedelta64(4, "D")


class Jump(NamedTuple):
    """A large move of one symbol's close, from the price `before` to the price `after`."""

    symbol: str
    time: pd.Timestamp  # of the bar after the move
    before: float
    after: float
    is_likely_split: bool
    files_ratio: float | None = None  # of a split that the prices may be adjusted for already

    def __str__(self) -> str:
        change = self.after / self.before - 1
        doubt = f", where the file has a ratio of {self.files_ratio:.6g}" if self.files_ratio else ""
        return f"{self.symbol} {label_of(self.time)} ({self.before:.6g} to {self.after:.6g}, {change:+.0%}{doubt})"


def jumps_in(bars: pd.DataFrame) -> list[Jump]:
    """One symbol's jumps: the moves of its close that are large and unusual for it, or marked in `DOUBTED`."""
    close = bars["close"].to_numpy(float)
    moves = np.diff(np.log(close))
    jumps = []
    is_doubted = bars[DOUBTED].notna().to_numpy()[1:] if DOUBTED in bars else np.zeros(len(moves), bool)
    for index in np.flatnonzero((np.abs(moves) > _LARGE) | is_doubted).tolist():
        around = np.append(moves[max(0, index - _NEIGHBOURS) : index], moves[index + 1 : index + 1 + _NEIGHBOURS])
        is_unusual = len(around) > 0 and abs(moves[index]) > _UNUSUAL * np.abs(around).mean()
        if not (is_unusual or is_doubted[index]):
            continue
        bar = bars.iloc[index + 1]
        jump = Jump(bar["symbol"], bar["time"], close[index], close[index + 1], is_likely_split=True)
        is_adjusted = ADJUSTED in bars and bar[ADJUSTED] == 1
        if is_doubted[index]:
            jumps.append(jump._replace(files_ratio=bar[DOUBTED]))
        elif not is_adjusted and abs(_move_between_bars(bars, index + 1)) >= _SPLIT_SIZE:
            jumps.append(jump)
        elif abs(moves[index]) >= _SPLIT_SIZE:
            jumps.append(jump._replace(is_likely_split=False))
    return jumps


def _move_between_bars(bars: pd.DataFrame, row: int) -> float:
    """The log move from the previous close to this bar's open, or to its close if the open tells nothing.

    A split comes before the day's open, so a fall after the open is real. Weekly and longer bars hide that open.
    """
    before, close = bars["close"].iloc[row - 1], bars["close"].iloc[row]
    opening = bars["open"].iloc[row] if "open" in bars else math.nan
    spacing = np.median(np.diff(bars["time"].iloc[max(0, row - _NEIGHBOURS) : row + _NEIGHBOURS].to_numpy()))
    # Some sources have no opens, and write the previous close in their place.
    is_telling = opening > 0 and not math.isclose(opening, before) and spacing <= _LONGEST_DAILY_BAR
    return math.log((opening if is_telling else close) / before)
