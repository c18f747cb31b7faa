"""A run's collectors, evaluator and further learners in other processes."""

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
from ding_lite.parallel.settings import ParallelConfig, Resources, plan_for
from ding_lite.parallel.supervisor import Role, RoleSupervisor
from ding_lite.parallel.wire import rollout_layout
from ding_lite.policy.base import BasePolicy
from ding_lite.process.pickling import pickled
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.registry import POLICY_REGISTRY
from ding_lite.worker.learner import Learner
from ding_lite.worker.placement import Placement, Workers
from ding_lite.worker.task import OpenRequest, Task

_FRAME_SLACK_BYTES = 1 << 26  # an oversized frame within this is counted and named; beyond it, its sender is cut off


class ParallelPlacement(Placement):
    """This process is the first learner, and keeps the run folder and the callbacks."""

    def __init__(self, task: Task, custom: CustomModule | None, stack: ExitStack, parallel: ParallelConfig) -> None:
        super().__init__(task, custom, stack)
        if task.lends_envs:
            raise ConfigError(
                "env.evaluator_env_num=0 needs the serial pipeline: here the evaluator has envs of its own."
            )
        self._parallel, self._plan = parallel, plan_for(parallel, task.cfg, task.env_num)

    def open(self, opening: OpenRequest) -> None:
        self._opening = opening
        self._task.open(replace(opening, envs="layout"), self._stack)

    def workers(self, policy: BasePolicy, learner: Learner) -> Workers:
        cfg, plan, task, stack = self._parallel, self._plan, self._task, self._stack
        on_gpu, gpus = policy.device != CPU, gpus_for_roles(cfg, policy.device, self._cfg.device)
        policy.data_lags, layout = True, partial(rollout_layout, task, policy)
        launcher = RayLauncher(cfg, stack) if cfg.launcher == "ray" else LocalLauncher(cfg.host)
        most_bytes = layout(1).widest_row * (plan.rows + task.env_num) + _FRAME_SLACK_BYTES
        supervisor, kit = RoleSupervisor(cfg, launcher, str(policy.spec), most_bytes, stack), self._kit(policy)

        def enlist(name: str, request: Resources, program: Callable[..., None], receive: Any, rank: int = 0) -> Role:
            """Each learner has a GPU of its own. The other roles take turns, beginning after the learners'."""
            place = rank or cfg.learners + sum(bool(role.request.gpus) for role in supervisor.roles)
            placed = replace(kit, device=gpus[place % len(gpus)] if on_gpu and request.gpus else "cpu")
            supervisor.roles.append(Role(name, request, lambda turn: _packed(partial(program, placed, turn)), receive))
            return supervisor.roles[-1]

        collectors = RemoteCollectors(supervisor, policy, plan, layout, task.seats)
        for index, envs in enumerate(plan.envs):
            program = partial(roles.collecting, index, envs)
            collectors.roles.append(enlist(f"collector {index}", cfg.collector, program, collectors.receive))
        eval_runner = RemoteEvalRunner(supervisor, policy, task.most_scores)
        eval_runner.role = enlist("the evaluator", cfg.evaluator, roles.evaluating, eval_runner.receive)
        if cfg.learners == 1:
            supervisor.start()
            return Workers(collectors, learner, eval_runner)
        rendezvous, store = Rendezvous.arrange(cfg.learners, cfg.timeout, launcher.host, stack)
        request = cfg.learner.model_copy(update={"gpus": cfg.learner.gpus or float(on_gpu)})
        program = partial(roles.learning, rendezvous, on_cpu(policy.state_dict()), learner.source.state())
        ranks = range(1, cfg.learners)
        others = [enlist(f"learner {rank}", request, partial(program, rank), None, rank) for rank in ranks]
        for role in others:
            role.replaceable = False
        supervisor.start()
        first = FirstLearner(learner, supervisor, others, layout(task.env_num))
        rendezvous.join(policy, 0, stack, store)
        return Workers(collectors, first, eval_runner)

    def _kit(self, policy: BasePolicy) -> roles.RoleSetup:
        if custom := self._custom:
            _packed(custom, f"{custom.argument}=")
            custom = custom._replace(module=copy.deepcopy(custom.module).cpu())
        opening = replace(self._opening, known=policy.spec, is_new_run=False)
        return roles.RoleSetup(
            self._task.shipped(self._plan.env_workers), POLICY_REGISTRY.get(self._cfg.type), custom, opening
        )

    def __str__(self) -> str:
        cfg, collectors = self._parallel, len(self._plan.envs)
        where = "on Ray" if cfg.launcher == "ray" else "on this machine"
        learners = f" and {cfg.learners} learners" if cfg.learners > 1 else ""
        return f"{collectors} collector{'s' * (collectors > 1)}{learners} {where}"


def gpus_for_roles(cfg: ParallelConfig, device: torch.device, option: str | None) -> list[str]:
    """Their names, with the first learner's `device` first. `option` is `policy.device`, which may name just one."""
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
