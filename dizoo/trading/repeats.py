"""Sums up a trading run's repeats: the folds of a walk-forward, and further seeds."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ding_lite.experiment import ReportSection
from ding_lite.utils import write_json
from dizoo.trading.choice import LEARNER
from dizoo.trading.figures import Figures, break_even_fee, figures
from dizoo.trading.files import Split
from dizoo.trading.luck import BacktestVerdict, judge
from dizoo.trading.sections import (
    LEADS_NOTE,
    equity_chart,
    excess_in_words,
    label_of,
    shown,
    span_in_words,
    strategies_table,
)
from dizoo.trading.seen import stored_test_period
from dizoo.trading.settings import TradingConfig


def joined_folds(
    run_dir: Path, test: Split, last: BacktestVerdict, cfg: TradingConfig, last_choice: str
) -> tuple[BacktestVerdict, list[ReportSection]]:
    """Join the folds' test periods end to end, and write folds.json. Returns the verdict on the whole, and its tables.

    `test` and `last` are of the last fold, which is the run itself. The joined verdict names that fold's policy.
    """
    folders = [*(run_dir / f"fold{fold}" for fold in range(1, cfg.folds)), run_dir]
    verdicts = [*(_verdict_in(folder) for folder in folders[:-1]), last]
    fold_figures = [json.loads((folder / "backtest.json").read_text())["test"] for folder in folders]
    time, curves = _end_to_end([stored_test_period(folder) for folder in folders])
    bars_per_year = test.market.bars_per_year
    joined = {
        name: figures(curve, bars_per_year) | _summed([fold[name] for fold in fold_figures], cfg)
        for name, curve in curves.items()
    }
    unseen = all(verdict.unseen for verdict in verdicts)
    whole = judge(curves["agent"], curves["buy_and_hold"], unseen, cfg.tries or 1, bars_per_year, curves)
    won = sum(verdict.chosen == LEARNER for verdict in verdicts)
    whole = replace(
        whole.with_costs(joined["agent"], cfg),
        sentence=f"The {cfg.folds} folds are joined end to end. {whole.sentence}",
        folds_sentence=(
            f"The learner won {won} of the {cfg.folds} folds. The signal is the last fold's.\n"
            f"In the last fold alone: {last_choice}"
        ),
        chosen=last.chosen,
        validation=last.validation,
        learnt_until=last.learnt_until,
        refit=last.refit,
        moving_average=last.moving_average,
        linear=last.linear,
        checkpoint=last.checkpoint,
        train_iter=last.train_iter,
    )
    content = dict(folds=fold_figures, verdicts=list(map(asdict, verdicts)), joined=joined, verdict=asdict(whole))
    write_json(run_dir / "folds.json", content)

    names = shown(curves, len(test.market.names))
    chart = Figure((9.5, 3.4), layout="constrained")
    equity_chart(chart.subplots(), time, {name: curves[name] for name in names})
    title = span_in_words(test.market, time, "in all the folds' test periods")
    by_fold = {f"fold {number}": verdict for number, verdict in enumerate(verdicts, 1)}
    note = "The verdict is on the folds joined. Each starts in cash, so holding buys once in each."
    return whole, [
        ReportSection(title, LEADS_NOTE, strategies_table(joined, whole, names), chart),
        ReportSection("Walking forward", note, _table(by_fold)),
    ]


def seeds_section(run_dir: Path, first: int, count: int) -> ReportSection:
    """Set the seeds' verdicts side by side, and write seeds.json."""
    folders = {first: run_dir} | {seed: run_dir / f"seed{seed}" for seed in range(first + 1, first + count)}
    verdicts = {seed: _verdict_in(folder) for seed, folder in folders.items()}
    write_json(run_dir / "seeds.json", {seed: asdict(verdict) for seed, verdict in verdicts.items()})
    text = (
        f"{sum(verdict.edge for verdict in verdicts.values())} of {count} seeds show an edge. They share one test "
        "period, so they show how much training varies, not more evidence. Do not pick the best of them."
    )
    return ReportSection("Seeds", text, _table({f"seed {seed}": verdict for seed, verdict in verdicts.items()}))


def _end_to_end(folds: Sequence[tuple[np.ndarray, dict[str, np.ndarray]]]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The times and the equity curves of all the folds as one. Each fold starts at the bar where another ended."""
    time, curves = folds[0]
    for later_time, later in folds[1:]:
        time = np.append(time, later_time[1:])
        curves = {name: np.append(curve, curve[-1] * later[name][1:]) for name, curve in curves.items()}
    return time, curves


def _summed(folds: Sequence[Figures], cfg: TradingConfig) -> dict[str, Any]:
    """The figures of one strategy over all the folds that an equity curve does not show."""
    turnover = sum(fold["turnover"] for fold in folds)
    return {
        "gross_return": math.prod(1 + fold["gross_return"] for fold in folds) - 1,
        "break_even_fee": break_even_fee(math.prod(1 + fold["total_return"] for fold in folds), turnover, cfg.fee_rate),
        "turnover": turnover,
        "trades": sum(fold["trades"] for fold in folds),
    }


def _verdict_in(folder: Path) -> BacktestVerdict:
    return BacktestVerdict(**json.loads((folder / "verdict.json").read_text()))


def _table(verdicts: Mapping[str, BacktestVerdict]) -> list[list[str]]:
    table = [["", "agent", "buy-and-hold", "excess", "edge", "chosen", "learner on validation"]]
    for name, verdict in verdicts.items():
        table.append(
            [
                name,
                f"{verdict.total_return:+.1%}",
                f"{verdict.buy_and_hold_return:+.1%}",
                excess_in_words(verdict),
                "yes" if verdict.edge else "no",
                label_of(verdict.chosen),
                f"{verdict.validation[LEARNER]:+.1%}",
            ]
        )
    return table
