"""Daily prices whose expected returns are known, so that a strategy can be scored without the luck of a test period."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

DEVIATION = 0.01  # of a day's return, which makes 16% a year
DAYS_A_YEAR = 261


class Kind(NamedTuple):
    fee: float
    columns: int  # that the trader may read
    mean: Callable[[np.ndarray], np.ndarray]  # from those columns to the next return, in deviations
    persistence: float = 0.9  # each column's correlation with its previous value


KINDS = {
    "walk": Kind(0.0005, 1, lambda x: 0 * x[:, 0]),
    "drift": Kind(0.0005, 1, lambda x: 0 * x[:, 0] + 0.5 / math.sqrt(DAYS_A_YEAR)),
    "signal": Kind(0.001, 1, lambda x: 0.06 * x[:, 0]),
    "product": Kind(0.001, 2, lambda x: 0.12 * x[:, 0] * x[:, 1]),
    "weak product": Kind(0.001, 2, lambda x: 0.06 * x[:, 0] * x[:, 1]),
}


class Series(NamedTuple):
    prices: pd.DataFrame  # each day opens at the previous close, so an order earns the whole of the next day
    columns: list[str]
    mean: np.ndarray  # each next day's expected return


def series(kind: Kind, seed: int, days: int = 7000) -> Series:
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((days, kind.columns))
    for day in range(1, days):
        x[day] = kind.persistence * x[day - 1] + math.sqrt(1 - kind.persistence**2) * x[day]
    mean = DEVIATION * kind.mean(x)
    close = 100 * np.cumprod(np.append(1, 1 + mean[:-1] + DEVIATION * rng.standard_normal(days - 1)))
    columns = [f"x{index}" for index in range(kind.columns)]
    dates = np.busday_offset(np.datetime64("2000-01-03"), np.arange(days))
    table = dict(date=dates, open=np.append(100, close[:-1]), close=close) | dict(zip(columns, x.T))
    return Series(pd.DataFrame(table), columns, mean)


def yearly(positions: np.ndarray, mean: np.ndarray, fee: float) -> tuple[float, float]:
    """The expected return after fees, and the turnover, for a year."""
    traded = np.abs(np.diff(positions, prepend=0))
    return DAYS_A_YEAR * float((positions * mean - fee * traded).mean()), DAYS_A_YEAR * float(traded.mean())


def best_possible(mean: np.ndarray, fee: float) -> float:
    """The yearly return of a trader who knows `mean`, and changes sides when it passes the best of 20 thresholds."""
    returns = []
    for threshold in np.arange(0, 1, 0.05) * fee:
        sides = pd.Series(np.sign(mean)).where(np.abs(mean) > threshold).ffill().fillna(0)
        returns.append(yearly(sides.to_numpy(), mean, fee)[0])
    return max(returns)
