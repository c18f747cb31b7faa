"""Public names of `ding_lite.envs` whose code lives in a higher layer. Only users import them from here."""

from ding_lite.compat.ding_env import DingEnvWrapper
from ding_lite.compat.translating import get_vec_env_setting
from ding_lite.compat.wrappers import FrameStackWrapper, ObsNormWrapper, ObsPlusPrevActRewWrapper, RewardNormWrapper
from ding_lite.envs.manager.kinds import SubprocessEnvManager

SyncSubprocessEnvManager = SubprocessEnvManager

__all__ = [
    "DingEnvWrapper",
    "FrameStackWrapper",
    "ObsNormWrapper",
    "ObsPlusPrevActRewWrapper",
    "RewardNormWrapper",
    "SyncSubprocessEnvManager",
    "get_vec_env_setting",
]
