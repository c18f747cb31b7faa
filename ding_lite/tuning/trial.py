"""One training run of a study, in a worker: silent, and stopped early if it lags behind the others."""

import io
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from importlib import import_module
from math import inf
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any, Literal

from ding_lite.entry.resolve import Experiment, resolve
from ding_lite.entry.session import open_session
from ding_lite.entry.train import TrainOptions, train
from ding_lite.model.custom import CustomModule
from ding_lite.process.pickling import SCRIPT_HINT, lacks_the_script, unpickled
from ding_lite.utils.errors import ConfigError, DingLiteError, DivergenceError, TrainingError
from ding_lite.utils.notices import captured
from ding_lite.utils.printing import presentable
from ding_lite.utils.registry import ENV_REGISTRY, MODEL_REGISTRY, POLICY_REGISTRY
from ding_lite.worker.callbacks import Callback, Run
from ding_lite.worker.env_task import SpecMismatch
from ding_lite.worker.evaluation import RETURN, SUCCESS
from ding_lite.worker.ranking import Ranking

RUNGS = (0.2, 0.4, 0.7)
"""The shares of its budget at which a trial is compared with the others."""
_REGISTRIES = ENV_REGISTRY, MODEL_REGISTRY, POLICY_REGISTRY


@dataclass(frozen=True)
class Job:
    config: dict[str, Any]
    folder: Path | None  # None keeps nothing
    bars: Sequence[float | None] = ()  # for each rung, the score below which it is pruned
    custom: CustomModule | None = None
    callbacks: Sequence[Callback] = ()
    registered: Sequence[Mapping[str, Any]] = ()  # see `registered_here`


@dataclass
class Outcome:
    state: Literal["finished", "pruned", "diverged", "failed"]
    score: float | None = None  # if it finished: that of the run's policy, on fresh episodes
    rungs: list[float] = field(default_factory=list)
    seconds: float = 0.0
    error: str = ""
    is_bad_config: bool = False
    is_spec_mismatch: bool = False  # its training envs do not fit the evaluation envs
    is_stopped: bool = False  # by the study's time limit
    warnings: list[str] = field(default_factory=list)
    policy: dict[str, Any] | None = None  # the `checkpoint` that was scored, and its `train_iter`

    @property
    def policy_in_words(self) -> str:
        if not self.policy:
            return ""
        return f"{Path(self.policy['checkpoint']).name}, after {self.policy['train_iter']:,} gradient steps"


def registered_here(env_ids: Sequence[Any]) -> list[dict[str, Any]]:
    """What the user's script or config has registered, which a worker would lack. The last is Gymnasium's."""
    own = [{name: each.get(name) for name in each if not each.is_built_in(name)} for each in _REGISTRIES]
    specs = import_module("gymnasium").registry
    return [*own, {env_id: specs[env_id] for env_id in map(str, env_ids) if env_id in specs}]


def run_trial(packed: bytes) -> Outcome:
    """`packed` is a pickled `Job`. Whatever goes wrong is told in the outcome."""
    started, pruner = perf_counter(), _Pruner()
    with ExitStack() as stack:
        for redirect in redirect_stdout, redirect_stderr:
            stack.enter_context(redirect(_Discarding()))
        stack.enter_context(captured(lambda *_: None))
        try:
            job = unpickled(packed)
            folder = job.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
            outcome = _train(job, folder, pruner)
        except _Pruned:
            outcome = Outcome("pruned")
        except DivergenceError as error:
            outcome = Outcome("diverged", error=str(error))
        except Exception as error:
            text = str(error) if isinstance(error, DingLiteError) else f"{type(error).__name__}: {error}"
            hint = SCRIPT_HINT.partition(", or set")[0] + "." if lacks_the_script(error) else ""
            outcome = Outcome("failed", error=presentable(text) + hint, is_bad_config=isinstance(error, ConfigError))
            outcome.is_spec_mismatch = isinstance(error, SpecMismatch)
    outcome.seconds, outcome.rungs = perf_counter() - started, pruner.rungs
    return outcome


def _train(job: Job, folder: Path, pruner: "_Pruner") -> Outcome:
    for registry, entries in zip(_REGISTRIES, job.registered):
        for name, entry in entries.items():
            registry.register(name, entry, force_overwrite=True)
    import_module("gymnasium").registry.update(job.registered[-1] if job.registered else {})
    experiment = resolve(job.config | {"exp_name": folder})
    pruner.bars, pruner.seconds, pruner.ranking = job.bars, experiment.run.max_seconds, ranking_of(experiment)
    options = TrainOptions(job.custom, [*job.callbacks, pruner], saves_on_failure=False)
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
    if share := pruner.ranking.unfinished_share(choice.evaluation.other_metrics):
        raise TrainingError(f"{share:.0%} of its policy's episodes failed or gave no figure, so it cannot be scored.")
    score = score_in(choice.evaluation.metrics(), pruner.ranking)
    if score is None:
        raise TrainingError(f"Its policy's evaluation has no {pruner.ranking.metric} to score it by.")
    pruner.rungs += [score] * (len(RUNGS) - len(pruner.rungs))  # it reached its stop value early
    policy = {"checkpoint": f"ckpt/{choice.path.name}", "train_iter": choice.train_iter}
    return Outcome("finished", score, warnings=list(map(presentable, session.console.warnings)), policy=policy)


def ranking_of(experiment: Experiment) -> Ranking:
    """What a study scores by: `evaluation.best_by`, or the return. A game's ratings are each run's own."""
    return replace(experiment.task.ranking, metric=RETURN, sign=1).by(experiment.run.evaluation.best_by)


def score_in(metrics: Mapping[str, float], ranking: Ranking) -> float | None:
    """Higher is better, so a metric that should be low is negated. An env may tell of success only when it comes."""
    value = metrics.get(ranking.metric, 0.0 if ranking.metric == SUCCESS else None)
    return None if value is None or ranking.why_unscored(metrics) else ranking.sign * value


class _Pruned(Exception):
    pass


class _Pruner(Callback):
    """A rung's score is the mean of the latest two evaluations of trained weights."""

    def __init__(self) -> None:
        self.bars: Sequence[float | None] = ()
        self.seconds: float | None = None
        self.ranking = Ranking()
        self.scores, self.rungs = list[float](), list[float]()

    def after_evaluation(self, run: Run, metrics: dict[str, float]) -> None:
        score = score_in(metrics, self.ranking)
        if score is None or not metrics.get("eval/train_iter", metrics["train_iter"]):
            return
        self.scores.append(score)
        progress = max(run._clock.fraction or 0.0, metrics["wall_seconds"] / (self.seconds or inf))
        while (rung := len(self.rungs)) < len(RUNGS) and progress >= RUNGS[rung]:
            self.rungs.append(fmean(self.scores[-2:]))
            bar = self.bars[rung] if self.bars and progress < 1 else None
            if bar is not None and max(self.rungs[-1], self.scores[-1]) < bar:
                raise _Pruned


class _Discarding(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)
