"""The env contract, its validator, and the managers that step many envs at once. Nothing here loads torch."""

from typing import TYPE_CHECKING

from ding_lite.envs.contract.base_env import BaseEnv, BaseEnvTimestep
from ding_lite.envs.contract.errors import EnvError
from ding_lite.utils.lazy import lazy_names

if TYPE_CHECKING:
    from ding_lite.compat.ding_env import DingEnvWrapper
    from ding_lite.compat.wrappers import FrameStackWrapper, ObsNormWrapper, ObsPlusPrevActRewWrapper, RewardNormWrapper
    from ding_lite.envs.manager.auto import create_env_manager
    from ding_lite.envs.manager.checking import check_env
    from ding_lite.envs.manager.kinds import (
        AsyncSubprocessEnvManager,
        BaseEnvManager,
        SubprocessEnvManager,
    )
    from ding_lite.envs.manager.kinds import SubprocessEnvManager as SyncSubprocessEnvManager
    from ding_lite.run.env_section import get_vec_env_setting

__all__ = [
    "AsyncSubprocessEnvManager",
    "BaseEnv",
    "BaseEnvManager",
    "BaseEnvTimestep",
    "DingEnvWrapper",
    "EnvError",
    "FrameStackWrapper",
    "ObsNormWrapper",
    "ObsPlusPrevActRewWrapper",
    "RewardNormWrapper",
    "SubprocessEnvManager",
    "SyncSubprocessEnvManager",
    "check_env",
    "create_env_manager",
    "get_vec_env_setting",
]
__getattr__ = lazy_names(
    __name__,
    AsyncSubprocessEnvManager="ding_lite.envs.manager.kinds",
    BaseEnvManager="ding_lite.envs.manager.kinds",
    DingEnvWrapper="ding_lite.compat.ding_env",
    FrameStackWrapper="ding_lite.compat.wrappers",
    ObsNormWrapper="ding_lite.compat.wrappers",
    ObsPlusPrevActRewWrapper="ding_lite.compat.wrappers",
    RewardNormWrapper="ding_lite.compat.wrappers",
    SubprocessEnvManager="ding_lite.envs.manager.kinds",
    SyncSubprocessEnvManager="ding_lite.envs.manager.kinds:SubprocessEnvManager",
    check_env="ding_lite.envs.manager.checking",
    create_env_manager="ding_lite.envs.manager.auto",
    get_vec_env_setting="ding_lite.run.env_section",
)
