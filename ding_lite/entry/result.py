"""What training comes to: the run's policy, its verdict and findings, and `result.json`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ding_lite.entry.findings import findings_of
from ding_lite.entry.fixed_action import final_choice
from ding_lite.entry.resolve import Experiment
from ding_lite.entry.verdict import NO_POLICY, verdict_on
from ding_lite.experiment.checkpoint import History, read_checkpoint
from ding_lite.experiment.console import Console
from ding_lite.experiment.metrics import Line, read_metrics
from ding_lite.experiment.progress import duration
from ding_lite.experiment.report import Ending, time_shares
from ding_lite.experiment.run_folder import RunFolder, read_result
from ding_lite.experiment.section import Finding
from ding_lite.model.custom import CustomModule
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.utils.files import write_json
from ding_lite.utils.notices import notify
from ding_lite.worker.choosing import Choice
from ding_lite.worker.limits import Limits, broken_limits
from ding_lite.worker.training_sample import TrainingSample

_REASONS = {
    "stop_value": "Reached env.stop_value",
    "max_env_step": "Reached the limit of env steps",
    "max_train_iter": "Reached the limit of gradient steps",
    "max_seconds": "Reached the time limit",
    "callback": "Stopped by a callback",
}


@dataclass(frozen=True)
class TrainingEnd:
    """The loop's state when it stopped."""

    reason: str  # a key of `_REASONS`
    reached_stop_value: bool
    history: History
    totals: dict[str, float]
    choice: Choice | None  # None if nothing was learnt
    sample: TrainingSample


@dataclass(frozen=True)
class Result:
    """What `train` returns, and `report` tells of."""

    experiment: Experiment
    run_dir: Path
    policy: TrainedPolicy  # with the chosen weights
    custom: CustomModule | None  # the user's own network, if the policy has one
    choice: Choice | None  # None if nothing was learnt
    ending: Ending
    sample: TrainingSample


def conclude(
    experiment: Experiment,
    folder: RunFolder,
    policy: BasePolicy,
    custom: CustomModule | None,
    wrappers: Sequence[str],
    end: TrainingEnd,
    console: Console,
) -> Result:
    """Give `policy` the chosen weights, judge the run, and write `result.json`."""
    choice, clock = end.choice, policy.clock
    stop = (
        f"{_REASONS[end.reason]} after {clock.env_step:,} env steps and {clock.train_iter:,} gradient steps, in "
        f"{duration(end.totals['wall_seconds'])}."
    )
    ending = Ending(stop, NO_POLICY)
    trained = experiment.task.trained_class(policy, folder.path, choice.path if choice else None, wrappers)
    if choice:
        if choice.path != folder.last:
            chosen = read_checkpoint(choice.path)
            policy.load_state_dict(chosen.policy)
            policy.clock = chosen.clock.restored()
        of_the_learner = choice.evaluation.metrics()
        is_solved = end.reached_stop_value and choice.reason != "best_is_better"
        findings = None
        if clock.train_iter and not is_solved:
            findings = _findings(policy, end.sample, folder, of_the_learner, experiment.task.limits)
        choice, trained = final_choice(experiment, folder, choice, trained)
        verdict = verdict_on(choice, experiment.policy.type, experiment.task.ranking, experiment.task.limits)
        ending = Ending(stop, verdict, choice.evaluation.metrics(), choice.train_iter, findings)
    described = _described(choice, folder.path, trained.fixed_action) if choice else None
    if described and experiment.task.ranking.why_unscored(ending.evaluation):
        described |= {"score": None, "margin": None}
    if described and experiment.task.limits:
        described["feasible"] = not broken_limits(experiment.task.limits, ending.evaluation)
    content = {
        "stop": end.reached_stop_value,
        "reason": end.reason,
        "env_step": clock.env_step,
        "train_iter": clock.train_iter,
        "verdict": ending.verdict,
        "policy": described,
        "eval_value": end.history.eval_value,
        "best_eval_value": end.history.best_eval_value,
        "wall_seconds": end.totals["wall_seconds"],
        "findings": [finding.name for finding in ending.findings or ()],
    }
    _write_result(folder.path, content, trained)
    console.say(f"{stop}\nTime: {time_shares(end.totals)}.")
    return Result(experiment, folder.path, trained, custom, choice, ending, end.sample)


def with_the_envs_verdict(result: Result, verdict: str) -> Result:
    """`result` with this verdict in place of its own, in `result.json` too."""
    _write_result(
        result.run_dir, {**(result.policy.result or {}), "verdict": verdict, "judged_by_the_env": True}, result.policy
    )
    return replace(result, ending=replace(result.ending, verdict=verdict, is_judged_by_the_env=True))


def _write_result(run_dir: Path, content: dict[str, Any], trained: TrainedPolicy) -> None:
    write_json(run_dir / "result.json", content)
    trained.result = trained.learner.result = read_result(run_dir)


def _findings(
    policy: BasePolicy, sample: TrainingSample, folder: RunFolder, evaluation: Line, limits: Limits
) -> list[Finding] | None:
    """The run's findings. None if the run was not checked. If a check fails, warn and keep the finished run."""
    if not isinstance(policy, Policy):
        return None
    try:
        return findings_of(policy, sample, read_metrics(folder.path), evaluation, limits)
    except Exception as error:
        notify(f"The run could not be checked for common faults: {type(error).__name__}: {error}")
        return None


def _described(choice: Choice, run_dir: Path, fixed_action: str | None) -> dict[str, Any]:
    return {
        "checkpoint": choice.path.relative_to(run_dir).as_posix(),
        "train_iter": choice.train_iter,
        "fixed_action": fixed_action,
        "score": choice.evaluation.mean,
        "margin": choice.margin,
        "episodes": len(choice.evaluation.scores),
        "rounds": choice.rounds,
        "metrics": choice.evaluation.metrics(),
    }
