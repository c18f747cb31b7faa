"""Trading one asset or a portfolio, with costs."""

import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_lite.envs import BaseEnv, BaseEnvTimestep
from ding_lite.utils import inform
from dizoo.trading.ledger import Ledger, Trade
from dizoo.trading.market import Market, Period, load_market, periods_of
from dizoo.trading.settings import TradingConfig

_USUAL_FEES = 0.02


class TradingEnv(BaseEnv):
    """The agent sees a bar's close, and its order fills in the next bar. An episode's rewards sum to its log return.

    A training episode is a random stretch of the training period. With `period` in the config, a name or a pair of
    bars, that period is played whole.
    """

    config_schema = TradingConfig

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        given = cfg or {}
        own = self._own = TradingConfig.within(given)
        market = self.market = given.get("market") or load_market(own)
        period = given.get("period") or "train"
        self.period: Period = periods_of(market, own)[period] if isinstance(period, str) else period
        whole, assets = self.period[1] - self.period[0], len(market.names)
        self.max_episode_steps = whole if given.get("period") else min(own.episode_length, whole)
        self._years = np.diff(market.time, prepend=market.time[0]) / np.timedelta64(1, "D") / 365.25
        self.lowest = 0 if own.long_only else -1
        self._continuous, self._size = own.positions == "continuous", market.features.shape[1]
        if self._continuous:
            self.action_space = spaces.Box(self.lowest, 1, (assets,), np.float32)
        else:
            levels = 2 - self.lowest
            self.action_space = spaces.Discrete(levels) if assets == 1 else spaces.MultiDiscrete([levels] * assets)
        self.observation_space = spaces.Box(-np.inf, np.inf, (self._size + assets,), np.float32)

    def reset(self) -> np.ndarray:
        own, (first, last) = self._own, self.period
        self.bar = first + (np.random.randint(spare + 1) if (spare := last - first - self.max_episode_steps) else 0)
        self._end = self.bar + self.max_episode_steps
        self.ledger = Ledger(self.market.close[self.bar].tolist(), own.fee, own.slippage, own.borrow_rate)
        self.trades: list[Trade] = []  # of the latest step
        return self.observe()

    def step(self, action: np.ndarray) -> BaseEnvTimestep:
        return self.step_to(self.positions_for(action))

    def positions_for(self, action: Any) -> list[float]:
        values = np.asarray(action).ravel().tolist()
        if not self._continuous:
            return [value + self.lowest for value in values]
        least = self._own.min_trade
        return [old if abs(new - old) < least else new for old, new in zip(self.ledger.positions, values)]

    def step_to(self, positions: Sequence[float]) -> BaseEnvTimestep:
        ledger, market, before = self.ledger, self.market, self.ledger.equity
        self.bar = bar = self.bar + 1
        ledger.mark(market.fill[bar].tolist(), self._years.item(bar))
        self.trades = ledger.trade(positions) if positions != ledger.positions else []
        ledger.mark(market.close[bar].tolist())
        out_of_data = bar == self._end and not ledger.ruined
        info = {"equity": ledger.equity, "TimeLimit.truncated": out_of_data}
        return BaseEnvTimestep(self.observe(), math.log(ledger.equity / before), out_of_data or ledger.ruined, info)

    def observe(self) -> np.ndarray:
        obs = np.empty(self._size + len(self.ledger.positions), np.float32)
        obs[: self._size], obs[self._size :] = self.market.features[self.bar], self.ledger.positions
        return obs

    @classmethod
    def create_collector_env_cfg(cls, cfg: Any) -> list[Any]:
        own, market = _loaded(cfg)
        inform(market.summary)
        if (fee := TradingConfig.within(cfg).fee) > _USUAL_FEES:
            warnings.warn(
                f"env.fee={fee} takes {fee:.0%} of every trade. For {fee}%, give {fee / 100:g}.", stacklevel=2
            )
        return [own] * cfg["collector_env_num"]

    @classmethod
    def create_evaluator_env_cfg(cls, cfg: Any) -> list[Any]:
        return [_loaded(cfg)[0] | {"period": "validation"}] * cfg["evaluator_env_num"]

    @classmethod
    def data_fingerprint(cls, cfg: Any) -> str:
        """Other prices would move the periods, so a run may not be resumed on them."""
        return load_market(TradingConfig.within(cfg)).fingerprint()

    @classmethod
    def further_runs(cls, cfg: Any) -> dict[str, dict[str, Any]]:
        """The run itself is the last fold, so that its checkpoint is the one trained on the latest data."""
        options, first = TradingConfig.within(cfg["env"]), cfg["seed"]
        folds, seeds = range(1, 1 if options.fold else options.folds), range(first + 1, first + options.seeds)
        runs: dict[str, dict[str, Any]] = {f"fold{fold}": dict(env=dict(seeds=1, fold=fold)) for fold in folds}
        return runs | {f"seed{seed}": dict(seed=seed, env=dict(seeds=1)) for seed in seeds}

    @classmethod
    def after_run(cls, cfg: Any, policy: Any, run_dir: Path) -> Any:
        """The one use of the test period."""
        from dizoo.trading.study import conclude

        return conclude(cls, cfg, policy, run_dir)


def _loaded(cfg: Mapping[str, Any]) -> tuple[dict[str, Any], Market]:
    """The prices are read and the periods checked here, once. The envs get arrays, and so need no pandas."""
    own = TradingConfig.within(cfg)
    market = load_market(own)
    periods_of(market, own)
    return {**cfg, "data": None, "features": None, "market": market}, market
