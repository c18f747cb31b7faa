"""What a collector hands to a learner."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from ding_lite.envs.contract.layout import Arrays
from ding_lite.rl_utils.returns import discounted_sum

_DICTS = ("obs", "action", "next_obs")


@dataclass
class Rollout:
    """Transitions from many envs, one for each row. Each env's rows are in time order."""

    obs: Arrays
    action: Arrays  # in the policy's own encoding, with whatever else it noted while acting
    reward: np.ndarray  # (rows,), or (rows, agents)
    terminated: np.ndarray
    next_obs: Arrays  # what the step led to, even where it ended the episode
    env_id: np.ndarray
    first: np.ndarray  # the row starts an episode, so it does not continue its env's previous row
    done: np.ndarray  # the episode ended here, truly or by a time limit

    def __len__(self) -> int:
        return len(self.reward)

    def select(self, rows: np.ndarray) -> "Rollout":
        columns: list[Any] = [getattr(self, field.name) for field in fields(self)]
        return Rollout(*(take(column, rows) if isinstance(column, dict) else column[rows] for column in columns))  # type: ignore[arg-type]

    def with_reward(self, reward: np.ndarray) -> "Rollout":
        return replace(self, reward=np.asarray(reward, np.float32).reshape(self.reward.shape))

    def columns(self) -> Arrays:
        """One flat dict, with keys such as "reward" and "obs/price"."""
        flat = {f"{name}/{key}": array for name in _DICTS for key, array in getattr(self, name).items()}
        return flat | {field.name: getattr(self, field.name) for field in fields(self) if field.name not in _DICTS}

    @classmethod
    def from_columns(cls, columns: Arrays) -> "Rollout":
        parts: dict[str, Any] = {name: {} for name in _DICTS}
        for name, array in columns.items():
            root, slash, key = name.partition("/")
            (parts[root] if slash else parts)[key if slash else root] = array
        return cls(**parts)

    @classmethod
    def joined(cls, parts: list["Rollout"]) -> "Rollout":
        return parts[0] if len(parts) == 1 else cls.from_columns(concatenate([part.columns() for part in parts]))

    def pieces(self, rows: int) -> Iterable["Rollout"]:
        """Consecutive parts of at most `rows` rows."""
        return (
            [self]
            if len(self) <= rows
            else map(self.select, np.array_split(np.arange(len(self)), -(-len(self) // rows)))
        )

    def sequences(self, length: int) -> np.ndarray:
        """(sequences, length): every row once, in consecutive steps of one episode, padded with -1."""
        if length == 1:
            return np.arange(len(self))[:, None]
        steps_before = discounted_sum(np.ones(len(self)), 1.0, self.predecessor) - 1
        columns, following = [np.flatnonzero(steps_before % length == 0)], np.append(self.successor, -1)
        while len(columns) < length and following[columns[-1]].max() >= 0:
            columns.append(following[columns[-1]])
        return np.stack(columns, 1)

    @property
    def is_latest(self) -> np.ndarray:
        """Whether each row is its env's last one here."""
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
    """Batches of rows, copied as they come into arrays made for `rows` of them, so that none is held twice."""

    def __init__(self, example: Arrays, rows: int) -> None:
        self._arrays = {key: np.empty((rows, *array.shape[1:]), array.dtype) for key, array in example.items()}
        self._room, self._count = rows, 0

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
        """All the rows or only these, after which the store is of no more use."""
        arrays, self._arrays = {key: array[: self._count] for key, array in self._arrays.items()}, {}
        return arrays if rows is None else take(arrays, rows)

    def peek(self, rows: np.ndarray) -> Arrays:
        return take(self._arrays, rows)


def previous_row(env_id: np.ndarray) -> np.ndarray:
    """For each row, the same env's previous row, or -1."""
    order = env_id.argsort(kind="stable")
    in_order, previous = env_id[order], np.full(len(env_id), -1)
    previous[order[1:]] = np.where(in_order[1:] == in_order[:-1], order[:-1], -1)
    return previous


def take(arrays: Arrays, rows: np.ndarray) -> Arrays:
    return {key: array.take(rows, axis=0) for key, array in arrays.items()}


def concatenate(parts: list[Arrays]) -> Arrays:
    return parts[0] if len(parts) == 1 else {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
