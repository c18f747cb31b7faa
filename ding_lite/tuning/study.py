"""A study from start to end: search, retrain the best few and the original on fresh seeds, and say what came of it."""

import copy
import json
import logging
import math
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

from ding_lite.config.comparing import differences
from ding_lite.config.describing import described, plain
from ding_lite.config.nesting import merged, value_in, with_values
from ding_lite.config.reading import refuse_while_reading
from ding_lite.entry.pipelines import run_pipeline
from ding_lite.entry.resolve import Experiment, default_limit, resolve
from ding_lite.entry.resume import Resume, folder_to_resume
from ding_lite.entry.train import TrainOptions
from ding_lite.experiment.console import Console
from ding_lite.experiment.migration import migrated_config
from ding_lite.experiment.progress import duration
from ding_lite.experiment.run_folder import STUDY_FILE, FolderLock, new_folder
from ding_lite.model.custom import CustomModule
from ding_lite.process.pickling import pickled
from ding_lite.tuning.best_config import write_best
from ding_lite.tuning.evaluation_env import check_agent_keys, evaluation_values, refusal
from ding_lite.tuning.identity import FREE_TO_CHANGE, check_same_study, inputs_of, kept_options
from ding_lite.tuning.pool import LocalPool, Pool, RayPool
from ding_lite.tuning.results import summary_of, verdict_sections, write_study_report
from ding_lite.tuning.search import Search, Trial, load_optuna
from ding_lite.tuning.space import Values, in_words, space_for
from ding_lite.tuning.trial import Job, Outcome, ranking_of, registered_here
from ding_lite.tuning.verdict import verdict_of
from ding_lite.tuning.watchdog import Watchdog
from ding_lite.utils.errors import CheckpointError, ConfigError, TrainingError, brief
from ding_lite.utils.files import write_json
from ding_lite.utils.notices import captured, notify, without_numbers
from ding_lite.utils.resources import usable_cores
from ding_lite.worker.callbacks import Callback, listed_callbacks
from ding_lite.worker.interrupts import Interrupts

_DEFAULT_TRIALS = 30
_FINALISTS = 3
_MORE_TIME = (
    "Resume with a higher tune.seconds (--seconds), or start a study of shorter trials. "
    "If the env hangs, env.manager.step_timeout shows where."
)


@dataclass(frozen=True)
class Tuning:
    """`config` is the one in `best.yaml`, for `serial_pipeline`, and `result` is the content of `tuning.json`."""

    config: dict[str, Any]
    result: dict[str, Any]
    run_dir: Path


class Study:
    """`source` is the Python file that the config came from, if any."""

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
        load_optuna()
        experiment = resolve(config, is_for_training=False)
        self._experiment, self._resume, self._how_to_resume, self._source = experiment, resume, how_to_resume, source
        self._cfg, self._console, self._started = experiment.run.tune, Console(experiment.run.log_level), perf_counter()
        self._config = {key: value for key, value in experiment.given.items() if key != "tune"} | default_limit(
            experiment.run, experiment.policy
        )
        self._deadline = self._started + (self._cfg.seconds or math.inf)
        self._notices: list[str] = []  # from compiling configs
        self._original, usual = self._resolved({}), set(self._notices)
        self._space = space_for(experiment.policy, self._cfg.space, self._resolved)
        hook = experiment.task.hooks.keys_for_trials
        self._for_trials = dict(hook(experiment.task.section, list(self._space))) if hook else {}
        self._evaluation = self._one_env_for_scoring(usual)
        self._notices = [text for text in dict.fromkeys(self._notices) if text not in usual]
        self._warned = {without_numbers(text) for text in (*usual, *self._notices)}
        self._seeds = [experiment.run.seed + 1 + index for index in range(self._cfg.seeds)]
        callbacks = listed_callbacks(callbacks)
        env_ids = [value_in(self._config, f"{section}.env_id") for section in ("env", "evaluation.env")]
        self._job = Job(self._config, None, custom=custom, callbacks=callbacks, registered=registered_here(env_ids))
        self._packed(self._job)

    def run(self) -> Tuning:
        with ExitStack() as stack:
            self._interrupts = stack.enter_context(Interrupts())
            stack.enter_context(self._console.saying_each_notice_once())
            self._pool, self._workers = self._open_pool(workers := stack.enter_context(ExitStack()))
            exp_name = self._experiment.run.exp_name
            folder = self._folder = folder_to_resume(self._resume, exp_name) if self._resume else new_folder(exp_name)
            if self._resume and not (folder / STUDY_FILE).exists():
                raise CheckpointError(f"{folder} holds no study. Give the study's folder to --resume.")
            stack.enter_context(FolderLock(folder))
            self._search = stack.enter_context(closing(Search(folder, self._space, self._experiment.run.seed)))
            self._begin()
            finished = [each.outcome.seconds for each in self._search.trials() if each.outcome.state == "finished"]
            self._watchdog = Watchdog(self._pool, max(finished, default=0.0))
            stack.callback(self._remove_unfinished_runs)
            stack.callback(workers.close)
            try:
                self._try_values()
                tuning = self._conclude(self._retrain())
                workers.close()
                self._test_the_winner(tuning)
                return tuning
            except KeyboardInterrupt:
                kept = f"{len(self._search.trials())} trials are kept"
                self._console.say(f"Interrupted. {kept}. To resume:\n  {self._how_to_resume(folder)}", logging.ERROR)
                raise

    def _resolved(self, values: Values) -> dict[str, Any]:
        with captured(lambda notice, _: self._notices.extend([notice.text] * (notice.level >= logging.WARNING))):
            return resolve(with_values(self._config, values), is_for_training=False).resolved()

    def _one_env_for_scoring(self, usual_notices: set[str]) -> Values:
        check_agent_keys(self._cfg.agent_keys, self._space)
        agent_keys = [*self._cfg.agent_keys, *(value_in(self._for_trials, "tune.agent_keys") or ())]
        try:
            return evaluation_values(self._space, agent_keys, self._experiment.task, self._resolved)
        except ConfigError as error:  # a notice may show that the key is misspelt
            notices = [text for text in dict.fromkeys(self._notices) if text not in usual_notices]
            raise ConfigError("\n".join([str(error), *notices])) from None

    def _open_pool(self, stack: ExitStack) -> tuple[Pool, int]:
        parallel, task = self._experiment.run.parallel, self._experiment.task
        if parallel.launcher == "local":
            is_alone = task.lends_envs or self._experiment.policy.may_use_gpu
            return LocalPool(stack), self._cfg.workers or (1 if is_alone else usable_cores())
        if not (pool := RayPool(parallel, self._experiment.policy.may_use_gpu, stack)).slots:
            raise ConfigError("No node of the Ray cluster has what a trial needs, which is parallel.learner.")
        return pool, self._cfg.workers or (1 if task.lends_envs else pool.slots)

    def _remove_unfinished_runs(self) -> None:
        ended = {str(trial.number) for trial in self._search.trials()}
        for run in self._folder.glob("trials/*"):
            if run.name not in ended:
                shutil.rmtree(run, ignore_errors=True)

    def _folder_of(self, name: object) -> Path | None:
        return self._folder / "trials" / str(name) if isinstance(self._pool, LocalPool) else None

    def _begin(self) -> None:
        stored, searched = self._search.notes.get("identity"), in_words(self._space)
        stored = migrated_config(stored) if stored else None
        if stored and (kept := kept_options(stored, self._experiment)):
            self._config = with_values(self._config, kept)
            self._original = self._resolved({})
        identity = self._original | {"searched": searched, "scored with": self._evaluation or None}
        identity = plain(identity | inputs_of(self._experiment, self._job.custom))
        check_same_study(stored or identity, identity, self._experiment, self._folder)
        self._search.note("identity", identity)
        self._remove_unfinished_runs()
        self._console.log_to(self._folder / "tuning.log")
        experiment, done = self._experiment, len(self._search.trials())
        limits = {key: self._original[key] for key in ("max_env_step", "max_train_iter", "max_seconds")}
        each = " and ".join(f"{key}={limit:,}" for key, limit in limits.items() if limit)
        each = each or f"train_epoch={experiment.policy.data_plan().epochs}"
        self._console.say(f"Tuning {experiment.policy.type} on {experiment.task.name}, {self._workers} at a time.")
        self._console.say(f"Each trial has {each}, and draws these options:")
        self._console.say("\n".join(f"  {key}: {text}" for key, text in searched.items()))
        if self._evaluation:
            held = (f"{key.removeprefix('evaluation.')}={brief(x)}" for key, x in plain(self._evaluation).items())
            self._console.say(f"Every trial is scored with {', '.join(held)}.")
        self._console.say(f"Study folder: {self._folder}{f', with {done} trials so far' * bool(done)}")
        for text in self._notices:
            notify(text)

    def _try_values(self) -> None:
        search, pool = self._search, self._pool
        while True:
            trials = search.trials()
            if not any(not trial.values for trial in trials) and {} not in (values for _, values in pool.busy.values()):
                self._start(search.ask_as_given(self._original), {})
            elif len(pool.busy) < self._workers and self._wants_more(trials):
                self._start(*search.ask())
            elif pool.busy:
                original, rivals = self._finalists(trials)
                retraining = self._retraining_seconds([original, *rivals]) if original else 0.0
                (handle, values), outcome = self._watchdog.next_outcome(self._deadline - retraining)
                self._record(handle, values, outcome)
            else:
                return

    def _start(self, handle: Any, values: Values) -> None:
        folder = self._folder_of(handle.number)
        job = replace(
            self._job, config=self._for_a_trial(values), folder=folder, bars=self._search.bars() if values else ()
        )
        self._watchdog.submit(f"Trial {handle.number}", (handle, values), self._packed(job))

    def _record(self, handle: Any, values: Values, outcome: Outcome) -> None:
        if not values and outcome.is_stopped:
            raise TrainingError(f"The config as given did not finish. {outcome.error} {_MORE_TIME}")
        if values and outcome.is_spec_mismatch and self._evaluation:
            raise refusal(list(self._evaluation), f"{outcome.error} Take the key that does that out of tune.space")
        if not values and outcome.state == "failed":
            raise (ConfigError if outcome.is_bad_config else TrainingError)(
                f"The config as given fails: {outcome.error}"
            )
        with self._interrupts.held:
            self._search.tell(handle, outcome)
        for warning in outcome.warnings:
            if (gist := without_numbers(warning)) not in self._warned:
                self._warned.add(gist)
                notify(f"Trial {handle.number}: {warning}")
        if outcome.state == "failed":
            notify(f"Trial {handle.number} failed, and counts as poor: {outcome.error}")
        elif outcome.score is not None:
            name = f"Trial {handle.number}" if values else f"Trial {handle.number}, as given,"
            pace = f"{len(self._search.trials())} tried in {duration(perf_counter() - self._started)}"
            self._console.say(f"{name} scored {outcome.score:.5g} with {outcome.policy_in_words} ({pace}).")

    def _wants_more(self, trials: Sequence[Trial]) -> bool:
        """With a time limit, only while there is time for one more whole trial and for the retraining."""
        cfg, begun = self._cfg, len(trials) + len(self._pool.busy)
        if begun >= (cfg.trials or (math.inf if cfg.seconds else _DEFAULT_TRIALS)):
            return False
        if cfg.seconds is None or begun < 2:
            return True
        original, rivals = self._finalists(trials)
        slowest = max((trial.outcome.seconds for trial in filter(None, (original, *rivals))), default=0.0)
        retraining = self._retraining_seconds([original, *rivals] if rivals else [original, original])
        return perf_counter() - self._started + 1.5 * slowest + retraining < cfg.seconds

    def _finalists(self, trials: Sequence[Trial]) -> tuple[Trial | None, list[Trial]]:
        """The config as given, and the best few others that finished, without repeats.

        A time limit leaves fewer of them, down to one, so that half of it remains for the search.
        """
        finished = (each for each in trials if each.values and each.outcome.score is not None)
        distinct = {repr(described(each.values)): each for each in sorted(finished, key=lambda each: each.rank)}
        rivals = sorted(distinct.values(), key=lambda each: each.rank, reverse=True)[:_FINALISTS]
        original = next((each for each in trials if not each.values), None)
        while len(rivals) > 1 and self._retraining_seconds([original, *rivals]) > (self._cfg.seconds or math.inf) / 2:
            rivals.pop()
        return original, rivals

    def _retraining_seconds(self, finalists: Sequence[Trial | None]) -> float:
        times = [trial.outcome.seconds for trial in finalists if trial] * self._cfg.seeds
        return max([sum(times) / self._workers, *times])

    def _retrain(self) -> dict[int, list[float | None]]:
        original, rivals = self._finalists(self._search.trials())
        finalists, pool = [*filter(None, [original]), *rivals], self._pool
        scores = self._search.notes.get("policy scores", {})
        runs = {f"{trial.number}/{seed}": (trial, seed) for trial in finalists for seed in self._seeds}
        waiting = sorted((name for name in runs if name not in scores), key=lambda name: runs[name][0].outcome.seconds)
        if waiting:
            numbers = ", ".join(str(trial.number) for trial in finalists)
            self._console.say(f"Retraining trials {numbers} on {len(self._seeds)} fresh seeds each.")
        while waiting or pool.busy:
            if waiting and len(pool.busy) < self._workers:
                trial, seed = runs[name := waiting.pop()]
                config, folder = (
                    self._for_a_trial(trial.values) | {"seed": seed},
                    self._folder_of(f"{trial.number}_{seed}"),
                )
                packed = self._packed(replace(self._job, config=config, folder=folder))
                self._watchdog.submit(f"Trial {trial.number} on seed {seed}", name, packed)
                continue
            name, outcome = self._watchdog.next_outcome(self._deadline)
            if outcome.is_stopped and runs[name][0] is original:
                raise TrainingError(f"The config as given was being retrained. {outcome.error} {_MORE_TIME}")
            if outcome.state == "failed":  # unlike divergence, that says nothing of how well a config learns
                if runs[name][0] is original:
                    raise TrainingError(f"The config as given fails with seed {runs[name][1]}: {outcome.error}")
                notify(f"A finalist failed on a fresh seed: {outcome.error}")
            scores[name] = outcome.score
            if outcome.is_stopped:  # its other seeds could hang as long
                scores |= {other: None for other in waiting if runs[other][0] is runs[name][0]}
                waiting = [other for other in waiting if other not in scores]
            with self._interrupts.held:
                self._search.note("policy scores", scores)
        return {trial.number: [scores[f"{trial.number}/{seed}"] for seed in self._seeds] for trial in finalists}

    def _conclude(self, scores: Mapping[int, Sequence[float | None]]) -> Tuning:
        trials, folder = self._search.trials(), self._folder
        original, rivals = self._finalists(trials)
        assert original is not None
        verdict, importances = verdict_of(original, rivals, scores), self._search.importances()
        tuned, ranking = verdict.winner.trial.values, ranking_of(self._experiment)
        if tuned:
            tuned = tuned | self._evaluation
        best = with_values(self._config, tuned) | {"exp_name": str(folder / "best")}
        task = self._experiment.task
        hook = task.hooks.keys_for_the_winner
        self._for_the_winner = hook(task.section, len(trials)) if hook else None
        best = with_values(best, {f"env.{key}": value for key, value in (self._for_the_winner or {}).items()})
        result, sections = (
            summary_of(verdict, trials, self._seeds, importances, ranking),
            verdict_sections(verdict, self._original, ranking),
        )
        with self._interrupts.held:
            write_best(folder / "best.yaml", best, tuned, self._source)
            write_json(folder / "tuning.json", result)
            write_study_report(folder, sections, trials, self._space, importances, ranking)
        arguments: list[str] = [self._job.custom.argument] if self._job.custom else []
        if arguments := arguments + ["callbacks"] * bool(self._job.callbacks):
            notify(f"A config holds no {' or '.join(arguments)}, so pass yours again when you train on the best one.")
        if self._cfg.seconds and (seconds := perf_counter() - self._started) > 1.1 * self._cfg.seconds:
            notify(
                f"The study took {duration(seconds)}, over its limit, since it needs two trials and the retraining. "
                "Shorter trials would fit."
            )
        for section in sections:
            self._console.say(f"\n{section.as_text()}")
        self._console.say(f"\nConfig: {folder / 'best.yaml'}\nReport: {folder / 'report.html'}")
        return Tuning(best, result, folder)

    def _test_the_winner(self, tuning: Tuning) -> None:
        """No trial has seen the env's held-out test. This one run does."""
        if not self._for_the_winner:
            return
        experiment, best = resolve(tuning.config, is_for_training=False), self._folder / "best"
        if best.exists() and not _is_a_run_of(best, experiment):
            earlier = next(path for n in count(1) if not (path := best.with_name(f"earlier_best_{n}")).exists())
            best.rename(earlier)
            self._console.say(f"\nThe run of the earlier result is kept in {earlier}.")
        self._console.say("\nTraining the best config, for the one look at the test period.")
        command, custom = self._how_to_resume(self._folder), copy.deepcopy(self._job.custom)
        run_pipeline(tuning.config, best.exists(), TrainOptions(custom, self._job.callbacks), lambda _: command)

    def _for_a_trial(self, values: Values) -> dict[str, Any]:
        """Side by side, each trial keeps to one core."""
        quiet = dict(log_level="error", trackers=[], policy=dict(learn=dict(resume_training=False)))
        config = merged(with_values(self._config, values | self._evaluation), quiet | self._for_trials)
        if self._experiment.policy.task == "env":
            config = with_values(config, {"evaluation.baselines": {"random": None}})
        if self._workers > 1:
            config["policy"]["num_threads"] = config["policy"].get("num_threads") or 1
            manager = value_in(self._original, "env.manager") or {}
            needs_workers = manager.get("on_error") == "restart" or any(
                manager[key] for key in manager if "timeout" in key
            )
            if manager.get("type") == "auto" and not needs_workers:
                config = with_values(config, {"env.manager.type": "base"})
        return config

    @staticmethod
    def _packed(job: Job) -> bytes:
        return pickled(job, "The config, network or callback", "")


def _is_a_run_of(folder: Path, experiment: Experiment) -> bool:
    try:
        stored = migrated_config(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return False
    return not differences(stored, experiment.resolved(), (*FREE_TO_CHANGE, "versions"))
