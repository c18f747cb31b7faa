"""`ActionColumns`: converts between the actions in a table, as the user wrote them, and a policy's."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ding_lite.envs.contract.actions import ActionField, ActionLayout
from ding_lite.envs.contract.layout import Arrays
from ding_lite.logs.columns import distinct_labels, label_key, label_of

Label = bool | int | float | str


class Control(BaseModel, frozen=True):
    """A column of continuous actions, with bounds for each number in a cell."""

    name: str
    low: list[float]
    high: list[float]


class ActionColumns(BaseModel, frozen=True):
    """The columns of labels are one discrete action, whose `choices` are their combinations. `controls` are the rest.

    So a policy never pairs two labels that the logs never pair.
    """

    names: list[str]  # all the columns, in the table's order
    choices: list[list[Label]]  # each has a label for each of `label_names`
    controls: list[Control]
    is_vector: bool = False  # the columns are the elements of one array, as action_0 and action_1 are

    @property
    def label_names(self) -> list[str]:
        return [name for name in self.names if all(name != control.name for control in self.controls)]

    @property
    def control_names(self) -> list[str]:
        """A name for each continuous element."""
        return [
            each.name if len(each.low) == 1 else f"{each.name}[{index}]"
            for each in self.controls
            for index in range(len(each.low))
        ]

    @property
    def keys(self) -> tuple[str, str]:
        """The names of the discrete and the continuous field in the `layout`."""
        return ("choice", "control") if self.choices and self.controls else ("action", "action")

    def layout(self) -> ActionLayout:
        fields, (choice, control) = {}, self.keys
        labels = {key: "action" if key == "action" else f"action[{key!r}]" for key in self.keys}
        if self.choices:
            fields[choice] = ActionField(labels[choice], "discrete", (), "int64", (0,), (len(self.choices) - 1,))
        if self.controls:
            low = tuple(bound for each in self.controls for bound in each.low)
            high = tuple(bound for each in self.controls for bound in each.high)
            fields[control] = ActionField(labels[control], "continuous", (len(low),), "float32", low, high)
        return ActionLayout({key: key for key in fields} if len(fields) > 1 else "action", fields, boxed=False)

    @cached_property
    def _indices(self) -> dict[tuple[str, ...], int]:
        keys = (tuple(_key_of(label_of(label)) for label in choice) for choice in self.choices)
        return {key: index for index, key in enumerate(keys)}

    def indices_of(self, cells: Mapping[str, Any]) -> np.ndarray:
        """The index of each row's choice, from its labels by column. It is -1 for labels that are no choice."""
        columns = [distinct_labels(pd.Series(cells[name], name=name)) for name in self.label_names]
        combined = pd.DataFrame(dict(enumerate(places for places, _ in columns)))
        group = combined.groupby(list(combined), sort=False).ngroup().to_numpy()
        firsts = np.unique(group, return_index=True)[1]
        keys = (tuple(_key_of(labels[places[row]]) for places, labels in columns) for row in firsts)
        return np.array([self._indices.get(key, -1) for key in keys])[group]

    def name_of(self, choice: int) -> str:
        return ", ".join(map(label_of, self.choices[choice]))

    def by_column(self, fields: Arrays) -> Arrays:
        """The cells of each column, from a batch of the `layout`'s fields."""
        cells, start = {}, 0
        for place, name in enumerate(self.label_names):
            labels = [choice[place] for choice in self.choices]
            is_text = any(isinstance(label, str) for label in labels)
            cells[name] = np.array(labels, object if is_text else None)[fields[self.keys[0]]]
        for control in self.controls:
            values = fields[self.keys[1]][:, start : (start := start + len(control.low))]
            cells[control.name] = values[:, 0] if len(control.low) == 1 else values
        return {name: cells[name] for name in self.names}

    def as_logged(self, fields: Arrays) -> Any:
        """A batch of actions in the logs' own form: one column's cells, a vector in each row, or a dict by column."""
        if self.is_vector:
            return fields[self.keys[1]]
        cells = self.by_column(fields)
        return cells if len(cells) > 1 else cells[self.names[0]]


def _key_of(label: str) -> str:
    """True is 1 and False is 0, so that a rule may answer with a comparison."""
    return {"true": "1", "false": "0"}.get(label_key(label), label_key(label))
