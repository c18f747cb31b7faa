"""A backtest as tables and charts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ding_lite.experiment import ReportSection
from dizoo.trading.backtest import Record, drawdown
from dizoo.trading.luck import Verdict
from dizoo.trading.market import Market, Period

_LABELS = {"agent": "agent", "cash": "cash", "buy_and_hold": "buy-and-hold", "random": "random"}
_COLOURS = {"agent": "C0", "cash": "0.55", "buy_and_hold": "C1", "random": "C2"}
_MOST_POINTS = 4000


def contest_section(
    market: Market, period: Period, records: Mapping[str, Record], verdict: Verdict, where: str, note: str = ""
) -> ReportSection:
    table = [["strategy", "return", "Sharpe", "max drawdown", "turnover", "trades"]]
    for name, record in records.items():
        own = record.figures(market.bars_per_year)
        sharpe = "n/a" if own["sharpe"] is None else f"{own['sharpe']:.2f}"
        gain, fall = f"{own['total_return']:+.1%}", f"{own['max_drawdown']:.1%}"
        table.append([_LABELS[name], gain, sharpe, fall, f"{own['turnover']:,.1f}", f"{own['trades']:,}"])
    title = (
        f"{', '.join(market.names)} {where}, {market.label(period[0] + 1)} to {market.label(period[1])}, after costs"
    )
    return ReportSection(
        title, "\n".join(filter(None, [in_words(verdict), note])), table, _chart(market, period, records)
    )


def in_words(verdict: Verdict) -> str:
    return f"{verdict.sentence}\nExcess over buy-and-hold: {excess_in_words(verdict)}."


def excess_in_words(verdict: Verdict) -> str:
    return f"{verdict.excess_return:+.1%} (95% interval {verdict.low:+.1%} to {verdict.high:+.1%})"


def _chart(market: Market, period: Period, records: Mapping[str, Record]) -> Any:
    figure = Figure((9.5, 6.4), layout="constrained")
    equity, falls, positions = figure.subplots(3, sharex=True, height_ratios=[3, 1.5, 1.2])
    bars = period[1] - period[0] + 1
    rows = np.unique(np.linspace(0, bars - 1, min(bars, _MOST_POINTS)).astype(int))
    time = market.time[period[0] + rows]
    for name, record in records.items():
        style = dict(color=_COLOURS[name], linewidth=1.5 if name == "agent" else 0.9, zorder=2 + (name == "agent"))
        equity.plot(time, record.equity[rows], label=_LABELS[name], **style)
        falls.plot(time, -100 * drawdown(record.equity)[rows], **style)
    if max(record.equity.max() for record in records.values()) > 10:
        equity.set_yscale("log")
    held = records["agent"].positions[rows]
    if held.shape[1] == 1:
        positions.fill_between(time, held[:, 0], step="post", linewidth=0)
    else:
        positions.legend(positions.step(time, held, where="post", linewidth=0.7), market.names, ncols=6)
    equity.legend(ncols=4)
    for axes, label in ((equity, "equity"), (falls, "drawdown, %"), (positions, "agent's position")):
        axes.set_ylabel(label)
    return figure
