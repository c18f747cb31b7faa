"""`Simplex`, the action space of shares. Other code knows it by its name, and so need not import Gymnasium."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box


class Simplex(Box):
    """An action of `n` shares, each at least 0, that sum to 1: an array of shape (n,)."""

    def __init__(self, n: int, dtype: Any = np.float32, seed: int | None = None) -> None:
        if not isinstance(n, int | np.integer) or n < 2:
            raise ValueError(f"Simplex takes the number of shares, which must be at least 2, not {n!r}.")
        super().__init__(0.0, 1.0, (int(n),), dtype, seed)

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        """Uniformly random shares."""
        return self.np_random.dirichlet(np.ones(self.shape)).astype(self.dtype)

    def contains(self, x: Any) -> bool:
        return super().contains(x) and bool(np.isclose(np.sum(x), 1.0))

    def __repr__(self) -> str:
        return f"Simplex({self.shape[0]})"
