"""Trading one asset or a portfolio, with costs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_lite.config import ConfigError
from ding_lite.envs import BaseEnv, BaseEnvTimestep
from dizoo.trading.account import Journal, advance, open_ledger
from dizoo.trading.hooks import TradingHooks
from dizoo.trading.ledger import Trade
from dizoo.trading.loading import load_market
from dizoo.trading.market import Period, periods_of
from dizoo.trading.rules import Bar, Rules, Sizing
from dizoo.trading.settings import TradingConfig
from dizoo.trading.training_bars import TrainingBars, training_bars
from dizoo.trading.universe_env import UniverseEnv


class TradingEnv(TradingHooks, BaseEnv):
    """An env for trading one asset or a portfolio on historical prices, with one step for each bar.

    The agent sees a bar's close, and its order fills in the next bar. Without `risk_aversion`, an episode's rewards sum
    to its log return.

    A training episode is a random stretch of the training period. With `period` in the config, a name or a pair of
    bars, that period is played whole.
    """

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        section = cfg or {}
        options = self._options = TradingConfig.within(section)
        if options.is_universe:
            raise ConfigError("env.symbol='all' makes a batched env, so give it in a config, with env.type='trading'.")
        market = self.market = section.get("market") or load_market(options)
        period = section.get("period") or "train"
        self.period: Period = periods_of(market, options)[period] if isinstance(period, str) else period
        period_length = self.period[1] - self.period[0]
        assets = len(market.names)
        self._plays_whole_period = bool(section.get("period"))
        self.max_episode_steps = (
            period_length if self._plays_whole_period else min(options.episode_length, period_length)
        )
        self.lowest = options.lowest
        self._sizing = Sizing.of(options, market.unit)
        self._rules = Rules(options, market, assets) if options.rules or options.max_weight else None
        self._continuous = options.positions == "continuous"
        self._feature_count = market.features.shape[1]
        self.action_space = options.action_space(assets)
        self.observation_space = spaces.Box(-np.inf, np.inf, (self._feature_count + assets,), np.float32)

    @cached_property
    def observation_names(self) -> Any:
        """None if a subclass has other observations."""
        names = self.market.observation_names
        has_their_shape = getattr(self.observation_space, "shape", None) == (len(names),)
        return names if has_their_shape and type(self).observe is TradingEnv.observe else None

    @cached_property
    def action_names(self) -> Any:
        return self._options.action_names(self.market.names) if self.has_usual_actions else None

    def reset(self) -> np.ndarray:
        first, last = self.period
        spare_bars = last - first - self.max_episode_steps
        self.bar = first + (np.random.randint(spare_bars + 1) if spare_bars else 0)
        self._end = self.bar + self.max_episode_steps
        self.ledger = open_ledger(self.market, self.bar, self._options)
        self.trades: list[Trade] = []  # of the latest step
        self.journal: Journal | None = None  # kept for a backtest, and so only where a whole period is played
        if self._plays_whole_period:
            self.journal = Journal(self.market, self.period, self.ledger, self._options)
        if self._rules:
            self._rules.start()
        return self.observe()

    def step(self, action: np.ndarray) -> BaseEnvTimestep:
        return self.step_to(self.positions_for(action))

    def positions_for(self, action: Any) -> list[float]:
        """The position in each asset that an action asks for, from -1 to 1."""
        values = np.asarray(action).ravel().tolist()
        if not self._continuous:
            return [value + self.lowest for value in values]
        least = (
            0 if self._rules else self._options.min_trade
        )  # rules first size the position, and then judge the change
        return [old if abs(new - old) < least else new for old, new in zip(self.ledger.positions, values)]

    def step_to(self, positions: Sequence[float]) -> BaseEnvTimestep:
        """Order these positions, as `env.rules` changes them, and move on one bar."""
        if self._rules:
            return self._fill(*self._under_the_rules(self._rules, positions))
        return self._fill(positions)

    def observe(self) -> np.ndarray:
        """The current bar's features, and then the position in each asset."""
        obs = np.empty(self._feature_count + len(self.ledger.positions), np.float32)
        obs[: self._feature_count] = self.market.features[self.bar]
        obs[self._feature_count :] = self.ledger.positions
        return obs

    def training_data(self) -> TrainingBars | None:
        """The whole period as a table, for `trader`. None if a subclass has other observations or actions."""
        if type(self).observe is not TradingEnv.observe or not self.has_usual_actions:
            return None
        has_other_rewards = self.has_its_own_step or type(self).step_to is not TradingEnv.step_to
        return replace(training_bars(self.market, self.period, self._options), has_other_rewards=has_other_rewards)

    @property
    def has_usual_actions(self) -> bool:
        """Whether a subclass has left the actions as they are."""
        is_the_usual_space = self.action_space == self._options.action_space(len(self.market.names))
        return is_the_usual_space and type(self).positions_for is TradingEnv.positions_for

    @property
    def has_its_own_step(self) -> bool:
        return type(self).step is not TradingEnv.step

    def _fill(self, positions: Sequence[float], moves: list[bool] | None = None) -> BaseEnvTimestep:
        """Trade to `positions` in the next bar, and return the timestep. `moves` marks the assets to trade.

        This bypasses `env.rules` and any subclass's `step`.
        """
        ledger = self.ledger
        before = ledger.equity
        self.bar += 1
        self.trades = advance(ledger, self.market, self.bar, positions, moves)
        if self._continuous:
            ledger.positions = ledger.real_positions()
        if self.journal:
            self.journal.note(self.trades)
        out_of_data = self.bar == self._end and not ledger.ruined
        info = {"equity": ledger.equity, "TimeLimit.truncated": out_of_data}
        reward = self._options.reward_for(math.log(ledger.equity / before))
        return BaseEnvTimestep(self.observe(), reward, out_of_data or ledger.ruined, info)

    def _under_the_rules(self, rules: Rules, wanted: Sequence[float]) -> tuple[list[float], list[bool]]:
        """The positions to order in place of the `wanted` ones, and which of them are trades."""
        market, ledger, bar = self.market, self.ledger, self.bar
        real = np.array(ledger.real_positions())

        def describe(asset: int) -> Bar:
            return Bar(
                market.names[asset], market.time[bar], market.close[: bar + 1, asset], real[asset], ledger.equity
            )

        target, size = rules.targets(np.array(wanted, float), real, (bar, slice(None)), describe)
        full = self._options.max_weight / market.unit if self._options.max_weight else 1.0
        positions, moves = self._sizing.orders(target * full, size * full, np.array(ledger.positions), real)
        return positions.tolist(), moves.tolist()

    @classmethod
    def _variant(cls, cfg: Any) -> tuple[type, dict[str, Any]] | None:
        """For `symbol="all"`: the batched env to use instead, and `env` keys that evaluate each symbol once."""
        options = TradingConfig.within(cfg)
        if not options.is_universe:
            return None
        if cls is not TradingEnv:
            raise ConfigError(
                f"env.symbol='all' needs env.type='trading', not {cls.__name__}. With that type, your own rules "
                "go in env.rules."
            )
        return UniverseEnv, dict(n_evaluator_episode=UniverseEnv.rows_for(options, "validation"))
