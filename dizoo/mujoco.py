"""Gymnasium's MuJoCo tasks, with DI-engine's options (extra `mujoco`)."""

from typing import Any

import gymnasium
import numpy as np
from pydantic import Field

from dizoo.gym_task import GymTask, GymTaskConfig, discretise_actions

# Observations of v2 and v3 had entries that were always zero. For each, this is the index in the v5 observation
# before which `np.insert` puts it back.
_HUMANOID_ZEROS = [45] * 10 + [175] * 6 + [253] * 6 + [270] * 6
_DROPPED_ZEROS = {
    "Ant": [27] * 6,
    "Humanoid": _HUMANOID_ZEROS,
    "HumanoidStandup": _HUMANOID_ZEROS,
    "InvertedDoublePendulum": [9] * 2,
    "Reacher": [10],
}


class MujocoConfig(GymTaskConfig):
    v3_layout: bool = False
    """Put back the zeros that v5 drops from observations. An `env_id` that ends in v2 or v3 means v5 with this."""
    delay_reward_step: int = Field(default=0, ge=0)
    """Withhold rewards, and pay their sum once in this many steps and at the end of an episode."""
    action_bins_per_branch: int | None = Field(default=None, ge=2)
    """Make each element of the action a choice of this many evenly spaced values."""


class MujocoEnv(GymTask):
    config_schema = MujocoConfig
    extra = "mujoco"

    @staticmethod
    def wrap(env: gymnasium.Env[Any, Any], cfg: MujocoConfig) -> gymnasium.Env[Any, Any]:
        if cfg.v3_layout and env.spec and env.spec.name in _DROPPED_ZEROS:
            indices = _DROPPED_ZEROS[env.spec.name]
            size = gymnasium.spaces.flatdim(env.observation_space) + len(indices)
            space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)
            env = gymnasium.wrappers.TransformObservation(env, lambda obs: np.insert(obs, indices, 0), space)
        if cfg.delay_reward_step > 1:
            env = _DelayedReward(env, cfg.delay_reward_step)
        if cfg.action_bins_per_branch:
            env = discretise_actions(env, cfg.action_bins_per_branch)
        return env


class _DelayedReward(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Pays the sum of the rewards once in `steps` steps and at the end of an episode, and 0 in between."""

    def __init__(self, env: gymnasium.Env[Any, Any], steps: int) -> None:
        super().__init__(env)
        self._steps = steps
        self._held: list[float] = []

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        self._held = []
        return self.env.reset(**options)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._held.append(float(reward))
        if len(self._held) < self._steps and not (terminated or truncated):
            return obs, 0.0, terminated, truncated, info
        paid = sum(self._held)
        self._held = []
        return obs, paid, terminated, truncated, info
