"""The wrappers that DI-engine's envs put around their simulators.

Each wrapper keeps the API of the env inside it, which may be Gymnasium's or gym's older one.
"""

from collections import deque
from typing import Any

import numpy as np
from gymnasium import spaces

_UNSCALED_STEPS = 30  # at the start of each episode, while there are too few values for reliable statistics


def is_obs_and_info(result: object) -> bool:
    """Whether a result of `reset` is Gymnasium's `(obs, info)`, and not older gym's bare observation."""
    return isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)


def without_wrappers(env: Any) -> Any:
    """The env inside any wrappers of this module."""
    while isinstance(env, _Wrapper):
        env = env.env
    return env


class _Wrapper:
    """Lets a subclass change observations and rewards, and forwards every other attribute to the env."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):  # copy and pickle ask for these before `env` is set
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        if is_obs_and_info(result):
            obs, info = result
            return self._on_reset(obs), info
        return self._on_reset(result)

    def step(self, action: Any) -> tuple[Any, ...]:
        obs, reward, *rest = self.env.step(action)
        obs, reward = self._on_step(obs, reward, action)
        return obs, reward, *rest

    def _on_reset(self, obs: Any) -> Any:
        """Start an episode, and return its changed first observation."""
        raise NotImplementedError

    def _on_step(self, obs: Any, reward: Any, action: Any) -> tuple[Any, Any]:
        """Return a step's changed observation and reward."""
        raise NotImplementedError


class FrameStackWrapper(_Wrapper):
    """Stacks the latest `n_frames` observations along a new first axis, oldest first."""

    def __init__(self, env: Any, n_frames: int = 4) -> None:
        super().__init__(env)
        self._frames: deque[np.ndarray] = deque(maxlen=n_frames)
        self.n_frames = n_frames
        frame_space = env.observation_space
        low = np.stack([frame_space.low] * n_frames)
        high = np.stack([frame_space.high] * n_frames)
        self.observation_space = spaces.Box(low, high, dtype=frame_space.dtype)

    def _on_reset(self, obs: Any) -> Any:
        self._frames.extend([np.array(obs)] * self.n_frames)
        return np.stack(self._frames)

    def _on_step(self, obs: Any, reward: Any, action: Any) -> tuple[Any, Any]:
        self._frames.append(np.array(obs))
        return np.stack(self._frames), reward


class _RunningMoments:
    """The running mean and standard deviation of numbers or arrays, by Welford's method."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: float | np.ndarray = 0.0
        self._sum_of_squares: float | np.ndarray = 0.0

    def add(self, value: float | np.ndarray) -> None:
        self.count += 1
        from_old_mean = np.asarray(value, np.float64) - self.mean
        self.mean = self.mean + from_old_mean / self.count
        self._sum_of_squares = self._sum_of_squares + from_old_mean * (value - self.mean)

    @property
    def std(self) -> float | np.ndarray:
        return np.sqrt(self._sum_of_squares / self.count + 1e-8)


class ObsNormWrapper(_Wrapper):
    """After an episode's first 30 steps, standardises observations by that episode's statistics and clips them to ±3.

    Prefer `policy.obs_norm`, which uses the whole run's statistics and saves them with the policy.
    """

    def _on_reset(self, obs: Any) -> Any:
        self._moments = _RunningMoments()
        return obs

    def _on_step(self, obs: Any, reward: Any, action: Any) -> tuple[Any, Any]:
        moments = self._moments
        moments.add(obs)
        if moments.count > _UNSCALED_STEPS:
            obs = ((obs - moments.mean) / moments.std).clip(-3, 3)
        return obs, reward


class RewardNormWrapper(_Wrapper):
    """After an episode's first 30 steps, divides rewards by the standard deviation of their running discounted sum.

    `eval_episode_return` sums the unscaled rewards. Prefer `policy.reward_norm`, which uses the whole run's statistics.
    """

    def __init__(self, env: Any, reward_discount: float) -> None:
        super().__init__(env)
        self._discount = reward_discount

    def step(self, action: Any) -> tuple[Any, ...]:
        obs, reward, *endings, info = super().step(action)
        if any(endings):
            info = {"eval_episode_return": self._episode_return, **info}
        return obs, reward, *endings, info

    def _on_reset(self, obs: Any) -> Any:
        self._moments = _RunningMoments()
        self._discounted_sum = 0.0
        self._episode_return = 0.0
        return obs

    def _on_step(self, obs: Any, reward: Any, action: Any) -> tuple[Any, Any]:
        reward = np.asarray(reward, np.float64).item()
        self._episode_return += reward
        self._discounted_sum = self._discounted_sum * self._discount + reward
        self._moments.add(self._discounted_sum)
        if self._moments.count > _UNSCALED_STEPS:
            reward /= float(self._moments.std)
        return obs, reward


class ObsPlusPrevActRewWrapper(_Wrapper):
    """Makes each observation a dict that also holds the previous action and reward, which start as -1 and 0."""

    observation_space = None  # the action space does not contain the first `prev_action`, -1

    def _on_reset(self, obs: Any) -> Any:
        no_action = np.full(self.env.action_space.shape, -1)
        obs, _ = self._on_step(obs, 0.0, no_action)
        return obs

    def _on_step(self, obs: Any, reward: Any, action: Any) -> tuple[Any, Any]:
        prev_action = np.reshape(action, self.env.action_space.shape)
        return {"obs": obs, "prev_action": prev_action, "prev_reward_extrinsic": np.asarray(reward).item()}, reward
