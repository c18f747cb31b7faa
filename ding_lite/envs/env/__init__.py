"""DI-engine's longer path to the env contract."""

from ding_lite.envs.contract.base_env import BaseEnv, BaseEnvTimestep

__all__ = ["BaseEnv", "BaseEnvTimestep"]
