"""`parallel_pipeline`: the serial run, with its collectors, evaluator and further learners in other processes."""

import copy
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from ding_lite.compat.calls import with_input_cfg
from ding_lite.config.reading import ConfigSource
from ding_lite.engine.threads import torch_threads
from ding_lite.experiment.checkpoint import read_arrays
from ding_lite.parallel import roles
from ding_lite.parallel.launchers import LocalLauncher
from ding_lite.parallel.proxies import FirstLearner, RemoteCollectors, RemoteEvalRunner
from ding_lite.parallel.ray_launcher import RayLauncher
from ding_lite.parallel.rendezvous import Rendezvous
from ding_lite.parallel.settings import Request, plan_for
from ding_lite.parallel.supervisor import Role, RoleSupervisor
from ding_lite.parallel.wire import rollout_layout
from ding_lite.policy.base import Policy
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.process.pickling import pickled
from ding_lite.rl_utils.schedules import Clock
from ding_lite.run.env_section import EnvSetting
from ding_lite.run.env_task import EnvTask, Share, task_for
from ding_lite.run.experiment import Experiment, compile_experiment
from ding_lite.run.resuming import Resume
from ding_lite.run.training import Training, from_python
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.registry import POLICY_REGISTRY
from ding_lite.worker.callbacks import Callback
from ding_lite.worker.collector import Collecting
from ding_lite.worker.evaluator import EvalRunner
from ding_lite.worker.learner import Learner
from ding_lite.worker.loop import LONGEST_COLLECTION

_FRAME_SLACK_BYTES = 1 << 26  # an oversized frame within this is counted and named; beyond it, its sender is cut off


@with_input_cfg
def parallel_pipeline(
    cfg: ConfigSource,
    seed: int | None = None,
    *,
    env_setting: EnvSetting | None = None,
    model: nn.Module | None = None,
    max_train_iter: int | None = None,
    max_env_step: int | None = None,
    dynamic_seed: bool = True,
    callbacks: Iterable[Callback] = (),
    resume: Resume = False,
) -> TrainedPolicy:
    """As `serial_pipeline`, but collecting, learning and evaluating at the same time. See the config's `parallel`."""
    experiment = compile_experiment(
        cfg, env_setting, seed=seed, max_train_iter=max_train_iter, max_env_step=max_env_step
    )
    return from_python("parallel_pipeline", ParallelTraining, experiment, model, dynamic_seed, callbacks, resume)


class ParallelTraining(Training):
    """This process is the first learner, and keeps the run folder and the callbacks."""

    def _open(self, task: EnvTask, clock: Clock) -> None:
        experiment = self._experiment
        if experiment.is_offline:
            raise ConfigError(f"{experiment.policy.type} has nothing to collect, so run it in the serial mode.")
        self._plan = plan_for(experiment.run.parallel, experiment.policy, task.env_num, LONGEST_COLLECTION)
        task.open_evaluation(most=1)

    def _workers(self, task: EnvTask, policy: Policy) -> tuple[Collecting, Learner, EvalRunner]:
        cfg, plan, stack, feed = self._experiment.run.parallel, self._plan, self._envs, task.feed(policy)
        if cfg.launcher == "local" and policy.device.type == "cuda" and cfg.learners > torch.cuda.device_count():
            raise ConfigError(f"parallel.learners is {cfg.learners}, but there are {torch.cuda.device_count()} GPUs.")
        policy.data_lags = True
        launcher = RayLauncher(cfg, stack) if cfg.launcher == "ray" else LocalLauncher(cfg.host)
        widest = rollout_layout(policy, 1).widest_row * (plan.rows + task.env_num)
        supervisor = self._supervisor = RoleSupervisor(
            cfg, launcher, policy.layout_in_words, widest + _FRAME_SLACK_BYTES, stack
        )
        shipped = self._experiment.shipped(plan.env_workers)
        kit = _Kit(
            shipped,
            POLICY_REGISTRY.get(policy.cfg.type),
            self._model_for_others(),
            self._dynamic_seed,
            policy.clock,
            policy.spec,
        )

        def enlist(name: str, request: Request, program: Callable[..., None], receive: Any) -> Role:
            own = kit.on_gpu(bool(request.gpus))
            supervisor.members.append(Role(name, request, lambda turn: _packed(partial(program, own, turn)), receive))
            return supervisor.members[-1]

        collectors, eval_runner = (
            RemoteCollectors(supervisor, policy, plan, feed.warm_up),
            RemoteEvalRunner(supervisor, policy, task.most_scores),
        )
        for index, envs in enumerate(plan.envs):
            program = partial(_collector, index, envs)
            collectors.members.append(enlist(f"collector {index}", cfg.collector, program, collectors.receive))
        eval_runner.member = enlist("the evaluator", cfg.evaluator, _evaluator, eval_runner.receive)
        if cfg.learners == 1:
            supervisor.start()
            return collectors, Learner(policy, feed, self._interrupts), eval_runner
        rendezvous, store = Rendezvous.arrange(cfg.learners, cfg.timeout, launcher.host, stack)
        request = cfg.learner.model_copy(update={"gpus": cfg.learner.gpus or float(policy.device.type == "cuda")})
        program, others = partial(_learner, rendezvous, policy.state_dict(), self._saved_feed()), []
        for rank in range(1, cfg.learners):
            others.append(enlist(f"learner {rank}", request, partial(program, rank), None))
            others[-1].replaceable = False
        supervisor.start()
        learner = FirstLearner(policy, feed, self._interrupts)
        learner.lead(supervisor, others, task.env_num, rendezvous, store, stack)
        return collectors, learner, eval_runner

    def _model_for_others(self) -> nn.Module | None:
        _packed(self._model, "model=")
        return None if self._model is None else copy.deepcopy(self._model).cpu()

    def _saved_feed(self) -> dict[str, Any] | None:
        if not (self._checkpoint and self._folder and self._folder.buffer.exists()):
            return None
        with read_arrays(self._folder.buffer) as arrays:
            return dict(arrays)

    def _description(self, task: EnvTask) -> str:
        cfg, collectors = self._experiment.run.parallel, self._plan.collectors
        where = "on Ray" if cfg.launcher == "ray" else "on this machine"
        learners = f" and {cfg.learners} learners" if cfg.learners > 1 else ""
        return f"{collectors} collector{'s' * (collectors > 1)}{learners} {where}"


def _packed(value: Any, what: str = "The env, its config or a reward function") -> bytes:
    return pickled(value, what, ", or run in the serial mode")


@dataclass(frozen=True)
class _Kit:
    """What a role builds its own task and policy from."""

    experiment: Experiment
    policy_class: type[Policy]
    model: nn.Module | None
    dynamic_seed: bool
    clock: Clock
    spec: Any

    def on_gpu(self, wanted: bool) -> "_Kit":
        policy = self.experiment.policy
        own = policy.model_copy(update={"cuda": policy.cuda and wanted})
        return replace(self, experiment=replace(self.experiment, policy=own))

    def task(self, stack: ExitStack) -> EnvTask:
        POLICY_REGISTRY.register(self.experiment.policy.type, self.policy_class, force_overwrite=True)
        task = task_for(self.experiment, self.model, self.dynamic_seed, stack)
        task.follow(self.spec)
        return task

    def policy(self, task: EnvTask, stack: ExitStack, *stream: int) -> Policy:
        stack.enter_context(torch_threads(self.experiment.policy.num_threads))
        policy = task.policy(Clock(**asdict(self.clock)), stream)
        policy.data_lags = True
        return policy


def _collector(index: int, envs: slice, kit: _Kit, generation: int, link: roles.Link, stack: ExitStack) -> None:
    task = kit.task(stack)
    task.open_training(kit.clock.env_step, Share(envs, (index, generation)))
    policy = kit.policy(task, stack, index, generation, kit.clock.env_step)
    roles.collecting(link, policy, task.collector(policy), envs.stop - envs.start)


def _evaluator(kit: _Kit, generation: int, link: roles.Link, stack: ExitStack) -> None:
    task = kit.task(stack)
    task.open_evaluation()
    policy = kit.policy(task, stack)
    roles.evaluating(link, policy, task.evaluator(policy))


def _learner(
    rendezvous: Rendezvous,
    state: Any,
    saved: Any,
    rank: int,
    kit: _Kit,
    generation: int,
    link: roles.Link,
    stack: ExitStack,
) -> None:
    if kit.experiment.policy.cuda and torch.cuda.is_available():
        torch.cuda.set_device(rank % torch.cuda.device_count())  # under Ray, each sees only its own
    task = kit.task(stack)
    task.open_evaluation(most=1)
    policy = kit.policy(task, stack)
    policy.load_state_dict(state)
    feed = task.feed(policy)
    if saved:
        feed.restore(saved)
    roles.learning(link, policy, feed, rendezvous, rank, task.env_num, stack)
