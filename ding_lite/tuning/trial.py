"""One training run of a study, as a worker makes it: silent, and pruned if it lags behind earlier trials."""

import io
import math
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ding_lite.config.nesting import value_in
from ding_lite.entry.resolve import Experiment, resolve
from ding_lite.entry.session import open_session
from ding_lite.entry.train import TrainOptions, train
from ding_lite.model.custom import CustomModule
from ding_lite.process.pickling import lacks_the_script, pickled, unpickled
from ding_lite.tuning.records import RUNGS, ScoredPolicy, TrialOutcome
from ding_lite.utils.errors import ConfigError, DingLiteError, DivergenceError, TrainingError
from ding_lite.utils.notices import captured
from ding_lite.utils.printing import presentable
from ding_lite.utils.registry import ENV_REGISTRY, MODEL_REGISTRY, POLICY_REGISTRY, Registry
from ding_lite.worker.callbacks import Callback, Run
from ding_lite.worker.env_task import SpecMismatch
from ding_lite.worker.evaluation import RETURN, SUCCESS
from ding_lite.worker.ranking import Ranking

_SCRIPT_HINT = (
    "\n\nA worker does not run your script or config, so it lacks what they only define, register or load by path. "
    "Move that to a module which the env imports."
)


@dataclass(frozen=True)
class UserRegistrations:
    """The classes and Gymnasium ids that the user's script or config has registered, which a new worker lacks."""

    envs: Mapping[str, object]
    models: Mapping[str, object]
    policies: Mapping[str, object]
    gymnasium_specs: Mapping[str, EnvSpec]  # only of the ids that the config names

    @classmethod
    def of_this_process(cls, config: Mapping[str, Any]) -> Self:
        env_ids = [str(value_in(config, key)) for key in ("env.env_id", "evaluation.env.env_id")]
        specs = {env_id: gymnasium.registry[env_id] for env_id in env_ids if env_id in gymnasium.registry}
        return cls(_users_entries(ENV_REGISTRY), _users_entries(MODEL_REGISTRY), _users_entries(POLICY_REGISTRY), specs)

    def register(self) -> None:
        pairs = (ENV_REGISTRY, self.envs), (MODEL_REGISTRY, self.models), (POLICY_REGISTRY, self.policies)
        for registry, entries in pairs:
            for name, entry in entries.items():
                registry.register(name, entry, force_overwrite=True)
        gymnasium.registry.update(self.gymnasium_specs)


def _users_entries(registry: Registry) -> dict[str, object]:
    return {name: registry.get(name) for name in registry if not registry.is_built_in(name)}


@dataclass(frozen=True)
class TrialJob:
    """All that a worker needs to make one run."""

    config: Mapping[str, Any]
    custom: CustomModule | None
    callbacks: Sequence[Callback]
    registrations: UserRegistrations
    folder: Path | None = None  # with None, the run writes to a temporary folder
    prune_thresholds: Sequence[float | None] = ()  # for each of the `RUNGS`, the score below which the run is pruned

    def packed(self) -> bytes:
        """The job, pickled for `run_trial`."""
        return pickled(self, "The config, network or callback", "")


def run_trial(packed_job: bytes) -> TrialOutcome:
    """Train and score one run, and print nothing. An error is not raised, but described in the outcome."""
    started = perf_counter()
    rung_scores: list[float] = []
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(_Discarding()))
        stack.enter_context(redirect_stderr(_Discarding()))
        stack.enter_context(captured(lambda *_: None))
        try:
            job: TrialJob = unpickled(packed_job)
            folder = job.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
            outcome = _train_and_score(job, folder, rung_scores)
        except _Pruned:
            outcome = TrialOutcome("pruned")
        except DivergenceError as error:
            outcome = TrialOutcome("diverged", error=str(error))
        except Exception as error:
            outcome = _failure(error)
    return replace(outcome, seconds=perf_counter() - started, rungs=rung_scores)


def _train_and_score(job: TrialJob, folder: Path, rung_scores: list[float]) -> TrialOutcome:
    """Appends to `rung_scores` as the run goes, so that the caller has those scores even if the run raises."""
    job.registrations.register()
    experiment = resolve({**job.config, "exp_name": folder})
    ranking = study_ranking(experiment)
    pruner = _Pruner(job.prune_thresholds, ranking, experiment.run.max_seconds, rung_scores)
    options = TrainOptions(job.custom, [*job.callbacks, pruner], is_a_trial=True)
    try:
        # With no `report`, a trial never calls the env's `after_run`, which may look at test data.
        with open_session(experiment.run.log_level) as session:
            choice = train(experiment, session, options).choice
    except BaseException:
        shutil.rmtree(folder / "ckpt", ignore_errors=True)
        raise
    (folder / "ckpt" / "replay_buffer.npz").unlink(missing_ok=True)

    if choice is None:
        raise ConfigError("It made no gradient step, so it has no policy to score. Raise the budget.")
    unfinished = ranking.unfinished_share(choice.evaluation.other_metrics)
    if unfinished:
        raise TrainingError(
            f"{unfinished:.0%} of its policy's episodes failed or gave no figure, so it cannot be scored."
        )
    if reason := ranking.why_unacceptable(choice.evaluation.metrics()):
        raise TrainingError(f"It found no policy within the limits: {reason}.")
    if reason := ranking.why_unscored(choice.evaluation.metrics()):
        raise TrainingError(f"Its policy has no score, since {reason}.")
    score = _score_in(choice.evaluation.metrics(), ranking)
    if score is None:
        raise TrainingError(f"Its policy's evaluation has no {ranking.metric} to score it by.")
    while len(rung_scores) < len(RUNGS):  # the run reached its stop value before these rungs
        rung_scores.append(score)
    policy = ScoredPolicy(checkpoint=f"ckpt/{choice.path.name}", train_iter=choice.train_iter)
    warnings = [presentable(warning) for warning in session.console.warnings]
    return TrialOutcome("finished", score, warnings=warnings, policy=policy)


def _failure(error: Exception) -> TrialOutcome:
    text = presentable(str(error) if isinstance(error, DingLiteError) else f"{type(error).__name__}: {error}")
    if lacks_the_script(error):
        text += _SCRIPT_HINT
    return TrialOutcome(
        "failed",
        error=text,
        is_bad_config=isinstance(error, ConfigError),
        is_spec_mismatch=isinstance(error, SpecMismatch),
    )


def study_ranking(experiment: Experiment) -> Ranking:
    """The metric that a study scores by: `evaluation.best_by`, or the return.

    It is never a game's rating, since the ratings of two runs cannot be compared.
    """
    return replace(experiment.task.ranking, metric=RETURN, sign=1).by(experiment.run.evaluation.best_by)


def _score_in(metrics: Mapping[str, float], ranking: Ranking) -> float | None:
    """An evaluation's score, negated if lower is better. None if the evaluation cannot be scored."""
    if ranking.why_unscored(metrics):
        return None
    if ranking.metric in metrics:
        return ranking.sign * metrics[ranking.metric]
    return 0.0 if ranking.metric == SUCCESS else None  # some envs report success only when it happens


class _Pruned(Exception):
    """Ends a run that has fallen below a prune threshold."""


class _Pruner(Callback):
    """Scores the run at each rung, and raises `_Pruned` if the run is below that rung's threshold.

    A rung's score is the mean of the latest two evaluations of trained weights. A run whose latest evaluation alone
    reaches the threshold is spared.
    """

    def __init__(
        self, thresholds: Sequence[float | None], ranking: Ranking, max_seconds: float | None, rung_scores: list[float]
    ) -> None:
        self._thresholds = thresholds
        self._ranking = ranking
        self._max_seconds = max_seconds or math.inf
        self._rung_scores = rung_scores
        self._evaluation_scores: list[float] = []

    def after_evaluation(self, run: Run, metrics: dict[str, float]) -> None:
        score = _score_in(metrics, self._ranking)
        is_trained = metrics.get("eval/train_iter", metrics["train_iter"]) > 0
        if score is None or not is_trained:
            return
        self._evaluation_scores.append(score)
        rung_score = fmean(self._evaluation_scores[-2:])
        progress = max(run._clock.fraction or 0.0, metrics["wall_seconds"] / self._max_seconds)
        for rung in range(len(self._rung_scores), len(RUNGS)):
            if progress < RUNGS[rung]:
                return
            self._rung_scores.append(rung_score)
            threshold = self._thresholds[rung] if self._thresholds else None
            if threshold is not None and progress < 1 and max(rung_score, score) < threshold:
                raise _Pruned


class _Discarding(io.TextIOBase):
    """A text stream that drops all that is written to it."""

    def write(self, text: str) -> int:
        return len(text)
