"""The three env managers: in this process, in workers that step together, and in workers that do not wait."""

import time

from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.host import Host
from ding_lite.envs.manager.settings import ManagerConfig
from ding_lite.envs.manager.supervisor import Supervisor
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.resources import require_memory, usable_cores

_WORKER_BYTES = 20 * 10**6  # the least memory that a worker takes


class BaseEnvManager(EnvManager):
    """Runs the envs in this process: the fastest for cheap envs, and the one to debug with."""

    kind = "base"

    def _check_config(self) -> None:
        if self._config.timeouts:
            raise ConfigError(
                f"env.manager.{self._config.timeouts[0]} does not work with the base manager: an env in this process "
                "cannot be stopped. Use 'subprocess'."
            )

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
        return worker_count(self._config, self.env_num)


class AsyncSubprocessEnvManager(SubprocessEnvManager):
    """Runs the envs in workers, and does not wait for all of them.

    A step returns the rows of the workers that have finished; the rest come with later steps.
    """

    kind = "async_subprocess"

    def _awaited(self, supervisor: Supervisor) -> list[Host]:
        """Wait until `wait_num` envs have stepped, and up to `step_wait_timeout` for the rest. Returns their hosts."""
        in_flight = sum(map(len, self._in_flight.values()))
        wanted = min(self._config.wait_num or max(1, self.env_num // 2), in_flight)
        deadline = time.monotonic() + self._config.step_wait_timeout
        supervisor.pump(0)
        while True:
            finished = [host for host in self._in_flight if host.reply]
            rows = sum(len(self._in_flight[host]) for host in finished)
            seconds_left = deadline - time.monotonic()
            if rows == in_flight or (rows >= wanted and seconds_left <= 0):
                return finished
            if rows >= wanted:
                supervisor.pump(seconds_left)
            else:
                supervisor.pump()


KINDS: dict[str, type[EnvManager]] = {
    cls.kind: cls for cls in (BaseEnvManager, SubprocessEnvManager, AsyncSubprocessEnvManager)
}


def worker_count(config: ManagerConfig, env_num: int) -> int:
    """The number of worker processes that a subprocess manager starts for `env_num` envs."""
    return min(config.num_workers or usable_cores(), env_num)
