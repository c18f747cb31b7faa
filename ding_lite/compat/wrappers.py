"""The wrappers that DI-engine's envs put around their simulators. Each keeps the convention of what it wraps."""

from collections import deque
from typing import Any

import numpy as np
from gymnasium import spaces

_UNSCALED_STEPS = 30  # of each episode, while its statistics are too young to use


def is_obs_and_info(result: Any) -> bool:
    return isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)


class _Wrapper:
    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):  # asked of a copy that is not filled in yet
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        return (self._begin(result[0]), result[1]) if is_obs_and_info(result) else self._begin(result)

    def step(self, action: Any) -> tuple[Any, ...]:
        obs, reward, *rest = self.env.step(action)
        return *self._change(obs, reward, action), *rest

    def _begin(self, obs: Any) -> Any:
        raise NotImplementedError

    def _change(self, obs: Any, reward: Any, action: Any) -> tuple[Any, Any]:
        raise NotImplementedError


class FrameStackWrapper(_Wrapper):
    """The latest `n_frames` observations along a new first axis, oldest first."""

    def __init__(self, env: Any, n_frames: int = 4) -> None:
        super().__init__(env)
        self._frames: deque[np.ndarray] = deque(maxlen=n_frames)
        self.n_frames, one = n_frames, env.observation_space
        self.observation_space = spaces.Box(
            np.stack([one.low] * n_frames), np.stack([one.high] * n_frames), None, one.dtype
        )

    def _begin(self, obs: Any) -> Any:
        self._frames.extend([np.array(obs)] * self.n_frames)
        return np.stack(self._frames)

    def _change(self, obs: Any, reward: Any, action: Any) -> tuple[Any, Any]:
        self._frames.append(np.array(obs))
        return np.stack(self._frames), reward


class _Episode:
    """The mean and deviation of an episode's values so far, by Welford's method."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self._squares: Any = 0.0

    def add(self, value: Any) -> None:
        self.count, before = self.count + 1, np.asarray(value, np.float64) - self.mean
        self.mean = self.mean + before / self.count
        self._squares = self._squares + before * (value - self.mean)

    @property
    def deviation(self) -> Any:
        return np.sqrt(self._squares / self.count + 1e-8)


class ObsNormWrapper(_Wrapper):
    """After an episode's first 30 steps, standardises by that episode's statistics, within ±3.

    `policy.obs_norm` does better: it has the whole run's statistics, and they are saved with the policy.
    """

    def _begin(self, obs: Any) -> Any:
        self._seen = _Episode()
        return obs

    def _change(self, obs: Any, reward: Any, action: Any) -> tuple[Any, Any]:
        seen = self._seen
        seen.add(obs)
        return ((obs - seen.mean) / seen.deviation).clip(-3, 3) if seen.count > _UNSCALED_STEPS else obs, reward


class RewardNormWrapper(_Wrapper):
    """After an episode's first 30 steps, divides by the deviation of its discounted sum. See `policy.reward_norm`."""

    def __init__(self, env: Any, reward_discount: float) -> None:
        super().__init__(env)
        self._discount = reward_discount

    def step(self, action: Any) -> tuple[Any, ...]:
        obs, reward, *endings, info = super().step(action)
        return obs, reward, *endings, {"eval_episode_return": self._score, **info} if any(endings) else info

    def _begin(self, obs: Any) -> Any:
        self._seen, self._discounted, self._score = _Episode(), 0.0, 0.0
        return obs

    def _change(self, obs: Any, reward: Any, action: Any) -> tuple[Any, Any]:
        reward = np.asarray(reward, np.float64).item()
        self._discounted, self._score = self._discounted * self._discount + reward, self._score + reward
        self._seen.add(self._discounted)
        return obs, reward / float(self._seen.deviation) if self._seen.count > _UNSCALED_STEPS else reward


class ObsPlusPrevActRewWrapper(_Wrapper):
    """Adds the action and reward that led to each observation. An episode starts with -1 and 0."""

    observation_space = None  # -1 is in no action space

    def _begin(self, obs: Any) -> Any:
        return self._change(obs, 0.0, np.full(self.env.action_space.shape, -1))[0]

    def _change(self, obs: Any, reward: Any, action: Any) -> tuple[Any, Any]:
        previous = np.reshape(action, self.env.action_space.shape)
        return {"obs": obs, "prev_action": previous, "prev_reward_extrinsic": np.asarray(reward).item()}, reward
