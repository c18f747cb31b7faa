"""The account from which both the rewards and the backtest's figures come."""

from collections.abc import Collection, Sequence
from operator import mul
from typing import NamedTuple

RUIN = 1e-6
_ROUNDING = 1e-9  # of the equity


class Trade(NamedTuple):
    asset: int
    price: float
    units: float  # bought; negative if sold
    position: float  # after the trade; of a purchase that was cut, the part that was filled
    cost: float  # the fee and the slippage
    equity: float  # after the trade


class Ledger:
    """Starts flat, with an equity of 1. A position of 1 is worth `unit` of the equity when taken: by default 1/n.

    Holding a position keeps its units, not its weight, and is no trade. Unless the account `may_borrow`, a purchase is
    cut to the cash that there is. What was filled then counts as the position ordered, and so keeps its units too.
    """

    def __init__(
        self,
        prices: Sequence[float],
        fee: float,
        slippage: float = 0.0,
        borrow_rate: float = 0.0,
        unit: float = 0.0,
        may_borrow: bool = False,
        free_loans: bool = False,
    ) -> None:
        self._unit, self._may_borrow = unit or 1 / len(prices), may_borrow or free_loans
        self.loan_rate = 0.0 if free_loans else borrow_rate  # for borrowed cash
        self._prices, self._rate, self._borrow_rate = prices, fee + slippage, borrow_rate
        self.units = [0.0] * len(prices)
        self.positions: Sequence[float] = [0.0] * len(prices)
        self.equity, self.turnover, self.ruined = 1.0, 0.0, False
        self.lacked_cash = False  # so that a position of the latest order was not taken at all

    @property
    def cash(self) -> float:
        """With what shorts were sold for. It is negative in an account that has borrowed."""
        return self.equity - sum(map(mul, self.units, self._prices))

    def mark(self, prices: Sequence[float], years: float = 0.0) -> None:
        """Value the account at new prices. Borrowed cash and shorts pay for `years`, on their value before."""
        equity = self.equity
        if years and self.loan_rate:
            equity += self.loan_rate * years * min(self.cash, 0.0)
        for units, before, now in zip(self.units, self._prices, prices):
            equity += units * (now - before + (self._borrow_rate * years * before if units < 0 else 0.0))
        self._prices = prices
        self._settle(equity)

    def real_positions(self) -> list[float]:
        """As they have drifted with the prices."""
        full = self._unit * self.equity
        return [units * price / full for units, price in zip(self.units, self._prices)]

    def hold(self, positions: Sequence[float]) -> None:
        """Take these to be what is held, at no cost."""
        self.positions = positions
        self.units = [own * self._unit * self.equity / price for own, price in zip(positions, self._prices)]

    def trade(
        self, positions: Sequence[float], chosen: Sequence[bool] | None = None, halted: Collection[int] = ()
    ) -> list[Trade]:
        """At the latest prices, move the `chosen` assets: by default those whose position has changed.

        The `halted` assets cannot be sold to raise cash.
        """
        prices, units, rate, share = self._prices, self.units, self._rate, self._unit
        if chosen is not None:
            positions = [new if moves else old for old, new, moves in zip(self.positions, positions, chosen)]
        moves = [
            (asset, new * share, units[asset] * prices[asset])
            for asset, (old, new) in enumerate(zip(self.positions, positions))
            if (new != old if chosen is None else chosen[asset] and (new or units[asset]))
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
        targets = {asset: weight * after for asset, weight, _ in moves}
        cut = [] if self._may_borrow else self._cut_to_the_cash(targets, halted)
        filled, self.lacked_cash = positions, False
        if cut:
            after = before - rate * sum(abs(value - units[asset] * prices[asset]) for asset, value in targets.items())
            positions, filled = list(positions), list(positions)
            for asset in cut:
                filled[asset] = targets.get(asset, units[asset] * prices[asset]) / (share * max(after, RUIN))
                if not filled[asset]:
                    positions[asset], self.lacked_cash = 0.0, True
        trades = []
        for asset, value in targets.items():
            amount, price = value - units[asset] * prices[asset], prices[asset]
            units[asset] = value / price
            self.turnover += abs(amount) / before
            trades.append(Trade(asset, price, amount / price, filled[asset], rate * abs(amount), max(after, RUIN)))
        self.positions = positions
        self._settle(after)
        return trades

    def _cut_to_the_cash(self, targets: dict[int, float], halted: Collection[int]) -> list[int]:
        """Lower the `targets`, which are values to hold, until no loan is needed. Returns the assets lowered.

        All purchases are cut by one share, and none spends the cash that it would take to close the shorts. Closing a
        short is never cut: if that needs more than the cash, one share of every long is sold.
        """
        held, rounding = list(map(mul, self.units, self._prices)), _ROUNDING * self.equity
        cash, purchases = self.equity - sum(held), {}
        for asset, value in targets.items():
            cash -= value - held[asset] + self._rate * abs(value - held[asset])
            if value > max(held[asset], 0.0):
                purchases[asset] = value - max(held[asset], 0.0)
        spare = cash + sum(min(targets.get(asset, value), 0.0) for asset, value in enumerate(held))
        if spare >= -rounding:
            return []
        if purchases:
            cost = sum(purchases.values()) * (1 + self._rate)
            unpaid = min(-spare / cost, 1.0)
            cash += unpaid * cost
            for asset, purchase in purchases.items():
                targets[asset] -= unpaid * purchase
                if targets[asset] <= rounding:
                    targets[asset] = 0.0
                if abs(targets[asset] - held[asset]) <= rounding:
                    del targets[asset]
        if cash >= -rounding:
            return list(purchases)
        values = [targets.get(asset, value) for asset, value in enumerate(held)]
        longs = {asset: value for asset, value in enumerate(values) if value > 0 and asset not in halted}
        proceeds = sum(longs.values()) * (1 - self._rate)
        for asset, value in longs.items():
            targets[asset] = value * max(1 + cash / proceeds, 0.0)
        return list(purchases | longs)

    def _settle(self, equity: float) -> None:
        if equity <= RUIN:
            equity, self.ruined = RUIN, True
            self.units, self.positions = [0.0] * len(self.units), [0.0] * len(self.units)
        self.equity = equity
