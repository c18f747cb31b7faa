"""The env contract, its validator, and the managers that step many envs at once. Nothing here loads torch."""

from typing import TYPE_CHECKING

from ding_lite.envs.base_env import BaseEnv, BaseEnvTimestep
from ding_lite.envs.errors import EnvError
from ding_lite.utils.lazy import lazy_names

if TYPE_CHECKING:
    from ding_lite.envs.checker import check_env
    from ding_lite.envs.managers import (
        AsyncSubprocessEnvManager,
        BaseEnvManager,
        SubprocessEnvManager,
        create_env_manager,
    )

__all__ = [
    "AsyncSubprocessEnvManager",
    "BaseEnv",
    "BaseEnvManager",
    "BaseEnvTimestep",
    "EnvError",
    "SubprocessEnvManager",
    "check_env",
    "create_env_manager",
]
__getattr__ = lazy_names(
    __name__,
    AsyncSubprocessEnvManager="ding_lite.envs.managers",
    BaseEnvManager="ding_lite.envs.managers",
    SubprocessEnvManager="ding_lite.envs.managers",
    check_env="ding_lite.envs.checker",
    create_env_manager="ding_lite.envs.managers",
)
