"""The end of a run: `result.json`, the env's `after_run`, the report and the last words."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

from ding_lite.config.nesting import plain
from ding_lite.experiment.console import Console
from ding_lite.experiment.metrics import read_metrics
from ding_lite.experiment.progress import duration
from ding_lite.experiment.report import (
    evaluation_sections,
    findings_section,
    last_evaluation,
    time_shares,
    write_report,
)
from ding_lite.experiment.section import Finding, ReportSection
from ding_lite.rl_utils.schedules import Clock
from ding_lite.run.experiment import Experiment
from ding_lite.utils.errors import TrainingError
from ding_lite.utils.files import write_json
from ding_lite.utils.notices import notify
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


def write_result(
    run_dir: Path, loop: Loop, clock: Clock, reason: str, findings: Sequence[Finding] | None, console: Console
) -> str:
    """Returns the sentence that tells of it."""
    history, totals = loop.logger.history, loop.logger.totals()
    result = {
        "stop": loop.reached_stop_value,
        "reason": reason,
        "env_step": clock.env_step,
        "train_iter": clock.train_iter,
        "eval_value": history.eval_value,
        "best_eval_value": history.best_eval_value,
        "wall_seconds": totals["wall_seconds"],
        "findings": [finding.name for finding in findings or ()],
    }
    write_json(run_dir / "result.json", result)
    ending = (
        f"{_REASONS[reason]} after {clock.env_step:,} env steps and {clock.train_iter:,} gradient steps, in "
        f"{duration(totals['wall_seconds'])}. "
        f"Evaluation return: {history.eval_value:.6g} (best {history.best_eval_value:.6g})."
    )
    console.say(ending)
    console.say(f"Time: {time_shares(totals)}.")
    return ending


def conclude(
    run_dir: Path,
    experiment: Experiment,
    ending: str,
    findings: Sequence[Finding] | None,
    after_run: Callable[[], Sequence[ReportSection]],
    console: Console,
    interrupts: Interrupts,
) -> None:
    sections: Sequence[ReportSection] = []
    token = _finishing.set(True)
    try:
        sections = after_run()
    except OSError as error:
        raise TrainingError(f"{experiment.task.name}.after_run failed: {type(error).__name__}: {error}") from error
    finally:
        _finishing.reset(token)
        with suppress(KeyboardInterrupt) if sys.exception() else nullcontext(), interrupts.held:
            report_quietly(run_dir, experiment, ending, sections, findings, console)
    compared = evaluation_sections(
        last := last_evaluation(read_metrics(run_dir)), bool(experiment.run.evaluation.baselines)
    )
    for section in [*compared, *sections, *([findings_section(findings, last)] if findings else [])]:
        if section.printed and (section.text or section.table):
            console.say(f"\n{section.as_text()}\n")
    console.say(f"Report: {run_dir / 'report.html'}")


def report_quietly(
    run_dir: Path,
    experiment: Experiment,
    ending: str,
    sections: Sequence[ReportSection],
    findings: Sequence[Finding] | None,
    console: Console,
) -> None:
    """`findings` is None for a run that was not checked."""
    try:
        write_report(run_dir, plain(experiment.resolved()), ending, sections, findings, console.warnings)
    except Exception as error:
        notify(f"report.html could not be written: {type(error).__name__}: {error}")
