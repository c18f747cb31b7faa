"""Backtests a finished trading run, writes its files, and gives its verdict."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ding_lite.experiment import ReportSection
from ding_lite.utils import write_json
from dizoo.trading.backtest import Agent, checkpoint_name, contest, env_for, play_agent
from dizoo.trading.baselines import FittedBaselines
from dizoo.trading.choice import LEARNER, agent_of, chosen_in, competitors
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
    is_limited = policy.fixed_action != "cash" and (cfg.rules or cfg.max_weight)
    return f"The agent is {label_of(policy.fixed_action)}{', within your rules' if is_limited else ''}."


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
    has_competed = bool(options.holding_competes and competitors(env_for(env_class, sections["validation"]), options))
    choice = _choice_in_words(policy, options, splits["validation"], has_competed)
    verdict = verdict_on(test, policy, options, seen.is_new_from(test.period[0]), fitted)
    verdict = replace(
        verdict,
        sentence=f"{choice} {verdict.sentence}",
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
    write_json(run_dir / "verdict.json", asdict(verdict))
    if options.seeds > 1:
        tables.append(seeds_section(run_dir, cfg["seed"], options.seeds))
    lines = [verdict_in_words(verdict, len(market.names))]
    if verdict.refit:
        lines.append(f"`signal` uses a refit on all the bars, which is made after this test, in {REFIT}/.")
    headline = ReportSection("Verdict", "\n".join(lines), is_verdict=True)
    return [headline, *tables, *tear_sheet(splits, is_one_fold=options.folds > 1)]


def _choice_in_words(policy: "TrainedPolicy", cfg: TradingConfig, validation: Split, has_competed: bool) -> str:
    agent = agent_in_words(policy, cfg)
    if not has_competed:
        return f"{agent} It did not have to beat holding on the validation period."
    if policy.fixed_action is None:
        return f"The learner was ahead of cash and of holding on the validation period. {agent}"
    learner = validation.records[LEARNER]
    what = "holding cash" if policy.fixed_action == "cash" else "holding"
    how = f"returned {learner.equity[-1] - 1:+.1%}" if learner.trades else "found nothing to trade"
    return f"On the validation period nothing beat {what}: the learner {how}. {agent}"
