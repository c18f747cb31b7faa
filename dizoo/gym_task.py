"""What the envs that stand for one of Gymnasium's share."""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from ding_lite.config import ConfigError, Schema
from ding_lite.envs import BaseEnv, BaseEnvTimestep

_LOWEST_REWARD = -10.0


class GymTaskConfig(Schema):
    arguments: dict[str, Any] = {}
    """Keyword arguments for `gymnasium.make`."""
    rew_clip: bool = False
    """Learn from no reward below -10. Scores are the env's own."""


class GymTask(BaseEnv):
    """A subclass gives the `env_id` that a config may leave out, and may change the env in `shaped`."""

    config_schema: ClassVar[Any] = GymTaskConfig
    env_id: ClassVar[str | None] = None
    extra: ClassVar[str] = "box2d"  # to install, if the env's package is missing

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        given = {**self.default_config(), **(cfg or {})}
        self.check_config(given)
        options = self.config_schema.within(given)
        made = gymnasium.make(given["env_id"], **{"disable_env_checker": True, **options.arguments})
        env = self._env = self.shaped(made, options)
        self.observation_space, self.action_space, self.metadata = env.observation_space, env.action_space, env.metadata
        self.max_episode_steps = made.spec and made.spec.max_episode_steps
        self._lowest_reward, self._rescales = _LOWEST_REWARD if options.rew_clip else -np.inf, given.get("act_scale")
        self.seed(None)

    def seed(self, seed: int | None, dynamic_seed: bool = True) -> None:
        self._seed, self._dynamic = seed, dynamic_seed

    def reset(self) -> Any:
        seed, self._seed, self._score = self._seed, None if self._dynamic else self._seed, 0.0
        return self._env.reset(seed=seed)[0]

    def step(self, action: Any) -> BaseEnvTimestep:
        space = self.action_space
        if isinstance(space, gymnasium.spaces.Discrete):
            action = np.asarray(action).item()
        elif isinstance(space, gymnasium.spaces.Box) and self._rescales:
            action = np.clip(action, -1, 1) * ((space.high - space.low) / 2) + (space.high + space.low) / 2
        obs, reward, terminated, truncated, info = self._env.step(action)
        self._score += float(reward)
        if done := bool(terminated or truncated):
            info = {"eval_episode_return": self._score, **info, "TimeLimit.truncated": not terminated}
        return BaseEnvTimestep(obs, np.array([max(float(reward), self._lowest_reward)], np.float32), done, info)

    def render(self) -> Any:
        core = self._env.unwrapped
        core.render_mode = core.render_mode or "rgb_array"  # not from the start, which can make steps much slower
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def random_action(self) -> Any:
        action = self.action_space.sample()
        return np.array([action], np.int64) if isinstance(self.action_space, gymnasium.spaces.Discrete) else action

    @classmethod
    def default_config(cls) -> dict[str, Any]:
        return {"env_id": cls.env_id}

    @classmethod
    def check_config(cls, cfg: Any) -> None:
        if not (env_id := cfg.get("env_id")):
            raise ConfigError("This env needs env.env_id, a Gymnasium id.")
        try:
            module, _, name = env_id.rpartition(":")
            importlib.import_module(module or "gymnasium")
            if isinstance(entry_point := gymnasium.spec(name).entry_point, str):
                pkgutil.resolve_name(entry_point)
        except (ImportError, gymnasium.error.DependencyNotInstalled):
            advice = f'In the ding_lite folder, run: pip install ".[{cls.extra}]"'
            raise ConfigError(f"env.env_id is {env_id!r}, which needs a package that is missing. {advice}") from None
        except gymnasium.error.Error as error:
            raise ConfigError(f"env.env_id is {env_id!r}, which Gymnasium does not know. {error}") from None

    @staticmethod
    def shaped(env: gymnasium.Env[Any, Any], cfg: Any) -> gymnasium.Env[Any, Any]:
        return env


def with_levels(env: Any, count: int) -> gymnasium.Env[Any, Any]:
    """Each element of a continuous action becomes a choice of `count` evenly spaced values, the bounds included."""
    levels = np.linspace(env.action_space.low, env.action_space.high, count)
    elements = np.arange(levels.shape[1])
    space = (
        gymnasium.spaces.MultiDiscrete([count] * len(elements))
        if len(elements) > 1
        else gymnasium.spaces.Discrete(count)
    )
    return gymnasium.wrappers.TransformAction(env, lambda choice: levels[choice, elements], space)
