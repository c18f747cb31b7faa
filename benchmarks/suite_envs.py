"""Registers Gymnasium ids for the third-party tasks of `defaults.py` that have none, for every library to use.

`Control/` is the DeepMind Control Suite, as EnvPool builds it. `MinAtar/` needs `pip install --no-deps minatar`.
"""

from typing import Any

import gymnasium
import numpy as np

_MINATAR_STEP_LIMIT = 2500


class Control(gymnasium.Env[Any, Any]):
    """One env of EnvPool's, with its observation's parts joined into a vector."""

    def __init__(self, task: str) -> None:
        self._task = task
        observation, _ = self.reset(seed=0)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, observation.shape)
        self.action_space = gymnasium.spaces.Box(-1, 1, self._pool.action_space.shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        import envpool

        if seed is not None:  # a pool takes its seed only when it is made
            self._pool = envpool.make_gymnasium(self._task, num_envs=1, seed=seed % 2**31)
        return _joined(self._pool.reset()[0]), {}

    def step(self, action: Any) -> Any:
        parts, reward, terminated, truncated, _ = self._pool.step(np.asarray(action, np.float64)[None])
        return _joined(parts), float(reward[0]), bool(terminated[0]), bool(truncated[0]), {}


def _joined(parts: dict[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([part.ravel() for part in parts.values()], dtype=np.float32)


def minatar_game(game: str) -> gymnasium.Env[Any, Any]:
    from minatar.gym import BaseEnv

    env: gymnasium.Env[Any, Any] = BaseEnv(game, use_minimal_action_set=True)
    return env


for task in "BallInCupCatch", "CartpoleSwingup", "FingerSpin", "ReacherEasy", "WalkerWalk":
    gymnasium.register(f"Control/{task}-v1", f"{__name__}:Control", kwargs=dict(task=f"{task}-v1"))
for name, game in dict(Asterix="asterix", Breakout="breakout", SpaceInvaders="space_invaders").items():
    gymnasium.register(
        f"MinAtar/{name}-v1", f"{__name__}:minatar_game", max_episode_steps=_MINATAR_STEP_LIMIT, kwargs=dict(game=game)
    )
gymnasium.register(
    "SlipperyCliff-v1",
    "gymnasium.envs.toy_text.cliffwalking:CliffWalkingEnv",
    max_episode_steps=200,  # Gymnasium's own id has no limit, and an untrained policy never ends an episode
    kwargs=dict(is_slippery=True),
)
