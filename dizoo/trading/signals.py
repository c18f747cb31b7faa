"""Computes trading signals: the positions that a trained agent would hold after the latest bar, and the orders."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ding_lite.config import ConfigError
from dizoo.trading.backtest import full_weights
from dizoo.trading.bar_length import other_bar_length
from dizoo.trading.holdings import HoldingsFile
from dizoo.trading.market import Period, listed
from dizoo.trading.orders import Holding, side_of, whole_orders
from dizoo.trading.rules import Sizing
from dizoo.trading.saved_run import SavedRun
from dizoo.trading.seen import seen_bars, seen_by
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe import Universe

_OLD_DAYS, _OLD_BARS = 5, 3  # a last bar that is older than both gets a warning
_EQUITY_LEEWAY = 0.01  # between --equity and a file's own total, since a broker's prices are not the last close
_MOST_POSITION = 100


class Signal(NamedTuple):
    """The position that the agent orders in one symbol, for the next bar."""

    symbol: str
    previous_position: float
    position: float
    share_of_equity: float
    price: float  # the latest close
    held: float | None = None  # the user's units, if they gave their holdings
    order: int = 0  # the units to buy then; negative to sell

    def units(self, equity: float) -> float:
        """The units to hold in an account of this value, at the latest close."""
        return self.share_of_equity * equity / self.price


class Account(NamedTuple):
    """The user's real account, valued at the latest close."""

    units: dict[str, float]  # by symbol
    cash: float  # including the proceeds of shorts
    equity: float
    source: str  # how the holdings were read, in words


def signals_of(run: SavedRun, held: Sequence[float] | None) -> list[Signal]:
    """The signal for each symbol. `held` are the user's real positions, if they gave any.

    The agent's position is part of what it sees, so the latest bars are replayed to arrive at one.
    """
    market = run.market
    other_length = other_bar_length(run.path, market)
    if other_length and other_length.is_widespread:
        raise ConfigError(f"{other_length.sentence} Give bars of that length with --data, or train on these.")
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
        obs, _, done, _ = env.step(run.agent.player.predict(obs))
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
    env.step(run.agent.player.predict(obs))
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
    assets = np.flatnonzero(sizes).tolist()
    env = run.env((first, last + 1), market.with_one_more_bar())
    env.outlives_ruin = True
    obs, _ = env.reset()
    last_real_bars = env.market.row[-1, env.symbol] - 1
    holdings = dict(zip(assets, _checked(held, [market.names[asset] for asset in assets], cfg))) if held else {}
    before, positions = np.zeros((2, len(market.names)))
    playing = np.ones(env.num_envs, bool)
    while playing.any():
        due = playing & (env.bar == last_real_bars)
        if holdings and due.any():
            env.hold(due, [holdings.get(symbol, 0) for symbol in env.symbol[due]])
            obs = env.observe()
        actions = run.agent.player.predict(obs)
        before[env.symbol[due]] = env.positions[due]
        positions[env.symbol[due]] = env.orders_for(actions)[0][due]
        obs, _, ruined, out_of_data, _ = env.step(actions)
        playing &= ~(ruined | out_of_data)
    flat = np.zeros(len(sizes))
    shares, _ = Sizing.of(cfg, market.unit)._replace(band=0).orders(positions * sizes, sizes, flat, flat)
    shares = _affordable(shares, run)
    return [
        Signal(market.names[asset], before[asset], positions[asset], shares[asset], market.close[-1, asset])
        for asset in assets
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
    most = _MOST_POSITION if cfg.positions == "continuous" or cfg.rules or cfg.max_weight else 1
    if len(held) != len(names) or not all(cfg.lowest * most <= position <= most for position in held):
        raise ConfigError(f"--position needs one number from {cfg.lowest} to 1 for each of: {', '.join(names)}.")
    return list(held)


def aliases_of(run: SavedRun) -> dict[str, str]:
    """Other spellings of the run's symbols: the shipped rates are chosen as USD, and are then called EUR/USD."""
    if run.options.data is not None:
        return {}
    return {name.removeprefix("EUR/"): name for name in run.market.names}


def account_of(run: SavedRun, holdings: HoldingsFile, stated_equity: float | None) -> Account:
    """Value the `holdings`. Their cash gives the equity, or else `--equity` gives the cash."""
    prices = dict(zip(run.market.names, run.market.close[-1].tolist()))
    value = sum(units * prices[name] for name, units in holdings.units.items())
    if holdings.cash is None:
        if stated_equity is None:
            if "cash" in map(str.casefold, prices):
                raise ConfigError("--holdings needs --equity here, since the run trades a symbol named cash.")
            raise ConfigError("--holdings needs the account's value: add a row named cash, or give --equity.")
        return Account(holdings.units, stated_equity - value, stated_equity, holdings.summary)
    equity = holdings.cash + value
    total = f"The cash of {holdings.cash:,.2f} and holdings of {value:,.2f} at the last close come to {equity:,.2f}"
    if equity <= 0:
        raise ConfigError(f"{total}, but the equity must be positive. The cash includes the proceeds of any shorts.")
    if stated_equity is not None and abs(stated_equity - equity) > _EQUITY_LEEWAY * equity:
        raise ConfigError(f"{total}, but --equity is {stated_equity:,.2f}. Correct the file, or leave --equity out.")
    return Account(holdings.units, holdings.cash, equity, holdings.summary)


def signals_with_orders(run: SavedRun, account: Account) -> list[Signal]:
    """The signals of an agent that holds what `account` does, each with the order that takes the account there."""
    market, cfg = run.market, run.options
    prices = dict(zip(market.names, market.close[-1].tolist()))
    full = _full_shares(run)
    weights = {name: account.units.get(name, 0.0) * prices[name] / account.equity for name in full}
    signals = signals_of(run, [_position_to_show(weights[name] / full[name], cfg) for name in full])
    sizing = Sizing.of(cfg, market.unit)
    is_scaled = bool(sizing.most_gross or (cfg.rules and cfg.rules.volatility_target))
    holdings = []
    for signal in signals:
        size = full[signal.symbol]
        if is_scaled and signal.share_of_equity:  # or a position that the rules make small could never be bought
            size = min(size, abs(signal.share_of_equity))
        holdings.append(Holding(account.units.get(signal.symbol, 0.0), signal.price, signal.share_of_equity, size))
    delisted = [Holding(units, prices[name], None, 0.0) for name, units in account.units.items() if name not in full]
    orders = whole_orders(
        holdings + delisted,
        account.cash,
        cost_rate=cfg.cost_rate,
        min_trade=sizing.band,
        may_borrow=cfg.may_borrow,
        keeps_units=cfg.positions == "discrete" and not cfg.rules and not cfg.max_weight,
    )
    return [
        signal._replace(held=holding.units, order=order) for signal, holding, order in zip(signals, holdings, orders)
    ]


def _after_the_orders(account: Account, signals: Sequence[Signal], cfg: TradingConfig) -> Account:
    """The account once the orders of `signals` have filled at the latest close."""
    units = account.units | {signal.symbol: (signal.held or 0.0) + signal.order for signal in signals}
    bought = sum(signal.order * signal.price for signal in signals)
    costs = cfg.cost_rate * sum(abs(signal.order) * signal.price for signal in signals)
    return account._replace(units=units, cash=account.cash - bought - costs, equity=account.equity - costs)


def _full_shares(run: SavedRun) -> dict[str, float]:
    """For each symbol that gets a signal, the share of the equity that a position of 1 asks for."""
    market, cfg = run.market, run.options
    if not isinstance(market, Universe):
        return dict.fromkeys(market.names, cfg.max_weight or market.unit)
    last = len(market.time) - 1
    shares = full_weights(market, slice(last, last + 1), cfg)[0].tolist()
    return {name: share for name, share in zip(market.names, shares) if share}


def _position_to_show(real: float, cfg: TradingConfig) -> float:
    """The position that the agent is told of, for a `real` one. An agent that knows only sides is told the side."""
    real = min(max(real, cfg.lowest * _MOST_POSITION), _MOST_POSITION)
    if cfg.positions == "continuous":
        return real
    rules = cfg.rules
    if not (cfg.max_weight or (rules and (rules.function or rules.volatility_target or rules.max_leverage))):
        return float(side_of(real))
    if cfg.is_universe and not rules and abs(real) < Sizing.of(cfg, None).band:
        return 0.0  # the env would take an order to go flat from here for a hold
    return real


def warnings_on_orders(run: SavedRun, signals: Sequence[Signal], account: Account) -> list[str]:
    """What the orders leave undone."""
    traded = {signal.symbol for signal in signals}
    warnings = [
        f"{name} is not listed now, so your {units:,.10g} units get no order. The equity has them at their last price."
        for name, units in account.units.items()
        if units and name not in traded
    ]
    for signal in signals:
        target = abs(signal.share_of_equity) * account.equity
        left = (signal.held or 0.0) + signal.order
        if 0 < target < signal.price:
            warnings.append(
                f"One unit of {signal.symbol} costs {signal.price:,.2f}, more than its whole target of {target:,.2f}. "
                f"Orders are in whole units; the target is {signal.units(account.equity):.6g}."
            )
        elif not target and round(left, 6):
            warnings.append(f"Orders are in whole units, so {left:.6g} of {signal.symbol} is left for you to close.")
    if account.cash < -_EQUITY_LEEWAY * account.equity and not run.options.may_borrow:
        warnings.append(f"The holdings are worth {-account.cash:,.2f} more than the equity. The agent never borrows.")
    after = _after_the_orders(account, signals, run.options)
    if any(signal.order for signal in signals) and after.equity > 0:
        # The agent sees its position, so it can answer otherwise once that has changed.
        restless = [signal.symbol for signal in signals_with_orders(run, after) if signal.order]
        if restless:
            warnings.append(
                f"Once it holds these units, the agent asks for another position in {listed(restless)}. The backtest "
                "trades once in a bar, so wait for the next bar before you ask for orders again."
            )
    return warnings


def warnings_for(run: SavedRun, is_holding_given: bool) -> list[str]:
    """Reasons not to act on the signal as it stands."""
    market, cfg = run.market, run.options
    warnings = [*market.stale, *run.doubts()]
    if seen_by(run.path, market).overlap:
        warnings.append("These are not the prices that the run was tested on, so its verdict says nothing of them.")
    may_be_stopped = cfg.has_stop_loss and run.policy.fixed_action != "cash"
    if may_be_stopped and (is_holding_given or _start_of_the_backtest(run) is None):
        warnings.append(
            "The stop-loss counts from the agent's own entries in these bars, which may not be yours. Check it against "
            "the prices that you paid."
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
