"""Sorts a table's rows by episode, and then by step columns, which may hold numbers, times or dates."""

import re
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ding_lite.data.table_dates import all_match, date_readings
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.utils.errors import brief

_CLOCK = r"(?i)^(?P<hour>\d+):(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:[.,]\d+)?))? ?(?:(?P<half>[ap])\.?m\.?)?$"
_DURATION = r"-?\d+ days? \+?\d+:\d\d:\d\d(?:\.\d+)?"
_NUMBER = r"\d+"
_DAY = 86_400  # seconds
_ADVICE = "Write its times as 2024-01-31 07:00, or set step=None in policy.collect.columns if the rows are in order."


def row_order(episode: np.ndarray, steps: pd.DataFrame) -> np.ndarray:
    """The rows' indices, sorted by `episode` and then by each column of `steps`. A doubtful order is refused."""
    readings = {name: _readings(column) for name, column in steps.items()}
    orders = [np.lexsort([*reversed(keys), episode]) for keys in product(*readings.values())]
    if any((order != orders[0]).any() for order in orders):
        name = next(name for name, keys in readings.items() if len(keys) > 1)
        raise ContractViolation(
            f"column {name!r} has dates such as {brief(steps[name].iloc[0])}, whose order depends on which number is "
            f"the day and which the month. {_ADVICE}"
        )
    if readings:
        _refuse_ties(episode, steps, [keys[0] for keys in readings.values()], orders[0])
    if len(readings) == 1:
        column = steps.iloc[:, 0]
        if is_text_column(column) and all_match(_text(column), _CLOCK):
            _refuse_a_clock_that_wraps(episode, column, readings[column.name][0])
    return orders[0]


def is_text_column(column: "pd.Series[Any]") -> bool:
    """Whether the column holds text, or times of day, which are read as text. Ordered categories do not count."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        return False
    values = column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column
    return pd.api.types.infer_dtype(values) in ("string", "mixed", "mixed-integer", "time")


def _readings(column: "pd.Series[Any]") -> list[np.ndarray]:
    """Sort keys, each (rows,): one for each possible reading of the column, such as day first and month first."""
    if not is_text_column(column):
        return [column.rank().to_numpy()]
    codes, distinct = pd.factorize(_text(column))
    text = pd.Series(distinct)
    if all_match(text, _CLOCK):
        readings = [_seconds(text)]
    elif all_match(text, _DURATION):
        readings = [pd.to_timedelta(text).rank().to_numpy()]
    elif (dates := date_readings(text)) is not None:
        readings = [times.rank().to_numpy() for times in dates.values()]
    else:
        readings = _numbered_labels(text)
    if not readings:
        raise ContractViolation(
            f"column {column.name!r} orders the rows, but its values, such as {brief(text[:3].tolist())}, are not all "
            f"numbers, times or dates of one form. {_ADVICE}"
        )
    return [key[codes] for key in readings]


def _text(column: "pd.Series[Any]") -> "pd.Series[str]":
    """The cells as text, with any run of whitespace as one space."""
    return column.astype(str).str.split().str.join(" ")


def _seconds(text: "pd.Series[str]") -> np.ndarray:
    """Times of day as seconds since midnight."""
    parts = text.str.extract(_CLOCK)
    hour = parts["hour"].astype(int)
    half = parts["half"].fillna("").str.lower()
    hour = hour.where(half == "", hour % 12 + 12 * (half == "p"))
    second = parts["second"].fillna("0").str.replace(",", ".").astype(float)
    return (3600 * hour + 60 * parts["minute"].astype(int) + second).to_numpy()


def _numbered_labels(text: "pd.Series[str]") -> list[np.ndarray]:
    """The sort key of labels with one number, such as "step 9", or with a year first, such as "2024-Q1"; or none."""
    if text.str.replace(_NUMBER, "#", regex=True).nunique() > 1:
        return []
    numbers = pd.DataFrame([list(map(int, re.findall(_NUMBER, label))) for label in text])
    starts_with_a_year = all_match(text, r"\D*(?:19|20)\d\d\D.*")
    if numbers.shape[1] == 1 or starts_with_a_year:
        return [numbers.groupby(list(numbers)).ngroup().to_numpy()]
    return []


def _refuse_ties(episode: np.ndarray, steps: pd.DataFrame, keys: list[np.ndarray], order: np.ndarray) -> None:
    """Refuse two rows with one step in an episode that needed sorting: the table's order cannot settle theirs."""
    same_episode = np.diff(episode[order]) == 0
    out_of_order = episode[order][1:][same_episode & (np.diff(order) < 0)]
    tied = same_episode & np.all([np.diff(key[order]) == 0 for key in keys], 0)
    places = np.flatnonzero(tied & np.isin(episode[order][1:], out_of_order))
    if places.size:
        one, other = order[places[0] : places[0] + 2]
        raise ContractViolation(
            f"rows {one:,} and {other:,}, counted from 0, have the same {brief(list(steps))} in one episode, so their "
            "order is unknown. In policy.collect.columns, give step and episode the columns that tell them apart."
        )


def _refuse_a_clock_that_wraps(episode: np.ndarray, column: "pd.Series[Any]", seconds: np.ndarray) -> None:
    """Refuse times of day that seem to pass midnight, or a 12-hour clock's noon, since sorting would misorder them."""
    times = pd.Series(seconds).groupby(episode)
    falls = (times.diff() < 0).groupby(episode).sum()
    is_disordered = falls > 0
    if not is_disordered.any():
        return
    order = seconds.argsort()
    longest_gap = pd.Series(seconds[order]).groupby(episode[order]).diff().groupby(episode[order]).max()
    is_shorter_over_midnight = longest_gap > _DAY - (times.max() - times.min())
    starts_over_once = (falls == 1) & (times.size() > 2) & (times.last() < times.first())
    if is_shorter_over_midnight[is_disordered].any() or starts_over_once[is_disordered].all():
        raise ContractViolation(
            f"column {column.name!r} has times of day with no date, and an episode seems to pass midnight or noon. "
            f"{_ADVICE}"
        )
