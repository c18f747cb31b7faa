"""Starts a parallel run's collectors, evaluator and further learners in other processes, and assigns their GPUs."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ding_lite.engine.devices import CPU, on_cpu
from ding_lite.model.custom import CustomModule
from ding_lite.parallel import roles
from ding_lite.parallel.launchers import LocalLauncher
from ding_lite.parallel.proxies import FirstLearner, RemoteCollectors, RemoteEvalRunner
from ding_lite.parallel.ray_launcher import RayLauncher
from ding_lite.parallel.rendezvous import Rendezvous
from ding_lite.parallel.roles import RoleSetup
from ding_lite.parallel.settings import ParallelConfig, Resources, plan_for
from ding_lite.parallel.supervisor import Role, RoleSupervisor
from ding_lite.parallel.wire import rollout_layout
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.settings import PolicyConfig
from ding_lite.process.pickling import pickled
from ding_lite.utils.errors import ConfigError
from ding_lite.worker.learner import Learner
from ding_lite.worker.run_logger import Workers
from ding_lite.worker.task import OpenRequest, OpenTask, Task

_FRAME_SLACK_BYTES = 1 << 26  # an oversized frame within this is counted and named; beyond it, its sender is cut off


class RemoteWorkers:
    """Starts a parallel run's other processes.

    The calling process is the first learner, and keeps the run folder and the callbacks.
    """

    def __init__(self, cfg: ParallelConfig, task: Task, policy_config: PolicyConfig) -> None:
        if task.lends_envs:
            raise ConfigError(
                "env.evaluator_env_num=0 needs the serial pipeline: here the evaluator has envs of its own."
            )
        self._cfg = cfg
        self._task = task
        self._plan = plan_for(cfg, policy_config, task.env_num)

    def start(
        self, opened: OpenTask, request: OpenRequest, learner: Learner, custom: CustomModule | None, stack: ExitStack
    ) -> Workers:
        """Start the other processes, and return the collector, learner and evaluator that the training loop calls.

        `opened` is the task as this process opened it, with `request`. Closing `stack` stops the other processes.
        """
        cfg, plan, policy, env_num = self._cfg, self._plan, learner.policy, self._task.env_num
        policy.data_lags = True
        on_gpu = policy.device != CPU
        gpus = gpus_for_roles(cfg, policy.device, policy.cfg.device)
        layout = partial(rollout_layout, opened, policy)
        launcher = RayLauncher(cfg, stack) if cfg.launcher == "ray" else LocalLauncher(cfg.host)
        most_bytes = layout(1).widest_row * (plan.rows + env_num) + _FRAME_SLACK_BYTES
        supervisor = RoleSupervisor(cfg, launcher, str(policy.spec), most_bytes, stack)
        setup = self._role_setup(request, policy, custom)

        def add_role(
            name: str, needs: Resources, program: Callable[..., None], setup: RoleSetup, receive: Any, rank: int = 0
        ) -> Role:
            """Register a role with the supervisor, choose its device, and return the role.

            Each learner has a GPU of its own. The other roles take the GPUs in turn, beginning after the learners'.
            """
            place = rank or cfg.learners + sum(bool(role.request.gpus) for role in supervisor.roles)
            placed = replace(setup, device=gpus[place % len(gpus)] if on_gpu and needs.gpus else "cpu")
            role = Role(name, needs, lambda generation: _packed(partial(program, placed, generation)), receive)
            supervisor.roles.append(role)
            return role

        collectors = RemoteCollectors(supervisor, policy, plan, layout, opened.seats)
        for index, envs in enumerate(plan.envs):
            program = partial(roles.collecting, index, envs)
            collectors.roles.append(add_role(f"collector {index}", cfg.collector, program, setup, collectors.receive))
        eval_runner = RemoteEvalRunner(supervisor, policy, opened.most_scores)
        for_evaluating = replace(setup, task=self._task.shipped(plan.evaluator_workers))
        eval_runner.role = add_role(
            "the evaluator", cfg.evaluator, roles.evaluating, for_evaluating, eval_runner.receive
        )
        if cfg.learners == 1:
            supervisor.start()
            return Workers(collectors, learner, eval_runner)
        rendezvous, store = Rendezvous.arrange(cfg.learners, cfg.timeout, launcher.host, stack)
        needs = cfg.learner.model_copy(update={"gpus": cfg.learner.gpus or float(on_gpu)})
        program = partial(roles.learning, rendezvous, on_cpu(policy.state_dict()), learner.state())
        others = []
        for rank in range(1, cfg.learners):
            others.append(add_role(f"learner {rank}", needs, partial(program, rank), setup, None, rank))
            others[-1].replaceable = False
        supervisor.start()
        first = FirstLearner(learner, supervisor, others, layout(env_num))
        rendezvous.join(policy, 0, stack, store)
        return Workers(collectors, first, eval_runner)

    def _role_setup(self, request: OpenRequest, policy: BasePolicy, custom: CustomModule | None) -> RoleSetup:
        if custom:
            _packed(custom, f"{custom.argument}=")  # so that the error names the argument
            custom = custom._replace(module=copy.deepcopy(custom.module).cpu())
        request = replace(request, weights_spec=policy.spec, is_warm_start=False)
        return RoleSetup(self._task.shipped(self._plan.env_workers), request, type(policy), policy.cfg, custom)

    def __str__(self) -> str:
        cfg, collectors = self._cfg, len(self._plan.envs)
        processes = "1 collector" if collectors == 1 else f"{collectors} collectors"
        if cfg.learners > 1:
            processes += f" and {cfg.learners} learners"
        return f"{processes} on Ray" if cfg.launcher == "ray" else f"{processes} on this machine"


def gpus_for_roles(cfg: ParallelConfig, device: torch.device, option: str | None) -> list[str]:
    """The names of the devices that roles may use, starting with the first learner's `device`.

    `option` is the value of `policy.device`, which may name a single GPU.
    """
    if device == CPU or cfg.launcher == "ray":  # which shows each role only its own
        return [device.type]
    count = torch.cuda.device_count() if device.type == "cuda" and ":" not in (option or "") else 1
    if cfg.learners > count:
        raise ConfigError(
            f"parallel.learners is {cfg.learners}, and each needs a GPU of its own, but "
            + (f"policy.device is {option!r}." if option not in (None, "auto", "cuda") else f"torch finds {count}.")
        )
    return [str(device), *(f"cuda:{(device.index + step) % count}" for step in range(1, count))]


def _packed(value: Any, what: str = "The env, its config or a reward function") -> bytes:
    return pickled(value, what, ", or run in the serial mode")
