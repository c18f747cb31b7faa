"""The kinds of column that an observation is read from: numbers, labels and dates. They are saved with the policy.

Each kind turns a table's cells into `values`, and those into the numbers and the indices that a network reads.
"""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from ding_lite.data.table_cells import gaps_in, numbers_with_gaps, table_decimal_mark
from ding_lite.data.table_dates import date_readings
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.utils.errors import brief, did_you_mean

GAP = ""
"""The label of an empty cell."""
_EPOCH, _DAY = pd.Timestamp(0, tz="UTC"), pd.Timedelta(days=1)
_DAYS_IN_A_YEAR = 365.2425
_WHOLE_NUMBER = re.compile(r"([-+]?\d+)\.0+")
_MONTH = re.compile(r"(19|20)\d\d-(0[1-9]|1[0-2])")
DatePart = Literal["days", "weekday", "time of day", "time of year"]


class Encoded(NamedTuple):
    """What a network reads of a column. Each array is (rows,)."""

    numbers: list[np.ndarray]
    indices: list[np.ndarray]


def label_of(cell: Any) -> str:
    """A cell as text, which is the same whether a file or a DataFrame gave it."""
    if isinstance(cell, str):
        text = " ".join(cell.split())
        return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text
    if pd.isna(cell):
        return GAP
    if isinstance(cell, float | np.floating):
        return str(int(cell)) if float(cell).is_integer() else f"{cell:.7g}"
    return str(cell)


def label_key(label: str) -> str:
    """Labels that differ only in case or the form of accents are one, but for single letters such as "a" and "A"."""
    label = normalize("NFKC", label)
    return label.casefold() if len(label) > 1 else label


def distinct_labels(cells: "pd.Series[Any]") -> tuple[np.ndarray, list[str]]:
    """Each cell's place in a list of labels, and that list. Two of its labels may be equal."""
    try:
        places, distinct = pd.factorize(cells, use_na_sentinel=False)
    except TypeError:
        raise ContractViolation(f"column {cells.name!r} must hold one label in each cell.") from None
    return places, list(map(label_of, distinct))


def dates_as_days(cells: "pd.Series[Any]") -> dict[str, np.ndarray] | None:
    """Days since 1970, with NaN for a gap, in each order of day and month that fits. None if these are no dates."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if pd.api.types.is_datetime64_any_dtype(cells):
        return {"plain": ((pd.to_datetime(cells, utc=True) - _EPOCH) / _DAY).to_numpy(float)}
    if pd.api.types.is_numeric_dtype(cells) or (is_gap := gaps_in(cells)).all():
        return None
    places, labels = distinct_labels(cells[~is_gap])
    readings = date_readings(pd.Series([f"{x}-01" if _MONTH.fullmatch(x) else x for x in labels]))
    if not readings:
        return None
    days = {order: np.full(len(cells), np.nan) for order in readings}
    for order, times in readings.items():
        days[order][~is_gap] = ((times - _EPOCH) / _DAY).to_numpy(float)[places]
    return days


def only_reading(cells: "pd.Series[Any]", readings: dict[str, np.ndarray]) -> tuple[str, np.ndarray]:
    """The order of day and month that the cells have, and their days. A doubtful order is refused."""
    (order, days), *others = readings.items()
    if any(not np.array_equal(days, other, equal_nan=True) for _, other in others):
        raise ContractViolation(
            f"column {cells.name!r} has dates such as {brief(cells.dropna().iloc[0])}, in which either number could be "
            "the month. Write them as 2024-01-31."
        )
    return order, days


def _refuse_gaps(name: str, is_gap: np.ndarray) -> None:
    if is_gap.any():
        raise ContractViolation(
            f"column {name!r} is empty in row {is_gap.argmax():,}, counted from 0. It had no empty cell in the logs, "
            "so the policy does not know what to do there."
        )


class NumberColumn(BaseModel, frozen=True):
    """Its values are (rows, width), with NaN for a gap."""

    kind: Literal["number"] = "number"
    name: str
    width: int = 1  # the numbers in one cell
    fill: float | None = None  # stands in for a gap, beside a flag that says so. None if the logs had no gap
    decimal: str | None = None

    @property
    def number_names(self) -> list[str]:
        return [self.name] if self.width == 1 else [f"{self.name}[{index}]" for index in range(self.width)]

    @property
    def index_labels(self) -> dict[str, list[str]]:
        return {} if self.fill is None else {f"{self.name} is empty": ["no", "yes"]}

    def read(self, cells: "pd.Series[Any]") -> np.ndarray:
        decimal = self.decimal or table_decimal_mark(cells.to_frame(self.name), [self.name], None)
        return self.checked(numbers_with_gaps(cells, decimal).reshape(len(cells), -1))

    def checked(self, values: np.ndarray) -> np.ndarray:
        if values.shape[1] != self.width:
            raise ContractViolation(f"column {self.name!r} has {values.shape[1]} numbers a cell, not {self.width}.")
        is_too_large = (np.abs(values) > np.finfo(np.float32).max).any(1)
        if is_too_large.any():
            row = int(is_too_large.argmax())
            raise ContractViolation(
                f"column {self.name!r} holds {values[row].squeeze()} in row {row:,}, counted from 0."
            )
        if self.fill is None:
            _refuse_gaps(self.name, np.isnan(values).any(1))
        return values

    def encoded(self, values: np.ndarray) -> Encoded:
        if self.fill is None:
            return Encoded(list(values.T), [])
        is_gap = np.isnan(values)
        return Encoded(list(np.where(is_gap, self.fill, values).T), [is_gap.any(1)])

    def cells(self, values: np.ndarray) -> Any:
        return values[:, 0] if self.width == 1 else list(values)


class LabelColumn(BaseModel, frozen=True):
    """Its values are (rows,) indices into `labels`. Those after the first `common` are rare, and are read alike."""

    kind: Literal["label"] = "label"
    name: str
    labels: list[str]
    common: int

    @property
    def number_names(self) -> list[str]:
        return []

    @property
    def index_labels(self) -> dict[str, list[str]]:
        rare = ["(a rare label)"] if len(self.labels) > self.common else []
        return {self.name: self.labels[: self.common] + rare}

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {label_key(label): index for index, label in enumerate(self.labels)}

    def read(self, cells: "pd.Series[Any]") -> np.ndarray:
        places, labels = distinct_labels(cells)
        values = np.array([self._indices.get(label_key(label), -1) for label in labels])[places]
        if (values < 0).any():
            row = int(values.argmin())
            label = labels[places[row]]
            _refuse_gaps(self.name, (values < 0) & (label == GAP) & (places == places[row]))
            hint = did_you_mean(label, self.labels) or f" Those have {brief(self.labels)}."
            raise ContractViolation(
                f"column {self.name!r} holds {label!r} in row {row:,}, counted from 0, which is not among the labels "
                f"in the policy's logs.{hint}"
            )
        return values

    def encoded(self, values: np.ndarray) -> Encoded:
        return Encoded([], [np.minimum(values, self.common)])

    def cells(self, values: np.ndarray) -> Any:
        return np.array([label or None for label in self.labels], object)[values]


class DateColumn(BaseModel, frozen=True):
    """Its values are (rows,) days since 1970, with NaN for a gap. A network reads the `parts` of each."""

    kind: Literal["date"] = "date"
    name: str
    order: str  # of day and month, as `date_readings` names it
    parts: list[DatePart]
    fill: float | None = None

    @property
    def number_names(self) -> list[str]:
        names = [f"{self.name}: days since 1970"] if "days" in self.parts else []
        cycles = [part for part in self.parts if part.startswith("time of")]
        return names + [f"{self.name}: {wave} of the {part}" for part in cycles for wave in ("sine", "cosine")]

    @property
    def index_labels(self) -> dict[str, list[str]]:
        weekdays = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
        labels = {f"{self.name}: weekday": weekdays} if "weekday" in self.parts else {}
        return labels | ({} if self.fill is None else {f"{self.name} is empty": ["no", "yes"]})

    def read(self, cells: "pd.Series[Any]") -> np.ndarray:
        is_gap = gaps_in(cells)
        readings = {"plain": np.full(len(cells), np.nan)} if is_gap.all() else dates_as_days(cells)
        if readings is None:
            raise ContractViolation(f"column {self.name!r} must hold dates of one form, not {brief(cells.tolist())}.")
        if self.fill is None:
            _refuse_gaps(self.name, is_gap)
        return readings[self.order] if self.order in readings else only_reading(cells, readings)[1]

    def encoded(self, values: np.ndarray) -> Encoded:
        is_gap = np.isnan(values)
        days = np.where(is_gap, self.fill or 0.0, values)
        numbers = [days] if "days" in self.parts else []
        for part in self.parts:
            if part.startswith("time of"):
                angle = 2 * np.pi * days / (1 if part == "time of day" else _DAYS_IN_A_YEAR)
                numbers += [np.sin(angle), np.cos(angle)]
        weekday = [(np.floor(days).astype(np.int64) + 3) % 7] if "weekday" in self.parts else []
        return Encoded(numbers, weekday + ([] if self.fill is None else [is_gap]))

    def cells(self, values: np.ndarray) -> Any:
        return pd.to_datetime(values * 86_400, unit="s").round("ms")


Column = Annotated[NumberColumn | LabelColumn | DateColumn, Field(discriminator="kind")]
