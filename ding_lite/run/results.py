"""The end of a run: `result.json`, the env's `after_run`, the report and the last words."""

import copy
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

from easydict import EasyDict
from torch import nn

from ding_lite.config.nesting import plain
from ding_lite.experiment.console import Console, duration
from ding_lite.experiment.page import chart_style
from ding_lite.experiment.report import time_shares, write_report
from ding_lite.experiment.section import ReportSection
from ding_lite.rl_utils.schedules import Clock
from ding_lite.run.experiment import Experiment
from ding_lite.run.loading import load_policy
from ding_lite.utils.errors import TrainingError, brief
from ding_lite.utils.files import write_json
from ding_lite.utils.notices import notify
from ding_lite.worker.interrupts import Interrupts
from ding_lite.worker.journal import Journal

_REASONS = {
    "stop_value": "Reached env.stop_value",
    "max_env_step": "Reached the limit of env steps",
    "max_train_iter": "Reached the limit of gradient steps",
    "callback": "Stopped by a callback",
}
_finishing = ContextVar("finishing", default=False)


def is_part_of_a_run() -> bool:
    """Whether this thread is in some run's `after_run`."""
    return _finishing.get()


def finish(
    experiment: Experiment,
    model: nn.Module | None,
    journal: Journal,
    clock: Clock,
    reason: str,
    solved: bool,
    console: Console,
    interrupts: Interrupts,
) -> None:
    history, totals, run_dir = journal.history, journal.totals(), journal.run_dir
    result = {
        "stop": solved,
        "reason": reason,
        "env_step": clock.env_step,
        "train_iter": clock.train_iter,
        "eval_value": history.eval_value,
        "best_eval_value": history.best_eval_value,
        "wall_seconds": totals["wall_seconds"],
    }
    write_json(run_dir / "result.json", result)
    ending = (
        f"{_REASONS[reason]} after {clock.env_step:,} env steps and {clock.train_iter:,} gradient steps, in "
        f"{duration(totals['wall_seconds'])}. "
        f"Evaluation return: {history.eval_value:.6g} (best {history.best_eval_value:.6g})."
    )
    console.say(ending)
    console.say(f"Time: {time_shares(totals)}.")
    sections: Sequence[ReportSection] = []
    try:
        sections = _after_run(experiment, model, run_dir)
    finally:
        with suppress(KeyboardInterrupt) if sys.exception() else nullcontext(), interrupts.held:
            report_quietly(run_dir, experiment, ending, sections)
    for section in sections:
        if section.text or section.table:
            console.say(f"\n{section.as_text()}\n")
    console.say(f"Report: {run_dir / 'report.html'}")


def report_quietly(run_dir: Path, experiment: Experiment, ending: str, sections: Sequence[ReportSection]) -> None:
    try:
        write_report(run_dir, plain(experiment.resolved()), ending, sections)
    except Exception as error:
        notify(f"report.html could not be written: {type(error).__name__}: {error}")


def _after_run(experiment: Experiment, model: nn.Module | None, run_dir: Path) -> Sequence[ReportSection]:
    hook = experiment.env.hook("after_run")
    if hook is None:
        return []
    best = load_policy(run_dir / "ckpt" / "ckpt_best.pth.tar", copy.deepcopy(model))
    token = _finishing.set(True)
    try:
        with chart_style():
            returned = hook(EasyDict(experiment.resolved()), best, run_dir)
    except OSError as error:
        raise TrainingError(f"{experiment.env.name}.after_run failed: {type(error).__name__}: {error}") from error
    finally:
        _finishing.reset(token)
    sections = [] if returned is None else returned if isinstance(returned, list | tuple) else [returned]
    if not all(isinstance(section, ReportSection) for section in sections):
        raise TrainingError(
            f"{experiment.env.name}.after_run returned {brief(returned)}; it may return None, or "
            "ding_lite.experiment.ReportSection objects. The run itself is complete and saved."
        )
    return sections
