"""Hindsight relabelling (Andrychowicz et al. 2017): pretend that what an episode achieved later was its goal."""

from typing import Any

import numpy as np

from ding_lite.data.replay import ReplayBuffer, Transitions
from ding_lite.envs.contract.errors import ContractViolation, EnvError, MissingMethod
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.contract.validator import numeric_array
from ding_lite.envs.manager.base import EnvManager
from ding_lite.utils.errors import ConfigError

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def with_goals_pooled(obs: Arrays) -> Arrays:
    """For the normalisers. Relabelling makes goals of whatever is achieved, so the two must be on one scale."""
    goals = np.concatenate([obs[ACHIEVED], obs[DESIRED]])
    return obs | {ACHIEVED: goals, DESIRED: goals}


class Hindsight:
    """`envs` lends an env with `compute_reward`, which takes batches of goals, and perhaps `compute_terminated`."""

    def __init__(self, envs: EnvManager, ratio: float, horizon: int) -> None:
        self._envs, self._ratio, self._horizon = envs, ratio, horizon
        fields = envs.spec.obs.fields
        if not (ACHIEVED in fields and DESIRED in fields and fields[ACHIEVED].shape == fields[DESIRED].shape):
            raise ConfigError(
                f"policy.other.replay_buffer.her needs a goal env, whose observations have {ACHIEVED!r} and "
                f"{DESIRED!r} of one shape. This env has {envs.spec.obs}."
            )
        # One goal that is met among several that are not, in a number that no axis of a goal has.
        goals = envs.ready_arrays([0] * (max(fields[ACHIEVED].shape, default=1) + 2))
        achieved, desired = goals[ACHIEVED], np.concatenate([goals[ACHIEVED][:1], goals[DESIRED][1:]])
        try:
            self._ask("compute_reward", achieved, desired)
        except EnvError as error:
            need = "the env's compute_reward(achieved_goal, desired_goal, info) to take batches"
            raise ConfigError(f"policy.other.replay_buffer.her needs {need}. {error}") from None
        self._ends_in_batches = self._tells_endings = True
        try:
            self._ask("compute_terminated", achieved, desired)
        except EnvError:
            self._ends_in_batches = False
        try:
            self._ended(achieved, desired)
        except MissingMethod:
            self._tells_endings = False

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
        if self._tells_endings:
            # An ending that the real goal does not explain, such as a fall, is one whatever the goal.
            anyway = buffer.terminated[slots[rows]]
            if anyway.any():
                anyway[anyway] = ~self._ended(achieved[anyway], read.next_obs[DESIRED][rows[anyway]])
            read.discount[rows] = gamma * ~(anyway | self._ended(achieved, goal))
        read.obs[DESIRED][rows] = read.next_obs[DESIRED][rows] = goal
        read.reward[rows] = self._ask("compute_reward", achieved, goal)

    def _ended(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.asarray(self._ask("compute_terminated", achieved, desired, self._ends_in_batches) != 0)

    def _ask(self, method: str, achieved: np.ndarray, desired: np.ndarray, as_batch: bool = True) -> np.ndarray:
        answer: Any
        if as_batch:
            answer = self._envs.call(method, achieved, desired, [{}] * len(achieved), env_id=[0])[0]
        else:
            answer = self._envs.call_for_each(method, [(*pair, {}) for pair in zip(achieved, desired)])
        try:
            values = numeric_array(answer, "its result")
            if values.size != len(achieved) or not np.isfinite(values).all():
                raise ContractViolation(
                    f"it must return one finite number for each of {len(achieved)} goals, not {values!r:.80}."
                )
        except ContractViolation as violation:
            raise EnvError(f"env 0 ({self._envs.description.name}), {method}(): {violation}", 0) from None
        return values.reshape(-1)
