"""Works out the orders, in whole units, that take an account's holdings to their targets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_ROUNDING = 1e-6  # of a unit, so that a target of 39.9999999 is 40
_MOST_PASSES = 100


class Holding(NamedTuple):
    """What an account holds of one symbol, and what it should hold."""

    units: float  # negative for a short
    price: float
    target: float | None  # a share of the equity; None if the symbol cannot be traded
    full: float  # the share of the equity that a full position takes


def side_of(position: float) -> int:
    """1 for long, -1 for short, and 0 for under half of a full position."""
    if abs(position) < 0.5:
        return 0
    return 1 if position > 0 else -1


def whole_orders(
    holdings: Sequence[Holding], cash: float, *, cost_rate: float, min_trade: float, may_borrow: bool, keeps_units: bool
) -> list[int]:
    """The units to buy of each holding, negative to sell. The account that results needs no further orders.

    A holding is rounded towards zero, and so never past its target. A change of under `min_trade` of a full position is
    no order, unless the target is flat. `cash` includes the proceeds of shorts, and `cost_rate` is the fee and the
    slippage, as a fraction of the amount traded. Unless the account `may_borrow`, purchases are cut as `Ledger` cuts
    them.

    With `keeps_units`, a holding that is already on its target's side is never trimmed, and is topped up only from the
    cash that the other orders leave.
    """
    orders = [0] * len(holdings)
    # Costs lower the equity, and rounding leaves cash over. Either can call for another order, so that is added now.
    for _ in range(_MOST_PASSES):
        filled = [holding._replace(units=holding.units + order) for holding, order in zip(holdings, orders)]
        account = _Account(filled, _cash_after(holdings, orders, cash, cost_rate), cost_rate, min_trade, keeps_units)
        further = account.wanted_orders()
        if not may_borrow:
            further = account.with_sales_for_covers(account.cut_to_the_cash(further))
        if not any(further):
            break
        orders = [order + more for order, more in zip(orders, further)]
    return orders


class _Account:
    """One pass of `whole_orders` over an account."""

    def __init__(
        self, holdings: Sequence[Holding], cash: float, cost_rate: float, min_trade: float, keeps_units: bool
    ) -> None:
        self._holdings = holdings
        self._cash = cash
        self._cost_rate = cost_rate
        self._min_trade = min_trade
        self._keeps_units = keeps_units
        self._equity = cash + sum(holding.units * holding.price for holding in holdings)

    def wanted_orders(self) -> list[int]:
        """The orders for an account that has cash enough."""
        orders = [self._order_for(holding, self._equity) for holding in self._holdings]
        turnover = sum(abs(order) * holding.price for holding, order in zip(self._holdings, orders))
        equity_after = max(self._equity - self._cost_rate * turnover, 0.0)
        return [self._order_for(holding, equity_after) for holding in self._holdings]

    def cut_to_the_cash(self, wanted: list[int]) -> list[int]:
        """`wanted`, with the purchases cut by one fraction to the cash there is. Top-ups get what is then left.

        Covering a short is no purchase, and is never cut. The cash that would cover the remaining shorts is not spent.
        """
        holdings = self._holdings
        orders = [min(order, _whole(max(-holding.units, 0))) for holding, order in zip(holdings, wanted)]
        purchases = {index: wanted[index] - order for index, order in enumerate(orders) if wanted[index] > order}
        top_ups = [index for index in purchases if self._is_kept(holdings[index])]
        others = [index for index in purchases if not self._is_kept(holdings[index])]
        for group in filter(None, (others, top_ups)):
            shorts = sum(max(-holding.units - order, 0) * holding.price for holding, order in zip(holdings, orders))
            spare = _cash_after(holdings, orders, self._cash, self._cost_rate) - shorts
            cost = sum(purchases[index] * holdings[index].price for index in group) * (1 + self._cost_rate)
            paid = min(max(spare / cost, 0.0), 1.0)
            for index in group:
                order = orders[index] + _whole(paid * purchases[index])
                if not self._is_too_small(order, holdings[index]):
                    orders[index] = order
        return orders

    def with_sales_for_covers(self, orders: list[int]) -> list[int]:
        """`orders`, with the same fraction of every long sold if covering shorts takes more than the cash."""
        holdings = self._holdings
        lacking = -_cash_after(holdings, orders, self._cash, self._cost_rate)
        longs = {
            index: _whole(holding.units + orders[index])
            for index, holding in enumerate(holdings)
            if holding.target is not None and holding.units + orders[index] >= 1
        }
        has_cover = any(order > 0 and holding.units < 0 for holding, order in zip(holdings, orders))
        if lacking <= 0 or not has_cover or not longs:
            return orders
        proceeds = sum(units * holdings[index].price for index, units in longs.items()) * (1 - self._cost_rate)
        sold = min(lacking / proceeds, 1.0)
        return [order - math.ceil(sold * longs.get(index, 0)) for index, order in enumerate(orders)]

    def _order_for(self, holding: Holding, equity_after: float) -> int:
        """One holding's order. `equity_after` is the equity that the costs of all the orders will leave."""
        if holding.target is None or self._equity <= 0:
            return 0
        going_flat = _whole(-holding.units)
        if holding.target == 0:
            return going_flat
        side = 1 if holding.target > 0 else -1
        held = side * holding.units  # from here on, units count towards the target's side
        target = abs(holding.target) * self._equity / holding.price
        if self._is_too_small(target - held, holding) or (held > target and self._is_kept(holding)):
            return 0
        if held < target:  # it must not grow so far that it would be trimmed once the costs are paid
            untrimmed = (abs(holding.target) + self._min_trade * holding.full) * equity_after / holding.price
            target = max(min(target, untrimmed), held)
        change = math.floor(target - held + _ROUNDING)
        if held + change < 0:  # a fraction of a unit is held, and no whole order ends between zero and the target
            return going_flat
        return 0 if self._is_too_small(change, holding) else side * change

    def _is_kept(self, holding: Holding) -> bool:
        if not self._keeps_units or not holding.target:
            return False
        position = holding.units * holding.price / (holding.full * self._equity)
        return side_of(position) * holding.target > 0

    def _is_too_small(self, units: float, holding: Holding) -> bool:
        return abs(units) + _ROUNDING < self._min_trade * holding.full * self._equity / holding.price


def _cash_after(holdings: Sequence[Holding], orders: Sequence[int], cash: float, cost_rate: float) -> float:
    return cash - sum((order + cost_rate * abs(order)) * holding.price for holding, order in zip(holdings, orders))


def _whole(units: float) -> int:
    """`units`, rounded towards zero."""
    return math.trunc(units + math.copysign(_ROUNDING, units))
