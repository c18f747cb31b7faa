"""Make the task harder as the policy improves.

The envs may run in worker processes, which never see a variable that the main process changes. So the callback calls a
method of each env, through `run.envs.call`. Evaluation keeps the full task throughout.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_lite import Callback, serial_pipeline
from ding_lite.worker import Run

LONGEST = 40


class Corridor(gymnasium.Env):
    """The only reward is for reaching the end. From 40 steps away, random actions almost never get there in time."""

    def __init__(self, distance: int = LONGEST) -> None:
        self.observation_space = spaces.Box(0.0, np.inf, (1,))  # the steps that remain
        self.action_space = spaces.Discrete(2)  # back, forward
        self._distance = distance

    def set_distance(self, distance: int) -> None:
        self._distance = distance

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._remaining = self._distance
        self._steps = 0
        return np.array([self._remaining], np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._remaining += -1 if action else 1
        self._steps += 1
        arrived = self._remaining == 0
        late = self._steps >= 2 * self._distance
        return np.array([self._remaining], np.float32), float(arrived), arrived, late, {"is_success": arrived}


class Curriculum(Callback):
    """Doubles the corridor's length whenever the policy reaches the end at over half of the best possible rate."""

    distance = 2

    def after_collect(self, run: Run, metrics: dict[str, float]) -> None:
        arrives_often = metrics["collect/reward_mean"] * self.distance > 0.5
        if arrives_often:
            self.distance = min(2 * self.distance, LONGEST)
        run.envs.call("set_distance", self.distance)
        run.log(distance=self.distance)


config = dict(
    exp_name="runs/curriculum",
    max_env_step=20_000,
    env=dict(type=Corridor, distance=Curriculum.distance, manager=dict(type="subprocess")),
    evaluation=dict(env=dict(distance=LONGEST)),
    policy=dict(type="ppo"),
)

if __name__ == "__main__":
    print(serial_pipeline(config, callbacks=[Curriculum()]).result)
