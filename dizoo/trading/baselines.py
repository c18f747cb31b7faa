"""The baselines of a backtest: cash, buy-and-hold, random, equal weight, a moving average and a regression.

They trade on the ledger directly, so neither an env subclass nor `env.rules` changes them.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dizoo.trading.account import Journal, Record, advance, open_ledger
from dizoo.trading.features import moving_mean
from dizoo.trading.linear import Linear, fit_linear
from dizoo.trading.market import Market, Period
from dizoo.trading.rules import Sizing
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe import Universe

_LENGTHS = (5, 10, 20, 50, 100, 200)


class MovingAverage(NamedTuple):
    """A baseline that is long while the close is above its mean over `bars` bars, and otherwise at position `below`."""

    bars: int
    below: int

    def positions(self, market: Market, period: Period) -> np.ndarray:
        """(bars, assets): the position wanted after each bar of the period but its last."""
        start = max(0, period[0] - self.bars)
        close = market.close[start : period[1]]
        mean = moving_mean(close - close[0], self.bars) + close[0]
        return np.where(close > mean * (1 + 1e-12), 1, self.below)[period[0] - start :]

    def __str__(self) -> str:
        return f"long above its {self.bars}-bar mean, and {'short' if self.below else 'flat'} below"


def best_moving_average(market: Market, period: Period, cfg: TradingConfig) -> MovingAverage:
    """The moving-average baseline that earns most in `period`.

    Earnings are the sum of each bar's return after costs, which needs no ledger.
    """
    bars = slice(*period)
    returns = np.diff(np.log(np.vstack([market.fill[period[0] + 1 : period[1] + 1], market.close[period[1]]])), axis=0)

    def gain(rule: MovingAverage) -> float:
        held = rule.positions(market, period) * market.even_split(bars)
        return float((held * returns - cfg.cost_rate * np.abs(np.diff(held, axis=0, prepend=0))).sum())

    return max((MovingAverage(bars, below) for below in range(cfg.lowest, 1) for bars in _LENGTHS), key=gain)


class FittedBaselines(NamedTuple):
    """The baselines that learn from the bars before the test. The folder of an older run may lack either."""

    moving_average: MovingAverage | None = None
    linear: Linear | None = None

    @classmethod
    def of(cls, market: Market, periods: Mapping[str, Period], cfg: TradingConfig) -> "FittedBaselines":
        before_the_test = periods["train"][0], periods["validation"][1]
        return cls(best_moving_average(market, periods["validation"], cfg), fit_linear(market, before_the_test, cfg))


def follow(
    market: Market, period: Period, cfg: TradingConfig, targets: np.ndarray, sizes: np.ndarray, sizing: Sizing
) -> Record:
    """Trade one account towards `targets`, the positions wanted after each bar, and return its record.

    `sizes` holds the size of a full position. Both arrays are (bars, assets).
    """
    ledger = open_ledger(market, period[0], cfg)
    journal = Journal(market, period, ledger, cfg)
    target_changes = np.asarray(np.diff(targets, axis=0, prepend=0).any(1))
    checks_every_bar = bool(sizing.follows_drift or sizing.most_gross or isinstance(market, Universe))
    for step, has_changed in enumerate(target_changes.tolist()):
        positions = ledger.positions
        moves = None
        if has_changed or checks_every_bar or ledger.lacked_cash:
            ordered, real = np.array(ledger.positions), np.array(ledger.real_positions())
            new_positions, is_trade = sizing.orders(targets[step], sizes[step], ordered, real)
            positions, moves = new_positions.tolist(), is_trade.tolist()
        journal.note(advance(ledger, market, period[0] + step + 1, positions, moves))
    return journal.record()


def simple_strategies(
    market: Market, period: Period, cfg: TradingConfig, agents_trades: int, fitted: FittedBaselines
) -> dict[str, Record]:
    """The built-in strategies' records. The random trader changes a position about as often as the agent does."""
    even = market.even_split(slice(*period))
    rng = np.random.default_rng(0)
    levels = 2 - cfg.lowest  # short, flat and long, or only the last two
    cash_account = cfg.model_copy(update={"rules": None})  # none of them buys with a loan
    keeping_units = Sizing(band=min(cfg.min_trade, 0.5), follows_drift=False, most_gross=None, unit=market.unit)

    def played(targets: np.ndarray, sizing: Sizing = keeping_units) -> Record:
        return follow(market, period, cash_account, targets, even, sizing)

    changes = rng.random(even.shape) < max(agents_trades, len(market.names)) / max(int(np.count_nonzero(even)), 1)
    at_random = ((changes * rng.integers(1, levels, even.shape)).cumsum(0) - cfg.lowest) % levels + cfg.lowest
    records = {"cash": played(0 * even), "buy_and_hold": played(np.broadcast_to(even[0], even.shape))}
    records["random"] = played(at_random * even)
    if len(market.names) == 1 and not isinstance(market, Universe):
        records["equal_weight"] = records["buy_and_hold"]
    else:
        records["equal_weight"] = played(even, keeping_units._replace(follows_drift=True))
    if fitted.moving_average:
        records["moving_average"] = played(fitted.moving_average.positions(market, period) * even)
    if fitted.linear:
        records["linear"] = played(fitted.linear.positions(market, period, cfg) * even)
    return records
