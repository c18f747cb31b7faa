"""`TableCodec`: all that a policy keeps of the table that it learnt from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import Arrays, Field, ObsLayout
from ding_lite.envs.contract.names import Names
from ding_lite.logs.actions import ActionColumns
from ding_lite.logs.columns import Column, NumberColumn

NUMBERS, LABELS = "numbers", "labels"


class TableCodec(BaseModel, frozen=True):
    """The observation is `numbers` and `labels`, which are indices. With no labels, it is the numbers alone."""

    obs: list[Column]
    action: ActionColumns

    @property
    def number_names(self) -> list[str]:
        return [name for column in self.obs for name in column.number_names]

    @property
    def index_labels(self) -> list[tuple[str, list[str]]]:
        return [item for column in self.obs for item in column.index_labels.items()]

    @property
    def is_plain(self) -> bool:
        """Whether the observation is just the columns' numbers, so that an array can stand for a row."""
        return all(isinstance(column, NumberColumn) and column.fill is None for column in self.obs)

    def spec(self) -> EnvSpec:
        width, sizes = len(self.number_names), tuple(len(labels) for _, labels in self.index_labels)
        if not sizes:
            return EnvSpec(ObsLayout("obs", {"obs": Field("obs", (width,), "float32")}), self.action.layout())
        fields = {NUMBERS: Field(f"obs[{NUMBERS!r}]", (width,), "float32")} if width else {}
        fields[LABELS] = Field(f"obs[{LABELS!r}]", (len(sizes),), "int64", sizes, (0,) * len(sizes))
        return EnvSpec(ObsLayout({key: key for key in fields}, fields), self.action.layout())

    def names(self) -> Names:
        """The names of the elements of the `spec`'s fields, and of the choices."""
        index_names, action = tuple(name for name, _ in self.index_labels), self.action
        obs = {NUMBERS if index_names else "obs": tuple(self.number_names), LABELS: index_names}
        of_the_action = {action.keys[0]: tuple(map(action.name_of, range(len(action.choices))))}
        if action.controls:
            of_the_action[action.keys[1]] = tuple(action.control_names)
        return Names({key: names for key, names in obs.items() if names}, of_the_action)

    def places(self) -> dict[str, dict[str, list[int]]]:
        """For each column, its places in each of the observation's fields."""
        keys = NUMBERS if self.index_labels else "obs", LABELS
        places, starts = {}, [0, 0]
        for column in self.obs:
            ends = [starts[0] + len(column.number_names), starts[1] + len(column.index_labels)]
            places[column.name] = {key: list(range(a, b)) for key, a, b in zip(keys, starts, ends) if b > a}
            starts = ends
        return places

    def read(self, frame: pd.DataFrame) -> Arrays:
        """The values of the observation's columns, by name."""
        headings = list(frame.columns)
        if missing := [column.name for column in self.obs if column.name not in headings]:
            raise ContractViolation(f"the observation lacks {missing}, of the columns that the policy learnt from.")
        if repeated := [column.name for column in self.obs if headings.count(column.name) > 1]:
            raise ContractViolation(f"it has two columns named {repeated[0]!r}.")
        if not len(frame):
            raise ContractViolation("it has no rows.")
        return {column.name: column.read(frame[column.name]) for column in self.obs}

    def encoded(self, values: Arrays) -> Arrays:
        """The observation's fields, from the columns' values."""
        parts = [column.encoded(values[column.name]) for column in self.obs]
        numbers = [array for part in parts for array in part.numbers]
        indices = [array for part in parts for array in part.indices]
        fields = {NUMBERS if indices else "obs": np.stack(numbers, 1, dtype=np.float32)} if numbers else {}
        return fields | ({LABELS: np.stack(indices, 1, dtype=np.int64)} if indices else {})

    def frame(self, values: Arrays) -> pd.DataFrame:
        """The columns' values as clean cells: numbers, labels and times, with NaN, None or NaT for a gap."""
        cells = {column.name: column.cells(values[column.name]) for column in self.obs}
        return pd.DataFrame(
            {name: pd.Series(each, dtype=getattr(each, "dtype", object)) for name, each in cells.items()}
        )


def codec_in(table: Mapping[str, Any]) -> TableCodec:
    """The codec in an `EnvSpec`'s `table`."""
    return TableCodec.model_validate(table["codec"])
