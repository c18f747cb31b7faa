"""Computes trading signals: the positions that a trained agent would hold after the latest bar."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ding_lite.config import ConfigError
from dizoo.trading.backtest import full_weights
from dizoo.trading.market import Period
from dizoo.trading.rules import Sizing
from dizoo.trading.saved_run import SavedRun
from dizoo.trading.seen import seen_bars
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe import Universe

_OLD_DAYS, _OLD_BARS = 5, 3  # a last bar that is older than both gets a warning


class Signal(NamedTuple):
    """The position that the agent orders in one symbol, for the next bar."""

    symbol: str
    previous_position: float
    position: float
    share_of_equity: float
    price: float  # the latest close

    def units(self, equity: float) -> float:
        """The units to hold in an account of this value, at the latest close."""
        return self.share_of_equity * equity / self.price


def signals_of(run: SavedRun, held: Sequence[float] | None) -> list[Signal]:
    """The signal for each symbol. `held` are the user's real positions, if they gave any.

    The agent's position is part of what it sees, so the latest bars are replayed to arrive at one.
    """
    market = run.market
    seen = seen_bars(run.path)
    if market.start_dependent and not (seen and seen.time[0] == market.time[0]):
        start = f", on {np.datetime_as_string(seen.time[0], 'D')}" if seen else ""
        raise ConfigError(
            f"{', '.join(market.start_dependent)} of env.features depends on where the history starts, so the signal "
            f"would depend on the file's length. Give a file that starts where training's did{start}."
        )
    period = max(market.first, _start_of_the_replay(run)), len(market.time) - 1
    if isinstance(market, Universe):
        return _of_a_universe(run, market, period, held)
    return _of_one_account(run, period, held)


def _start_of_the_replay(run: SavedRun) -> int:
    """The bar from which the agent is replayed: one episode before the last bar.

    A stop-loss remembers every entry, so with a stop-loss the replay starts where the backtest did.
    """
    if not run.options.has_stop_loss:
        return len(run.market.time) - 1 - run.options.episode_length
    return _start_of_the_backtest(run) or 0


def _start_of_the_backtest(run: SavedRun) -> int | None:
    """The bar at which the run's test period began, or None if these prices do not cover it."""
    seen = seen_bars(run.path)
    if seen is None:
        return None
    start = int(run.market.time.searchsorted(seen.time[-1]))
    return start if run.market.first <= start < len(run.market.time) else None


def _of_one_account(run: SavedRun, period: Period, held: Sequence[float] | None) -> list[Signal]:
    market, cfg = run.market, run.options
    first, last = period
    full = cfg.max_weight / market.unit if cfg.max_weight else 1.0  # the ledger's count for a full position
    env = run.env((first, last + 1), market.with_one_more_bar())
    obs = env.reset()
    done = False
    while env.bar < last and not done:
        obs, _, done, _ = env.step(run.policy.predict(obs))
    holding = None
    if done:  # by ruin, or by a subclass's long steps, so the last bar is played afresh
        holding = list(env.ledger.positions)
        env = run.env((last, last + 1), market.with_one_more_bar())
        obs = env.reset()
    if held:
        holding = [full * position for position in _checked(held, market.names, cfg)]
    if holding:
        env.ledger.hold(holding)
        obs = env.observe()
    before = np.array(env.ledger.positions, float)
    env.step(run.policy.predict(obs))
    positions = before.copy()
    for trade in env.trades:
        positions[trade.asset] = env.ledger.positions[trade.asset]
    columns = before / full, positions / full, _affordable(positions * market.unit, run), market.close[last]
    return list(map(Signal, market.names, *(column.tolist() for column in columns)))


def _of_a_universe(run: SavedRun, market: Universe, period: Period, held: Sequence[float] | None) -> list[Signal]:
    """The signals for a universe, in which each symbol is replayed to its own last bar. A delisted symbol gets none."""
    cfg = run.options
    first, last = period
    sizes = full_weights(market, slice(last, last + 1), cfg)[0]
    listed = np.flatnonzero(sizes).tolist()
    env = run.env((first, last + 1), market.with_one_more_bar())
    env.outlives_ruin = True
    obs, _ = env.reset()
    last_real_bars = env.market.row[-1, env.symbol] - 1
    holdings = dict(zip(listed, _checked(held, [market.names[asset] for asset in listed], cfg))) if held else {}
    before, positions = np.zeros((2, len(market.names)))
    playing = np.ones(env.num_envs, bool)
    while playing.any():
        due = playing & (env.bar == last_real_bars)
        if holdings and due.any():
            env.hold(due, [holdings.get(symbol, 0) for symbol in env.symbol[due]])
            obs = env.observe()
        actions = run.policy.predict(obs)
        before[env.symbol[due]] = env.positions[due]
        positions[env.symbol[due]] = env.orders_for(actions)[0][due]
        obs, _, ruined, out_of_data, _ = env.step(actions)
        playing &= ~(ruined | out_of_data)
    flat = np.zeros(len(sizes))
    shares, _ = Sizing.of(cfg, market.unit)._replace(band=0).orders(positions * sizes, sizes, flat, flat)
    shares = _affordable(shares, run)
    return [
        Signal(market.names[asset], before[asset], positions[asset], shares[asset], market.close[-1, asset])
        for asset in listed
    ]


def _affordable(shares: np.ndarray, run: SavedRun) -> np.ndarray:
    """`shares` of the equity, with the longs scaled down if the user's rule asks for more than the cash."""
    cfg = run.options
    longs = shares.clip(min=0).sum()
    if longs <= 1 or cfg.may_borrow or run.market.free_loans or not (cfg.rules and cfg.rules.function):
        return shares
    return np.where(shares > 0, shares / longs, shares)


def _checked(held: Sequence[float], names: list[str], cfg: TradingConfig) -> list[float]:
    """Return the positions of `--position`, after checking their count and range.

    A position may exceed 1 if a weight can drift past 1, or rules can size it so.
    """
    most = 100 if cfg.positions == "continuous" or cfg.rules or cfg.max_weight else 1
    if len(held) != len(names) or not all(cfg.lowest * most <= position <= most for position in held):
        raise ConfigError(f"--position needs one number from {cfg.lowest} to 1 for each of: {', '.join(names)}.")
    return list(held)


def warnings_for(run: SavedRun, is_holding_given: bool) -> list[str]:
    """Reasons not to act on the signal as it stands."""
    market, cfg = run.market, run.options
    warnings = [*market.stale, *run.doubts()]
    if cfg.has_stop_loss and (is_holding_given or _start_of_the_backtest(run) is None):
        warnings.append(
            "The stop-loss counts from the entries of a replay of these bars, which may not be yours. The replay is "
            "the backtest's if the file reaches back to the validation period and --position is left out."
        )
    age = np.datetime64("now") - market.time[-1]
    day = np.timedelta64(1, "D")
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
