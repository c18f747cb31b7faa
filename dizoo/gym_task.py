"""The base class of the ready-made envs that wrap a Gymnasium env."""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from ding_lite.config import ConfigError, Schema
from ding_lite.envs import BaseEnv, BaseEnvTimestep
from ding_lite.utils import how_to_install

_LOWEST_REWARD = -10.0


class GymTaskConfig(Schema):
    arguments: dict[str, Any] = {}
    """Keyword arguments for `gymnasium.make`."""
    rew_clip: bool = False
    """Raise rewards below -10 to -10 for learning. Scores sum the unclipped rewards."""


class GymTask(BaseEnv):
    """A Gymnasium env as a `BaseEnv`. A subclass sets the default `env_id`, and may add wrappers in `wrap`."""

    config_schema: ClassVar[Any] = GymTaskConfig
    env_id: ClassVar[str | None] = None
    extra: ClassVar[str] = "box2d"  # the extra to suggest if the env's package is missing

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        cfg = {**self.default_config(), **(cfg or {})}
        self.check_config(cfg)
        options = self.config_schema.within(cfg)
        env = gymnasium.make(cfg["env_id"], **{"disable_env_checker": True, **options.arguments})
        self.max_episode_steps = env.spec.max_episode_steps if env.spec else None
        self._env = self.wrap(env, options)
        self.observation_space = self._env.observation_space
        self.action_space = self._env.action_space
        self.metadata = self._env.metadata
        self._lowest_reward = _LOWEST_REWARD if options.rew_clip else -np.inf
        self._act_scale = cfg.get("act_scale")
        self.seed(None)

    def seed(self, seed: int | None, dynamic_seed: bool = True) -> None:
        """Seed the next episode, or without `dynamic_seed` start every episode from this same seed."""
        self._seed = seed
        self._dynamic_seed = dynamic_seed

    def reset(self) -> Any:
        seed = self._seed
        if self._dynamic_seed:
            self._seed = None
        self._episode_return = 0.0
        obs, _ = self._env.reset(seed=seed)
        return obs

    def step(self, action: Any) -> BaseEnvTimestep:
        space = self.action_space
        if isinstance(space, gymnasium.spaces.Discrete):
            action = np.asarray(action).item()
        elif isinstance(space, gymnasium.spaces.Box) and self._act_scale:
            action = np.clip(action, -1, 1) * ((space.high - space.low) / 2) + (space.high + space.low) / 2
        obs, reward, terminated, truncated, info = self._env.step(action)
        self._episode_return += float(reward)
        done = bool(terminated or truncated)
        if done:
            info = {"eval_episode_return": self._episode_return, **info, "TimeLimit.truncated": not terminated}
        return BaseEnvTimestep(obs, np.array([max(float(reward), self._lowest_reward)], np.float32), done, info)

    def render(self) -> Any:
        simulator = self._env.unwrapped
        # The mode is set only at the first call, because some envs step much more slowly with a render mode.
        if not simulator.render_mode:
            simulator.render_mode = "rgb_array"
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
        env_id = cfg.get("env_id")
        if not env_id:
            raise ConfigError("This env needs env.env_id, a Gymnasium id.")
        try:
            module, _, name = env_id.rpartition(":")
            if module:  # an id such as "package:Task-v0" names the module that registers it
                importlib.import_module(module)
            entry_point = gymnasium.spec(name).entry_point
            if isinstance(entry_point, str):
                pkgutil.resolve_name(entry_point)  # imports the simulator, which may not be installed
        except (ImportError, gymnasium.error.DependencyNotInstalled):
            advice = how_to_install(cls.extra)
            raise ConfigError(f"env.env_id is {env_id!r}, which needs a package that is missing. {advice}") from None
        except gymnasium.error.Error as error:
            raise ConfigError(f"env.env_id is {env_id!r}, which Gymnasium does not know. {error}") from None

    @staticmethod
    def wrap(env: gymnasium.Env[Any, Any], cfg: Any) -> gymnasium.Env[Any, Any]:
        """Return `env` inside any wrappers that the options in `cfg`, a `config_schema`, ask for."""
        return env


def discretise_actions(env: Any, count: int) -> gymnasium.Env[Any, Any]:
    """Make each element of a continuous action a choice of `count` evenly spaced values, the bounds included."""
    levels = np.linspace(env.action_space.low, env.action_space.high, count)
    elements = np.arange(levels.shape[1])
    space: gymnasium.Space[Any]
    if len(elements) > 1:
        space = gymnasium.spaces.MultiDiscrete([count] * len(elements))
    else:
        space = gymnasium.spaces.Discrete(count)
    return gymnasium.wrappers.TransformAction(env, lambda choice: levels[choice, elements], space)
