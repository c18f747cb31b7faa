"""Applies `env.rules` to the agent's positions before they are ordered.

The rules are the user's function, a stop-loss, a volatility target, going flat overnight and a limit on leverage.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ding_lite.config import ConfigError
from dizoo.trading.features import function_named
from dizoo.trading.market import Market
from dizoo.trading.settings import RulesConfig, TradingConfig

_ROUNDING = 1e-6
_DAY, _SHORTEST_PAUSE = np.timedelta64(24, "h"), np.timedelta64(30, "m")


class Bar(NamedTuple):
    """One symbol's state at a bar's close, which is passed to `env.rules.function`."""

    symbol: str
    time: np.datetime64
    close: np.ndarray  # every close so far, the latest last
    position: float  # what is held now, as the agent counts positions
    equity: float  # of an account that began the episode with 1


class Rules:
    """Applies `env.rules` to `count` positions at once, which are called lines.

    The lines are the assets of one account, or one asset in each of many accounts.
    """

    def __init__(self, options: TradingConfig, market: Market, count: int) -> None:
        self._cfg = cfg = options.rules or RulesConfig()
        self._market = market
        self._long_only = options.long_only
        self._function = None if cfg.function is None else function_named(cfg.function, "env.rules.function")
        self._closing = closing_bars(market, cfg.flat_at_session_end) if cfg.flat_at_session_end else None
        self._side = np.zeros(count)  # -1, 0 or 1: what is held
        self._stopped = np.zeros(count)  # the side that a stop-loss has shut, or 0
        self._entry = np.ones(count)  # the price at which the side was entered

    def start(self, lines: np.ndarray | slice = slice(None)) -> None:
        """Forget the stop-losses of lines that begin an episode."""
        self._side[lines] = self._stopped[lines] = 0

    def targets(
        self, wanted: np.ndarray, held: np.ndarray, at: tuple[Any, Any], describe: Callable[[int], Bar]
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """Apply the rules to the `wanted` positions. Returns the target positions, and the size of a full position.

        `at` is each line's bar and asset in the market.
        """
        cfg = self._cfg
        size = 1.0
        if self._function:
            wanted = np.array([self._by_the_user(position, describe(line)) for line, position in enumerate(wanted)])
        if cfg.stop_loss:
            wanted = self._after_stops(wanted, np.sign(held), at, cfg.stop_loss)
        if cfg.volatility_target:
            size = np.minimum(cfg.volatility_target / self._market.volatility[at], max(cfg.max_leverage or 1, 1))
        target = wanted * size
        if self._closing is not None:
            target = np.where(self._closing[at[0]], 0.0, target)
        return target + 0.0, size  # which turns -0.0 into 0.0

    def _after_stops(self, wanted: np.ndarray, side: np.ndarray, at: tuple[Any, Any], limit: float) -> np.ndarray:
        """`wanted`, with 0 for each line whose stop-loss was hit by a loss of at least the fraction `limit`.

        A side that was stopped out stays shut until the agent has asked for something else, or under `re_entry` until
        the price is back where it was entered.
        """
        self._entry = np.where((side != self._side) & (side != 0), self._market.fill[at], self._entry)
        self._side = side
        stopped = np.where(side * (self._market.close[at] / self._entry - 1) <= -limit, side, self._stopped)
        self._stopped = np.where(np.sign(wanted) == stopped, stopped, 0.0)
        if self._cfg.re_entry:
            self._stopped[stopped * (self._market.close[at] - self._entry) >= 0] = 0.0
        return np.where(self._stopped != 0, 0.0, wanted)

    def _by_the_user(self, position: float, bar: Bar) -> float:
        assert self._function
        found = self._function(float(position), bar)
        if not isinstance(found, int | float | np.number) or not np.isfinite(found):
            raise ConfigError(f"env.rules.function returned {found!r} for {bar.symbol}, but it must return a position.")
        if found < 0 and self._long_only:
            raise ConfigError(f"env.rules.function returned {found!r} for {bar.symbol}, but env.long_only is set.")
        return float(found)


def closing_bars(market: Market, start: bool | str) -> np.ndarray:
    """A mask, (bars,), of the bars after which the order must be flat, for `env.rules.flat_at_session_end`.

    These are a session's last two bars, as orders fill a bar later, and all bars from `start` on if that is a time of
    day.
    """
    return np.concatenate([_closing_bars_of_a_symbol(time, start) for time in np.split(market.time, market.joins)])


def _closing_bars_of_a_symbol(time: np.ndarray, start: bool | str) -> np.ndarray:
    opening = _session_start(time)
    day = (time - opening).astype("datetime64[D]")
    clock = time - opening - day
    is_last = np.append(day[1:] > day[:-1], False)
    is_next_to_last = np.append(is_last[1:], False) & ~is_last
    usual = clock[is_next_to_last]
    if not len(usual):
        raise ConfigError("env.rules.flat_at_session_end needs several bars in a day, but these bars are a day apart.")
    if isinstance(start, str):
        hours, minutes = map(int, start.split(":"))
        is_late = clock >= (np.timedelta64(60 * hours + minutes, "m") - opening) % _DAY
    else:  # the data may end in the middle of its last day, which is taken to close when the latest days mostly did
        is_late = (day == day[-1]) & (clock >= np.median(usual[-5:]))
    return np.asarray(is_late | is_last | is_next_to_last)


def _session_start(time: np.ndarray) -> np.timedelta64:
    """When sessions start: at midnight, or after the longest pause if they run through it, as Sydney's do in UTC."""
    clocks = np.unique(time - time.astype("datetime64[D]"))
    pauses = np.diff(clocks, prepend=clocks[-1] - _DAY)
    runs_through_midnight = pauses.max() >= max(2 * pauses[0], _SHORTEST_PAUSE)
    return np.timedelta64(clocks[pauses.argmax()] if runs_through_midnight else 0, "us")


class Sizing(NamedTuple):
    """Turns target positions into orders: skips changes that are too small, and limits the gross exposure."""

    band: float  # of a full position; a smaller change is a hold
    follows_drift: bool  # a change is counted from the real weight, not from the last order
    most_gross: float | None
    unit: float | None  # of the equity, for a position of 1; None where each line is an account of its own

    @classmethod
    def of(cls, cfg: TradingConfig, unit: float | None) -> "Sizing":
        most_gross = cfg.rules.max_leverage if cfg.rules else None
        if cfg.max_weight:  # a separate account for one symbol knows nothing of the portfolio's exposure
            most_gross = None if unit is None else (most_gross or 1.0)
        is_continuous = cfg.positions == "continuous"
        band = cfg.min_trade if is_continuous else min(cfg.min_trade, 0.5)
        return cls(band, is_continuous, most_gross, unit)

    def orders(
        self, target: np.ndarray, size: np.ndarray | float, ordered: np.ndarray, real: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions to order, and which of them are trades.

        `size` is that of a full position, `ordered` the latest order, and `real` what that has drifted to.
        """
        if self.most_gross:
            room = self.most_gross / np.maximum(self._gross(target), self.most_gross)
            target, size = target * room, size * room
        change = np.abs(target - (real if self.follows_drift else ordered))
        moves = ((change >= self.band * size) & ((change > 0) | self.follows_drift)) | ((target == 0) & (real != 0))
        if self.most_gross:
            moves |= self._gross(np.where(moves, target, real)) > self.most_gross * (1 + _ROUNDING)
        return np.where(moves, target, ordered), moves

    def _gross(self, positions: np.ndarray) -> Any:
        return np.abs(positions) if self.unit is None else np.abs(positions).sum() * self.unit
