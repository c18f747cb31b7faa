"""A small sample of rows, spread evenly over a stream of batches whose length is not known."""

import numpy as np

from ding_lite.data.rollout import concatenate, take
from ding_lite.envs.contract.layout import Arrays, rows_in

_BATCH_BYTES = 1 << 19  # fewer rows of a batch are kept if they would take more than this
_FEWEST_ROWS = 8


class EvenSample:
    """Keeps up to `rows` random rows from each of fewer than `most` batches, evenly spaced along a stream.

    Whenever it is full, it drops every second batch and doubles the spacing.
    """

    def __init__(self, most: int, rows: int) -> None:
        self._most_batches = most
        self._rows_per_batch = rows
        self._offered = 0  # batches of the stream so far
        self._stride = 1
        self._kept: list[Arrays] = []
        self._rng = np.random.default_rng(0)

    def is_due(self) -> bool:
        """Count one batch of the stream, and say whether to `add` it."""
        self._offered += 1
        return self._offered % self._stride == 0

    def add(self, batch: Arrays) -> None:
        row_bytes = sum(array[:1].nbytes for array in batch.values())
        count = min(self._rows_per_batch, max(_BATCH_BYTES // row_bytes, _FEWEST_ROWS))
        self._kept.append(take(batch, self._rng.permutation(rows_in(batch))[:count]))
        if len(self._kept) == self._most_batches:
            self._kept = self._kept[1::2]
            self._stride *= 2

    def rows(self) -> Arrays:
        return concatenate(self._kept) if self._kept else {}
