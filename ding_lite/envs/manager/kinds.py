"""The kinds of env manager."""

import time

from ding_lite.envs.contract.factories import BatchFactory, GymFactory, batched_version, pool_version
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.manager.host import Host
from ding_lite.envs.manager.supervisor import Supervisor
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.resources import require_memory, usable_cores

_WORKER_BYTES = 20 * 10**6  # the least that one takes


class BaseEnvManager(EnvManager):
    """Runs the envs in this process: the fastest for cheap envs, and the one to debug with."""

    kind = "base"

    def _check_config(self) -> None:
        _refuse(self._config.timeouts, "base", "an env in this process cannot be stopped")

    def _add_hosts(self, supervisor: Supervisor) -> None:
        supervisor.add_local_host(self._factories)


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


class GymVectorEnvManager(BaseEnvManager):
    """Runs the batched version that a Gymnasium id registers.

    An env that registers no batched version runs as under `BaseEnvManager`: Gymnasium's own loop over single envs
    would cast their values before the validator saw them.
    """

    kind = "gym_vector"

    def _check_config(self) -> None:
        options = self._config.timeouts + ["on_error"] * (self._config.on_error == "restart")
        options += ["auto_reset"] * (not self._config.auto_reset)
        _refuse(options, self.kind, "its envs are one object, which resets them itself")

    def _as_run(self, factories: list[EnvFactory]) -> list[EnvFactory]:
        versions = {id(factory): factory for factory in factories}
        versions = {key: self._batched(factory) for key, factory in versions.items()}
        is_batch = isinstance(versions[id(factories[0])], BatchFactory)
        if is_batch and len({getattr(factory, "env_id", None) for factory in factories}) > 1:
            raise ConfigError(f"The {self.kind} manager makes one batched env, but these envs' configs differ.")
        return [versions[id(factory)] for factory in factories]

    def _batched(self, factory: EnvFactory) -> EnvFactory:
        if isinstance(factory, GymFactory) and factory.spec.vector_entry_point:
            return batched_version(factory.spec, factory.arguments)
        return factory


class PoolEnvManager(GymVectorEnvManager):
    """Runs EnvPool's C++ version of an env."""

    kind = "env_pool"

    def _batched(self, factory: EnvFactory) -> EnvFactory:
        if isinstance(factory, BatchFactory) and factory.is_pool:
            return factory
        if not isinstance(factory, GymFactory):
            raise ConfigError(
                "env.manager.type='env_pool' needs an env.env_id that EnvPool knows, not an env of your own."
            )
        return pool_version(factory.env_id, factory.arguments)


KINDS = {
    cls.kind: cls
    for cls in (BaseEnvManager, SubprocessEnvManager, AsyncSubprocessEnvManager, GymVectorEnvManager, PoolEnvManager)
}


def _refuse(options: list[str], kind: str, why: str) -> None:
    if options:
        raise ConfigError(f"env.manager.{options[0]} does not work with the {kind} manager: {why}. Use 'subprocess'.")
