"""Trading one asset or a portfolio, with costs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_lite.config import ConfigError
from ding_lite.envs import BaseEnv, BaseEnvTimestep
from dizoo.trading.account import Journal, advance, opened
from dizoo.trading.hooks import TradingHooks
from dizoo.trading.ledger import Trade
from dizoo.trading.loading import load_market
from dizoo.trading.market import Period, periods_of
from dizoo.trading.rules import Bar, Rules, Sizing
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe_env import UniverseEnv


class TradingEnv(TradingHooks, BaseEnv):
    """The agent sees a bar's close, and its order fills in the next bar. An episode's rewards sum to its log return.

    A training episode is a random stretch of the training period. With `period` in the config, a name or a pair of
    bars, that period is played whole.
    """

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        given = cfg or {}
        own = self._own = TradingConfig.within(given)
        if own.is_universe:
            raise ConfigError("env.symbol='all' makes a batched env, so give it in a config, with env.type='trading'.")
        market = self.market = given.get("market") or load_market(own)
        period = given.get("period") or "train"
        self.period: Period = periods_of(market, own)[period] if isinstance(period, str) else period
        whole, assets = self.period[1] - self.period[0], len(market.names)
        self._is_whole = bool(given.get("period"))
        self.max_episode_steps = whole if self._is_whole else min(own.episode_length, whole)
        self.lowest, self._rules, self._sizing = own.lowest, None, Sizing.of(own, market.unit)
        if own.rules or own.max_weight:
            self._rules = Rules(own, market, assets)
        self._continuous, self._size = own.positions == "continuous", market.features.shape[1]
        self.action_space = own.action_space(assets)
        self.observation_space = spaces.Box(-np.inf, np.inf, (self._size + assets,), np.float32)

    def reset(self) -> np.ndarray:
        own, (first, last) = self._own, self.period
        self.bar = first + (np.random.randint(spare + 1) if (spare := last - first - self.max_episode_steps) else 0)
        self._end, self.ledger = self.bar + self.max_episode_steps, opened(self.market, self.bar, own)
        self.trades: list[Trade] = []  # of the latest step
        self._journal = Journal(self.market, self.period, self.ledger, own.borrow_rate) if self._is_whole else None
        if self._rules:
            self._rules.start()
        return self.observe()

    def step(self, action: np.ndarray) -> BaseEnvTimestep:
        return self.step_to(self.positions_for(action))

    def positions_for(self, action: Any) -> list[float]:
        values = np.asarray(action).ravel().tolist()
        if not self._continuous:
            return [value + self.lowest for value in values]
        least = 0 if self._rules else self._own.min_trade  # rules first size the position, and then judge the change
        return [old if abs(new - old) < least else new for old, new in zip(self.ledger.positions, values)]

    def step_to(self, positions: Sequence[float]) -> BaseEnvTimestep:
        return self._fill(*self._under_the_rules(self._rules, positions)) if self._rules else self._fill(positions)

    def observe(self) -> np.ndarray:
        obs = np.empty(self._size + len(self.ledger.positions), np.float32)
        obs[: self._size], obs[self._size :] = self.market.features[self.bar], self.ledger.positions
        return obs

    def _fill(self, positions: Sequence[float], moves: list[bool] | None = None) -> BaseEnvTimestep:
        """What is left of a step without a subclass's changes or any rules."""
        ledger, before = self.ledger, self.ledger.equity
        self.bar += 1
        self.trades = advance(ledger, self.market, self.bar, positions, moves)
        if self._continuous:
            ledger.positions = ledger.real_positions()
        if self._journal:
            self._journal.note(self.trades)
        out_of_data = self.bar == self._end and not ledger.ruined
        info = {"equity": ledger.equity, "TimeLimit.truncated": out_of_data}
        reward = self._own.reward_for(math.log(ledger.equity / before))
        return BaseEnvTimestep(self.observe(), reward, out_of_data or ledger.ruined, info)

    def _under_the_rules(self, rules: Rules, wanted: Sequence[float]) -> tuple[list[float], list[bool]]:
        market, ledger, bar, real = self.market, self.ledger, self.bar, np.array(self.ledger.real_positions())

        def describe(asset: int) -> Bar:
            return Bar(
                market.names[asset], market.time[bar], market.close[: bar + 1, asset], real[asset], ledger.equity
            )

        target, size = rules.targets(np.array(wanted, float), real, (bar, slice(None)), describe)
        full = self._own.max_weight / market.unit if self._own.max_weight else 1.0
        positions, moves = self._sizing.orders(target * full, size * full, np.array(ledger.positions), real)
        return positions.tolist(), moves.tolist()

    @classmethod
    def _variant(cls, cfg: Any) -> tuple[type, dict[str, Any]] | None:
        """A universe is played by a batched env, whose evaluation has a row for each symbol."""
        if not (own := TradingConfig.within(cfg)).is_universe:
            return None
        if cls is not TradingEnv:
            raise ConfigError(
                f"env.symbol='all' needs env.type='trading', not {cls.__name__}. With that type, your own rules "
                "go in env.rules."
            )
        return UniverseEnv, dict(n_evaluator_episode=UniverseEnv.rows_for(own, "validation"))
