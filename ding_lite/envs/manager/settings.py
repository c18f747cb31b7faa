"""The options under `env.manager`."""

import math
from typing import Any, Literal

from pydantic import field_validator

from ding_lite.config.schema import Count, Natural, NonNegative, Positive, Processes, Schema

ManagerType = Literal["auto", "base", "subprocess", "async_subprocess", "gym_vector", "env_pool"]


class ManagerConfig(Schema):
    type: ManagerType = "auto"
    """Where the envs run. `auto` times one env and picks `base` (this process) or `subprocess`.
    `gym_vector` and `env_pool` make one batched env in this process."""
    num_workers: Processes | None = None
    """Worker processes. By default one for each usable core; never more than the envs."""
    context: Literal["spawn", "fork", "forkserver"] = "spawn"
    """How workers start. `spawn` is a fresh interpreter that does not run your script again."""
    shared_memory: bool = True
    """False sends observations through pipes. The results are the same."""
    copy_on_get: bool = True
    """False returns views of the observations, which the next step overwrites."""
    auto_reset: bool = True
    """False leaves a finished env waiting for `reset`. For direct use of a manager; pipelines need True."""
    step_timeout: Positive | None = None
    """Seconds allowed for one env's `step`."""
    reset_timeout: Positive | None = None
    """Seconds allowed for one env's `reset`."""
    connect_timeout: Positive | None = None
    """Seconds allowed for one env's constructor, its imports included."""
    on_error: Literal["raise", "restart"] = "raise"
    """`restart` rebuilds a failed env, or its worker, with a fresh seed."""
    max_restarts: Natural = 10
    """Restarts allowed over the manager's life. The next failure is raised."""
    wait_num: Count | None = None
    """`async_subprocess`: a step returns once this many envs are ready. By default half of them."""
    step_wait_timeout: NonNegative = 0.0
    """`async_subprocess`: seconds for which a step also waits for the other envs."""
    info_keys: list[str] | None = None
    """The `info` keys to deliver before an episode's last step. A pipeline logs their means as `info/<key>`.
    By default a manager delivers every key and a pipeline asks for none."""

    @field_validator("step_timeout", "reset_timeout", "connect_timeout", "wait_num", mode="before")
    @classmethod
    def _infinity_is_no_limit(cls, value: Any) -> Any:
        return None if value == math.inf else value

    @property
    def timeouts(self) -> list[str]:
        """The names of the timeouts that are set."""
        return [name for name in ("step_timeout", "reset_timeout", "connect_timeout") if getattr(self, name)]
