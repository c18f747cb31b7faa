"""One training run from start to end: wires the task's workers to the loop and the run folder."""

import copy
import logging
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from time import perf_counter
from typing import Any

from ding_lite.config.nesting import merged, plain
from ding_lite.config.reading import refuse_while_reading
from ding_lite.engine.threads import torch_threads
from ding_lite.experiment.checkpoint import checkpoint_path, is_trained, read_checkpoint
from ding_lite.experiment.console import Console
from ding_lite.experiment.metrics import Line, MetricsLog, read_metrics
from ding_lite.experiment.report import Ending, last_evaluation
from ding_lite.experiment.run_folder import STUDY_FILE, RunFolder, new_folder, runs_named
from ding_lite.experiment.section import Finding, ReportSection
from ding_lite.experiment.trackers import Trackers
from ding_lite.model.custom import CustomModule
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.rl_utils.schedules import Clock
from ding_lite.run.experiment import Experiment
from ding_lite.run.loading import check_custom, load_trained, restore_policy, spec_in
from ding_lite.run.many import train_many
from ding_lite.run.results import conclude, how_it_stopped, is_part_of_a_run, report_quietly, write_result
from ding_lite.run.resuming import Resume, continuing, folder_to_resume, refuse_to_start_over
from ding_lite.run.verdict import NO_POLICY, verdict_on
from ding_lite.run.warm_start import needs_a_handover, warm_start
from ding_lite.utils.errors import CheckpointError, ConfigError, DivergenceError
from ding_lite.utils.files import withdraw
from ding_lite.utils.notices import notify
from ding_lite.utils.resources import explaining_lack_of_memory
from ding_lite.utils.seeding import shared_generators_preserved
from ding_lite.worker.callbacks import Callback, Run, hooks_of
from ding_lite.worker.checkpointer import Checkpointer, Histories, resumed
from ding_lite.worker.choosing import Choice
from ding_lite.worker.evaluation import Ranking
from ding_lite.worker.evidence import TrainingSample
from ding_lite.worker.handover import Handover
from ding_lite.worker.interrupts import Interrupts
from ding_lite.worker.learner import Learner
from ding_lite.worker.loop import Loop
from ding_lite.worker.placement import Placement
from ding_lite.worker.run_logger import History, RunLogger
from ding_lite.worker.task import OpenRequest

DEFAULT_ENV_STEPS = 100_000
DEFAULT_OFFLINE_UPDATES = 20_000


def default_limit(experiment: Experiment, must_end: bool = False) -> dict[str, int]:
    """For a run with no other limit. A stop value will do for one, unless the run `must_end`."""
    run, policy = experiment.run, experiment.policy
    if run.max_env_step or run.max_train_iter or run.max_seconds or policy.data_plan().epochs:
        return {}
    if experiment.task.stop_value is not None and not must_end:
        return {}
    return {"max_train_iter": DEFAULT_OFFLINE_UPDATES} if policy.offline else {"max_env_step": DEFAULT_ENV_STEPS}


class Training:
    """Nothing is written until the config, the envs and the policy have all proved usable."""

    def __init__(
        self,
        experiment: Experiment,
        resume: Resume,
        how_to_resume: Callable[[Path], str],
        in_parallel: bool = False,
        custom: CustomModule | None = None,
        dynamic_seed: bool = True,
        callbacks: Iterable[Callback] = (),
    ) -> None:
        refuse_while_reading()
        self._experiment, self._task, self._custom = experiment, experiment.task, experiment.custom_or(custom)
        self._in_parallel, self._dynamic_seed = in_parallel, dynamic_seed
        self._hooks, self._how_to_resume = hooks_of(callbacks), how_to_resume
        self._resume = resume or (experiment.policy.learn.resume_training and bool(runs_named(experiment.run.exp_name)))
        self._console, self._started = Console(experiment.run.log_level), perf_counter()
        self._folder: RunFolder | None = None
        self._checkpoint: dict[str, Any] | None = None  # the one that is resumed
        self._teacher: Policy | None = None  # another algorithm's policy, which a new run starts from
        self._began_trained = False
        self.choice: Choice | None = None  # once training has ended

    def run(self) -> TrainedPolicy:
        with ExitStack() as self._stack, explaining_lack_of_memory():
            self._interrupts = self._stack.enter_context(Interrupts())
            self._stack.enter_context(self._console.saying_each_notice_once())
            self._stack.enter_context(shared_generators_preserved())
            self._trackers = self._stack.enter_context(Trackers(self._experiment.run.trackers))
            if self._resume:
                self._reopen()
            clock, self._further = self._clock(), self._task.further_runs(self._experiment.resolved())
            self._untrained = copy.deepcopy(self._custom) if self._further else None
            with ExitStack() as self._envs:
                placement = self._placement()
                policy: Any = self._policy(placement, clock)
                loop, run_dir = self._assemble(placement, policy)
                try:
                    with self._console.showing_progress(loop.logger.status):
                        reason = loop.run()
                        loop.checkpointer.save(final=True)
                        trusts_the_best = self._task.trusts_the_best or bool(self._experiment.run.evaluation.best_by)
                        self.choice = loop.choose(len(self._task.eval_seeds), trusts_the_best)
                    self._envs.close()
                except BaseException as error:
                    self._rescue(error, loop.checkpointer, run_dir)
                    raise
            try:
                self._conclude(loop, policy, self._ending(loop, policy, reason, run_dir), run_dir)
            except BaseException as error:
                self._say_how_to_resume(error, "The training is complete and saved")
                raise
            return self._task.trained(policy, run_dir, self.choice.path if self.choice else None, self._task.wrappers)

    def _ending(self, loop: Loop, policy: BasePolicy, reason: str, run_dir: Path) -> Ending:
        """Gives `policy` the chosen weights, and writes `result.json`."""
        choice, clock = self.choice, policy.clock
        ending = Ending(how_it_stopped(reason, clock, loop.logger.totals()["wall_seconds"]), NO_POLICY)
        if choice:
            if choice.path != loop.checkpointer.folder.last:
                chosen = read_checkpoint(choice.path)
                policy.load_state_dict(chosen["policy"])
                policy.clock = Clock(**chosen["clock"])
            algorithm, evaluation = self._experiment.policy.type, choice.evaluation.metrics()
            verdict = verdict_on(choice, algorithm, loop.checkpointer.ranking, self._task.has_fresh_episodes)
            is_solved = loop.reached_stop_value and choice.reason != "best_is_better"
            is_checked = clock.train_iter > 0 and not is_solved
            findings = self._findings(policy, run_dir, evaluation) if is_checked else None
            ending = Ending(ending.stop, verdict, evaluation, choice.train_iter, findings)
            self._trackers.log(clock.steps, {"policy/score": choice.evaluation.mean})
        write_result(run_dir, loop, clock, reason, choice, ending)
        return ending

    def _conclude(self, loop: Loop, policy: BasePolicy, ending: Ending, run_dir: Path) -> None:
        after_run = partial(self._after_run, run_dir, self._further, self._untrained)
        conclude(run_dir, self._experiment, ending, loop.logger.totals(), after_run, self._console, self._interrupts)

    def _reopen(self) -> None:
        path = folder_to_resume(self._resume, self._experiment.run.exp_name)
        seeds = sorted(run.name.removeprefix("seed") for run in path.glob("seed[0-9]*") if run.is_dir())
        if seeds and not (path / "config.json").exists():
            raise ConfigError(f"{path} holds several seeds' runs. Resume them with: -s {' -s '.join(seeds)} --resume")
        if (path / STUDY_FILE).exists():
            raise ConfigError(f"{path} holds a study, not a run. Resume it with -m tune.")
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
        check_custom(self._checkpoint, folder.last, self._custom)
        self._experiment = continuing(self._experiment, self._checkpoint, folder.last)
        self._console.say(f"Resuming {folder.path} from {self._checkpoint['clock']['env_step']:,} env steps.")

    def _clock(self) -> Clock:
        experiment, run = self._experiment, self._experiment.run
        schedule = experiment.policy.learn.lr_scheduler
        for key, limit in default_limit(experiment).items():
            unit, flag = (
                ("gradient steps", "--train-iter") if experiment.policy.offline else ("env steps", "--env-step")
            )
            run = run.model_copy(update={key: limit})
            self._experiment = replace(experiment, run=run)
            if not self._checkpoint:
                self._experiment.follow_the_budget()
            self._console.say(
                f"No limit is set, so this run stops at {limit:,} {unit}. "
                f"Set {key} ({flag}) or env.stop_value to change that."
            )
        has_end = run.max_env_step or run.max_train_iter or experiment.policy.data_plan().epochs
        if schedule and not (schedule.epoch_num or has_end):
            key = "max_train_iter" if experiment.policy.offline else "max_env_step"
            raise ConfigError(f"policy.learn.lr_scheduler needs an end: set {key}, or its epoch_num.")
        limits = {"max_env_step": run.max_env_step, "max_train_iter": run.max_train_iter}
        return Clock(**(self._checkpoint["clock"] if self._checkpoint else {}) | limits)

    def _placement(self) -> Placement:
        parts = self._task, self._custom, self._envs
        if not self._in_parallel:
            return Placement(*parts)
        from ding_lite.parallel.placement import ParallelPlacement  # which a serial run need not load

        return ParallelPlacement(*parts, self._experiment.run.parallel)

    def _policy(self, placement: Placement, clock: Clock) -> BasePolicy:
        """Opens the task, and gives its policy the weights of the run that is resumed or started from."""
        cfg, weights, path = self._experiment.policy, self._checkpoint, self._folder.last if self._folder else Path()
        if is_new_run := bool(weights is None and (source := cfg.learn.learner.hook.load_ckpt_before_run)):
            weights = read_checkpoint(path := checkpoint_path(source))
            self._began_trained = is_trained(weights)
        known = spec_in(weights, path) if weights else None
        placement.open(
            OpenRequest(
                self._experiment.run.seed,
                clock,
                known=known,
                is_new_run=is_new_run,
                dynamic_seed=self._dynamic_seed,
                last_evaluation=self._last_evaluation(clock),
            )
        )
        policy = self._task.policy(self._custom)
        if weights and is_new_run and needs_a_handover(policy, weights):
            self._experiment.fill_in(cfg.defaults_after_a_handover())
            policy = self._task.policy(self._custom)
        elif cfg.learn.learner.hook.handover_steps and not self._checkpoint:
            notify("handover_steps changes nothing, since this run does not start from another algorithm's weights.")
        self._task.diagnose(policy, self._experiment.given)
        policy.compiler.is_private = not (self._custom or cfg.compile)
        policy.threads = self._stack.enter_context(torch_threads(cfg.num_threads, policy.is_heavy))
        if weights and is_new_run:
            self._teacher = warm_start(policy, weights, path, self._custom)
        elif weights:
            restore_policy(policy, weights, path)
        return policy

    def _last_evaluation(self, clock: Clock) -> Line:
        """Of the run that is resumed. Lines past its checkpoint tell of training that was lost."""
        lines = read_metrics(self._folder.path) if self._checkpoint and self._folder else []
        position = clock.env_step, clock.train_iter
        return last_evaluation([line for line in lines if (line["env_step"], line["train_iter"]) <= position])

    def _assemble(self, placement: Placement, policy: Any) -> tuple[Loop, Path]:
        experiment, task, clock = self._experiment, self._task, policy.clock
        learner = Learner(policy, task.batch_source(policy), self._interrupts)
        if self._checkpoint and self._folder:
            histories = resumed(self._checkpoint, self._folder, learner)
        else:
            histories = Histories(History(began_trained=self._began_trained))
        history = histories.latest
        self._evidence = TrainingSample(history.rewards, learner.source.recorded)
        deadline = self._started + (experiment.run.max_seconds or inf)
        if self._teacher:
            self._hand_over(self._teacher, learner, deadline)
        workers = placement.workers(policy, learner)
        if epochs := policy.plan.epochs:
            steps = -(-epochs * learner.source.samples // policy.plan.batch_size)
            clock.max_train_iter = min(steps, clock.max_train_iter or steps)
        task.before_run(policy, self._folder.path if self._folder else Path(experiment.run.exp_name))
        config = plain(experiment.resolved())
        identity = {
            "config": config,
            "spec": policy.spec.to_plain(),
            "custom_model": self._custom is not None and type(self._custom.module).__name__,
            "custom_argument": policy.custom_argument,
            "env": task.identity() | {"wrappers": list(task.wrappers)},
            "eval_seeds": list(task.eval_seeds),
        }
        folder = self._folder = self._folder or self._stack.enter_context(
            RunFolder(new_folder(experiment.run.exp_name))
        )
        position = (clock.env_step, clock.train_iter) if self._checkpoint else None
        metrics = self._stack.enter_context(closing(MetricsLog(folder.path, config, position)))
        self._trackers.start(folder.path, config, resumes=position is not None)
        metrics.listeners.append(self._trackers.log)
        folder.write_config(config)
        withdraw(folder.path / "result.json")
        self._console.log_to(folder.log / "run.log")
        self._console.say(f"Training {experiment.policy.type} on {task.name}: {placement}. Seed {experiment.run.seed}.")
        self._console.say(f"Run folder: {folder.path}")
        self._console.say(f"The env has {policy.spec}.", logging.DEBUG)
        logger = RunLogger(metrics, policy, workers, history, self._started, task.log_gap)
        logger.deadline = deadline
        ranking = Ranking.named(experiment.run.evaluation.best_by or task.best_by)
        checkpointer = Checkpointer(
            folder, identity, workers.learner, logger, histories.best, ranking, task.has_fresh_episodes
        )
        trained = partial(task.trained, wrappers=task.wrappers)
        run = Run(policy, folder.path, trained, workers.collector, logger.users_values)
        loop = Loop(
            workers, logger, checkpointer, task.stop_value, self._hooks, run, self._evidence.see, task.lends_envs
        )
        return loop, folder.path

    def _hand_over(self, teacher: Policy, learner: Learner, deadline: float) -> None:
        try:
            with self._task.training_envs(learner.policy.spec) as envs:
                Handover(teacher, learner, deadline).run(envs, self._evidence.see)
        except KeyboardInterrupt:
            self._console.say("Interrupted in the handover, so nothing is saved. Start the run again.", logging.ERROR)
            raise

    def _findings(self, policy: BasePolicy, run_dir: Path, evaluation: Line) -> Sequence[Finding] | None:
        """If a check fails, warn and keep the finished run."""
        try:
            return self._task.findings(policy, self._evidence, read_metrics(run_dir), evaluation)
        except Exception as error:
            notify(f"The run could not be checked for common faults: {type(error).__name__}: {error}")
            return None

    def _after_run(self, run_dir: Path, further: Any, untrained: CustomModule | None) -> Sequence[ReportSection]:
        def train(experiment: Experiment, resume: bool) -> None:
            self._console.say(f"Training {Path(experiment.run.exp_name).name} in {experiment.run.exp_name}.")
            if experiment.task.further_runs(experiment.resolved()) == further:
                raise ConfigError(
                    f"{self._task.name}.further_runs would never end: each of its runs asks for the same."
                )
            Training(experiment, resume, self._how_to_resume, custom=copy.deepcopy(untrained)).run()

        if self.choice is None:
            return []
        cfg, chosen = self._experiment.resolved(), self.choice.path
        quiet = dict(log_level="error" if cfg["log_level"] == "error" else "warning")
        train_many(merged(cfg, quiet | dict(policy=dict(learn=dict(resume_training=False)))), further, run_dir, train)
        return self._task.after_run(cfg, lambda: load_trained(chosen, copy.deepcopy(self._custom)), run_dir)

    def _rescue(self, error: BaseException, checkpointer: Checkpointer, run_dir: Path) -> None:
        """Keep the last good state, and say how to go on. Nothing here may hide `error`."""
        self._console.record("".join(traceback.format_exception(error)).rstrip(), logging.ERROR)
        with suppress(KeyboardInterrupt), self._interrupts.held:
            # Weights on the edge of diverging are no state to resume from, and a forced stop may have torn them.
            saving = not (isinstance(error, DivergenceError) or self._interrupts.forced)
            try:
                if saving:
                    checkpointer.save(final=True)
            except Exception as failure:
                saving = False
                notify(f"The last state could not be saved: {failure}")
            self._envs.close()
            self._say_how_to_resume(error, "The run is saved" if saving else "The previous checkpoint is kept")
            cause = "" if isinstance(error, KeyboardInterrupt) else f"\n{error}"
            ending = Ending(_stopped_by(error), f"{_stopped_by(error)} This run has yet to choose its policy.{cause}")
            report_quietly(run_dir, self._experiment, ending, [], self._console)

    def _say_how_to_resume(self, error: BaseException, state: str) -> None:
        """A part of another run, such as a trading fold, leaves that to the whole."""
        if self._folder and self._folder.last.exists() and not is_part_of_a_run():
            command = self._how_to_resume(self._folder.path)
            self._console.say(f"{_stopped_by(error)} {state}. To resume it:\n  {command}", logging.ERROR)


def _stopped_by(error: BaseException) -> str:
    return "Interrupted." if isinstance(error, KeyboardInterrupt) else f"Stopped by {type(error).__name__}."
