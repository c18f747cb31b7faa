"""Gymnasium's MuJoCo tasks, with DI-engine's options (extra `mujoco`)."""

from typing import Any

import gymnasium
import numpy as np
from pydantic import Field

from dizoo.gym_task import GymTask, GymTaskConfig, with_levels

_HUMANOID = [45] * 10 + [175] * 6 + [253] * 6 + [270] * 6
_DROPPED = {  # where the older observations had entries that were always zero
    "Ant": [27] * 6,
    "Humanoid": _HUMANOID,
    "HumanoidStandup": _HUMANOID,
    "InvertedDoublePendulum": [9] * 2,
    "Reacher": [10],
}


class MujocoConfig(GymTaskConfig):
    v3_layout: bool = False
    """Put back the zeros that v5 drops from observations. An `env_id` that ends in v2 or v3 means v5 with this."""
    delay_reward_step: int = Field(default=0, ge=0)
    """Hold the rewards back, and pay their sum this often and at the end."""
    action_bins_per_branch: int | None = Field(default=None, ge=2)
    """Make each element of the action a choice of this many evenly spaced values."""


class MujocoEnv(GymTask):
    config_schema = MujocoConfig
    extra = "mujoco"

    @staticmethod
    def shaped(env: gymnasium.Env[Any, Any], cfg: MujocoConfig) -> gymnasium.Env[Any, Any]:
        if cfg.v3_layout and env.spec and (places := _DROPPED.get(env.spec.name)):
            size = gymnasium.spaces.flatdim(env.observation_space) + len(places)
            space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)
            env = gymnasium.wrappers.TransformObservation(env, lambda obs: np.insert(obs, places, 0), space)
        env = _Delayed(env, cfg.delay_reward_step) if cfg.delay_reward_step > 1 else env
        return with_levels(env, cfg.action_bins_per_branch) if cfg.action_bins_per_branch else env


class _Delayed(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], steps: int) -> None:
        super().__init__(env)
        self._steps, self._held = steps, list[float]()

    def reset(self, **options: Any) -> Any:
        self._held = []
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._held.append(float(reward))
        if len(self._held) < self._steps and not (terminated or truncated):
            return obs, 0.0, terminated, truncated, info
        paid, self._held = sum(self._held), []
        return obs, paid, terminated, truncated, info
