"""The range of each of a policy's inputs in training."""

from typing import Any

import numpy as np

from ding_lite.envs.contract.layout import MASK, Arrays, ObsLayout

MOST_ELEMENTS = 1024
"""A larger field, such as an image, has one range and one name."""


class InputRanges:
    """The lowest and highest value of each element of the observations. A sequence's items share one range."""

    def __init__(self, layout: ObsLayout) -> None:
        self._fields = {key: field for key, field in layout.fields.items() if key != MASK and field.dtype != "bool"}
        self._present = {key: sequence.present for sequence in layout.sequences for key in sequence.items}
        self.is_whole = True  # false if the weights had learnt from data that it has not seen
        self.by_field: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def observe(self, obs: Arrays) -> None:
        for key in self._fields if self.is_whole else ():
            rows = self.real_rows(obs, key)
            if len(rows):
                axis = 0 if rows[0].size <= MOST_ELEMENTS else None
                low, high = rows.min(axis), rows.max(axis)
                known = self.by_field.get(key)
                self.by_field[key] = (np.minimum(low, known[0]), np.maximum(high, known[1])) if known else (low, high)

    def real_rows(self, obs: Arrays, key: str) -> np.ndarray:
        return obs[key][obs[self._present[key]]] if key in self._present else obs[key]

    def state(self) -> dict[str, Any] | None:
        return {key: [end.tolist() for end in ends] for key, ends in self.by_field.items()} if self.is_whole else None

    def restore(self, state: dict[str, Any] | None) -> None:
        self.is_whole = state is not None
        self.by_field = {
            key: (np.array(low), np.array(high)) for key, (low, high) in (state or {}).items() if key in self._fields
        }
