"""A backtest as tables and charts."""

import calendar
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.dates import ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from ding_lite.experiment import ReportSection
from dizoo.trading.figures import drawdown, returns_by
from dizoo.trading.files import Split
from dizoo.trading.luck import Verdict
from dizoo.trading.settings import TradingConfig

_LABELS = {"buy_and_hold": "buy-and-hold", "equal_weight": "equal weight", "moving_average": "moving average"}
_COLOURS = dict(agent="C0", cash="0.55", buy_and_hold="C1", random="C2", equal_weight="C5", moving_average="C4")
_MOST_POINTS, _MOST_NAMES, _MOST_TICKS = 4000, 4, 30
_FAR_DRIFTED = 1.5  # times the gross exposure that was ordered
_FIGURES = {
    "total_return": ("Return", "+.1%"),
    "cagr": ("CAGR", "+.1%"),
    "volatility": ("Volatility", ".1%"),
    "sharpe": ("Sharpe", ".2f"),
    "sortino": ("Sortino", ".2f"),
    "calmar": ("Calmar", ".2f"),
    "max_drawdown": ("Max drawdown", ".1%"),
    "beta": ("Beta", ".2f"),
    "exposure": ("Mean exposure", ".0%"),
    "max_exposure": ("Highest exposure", ".0%"),
    "costs": ("Costs paid", ".2%"),
    "turnover": ("Turnover", ",.1f"),
    "trades": ("Trades", ","),
}
_IN_THE_VERDICT = ("total_return", "sharpe", "max_drawdown", "turnover", "trades")


def verdict_section(split: Split, verdict: Verdict, where: str, note: str, cfg: TradingConfig) -> ReportSection:
    market, (first, last), figures = split.market, split.period, split.figures()
    table = [["strategy", "return", "Sharpe", "max drawdown", "turnover", "trades", "agent's lead", "95% interval"]]
    for name in _shown(split):
        lead, low, high = (f"{x:+.1%}" for x in verdict.leads[name]) if name in verdict.leads else ("", "", "")
        cells = [_cell(key, figures[name]) for key in _IN_THE_VERDICT]
        table.append([_LABELS.get(name, name), *cells, lead, f"{low} to {high}" if lead else ""])
    notes = [in_words(verdict), _against_the_rules(verdict, _shown(split)), note]
    most_ordered = (cfg.rules and cfg.rules.max_leverage) or 1
    if (most := figures["agent"]["max_exposure"]) > _FAR_DRIFTED * most_ordered:
        notes.append(
            f"The agent's exposure drifted to {most:.1f} times its equity, since a held position keeps its units. "
            "env.rules.max_leverage limits that."
        )
    names = ", ".join(market.names) if len(market.names) <= _MOST_NAMES else f"{len(market.names)} symbols"
    title = f"{names} {where}, {market.label(first + 1)} to {market.label(last)}, after costs"
    return ReportSection(title, "\n".join(filter(None, notes)), table, _chart(split))


def tear_sheet(splits: Mapping[str, Split]) -> list[ReportSection]:
    """For the report alone."""
    test, market = splits["test"], splits["test"].market
    figures, others = {name: split.figures() for name, split in splits.items()}, _shown(test)[2:]
    columns = {f"agent, {name}": each["agent"] for name, each in figures.items()}
    columns |= {_LABELS.get(name, name): figures["test"][name] for name in others if name != "random"}
    table = [
        ["", *columns],
        *([label, *(_cell(key, x) for x in columns.values())] for key, (label, _) in _FIGURES.items()),
    ]
    text = (
        "The agent has seen the training and validation periods, so only the test counts. The other strategies' "
        "figures are the test's. Beta is against buy-and-hold, exposure is gross, and costs are a share of the first "
        "equity."
    )
    sections = [ReportSection("Tear sheet", text, table, printed=False), _monthly(test)]
    sections += [_by_asset(test)] * (len(market.names) > 1)
    return [
        *sections,
        ReportSection("How the data was read", "\n".join([market.summary, *market.details]), printed=False),
    ]


def in_words(verdict: Verdict) -> str:
    lines = [verdict.sentence, f"Excess over buy-and-hold: {excess_in_words(verdict)}.", verdict.risk_sentence]
    if verdict.tries > 1:
        lines.append(f"These settings are the best of {verdict.tries:,} tries, and every interval is widened for that.")
    return "\n".join(filter(None, lines))


def excess_in_words(verdict: Verdict) -> str:
    return f"{verdict.excess_return:+.1%} (95% interval {verdict.low:+.1%} to {verdict.high:+.1%})"


def equity_chart(axes: Any, time: np.ndarray, curves: Mapping[str, np.ndarray]) -> None:
    rows, others = _thinned(len(time)), iter(["C3", "C6", "C8", "C9"] * len(curves))
    for name, curve in curves.items():
        style = dict(linewidth=1.5 if name == "agent" else 0.9, zorder=2 + (name == "agent"))
        colour = _COLOURS.get(name) or next(others)
        axes.plot(time[rows], curve[rows], label=_LABELS.get(name, f" {name}"), color=colour, **style)
    if max(curve.max() for curve in curves.values()) > 10:
        axes.set_yscale("log")
    axes.set_ylabel("equity")
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.legend(ncols=6, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)


def _shown(split: Split) -> list[str]:
    """With one asset, equal weight is buy-and-hold."""
    return [name for name in split.records if name != "equal_weight" or len(split.market.names) > 1]


def _against_the_rules(verdict: Verdict, shown: list[str]) -> str:
    told: dict[str, list[str]] = {"clearly beat": [], "cannot be told from": [], "clearly lost to": []}
    for name in (name for name in shown if name not in ("agent", "cash", "buy_and_hold", "random")):
        _, low, high = verdict.leads[name]
        list(told.values())[0 if low > 0 else 2 if high < 0 else 1].append(_LABELS.get(name, name))
    clauses = [f"{verb} {' and '.join(names)}" for verb, names in told.items() if names]
    return f"Of the simple rules, it {', and '.join(clauses)}." * bool(clauses and verdict.unseen)


def _cell(key: str, figures: Mapping[str, Any]) -> str:
    value = figures[key]
    return "n/a" if value is None else format(value, _FIGURES[key][1] if abs(value) < 1e9 else ".2g")


def _monthly(split: Split) -> ReportSection:
    months, years = (returns_by(unit, split.time, split.records["agent"].equity) for unit in "MY")
    table = [["", *calendar.month_abbr[1:], "year"]]
    for year, whole in years.items():
        each = (months.get(year + np.timedelta64(month, "M")) for month in range(12))
        table.append([str(year), *("" if x is None else f"{x:+.1%}" for x in each), f"{whole:+.1%}"])
    return ReportSection("The agent's return by month", table=table, printed=False)


def _by_asset(split: Split) -> ReportSection:
    agent, held = split.records["agent"], split.records["buy_and_hold"]
    trades, weights = Counter(trade.asset for _, trade in agent.trades), agent.weights[1:]
    table = [["symbol", "agent", "buy-and-hold", "mean weight", "largest weight", "trades"]] + [
        [
            split.market.names[asset],
            *(f"{x:+.2%}" for x in (agent.profits[asset], held.profits[asset], weights[:, asset].mean())),
            f"{np.abs(weights[:, asset]).max():.2%}",
            f"{trades[asset]:,}",
        ]
        for asset in np.argsort(-agent.profits).tolist()
    ]
    return ReportSection("Profit by asset", "After costs, as a share of the first equity.", table, printed=False)


def _thinned(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(int))


def _chart(split: Split) -> Any:
    names, rows, shown = split.market.names, _thinned(len(split.time)), _shown(split)
    height = 1.2 if len(names) == 1 else min(1 + len(names) / 8, 4.5)
    figure = Figure((9.5, 5.2 + height), layout="constrained")
    equity, falls, positions = figure.subplots(3, sharex=True, height_ratios=[3, 1.5, height])
    equity_chart(equity, split.time, {name: split.records[name].equity for name in shown})
    time, weights = split.time[rows], split.records["agent"].weights[rows]
    for name in "buy_and_hold", "agent":
        falls.plot(time, -100 * drawdown(split.records[name].equity)[rows], color=_COLOURS[name], linewidth=1)
    falls.set_ylabel("drawdown, %")
    if len(names) == 1:
        positions.fill_between(time, weights[:, 0], step="post", linewidth=0)
        positions.set_ylabel("agent's weight")
        return figure
    most, step = 100 * max(np.abs(weights).max(), 1e-9), -(-len(names) // _MOST_TICKS)
    cells = date2num(time), np.arange(len(names) + 1) - 0.5, 100 * weights[1:].T
    mesh = positions.pcolormesh(*cells, cmap="RdBu", vmin=-most, vmax=most, rasterized=True)
    positions.set_yticks(range(0, len(names), step), [name[:16] for name in names[::step]], fontsize=7)
    positions.invert_yaxis()
    positions.grid(False)
    figure.colorbar(mesh, ax=positions, label="agent's weight, %", pad=0.01)
    return figure
