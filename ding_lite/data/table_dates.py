"""Reads a table's dates, in every order of day and month that its cells allow."""

import re

import numpy as np
import pandas as pd

_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?(?:[ T,].*)?|\d{8}[ T].*"
_YEAR_LAST = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)([ T,].*|)$"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MONTH_BY_NAME = rf"(?i)(?=.*\d{{4}}).*{_MONTH}.*|\d\d?[- ]{_MONTH}[- ]\d\d(?: .*)?"  # and with a year
_PLACES_OF_YEAR_MONTH_DAY = {"day first": (2, 1, 0), "month first": (2, 0, 1), "year first": (0, 1, 2)}


def date_readings(text: "pd.Series[str]") -> "dict[str, pd.Series[pd.Timestamp]] | None":
    """The cells as times in UTC, for each order in which all are possible dates. None if they have no date's form."""
    if all_match(text, _YEAR_LAST):
        parts = text.str.extract(_YEAR_LAST)
        spelt = {order: _with_the_year_first(parts, *places) for order, places in _PLACES_OF_YEAR_MONTH_DAY.items()}
    elif all_match(text, _YEAR_FIRST) or all_match(text, _MONTH_BY_NAME):
        spelt = {"plain": text}
    else:
        return None
    readings = {
        order: pd.to_datetime(cells, format="mixed", utc=True, errors="coerce")
        for order, cells in spelt.items()
        if cells is not None
    }
    return {order: times for order, times in readings.items() if not times.isna().any()}


def all_match(text: "pd.Series[str]", pattern: str) -> bool:
    return all(map(re.compile(pattern).fullmatch, text))


def _with_the_year_first(parts: pd.DataFrame, year: int, month: int, day: int) -> "pd.Series[str] | None":
    """The dates with the year, month and day in these columns of `parts`; None if one is then impossible."""
    numbers = parts[[0, 1, 2]].astype(int)
    if (numbers[month] > 12).any() or (numbers[day] > 31).any() or (parts[year].str.len() == 1).any():
        return None
    century = np.select([numbers[year] < 69, numbers[year] < 100], [2000, 1900], 0)  # as strptime's %y
    return (numbers[year] + century).astype(str) + "-" + parts[month] + "-" + parts[day] + parts[3]
