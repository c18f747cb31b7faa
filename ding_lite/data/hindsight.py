"""Hindsight relabelling (Andrychowicz et al. 2017): pretend that what an episode achieved later was its goal."""

from typing import Any

import numpy as np

from ding_lite.data.replay import ReplayBuffer, Transitions
from ding_lite.envs.contract.errors import ContractViolation, EnvError, MissingMethod
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.contract.validator import numeric_array
from ding_lite.envs.manager.base import EnvManager
from ding_lite.rl_utils.returns import step_discounts
from ding_lite.utils.errors import ConfigError

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"


def with_goals_pooled(obs: Arrays) -> Arrays:
    """`obs` with both goal fields holding the achieved and the desired goals together, for the normalisers.

    Relabelling turns achieved goals into desired ones, so the two must be on one scale.
    """
    goals = np.concatenate([obs[ACHIEVED], obs[DESIRED]])
    return obs | {ACHIEVED: goals, DESIRED: goals}


class Hindsight:
    """Relabels the share `ratio` of sampled transitions, with goals achieved up to `horizon` steps later.

    The first of `envs` gives the new rewards by its `compute_reward`, and the new endings by any `compute_terminated`.
    """

    def __init__(self, envs: EnvManager, ratio: float, horizon: int) -> None:
        self._envs = envs
        self._ratio = ratio
        self._horizon = horizon
        fields = envs.spec.obs.fields
        if not (ACHIEVED in fields and DESIRED in fields and fields[ACHIEVED].shape == fields[DESIRED].shape):
            raise ConfigError(
                f"policy.other.replay_buffer.her needs a goal env, whose observations have {ACHIEVED!r} and "
                f"{DESIRED!r} of one shape. This env has {envs.spec.obs}."
            )
        # A trial batch in which the first goal is met. It is longer than any axis of a goal, so a mixed-up axis shows.
        trial_rows = max(fields[ACHIEVED].shape, default=1) + 2
        goals = envs.ready_arrays([0] * trial_rows)
        achieved = goals[ACHIEVED]
        desired = np.concatenate([achieved[:1], goals[DESIRED][1:]])
        try:
            self._call_env("compute_reward", achieved, desired)
        except EnvError as error:
            need = "the env's compute_reward(achieved_goal, desired_goal, info) to take batches"
            raise ConfigError(f"policy.other.replay_buffer.her needs {need}. {error}") from None
        self._terminated_takes_batches = self._has_compute_terminated = True
        try:
            self._call_env("compute_terminated", achieved, desired)
        except EnvError:
            self._terminated_takes_batches = False
        try:
            self._ended(achieved, desired)
        except MissingMethod:
            self._has_compute_terminated = False

    def relabel(
        self, batch: Transitions, buffer: ReplayBuffer, slots: np.ndarray, gamma: float, rng: np.random.Generator
    ) -> None:
        """Give a share of `batch`, the one-step transitions at `slots`, a goal achieved at that step or a later one.

        The goals, rewards and discounts are changed in place.
        """
        rows = np.flatnonzero(rng.random(len(slots)) < self._ratio)
        if not len(rows):
            return
        future = buffer.walk(slots[rows], self._horizon - 1)
        chosen = future[np.arange(len(rows)), rng.integers((future >= 0).sum(1))]
        goal = buffer.observations(buffer.later[chosen])[ACHIEVED]
        achieved = batch.next_obs[ACHIEVED][rows]
        if self._has_compute_terminated:
            # An ending that the real goal does not explain, such as a fall, is one whatever the goal.
            ends_anyway = buffer.terminated[slots[rows]]
            if ends_anyway.any():
                real_goal = batch.next_obs[DESIRED][rows[ends_anyway]]
                ends_anyway[ends_anyway] = ~self._ended(achieved[ends_anyway], real_goal)
            discounts = step_discounts(gamma, buffer.duration, slots[rows])
            batch.discount[rows] = discounts * ~(ends_anyway | self._ended(achieved, goal))
        batch.obs[DESIRED][rows] = batch.next_obs[DESIRED][rows] = goal
        batch.reward[rows] = self._call_env("compute_reward", achieved, goal)

    def _ended(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.asarray(self._call_env("compute_terminated", achieved, desired, self._terminated_takes_batches) != 0)

    def _call_env(self, method: str, achieved: np.ndarray, desired: np.ndarray, as_batch: bool = True) -> np.ndarray:
        """The env's `method(achieved_goal, desired_goal, info)`, checked to be one finite number for each row."""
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
