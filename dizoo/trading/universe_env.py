"""A universe as a batched env. Each row trades one symbol in an account of its own, so one policy serves them all."""

from typing import Any

import gymnasium
import numpy as np

from dizoo.trading.hooks import TradingHooks
from dizoo.trading.ledger import RUIN
from dizoo.trading.loading import load_market
from dizoo.trading.market import periods_of
from dizoo.trading.rules import Bar, Rules, Sizing
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe import Universe


class UniverseEnv(TradingHooks, gymnasium.vector.VectorEnv):
    """A row sees and earns what `TradingEnv` would on that symbol alone.

    A training episode is a random stretch of a random symbol. With `period`, row i plays the i-th symbol through it.
    """

    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    outlives_ruin = False  # for a portfolio, which a symbol's own account being wiped out does not end

    def __init__(self, num_envs: int | None = None, market: Any = None, period: Any = None, **keys: Any) -> None:
        own = self._own = TradingConfig.within(keys)
        market, split = market or load_market(own), period or "train"
        self.period = periods_of(market, own)[split] if isinstance(split, str) else split
        self.market: Universe = market.part(split) if isinstance(split, str) else market
        self._symbols, self._first, self._last = self.market.spans(self.period)
        self.num_envs, self._is_whole, lines = num_envs or len(self._symbols), bool(period), self.market.lines
        longest = int((self._last - self._first).max())
        self.max_episode_steps = longest if self._is_whole else min(own.episode_length, longest)
        self._rules = Rules(own, lines, self.num_envs) if own.rules else None
        self._sizing, self.single_action_space = Sizing.of(own, None), own.action_space(1)
        self.single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (lines.features.shape[1] + 1,))
        self.symbol, self.bar, self._end = np.zeros((3, self.num_envs), np.int64)  # the bars are those of `lines`
        self._equity, self._units, self.positions = np.zeros((3, self.num_envs))

    @classmethod
    def rows_for(cls, cfg: TradingConfig, split: str) -> int:
        return cls(period=split, **dict(cfg)).num_envs

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self._start(np.arange(self.num_envs))
        return self.observe(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        before, (positions, moves) = self._equity, self.orders_for(actions)
        self._fill(positions, moves)
        if self.outlives_ruin and (ruined := self._equity <= RUIN).any():
            self._equity[ruined] = 1
            self.hold(ruined, positions[ruined])
        reward, ruined = self._own.reward_for(np.log(self._equity / before)), self._equity <= RUIN
        out_of_data, info = (self.bar == self._end) & ~ruined, {}
        if len(ended := np.flatnonzero(ruined | out_of_data)):
            info["final_obs"] = self.observe()
            self._start(ended)
        return self.observe(), reward, ruined, out_of_data, info

    def observe(self) -> np.ndarray:
        return np.column_stack([self.market.features[self.bar], self.positions.astype(np.float32)])

    def hold(self, rows: np.ndarray, positions: Any) -> None:
        """Take these to be what is held in those rows."""
        self.positions[rows] = positions
        self._units[rows] = (self.positions * self._equity / self.market.lines.close[self.bar, 0])[rows]

    def orders_for(self, actions: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each row's position after the rules, and whether that is a trade. It may be asked twice for one bar."""
        own, real = self._own, self._real_positions()
        wanted = np.asarray(actions, float).reshape(-1) + (0 if self._sizing.follows_drift else own.lowest)
        if self._rules:
            return self._sizing.orders(
                *self._rules.targets(wanted, real, (self.bar, 0), self._bar), self.positions, real
            )
        moves = (wanted != self.positions) & (np.abs(wanted - self.positions) >= self._sizing.band)
        return np.where(moves, wanted, self.positions), moves

    def _fill(self, positions: np.ndarray, moves: np.ndarray) -> None:
        """`Ledger`'s arithmetic, for one asset in each of many accounts."""
        own, lines, bar = self._own, self.market.lines, self.bar + 1
        before, fill, close = lines.close[self.bar, 0], lines.fill[bar, 0], lines.close[bar, 0]
        equity, held = self._equity + self._units * (fill - before), self._units * fill
        if own.borrow_rate:
            value = self._units * before
            borrowed = np.maximum(-value, 0)
            if not self.market.free_loans:
                borrowed += np.maximum(value - self._equity, 0)
            equity -= own.borrow_rate * lines.years_since_the_last_bar[bar] * borrowed
        weights = positions
        if self._rules and not (own.may_borrow or self.market.free_loans):
            weights = np.minimum(positions, 1.0)
        is_solvent, rate = equity > RUIN, (own.fee + own.slippage) * np.where(weights * equity > held, 1, -1)
        equity = np.where(moves, (equity + rate * held) / (1 + rate * weights), equity)
        units = np.where(moves, weights * equity / fill, self._units)
        equity = equity + units * (close - fill)
        is_solvent &= equity > RUIN
        self.bar, self._equity, self._units = bar, np.where(is_solvent, equity, RUIN), units * is_solvent
        self.positions = self._real_positions() if self._sizing.follows_drift else positions * is_solvent

    def _real_positions(self) -> np.ndarray:
        return np.asarray(self._units * self.market.lines.close[self.bar, 0] / self._equity)

    def _bar(self, row: int) -> Bar:
        market, symbol, bar = self.market, self.symbol[row], self.bar[row]
        closes = market.lines.close[market.row[0, symbol] : bar + 1, 0]
        real = self._units[row] * closes[-1] / self._equity[row]
        return Bar(market.names[symbol], market.lines.time[bar], closes, real, self._equity[row])

    def _start(self, rows: np.ndarray) -> None:
        """Symbols are drawn by their lengths, so that every bar is about as likely as any other."""
        lengths, chosen, offset = self._last - self._first, rows % len(self._symbols), np.zeros(len(rows), np.int64)
        if not self._is_whole:
            chosen = np.random.choice(len(lengths), len(rows), p=lengths / lengths.sum())
            offset = np.random.randint((lengths[chosen] - self.max_episode_steps).clip(min=0) + 1)
        self.symbol[rows], self.bar[rows] = self._symbols[chosen], self._first[chosen] + offset
        self._end[rows] = np.minimum(self.bar[rows] + self.max_episode_steps, self._last[chosen])
        self._equity[rows], self._units[rows], self.positions[rows] = 1, 0, 0
        if self._rules:
            self._rules.start(rows)
