"""`TrainedLogsPolicy`: a trained policy that reads a table's cells, and answers in the logs' own labels."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ding_lite.data.logged_table import with_plain_headings
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import Arrays
from ding_lite.logs.codec import LABELS, TableCodec, codec_in
from ding_lite.logs.columns import DateColumn, LabelColumn, NumberColumn
from ding_lite.policy.explaining import Elements
from ding_lite.policy.trained import TrainedPolicy

_ANGLES = {"time of day": "2*pi*d", "time of year": "2*pi*d/365.2425"}


class TrainedLogsPolicy(TrainedPolicy):
    @cached_property
    def _codec(self) -> TableCodec:
        assert self._policy.spec.table
        return codec_in(self._policy.spec.table)

    @property
    def actions(self) -> list[Any]:
        """The discrete actions, in the order of a mask and of `inspect`. With several columns, each is a tuple."""
        return [choice[0] if len(choice) == 1 else tuple(choice) for choice in self._codec.action.choices]

    def _column_names(self) -> list[str]:
        return [column.name for column in self._codec.obs]

    def _inputs(self) -> dict[str, Elements]:
        return dict(self._codec.places())

    def _value_labels(self, key: str, place: int) -> Sequence[str]:
        return self._codec.index_labels[place][1] if key == LABELS else ()

    def _input_notes(self) -> Sequence[str]:
        notes = []
        for column in self._codec.obs:
            parts = column.parts if isinstance(column, DateColumn) else ()
            notes += [
                f"With {column.name} as d days since 1970 in UTC, the angle of the {part} is {angle}."
                for part, angle in _ANGLES.items()
                if part in parts
            ]
            if not isinstance(column, LabelColumn) and column.fill is not None:
                notes.append(f"Where {column.name} is empty, take it as {column.fill:.8g}, and set its flag.")
        return notes

    def _observations(self, obs: Any) -> tuple[Arrays, bool]:
        codec = self._codec
        if isinstance(obs, pd.DataFrame):
            frame, single = obs, False
        elif isinstance(obs, Mapping | pd.Series):
            frame, single = self._frame_of({str(name).strip(): cell for name, cell in obs.items()})
        elif isinstance(obs, list) and obs and all(isinstance(row, Mapping) for row in obs):
            frame, single = pd.DataFrame(obs), False
        elif codec.is_plain:
            return self._read(obs)
        else:
            raise ContractViolation(f"give a DataFrame or a dict with the columns {[each.name for each in codec.obs]}.")
        return codec.encoded(codec.read(with_plain_headings(frame))), single

    def _frame_of(self, cells: Mapping[str, Any]) -> tuple[pd.DataFrame, bool]:
        """A table from one row's cells or from whole columns, and whether it was one row."""
        columns = [column for column in self._codec.obs if column.name in cells]
        cell_axes = [int(isinstance(column, NumberColumn) and column.width > 1) for column in columns]
        is_one_cell = [np.ndim(cells[column.name]) == axes for column, axes in zip(columns, cell_axes)]
        if all(is_one_cell):
            return pd.DataFrame({column.name: [cells[column.name]] for column in columns}), True
        if any(is_one_cell) or len({len(cells[column.name]) for column in columns}) > 1:
            raise ContractViolation("the observation must hold one row's values, or columns of one length.")
        return pd.DataFrame({column.name: list(cells[column.name]) for column in columns}), False

    def _as_the_env_takes(self, fields: Arrays, single: bool) -> Any:
        actions = self._codec.action.as_logged(fields)
        if not single:
            return actions
        return (
            {name: _first(cells) for name, cells in actions.items()} if isinstance(actions, dict) else _first(actions)
        )


def _first(cells: np.ndarray) -> Any:
    return cells[0] if cells.ndim > 1 else cells[:1].tolist()[0]
