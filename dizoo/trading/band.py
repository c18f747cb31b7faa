"""From a forecast of the next return to a position, with a no-trade band.

Where costs are proportional to the amount traded, the best policy trades only to the nearer edge of a range of
positions, and holds within it (Davis and Norman 1990).
"""

from typing import TypeVar

import numpy as np
from torch import Tensor

from dizoo.trading.training_bars import Frictions

Values = TypeVar("Values", np.ndarray, Tensor)
_WIDTHS = np.linspace(0, 1.5, 16)  # in units of the cost of a trade
_MOST_ROWS = 100_000  # on which a width is tried


def best_position(forecast: Values, shorting: float | Values, risk: float | Values) -> Values:
    """The position p that maximises p·forecast − risk·p²/2, less the cost of a short, if trading were free."""
    return (forecast.clip(min=0) + (forecast + shorting).clip(max=0)) / risk


def held_within(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The positions, along the first axis, of a trader who starts flat and moves only to stay in each row's range."""
    # Two clips in a row are one clip, so ranges can be joined over 1, 2, 4, ... rows in place of a loop over them all.
    low, high = low.copy(), high.copy()
    span = 1
    while span < len(low):
        later = low[span:], high[span:]
        low[span:], high[span:] = low[:-span].clip(*later), high[:-span].clip(*later)
        span *= 2
    return np.asarray(np.clip(0, low, high))


def positions_along(
    forecast: np.ndarray, band: float, frictions: Frictions, lowest: int, is_discrete: bool
) -> np.ndarray:
    """The positions that follow from a series of forecasts: a purchase or sale must be worth `band` to be made."""
    low, high = (
        best_position(forecast + side * band, frictions.shorting, frictions.risk).clip(lowest, 1) for side in (-1, 1)
    )
    return held_within(low.round(), high.round()) if is_discrete else held_within(low, high)


def best_band(
    forecast: np.ndarray, expected: np.ndarray, frictions: Frictions, lowest: int, is_discrete: bool
) -> float:
    """The band under which `forecast` earns most after costs, if each row's return is the `expected` one.

    The real returns play no part, so their noise cannot choose the band.
    """
    forecast, expected = forecast[-_MOST_ROWS:], expected[-_MOST_ROWS:]

    def gain(band: float) -> float:
        held = positions_along(forecast, band, frictions, lowest, is_discrete)
        costs = frictions.trading * np.abs(np.diff(held, prepend=0)) - frictions.shorting * held.clip(max=0)
        return float((held * expected - frictions.risk / 2 * held**2 - costs).sum())

    return float(max(_WIDTHS * frictions.trading, key=gain))
