"""The end of a run: `result.json`, the env's `after_run`, the report and the last words."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ding_lite.config.nesting import plain
from ding_lite.experiment.console import Console
from ding_lite.experiment.progress import duration
from ding_lite.experiment.report import Ending, evaluation_sections, findings_section, time_shares, write_report
from ding_lite.experiment.section import ReportSection
from ding_lite.rl_utils.schedules import Clock
from ding_lite.run.experiment import Experiment
from ding_lite.utils.errors import TrainingError
from ding_lite.utils.files import write_json
from ding_lite.utils.notices import notify
from ding_lite.worker.choosing import Choice
from ding_lite.worker.interrupts import Interrupts
from ding_lite.worker.loop import Loop

_REASONS = {
    "stop_value": "Reached env.stop_value",
    "max_env_step": "Reached the limit of env steps",
    "max_train_iter": "Reached the limit of gradient steps",
    "max_seconds": "Reached the time limit",
    "callback": "Stopped by a callback",
}
_finishing = ContextVar("finishing", default=False)


def is_part_of_a_run() -> bool:
    """Whether this thread is at the end of some run, and has started another there."""
    return _finishing.get()


def how_it_stopped(reason: str, clock: Clock, seconds: float) -> str:
    return (
        f"{_REASONS[reason]} after {clock.env_step:,} env steps and {clock.train_iter:,} gradient steps, in "
        f"{duration(seconds)}."
    )


def write_result(run_dir: Path, loop: Loop, clock: Clock, reason: str, choice: Choice | None, ending: Ending) -> None:
    history = loop.logger.history
    result = {
        "stop": loop.reached_stop_value,
        "reason": reason,
        "env_step": clock.env_step,
        "train_iter": clock.train_iter,
        "verdict": ending.verdict,
        "policy": _described(choice, run_dir) if choice else None,
        "eval_value": history.eval_value,
        "best_eval_value": history.best_eval_value,
        "wall_seconds": loop.logger.totals()["wall_seconds"],
        "findings": [finding.name for finding in ending.findings or ()],
    }
    write_json(run_dir / "result.json", result)


def _described(choice: Choice, run_dir: Path) -> dict[str, Any]:
    return {
        "checkpoint": choice.path.relative_to(run_dir).as_posix(),
        "train_iter": choice.train_iter,
        "score": choice.evaluation.mean,
        "margin": choice.margin,
        "episodes": len(choice.evaluation.scores),
        "rounds": choice.rounds,
        "metrics": choice.evaluation.metrics(),
    }


def conclude(
    run_dir: Path,
    experiment: Experiment,
    ending: Ending,
    totals: dict[str, float],
    after_run: Callable[[], Sequence[ReportSection]],
    console: Console,
    interrupts: Interrupts,
) -> None:
    console.say(f"{ending.stop}\nTime: {time_shares(totals)}.")
    sections: Sequence[ReportSection] = []
    token = _finishing.set(True)
    try:
        sections = after_run()
    except OSError as error:
        raise TrainingError(f"{experiment.task.name}.after_run failed: {type(error).__name__}: {error}") from error
    finally:
        _finishing.reset(token)
        with suppress(KeyboardInterrupt) if sys.exception() else nullcontext(), interrupts.held:
            report_quietly(run_dir, experiment, ending, sections, console)
    printed = [ReportSection("Verdict", ending.verdict)]
    if ending.findings:
        printed.append(findings_section(ending.findings, ending.evaluation))
    printed += evaluation_sections(ending.evaluation, with_baselines=bool(experiment.run.evaluation.baselines))
    for section in [*printed, *sections]:
        if section.printed and (section.text or section.table):
            console.say(f"\n{section.as_text()}")
    console.say(f"\nReport: {run_dir / 'report.html'}")


def report_quietly(
    run_dir: Path, experiment: Experiment, ending: Ending, sections: Sequence[ReportSection], console: Console
) -> None:
    try:
        write_report(run_dir, plain(experiment.resolved()), ending, sections, console.warnings)
    except Exception as error:
        notify(f"report.html could not be written: {type(error).__name__}: {error}")
