"""Prioritised replay (Schaul et al. 2016), laid over a replay buffer's slots."""

from collections.abc import Mapping

import numpy as np

from ding_lite.envs.contract.layout import Arrays

_FLOOR = 1e-6  # so that a transition with no error can still be drawn
_FAN_OUT = 32  # a wide tree has few levels, and NumPy's cost is for each level, not each element


class Priorities:
    """Draws slot i with probability ∝ |error|^α. New transitions get the highest priority seen so far."""

    def __init__(self, capacity: int, alpha: float) -> None:
        self._tree = SumTree(capacity)
        self._alpha = alpha
        self._highest = 1.0

    def admit(self, overwritten: np.ndarray, added: np.ndarray) -> None:
        """Stop drawing the slots `overwritten`, and give the slots `added` the highest priority."""
        self._tree.leaves[overwritten] = 0.0
        self._tree.leaves[added] = self._highest
        changed = np.concatenate([overwritten, added])
        self._tree.set(changed, self._tree.leaves[changed])

    def draw(self, rng: np.random.Generator, count: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """Draw `count` slots by priority. Returns them, and their importance weights (1/P)^β scaled to a largest of 1.

        One slot comes from each of `count` equal strata of the total priority.
        """
        slots = self._tree.find((np.arange(count) + rng.random(count)) / count)
        priority = self._tree.leaves[slots]
        return slots, ((priority.min() / priority) ** beta).astype(np.float32)

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        priority = (np.abs(errors).astype(np.float64) + _FLOOR) ** self._alpha
        self._highest = max(self._highest, float(priority.max()))
        self._tree.set(slots, priority)

    def retire(self, slots: np.ndarray) -> None:
        self._tree.set(slots, 0.0)

    @property
    def is_empty(self) -> bool:
        return self._tree.total == 0

    def state(self, used: int) -> Arrays:
        """The arrays to save for a buffer whose first `used` slots have been written to."""
        return {"priority": self._tree.leaves[:used], "highest_priority": np.array(self._highest)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        priority = state["priority"]
        slots = np.flatnonzero(priority)
        self._tree.set(slots, priority[slots])
        self._highest = float(state["highest_priority"])


class SumTree:
    """A sum tree, for sampling leaves in proportion to their priorities. A whole batch is looked up at once."""

    def __init__(self, capacity: int) -> None:
        self._levels: list[np.ndarray] = []  # leaves first; a row holds one node's children
        while capacity > 1 or not self._levels:
            capacity = -(-capacity // _FAN_OUT)
            self._levels.append(np.zeros((capacity, _FAN_OUT)))
        self.leaves = self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, index: np.ndarray, priority: np.ndarray | float) -> None:
        """Set the leaves at `index`. Their parents are summed afresh, not adjusted, so rounding does not build up."""
        self.leaves[index] = priority
        for children, parents in zip(self._levels, self._levels[1:]):
            index = index // _FAN_OUT
            if len(index) > len(children):
                index = np.arange(len(children))
            parents.reshape(-1)[index] = children[index].sum(1)

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The leaves at these fractions, in [0, 1), of the total. A leaf of priority zero is never returned."""
        rows = np.arange(len(fractions))
        index = np.zeros(len(fractions), np.int64)  # each row's node in the current level
        mass = fractions * self.total  # how far into that node's priority the row's leaf lies
        for level in reversed(self._levels):
            children = level[index]
            upper = children.cumsum(1)
            mass = np.clip(mass, 0, np.nextafter(upper[:, -1], 0))
            child = (upper > mass[:, None]).argmax(1)
            mass = mass - (upper[rows, child] - children[rows, child])
            index = index * _FAN_OUT + child
        return index
