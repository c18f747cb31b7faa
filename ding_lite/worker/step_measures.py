"""Gathers the durations and costs in a collection's infos into columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.contract.step_measures import DURATION
from ding_lite.envs.manager.batch import StepBatch
from ding_lite.rl_utils.returns import UNTIMED


def costs_of(batch: StepBatch, cost_names: Sequence[str]) -> np.ndarray:
    """The step's costs, (rows, costs). One that an info leaves out is 0, and so are those of a discarded step."""
    return np.array([[info.get(name, 0.0) for name in cost_names] for info in _valid_infos(batch)], np.float64)


def _valid_infos(batch: StepBatch) -> list[Mapping[Any, Any]]:
    return [info if is_valid else {} for info, is_valid in zip(batch.info, batch.valid.tolist())]


class StepMeasures:
    """The columns `duration` and `cost` of one collection. Where no step has a duration, there is no such column."""

    def __init__(self, cost_names: Sequence[str]) -> None:
        self._cost_names = cost_names
        self._rows = 0
        self._durations: dict[int, list[float]] = {}  # by the first row of each batch that has any
        self._costs: list[np.ndarray] = []

    def add(self, batch: StepBatch) -> None:
        if self._cost_names:
            self._costs.append(costs_of(batch, self._cost_names))
        infos = batch.infos_by_env()
        if infos and any(DURATION in info for info in infos.values()):
            self._durations[self._rows] = [info.get(DURATION, UNTIMED) for info in _valid_infos(batch)]
        self._rows += len(batch.env_id)

    def columns(self) -> Arrays:
        columns = {"cost": np.concatenate(self._costs)} if self._costs else {}
        if self._durations:
            columns["duration"] = np.full(self._rows, UNTIMED)
            for start, durations in self._durations.items():
                columns["duration"][start : start + len(durations)] = durations
        return columns
