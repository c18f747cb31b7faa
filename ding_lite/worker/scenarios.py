"""Noticing an env that does not play the same scenario from the same seed."""

import zlib
from collections.abc import Iterable

import numpy as np

from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.batch import StepBatch

_COMPARED_STEPS = 50


class Trace:
    """Checksums of how one evaluation began: each episode's first observation, and the first steps of all envs."""

    def __init__(self) -> None:
        self._starts: dict[int, int] = {}
        self._steps: list[tuple[int, int]] = []  # the actions, and what came of them

    @property
    def distinct_starts(self) -> int:
        return len(set(self._starts.values()))

    def start(self, episode: int, obs: Arrays, row: int) -> None:
        self._starts[episode] = _checksum(array[row] for array in obs.values())

    def step(self, action: Arrays, batch: StepBatch) -> None:
        if len(self._steps) < _COMPARED_STEPS:
            taken = _checksum(array for key, array in action.items() if key != "next_state")
            self._steps.append((taken, _checksum([batch.reward, *batch.flat_final_obs.values()])))

    def differs_from(self, other: "Trace") -> bool:
        """Whether the two evaluations met other scenarios, in more than the policies' different actions explain.

        The same scenarios in another order are no difference.
        """
        if self._starts != other._starts:
            return sorted(self._starts.values()) != sorted(other._starts.values())
        for (action, outcome), (other_action, other_outcome) in zip(self._steps, other._steps):
            if action != other_action or outcome != other_outcome:
                return action == other_action
        return False


def _checksum(arrays: Iterable[np.ndarray]) -> int:
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))
