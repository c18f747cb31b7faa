"""The batched env for `env.symbol="all"`. Each row trades one symbol in its own account, so one policy serves all."""

from typing import Any

import gymnasium
import numpy as np

from dizoo.trading.hooks import TradingHooks
from dizoo.trading.ledger import RUIN
from dizoo.trading.loading import load_market
from dizoo.trading.market import periods_of
from dizoo.trading.rules import Bar, Rules, Sizing
from dizoo.trading.settings import TradingConfig
from dizoo.trading.training_bars import TrainingBars, training_bars
from dizoo.trading.universe import Universe


class UniverseEnv(TradingHooks, gymnasium.vector.VectorEnv):
    """A vector env over a universe of symbols. Each row sees and earns what `TradingEnv` would on its symbol alone.

    A training episode is a random stretch of a random symbol. With `period`, row i plays the i-th symbol through it.
    """

    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    outlives_ruin = False  # a ruined row plays on, since one account that follows all the rows survives it

    def __init__(self, num_envs: int | None = None, market: Any = None, period: Any = None, **keys: Any) -> None:
        options = self._options = TradingConfig.within(keys)
        market = market or load_market(options)
        split = period or "train"
        self.period = periods_of(market, options)[split] if isinstance(split, str) else split
        self.market: Universe = market.part(split) if isinstance(split, str) else market
        lines = self.market.lines
        self._symbols, self._first, self._last = self.market.spans(self.period)
        self.num_envs = num_envs or len(self._symbols)
        self._plays_whole_period = bool(period)
        longest = int((self._last - self._first).max())
        self.max_episode_steps = longest if self._plays_whole_period else min(options.episode_length, longest)
        self._rules = Rules(options, lines, self.num_envs) if options.rules else None
        self._sizing = Sizing.of(options, None)
        self.single_action_space = options.action_space(1)
        self.single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (lines.features.shape[1] + 1,))
        self.observation_names = [*lines.feature_names, "position"]
        self.action_names = options.action_names(["any symbol"])
        self.symbol, self.bar, self._end = np.zeros((3, self.num_envs), np.int64)  # the bars are those of `lines`
        self._equity, self._units, self.positions = np.zeros((3, self.num_envs))

    @classmethod
    def rows_for(cls, cfg: TradingConfig, split: str) -> int:
        """The number of symbols that can be traded in a split."""
        return cls(period=split, **dict(cfg)).num_envs

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self._start(np.arange(self.num_envs))
        return self.observe(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        before = self._equity
        positions, moves = self.orders_for(actions)
        self._fill(positions, moves)
        ruined = self._equity <= RUIN
        if self.outlives_ruin and ruined.any():
            self._equity[ruined] = 1
            self.hold(ruined, positions[ruined])
            ruined = np.zeros(self.num_envs, bool)
        reward = self._options.reward_for(np.log(self._equity / before))
        out_of_data = (self.bar == self._end) & ~ruined
        ended = np.flatnonzero(ruined | out_of_data)
        info = {}
        if len(ended):
            info["final_obs"] = self.observe()
            self._start(ended)
        return self.observe(), reward, ruined, out_of_data, info

    def observe(self) -> np.ndarray:
        return np.column_stack([self.market.features[self.bar], self.positions.astype(np.float32)])

    def training_data(self) -> TrainingBars:
        """The whole period as a table, for `trader`."""
        return training_bars(self.market, self.period, self._options)

    def hold(self, rows: np.ndarray, positions: Any) -> None:
        """Set the positions of the rows in the mask `rows`, with no trade and no cost."""
        self.positions[rows] = positions
        self._units[rows] = (self.positions * self._equity / self.market.lines.close[self.bar, 0])[rows]

    def orders_for(self, actions: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each row's position for `actions` after the rules, and whether that is a trade.

        A second call at the same bar gives the same result.
        """
        real = self._real_positions()
        wanted = np.asarray(actions, float).reshape(-1) + (0 if self._sizing.follows_drift else self._options.lowest)
        if self._rules:
            target, size = self._rules.targets(wanted, real, (self.bar, 0), self._bar)
            return self._sizing.orders(target, size, self.positions, real)
        moves = (wanted != self.positions) & (np.abs(wanted - self.positions) >= self._sizing.band)
        return np.where(moves, wanted, self.positions), moves

    def _fill(self, positions: np.ndarray, moves: np.ndarray) -> None:
        """Trade in the next bar and move to its close: `Ledger`'s arithmetic, for one asset in each account."""
        options, lines = self._options, self.market.lines
        bar = self.bar + 1
        before, fill, close = lines.close[self.bar, 0], lines.fill[bar, 0], lines.close[bar, 0]
        equity = self._equity + self._units * (fill - before)
        held = self._units * fill
        if options.borrow_rate:
            value = self._units * before
            borrowed = np.maximum(-value, 0)
            if not self.market.free_loans:
                borrowed += np.maximum(value - self._equity, 0)
            equity -= options.borrow_rate * lines.years_since_the_last_bar[bar] * borrowed
        weights = positions
        if self._rules and not (options.may_borrow or self.market.free_loans):
            weights = np.minimum(positions, 1.0)
        is_solvent = equity > RUIN
        rate = options.cost_rate * np.where(weights * equity > held, 1, -1)
        equity = np.where(moves, (equity + rate * held) / (1 + rate * weights), equity)
        units = np.where(moves, weights * equity / fill, self._units)
        equity = equity + units * (close - fill)
        is_solvent &= equity > RUIN
        self.bar = bar
        self._equity = np.where(is_solvent, equity, RUIN)
        self._units = units * is_solvent
        self.positions = self._real_positions() if self._sizing.follows_drift else positions * is_solvent

    def _real_positions(self) -> np.ndarray:
        return np.asarray(self._units * self.market.lines.close[self.bar, 0] / self._equity)

    def _bar(self, row: int) -> Bar:
        market, symbol, bar = self.market, self.symbol[row], self.bar[row]
        closes = market.lines.close[market.row[0, symbol] : bar + 1, 0]
        real = self._units[row] * closes[-1] / self._equity[row]
        return Bar(market.names[symbol], market.lines.time[bar], closes, real, self._equity[row])

    def _start(self, rows: np.ndarray) -> None:
        """Begin an episode in each of `rows`. Symbols are drawn by their lengths, so all bars are about as likely."""
        lengths = self._last - self._first
        if self._plays_whole_period:
            chosen = rows % len(self._symbols)
            offset = np.zeros(len(rows), np.int64)
        else:
            chosen = np.random.choice(len(lengths), len(rows), p=lengths / lengths.sum())
            offset = np.random.randint((lengths[chosen] - self.max_episode_steps).clip(min=0) + 1)
        self.symbol[rows] = self._symbols[chosen]
        self.bar[rows] = self._first[chosen] + offset
        self._end[rows] = np.minimum(self.bar[rows] + self.max_episode_steps, self._last[chosen])
        self._equity[rows] = 1
        self._units[rows] = self.positions[rows] = 0
        if self._rules:
            self._rules.start(rows)
