"""A trading account's bookkeeping, from which both the rewards and the backtest's metrics come."""

from collections.abc import Collection, Sequence
from operator import mul
from typing import NamedTuple

RUIN = 1e-6  # the equity at which an account is wiped out
_ROUNDING = 1e-9  # of the equity


class Trade(NamedTuple):
    """One asset's purchase or sale, in an account that started with an equity of 1."""

    asset: int
    price: float
    units: float  # bought; negative if sold
    position: float  # after the trade; of a purchase that was cut, the part that was filled
    cost: float  # the fee and the slippage
    equity: float  # after the trade


class Ledger:
    """A trading account, which starts flat with an equity of 1.

    A position of 1 is worth `unit` of the equity when it is taken: by default 1/n of it, for n assets.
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
        self._unit = unit or 1 / len(prices)
        self._may_borrow = may_borrow or free_loans
        self.loan_rate = 0.0 if free_loans else borrow_rate  # for borrowed cash
        self._prices = prices
        self._rate = fee + slippage
        self._borrow_rate = borrow_rate
        self.units = [0.0] * len(prices)
        self.positions: Sequence[float] = [0.0] * len(prices)
        self.equity = 1.0
        self.turnover = 0.0
        self.ruined = False
        self.lacked_cash = False  # whether the latest order had a purchase that found no cash at all

    @property
    def cash(self) -> float:
        """The cash, including the proceeds of shorts. It is negative in an account that has borrowed."""
        return self.equity - sum(map(mul, self.units, self._prices))

    def mark(self, prices: Sequence[float], years: float = 0.0) -> None:
        """Value the account at new prices, and charge `years` of interest on borrowed cash and shorts.

        The interest is on their value at the previous prices.
        """
        equity = self.equity
        if years and self.loan_rate:
            equity += self.loan_rate * years * min(self.cash, 0.0)
        for units, before, now in zip(self.units, self._prices, prices):
            equity += units * (now - before + (self._borrow_rate * years * before if units < 0 else 0.0))
        self._prices = prices
        self._settle(equity)

    def real_positions(self) -> list[float]:
        """Each asset's position at the latest prices, which drifts away from the position that was ordered."""
        full = self._unit * self.equity
        return [units * price / full for units, price in zip(self.units, self._prices)]

    def hold(self, positions: Sequence[float]) -> None:
        """Set the positions, with no trade and no cost."""
        self.positions = positions
        self.units = [position * self._unit * self.equity / price for position, price in zip(positions, self._prices)]

    def trade(
        self, positions: Sequence[float], chosen: Sequence[bool] | None = None, halted: Collection[int] = ()
    ) -> list[Trade]:
        """Trade the `chosen` assets to `positions` at the latest prices, and return the trades.

        By default the chosen assets are those whose position has changed. The `halted` assets cannot be sold to raise
        cash.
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
            guess = after
            numerator, denominator = before, 1.0
            for _, weight, held in moves:
                signed = rate if weight * guess > held else -rate
                numerator += signed * held
                denominator += signed * weight
            after = numerator / denominator
            if after == guess or len(moves) == 1:
                break
        targets = {asset: weight * after for asset, weight, _ in moves}
        cut = [] if self._may_borrow else self._cut_to_the_cash(targets, halted)
        filled = positions
        self.lacked_cash = False
        if cut:
            after = before - rate * sum(abs(value - units[asset] * prices[asset]) for asset, value in targets.items())
            positions, filled = list(positions), list(positions)
            for asset in cut:
                filled[asset] = targets.get(asset, units[asset] * prices[asset]) / (share * max(after, RUIN))
                if not filled[asset]:
                    positions[asset] = 0.0
                    self.lacked_cash = True
        trades = []
        for asset, value in targets.items():
            price = prices[asset]
            amount = value - units[asset] * price
            units[asset] = value / price
            self.turnover += abs(amount) / before
            trades.append(Trade(asset, price, amount / price, filled[asset], rate * abs(amount), max(after, RUIN)))
        self.positions = positions
        self._settle(after)
        return trades

    def _cut_to_the_cash(self, targets: dict[int, float], halted: Collection[int]) -> list[int]:
        """Lower the `targets`, which are values to hold, until no loan is needed. Returns the assets lowered.

        All purchases are cut by the same fraction, and none spends the cash that it would take to close the shorts.
        Closing a short is never cut: if that needs more than the cash, the same fraction of every long is sold.
        """
        held = list(map(mul, self.units, self._prices))
        rounding = _ROUNDING * self.equity
        cash = self.equity - sum(held)
        purchases = {}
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
            equity = RUIN
            self.ruined = True
            self.units = [0.0] * len(self.units)
            self.positions = [0.0] * len(self.units)
        self.equity = equity
