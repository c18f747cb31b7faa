"""Moving a ledger through a market bar by bar, and the record of where it went."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dizoo.trading.ledger import RUIN, Ledger, Trade
from dizoo.trading.market import Market, Period
from dizoo.trading.settings import TradingConfig


def opened(market: Market, bar: int, cfg: TradingConfig) -> Ledger:
    prices = market.close[bar].tolist()
    return Ledger(prices, cfg.fee, cfg.slippage, cfg.borrow_rate, market.unit, cfg.may_borrow, market.free_loans)


def advance(
    ledger: Ledger, market: Market, bar: int, positions: Sequence[float], moves: list[bool] | None = None
) -> list[Trade]:
    """To `bar`'s close, trading at its fill. `moves` says which assets; by default those whose position is new."""
    ledger.mark(market.fill[bar].tolist(), market.years_since_the_last_bar.item(bar))
    if moves is not None:
        trades = ledger.trade(*market.possible(bar, list(positions), moves), market.halted(bar))
    else:
        trades = ledger.trade(positions) if positions != ledger.positions else []
    ledger.mark(market.close[bar].tolist())
    return trades


@dataclass(frozen=True)
class Record:
    """One strategy through one period. `equity` starts with 1, and stays at its floor after ruin."""

    equity: np.ndarray
    weights: np.ndarray  # (bars, assets): each holding's share of the equity at each close
    profits: np.ndarray  # (assets,), after costs
    trades: list[tuple[int, Trade]]  # each with its bar
    turnover: float
    costs: float  # fees, slippage and borrowing


class Journal:
    """Notes a ledger after each bar of a period."""

    def __init__(self, market: Market, period: Period, ledger: Ledger, borrow_rate: float) -> None:
        self._market, self._period, self._ledger, self._borrow_rate = market, period, ledger, borrow_rate
        self._equity, self._units, self._trades = [1.0], [ledger.units[:]], list[tuple[int, Trade]]()

    @property
    def bars(self) -> int:
        return len(self._equity) - 1

    def note(self, trades: list[Trade]) -> None:
        self._equity.append(self._ledger.equity)
        self._units.append(self._ledger.units[:] if trades or self._ledger.ruined else self._units[-1])
        if trades:
            self._trades += [(self._period[0] + self.bars, trade) for trade in trades]

    def record(self) -> Record:
        """An account that stopped early holds cash from then on."""
        market, (first, last) = self._market, self._period
        bars, units = slice(first, first + self.bars + 1), np.array(self._units)
        close, fill, before = market.close[bars], market.fill[bars][1:], units[:-1]
        years = market.years_since_the_last_bar[bars][1:, None]
        equity, values = np.array(self._equity), before * close[:-1]
        # Borrowed cash is put down to the longs, by their values.
        loans, longs = (values.sum(1) - equity[:-1]).clip(min=0)[:, None], values.clip(min=0)
        borrowed = loans * longs / longs.sum(1, keepdims=True).clip(min=RUIN)
        costs = ((borrowed * self._ledger.loan_rate - values.clip(max=0) * self._borrow_rate) * years).sum(0)
        for _, trade in self._trades:
            costs[trade.asset] += trade.cost
        profits = (before * (fill - close[:-1]) + units[1:] * (close[1:] - fill)).sum(0) - costs
        missing = 0, last - first - self.bars
        weights = np.pad(units * close / equity[:, None], (missing, (0, 0)))
        turnover = self._ledger.turnover
        return Record(np.pad(equity, missing, "edge"), weights, profits, self._trades, turnover, float(costs.sum()))
