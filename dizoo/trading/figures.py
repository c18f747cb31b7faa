"""A backtest's performance metrics, such as the return, the Sharpe ratio and the drawdown.

Ratios are of each bar's simple return, annualised, with no interest on cash.
"""

import math
from typing import Any

import numpy as np

from dizoo.trading.account import Record

Figures = dict[str, Any]
"""One strategy's entry in `backtest.json`: a number, or None, by name."""


def figures(equity: np.ndarray, bars_per_year: float) -> Figures:
    """The return and risk of an equity curve. A ratio that would divide by 0 is None."""
    returns = returns_of(equity)
    root = np.sqrt(bars_per_year)
    fall = float(drawdown(equity).max())
    deviation = returns.std(ddof=1) if len(returns) > 1 else 0.0
    downside = np.sqrt((returns.clip(max=0) ** 2).mean())
    cagr = float(np.expm1(min(np.log(equity[-1] / equity[0]) * bars_per_year / len(returns), 600)))
    return {
        "total_return": float(equity[-1] / equity[0] - 1),
        "sharpe": _ratio(returns.mean() * root, deviation),
        "max_drawdown": fall,
        "cagr": cagr,
        "volatility": float(deviation * root),
        "sortino": _ratio(returns.mean() * root, downside),
        "calmar": _ratio(cagr, fall),
    }


def figures_of(record: Record, buy_and_hold: Record, bars_per_year: float) -> Figures:
    """A strategy's metrics: those of `figures`, and its exposure, costs, trading and beta against buy-and-hold."""
    returns = returns_of(record.equity)
    benchmark = returns_of(buy_and_hold.equity)
    gross = np.abs(record.weights[1:]).sum(1)
    return figures(record.equity, bars_per_year) | {
        "beta": _ratio((returns * (benchmark - benchmark.mean())).mean(), benchmark.var()),
        "exposure": float(gross.mean()),
        "max_exposure": float(gross.max()),
        "gross_return": record.gross_equity - 1,
        "break_even_fee": break_even_fee(float(record.equity[-1]), record.turnover, record.fee),
        "costs": record.costs,
        "turnover": record.turnover,
        "trades": len(record.trades),
    }


def break_even_fee(final_equity: float, turnover: float, fee: float) -> float | None:
    """The fee at which the same trades would gain nothing, to first order in the fee.

    It is None if nothing was traded, or if they lose even with no fee.
    """
    if not turnover:
        return None
    highest = fee + math.log(final_equity) / turnover
    return highest if highest > 0 else None


def returns_of(equity: np.ndarray) -> np.ndarray:
    return equity[1:] / equity[:-1] - 1


def drawdown(equity: np.ndarray) -> np.ndarray:
    """(bars,): the fall from the highest equity so far, as a positive fraction."""
    return 1 - equity / np.maximum.accumulate(equity)


def returns_by(unit: str, time: np.ndarray, equity: np.ndarray) -> dict[np.datetime64, float]:
    """The return in each month ("M") or year ("Y"). The first bar only gives the starting equity."""
    spans = time[1:].astype(f"datetime64[{unit}]")
    ends = np.flatnonzero(np.append(spans[1:] != spans[:-1], True))
    return dict(zip(spans[ends], returns_of(equity[[0, *(ends + 1)]]).tolist()))


def _ratio(top: float, bottom: float) -> float | None:
    return float(top / bottom) if bottom > 1e-18 else None
