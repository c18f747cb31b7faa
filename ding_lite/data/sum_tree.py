"""Sampling in proportion to priorities, with whole batches going through the tree together."""

import numpy as np

_FAN_OUT = 32  # a wide tree has few levels, and NumPy's cost is for each level, not each element


class SumTree:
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
        """Parents are summed afresh rather than adjusted, so rounding errors do not build up."""
        self.leaves[index] = priority
        for children, parents in zip(self._levels, self._levels[1:]):
            index = index // _FAN_OUT
            if len(index) > len(children):
                index = np.arange(len(children))
            parents.reshape(-1)[index] = children[index].sum(1)

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The leaves at these fractions, in [0, 1), of the total. A leaf of priority zero is never returned."""
        index, rows, mass = np.zeros(len(fractions), np.int64), np.arange(len(fractions)), fractions * self.total
        for level in reversed(self._levels):
            children = level[index]
            upper = children.cumsum(1)
            mass = np.clip(mass, 0, np.nextafter(upper[:, -1], 0))
            child = (upper > mass[:, None]).argmax(1)
            mass = mass - (upper[rows, child] - children[rows, child])
            index = index * _FAN_OUT + child
        return index
