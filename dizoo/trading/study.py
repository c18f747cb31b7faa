"""Backtests a finished trading run, writes its files, and gives its verdict."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ding_lite.experiment import ReportSection
from ding_lite.utils import write_json
from dizoo.trading.account import Record
from dizoo.trading.backtest import Agent, checkpoint_name, contest, env_for, play_agent
from dizoo.trading.baselines import FittedBaselines
from dizoo.trading.choice import LEARNER, agent_of, chosen_in, simple_records
from dizoo.trading.files import Split, write_backtest
from dizoo.trading.loading import load_market
from dizoo.trading.luck import BacktestVerdict, judge
from dizoo.trading.market import periods_of
from dizoo.trading.repeats import joined_folds, seeds_section
from dizoo.trading.sections import backtest_table, label_of, span_in_words, tear_sheet, verdict_in_words
from dizoo.trading.seen import seen_by, write_history
from dizoo.trading.settings import REFIT, TradingConfig, backtest_section

if TYPE_CHECKING:
    from ding_lite.policy import TrainedPolicy


def checkpoint_of(policy: "TrainedPolicy") -> str:
    """The policy's checkpoint within its run folder, as `result.json` names it."""
    return f"ckpt/{checkpoint_name(policy)}"


def agent_in_words(policy: "TrainedPolicy", cfg: TradingConfig) -> str:
    if policy.fixed_action is None:
        return f"The agent is the learner: {checkpoint_name(policy)}, after {policy.train_iter:,} gradient steps."
    name = label_of(policy.fixed_action)
    if policy.fixed_action == "cash" or not (cfg.rules or cfg.max_weight):
        return f"The agent is {name}."
    after_a_stop = " After a stop, it buys again when the price is back at its entry." if cfg.has_stop_loss else ""
    return f"The agent is {name}, within your rules.{after_a_stop}"


def needs_a_refit(cfg: TradingConfig, policy: "TrainedPolicy") -> bool:
    return cfg.refit and not cfg.all_bars and policy.fixed_action is None


def backtest_of(
    env_class: type,
    section: Mapping[str, Any],
    policy: "TrainedPolicy",
    baselines: Mapping[str, Any],
    fitted: FittedBaselines,
) -> Split:
    """The backtest of the period in `section`, which also has the market."""
    agent = play_agent(env_class, section, agent_of(policy, section))
    learner = play_agent(env_class, section, Agent(policy.learner, {})) if policy.fixed_action else agent
    env = env_for(env_class, section)
    others = contest(env_class, section, len(agent.trades), baselines, fitted)
    return Split(env.market, env.period, {"agent": agent, LEARNER: learner} | others)


def verdict_on(
    split: Split, policy: "TrainedPolicy", cfg: TradingConfig, unseen: bool, fitted: FittedBaselines
) -> BacktestVerdict:
    curves = {name: record.equity for name, record in split.records.items()}
    verdict = judge(curves["agent"], curves["buy_and_hold"], unseen, cfg.tries or 1, split.market.bars_per_year, curves)
    return replace(
        verdict.with_costs(split.figures()["agent"], cfg),
        chosen=chosen_in(policy),
        moving_average=list(fitted.moving_average) if fitted.moving_average else None,
        linear=fitted.linear._asdict() if fitted.linear else None,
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
    if options.all_bars:
        write_history(run_dir, market, len(market.time) - 1, None)
        text = f"This policy has learnt from all the bars, up to {market.label(-1)}, so none is left to test it on."
        return [ReportSection("Verdict", text, is_verdict=True)]

    fitted = FittedBaselines.of(trained_on, periods, options)
    sections = {name: {**env_section, "market": market, "period": name} for name in periods}
    baselines = cfg["evaluation"]["baselines"]
    splits = {name: backtest_of(env_class, section, policy, baselines, fitted) for name, section in sections.items()}
    test = splits["test"]
    write_history(run_dir, trained_on, periods["validation"][1], test)
    write_backtest(run_dir, splits)
    seen = seen_by(run_dir, market)
    contestants = {LEARNER: splits["validation"].records[LEARNER]} | simple_records(env_class, sections["validation"])
    choice = _choice_in_words(policy, options, contestants)
    verdict = verdict_on(test, policy, options, seen.is_new_from(test.period[0]), fitted)
    verdict = replace(
        verdict,
        sentence=f"{choice}\n{verdict.sentence}",
        validation={name: float(record.equity[-1] - 1) for name, record in contestants.items()},
        learnt_until=market.label(periods["validation"][1]),
        refit=needs_a_refit(options, policy),
    )

    where = "that it never saw, in the test period" if options.test_symbols else "in the test period"
    notes = [f"The moving average that did best on the validation period is {fitted.moving_average}."]
    if not verdict.unseen:
        notes.append(seen.note)
    if options.folds > 1 and options.fold is None:
        verdict, tables = joined_folds(run_dir, test, verdict, options, choice)
    else:
        tables = [backtest_table(test, verdict, span_in_words(test.market, test.time, where), notes, options)]
    _outdate_any_refit(run_dir, is_trained_on=verdict.refit)
    write_json(run_dir / "verdict.json", asdict(verdict))
    if options.seeds > 1:
        tables.append(seeds_section(run_dir, cfg["seed"], options.seeds))
    lines = [verdict_in_words(verdict, len(market.names))]
    if verdict.refit:
        lines.append(f"`signal` uses a refit on all the bars, which is made after this test, in {REFIT}/.")
    headline = ReportSection("Verdict", "\n".join(lines), is_verdict=True)
    return [headline, *tables, *tear_sheet(splits, is_one_fold=options.folds > 1)]


def _outdate_any_refit(run_dir: Path, is_trained_on: bool) -> None:
    """A refit from an earlier end of this run counts as unfinished until it is trained on, or else is set aside."""
    refit = run_dir / REFIT
    if is_trained_on:
        (refit / "result.json").unlink(missing_ok=True)
    elif refit.exists():
        names = (run_dir / f"earlier_{REFIT}_{number}" for number in itertools.count(1))
        refit.rename(next(name for name in names if not name.exists()))


def _choice_in_words(policy: "TrainedPolicy", cfg: TradingConfig, contestants: Mapping[str, Record]) -> str:
    """Why the agent is what it is, from each contestant's record on the validation period."""
    agent = agent_in_words(policy, cfg)
    if list(contestants) == [LEARNER]:
        return f"{agent} It did not have to beat holding, since the env has actions of its own."
    returns = [
        f"{label_of(name)} {record.equity[-1] - 1:+.1%}" for name, record in contestants.items() if record.trades
    ]
    if not contestants[LEARNER].trades:
        returns.insert(0, "the learner found nothing to trade")
    figures = "; ".join(returns) + (", within your rules" if cfg.rules or cfg.max_weight else "")
    if not cfg.holding_competes:
        return f"Holding was not allowed to win the validation period ({figures}). {agent}"
    if policy.fixed_action is None:
        return f"The learner won the validation period ({figures}). {agent}"
    holding = "holding cash" if policy.fixed_action == "cash" else "holding"
    return f"On the validation period nothing beat {holding} ({figures}). {agent}"
