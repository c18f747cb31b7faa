"""The simple strategies that an agent must beat. They meet the ledger directly, so no subclass or rule changes them."""

from typing import Any, NamedTuple

import numpy as np

from dizoo.trading.account import Journal, Record, advance, opened
from dizoo.trading.features import moving_mean
from dizoo.trading.market import Market, Period
from dizoo.trading.rules import Sizing
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe import Universe

_LENGTHS = (5, 10, 20, 50, 100, 200)


class MovingAverage(NamedTuple):
    """Long while the close is above its mean over `bars`, and otherwise at the position `below`."""

    bars: int
    below: int

    def positions(self, market: Market, period: Period) -> np.ndarray:
        start = max(0, period[0] - self.bars)
        close = market.close[start : period[1]]
        mean = moving_mean(close - close[0], self.bars) + close[0]
        return np.where(close > mean * (1 + 1e-12), 1, self.below)[period[0] - start :]

    def __str__(self) -> str:
        return f"long above its {self.bars}-bar mean, and {'short' if self.below else 'flat'} below"


def best_moving_average(market: Market, period: Period, cfg: TradingConfig) -> MovingAverage:
    """By the sum of each bar's return after costs, which needs no ledger."""
    bars = slice(*period)
    returns = np.diff(np.log(np.vstack([market.fill[period[0] + 1 : period[1] + 1], market.close[period[1]]])), axis=0)

    def gain(rule: MovingAverage) -> float:
        held = rule.positions(market, period) * market.even_split(bars)
        return float((held * returns - (cfg.fee + cfg.slippage) * np.abs(np.diff(held, axis=0, prepend=0))).sum())

    return max((MovingAverage(bars, below) for below in range(cfg.lowest, 1) for bars in _LENGTHS), key=gain)


def follow(
    market: Market, period: Period, cfg: TradingConfig, targets: np.ndarray, sizes: np.ndarray, sizing: Sizing
) -> Record:
    """`targets` are the positions wanted after each bar, and `sizes` those of a full one. Both are (bars, assets)."""
    ledger = opened(market, period[0], cfg)
    journal, is_new = Journal(market, period, ledger, cfg.borrow_rate), np.diff(targets, axis=0, prepend=0).any(1)
    is_due: Any = is_new | bool(sizing.follows_drift or sizing.most_gross or isinstance(market, Universe))
    for step, due in enumerate(is_due.tolist()):
        positions, moves = ledger.positions, None
        if due or ledger.lacked_cash:
            now = np.array(ledger.positions), np.array(ledger.real_positions())
            positions, moves = (each.tolist() for each in sizing.orders(targets[step], sizes[step], *now))
        journal.note(advance(ledger, market, period[0] + step + 1, positions, moves))
    return journal.record()


def simple_strategies(
    market: Market, period: Period, cfg: TradingConfig, agents_trades: int, average: MovingAverage | None
) -> dict[str, Record]:
    """The random trader changes a position, to any other, about as often as the agent does."""
    even, rng, levels = market.even_split(slice(*period)), np.random.default_rng(0), 2 - cfg.lowest
    cash_account = cfg.model_copy(update={"rules": None})  # none of them buys with a loan
    held = Sizing(min(cfg.min_trade, 0.5), False, None, market.unit)

    def played(targets: np.ndarray, sizing: Sizing = held) -> Record:
        return follow(market, period, cash_account, targets, even, sizing)

    changes = rng.random(even.shape) < max(agents_trades, len(market.names)) / max(int(np.count_nonzero(even)), 1)
    at_random = ((changes * rng.integers(1, levels, even.shape)).cumsum(0) - cfg.lowest) % levels + cfg.lowest
    records = {"cash": played(0 * even), "buy_and_hold": played(np.broadcast_to(even[0], even.shape))}
    records["random"] = played(at_random * even)
    is_alone = len(market.names) == 1 and not isinstance(market, Universe)
    records["equal_weight"] = records["buy_and_hold"] if is_alone else played(even, held._replace(follows_drift=True))
    return records | ({"moving_average": played(average.positions(market, period) * even)} if average else {})
