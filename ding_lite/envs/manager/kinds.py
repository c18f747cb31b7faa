"""The kinds of env manager, and the choice between them."""

import logging
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ding_lite.config.schema import validate
from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.contract.layout import MASK
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.env_slice import EnvFactory, EnvSlice
from ding_lite.envs.manager.host import Host
from ding_lite.envs.manager.native import VectorSlice, are_alike, has_batched_version
from ding_lite.envs.manager.settings import ManagerConfig
from ding_lite.envs.manager.supervisor import Supervisor
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.resources import require_memory, usable_cores
from ding_lite.utils.seeding import shared_generators_preserved

_PROBE_SECONDS, _PROBE_STEPS, _PROBE_ROUNDS = 0.1, 200, 3
_WORKER_BYTES = 20 * 10**6  # the least that one takes
_WORKER_COST_SECONDS = 200e-6  # of a round trip to workers that had gone to sleep, with a margin


class BaseEnvManager(EnvManager):
    """Runs the envs in this process: the fastest for cheap envs, and the one to debug with."""

    kind = "base"

    def _check_config(self) -> None:
        _refuse(self._config.timeouts, "base", "an env in this process cannot be stopped")

    def _add_hosts(self, supervisor: Supervisor) -> None:
        supervisor.add_local_host(partial(EnvSlice, self._factories))


class SubprocessEnvManager(EnvManager):
    """Runs the envs in a few worker processes, which write observations to shared memory."""

    kind = "subprocess"

    def _add_hosts(self, supervisor: Supervisor) -> None:
        what = f"Starting {self._worker_count():,} workers"
        require_memory(self._worker_count() * _WORKER_BYTES, what, "Lower env.manager.num_workers.")
        supervisor.add_workers(self._factories, self._worker_count(), in_lockstep=self.kind == "subprocess")

    def _worker_count(self) -> int:
        return min(self._config.num_workers or usable_cores(), self.env_num)


class AsyncSubprocessEnvManager(SubprocessEnvManager):
    """A step returns the rows of the workers that have finished; the rest come with later steps."""

    kind = "async_subprocess"

    def _awaited(self, supervisor: Supervisor) -> list[Host]:
        in_flight = sum(map(len, self._in_flight.values()))
        wanted = min(self._config.wait_num or max(1, self.env_num // 2), in_flight)
        deadline = time.monotonic() + self._config.step_wait_timeout
        supervisor.pump(0)
        while True:
            finished = [host for host in self._in_flight if host.reply]
            rows, patience = sum(len(self._in_flight[host]) for host in finished), deadline - time.monotonic()
            if rows == in_flight or (rows >= wanted and patience <= 0):
                return finished
            supervisor.pump(patience) if rows >= wanted else supervisor.pump()


class GymVectorEnvManager(EnvManager):
    """Runs one natively batched Gymnasium env. Its reset steps come as rows with `valid=False`.

    An env that registers no batched version runs as under `BaseEnvManager`: Gymnasium's own loop over single envs
    would cast their values before the validator saw them.
    """

    kind = "gym_vector"

    def _check_config(self) -> None:
        options = self._config.timeouts + ["on_error"] * (self._config.on_error == "restart")
        options += ["auto_reset"] * (not self._config.auto_reset)
        _refuse(options, self.kind, "its envs are one object, which resets them itself")

    def _add_hosts(self, supervisor: Supervisor) -> None:
        is_pool = self.kind == "env_pool"
        self.resets_late = is_pool or has_batched_version(self._factories[0])
        if self.resets_late and not are_alike(self._factories):
            raise ConfigError(f"The {self.kind} manager makes one batched env, but these envs' configs differ.")
        slices = (
            partial(VectorSlice, self._factories, is_pool) if self.resets_late else partial(EnvSlice, self._factories)
        )
        supervisor.add_local_host(slices)


class PoolEnvManager(GymVectorEnvManager):
    """Runs EnvPool's C++ version of an env."""

    kind = "env_pool"


_KINDS = {
    cls.kind: cls
    for cls in (BaseEnvManager, SubprocessEnvManager, AsyncSubprocessEnvManager, GymVectorEnvManager, PoolEnvManager)
}


def create_env_manager(
    manager_cfg: Mapping[str, Any] | ManagerConfig | None, env_fn: Sequence[EnvFactory]
) -> EnvManager:
    """The manager that `manager_cfg["type"]` names. `print(manager)` tells what `auto` chose, and why."""
    config = validate(ManagerConfig, manager_cfg or {}, "env.manager", "an env manager")
    if config.type != "auto":
        return _KINDS[config.type](env_fn, config)
    kind, reason = _choose(SubprocessEnvManager(env_fn, config)._worker_count(), config, env_fn)
    manager = _KINDS[kind](env_fn, config)
    manager._reason = f" (auto: {reason})"
    logging.getLogger("ding_lite").debug("%s", manager)
    return manager


def _choose(workers: int, config: ManagerConfig, factories: Sequence[EnvFactory]) -> tuple[str, str]:
    if config.timeouts or config.on_error == "restart":
        return "subprocess", "a timeout or restart needs workers"
    if workers == 1:
        return "base", "one worker would gain nothing"
    if (seconds := _time_one_step(factories[0])) is None:
        return "base", "the env could not be timed"
    reason = f"a step takes {seconds * 1e6:,.0f} microseconds"
    if seconds * len(factories) * (1 - 1 / workers) < _WORKER_COST_SECONDS:
        return "base", reason
    try:
        with SubprocessEnvManager(factories[:1], config) as trial:
            trial.gives_hints = False
            trial.launch()
    except (ConfigError, EnvError):
        return "base", "the env works only in this process"
    return "subprocess", reason


def _time_one_step(factory: EnvFactory) -> float | None:
    """The mean cost of a throwaway env's step, resets included, in the quickest of a few rounds."""
    rng, means = np.random.default_rng(0), list[float]()
    with shared_generators_preserved(), BaseEnvManager([factory], dict(info_keys=[])) as probe:
        probe.mask_search, probe.gives_hints = "always", False
        probe.seed(0)
        probe.launch()
        is_team = probe.spec.action.is_one_members
        for _ in range(_PROBE_ROUNDS):
            try:
                costs = _time_steps(probe, rng)
            except EnvError:
                if is_team:  # it may only look like one; if it is at fault, the run itself will say so
                    return None
                raise
            means.append(float(np.mean(costs)))
            # A few slow steps may be the env's resets, which recur, or a pause of this process, which does not.
            if means[-1] < 2 * np.median(costs):
                break
    return min(means)


def _time_steps(probe: EnvManager, rng: np.random.Generator) -> list[float]:
    """The seconds that each step of a short round takes, after the first."""
    costs, obs, stop = list[float](), probe.ready_arrays(), time.perf_counter() + _PROBE_SECONDS
    while len(costs) < 3 or (len(costs) < _PROBE_STEPS and time.perf_counter() < stop):
        actions = probe.spec.action.sample(rng, 1, obs.get(MASK))
        start = time.perf_counter()
        obs = probe.step_batch(actions).flat_obs
        costs.append(time.perf_counter() - start)
    return costs[1:]


def _refuse(options: list[str], kind: str, why: str) -> None:
    if options:
        raise ConfigError(f"env.manager.{options[0]} does not work with the {kind} manager: {why}. Use 'subprocess'.")
