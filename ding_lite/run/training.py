"""One training run from start to end: wires the task's workers to the loop and the run folder."""

import logging
import signal
import traceback
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

from torch import nn

from ding_lite.config.nesting import plain
from ding_lite.config.reading import refuse_while_reading
from ding_lite.engine.threads import torch_threads
from ding_lite.experiment.checkpoint import checkpoint_path, read_checkpoint
from ding_lite.experiment.console import Console
from ding_lite.experiment.metrics import MetricsLog
from ding_lite.experiment.run_folder import RunFolder, new_folder, runs_named
from ding_lite.policy.base import Policy
from ding_lite.policy.trained import TrainedPolicy, trained
from ding_lite.rl_utils.schedules import Clock
from ding_lite.run.diagnostics import describe, watchers
from ding_lite.run.env_task import EnvTask, Share, task_for
from ding_lite.run.experiment import Experiment
from ding_lite.run.loading import check_model, restore_policy, spec_in
from ding_lite.run.results import finish, is_part_of_a_run, report_quietly
from ding_lite.run.resuming import Resume, continuing, folder_to_resume, network_differences, refuse_to_start_over
from ding_lite.utils.errors import CheckpointError, ConfigError, DivergenceError
from ding_lite.utils.notices import notify
from ding_lite.utils.resources import explaining_lack_of_memory
from ding_lite.utils.seeding import shared_generators_preserved
from ding_lite.worker.callbacks import Callback, hooks_of
from ding_lite.worker.collector import Collecting
from ding_lite.worker.evaluator import EvalRunner
from ding_lite.worker.interrupts import Interrupts, Terminated
from ding_lite.worker.journal import Journal
from ding_lite.worker.learner import Learner
from ding_lite.worker.loop import Loop

DEFAULT_ENV_STEPS = 100_000
DEFAULT_OFFLINE_UPDATES = 20_000


class Training:
    """Nothing is written until the config, the envs and the policy have all proved usable.

    All of it happens in this process, unless a subclass gives other `_workers`.
    """

    def __init__(
        self,
        experiment: Experiment,
        model: nn.Module | None,
        dynamic_seed: bool,
        callbacks: Iterable[Callback],
        resume: Resume,
        how_to_resume: Callable[[Path], str],
    ) -> None:
        refuse_while_reading()
        self._experiment, self._model, self._dynamic_seed = experiment, experiment.model_or(model), dynamic_seed
        self._hooks, self._how_to_resume = hooks_of(callbacks, *watchers(experiment)), how_to_resume
        self._resume = resume or (experiment.policy.learn.resume_training and bool(runs_named(experiment.run.exp_name)))
        self._console, self._started = Console(experiment.run.log_level), perf_counter()
        self._checkpoint: dict[str, Any] | None = None
        self._folder: RunFolder | None = None
        self._start: tuple[Path, dict[str, Any]] | None = None  # the checkpoint whose weights a new run takes

    def run(self) -> TrainedPolicy:
        with ExitStack() as self._stack, explaining_lack_of_memory():
            self._interrupts = self._stack.enter_context(Interrupts())
            self._stack.enter_context(self._console.saying_each_notice_once())
            self._stack.enter_context(shared_generators_preserved())
            if self._resume:
                self._reopen()
            clock = self._clock()
            with ExitStack() as self._envs:
                task = task_for(self._experiment, self._model, self._dynamic_seed, self._envs)
                self._follow_checkpoint(task)
                self._open(task, clock)
                policy = self._policy(task, clock)
                loop, journal = self._assemble(task, policy)
                try:
                    with self._console.showing_progress(journal.status):
                        reason = loop.run()
                    journal.save(final=True)
                    self._envs.close()
                except BaseException as error:
                    self._rescue(error, journal)
                    raise
            try:
                finish(
                    self._experiment,
                    self._model,
                    journal,
                    clock,
                    reason,
                    loop.reached_stop_value,
                    self._console,
                    self._interrupts,
                )
            except BaseException as error:
                self._say_how_to_resume(error, "The training is complete and saved")
                raise
            return trained(policy, journal.run_dir)

    def _reopen(self) -> None:
        path = folder_to_resume(self._resume, self._experiment.run.exp_name)
        seeds = sorted(own.name.removeprefix("seed") for own in path.glob("seed[0-9]*") if own.is_dir())
        if seeds and not (path / "config.json").exists():
            raise ConfigError(f"{path} holds several seeds' runs. Resume them with: -s {' -s '.join(seeds)} --resume")
        folder = self._folder = self._stack.enter_context(RunFolder(path))
        if not folder.last.exists():
            refuse_to_start_over(folder)
            return self._console.say(f"{folder.path} stopped before its first checkpoint, so it starts over.")
        try:
            self._checkpoint = read_checkpoint(folder.last)
        except CheckpointError as error:
            raise CheckpointError(
                f"{error} To start a new run from the best weights, use --load-path {path}."
            ) from None
        check_model(self._checkpoint, folder.last, self._model)
        self._experiment = continuing(self._experiment, self._checkpoint, folder.last)
        self._console.say(f"Resuming {folder.path} from {self._checkpoint['clock']['env_step']:,} env steps.")

    def _clock(self) -> Clock:
        experiment, run = self._experiment, self._experiment.run
        schedule = experiment.policy.learn.lr_scheduler
        key, limit, unit, flag = (
            ("max_train_iter", DEFAULT_OFFLINE_UPDATES, "gradient steps", "--train-iter")
            if experiment.is_offline
            else ("max_env_step", DEFAULT_ENV_STEPS, "env steps", "--env-step")
        )
        if not (run.max_env_step or run.max_train_iter or getattr(experiment.policy.learn, "train_epoch", None)):
            if experiment.env.cfg.stop_value is None:
                run = run.model_copy(update={key: limit})
                self._experiment = replace(experiment, run=run)
                self._console.say(
                    f"No limit is set, so this run stops at {limit:,} {unit}. "
                    f"Set {key} ({flag}) or env.stop_value to change that."
                )
            elif schedule and not schedule.epoch_num:
                raise ConfigError(f"policy.learn.lr_scheduler needs an end: set {key}, or its epoch_num.")
        limits = {"max_env_step": run.max_env_step, "max_train_iter": run.max_train_iter}
        return Clock(**(self._checkpoint["clock"] if self._checkpoint else {}) | limits)

    def _follow_checkpoint(self, task: EnvTask) -> None:
        """Weights are only right for observations that are read as they were in training."""
        if self._checkpoint and self._folder:
            task.follow(spec_in(self._checkpoint, self._folder.last))
        elif source := self._experiment.policy.learn.learner.hook.load_ckpt_before_run:
            path = checkpoint_path(source)
            self._start = path, read_checkpoint(path)
            task.follow(spec_in(self._start[1], path), is_new_run=True)

    def _open(self, task: EnvTask, clock: Clock) -> None:
        if not self._experiment.is_offline:
            task.open_training(clock.env_step, Share())
        task.open_evaluation()

    def _workers(self, task: EnvTask, policy: Policy) -> tuple[Collecting | None, Learner, EvalRunner]:
        collector = None if self._experiment.is_offline else task.collector(policy)
        return collector, Learner(policy, task.feed(policy), self._interrupts), EvalRunner(task.evaluator(policy))

    def _description(self, task: EnvTask) -> str:
        return str(task)

    def _policy(self, task: EnvTask, clock: Clock) -> Policy:
        cfg, policy = self._experiment.policy, task.policy(clock)
        describe(self._experiment, policy)
        policy.threads = self._stack.enter_context(torch_threads(cfg.num_threads, policy.is_heavy))
        if self._checkpoint and self._folder:
            restore_policy(policy, self._checkpoint, self._folder.last)
        elif self._start:
            (path, checkpoint), own_stream, self._start = self._start, policy.get_extra_state(), None
            check_model(checkpoint, path, self._model)
            if misfits := network_differences(cfg, checkpoint):
                raise ConfigError("\n".join([f"The weights in {path} are for another network:", *misfits]))
            restore_policy(policy, checkpoint, path)
            policy.set_extra_state(own_stream)
            self._console.say(f"Starting from the policy in {path}.")
        return policy

    def _assemble(self, task: EnvTask, policy: Policy) -> tuple[Loop, Journal]:
        collector, learner, eval_runner = self._workers(task, policy)
        experiment, clock = self._experiment, policy.clock
        if epochs := getattr(policy.cfg.learn, "train_epoch", None):
            steps = -(-epochs * learner.feed.samples // policy.cfg.learn.batch_size)
            clock.max_train_iter = min(steps, clock.max_train_iter or steps)
        folder = self._folder or self._stack.enter_context(RunFolder(new_folder(experiment.run.exp_name)))
        config = plain(experiment.resolved())
        identity = {
            "config": config,
            "spec": policy.spec.to_plain(),
            "custom_model": self._model is not None and type(self._model).__name__,
            "env": experiment.env.identity(),
            "eval_seeds": task.eval_seeds,
        }
        position = (clock.env_step, clock.train_iter) if self._checkpoint else None
        metrics = self._stack.enter_context(closing(MetricsLog(folder.path, config, position)))
        journal = Journal(
            folder, metrics, identity, policy, collector, learner, eval_runner, self._interrupts, self._started
        )
        if self._checkpoint:
            journal.resume(self._checkpoint)
        folder.write_config(config)
        (folder.path / "result.json").unlink(missing_ok=True)
        self._folder = folder
        self._console.log_to(folder.log / "run.log")
        what = f"{experiment.policy.type} on {experiment.env.name}: {self._description(task)}"
        self._console.say(f"Training {what}. Seed {experiment.run.seed}.")
        self._console.say(f"Run folder: {folder.path}")
        self._console.say(f"The env has {policy.spec}.", logging.DEBUG)
        return Loop(
            policy, collector, learner, eval_runner, journal, experiment.env.cfg.stop_value, self._hooks
        ), journal

    def _rescue(self, error: BaseException, journal: Journal) -> None:
        """Keep the last good state, and say how to go on. Nothing here may hide `error`."""
        self._console.record("".join(traceback.format_exception(error)).rstrip(), logging.ERROR)
        with suppress(KeyboardInterrupt), self._interrupts.held:
            # Weights on the edge of diverging are no state to resume from, and a forced stop may have torn them.
            saving = not (isinstance(error, DivergenceError) or self._interrupts.forced)
            try:
                if saving:
                    journal.save(final=True)
            except Exception as failure:
                saving = False
                notify(f"The last state could not be saved: {failure}")
            self._envs.close()
            self._say_how_to_resume(error, "The run is saved" if saving else "The previous checkpoint is kept")
            cause = "" if isinstance(error, KeyboardInterrupt) else f"\n{error}"
            report_quietly(journal.run_dir, self._experiment, _ending(error) + cause, [])

    def _say_how_to_resume(self, error: BaseException, state: str) -> None:
        """A part of another run, such as a trading fold, leaves that to the whole."""
        if self._folder and self._folder.last.exists() and not is_part_of_a_run():
            command = self._how_to_resume(self._folder.path)
            self._console.say(f"{_ending(error)} {state}. To resume it:\n  {command}", logging.ERROR)


def _ending(error: BaseException) -> str:
    return "Interrupted." if isinstance(error, KeyboardInterrupt) else f"Stopped by {type(error).__name__}."


def from_python(name: str, kind: type[Training], *arguments: Any) -> TrainedPolicy:
    """Run the pipeline that users know by `name`."""
    try:
        return kind(*arguments, lambda run_dir: f"{name}(cfg, ..., resume={str(run_dir)!r})").run()  # type: ignore[call-arg]
    except Terminated:
        if is_part_of_a_run():
            raise
        raise SystemExit(128 + signal.SIGTERM) from None
