"""The agent beside the simple strategies and the user's own, all on the same ledger."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ding_lite.config import ConfigError
from dizoo.trading.account import Record
from dizoo.trading.baselines import MovingAverage, follow, simple_strategies
from dizoo.trading.features import function_named
from dizoo.trading.rules import Sizing
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe import Universe

STRATEGIES = ("agent", "cash", "buy_and_hold", "random", "equal_weight", "moving_average")


def contest(
    make: Callable[..., Any],
    section: Mapping[str, Any],
    policy: Any,
    rules: Mapping[str, Any],
    average: MovingAverage | None,
) -> dict[str, Record]:
    """Each strategy's record. `section` has the market and the period, and `rules` are the user's."""
    env, cfg = env_for(make, section), TradingConfig.within(section)
    policy.reset()
    is_batched = isinstance(env.market, Universe)
    agent = (
        _portfolio(env, cfg, policy.predict) if is_batched else _played(env, lambda obs: env.step(policy.predict(obs)))
    )
    records = {"agent": agent} | simple_strategies(env.market, env.period, cfg, len(agent.trades), average)
    bare = {**section, "rules": None, "max_weight": None}
    for name, given in rules.items():
        if given is not None and given != "random":
            rule = function_named(given, f"evaluation.baselines[{name!r}]")
            own = _by_rule(env_for(make, bare), TradingConfig.within(bare), rule)
            records[f"your {name}" if name in STRATEGIES else name] = own
    return records


def env_for(make: Callable[..., Any], section: Mapping[str, Any]) -> Any:
    return make(**section) if isinstance(section["market"], Universe) else make(section)


def play(env: Any, strategy: Callable[[np.ndarray], Sequence[float]]) -> Record:
    """`strategy` gives positions, which are filled as they are. `env` is a `TradingEnv` with a period."""
    return _played(env, lambda obs: env._fill(strategy(obs)))


def _played(env: Any, step: Callable[[Any], Any]) -> Record:
    obs, done = env.reset(), False
    while not done and env.bar < env.period[1]:
        obs, _, done, _ = step(obs)
    if not env._journal.bars:
        raise ConfigError(
            f"{type(env).__name__}.step cannot be backtested: it never calls TradingEnv's step or step_to."
        )
    return env._journal.record()


def _by_rule(env: Any, cfg: TradingConfig, rule: Callable[[Any], Any]) -> Record:
    """A rule with a memory gets a copy for each symbol."""
    if not isinstance(env.market, Universe):
        rule = copy.deepcopy(rule)
        return play(env, lambda obs: env.positions_for(rule(obs)))
    copies = [copy.deepcopy(rule) for _ in range(env.num_envs)]
    return _portfolio(env, cfg, lambda rows: [np.ravel(own(obs)) for own, obs in zip(copies, rows)])


def _portfolio(env: Any, cfg: TradingConfig, choose: Callable[[np.ndarray], Any]) -> Record:
    """Each symbol is played in its own account, as in training. One account then follows all their positions."""
    market, bars, env.outlives_ruin = env.market, slice(*env.period), True
    ordered, playing, (obs, _) = np.zeros(len(market.features)), np.ones(env.num_envs, bool), env.reset()
    while playing.any():
        actions = choose(obs)
        ordered[env.bar[playing]] = env.orders_for(actions)[0][playing]
        obs, _, ruined, out_of_data, _ = env.step(actions)
        playing &= ~(ruined | out_of_data)
    sizes = full_weights(market, bars, cfg)
    return follow(market, env.period, cfg, ordered[market.row[bars]] * sizes, sizes, Sizing.of(cfg, market.unit))


def full_weights(market: Universe, bars: slice, cfg: TradingConfig) -> np.ndarray:
    """(bars, assets): the share of the equity that a symbol's position of 1 asks for."""
    return market.listed(bars) * cfg.max_weight if cfg.max_weight else market.even_split(bars)
