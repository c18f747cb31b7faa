"""`DingEnvWrapper`: a Gymnasium or gym env as a `BaseEnv`."""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from easydict import EasyDict

from ding_lite.compat import wrappers
from ding_lite.compat.conversions import affine_transform
from ding_lite.config.nesting import copied
from ding_lite.envs.contract.base_env import BaseEnv, BaseEnvTimestep
from ding_lite.envs.contract.factories import GymFactory, OldGymSpec, gym_spec
from ding_lite.envs.contract.masks import METHOD, mask_method
from ding_lite.envs.contract.spaces import space_kind
from ding_lite.utils.errors import ConfigError, brief

_LOWEST_REWARD = -10.0
_WRAPPERS: dict[str, Callable[..., Any]] = dict(
    frame_stack=wrappers.FrameStackWrapper,
    obs_norm=wrappers.ObsNormWrapper,
    reward_norm=wrappers.RewardNormWrapper,
    obs_plus_prev_action_reward=wrappers.ObsPlusPrevActRewWrapper,
    eval_episode_return=lambda env: env,  # DingEnvWrapper reports the return itself
)


class DingEnvWrapper(BaseEnv):
    """A `BaseEnv` around `env`, or around a new env made from `cfg["env_id"]` and `cfg["arguments"]`.

    The env may follow Gymnasium's API or gym's older one. `cfg` may also hold:
    - `act_scale`: map continuous actions from [-1, 1] onto the env's bounds.
    - `rew_clip`: raise rewards below -10 to -10. `eval_episode_return` sums the unclipped rewards.
    - `env_wrapper`: a list of functions from env to env, or of `dict(type=, kwargs=)`.

    `caller` and `is_gymnasium` are accepted as in DI-engine, and have no effect.
    """

    def __init__(
        self,
        env: Any = None,
        cfg: Mapping[str, Any] | None = None,
        seed_api: bool = True,
        caller: str = "collector",
        is_gymnasium: bool = False,
    ) -> None:
        self._original_env = env
        self._cfg = EasyDict(copied(cfg or {}))
        self._seed_api = seed_api
        if self._cfg.get("act_scale"):
            self._rescales_actions = True
        if env is None:
            env = _make_env(self._cfg)
        for wrap in _wrapper_functions(self._cfg.get("env_wrapper", "default")):
            env = wrap(env)
        self._env = env
        self._seed: int | None = None
        self._dynamic_seed = True
        self._episode_return = 0.0
        self.observation_space = getattr(env, "observation_space", None)
        self.action_space = env.action_space
        self.max_episode_steps = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        self.metadata = getattr(env, "metadata", {})
        self._action_kind = space_kind(env.action_space)

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        """Seed the next episode, or without `dynamic_seed` start every episode from this same seed."""
        self._seed = seed
        self._dynamic_seed = dynamic_seed

    def reset(self) -> Any:
        seed = self._seed
        if self._dynamic_seed:
            self._seed = None
        self._episode_return = 0.0
        result = self._reset_inner_env(seed)
        obs, self._wrapped_reset_info = result if wrappers.is_obs_and_info(result) else (result, {})
        if not hasattr(self, METHOD):  # a subclass may give its own action masks
            get_mask = mask_method(self._env)
            if get_mask is not None:
                setattr(self, METHOD, get_mask)
        return obs

    def _reset_inner_env(self, seed: int | None) -> Any:
        """Pass `seed` to `reset` as Gymnasium does, or to the env's `seed` method as older gym does."""
        env = self._env
        if seed is None:
            return env.reset()
        simulator = getattr(env, "unwrapped", wrappers.without_wrappers(env))
        if "seed" in inspect.signature(simulator.reset).parameters:
            return env.reset(seed=seed)
        if self._seed_api and hasattr(env, "seed"):
            env.seed(seed)
        return env.reset()

    def step(self, action: Any) -> BaseEnvTimestep:
        if self._action_kind == "Discrete":
            action = np.asarray(action).item()
        elif self._action_kind == "Box" and self._cfg.get("act_scale"):
            action = affine_transform(action, min_val=self.action_space.low, max_val=self.action_space.high)
        obs, reward, *endings, info = self._env.step(action)  # [terminated, truncated], or older gym's [done]
        reward = np.asarray(reward, np.float64).item()
        self._episode_return += reward
        done = any(endings)
        if done:
            info = {"eval_episode_return": self._episode_return, **info}
            if len(endings) == 2:
                info["TimeLimit.truncated"] = not endings[0]
        if self._cfg.get("rew_clip"):
            reward = max(reward, _LOWEST_REWARD)
        return BaseEnvTimestep(obs, np.array([reward], np.float32), done, info)

    def render(self) -> Any:
        simulator = getattr(self._env, "unwrapped", self._env)
        # The mode is set only at the first call, because some envs step much more slowly with a render mode.
        if getattr(simulator, "render_mode", "") is None:
            simulator.render_mode = "rgb_array"
        return self._env.render()

    def close(self) -> None:
        if close := getattr(self._env, "close", None):
            close()

    def random_action(self) -> Any:
        action = self.action_space.sample()
        return np.array([action], np.int64) if self._action_kind == "Discrete" else action

    def clone(self, caller: str = "collector") -> "DingEnvWrapper":
        return DingEnvWrapper(copy.deepcopy(self._original_env), self._cfg, self._seed_api)

    @classmethod
    def check_config(cls, cfg: Any) -> None:
        if cfg.get("env_id") or cls is DingEnvWrapper:  # a subclass may make its own env
            _spec_of(cfg)


def _spec_of(cfg: Mapping[str, Any]) -> Any:
    if not cfg.get("env_id"):
        raise ConfigError("This env needs env.env_id, a Gymnasium id.")
    return gym_spec(cfg["env_id"])


def _make_env(cfg: Mapping[str, Any]) -> Any:
    spec = _spec_of(cfg)
    arguments = cfg.get("arguments", {})
    if isinstance(spec, OldGymSpec):
        import gym

        # `gym.make` adds the time limit, which nothing else enforces when this env is stepped without a manager.
        return gym.make(cfg["env_id"], **{"disable_env_checker": True, **arguments})
    return GymFactory(cfg["env_id"], arguments, spec)()


def _wrapper_functions(env_wrapper: object) -> list[Callable[[Any], Any]]:
    """The config's `env_wrapper` as functions from env to env, innermost first."""
    if env_wrapper in ("default", "mujoco_default"):
        return []
    if not isinstance(env_wrapper, list | tuple) or not all(map(_is_wrapper_entry, env_wrapper)):
        raise ConfigError(
            f"env_wrapper is {brief(env_wrapper)}, but it must be 'default', 'mujoco_default', or a list of functions "
            f"or of dict(type=, kwargs=) with the types {', '.join(_WRAPPERS)}. For Atari, use env.type='atari'."
        )
    functions = []
    for entry in env_wrapper:
        if callable(entry):
            functions.append(entry)
        else:
            functions.append(partial(_WRAPPERS[entry["type"]], **entry.get("kwargs", {})))
    return functions


def _is_wrapper_entry(entry: object) -> bool:
    return callable(entry) or (isinstance(entry, Mapping) and entry.get("type") in _WRAPPERS)
