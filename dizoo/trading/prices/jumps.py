"""Large moves between one bar and the next, and which of them look like a split."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from dizoo.trading.prices.times import label_of

ADJUSTED = "adjusted"
"""A column that is true where the close is one that the file calls adjusted."""
_LARGE = math.log(1.4)
_ANY_SPLIT = math.log(1.8)  # either way; from here on, every size is near some ratio
_THREE_FOR_TWO, _NEAR = math.log(1.5), 0.04
_UNUSUAL = 6.0  # times the mean move of the bars around it
_NEIGHBOURS = 20  # on each side
_LONGEST_DAILY_BAR = np.timedelta64(4, "D")


class Jump(NamedTuple):
    symbol: str
    time: pd.Timestamp  # of the bar after it
    before: float
    after: float
    is_likely_split: bool

    def __str__(self) -> str:
        change = self.after / self.before - 1
        return f"{self.symbol} {label_of(self.time)} ({self.before:.6g} to {self.after:.6g}, {change:+.0%})"


def jumps_in(bars: pd.DataFrame) -> list[Jump]:
    """The moves of one symbol's close that are both large and unusual for it."""
    close = bars["close"].to_numpy(float)
    moves, jumps = np.diff(np.log(close)), []
    for index in np.flatnonzero(np.abs(moves) > _LARGE).tolist():
        around = np.append(moves[max(0, index - _NEIGHBOURS) : index], moves[index + 1 : index + 1 + _NEIGHBOURS])
        if len(around) and abs(moves[index]) > _UNUSUAL * np.abs(around).mean():
            bar = bars.iloc[index + 1]
            is_adjusted = ADJUSTED in bars and bar[ADJUSTED] == 1
            is_likely = not is_adjusted and _is_of_a_splits_size(_move_between_bars(bars, index + 1))
            jumps.append(Jump(bar["symbol"], bar["time"], close[index], close[index + 1], is_likely))
    return jumps


def _move_between_bars(bars: pd.DataFrame, row: int) -> float:
    """A split comes before the day's open, so a fall after it is real. Weekly and longer bars hide that open."""
    before, close = bars["close"].iloc[row - 1], bars["close"].iloc[row]
    opening = bars["open"].iloc[row] if "open" in bars else math.nan
    spacing = np.median(np.diff(bars["time"].iloc[max(0, row - _NEIGHBOURS) : row + _NEIGHBOURS].to_numpy()))
    # Some sources have no opens, and write the previous close in their place.
    is_telling = opening > 0 and not math.isclose(opening, before) and spacing <= _LONGEST_DAILY_BAR
    return math.log((opening if is_telling else close) / before)


def _is_of_a_splits_size(move: float) -> bool:
    return abs(move) >= _ANY_SPLIT or abs(-move - _THREE_FOR_TWO) <= _NEAR
