"""A few rows from each part of a stream whose length is not known."""

import numpy as np

from ding_lite.data.rollout import concatenate, take
from ding_lite.envs.contract.layout import Arrays, rows_in

_BATCH_BYTES = 1 << 19


class EvenSample:
    """Keeps under `most` batches of a few rows. Whenever it is full it drops every other, and takes half as often."""

    def __init__(self, most: int, rows: int) -> None:
        self._most, self._rows, self._offered, self._stride, self._kept = most, rows, 0, 1, list[Arrays]()
        self._rng = np.random.default_rng(0)

    def is_due(self) -> bool:
        """Ask once for each batch of the stream, and `add` it if so."""
        self._offered += 1
        return self._offered % self._stride == 0

    def add(self, batch: Arrays) -> None:
        fitting = _BATCH_BYTES // sum(array[:1].nbytes for array in batch.values())
        self._kept.append(take(batch, self._rng.permutation(rows_in(batch))[: min(self._rows, max(fitting, 8))]))
        if len(self._kept) == self._most:
            self._kept, self._stride = self._kept[1::2], 2 * self._stride

    def rows(self) -> Arrays:
        return concatenate(self._kept) if self._kept else {}
