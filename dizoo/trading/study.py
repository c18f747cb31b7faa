"""The end of a trading run: its backtest, and what its folds and seeds show together."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ding_lite.experiment import ReportSection
from ding_lite.utils import replacing
from dizoo.trading.backtest import contest
from dizoo.trading.baselines import MovingAverage, best_moving_average
from dizoo.trading.figures import figures
from dizoo.trading.files import Split, write_backtest, write_json
from dizoo.trading.loading import load_market
from dizoo.trading.luck import Verdict, judge
from dizoo.trading.market import periods_of
from dizoo.trading.sections import equity_chart, excess_in_words, in_words, tear_sheet, verdict_section
from dizoo.trading.seen import HISTORY, seen_by
from dizoo.trading.settings import TradingConfig, backtest_section

_JOINED = ("agent", "cash", "buy_and_hold", "random", "equal_weight", "moving_average")


def agent_of(policy: Any) -> dict[str, Any]:
    """Which weights of its run a `TrainedPolicy` has, under the names in `result.json`."""
    return dict(checkpoint=f"ckpt/{policy.checkpoint.name}", train_iter=policy.train_iter)


def agent_in_words(policy: Any) -> str:
    return f"The agent is {policy.checkpoint.name}, after {policy.train_iter:,} gradient steps."


def verdict_on(split: Split, policy: Any, cfg: TradingConfig, unseen: bool, average: MovingAverage | None) -> Verdict:
    curves = {name: record.equity for name, record in split.records.items()}
    verdict = judge(curves["agent"], curves["buy_and_hold"], unseen, cfg.tries or 1, split.market.bars_per_year, curves)
    return replace(verdict, moving_average=list(average) if average else None, **agent_of(policy))


def conclude(env_class: Any, cfg: Any, policy: Any, run_dir: Path) -> list[ReportSection]:
    keys = backtest_section(cfg)
    own = TradingConfig.within(keys)
    market, splits = load_market(own), dict[str, Split]()
    periods, trained_on = periods_of(market, own), market.part("validation")
    average = best_moving_average(trained_on, periods["validation"], own)
    for name, period in periods.items():
        section = {**keys, "market": market, "period": name}
        splits[name] = Split(
            market.part(name), period, contest(env_class, section, policy, cfg["evaluation"]["baselines"], average)
        )
    test, seen = splits["test"], slice(periods["validation"][1] + 1)
    curves: dict[str, Any] = {name: test.records[name].equity for name in _JOINED}
    with replacing(run_dir / HISTORY) as file:
        np.savez(file, time=market.time[seen], close=trained_on.close[seen], test_time=test.time, **curves)
    past = seen_by(run_dir, market)
    verdict = verdict_on(test, policy, own, past.is_new_from(test.period[0]), average)
    write_backtest(run_dir, splits)
    write_json(run_dir / "verdict.json", asdict(verdict))
    note = f"{agent_in_words(policy)} The moving average that did best on the validation period is {average}."
    if not verdict.unseen:
        note += f" {past.note}"
    where = "that it never saw, in the test period" if own.test_symbols else "in the test period"
    sections = [verdict_section(test, verdict, where, note, own)]
    if own.folds > 1 and own.fold is None:
        sections.append(_walk_forward(run_dir, own, market.bars_per_year))
    if own.seeds > 1:
        sections.append(_more_seeds(cfg, run_dir, own.seeds))
    return sections + tear_sheet(splits)


def _walk_forward(run_dir: Path, cfg: TradingConfig, bars_per_year: float) -> ReportSection:
    folders = [*(run_dir / f"fold{fold}" for fold in range(1, cfg.folds)), run_dir]
    each = [json.loads((folder / "backtest.json").read_text())["test"] for folder in folders]
    joined, times = {name: np.ones(1) for name in _JOINED}, list[np.ndarray]()
    for folder in folders:
        with np.load(folder / HISTORY) as history:
            joined = {name: np.append(curve, curve[-1] * history[name][1:]) for name, curve in joined.items()}
            times.append(history["test_time"][bool(times) :])
    rows = {f"fold {index}": _verdict_in(folder, "verdict.json") for index, folder in enumerate(folders, 1)}
    unseen = all(own.unseen for own in rows.values())
    verdict = judge(joined["agent"], joined["buy_and_hold"], unseen, cfg.tries or 1, bars_per_year, joined)
    together = {name: figures(curve, bars_per_year) for name, curve in joined.items()}
    write_json(run_dir / "folds.json", {"folds": each, "joined": together, "verdict": asdict(verdict)})
    is_alone = np.array_equal(joined["equal_weight"], joined["buy_and_hold"])
    shown = {name: curve for name, curve in joined.items() if not (is_alone and name == "equal_weight")}
    equity_chart((chart := Figure((9.5, 3.4), layout="constrained")).subplots(), np.concatenate(times), shown)
    text = f"Over all the folds, end to end:\n{in_words(verdict)}"
    return ReportSection("Walking forward", text, _table(rows | {"joined": verdict}), chart)


def _more_seeds(cfg: Any, run_dir: Path, count: int) -> ReportSection:
    first = cfg["seed"]
    folders = {first: run_dir} | {s: run_dir / f"seed{s}" for s in range(first + 1, first + count)}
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


def _verdict_in(folder: Path, name: str) -> Verdict:
    content = json.loads((folder / name).read_text())
    return Verdict(**content.get("verdict", content))


def _table(rows: Mapping[str, Verdict]) -> list[list[str]]:
    return [["", "agent", "buy-and-hold", "excess", "edge", "policy"]] + [
        [
            name,
            f"{own.total_return:+.1%}",
            f"{own.buy_and_hold_return:+.1%}",
            excess_in_words(own),
            "yes" if own.edge else "no",
            f"{Path(own.checkpoint).name}, step {own.train_iter:,}" if own.checkpoint else "",
        ]
        for name, own in rows.items()
    ]
