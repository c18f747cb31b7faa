"""The third step of a run: the env's `after_run`, `report.html`, and the last words on the console."""

import copy
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ding_lite.config.describing import plain
from ding_lite.entry.explanation import explanation_sections
from ding_lite.entry.policies import load_trained
from ding_lite.entry.resolve import Experiment
from ding_lite.entry.result import Result, with_the_envs_verdict
from ding_lite.entry.session import HowToResume, Session
from ding_lite.experiment.metrics import Line
from ding_lite.experiment.report import REPORT, Ending, evaluation_sections, findings_section, write_report
from ding_lite.experiment.section import ReportSection
from ding_lite.utils.errors import TrainingError
from ding_lite.utils.notices import notify


def after_the_run(result: Result) -> tuple[Result, Sequence[ReportSection]]:
    """Call the env's `after_run`. Returns the result, with the env's verdict if it has one, and the other sections."""
    sections = _after_run(result)
    verdicts = [section.text for section in sections if section.is_verdict]
    if verdicts:
        result = with_the_envs_verdict(result, "\n".join(verdicts))
    return result, [section for section in sections if not section.is_verdict]


def report(result: Result, after_run: Sequence[ReportSection], session: Session) -> None:
    experiment, ending = result.experiment, result.ending
    with session.interrupts.held:
        _write_page(result.run_dir, experiment, ending, after_run, session, result)
    sections = [ReportSection("Verdict", ending.verdict)]
    if ending.findings:
        sections.append(findings_section(ending))
    with_baselines = bool(experiment.run.evaluation.baselines) and not ending.is_judged_by_the_env
    sections += evaluation_sections(ending.evaluation, with_baselines)
    sections += [*experiment.task.evaluation_sections(ending.evaluation), *after_run]
    for section in sections:
        if section.printed and (section.text or section.table):
            session.console.say(f"\n{section.as_text()}")
    session.console.say(f"\nReport: {result.run_dir / REPORT}")


def report_failure(
    error: BaseException, experiment: Experiment, result: Result | None, session: Session, how_to_resume: HowToResume
) -> None:
    """Write what can be reported, and say how to go on. A run that had not begun to train leaves nothing."""
    folder = session.folder
    if folder is None or session.what_is_saved is None:
        return
    is_interrupt = isinstance(error, KeyboardInterrupt)
    stop = "Interrupted." if is_interrupt else f"Stopped by {type(error).__name__}."
    cause = "" if is_interrupt else f"\n{error}"
    ending = result.ending if result else Ending(stop, f"{stop} This run has yet to choose its policy.{cause}")
    with suppress(KeyboardInterrupt), session.interrupts.held:
        if how_to_resume and folder.last.exists():
            advice = f"{stop} {session.what_is_saved}. To resume it:\n  {how_to_resume(folder.path)}"
            session.console.say(advice, logging.ERROR)
        if not session.has_a_report:
            _write_page(folder.path, experiment, ending, [], session)


def _after_run(result: Result) -> Sequence[ReportSection]:
    choice, task = result.choice, result.experiment.task
    if choice is None:
        return []
    try:
        return task.after_run(
            result.experiment.resolved(),
            lambda: load_trained(choice.path, copy.deepcopy(result.custom)),
            result.run_dir,
        )
    except OSError as error:
        raise TrainingError(f"{task.name}.after_run failed: {type(error).__name__}: {error}") from error


def _write_page(
    run_dir: Path,
    experiment: Experiment,
    ending: Ending,
    after_run: Sequence[ReportSection],
    session: Session,
    result: Result | None = None,
) -> None:
    """Write `report.html`. If that fails, warn and keep the run."""
    config, task = plain(experiment.resolved()), experiment.task

    def sections(evaluation: Line, lines: Sequence[Line]) -> list[ReportSection]:
        return [*task.evaluation_sections(evaluation, lines), *_explanation(result)]

    try:
        write_report(run_dir, config, ending, after_run, sections, session.console.warnings)
    except Exception as error:
        notify(f"{REPORT} could not be written: {type(error).__name__}: {error}")
    session.has_a_report = True


def _explanation(result: Result | None) -> list[ReportSection]:
    """If the policy cannot be explained, warn and keep the rest of the report."""
    if result is None or result.choice is None:
        return []
    try:
        return explanation_sections(
            result.policy, result.sample.observations.rows() or result.sample.typical_observations
        )
    except Exception as error:
        notify(f"The report does not show what drives the decisions: {type(error).__name__}: {error}")
        return []
