"""The report sections that show a backtest as text, tables and charts."""

import calendar
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from ding_lite.experiment import ReportSection
from dizoo.trading.figures import Figures, drawdown, returns_by
from dizoo.trading.files import Split
from dizoo.trading.luck import BacktestVerdict, is_the_same
from dizoo.trading.market import Market
from dizoo.trading.settings import HIGHEST_USUAL_FEE, TradingConfig

LEADS_NOTE = "Only gross is before costs. A lead is the agent's final equity over the other's, less 1."
_LABELS = {"buy_and_hold": "buy-and-hold", "equal_weight": "equal weight", "moving_average": "moving average"}
_COLOURS = dict(agent="C0", cash="0.55", buy_and_hold="C1", random="C2", equal_weight="C5", moving_average="C4")
_COLOURS |= dict(learner="C9", linear="C3")
_MOST_POINTS = 4000  # in a curve
_MOST_NAMES = 4  # of symbols, in a title
_MOST_TICKS = 30
_FAR_DRIFTED = 1.5  # times the gross exposure that was ordered
_FIGURES = {
    "total_return": ("Return", "+.1%"),
    "gross_return": ("Return before costs", "+.1%"),
    "break_even_fee": ("Fee that leaves no gain", ".3%"),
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
_IN_THE_VERDICT = ("total_return", "gross_return", "sharpe", "max_drawdown", "turnover")


def label_of(strategy: str) -> str:
    return _LABELS.get(strategy, strategy)


def verdict_in_words(verdict: BacktestVerdict, assets: int) -> str:
    lines = [verdict.sentence]
    if verdict.low < verdict.high:
        lines.append(f"Excess over buy-and-hold: {excess_in_words(verdict)}.")
    lines += [verdict.risk_sentence, _against_the_rules(verdict, assets), verdict.cost_sentence, verdict.folds_sentence]
    if verdict.tries > 1:
        lines.append(f"These settings are the best of {verdict.tries:,} tries, and every interval is widened for that.")
    return "\n".join(filter(None, lines))


def span_in_words(market: Market, time: np.ndarray, where: str) -> str:
    """The title of a backtest over these times, of which the first only gives the starting equity."""
    names = ", ".join(market.names) if len(market.names) <= _MOST_NAMES else f"{len(market.names)} symbols"
    first, last = (market.label(int(bar)) for bar in market.time.searchsorted(time[[1, -1]]))
    return f"{names} {where}, {first} to {last}"


def backtest_table(
    split: Split, verdict: BacktestVerdict, title: str, notes: Sequence[str], cfg: TradingConfig
) -> ReportSection:
    """One period's strategies side by side, as a table and a chart."""
    figures = split.figures()
    most_ordered = cfg.rules.max_leverage if cfg.rules and cfg.rules.max_leverage else 1
    most = figures["agent"]["max_exposure"]
    if most > _FAR_DRIFTED * most_ordered:
        notes = [
            *notes,
            f"The agent's exposure drifted to {most:.1f} times its equity, since a held position keeps its units. "
            "env.rules.max_leverage limits that.",
        ]
    table = strategies_table(figures, verdict, _shown_in(split))
    return ReportSection(title, "\n".join(filter(None, [LEADS_NOTE, *notes])), table, _chart(split))


def strategies_table(figures: Mapping[str, Figures], verdict: BacktestVerdict, names: Sequence[str]) -> list[list[str]]:
    table = [["strategy", "return", "gross", "Sharpe", "max drawdown", "turnover", "agent's lead", "95% interval"]]
    for name in names:
        cells = [_cell(key, figures[name]) for key in _IN_THE_VERDICT]
        lead, low, high = verdict.leads.get(name, (0, 0, 0))
        cells += [f"{lead:+.1%}", f"{low:+.1%} to {high:+.1%}"] if low < high else ["", ""]
        table.append([label_of(name), *cells])
    return table


def shown(curves: Mapping[str, np.ndarray], assets: int) -> list[str]:
    """The strategies to show: not the learner if it is the agent, and with one asset not equal weight."""
    hidden = ["equal_weight"] if assets == 1 else []
    if is_the_same(curves["learner"], curves["agent"]):
        hidden.append("learner")
    return [name for name in curves if name not in hidden]


def tear_sheet(splits: Mapping[str, Split], is_one_fold: bool) -> list[ReportSection]:
    """The sections that only the report has: all the figures, the months, the assets and how the data was read."""
    test = splits["test"]
    market = test.market
    figures = {name: split.figures() for name, split in splits.items()}
    columns = {f"agent, {name}": strategies["agent"] for name, strategies in figures.items()}
    for name in _shown_in(test):
        if name not in ("agent", "cash", "random"):
            columns[label_of(name)] = figures["test"][name]
    table = [["", *columns]]
    for key, (label, _) in _FIGURES.items():
        table.append([label, *(_cell(key, column) for column in columns.values())])
    text = (
        "The agent has seen the training and validation periods, so only the test counts. The other strategies' "
        "figures are the test's. Beta is against buy-and-hold, exposure is gross, and costs are a share of the first "
        "equity."
    )
    sections = [ReportSection("Tear sheet", text, table, printed=False), _monthly(test)]
    if len(market.names) > 1:
        sections.append(_by_asset(test))
    if is_one_fold:
        sections = [replace(section, title=f"{section.title}, in this fold") for section in sections]
    sections.append(ReportSection("How the data was read", "\n".join([market.summary, *market.details]), printed=False))
    return sections


def excess_in_words(verdict: BacktestVerdict) -> str:
    if verdict.low == verdict.high:
        return f"{verdict.excess_return:+.1%}"
    return f"{verdict.excess_return:+.1%} (95% interval {verdict.low:+.1%} to {verdict.high:+.1%})"


def equity_chart(axes: Axes, time: np.ndarray, curves: Mapping[str, np.ndarray]) -> None:
    rows = _thinned(len(time))
    spare_colours = cycle(["C6", "C8", "k", "C7"])
    for name, curve in curves.items():
        axes.plot(
            time[rows],
            curve[rows],
            label=_LABELS.get(name, f" {name}"),  # the space, since matplotlib hides a label that starts with _
            color=_COLOURS.get(name) or next(spare_colours),
            linewidth=1.5 if name == "agent" else 0.9,
            zorder=3 if name == "agent" else 2,
        )
    if max(curve.max() for curve in curves.values()) > 10:
        axes.set_yscale("log")
    axes.set_ylabel("equity")
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.legend(ncols=7, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)


def _shown_in(split: Split) -> list[str]:
    return shown({name: record.equity for name, record in split.records.items()}, len(split.market.names))


def _against_the_rules(verdict: BacktestVerdict, assets: int) -> str:
    """A sentence on the agent's leads over equal weight, the fitted baselines and the user's own."""
    names_by_outcome: dict[str, list[str]] = {"clearly beat": [], "cannot be told from": [], "clearly lost to": []}
    for name, (_, low, high) in verdict.leads.items():
        if name in ("learner", "cash", "buy_and_hold", "random", verdict.chosen) or (name, assets) == (
            "equal_weight",
            1,
        ):
            continue
        if low > 0:
            outcome = "clearly beat"
        elif high < 0:
            outcome = "clearly lost to"
        else:
            outcome = "cannot be told from"
        names_by_outcome[outcome].append(label_of(name))
    clauses = [f"{outcome} {_in_a_list(names)}" for outcome, names in names_by_outcome.items() if names]
    if not (clauses and verdict.unseen):
        return ""
    return f"Of the simple rules, it {', and '.join(clauses)}."


def _in_a_list(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def _cell(key: str, figures: Figures) -> str:
    value = figures[key]
    if value is None:
        return "n/a"
    if key == "break_even_fee" and value > HIGHEST_USUAL_FEE:
        return f"over {HIGHEST_USUAL_FEE:.0%}"
    return format(value, _FIGURES[key][1] if abs(value) < 1e9 else ".2g")


def _monthly(split: Split) -> ReportSection:
    months, years = (returns_by(unit, split.time, split.records["agent"].equity) for unit in "MY")
    table = [["", *calendar.month_abbr[1:], "year"]]
    for year, whole in years.items():
        gains = [months.get(year + np.timedelta64(month, "M")) for month in range(12)]
        cells = ["" if gain is None else f"{gain:+.1%}" for gain in gains]
        table.append([str(year), *cells, f"{whole:+.1%}"])
    return ReportSection("The agent's return by month", table=table, printed=False)


def _by_asset(split: Split) -> ReportSection:
    agent, held = split.records["agent"], split.records["buy_and_hold"]
    trades = Counter(trade.asset for _, trade in agent.trades)
    table = [["symbol", "agent", "buy-and-hold", "mean weight", "largest weight", "trades"]]
    for asset in np.argsort(-agent.profits).tolist():
        weights = agent.weights[1:, asset]
        table.append(
            [
                split.market.names[asset],
                f"{agent.profits[asset]:+.2%}",
                f"{held.profits[asset]:+.2%}",
                f"{weights.mean():+.2%}",
                f"{np.abs(weights).max():.2%}",
                f"{trades[asset]:,}",
            ]
        )
    return ReportSection("Profit by asset", "After costs, as a share of the first equity.", table, printed=False)


def _thinned(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(int))


def _chart(split: Split) -> Figure:
    """The equity curves, the drawdowns and the agent's weights, over one time axis."""
    names = split.market.names
    rows = _thinned(len(split.time))
    height = 1.2 if len(names) == 1 else min(1 + len(names) / 8, 4.5)
    figure = Figure((9.5, 5.2 + height), layout="constrained")
    equity, falls, positions = figure.subplots(3, sharex=True, height_ratios=[3, 1.5, height])
    equity_chart(equity, split.time, {name: split.records[name].equity for name in _shown_in(split)})
    time, weights = split.time[rows], split.records["agent"].weights[rows]
    for name in "buy_and_hold", "agent":
        falls.plot(time, -100 * drawdown(split.records[name].equity)[rows], color=_COLOURS[name], linewidth=1)
    falls.set_ylabel("drawdown, %")
    if len(names) == 1:
        positions.fill_between(time, weights[:, 0], step="post", linewidth=0)
        positions.set_ylabel("agent's weight")
        return figure
    most = 100 * max(np.abs(weights).max(), 1e-9)
    step = math.ceil(len(names) / _MOST_TICKS)
    cells = date2num(time), np.arange(len(names) + 1) - 0.5, 100 * weights[1:].T
    mesh = positions.pcolormesh(*cells, cmap="RdBu", vmin=-most, vmax=most, rasterized=True)
    positions.set_yticks(range(0, len(names), step), [name[:16] for name in names[::step]], fontsize=7)
    positions.invert_yaxis()
    positions.grid(False)
    figure.colorbar(mesh, ax=positions, label="agent's weight, %", pad=0.01)
    return figure
