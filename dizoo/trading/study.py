"""Backtests a finished trading run, and sums up the results of its walk-forward folds and its seeds."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from ding_lite.experiment import ReportSection
from ding_lite.utils import replacing, write_json
from dizoo.trading.backtest import STRATEGIES, checkpoint_name, contest
from dizoo.trading.baselines import MovingAverage, best_moving_average
from dizoo.trading.figures import figures
from dizoo.trading.files import Split, write_backtest
from dizoo.trading.loading import load_market
from dizoo.trading.luck import BacktestVerdict, judge
from dizoo.trading.market import periods_of
from dizoo.trading.sections import equity_chart, excess_in_words, in_words, tear_sheet, verdict_section
from dizoo.trading.seen import HISTORY, seen_by
from dizoo.trading.settings import TradingConfig, backtest_section

if TYPE_CHECKING:
    from ding_lite.policy import TrainedPolicy


def checkpoint_of(policy: "TrainedPolicy") -> str:
    """The policy's checkpoint within its run folder, as `result.json` names it."""
    return f"ckpt/{checkpoint_name(policy)}"


def agent_in_words(policy: "TrainedPolicy") -> str:
    return f"The agent is {checkpoint_name(policy)}, after {policy.train_iter:,} gradient steps."


def verdict_on(
    split: Split, policy: "TrainedPolicy", cfg: TradingConfig, unseen: bool, average: MovingAverage | None
) -> BacktestVerdict:
    curves = {name: record.equity for name, record in split.records.items()}
    verdict = judge(curves["agent"], curves["buy_and_hold"], unseen, cfg.tries or 1, split.market.bars_per_year, curves)
    return replace(
        verdict,
        moving_average=list(average) if average else None,
        checkpoint=checkpoint_of(policy),
        train_iter=policy.train_iter,
    )


def conclude(env_class: type, cfg: Mapping[str, Any], policy: "TrainedPolicy", run_dir: Path) -> list[ReportSection]:
    """Backtest a finished run's policy on the three periods, write the files, and return the report's sections."""
    env_section = backtest_section(cfg)
    options = TradingConfig.within(env_section)
    market = load_market(options)
    periods = periods_of(market, options)
    trained_on = market.part("validation")
    average = best_moving_average(trained_on, periods["validation"], options)
    splits = {}
    for name, period in periods.items():
        section = {**env_section, "market": market, "period": name}
        records = contest(env_class, section, policy, cfg["evaluation"]["baselines"], average)
        splits[name] = Split(market.part(name), period, records)
    test = splits["test"]
    seen_rows = slice(periods["validation"][1] + 1)
    curves: dict[str, Any] = {name: test.records[name].equity for name in STRATEGIES}
    with replacing(run_dir / HISTORY) as file:
        np.savez(file, time=market.time[seen_rows], close=trained_on.close[seen_rows], test_time=test.time, **curves)
    seen = seen_by(run_dir, market)
    verdict = verdict_on(test, policy, options, seen.is_new_from(test.period[0]), average)
    write_backtest(run_dir, splits)
    write_json(run_dir / "verdict.json", asdict(verdict))
    note = f"{agent_in_words(policy)} The moving average that did best on the validation period is {average}."
    if not verdict.unseen:
        note += f" {seen.note}"
    where = "that it never saw, in the test period" if options.test_symbols else "in the test period"
    sections = [verdict_section(test, verdict, where, note, options)]
    if options.folds > 1 and options.fold is None:
        sections.append(_walk_forward(run_dir, options, market.bars_per_year))
    if options.seeds > 1:
        sections.append(_more_seeds(cfg, run_dir, options.seeds))
    return sections + tear_sheet(splits)


def _walk_forward(run_dir: Path, cfg: TradingConfig, bars_per_year: float) -> ReportSection:
    """Join the folds' test periods end to end, judge the whole, and write folds.json."""
    folders = [*(run_dir / f"fold{fold}" for fold in range(1, cfg.folds)), run_dir]
    fold_figures = [json.loads((folder / "backtest.json").read_text())["test"] for folder in folders]
    joined = {name: np.ones(1) for name in STRATEGIES}
    times: list[np.ndarray] = []
    for folder in folders:
        with np.load(folder / HISTORY) as history:
            joined = {name: np.append(curve, curve[-1] * history[name][1:]) for name, curve in joined.items()}
            times.append(history["test_time"][1:] if times else history["test_time"])  # a fold starts where one ended
    verdicts = {f"fold {index}": _verdict_in(folder, "verdict.json") for index, folder in enumerate(folders, 1)}
    unseen = all(verdict.unseen for verdict in verdicts.values())
    whole = judge(joined["agent"], joined["buy_and_hold"], unseen, cfg.tries or 1, bars_per_year, joined)
    joined_figures = {name: figures(curve, bars_per_year) for name, curve in joined.items()}
    write_json(run_dir / "folds.json", {"folds": fold_figures, "joined": joined_figures, "verdict": asdict(whole)})
    if np.array_equal(joined["equal_weight"], joined["buy_and_hold"]):  # as with one asset
        del joined["equal_weight"]
    chart = Figure((9.5, 3.4), layout="constrained")
    equity_chart(chart.subplots(), np.concatenate(times), joined)
    text = f"Over all the folds, end to end:\n{in_words(whole)}"
    return ReportSection("Walking forward", text, _table(verdicts | {"joined": whole}), chart)


def _more_seeds(cfg: Mapping[str, Any], run_dir: Path, count: int) -> ReportSection:
    """Set the seeds' verdicts side by side, and write seeds.json."""
    first = cfg["seed"]
    folders = {first: run_dir} | {seed: run_dir / f"seed{seed}" for seed in range(first + 1, first + count)}
    walked = cfg["env"]["folds"] > 1 and cfg["env"]["fold"] is None
    verdicts = {
        seed: _verdict_in(folder, "folds.json" if walked else "verdict.json") for seed, folder in folders.items()
    }
    write_json(run_dir / "seeds.json", {seed: asdict(verdict) for seed, verdict in verdicts.items()})
    text = (
        f"{sum(verdict.edge for verdict in verdicts.values())} of {count} seeds show an edge. They share one test "
        "period, so they show how much training varies, not more evidence. Do not pick the best of them."
    )
    return ReportSection("Seeds", text, _table({f"seed {seed}": verdict for seed, verdict in verdicts.items()}))


def _verdict_in(folder: Path, name: str) -> BacktestVerdict:
    content = json.loads((folder / name).read_text())
    return BacktestVerdict(**content.get("verdict", content))


def _table(verdicts: Mapping[str, BacktestVerdict]) -> list[list[str]]:
    table = [["", "agent", "buy-and-hold", "excess", "edge", "policy"]]
    for name, verdict in verdicts.items():
        table.append(
            [
                name,
                f"{verdict.total_return:+.1%}",
                f"{verdict.buy_and_hold_return:+.1%}",
                excess_in_words(verdict),
                "yes" if verdict.edge else "no",
                f"{Path(verdict.checkpoint).name}, step {verdict.train_iter:,}" if verdict.checkpoint else "",
            ]
        )
    return table
