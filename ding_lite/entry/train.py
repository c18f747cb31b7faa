"""The second step of a run: open the task, build the policy and its workers, and run the loop to its end."""

import logging
import math
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ding_lite.config.describing import plain
from ding_lite.engine.threads import torch_threads
from ding_lite.entry.diagnostics import diagnose
from ding_lite.entry.policies import custom_network, policy_class_for
from ding_lite.entry.resolve import Experiment
from ding_lite.entry.result import Result, TrainingEnd, conclude
from ding_lite.entry.resume import Histories, resumed_learner, resumed_position
from ding_lite.entry.session import Session
from ding_lite.entry.warm_start import hand_over, warm_start
from ding_lite.envs.section import EnvSetting
from ding_lite.experiment.checkpoint import CallRecord, History, RunIdentity
from ding_lite.experiment.metrics import Line, MetricsLog
from ding_lite.experiment.run_folder import RunFolder, new_folder
from ding_lite.experiment.trackers import Trackers
from ding_lite.model.custom import CustomModule
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.building import new_policy, stored_spec
from ding_lite.policy.constraints import constrain
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import DivergenceError
from ding_lite.utils.files import withdraw
from ding_lite.utils.notices import notify
from ding_lite.utils.registry import POLICY_REGISTRY
from ding_lite.worker.callbacks import Callback, Callbacks, Run, hooks_in
from ding_lite.worker.checkpointer import Checkpointer
from ding_lite.worker.choosing import Chooser
from ding_lite.worker.evaluator import EvalRunner
from ding_lite.worker.learner import Learner
from ding_lite.worker.loop import Loop
from ding_lite.worker.run_logger import RunLogger, TimeSpan, Workers
from ding_lite.worker.task import OpenRequest, OpenTask, Share
from ding_lite.worker.training_sample import TrainingSample


@dataclass(frozen=True)
class TrainOptions:
    """What a pipeline's call gives beside the config."""

    custom: CustomModule | None = None
    callbacks: Sequence[Callback] = ()
    env_setting: EnvSetting | None = None
    dynamic_seed: bool = True
    in_parallel: bool = False
    is_a_trial: bool = False  # one of a study's runs, which is never resumed

    def user_code(self, algorithm: str) -> list[str]:
        """In words, the user's code that a run of this algorithm has, beside its config and its network."""
        code = [f"the callback {type(callback).__name__}" for callback in self.callbacks]
        if self.env_setting:
            code.append("env_setting")
        if algorithm in POLICY_REGISTRY and not POLICY_REGISTRY.is_built_in(algorithm):
            code.append(f"the algorithm {algorithm}")
        return code


def train(experiment: Experiment, session: Session, options: TrainOptions) -> Result:
    """Train until there is a reason to stop, choose the run's policy, and write `result.json`.

    Nothing is written until the config, the envs and the policy have all proved usable.
    """
    task, console = experiment.task, session.console
    options = replace(options, custom=options.custom or custom_network(experiment))
    time = TimeSpan(session.started, deadline=session.started + (experiment.run.max_seconds or math.inf))
    trackers = session.stack.enter_context(Trackers(experiment.run.trackers))
    request = _open_request(experiment, session, options)
    remote = None
    if options.in_parallel:
        from ding_lite.parallel.placement import RemoteWorkers  # which a serial run need not load

        remote = RemoteWorkers(experiment.run.parallel, task, experiment.policy)

    with ExitStack() as env_stack:
        opened = task.open(request, env_stack)
        policy = _build_policy(experiment, opened, request.clock, options.custom, session)
        learner, histories, sample = _build_learner(experiment, opened, policy, options.custom, session, time)
        if remote:
            workers = remote.start(opened, request, learner, options.custom, env_stack)
        else:
            collector = opened.collector(policy) if request.training else None
            workers = Workers(collector, learner, EvalRunner(opened.evaluator(policy)))
        identity = _identity(experiment, opened, policy, options)

        folder = session.folder or session.lock(new_folder(experiment.run.exp_name))
        metrics = _start_writing(folder, identity, experiment, session, trackers)
        data = "recorded data" if experiment.policy.offline else "the env's data"
        place = opened if policy.plan.collection else f"{data}, evaluated on {opened}"
        console.say(f"Training {experiment.policy.type} on {task.name}: {remote or place}. Seed {experiment.run.seed}.")
        console.say(f"Run folder: {folder.path}")
        console.say(f"The env has {policy.spec}.", logging.DEBUG)

        logger = RunLogger(metrics, workers, histories.latest, time, task.log_gap)
        checkpointer = Checkpointer(folder, identity, workers.learner, logger, task.ranking, histories.best)
        current = task.trained_class(policy, folder.path, wrappers=opened.wrappers)
        run = Run(current, policy.clock, folder.path, workers.collector, logger.users_values)
        loop = Loop(workers, task, logger, checkpointer, Callbacks(hooks_in(options.callbacks), run), sample)
        try:
            with console.showing_progress(logger.progress):
                reason = loop.run()
                checkpointer.save(final=True)
                choice = Chooser(checkpointer, logger.history, workers.eval_runner, len(opened.eval_seeds)).choose()
            env_stack.close()
        except BaseException as error:
            if not options.is_a_trial:
                _save_after_failure(error, checkpointer, env_stack, session)
            raise

    session.what_is_saved = "The training is complete and saved"
    end = TrainingEnd(reason, loop.reached_stop_value, logger.history, logger.totals(), choice, sample)
    result = conclude(experiment, folder, policy, options.custom, opened.wrappers, end, console)
    if choice:
        trackers.log(request.clock.steps, {"policy/score": choice.evaluation.mean})
    return result


def _open_request(experiment: Experiment, session: Session, options: TrainOptions) -> OpenRequest:
    run, resumes, weights = experiment.run, experiment.resumes, experiment.resumes or experiment.starts_from
    clock = Clock()
    last_evaluation: Line = {}
    if resumes and session.folder:
        clock, last_evaluation = resumed_position(resumes, session.folder, options.custom)
    clock.max_env_step, clock.max_train_iter = run.max_env_step, run.max_train_iter
    collects_here = experiment.policy.data_plan().collection is not None and not options.in_parallel
    return OpenRequest(
        run.seed,
        clock,
        training=Share() if collects_here else None,
        other_envs="layout" if options.in_parallel else "evaluation",
        weights_spec=stored_spec(weights) if weights else None,
        is_warm_start=experiment.starts_from is not None,
        is_a_trial=options.is_a_trial,
        dynamic_seed=options.dynamic_seed,
        last_evaluation=last_evaluation,
    )


def _build_policy(
    experiment: Experiment, opened: OpenTask, clock: Clock, custom: CustomModule | None, session: Session
) -> BasePolicy:
    cfg = experiment.policy
    policy_class = policy_class_for(cfg, opened.spec, custom, experiment.task.built_in_env)
    policy = new_policy(policy_class, cfg, opened.spec, custom, experiment.run.seed, clock)
    constrain(policy, experiment.task.limits)
    policy.compiler.skips_watching = not (custom or cfg.compile)
    policy.threads = session.stack.enter_context(torch_threads(cfg.num_threads, policy.is_heavy))
    opened.announce(policy, session.folder.path if session.folder else Path(experiment.run.exp_name))
    diagnose(experiment, policy)
    return policy


def _build_learner(
    experiment: Experiment,
    opened: OpenTask,
    policy: BasePolicy,
    custom: CustomModule | None,
    session: Session,
    time: TimeSpan,
) -> tuple[Learner, Histories, TrainingSample]:
    """A learner that stands where the run begins: at nothing, at its last checkpoint, or at another run's weights."""
    starts_from, teacher = experiment.starts_from, None
    if experiment.resumes and session.folder:
        learner, histories = resumed_learner(experiment.resumes, session.folder, policy, opened, session.interrupts)
    else:
        teacher = warm_start(policy, starts_from, custom) if starts_from else None
        if experiment.policy.learn.learner.hook.handover_steps and not teacher:
            notify("handover_steps changes nothing, since this run does not start from another algorithm's weights.")
        learner = Learner(policy, opened.batch_source(policy), session.interrupts)
        histories = Histories(History(began_trained=starts_from is not None and starts_from.is_trained))
    sample = TrainingSample(histories.latest.rewards, learner.source)
    if teacher:
        hand_over(teacher, learner, opened, experiment.task, sample, time.deadline, session.console)
    if policy.plan.epochs:
        steps = math.ceil(policy.plan.epochs * learner.source.samples / policy.plan.batch_size)
        policy.clock.max_train_iter = min(steps, policy.clock.max_train_iter or steps)
    return learner, histories, sample


def _identity(experiment: Experiment, opened: OpenTask, policy: BasePolicy, options: TrainOptions) -> RunIdentity:
    user_code = options.user_code(experiment.policy.type)
    custom = options.custom
    return RunIdentity(
        config=plain(experiment.resolved()),
        spec=policy.spec.to_plain(),
        env=experiment.task.identity().model_copy(update={"wrappers": list(opened.wrappers)}),
        call=CallRecord(parallel=options.in_parallel, dynamic_seed=bool(options.dynamic_seed), user_code=user_code),
        custom_model=type(custom.module).__name__ if custom else False,
        custom_argument=custom.argument if custom else None,
        eval_seeds=list(opened.eval_seeds),
    )


def _start_writing(
    folder: RunFolder, identity: RunIdentity, experiment: Experiment, session: Session, trackers: Trackers
) -> MetricsLog:
    """Open the run's files. The result of an earlier end of this run is out of date from here on."""
    resumes = experiment.resumes
    position = (resumes.clock.env_step, resumes.clock.train_iter) if resumes else None
    metrics = session.stack.enter_context(closing(MetricsLog(folder.path, identity.config, position)))
    trackers.start(folder.path, identity.config, resumes=resumes is not None)
    metrics.listeners.append(trackers.log)
    folder.write_config(identity.config)
    for name in "result.json", *experiment.task.result_files:
        withdraw(folder.path / name)
    session.console.log_to(folder.log / "run.log")
    return metrics


def _save_after_failure(
    error: BaseException, checkpointer: Checkpointer, env_stack: ExitStack, session: Session
) -> None:
    """Keep the last good state. Nothing here may hide `error`."""
    session.console.record("".join(traceback.format_exception(error)).rstrip(), logging.ERROR)
    session.what_is_saved = "The previous checkpoint is kept"
    with suppress(KeyboardInterrupt), session.interrupts.held:
        # Weights on the edge of diverging are no state to resume from, and a forced stop may have torn them.
        if not (isinstance(error, DivergenceError) or session.interrupts.forced):
            try:
                checkpointer.save(final=True)
                session.what_is_saved = "The run is saved"
            except Exception as failure:
                notify(f"The last state could not be saved: {failure}")
        env_stack.close()
