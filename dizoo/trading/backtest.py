"""Backtests the agent, the built-in baselines and the user's baselines over one period, with the same accounting."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from ding_lite.config import ConfigError
from ding_lite.envs import BaseEnvTimestep
from dizoo.trading.account import Record
from dizoo.trading.baselines import FittedBaselines, follow, simple_strategies
from dizoo.trading.features import function_named
from dizoo.trading.rules import Sizing
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe import Universe

if TYPE_CHECKING:
    from ding_lite.policy import TrainedPolicy

Env = Any
"""A `TradingEnv` or a `UniverseEnv`. Their `after_run` runs this file, so it cannot import them."""
STRATEGIES = ("agent", "learner", "cash", "buy_and_hold", "random", "equal_weight", "moving_average", "linear")


class Player(Protocol):
    """What a backtest needs of a policy."""

    def predict(self, obs: Any) -> Any: ...

    def reset(self) -> None: ...


class Agent(NamedTuple):
    player: Player
    keys: Mapping[str, Any]  # to lay over the `env` section that it plays in
    keeps_its_first_shares: bool = False  # in a universe, whatever lists or delists later


def play_agent(make: Callable[..., Any], section: Mapping[str, Any], agent: Agent) -> Record:
    """Backtest `agent` through the env, and so under the user's rules.

    `make` is the env's class, and `section` its config with a `market` and a `period`.
    """
    section = {**section, **agent.keys}
    env = env_for(make, section)
    agent.player.reset()
    if isinstance(env.market, Universe):
        return _play_universe(env, TradingConfig.within(section), agent.player.predict, agent.keeps_its_first_shares)
    return _play_steps(env, lambda obs: env.step(agent.player.predict(obs)))


def contest(
    make: Callable[..., Any],
    section: Mapping[str, Any],
    agents_trades: int,
    baselines: Mapping[str, Any],
    fitted: FittedBaselines,
) -> dict[str, Record]:
    """Backtest the built-in strategies and the user's `baselines`, and return their records by name."""
    env = env_for(make, section)
    records = simple_strategies(env.market, env.period, TradingConfig.within(section), agents_trades, fitted)
    without_rules = {**section, "rules": None, "max_weight": None}
    for name, baseline in baselines.items():
        if baseline is None or baseline == "random":
            continue
        function = function_named(baseline, f"evaluation.baselines[{name!r}]")
        record = _play_baseline(env_for(make, without_rules), TradingConfig.within(without_rules), function)
        records[f"your {name}" if name in STRATEGIES else name] = record
    return records


def checkpoint_name(policy: "TrainedPolicy") -> str:
    assert policy.checkpoint  # a run's policy is always loaded from one
    return policy.checkpoint.name


def env_for(make: Callable[..., Any], section: Mapping[str, Any]) -> Any:
    """Build the env class `make` from `section`: as keywords for a `UniverseEnv`, or as one dict for a `TradingEnv`."""
    return make(**section) if isinstance(section["market"], Universe) else make(section)


def play(env: Env, strategy: Callable[[np.ndarray], Sequence[float]]) -> Record:
    """Play `env`'s period with `strategy`, which maps an observation to positions that no rule then changes."""
    return _play_steps(env, lambda obs: env._fill(strategy(obs)))


def _play_steps(env: Env, step: Callable[[np.ndarray], BaseEnvTimestep]) -> Record:
    obs = env.reset()
    done = False
    while not done and env.bar < env.period[1]:
        obs, _, done, _ = step(obs)
    if not (env.journal and env.journal.bars):
        raise ConfigError(
            f"{type(env).__name__}.step cannot be backtested: it never calls TradingEnv's step or step_to."
        )
    return env.journal.record()


def _play_baseline(env: Env, cfg: TradingConfig, baseline: Callable[[np.ndarray], Any]) -> Record:
    """Backtest the user's `baseline`, which maps an observation to an action, and return its record.

    A baseline may keep state, so each symbol of a universe gets a fresh copy.
    """
    if isinstance(env.market, Universe):
        copies = [copy.deepcopy(baseline) for _ in range(env.num_envs)]
        return _play_universe(env, cfg, lambda rows: [np.ravel(act(obs)) for act, obs in zip(copies, rows)])
    baseline = copy.deepcopy(baseline)
    return play(env, lambda obs: env.positions_for(baseline(obs)))


def _play_universe(
    env: Env, cfg: TradingConfig, choose: Callable[[np.ndarray], Any], keeps_its_first_shares: bool = False
) -> Record:
    """Backtest `choose`, which maps a universe's observations to actions, and return the portfolio's record.

    Each symbol is played in a separate account, as in training. One account then follows all their positions.
    """
    market = env.market
    env.outlives_ruin = True
    ordered = np.zeros(len(market.features))  # the position ordered at each of `market.lines`' bars
    playing = np.ones(env.num_envs, bool)
    obs, _ = env.reset()
    while playing.any():
        actions = choose(obs)
        ordered[env.bar[playing]] = env.orders_for(actions)[0][playing]
        obs, _, ruined, out_of_data, _ = env.step(actions)
        playing &= ~(ruined | out_of_data)
    bars = slice(*env.period)
    sizes = full_weights(market, bars, cfg)
    if keeps_its_first_shares:
        sizes = np.broadcast_to(sizes[0], sizes.shape)
    return follow(market, env.period, cfg, ordered[market.row[bars]] * sizes, sizes, Sizing.of(cfg, market.unit))


def full_weights(market: Universe, bars: slice, cfg: TradingConfig) -> np.ndarray:
    """(bars, assets): the share of the equity that a symbol's position of 1 asks for."""
    return market.listed(bars) * cfg.max_weight if cfg.max_weight else market.even_split(bars)
