"""A study from start to end: search, retrain the best few and the original on fresh seeds, and say what came of it."""

import logging
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from time import perf_counter
from typing import Any

from ding_lite.config.describing import plain
from ding_lite.config.reading import refuse_while_reading
from ding_lite.entry.resolve import Experiment
from ding_lite.entry.resume import Resume, folder_to_resume
from ding_lite.experiment.console import Console
from ding_lite.experiment.run_folder import STUDY_FILE, FolderLock, new_folder
from ding_lite.model.custom import CustomModule
from ding_lite.parallel.ray_launcher import connect_to_ray
from ding_lite.tuning.budget import StudyBudget
from ding_lite.tuning.conclusion import Tuning, conclude_study, train_the_winner
from ding_lite.tuning.executor import TrialPool
from ding_lite.tuning.identity import check_same_study, identity_of, kept_options
from ding_lite.tuning.local_pool import LocalTrialPool
from ding_lite.tuning.phases import TRIALS_FOLDER, OpenStudy, RetrainingPhase, SearchPhase
from ding_lite.tuning.plan import plan_study
from ding_lite.tuning.ray_pool import RayTrialPool
from ding_lite.tuning.search import Search
from ding_lite.tuning.space import space_in_words
from ding_lite.tuning.trial import run_trial
from ding_lite.utils.errors import CheckpointError, brief
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.notices import notify
from ding_lite.utils.resources import usable_cores
from ding_lite.worker.callbacks import Callback, listed_callbacks
from ding_lite.worker.interrupts import Interrupts


class Study:
    """Making a study checks its config, and `run` carries it out.

    `how_to_resume` gives the command or call that resumes the study in a folder. `source` is the Python file that the
    config came from, if any.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        resume: Resume,
        how_to_resume: Callable[[Path], str],
        source: Path | None = None,
        custom: CustomModule | None = None,
        callbacks: Iterable[Callback] | Callback = (),
    ) -> None:
        refuse_while_reading()
        import_extra("optuna", "tune", "Tuning")
        self._started = perf_counter()
        self._plan = plan_study(config, custom, listed_callbacks(callbacks))
        self._resume = resume
        self._how_to_resume = how_to_resume
        self._source = source

    def run(self) -> Tuning:
        with ExitStack() as stack:
            pool_stack = stack.enter_context(ExitStack())
            study = self._open(stack, pool_stack)
            command = self._how_to_resume(study.folder)
            try:
                _announce(study)
                SearchPhase(study).run()
                retrained = RetrainingPhase(study).run()
                pool_stack.close()  # the winner's run may need the workers' memory
                tuning = conclude_study(study, retrained, self._source)
                train_the_winner(study, tuning, command)
                return tuning
            except KeyboardInterrupt:
                kept = len(study.search.trials())
                study.console.say(f"Interrupted. {kept} trials are kept. To resume:\n  {command}", logging.ERROR)
                raise

    def _open(self, stack: ExitStack, pool_stack: ExitStack) -> OpenStudy:
        """`pool_stack` closes the pool, and `stack` closes the rest."""
        plan, run = self._plan, self._plan.experiment.run
        console = Console(run.log_level)
        interrupts = stack.enter_context(Interrupts())
        stack.enter_context(console.saying_each_notice_once())
        pool, workers = _open_pool(plan.experiment, pool_stack)

        folder = folder_to_resume(self._resume, run.exp_name) if self._resume else new_folder(run.exp_name)
        if self._resume and not (folder / STUDY_FILE).exists():
            raise CheckpointError(f"{folder} holds no study. Give the study's folder to --resume.")
        stack.enter_context(FolderLock(folder))
        search = stack.enter_context(closing(Search(folder, plan.space, run.seed)))
        stored_identity = search.stored_identity()
        if stored_identity:
            plan = plan.with_options(kept_options(stored_identity, plan.experiment))
        identity = identity_of(plan)
        if stored_identity:
            check_same_study(stored_identity, identity, plan.experiment, folder)
        search.store_identity(identity)
        console.log_to(folder / "tuning.log")

        _remove_unrecorded_runs(folder, search)
        stack.callback(_remove_unrecorded_runs, folder, search)
        stack.callback(pool_stack.close)  # first, so that no worker still writes in a folder that is being removed
        return OpenStudy(plan, StudyBudget(run.tune, workers), folder, search, pool, console, interrupts, self._started)


def _open_pool(experiment: Experiment, stack: ExitStack) -> tuple[TrialPool, int]:
    """The pool that `parallel.launcher` names, and how many runs it is to make at a time."""
    parallel, may_use_gpu = experiment.run.parallel, experiment.policy.may_use_gpu
    pool: TrialPool
    if parallel.launcher == "local":
        pool = LocalTrialPool(run_trial)
        capacity = 1 if may_use_gpu else usable_cores()
    else:
        pool = RayTrialPool(connect_to_ray(parallel, stack), parallel.learner, may_use_gpu)
        capacity = pool.capacity
    stack.callback(pool.close)
    if experiment.task.lends_envs:  # an env that has no second copy for evaluation may have none for another run
        capacity = 1
    return pool, experiment.run.tune.workers or capacity


def _remove_unrecorded_runs(folder: Path, search: Search) -> None:
    """Keep only the folders of trials that have ended. The others are of interrupted trials, or of the retraining."""
    ended = {str(trial.number) for trial in search.trials()}
    for run_folder in (folder / TRIALS_FOLDER).glob("*"):
        if run_folder.name not in ended:
            shutil.rmtree(run_folder, ignore_errors=True)


def _announce(study: OpenStudy) -> None:
    """Print what the study is about to search, and where."""
    plan, say = study.plan, study.console.say
    policy = plan.experiment.policy
    limit_keys = [key for key in ("max_env_step", "max_train_iter", "max_seconds") if plan.original[key]]
    if limit_keys:
        limits = " and ".join(f"{key}={plan.original[key]:,}" for key in limit_keys)
    else:
        limits = f"train_epoch={policy.data_plan().epochs}"
    say(f"Tuning {policy.type} on {plan.experiment.task.name}, {study.budget.workers} at a time.")
    say(f"Each trial has {limits}, and draws these options:")
    say("\n".join(f"  {key}: {text}" for key, text in space_in_words(plan.space).items()))
    if plan.evaluation_values:
        held = plain(plan.evaluation_values)
        assignments = [f"{key.removeprefix('evaluation.')}={brief(value)}" for key, value in held.items()]
        say(f"Every trial is scored with {', '.join(assignments)}.")
    ended = len(study.search.trials())
    say(f"Study folder: {study.folder}, with {ended} trials so far" if ended else f"Study folder: {study.folder}")
    for warning in plan.space_warnings:
        notify(warning)
