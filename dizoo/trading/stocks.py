"""The actions and observation size of DI-engine's `stocks-v0`, on the trading env's ledger and periods."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from ding_lite.config import ConfigError
from ding_lite.envs import BaseEnvTimestep
from dizoo.trading.env import TradingEnv
from dizoo.trading.settings import TradingConfig

if TYPE_CHECKING:
    import pandas as pd

_HOLD = 2
_PER_CENT = 100


def relative_volume(bars: "pd.DataFrame") -> Any:
    """The log of each bar's volume over the mean of the latest 60, or zeros where there is no volume."""
    volume = bars.get("volume", bars["close"] * 0).fillna(0) + 1
    return np.log(volume / volume.rolling(60, min_periods=1).mean())


class StocksEnv(TradingEnv):
    """DI-engine's `stocks-v0` as a trading env. Actions 0 to 4 move the position by -2 to 2, within short and long.

    For each bar of the window, the observation has the price against the latest, the return and the relative volume.
    Then come the position, and the time since the last trade as a share of a training episode.
    """

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        super().__init__({**self.default_config(), **(cfg or {})})
        self._level = np.log(self.market.close[:, 0]) * _PER_CENT
        self.action_space = spaces.Discrete(5)
        self.observation_space = spaces.Box(-np.inf, np.inf, (3 * self._options.window + 2,), np.float32)

    @classmethod
    def default_config(cls) -> dict[str, Any]:
        return {"features": f"{__name__}:relative_volume", "fee": 0.0075}

    @classmethod
    def check_config(cls, cfg: Any) -> None:
        """Refuse the trading env's options that this observation and these actions have no place for."""
        options = dict(TradingConfig.within(cfg))
        fixed = dict(
            positions="discrete",
            extra_columns=[],
            series=None,
            rules=None,
            max_weight=None,
            features=cls.default_config()["features"],
        )
        changed = [key for key in fixed if options[key] != fixed[key]]
        if isinstance(options["symbol"], list):
            changed.append("symbol")
        if changed:
            key = changed[0]
            raise ConfigError(f"env.{key} is {options[key]!r}, which needs env.type='trading', not 'stocks-v0'.")

    def reset(self) -> np.ndarray:
        self._idle = 0
        return super().reset()

    def positions_for(self, action: Any) -> list[float]:
        return [min(max(self.ledger.positions[0] + np.asarray(action).item() - _HOLD, self.lowest), 1)]

    def step_to(self, positions: Sequence[float]) -> BaseEnvTimestep:
        self._idle = self._idle + 1 if positions == self.ledger.positions else 0
        return super().step_to(positions)

    def observe(self) -> np.ndarray:
        first, last = self.bar - self._options.window + 1, self.bar + 1
        level = self._level[first - 1 : last]
        bars = np.column_stack([level[1:] - level[-1], np.diff(level), self.market.features[first:last, -1]])
        state = [self.ledger.positions[0], min(self._idle / self._options.episode_length, 1)]
        return np.append(bars, state).astype(np.float32)
