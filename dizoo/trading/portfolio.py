"""A portfolio traded by a team, with one agent for each asset."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ding_lite.config import ConfigError
from ding_lite.envs import BaseEnvTimestep
from dizoo.trading.env import TradingEnv
from dizoo.trading.settings import TradingConfig


class PortfolioEnv(TradingEnv):
    """A multi-agent trading env with one agent for each asset, all in one account.

    An agent sees its own asset's features and position, and the critic sees those of every asset.

    Without `risk_aversion`, the rewards sum to the account's log return. Each is the agent's own profit after costs,
    plus an equal share of the small difference between those profits and the logarithm.
    """

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        super().__init__(cfg)
        self.observation_space = None  # type: ignore[assignment]
        if type(self).observe is PortfolioEnv.observe:
            self.observation_names = {"agent_state": [*self.market.feature_names, "position"]}

    def observe(self) -> Any:
        positions = self.ledger.positions
        states = np.column_stack([self.market.features[self.bar].reshape(len(positions), -1), positions])
        return {"agent_state": states, "global_state": states.ravel()}

    def step_to(self, positions: Sequence[float]) -> BaseEnvTimestep:
        market, bar = self.market, self.bar
        equity = self.ledger.equity
        held = np.array(self.ledger.units)
        timestep = super().step_to(positions)
        before, fill, close = market.close[bar], market.fill[bar + 1], market.close[bar + 1]
        borrowing = np.minimum(held, 0) * before * self._options.borrow_rate * market.years_since_the_last_bar[bar + 1]
        profits = held * (fill - before) + borrowing + self.ledger.units * (close - fill)
        for trade in self.trades:
            profits[trade.asset] -= trade.cost
        shares = profits / equity
        return timestep._replace(reward=shares + (timestep.reward - shares.sum()) / len(shares))

    @classmethod
    def create_collector_env_cfg(cls, cfg: Any) -> list[Any]:
        symbols = TradingConfig.within(cfg).symbol
        if not isinstance(symbols, list) or len(symbols) < 2:
            raise ConfigError(f"env.symbol is {symbols!r}, but a portfolio needs a list of at least two assets.")
        return super().create_collector_env_cfg(cfg)
