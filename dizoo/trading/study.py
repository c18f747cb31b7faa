"""The end of a trading run: its backtest, and what its folds and seeds show together."""

import io
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ding_lite.experiment import ReportSection
from dizoo.trading.backtest import Tradable, contest, figures, write_json, write_trades
from dizoo.trading.files import write_whole
from dizoo.trading.luck import Verdict, judge
from dizoo.trading.market import load_market, periods_of
from dizoo.trading.sections import contest_section, excess_in_words, in_words
from dizoo.trading.seen import HISTORY, seen_by
from dizoo.trading.settings import TradingConfig


def conclude(env_class: Callable[[Any], Tradable], cfg: Any, policy: Any, run_dir: Path) -> list[ReportSection]:
    own = TradingConfig.within(cfg["env"])
    market = load_market(own)
    periods = periods_of(market, own)
    records = {name: contest(env_class({**cfg["env"], "market": market, "period": name}), policy) for name in periods}
    test, seen = records["test"], slice(periods["validation"][1] + 1)
    curves: dict[str, Any] = {name: record.equity for name, record in test.items()}
    np.savez(history := io.BytesIO(), time=market.time[seen], close=market.close[seen], **curves)
    write_whole(run_dir / HISTORY, history.getvalue())
    past = seen_by(run_dir, market)
    verdict = judge(curves["agent"], curves["buy_and_hold"], past.known and past.last <= periods["test"][0])
    results = {
        split: {name: one.figures(market.bars_per_year) for name, one in all_.items()}
        for split, all_ in records.items()
    }
    write_json(run_dir / "backtest.json", results)
    write_json(run_dir / "verdict.json", asdict(verdict))
    write_trades(run_dir / "trades.csv", market, {split: all_["agent"] for split, all_ in records.items()})
    steps = policy.train_iter
    chosen = f"after {steps:,} gradient steps" if steps else "before any training, so its trades are arbitrary"
    note = f"The checkpoint that did best on the validation period is from {chosen}."
    note += "" if verdict.unseen else f" {past.note}"
    sections = [contest_section(market, periods["test"], test, verdict, "in the test period", note)]
    if own.folds > 1 and own.fold is None:
        sections.append(_walk_forward(run_dir, own.folds, market.bars_per_year))
    if own.seeds > 1:
        sections.append(_more_seeds(cfg, run_dir, own.seeds))
    return sections


def _walk_forward(run_dir: Path, folds: int, bars_per_year: float) -> ReportSection:
    folders = [*(run_dir / f"fold{fold}" for fold in range(1, folds)), run_dir]
    each = [json.loads((folder / "backtest.json").read_text())["test"] for folder in folders]
    joined = {name: np.ones(1) for name in each[0]}
    for folder in folders:
        with np.load(folder / HISTORY) as history:
            joined = {name: np.append(curve, curve[-1] * history[name][1:]) for name, curve in joined.items()}
    rows = {f"fold {index}": _verdict_in(folder, "verdict.json") for index, folder in enumerate(folders, 1)}
    verdict = judge(joined["agent"], joined["buy_and_hold"], all(own.unseen for own in rows.values()))
    together = {name: figures(curve, bars_per_year) for name, curve in joined.items()}
    write_json(run_dir / "folds.json", {"folds": each, "joined": together, "verdict": asdict(verdict)})
    return ReportSection(
        "Walking forward", f"Over all the folds, end to end:\n{in_words(verdict)}", _table(rows | {"joined": verdict})
    )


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
    return [["", "agent", "buy-and-hold", "excess", "edge"]] + [
        [
            name,
            f"{own.total_return:+.1%}",
            f"{own.buy_and_hold_return:+.1%}",
            excess_in_words(own),
            "yes" if own.edge else "no",
        ]
        for name, own in rows.items()
    ]
