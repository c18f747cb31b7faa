"""`DingEnvWrapper`: a Gymnasium or gym env as a `BaseEnv`."""

import copy
import inspect
from collections.abc import Mapping
from importlib import import_module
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
_WRAPPERS: dict[str, Any] = dict(
    frame_stack=wrappers.FrameStackWrapper,
    obs_norm=wrappers.ObsNormWrapper,
    reward_norm=wrappers.RewardNormWrapper,
    obs_plus_prev_action_reward=wrappers.ObsPlusPrevActRewWrapper,
    eval_episode_return=lambda env: env,
)


class DingEnvWrapper(BaseEnv):
    """Wraps `env`, or else makes `cfg["env_id"]` with `cfg["arguments"]`. Its convention is seen from what it returns.

    `cfg` may also have `act_scale`, `rew_clip` (no reward below -10, though the score has them) and `env_wrapper`,
    a list of functions from env to env, or of `dict(type=, kwargs=)`.
    """

    def __init__(
        self,
        env: Any = None,
        cfg: Mapping[str, Any] | None = None,
        seed_api: bool = True,
        caller: str = "collector",
        is_gymnasium: bool = False,
    ) -> None:
        self._given, self._cfg, self._seed_api = env, EasyDict(copied(cfg or {})), seed_api
        self._rescales_actions = self._rescales_actions or bool(self._cfg.get("act_scale"))
        env = _made(self._cfg) if env is None else env
        for wrap in _wrappers_of(self._cfg.get("env_wrapper", "default")):
            env = wrap(env)
        self._env, self._dynamic, self._score = env, True, 0.0
        self._seed: int | None = None
        self.observation_space, self.action_space = getattr(env, "observation_space", None), env.action_space
        self.max_episode_steps = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        self.metadata = getattr(env, "metadata", {})
        self._kind = space_kind(env.action_space)

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        self._seed, self._dynamic = seed, dynamic_seed

    def reset(self) -> Any:
        env, seed, self._seed, self._score = self._env, self._seed, None if self._dynamic else self._seed, 0.0
        if seed is not None and "seed" in inspect.signature(getattr(env, "unwrapped", _core(env)).reset).parameters:
            result = env.reset(seed=seed)
        else:
            if seed is not None and self._seed_api and hasattr(env, "seed"):
                env.seed(seed)
            result = env.reset()
        obs, self._wrapped_reset_info = result if wrappers.is_obs_and_info(result) else (result, {})
        if not hasattr(self, METHOD) and (method := mask_method(env)):
            setattr(self, METHOD, method)
        return obs

    def step(self, action: Any) -> BaseEnvTimestep:
        if self._kind == "Discrete":
            action = np.asarray(action).item()
        elif self._kind == "Box" and self._cfg.get("act_scale"):
            action = affine_transform(action, min_val=self.action_space.low, max_val=self.action_space.high)
        obs, reward, *endings, info = self._env.step(action)
        reward = np.asarray(reward, np.float64).item()
        self._score += reward
        if done := any(endings):
            cut_off = {"TimeLimit.truncated": not endings[0]} if len(endings) == 2 else {}
            info = {"eval_episode_return": self._score, **info, **cut_off}
        reward = max(reward, _LOWEST_REWARD) if self._cfg.get("rew_clip") else reward
        return BaseEnvTimestep(obs, np.array([reward], np.float32), done, info)

    def render(self) -> Any:
        core = getattr(self._env, "unwrapped", self._env)
        if getattr(core, "render_mode", "") is None:  # not from the start: an env that may be drawn can be much slower
            core.render_mode = "rgb_array"
        return self._env.render()

    def close(self) -> None:
        if close := getattr(self._env, "close", None):
            close()

    def random_action(self) -> Any:
        action = self.action_space.sample()
        return np.array([action], np.int64) if self._kind == "Discrete" else action

    def clone(self, caller: str = "collector") -> "DingEnvWrapper":
        return DingEnvWrapper(copy.deepcopy(self._given), self._cfg, self._seed_api)

    @classmethod
    def check_config(cls, cfg: Any) -> None:
        if cfg.get("env_id") or cls is DingEnvWrapper:  # a subclass may make its own env
            _spec_of(cfg)


def _core(env: Any) -> Any:
    return _core(env.env) if type(env).__module__ == wrappers.__name__ else env


def _spec_of(cfg: Mapping[str, Any]) -> Any:
    if not cfg.get("env_id"):
        raise ConfigError("This env needs env.env_id, a Gymnasium id.")
    return gym_spec(cfg["env_id"])


def _made(cfg: Mapping[str, Any]) -> Any:
    spec = _spec_of(cfg)
    if isinstance(spec, OldGymSpec):  # with gym's own time limit, since no manager need be there to enforce one
        arguments = {"disable_env_checker": True, **cfg.get("arguments", {})}
        return import_module("gym").make(cfg["env_id"], **arguments)
    return GymFactory(cfg["env_id"], cfg.get("arguments", {}), spec)()


def _wrappers_of(given: Any) -> list[Any]:
    if given in ("default", "mujoco_default"):
        return []
    if isinstance(given, list | tuple) and all(callable(entry) or entry.get("type") in _WRAPPERS for entry in given):
        return [
            entry
            if callable(entry)
            else lambda env, entry=entry: _WRAPPERS[entry["type"]](env, **entry.get("kwargs", {}))
            for entry in given
        ]
    raise ConfigError(
        f"env_wrapper is {brief(given)}, but it must be 'default', 'mujoco_default', or a list of functions or of "
        f"dict(type=, kwargs=) with the types {', '.join(_WRAPPERS)}. For Atari, use env.type='atari'."
    )
