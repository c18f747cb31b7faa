"""Prioritised replay (Schaul et al. 2016), laid over a replay buffer's slots."""

from collections.abc import Mapping

import numpy as np

from ding_lite.data.sum_tree import SumTree
from ding_lite.envs.contract.layout import Arrays

_FLOOR = 1e-6  # so that a transition with no error can still be drawn


class Priorities:
    """Draws slot i with probability ∝ |error|^α. New transitions get the highest priority seen so far."""

    def __init__(self, capacity: int, alpha: float) -> None:
        self._tree, self._alpha, self._highest = SumTree(capacity), alpha, 1.0

    def admit(self, overwritten: np.ndarray, added: np.ndarray) -> None:
        self._tree.leaves[overwritten] = 0.0
        self._tree.leaves[added] = self._highest
        changed = np.concatenate([overwritten, added])
        self._tree.set(changed, self._tree.leaves[changed])

    def draw(self, rng: np.random.Generator, count: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """One slot from each of `count` equal strata, and the weights (1/P)^β, scaled to a largest of 1."""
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
        return {"priority": self._tree.leaves[:used], "highest_priority": np.array(self._highest)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        slots = np.flatnonzero(priority := state["priority"])
        self._tree.set(slots, priority[slots])
        self._highest = float(state["highest_priority"])
