"""Short, flat or long in one asset, with fees."""

import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_lite.envs import BaseEnv, BaseEnvTimestep
from dizoo.trading.ledger import Ledger
from dizoo.trading.market import Market, load_market
from dizoo.trading.settings import TradingConfig

SHORT, FLAT, LONG = 0, 1, 2


class TradingEnv(BaseEnv):
    """The agent sees a bar's close, and its order fills at the next one. An episode's rewards sum to its log return.

    A training episode is a random stretch of the training period. Any other period is played whole.
    """

    config_schema = TradingConfig

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        given = cfg or {}
        own = dict(TradingConfig(**{key: given[key] for key in TradingConfig.model_fields if key in given}))
        self._market: Market = given.get("market") or load_market(own)
        self._period = self._market.periods[given.get("period") or "train"]
        whole = self._period[1] - self._period[0]
        self.max_episode_steps = whole if given.get("period") else min(own["episode_length"], whole)
        self._fee = own["fee"]
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Box(-10, 10, (self._market.features.shape[1] + 1,), np.float32)

    def reset(self) -> np.ndarray:
        self._bar = np.random.randint(self._period[0], self._period[1] - self.max_episode_steps + 1)
        self._end = self._bar + self.max_episode_steps
        self.ledger = Ledger(self._fee, self._market.close.item(self._bar))
        return self._observe()

    def step(self, action: np.ndarray) -> BaseEnvTimestep:
        ledger, before = self.ledger, self.ledger.equity
        self._bar += 1
        ledger.advance(self._market.close.item(self._bar), action.item() - FLAT)
        out_of_data = self._bar == self._end and not ledger.ruined
        info = {"equity": ledger.equity, "position": ledger.position, "TimeLimit.truncated": out_of_data}
        return BaseEnvTimestep(self._observe(), math.log(ledger.equity / before), out_of_data or ledger.ruined, info)

    def _observe(self) -> np.ndarray:
        obs = np.empty(self._market.features.shape[1] + 1, np.float32)
        obs[:-1], obs[-1] = self._market.features[self._bar], self.ledger.position
        return obs

    @classmethod
    def create_collector_env_cfg(cls, cfg: Any) -> list[Any]:
        """The prices are read once, here, and reach the envs as arrays."""
        return [{**cfg, "data": None, "market": load_market(cfg)}] * cfg["collector_env_num"]

    @classmethod
    def create_evaluator_env_cfg(cls, cfg: Any) -> list[Any]:
        return [{**cfg, "data": None, "market": load_market(cfg), "period": "validation"}] * cfg["evaluator_env_num"]

    @classmethod
    def data_fingerprint(cls, cfg: Any) -> str:
        """Other prices would move the periods, so a run may not be resumed on them."""
        close = load_market(cfg).close
        return f"{len(close):,} closes, checksum {zlib.crc32(close.tobytes()):08x}"

    @classmethod
    def after_run(cls, cfg: Any, policy: Any, run_dir: Path) -> Any:
        """The one use of the test period."""
        from dizoo.trading.backtest import backtest

        market = load_market(cfg["env"])
        return backtest(lambda period: cls({**cfg["env"], "market": market, "period": period}), market, policy, run_dir)
