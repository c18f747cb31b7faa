"""Steps a trading account through a market bar by bar, and records its equity, weights and trades."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dizoo.trading.ledger import RUIN, Ledger, Trade
from dizoo.trading.market import Market, Period
from dizoo.trading.settings import TradingConfig


def open_ledger(market: Market, bar: int, cfg: TradingConfig) -> Ledger:
    """A flat account with an equity of 1, at the close of `bar`."""
    prices = market.close[bar].tolist()
    return Ledger(prices, cfg.fee_rate, cfg.slippage, cfg.borrow_rate, market.unit, cfg.may_borrow, market.free_loans)


def advance(
    ledger: Ledger, market: Market, bar: int, positions: Sequence[float], moves: list[bool] | None = None
) -> list[Trade]:
    """Move `ledger` to the close of `bar`, trading to `positions` at that bar's fill price.

    `moves` marks the assets to trade; by default those whose position is new.
    """
    ledger.mark(market.fill[bar].tolist(), market.years_since_the_last_bar.item(bar))
    if moves is not None:
        trades = ledger.trade(*market.possible(bar, list(positions), moves), market.halted(bar))
    else:
        trades = ledger.trade(positions) if positions != ledger.positions else []
    ledger.mark(market.close[bar].tolist())
    return trades


@dataclass(frozen=True)
class Record:
    """One strategy's results over one period: its equity curve, weights, profits, trades and costs."""

    equity: np.ndarray  # (bars,): starts with 1, and stays at its floor after ruin
    weights: np.ndarray  # (bars, assets): each holding's share of the equity at each close
    profits: np.ndarray  # (assets,), after costs
    trades: list[tuple[int, Trade]]  # each with its bar
    turnover: float
    costs: float  # fees, slippage and borrowing
    gross_equity: float  # at the end, had the same weights been held at no cost
    fee: float


class Journal:
    """Collects a ledger's equity, units and trades after each bar of a period, for a `Record`."""

    def __init__(self, market: Market, period: Period, ledger: Ledger, cfg: TradingConfig) -> None:
        self._market = market
        self._period = period
        self._ledger = ledger
        self._cfg = cfg
        self._equity = [1.0]
        self._units = [ledger.units[:]]
        self._trades: list[tuple[int, Trade]] = []

    @property
    def bars(self) -> int:
        return len(self._equity) - 1

    def note(self, trades: list[Trade]) -> None:
        self._equity.append(self._ledger.equity)
        self._units.append(self._ledger.units[:] if trades or self._ledger.ruined else self._units[-1])
        if trades:
            self._trades += [(self._period[0] + self.bars, trade) for trade in trades]

    def record(self) -> Record:
        """The record of the whole period. An account that stopped early holds cash from then on."""
        market = self._market
        first, last = self._period
        bars = slice(first, first + self.bars + 1)
        equity = np.array(self._equity)
        units = np.array(self._units)
        before = units[:-1]
        close, fill = market.close[bars], market.fill[bars][1:]
        years = market.years_since_the_last_bar[bars][1:, None]
        values = before * close[:-1]
        # Borrowed cash is put down to the longs, by their values.
        loans = (values.sum(1) - equity[:-1]).clip(min=0)[:, None]
        longs = values.clip(min=0)
        borrowed = loans * longs / longs.sum(1, keepdims=True).clip(min=RUIN)
        interest = (borrowed * self._ledger.loan_rate - values.clip(max=0) * self._cfg.borrow_rate) * years
        costs, costs_by_bar = interest.sum(0), interest.sum(1)
        for bar, trade in self._trades:
            costs[trade.asset] += trade.cost
            costs_by_bar[bar - first - 1] += trade.cost
        missing = 0, last - first - self.bars
        return Record(
            equity=np.pad(equity, missing, "edge"),
            weights=np.pad(units * close / equity[:, None], (missing, (0, 0))),
            profits=(before * (fill - close[:-1]) + units[1:] * (close[1:] - fill)).sum(0) - costs,
            trades=self._trades,
            turnover=self._ledger.turnover,
            costs=float(costs.sum()),
            gross_equity=float(np.prod((equity[1:] + costs_by_bar) / equity[:-1])),
            fee=self._cfg.fee_rate,
        )
