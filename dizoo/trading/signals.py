"""What a trained agent would hold after the latest bar."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ding_lite.config import ConfigError
from dizoo.trading.backtest import full_weights
from dizoo.trading.rules import Sizing
from dizoo.trading.saved_run import SavedRun
from dizoo.trading.seen import seen_bars
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe import Universe

_OLD_DAYS, _OLD_BARS = 5, 3


class Signal(NamedTuple):
    symbol: str
    before: float
    position: float
    share_of_equity: float
    price: float  # the latest close


def signals_of(run: SavedRun, held: Sequence[float] | None) -> list[Signal]:
    """The agent's position is part of what it sees, so the latest bars are replayed to arrive at one."""
    market, cfg, seen = run.market, TradingConfig.within(run.section), seen_bars(run.path)
    if market.start_dependent and not (seen and seen[0][0] == market.time[0]):
        start = f", on {np.datetime_as_string(seen[0][0], 'D')}" if seen else ""
        raise ConfigError(
            f"{', '.join(market.start_dependent)} of env.features depends on where the history starts, so the signal "
            f"would depend on the file's length. Give a file that starts where training's did{start}."
        )
    last = len(market.time) - 1
    period = max(market.first, _start_of_the_replay(run, cfg)[0]), last
    if isinstance(market, Universe):
        return _of_a_universe(run, market, cfg, period, held)
    full = cfg.max_weight / market.unit if cfg.max_weight else 1.0  # the ledger's count for a full position
    env, holding = run.env((period[0], last + 1), market.with_one_more_bar()), None
    obs, done = env.reset(), False
    while env.bar < last and not done:
        obs, _, done, _ = env.step(run.policy.predict(obs))
    if done:  # by ruin, or by a subclass's long steps
        env, holding = run.env((last, last + 1), market.with_one_more_bar()), list(env.ledger.positions)
        obs = env.reset()
    if holding := [full * position for position in _checked(held, market.names, cfg)] if held else holding:
        env.ledger.hold(holding)
        obs = env.observe()
    before = np.array(env.ledger.positions, float)
    env.step(run.policy.predict(obs))
    positions = np.where(
        np.isin(range(len(before)), [trade.asset for trade in env.trades]), env.ledger.positions, before
    )
    columns = before / full, positions / full, _affordable(positions * market.unit, run, cfg), market.close[last]
    return list(map(Signal, market.names, *(column.tolist() for column in columns)))


def _start_of_the_replay(run: SavedRun, cfg: TradingConfig) -> tuple[int, bool]:
    """And whether a stop-loss then stands as in the backtest. It remembers every entry since the test period began."""
    time, seen = run.market.time, seen_bars(run.path)
    if not (cfg.rules and cfg.rules.stop_loss):
        return len(time) - 1 - cfg.episode_length, True
    start = int(time.searchsorted(seen[0][-1])) if seen else 0
    is_covered = bool(seen) and run.market.first <= start < len(time)
    return start if is_covered else 0, is_covered


def _of_a_universe(run: SavedRun, market: Universe, cfg: TradingConfig, period: Any, held: Any) -> list[Signal]:
    """Each symbol is replayed to its own last bar. One that has been delisted gets no signal."""
    bar = slice(period[1], period[1] + 1)
    env, sizes = run.env((period[0], period[1] + 1), market.with_one_more_bar()), full_weights(market, bar, cfg)[0]
    obs, ends = env.reset()[0], env.market.row[-1, env.symbol] - 1
    listed, (before, positions) = np.flatnonzero(sizes), np.zeros((2, len(market.names)))
    given = dict(zip(listed, _checked(held, [market.names[x] for x in listed], cfg))) if held else {}
    playing, env.outlives_ruin = np.ones(env.num_envs, bool), True
    while playing.any():
        due = playing & (env.bar == ends)
        if given and due.any():
            env.hold(due, [given.get(symbol, 0) for symbol in env.symbol[due]])
            obs = env.observe()
        actions = run.policy.predict(obs)
        before[env.symbol[due]], positions[env.symbol[due]] = env.positions[due], env.orders_for(actions)[0][due]
        obs, _, ruined, out_of_data, _ = env.step(actions)
        playing &= ~(ruined | out_of_data)
    shares = Sizing.of(cfg, market.unit)._replace(band=0).orders(positions * sizes, sizes, 0 * sizes, 0 * sizes)[0]
    shares = _affordable(shares, run, cfg)
    return [Signal(market.names[x], before[x], positions[x], shares[x], market.close[-1, x]) for x in listed.tolist()]


def _affordable(shares: np.ndarray, run: SavedRun, cfg: TradingConfig) -> np.ndarray:
    """A rule of the user's may ask for longs that are worth more than the equity."""
    longs = shares.clip(min=0).sum()
    if longs <= 1 or cfg.may_borrow or run.market.free_loans or not (cfg.rules and cfg.rules.function):
        return shares
    return np.where(shares > 0, shares / longs, shares)


def _checked(held: Sequence[float], names: list[str], cfg: TradingConfig) -> list[float]:
    """A weight may have drifted past 1, and rules may have sized it so."""
    most = 100 if cfg.positions == "continuous" or cfg.rules or cfg.max_weight else 1
    if len(held) != len(names) or not all(cfg.lowest * most <= own <= most for own in held):
        raise ConfigError(f"--position needs one number from {cfg.lowest} to 1 for each of: {', '.join(names)}.")
    return list(held)


def warnings_for(run: SavedRun, is_holding_given: bool) -> list[str]:
    market, warnings = run.market, [*run.market.stale, *run.doubts()]
    cfg = TradingConfig.within(run.section)
    if cfg.rules and cfg.rules.stop_loss and (is_holding_given or not _start_of_the_replay(run, cfg)[1]):
        warnings.append(
            "The stop-loss counts from the entries of a replay of these bars, which may not be yours. The replay is "
            "the backtest's if the file reaches back to the validation period and --position is left out."
        )
    age, day = np.datetime64("now") - market.time[-1], np.timedelta64(1, "D")
    if age > max(_OLD_DAYS * day, _OLD_BARS * np.median(np.diff(market.time))):
        warnings.append(
            f"The last bar, of {market.label(-1)}, is {age // day:,} days old. Give newer prices with --data."
        )
    if isinstance(market, Universe):
        late = np.flatnonzero(~market.has_bar[-1] & (market.gone == len(market.time)))
        warnings += [f"{market.names[index]} has no bar at the last time, so its signal is older." for index in late]
        gone = np.flatnonzero((market.gone < len(market.time)) & (market.gone >= len(market.time) - cfg.episode_length))
        warnings += [f"{market.names[index]} is taken as delisted, and gets no signal." for index in gone]
    return warnings
