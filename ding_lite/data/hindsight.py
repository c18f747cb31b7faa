"""Hindsight relabelling (Andrychowicz et al. 2017): pretend that what an episode achieved later was its goal."""

from typing import Any

import numpy as np

from ding_lite.data.replay import ReplayBuffer, Transitions
from ding_lite.envs.errors import Breach, EnvError
from ding_lite.envs.manager import EnvManager
from ding_lite.envs.validator import numeric_array
from ding_lite.utils.errors import ConfigError

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


class Hindsight:
    """`judges` lends an env whose `compute_reward` and, if it has one, `compute_terminated` take batches of goals."""

    def __init__(self, judges: EnvManager, ratio: float, horizon: int) -> None:
        self._judges, self._ratio, self._horizon = judges, ratio, horizon
        fields = judges.spec.obs.fields
        if not (ACHIEVED in fields and DESIRED in fields and fields[ACHIEVED].shape == fields[DESIRED].shape):
            raise ConfigError(
                f"policy.other.replay_buffer.her needs a goal env, whose observations have {ACHIEVED!r} and "
                f"{DESIRED!r} of one shape. This env has {judges.spec.obs}."
            )
        goals = judges.ready_arrays([0, 0, 0])
        try:
            self._ask("compute_reward", goals[ACHIEVED], goals[DESIRED])
        except EnvError as error:
            need = "the env's compute_reward(achieved_goal, desired_goal, info) to take batches"
            raise ConfigError(f"policy.other.replay_buffer.her needs {need}. {error}") from None
        try:
            self._ask("compute_terminated", goals[ACHIEVED], goals[DESIRED])
            self._judges_endings = True
        except EnvError as error:
            if not any(absent in str(error).partition("\n")[0] for absent in ("AttributeError", "NotImplementedError")):
                raise
            self._judges_endings = False

    def relabel(
        self, read: Transitions, buffer: ReplayBuffer, slots: np.ndarray, gamma: float, rng: np.random.Generator
    ) -> None:
        """Change a share of one-step transitions in place, each to a goal achieved at that step or a later one."""
        rows = np.flatnonzero(rng.random(len(slots)) < self._ratio)
        if not len(rows):
            return
        future = buffer.walk(slots[rows], self._horizon - 1)
        chosen = future[np.arange(len(rows)), rng.integers((future >= 0).sum(1))]
        goal, achieved = buffer.observations(buffer.later[chosen])[ACHIEVED], read.next_obs[ACHIEVED][rows]
        read.obs[DESIRED][rows] = read.next_obs[DESIRED][rows] = goal
        read.reward[rows] = self._ask("compute_reward", achieved, goal)
        if self._judges_endings:
            read.discount[rows] = gamma * (self._ask("compute_terminated", achieved, goal) == 0)

    def _ask(self, method: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        answer: Any = self._judges.call(method, achieved, desired, [{}] * len(achieved), env_id=[0])[0]
        try:
            values = numeric_array(answer, "its result")
            if method == "compute_terminated" and not values.ndim and not values:
                return np.zeros(len(achieved))  # an env that never terminates may just say False
            if values.size != len(achieved) or not np.isfinite(values).all():
                raise Breach(f"it must return one finite number for each of {len(achieved)} goals, not {values!r:.80}.")
        except Breach as breach:
            raise EnvError(f"env 0 ({self._judges.description.name}), {method}(): {breach}", 0) from None
        return values.reshape(-1)
