"""The end of a study: its verdict, its files, and the run of its winner."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ding_lite.config.comparing import differences
from ding_lite.config.nesting import with_values
from ding_lite.entry.many import InThisProcess, Variant, run_many
from ding_lite.entry.pipelines import run_variant
from ding_lite.entry.resolve import resolve
from ding_lite.entry.resume import with_newer_env_options
from ding_lite.entry.train import TrainOptions
from ding_lite.experiment.migration import migrated_config
from ding_lite.experiment.progress import duration
from ding_lite.tuning.best_config import write_best
from ding_lite.tuning.identity import FREE_TO_CHANGE
from ding_lite.tuning.phases import OpenStudy
from ding_lite.tuning.records import Values
from ding_lite.tuning.results import StudyResult, summary_of, verdict_sections, write_study_report
from ding_lite.tuning.trial import TrialJob, study_ranking
from ding_lite.tuning.verdict import Retrained, verdict_of
from ding_lite.utils.files import write_json
from ding_lite.utils.notices import notify

_WINNERS_FOLDER = "best"
_TOLERATED_OVERRUN = 1.1  # times the time limit


@dataclass(frozen=True)
class Tuning:
    """`config` is the one in `best.yaml`, for `serial_pipeline`, and `result` is the content of `tuning.json`."""

    config: dict[str, Any]
    result: dict[str, Any]
    run_dir: Path


def conclude_study(study: OpenStudy, retrained: Sequence[Retrained], source: Path | None) -> Tuning:
    """Write `best.yaml`, `tuning.json` and `report.html`, and print the verdict. `retrained` has the original first."""
    plan, folder = study.plan, study.folder
    result = StudyResult(
        verdict=verdict_of(retrained[0], retrained[1:]),
        trials=study.search.trials(),
        fresh_seeds=plan.fresh_seeds,
        importances=study.search.importances(),
        space=plan.space,
        original=plan.original,
        ranking=study_ranking(plan.experiment),
    )
    winner = result.verdict.winner.trial
    tuned = {} if winner.is_original else winner.values | plan.evaluation_values
    best = with_values(plan.config, tuned) | {"exp_name": str(folder / _WINNERS_FOLDER)}
    best = with_values(best, _keys_for_the_winner(study))
    summary = summary_of(result)
    with study.interrupts.held:
        write_best(folder / "best.yaml", best, tuned, source)
        write_json(folder / "tuning.json", summary)
        write_study_report(folder, result)

    _mention_arguments_to_repeat(plan.job)
    if study.elapsed_seconds > _TOLERATED_OVERRUN * study.budget.seconds:
        notify(
            f"The study took {duration(study.elapsed_seconds)}, over its limit, since it needs two trials and the "
            "retraining. Shorter trials would fit."
        )
    for section in verdict_sections(result):
        study.console.say(f"\n{section.as_text()}")
    study.console.say(f"\nConfig: {folder / 'best.yaml'}\nReport: {folder / 'report.html'}")
    return Tuning(best, summary, folder)


def train_the_winner(study: OpenStudy, tuning: Tuning, resume_command: str) -> None:
    """If the env asks for it, make a whole run of the best config. Only this run sees the env's test data."""
    if not _keys_for_the_winner(study):
        return
    folder = study.folder / _WINNERS_FOLDER
    if folder.exists() and not _holds_a_run_of(folder, tuning.config):
        earlier = folder.rename(_unused_earlier_folder(study.folder))
        study.console.say(f"\nThe run of the earlier result is kept in {earlier}.")
    study.console.say("\nTraining the best config, for the one look at the test period.")
    options = TrainOptions(study.plan.job.custom, study.plan.job.callbacks)
    executor = InThisProcess(partial(run_variant, options=options, how_to_resume=lambda _: resume_command))
    run_many([Variant(_WINNERS_FOLDER, tuning.config, folder)], executor)


def _keys_for_the_winner(study: OpenStudy) -> Values:
    """What the env's class lays over the best config. Empty unless the class wants a run of the winner."""
    task = study.plan.experiment.task
    if task.hooks.keys_for_the_winner is None:
        return {}
    keys = task.hooks.keys_for_the_winner(task.section, len(study.search.trials()))
    return {f"env.{key}": value for key, value in keys.items()}


def _mention_arguments_to_repeat(job: TrialJob) -> None:
    arguments: list[str] = []
    if job.custom:
        arguments.append(job.custom.argument)
    if job.callbacks:
        arguments.append("callbacks")
    if arguments:
        notify(f"A config holds no {' or '.join(arguments)}, so pass yours again when you train on the best one.")


def _holds_a_run_of(folder: Path, config: dict[str, Any]) -> bool:
    try:
        stored = migrated_config(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return False
    experiment = resolve(config, is_for_training=False)
    stored = with_newer_env_options({"env": {}} | stored, experiment.task)
    return not differences(stored, experiment.resolved(), (*FREE_TO_CHANGE, "versions"))


def _unused_earlier_folder(study_folder: Path) -> Path:
    number = 1
    while (study_folder / f"earlier_best_{number}").exists():
        number += 1
    return study_folder / f"earlier_best_{number}"
