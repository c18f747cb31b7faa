"""The account from which both the rewards and the backtest's figures come."""

from collections.abc import Sequence
from typing import NamedTuple

RUIN = 1e-6


class Trade(NamedTuple):
    asset: int
    price: float
    units: float  # bought; negative if sold
    position: float  # after the trade
    cost: float  # the fee and the slippage
    equity: float  # after the trade


class Ledger:
    """Starts flat, with an equity of 1. A position of 1 in one of n assets is worth 1/n of the equity when it is taken.

    Holding a position keeps its units, not its weight, and is no trade.
    """

    def __init__(self, prices: Sequence[float], fee: float, slippage: float = 0.0, borrow_rate: float = 0.0) -> None:
        self._prices, self._rate, self._borrow_rate = prices, fee + slippage, borrow_rate
        self.units = [0.0] * len(prices)
        self.positions: Sequence[float] = [0.0] * len(prices)
        self.equity, self.turnover, self.ruined = 1.0, 0.0, False

    def mark(self, prices: Sequence[float], years: float = 0.0) -> None:
        """Value the account at new prices. Shorts pay for being borrowed for `years`, on their value before."""
        equity = self.equity
        for units, before, now in zip(self.units, self._prices, prices):
            equity += units * (now - before + (self._borrow_rate * years * before if units < 0 else 0.0))
        self._prices = prices
        self._settle(equity)

    def trade(self, positions: Sequence[float]) -> list[Trade]:
        """At the latest prices, move the assets whose position has changed."""
        prices, units, rate, share = self._prices, self.units, self._rate, 1 / len(positions)
        moves = [
            (asset, new * share, units[asset] * prices[asset])
            for asset, (old, new) in enumerate(zip(self.positions, positions))
            if new != old
        ]
        if self.ruined or not moves:
            return []
        # Positions are sized by the equity left after their costs: E′ = E − rate·Σ|weight·E′ − held|. That is linear
        # once it is known which assets are bought, and a second pass corrects any that the first guess had wrong.
        before = after = self.equity
        for _ in range(len(moves) + 1):
            top, bottom, guess = before, 1.0, after
            for _, weight, held in moves:
                signed = rate if weight * guess > held else -rate
                top, bottom = top + signed * held, bottom + signed * weight
            after = top / bottom
            if after == guess or len(moves) == 1:
                break
        trades = []
        for asset, weight, held in moves:
            amount, price = weight * after - held, prices[asset]
            units[asset] = weight * after / price
            self.turnover += abs(amount) / before
            trades.append(Trade(asset, price, amount / price, positions[asset], rate * abs(amount), max(after, RUIN)))
        self.positions = positions
        self._settle(after)
        return trades

    def _settle(self, equity: float) -> None:
        if equity <= RUIN:
            equity, self.ruined = RUIN, True
            self.units, self.positions = [0.0] * len(self.units), [0.0] * len(self.units)
        self.equity = equity
