"""`Rollout`, the transitions that a collector hands to a learner, and helpers for dicts of arrays."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ding_lite.envs.contract.layout import Arrays
from ding_lite.rl_utils.returns import UNTIMED, discounted_sum, step_discounts

_DICTS = ("obs", "action", "next_obs")


@dataclass
class Rollout:
    """Transitions from many envs, one for each row. Each env's rows are in time order."""

    obs: Arrays
    action: Arrays  # in the policy's own encoding, with any extras from acting, such as the recurrent state
    reward: np.ndarray  # (rows,), or (rows, agents)
    terminated: np.ndarray
    next_obs: Arrays  # what the step led to, even where it ended the episode
    env_id: np.ndarray
    first: np.ndarray  # the row starts an episode, so it does not continue its env's previous row
    done: np.ndarray  # the episode ended here, truly or by a time limit
    duration: np.ndarray | None = None  # in the env's unit as collected, and in typical steps once it is stored
    cost: np.ndarray | None = None  # (rows, constraints)

    def __len__(self) -> int:
        return len(self.reward)

    def select(self, rows: np.ndarray) -> "Rollout":
        return Rollout(
            obs=take(self.obs, rows),
            action=take(self.action, rows),
            reward=self.reward[rows],
            terminated=self.terminated[rows],
            next_obs=take(self.next_obs, rows),
            env_id=self.env_id[rows],
            first=self.first[rows],
            done=self.done[rows],
            duration=None if self.duration is None else self.duration[rows],
            cost=None if self.cost is None else self.cost[rows],
        )

    def discounts(self, gamma: float) -> np.ndarray:
        """The discount of the value after each row: 0 after a true ending, and otherwise γ for each typical step."""
        return step_discounts(gamma, self.duration) * ~self.terminated

    def with_durations(self) -> "Rollout":
        """This rollout, with `UNTIMED` for each row if it has no durations."""
        return self if self.duration is not None else replace(self, duration=np.full(len(self), UNTIMED))

    def with_reward(self, reward: np.ndarray) -> "Rollout":
        return replace(self, reward=np.asarray(reward, np.float32).reshape(self.reward.shape))

    def columns(self) -> Arrays:
        """The rollout's arrays as one flat dict, with keys such as "reward" and "obs/price"."""
        flat: Arrays = {}
        for name, arrays in zip(_DICTS, (self.obs, self.action, self.next_obs)):
            flat |= {f"{name}/{key}": array for key, array in arrays.items()}
        flat |= dict(
            reward=self.reward, terminated=self.terminated, env_id=self.env_id, first=self.first, done=self.done
        )
        optional = dict(duration=self.duration, cost=self.cost)
        return flat | {name: array for name, array in optional.items() if array is not None}

    @classmethod
    def from_columns(cls, columns: Arrays) -> "Rollout":
        parts: dict[str, Any] = {name: {} for name in _DICTS}
        for name, array in columns.items():
            root, slash, key = name.partition("/")
            if slash:
                parts[root][key] = array
            else:
                parts[name] = array
        return cls(**parts)

    @classmethod
    def joined(cls, parts: list["Rollout"]) -> "Rollout":
        if len(parts) == 1:
            return parts[0]
        if any(part.duration is not None for part in parts):
            parts = [part.with_durations() for part in parts]
        return cls.from_columns(concatenate([part.columns() for part in parts]))

    def pieces(self, rows: int) -> Iterable["Rollout"]:
        """Split the rollout into consecutive parts of at most `rows` rows."""
        if len(self) <= rows:
            return [self]
        count = math.ceil(len(self) / rows)
        return map(self.select, np.array_split(np.arange(len(self)), count))

    def sequences(self, length: int) -> np.ndarray:
        """Cut the episodes into sequences of consecutive rows: (sequences, up to length), padded with -1."""
        if length == 1:
            return np.arange(len(self))[:, None]
        steps_before = discounted_sum(np.ones(len(self)), 1.0, self.predecessor) - 1
        columns = [np.flatnonzero(steps_before % length == 0)]
        following = np.append(self.successor, -1)  # so that padding is followed by padding
        while len(columns) < length and following[columns[-1]].max() >= 0:
            columns.append(following[columns[-1]])
        return np.stack(columns, 1)

    @property
    def is_latest(self) -> np.ndarray:
        """For each row, whether it is its env's last row in this rollout."""
        return ~np.isin(np.arange(len(self)), previous_row(self.env_id))

    @cached_property
    def predecessor(self) -> np.ndarray:
        """The row before each row in its episode, or -1 if that is not in this rollout."""
        return np.where(self.first, -1, previous_row(self.env_id))

    @cached_property
    def successor(self) -> np.ndarray:
        """The row after each row in its episode, or -1 if that is not in this rollout."""
        rows = np.full(len(self) + 1, -1)
        rows[self.predecessor] = np.arange(len(self))
        return rows[:-1]


class RowStore:
    """Growing arrays into which batches are copied as they come, with room for `rows` rows at first.

    Concatenating the batches at the end would hold every row twice.
    """

    def __init__(self, example: Arrays, rows: int) -> None:
        self._arrays = {key: np.empty((rows, *array.shape[1:]), array.dtype) for key, array in example.items()}
        self._room = rows
        self._count = 0

    def append(self, batch: Arrays, rows: int) -> None:
        start = self._count
        self._count = end = start + rows
        if end > self._room:
            self._room = end + end // 2
            for key, array in self._arrays.items():
                self._arrays[key] = np.empty((self._room, *array.shape[1:]), array.dtype)
                self._arrays[key][:start] = array[:start]
        for key, array in self._arrays.items():
            array[start:end] = batch[key]

    def take_out(self, rows: np.ndarray | None = None) -> Arrays:
        """Return all the rows, or only `rows`, and let go of the arrays. The store cannot be used afterwards."""
        arrays = {key: array[: self._count] for key, array in self._arrays.items()}
        self._arrays = {}
        return arrays if rows is None else take(arrays, rows)

    def peek(self, rows: np.ndarray) -> Arrays:
        return take(self._arrays, rows)


def previous_row(env_id: np.ndarray) -> np.ndarray:
    """For each row, the same env's previous row, or -1."""
    order = env_id.argsort(kind="stable")
    in_order = env_id[order]
    previous = np.full(len(env_id), -1)
    previous[order[1:]] = np.where(in_order[1:] == in_order[:-1], order[:-1], -1)
    return previous


def take(arrays: Arrays, rows: np.ndarray) -> Arrays:
    return {key: array.take(rows, axis=0) for key, array in arrays.items()}


def concatenate(parts: list[Arrays]) -> Arrays:
    return parts[0] if len(parts) == 1 else {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
