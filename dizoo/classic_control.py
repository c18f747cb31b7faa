"""Gymnasium's classic control tasks, under DI-engine's names."""

from typing import Any

import gymnasium

from dizoo.gym_task import GymTask, GymTaskConfig, discretise_actions


class CartPoleEnv(GymTask):
    """CartPole-v1 with episodes that end after 200 steps, as in CartPole-v0."""

    env_id = "CartPole-v1"

    @classmethod
    def default_config(cls) -> dict[str, Any]:
        return {"env_id": cls.env_id, "arguments": {"max_episode_steps": 200}}


class PendulumConfig(GymTaskConfig):
    continuous: bool = True
    """Whether the torque is continuous. False makes the action a choice of 11 evenly spaced torques."""


class PendulumEnv(GymTask):
    config_schema = PendulumConfig
    env_id = "Pendulum-v1"

    @staticmethod
    def wrap(env: gymnasium.Env[Any, Any], cfg: PendulumConfig) -> gymnasium.Env[Any, Any]:
        return env if cfg.continuous else discretise_actions(env, 11)


class AcrobotEnv(GymTask):
    env_id = "Acrobot-v1"


class MountainCarEnv(GymTask):
    env_id = "MountainCar-v0"
