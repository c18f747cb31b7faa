"""One measurement for `env_speed`: `step_rate.py MANAGER WORKLOAD ENVS SECONDS` prints env steps per second.

It runs inside a peer's virtual environment, so it imports ding_lite only to measure a manager of ding_lite's.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Stepper = tuple[Callable[[np.ndarray], int], Callable[[], Any]]
"""A function that steps the envs and returns how many stepped, and one that closes them."""


class Idle(gymnasium.Env):
    """Does no work, in episodes of 200 steps. With `naps`, one step in 50 sleeps for 20 ms."""

    def __init__(self, space: spaces.Space, info: dict[str, float], naps: bool = False) -> None:
        self.observation_space = space
        self.action_space = spaces.Discrete(2)
        self._obs = space.sample()
        self._info = info
        self._naps = naps
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self._obs, dict(self._info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        if self._naps and self.np_random.random() < 0.02:
            time.sleep(0.02)
        return self._obs, 1.0, self._steps == 200, False, dict(self._info)


def make(workload: str) -> gymnasium.Env:
    state = spaces.Box(-1, 1, (4, 256), np.float32)
    if workload == "cartpole":
        return gymnasium.make("CartPole-v1")
    if workload == "dict":
        return Idle(spaces.Dict(agent_state=state, global_state=state), {"profit": 0.5})
    if workload == "frames":
        return Idle(spaces.Box(0, 255, (4, 84, 84), np.uint8), {})
    if workload == "naps":
        return Idle(spaces.Box(-1, 1, (4,), np.float32), {}, naps=True)
    import ale_py

    gymnasium.register_envs(ale_py)
    frames = gymnasium.wrappers.AtariPreprocessing(gymnasium.make("ALE/Pong-v5", frameskip=1), frame_skip=4)
    return gymnasium.wrappers.FrameStackObservation(frames, 4)


def ding_lite(workload: str, envs: int, kind: str = "subprocess") -> Stepper:
    from ding_lite.envs import create_env_manager

    options = dict(type=kind, num_workers=8 if workload == "naps" else None)
    manager = create_env_manager(options, [partial(make, workload)] * envs)
    manager.seed(0)
    manager.launch()
    ready = envs

    def step(actions: np.ndarray) -> int:
        nonlocal ready
        batch = manager.step_batch(actions[:ready])
        ready = len(batch.env_id)
        assert batch.obs is not None and batch.info  # infos are unpickled on demand; the peers always pay for that
        return ready

    return step, manager.close


def whole_batches(manager: Any, envs: int) -> Stepper:
    """The stepper of a manager that steps all its envs at each call, and resets them itself."""
    manager.reset()

    def step(actions: np.ndarray) -> int:
        manager.step(actions)
        return envs

    return step, manager.close


def gymnasium_async(workload: str, envs: int) -> Stepper:
    return whole_batches(gymnasium.vector.AsyncVectorEnv([partial(make, workload)] * envs), envs)


def gymnasium_sync(workload: str, envs: int) -> Stepper:
    return whole_batches(gymnasium.vector.SyncVectorEnv([partial(make, workload)] * envs), envs)


def sb3(workload: str, envs: int) -> Stepper:
    from stable_baselines3.common.vec_env import SubprocVecEnv

    return whole_batches(SubprocVecEnv([partial(make, workload)] * envs, start_method="fork"), envs)


def envpool(workload: str, envs: int) -> Stepper:
    import envpool

    return whole_batches(envpool.make_gymnasium("Pong-v5", num_envs=envs, repeat_action_probability=0.25), envs)


def tianshou(workload: str, envs: int) -> Stepper:
    from tianshou.env import ShmemVectorEnv

    manager = ShmemVectorEnv([partial(make, workload)] * envs)
    manager.reset()

    def step(actions: np.ndarray) -> int:
        _, _, terminated, truncated, _ = manager.step(actions)
        ended = np.flatnonzero(terminated | truncated)
        if len(ended):
            manager.reset(ended)
        return envs

    return step, manager.close


def di_engine(workload: str, envs: int) -> Stepper:
    from ding.envs import BaseEnvTimestep, SyncSubprocessEnvManager

    class Wrapped:
        def __init__(self) -> None:
            self._env = make(workload)
            self.observation_space, self.action_space = self._env.observation_space, self._env.action_space
            self.reward_space = spaces.Box(-1, 1, (1,))
            self.close = self._env.close

        def reset(self) -> Any:
            return self._env.reset()[0]

        def step(self, action: Any) -> Any:
            obs, reward, terminated, truncated, info = self._env.step(action)
            return BaseEnvTimestep(obs, reward, terminated or truncated, info)

    manager = SyncSubprocessEnvManager([Wrapped] * envs, SyncSubprocessEnvManager.default_config())
    manager.launch()
    return lambda actions: len(manager.step({i: actions[i] for i in manager.ready_obs})), manager.close


MANAGERS: dict[str, Callable[[str, int], Stepper]] = {
    "ding_lite": ding_lite,
    "ding_lite async": partial(ding_lite, kind="async_subprocess"),
    "ding_lite base": partial(ding_lite, kind="base"),
    "ding_lite auto": partial(ding_lite, kind="auto"),
    "Gymnasium": gymnasium_async,
    "Gymnasium sync": gymnasium_sync,
    "Stable-Baselines3": sb3,
    "Tianshou": tianshou,
    "DI-engine": di_engine,
    "EnvPool": envpool,
}


def steps_per_second(manager: str, workload: str, envs: int, seconds: float) -> float:
    step, close = MANAGERS[manager](workload, envs)
    actions = list(np.random.default_rng(0).integers(6 if workload == "pong" else 2, size=(1000, envs)))
    for duration in (seconds / 4, seconds):  # the first pass warms up
        steps = calls = 0
        started = time.perf_counter()
        while (elapsed := time.perf_counter() - started) < duration:
            steps += step(actions[calls % 1000])
            calls += 1
    with suppress(ConnectionError):  # DI-engine's close races with its workers' exit
        close()
    return steps / elapsed


if __name__ == "__main__":
    print(steps_per_second(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4])))
