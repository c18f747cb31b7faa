"""Writes the `signal` command's result, as text or as JSON."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from dizoo.trading.choice import chosen_in
from dizoo.trading.market import Market
from dizoo.trading.saved_run import SavedRun
from dizoo.trading.settings import REFIT
from dizoo.trading.signals import Account, Signal
from dizoo.trading.study import checkpoint_of


def signal_as_json(run: SavedRun, signals: Sequence[Signal], equity: float | None, warnings: Sequence[str]) -> str:
    content: dict[str, Any] = dict(
        time=run.market.label(-1),
        fill=_fill(run.market),
        symbols={signal.symbol: _entry(signal, equity) for signal in signals},
        warnings=warnings,
        data=run.market.summary,
        chosen=chosen_in(run.policy),
        verdict=_verdict_of(run),
        edge=bool(run.verdict and run.verdict.get("edge")),
        learnt_until=run.learnt_until,
        checkpoint=f"{REFIT}/{checkpoint_of(run.policy)}" if _is_a_refit(run) else checkpoint_of(run.policy),
        train_iter=run.policy.train_iter,
    )
    if any(signal.held is not None for signal in signals):
        content["orders"] = [
            dict(symbol=signal.symbol, side=_side(signal), units=abs(signal.order), price=signal.price)
            for signal in _to_trade(signals)
        ]
    return json.dumps(content, indent=2)


def signal_in_words(run: SavedRun, signals: Sequence[Signal], equity: float | None, account: Account | None) -> str:
    lines = [_basis(run), "", f"After the bar of {run.market.label(-1)}, to fill at the next {_fill(run.market)}:"]
    lines += [_line(signal, account.equity if account else equity) for signal in signals]
    if account is None:
        return "\n".join(lines)
    orders = [f"{_side(signal).title()} {abs(signal.order)} {signal.symbol}" for signal in _to_trade(signals)]
    holdings = f"{account.source}. The equity is {account.equity:,.2f}, with {account.cash:,.2f} in cash."
    return "\n".join([holdings, *lines, "", *(orders or ["There is nothing to trade."])])


def _verdict_of(run: SavedRun) -> str | None:
    if run.verdict is None:
        return None
    return f"{run.verdict.get('sentence')} {run.verdict.get('folds_sentence', '')}".strip()


def _is_a_refit(run: SavedRun) -> bool:
    return bool(run.verdict and run.verdict.get("refit"))


def _basis(run: SavedRun) -> str:
    """What the signal rests on: the run's verdict, and the bars that the agent has learnt from."""
    lines = [f"The run's verdict: {_verdict_of(run) or 'none, since it has not been tested.'}"]
    if _is_a_refit(run):
        lines.append(f"This signal is from the refit on all the run's bars. It has learnt up to {run.learnt_until}.")
    elif run.learnt_until and run.policy.fixed_action:
        lines.append(f"That choice was made on the bars up to {run.learnt_until}.")
    elif run.learnt_until:
        lines.append(f"This signal is from an agent that has learnt from no bar after {run.learnt_until}.")
    return "\n".join(lines)


def _fill(market: Market) -> str:
    return "close" if np.array_equal(market.fill, market.close) else "open"


def _to_trade(signals: Sequence[Signal]) -> list[Signal]:
    """The signals that have an order. The sales come first, since they pay for the purchases."""
    return [signal for signal in signals if signal.order < 0] + [signal for signal in signals if signal.order > 0]


def _side(signal: Signal) -> str:
    return "buy" if signal.order > 0 else "sell"


def _entry(signal: Signal, equity: float | None) -> dict[str, float]:
    entry = dict(
        position=signal.position,
        previous_position=signal.previous_position,
        share_of_equity=signal.share_of_equity,
        price=signal.price,
    )
    if signal.held is not None:
        entry |= dict(held=_tidy(signal.held), order=signal.order, units=_tidy(signal.held + signal.order))
    elif equity:
        entry["units"] = signal.units(equity)
    return entry


def _line(signal: Signal, equity: float | None) -> str:
    if signal.position > 0:
        side = "long"
    elif signal.position < 0:
        side = "short"
    else:
        side = "flat"
    line = f"{signal.symbol}: {side}, position {signal.position:.3g}"
    if signal.held is None:  # or the order says what changes
        is_kept = signal.position == signal.previous_position
        line += " (unchanged)" if is_kept else f" (from {signal.previous_position:.3g})"
    if signal.position:
        line += f", {'' if signal.held is None else 'a target of '}{signal.share_of_equity:.1%} of the equity"
    if signal.held is not None:
        line += f", {_tidy(signal.held):,} units held"
        if signal.held and equity:
            line += f" ({signal.held * signal.price / equity:.1%})"
        if signal.order:
            line += f", {_tidy(signal.held + signal.order):,} after the order"
    elif equity:
        line += f", {signal.units(equity):,.6g} units"
    return line


def _tidy(units: float) -> float:
    """`units` without the noise of adding floats, and as an int if whole."""
    units = round(units, 10)
    return int(units) if units == int(units) else units
