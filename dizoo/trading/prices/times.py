"""Parses a price file's dates and times. Times with a zone become UTC, but daily bars keep their local date.

pandas parses ISO times, epochs and Excel's day numbers. Other text is split into its numbers here, since pandas'
guessing parser swaps day and month from row to row, fills missing parts from today, and reads GMT+1 as GMT-1.
"""

import re
import unicodedata
from datetime import date
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ding_lite.config import ConfigError
from dizoo.trading.prices.numbers import sample_of

# How each month's name begins in English, German, French, Spanish, Italian, Portuguese, Dutch and Russian.
_MONTHS = (
    "jan ene gen янв|feb fev фев|mar mrz mrt maa мар|apr avr abr апр|may mai mag mei мая май|jun juin giu июн|"
    "jul juil lug июл|aug aou ago авг|sep set сен|oct okt ott out окт|nov ноя|dec dez dic дек"
)
_MONTH_OF = {start: number for number, starts in enumerate(_MONTHS.split("|"), 1) for start in starts.split()}
_CLOCK = re.compile(
    r"(?:^|[\sT,_-]+|(?<=日))((?:[01]?\d|2[0-3]):[0-5]\d.*|(?<=\d{8}[\sT_])\d{4}(?:\d\d)?Z?|\d\d?[ -]?[AP]M)$"
)
_CLOCK_PARTS = re.compile(
    r"""
    (?P<hour>\d\d?) (?::?(?P<minute>\d\d))? (?::?(?P<second>\d\d(?:[.,]\d+)?))? [\s-]* (?P<half>[AP]\.?M\.?)?
    \s* (?P<zone>[A-Z][A-Z_/]*)? \s* (?:(?P<sign>[-+]) (?P<zone_hours>\d\d?) :? (?P<zone_minutes>\d\d)?)?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2}
_ISO_WITHOUT_ZONE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?")
_EPOCH_UNITS = (1e11, 1e14, 1e17)  # above each, the unit is a thousand times finer than seconds again
_EXCEL_DAYS = (10_000, 80_000)  # the years 1927 to 2119


class Times(NamedTuple):
    """A table's times, and how they were read."""

    values: "pd.Series[Any]"  # NaT where a cell is no time
    note: str = ""
    in_utc: bool = False  # known to be UTC, as epochs and times with a zone are


class _Date(NamedTuple):
    """A date's three numbers as they were written."""

    first: int
    second: int
    third: int
    order: Literal["ymd", "dmy", "??y"]  # "??y" if either of the first two may be the day


def looks_like_time(text: str) -> bool:
    """Whether a cell could be a date. A number counts only if it has the size of a date, an epoch or an Excel day."""
    text = text.strip()
    if re.fullmatch(r"\d+(\.\d+)?(E\+\d+)?", text, re.IGNORECASE):
        return float(text) >= 1e8 or _date_of(text.removesuffix(".0")) is not None or 25_000 < float(text) < 55_000
    return _date_of(_date_and_clock(text)[0]) is not None


def looks_like_clock(text: str) -> bool:
    """Whether a cell is a time of day with no date."""
    return ":" in text and _CLOCK_PARTS.fullmatch(text.strip()) is not None


def label_of(time: pd.Timestamp) -> str:
    """A time for messages; a time at midnight is shown as its date."""
    return str(time).removesuffix(" 00:00:00")


def read_times(columns: "list[pd.Series[Any]]", dayfirst: bool | None) -> Times:
    """The times in one column, in a date and a clock column, or in year, month and day columns."""
    first = columns[0]
    if len(columns) == 1 and pd.api.types.is_datetime64_any_dtype(first):
        if first.dt.tz is None:
            return Times(first.dt.as_unit("us"))
        return _local_days_or_utc(first.dt.tz_localize(None), first.dt.tz_convert("UTC").dt.tz_localize(None))
    if len(columns) == 1 and _is_count(first):
        return _from_counts(first)
    texts = [column.astype(str).fillna("").str.strip().str.removesuffix(".0") for column in columns]
    if len(texts) == 3:
        return _from_text(texts[0] + "-" + texts[1] + "-" + texts[2], None, dayfirst)
    if len(texts) == 2:
        return _from_text(texts[0], texts[1], dayfirst)
    if all(map(_ISO_WITHOUT_ZONE.fullmatch, sample_of(texts[0], 500))):
        try:
            return Times(pd.to_datetime(texts[0], format="ISO8601").dt.as_unit("us"))
        except ValueError:
            pass  # a footer or an impossible date, which the general way marks as NaT
    return _from_text(texts[0], None, dayfirst)


def _is_count(column: "pd.Series[Any]") -> bool:
    """Whether the column holds epochs or Excel day numbers. A number such as 20240131 spells a date instead."""
    sample = sample_of(column, 200)
    numbers = [text for text in sample if re.fullmatch(r"-?\d+([.,]\d+)?(E\+\d+)?", text.strip(), re.IGNORECASE)]
    if any("e" in text.lower() and len(text) < 14 for text in numbers):
        raise ConfigError(f"a spreadsheet has rounded its times, as in {numbers[0]!r}. Export it afresh.")
    spell_dates = all(_date_of(_date_and_clock(text.removesuffix(".0"))[0]) for text in numbers)
    return len(numbers) > len(sample) / 2 and not spell_dates


def _from_counts(column: "pd.Series[Any]") -> Times:
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    if _EXCEL_DAYS[0] < numbers.min() and numbers.max() < _EXCEL_DAYS[1]:
        times = pd.to_datetime(numbers, unit="D", origin="1899-12-30").dt.round("s")
        return Times(times.dt.as_unit("us"), "Excel day numbers")
    if numbers.abs().median() < 1e8:
        raise ConfigError(f"its times, such as {column.iloc[0]!r}, are neither dates nor epochs. Set env.columns.")
    # Each value is judged by its own size, since exports change unit halfway. A millisecond count from before 1973
    # is smaller than that allows, so it takes the unit of the values that are sure.
    unit = np.searchsorted(_EPOCH_UNITS, numbers.abs())
    if (unit[(numbers.abs() > 5e9).to_numpy()] == 0).any():
        unit = np.maximum(unit, 1)
    microseconds = (numbers * 1e6 / 1000.0**unit).round()
    times = pd.to_datetime(microseconds, unit="us", errors="coerce")
    return Times(times.dt.as_unit("us"), "epoch times, as UTC", in_utc=True)


def _from_text(texts: "pd.Series[str]", clocks: "pd.Series[str] | None", dayfirst: bool | None) -> Times:
    """Parse times that are written as text. `clocks` is any separate column of times of day.

    Dates and clocks repeat, so each distinct text is parsed once.
    """
    date_texts, clock_texts = zip(*map(_date_and_clock, texts.tolist()))
    if clocks is not None:
        width = 6 if any(len(text) > 4 for text in sample_of(clocks, 200)) else 4  # 93000 has lost its first zero
        clock_texts = tuple(text.zfill(width) if text.isdigit() else text for text in clocks.tolist())
    date_codes, distinct_dates = pd.factorize(np.array(date_texts, object))
    clock_codes, distinct_clocks = pd.factorize(np.array(clock_texts, object))
    days, note = _days(list(distinct_dates), dayfirst)
    seconds, offsets = np.array([_clock_of(text) for text in distinct_clocks], float).T
    local = pd.Series(days[date_codes]) + pd.to_timedelta(seconds[clock_codes].round(6), unit="s")
    if np.isnan(offsets).all():
        return Times(local.dt.as_unit("us"), note)
    times = _local_days_or_utc(local, local - pd.to_timedelta(np.nan_to_num(offsets)[clock_codes], unit="s"))
    return times._replace(note=", ".join(filter(None, [note, times.note])))


def _local_days_or_utc(local: "pd.Series[Any]", utc: "pd.Series[Any]") -> Times:
    """The local dates if the bars are daily, and otherwise the UTC times.

    Where the clocks change, a daily bar may be stamped an hour off midnight. Daily bars may be followed by one quote of
    the unfinished day for each symbol, which keeps its time of day.
    """
    days = local.dt.round("D")
    hours_off = (local - days).abs() / pd.Timedelta("1h")
    is_a_day = hours_off.isin([0, 1])
    others = local[~is_a_day].dropna()
    if (hours_off == 0).sum() > is_a_day.sum() / 2:
        are_quotes = (others > local[is_a_day].max()).all() and len(others) <= days[is_a_day].value_counts().max()
        if others.empty or (are_quotes and days[is_a_day].nunique() > 1):
            return Times(days.where(is_a_day, local).dt.as_unit("us"))
    return Times(utc.dt.as_unit("us"), "times moved to UTC", in_utc=True)


def _date_and_clock(text: str) -> tuple[str, str]:
    """Split a time's text into its date and its time of day, which is "" if there is none."""
    if text.isdigit() and len(text) in (12, 14):
        return text[:8], text[8:]
    clock = _CLOCK.search(text)
    return (text[: clock.start()], clock[1]) if clock else (text, "")


def _date_of(text: str) -> _Date | None:
    """The numbers of a date, or None if `text` is no date. A month alone stands for its first day."""
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    text = "".join(character for character in decomposed if not unicodedata.combining(character)).strip(" '\"=")
    if text.isdigit():
        if len(text) == 8 and 1800 < int(text[:4]) < 2200 and 0 < int(text[4:6]) < 13 and 0 < int(text[6:]) < 32:
            return _Date(int(text[:4]), int(text[4:6]), int(text[6:]), "ymd")
        return None
    if len(text) > 40 or re.search(r"[;|\t$%]|\d,\d{1,3}\b", text):  # several cells, or an amount
        return None
    digits = re.findall(r"\d+", text)
    words = re.findall(r"[^\W\d_]{3,}", text)
    numbers = [int(run) for run in digits]
    sizes = [len(run) for run in digits]
    if len(words) > 2 or not sizes or max(sizes) > 4 or 3 in sizes:
        return None
    months = list(filter(None, map(_month_of, words)))
    if months and sizes == [4]:
        return _Date(numbers[0], months[-1], 1, "ymd")
    if months and sizes in ([4, 1], [4, 2]):
        return _Date(numbers[0], months[-1], numbers[1], "ymd")
    if months and len(numbers) == 2:
        return _Date(numbers[0], months[-1], numbers[1], "dmy")
    if re.fullmatch(r"\d{4}[-/m](0[1-9]|1[0-2])", text):
        return _Date(numbers[0], numbers[1], 1, "ymd")
    if len(numbers) != 3 or len(words) > 1 or sizes[1] == 4 or (sizes[0], sizes[2]) in ((4, 4), (1, 1)):
        return None
    return _Date(numbers[0], numbers[1], numbers[2], "ymd" if sizes[0] == 4 else "??y")


def _month_of(word: str) -> int | None:
    return _MONTH_OF.get(word[:3]) or _MONTH_OF.get(word[:4])


def _days(texts: list[str], dayfirst: bool | None) -> tuple[np.ndarray, str]:
    """The date of each text, or NaT; and a note on the order of day and month, if that had to be settled."""
    dates = [_date_of(text) for text in texts]
    unsure = {text: parts for text, parts in zip(texts, dates) if parts and parts.order == "??y"}
    dayfirst = _is_day_first(unsure, dayfirst)
    days = np.array([_day(parts, dayfirst) if parts else None for parts in dates], "datetime64[us]")
    if any(parts.third < 100 for parts in unsure.values()):
        steps = np.diff(days[~np.isnat(days)]) / np.timedelta64(1, "D")
        if len(steps) > 3 and np.median(np.abs(steps)) > 300:  # as 24/01/30, 24/01/31 would be
            raise ConfigError(
                f"its dates, such as {next(iter(unsure))!r}, have no clear year. Write years with four digits."
            )
    if not unsure:
        return days, ""
    return days, "day first" if dayfirst else "month first"


def _is_day_first(unsure: dict[str, _Date], stated: bool | None) -> bool:
    """Whether the day comes before the month in the `unsure` dates. `stated` is `env.dayfirst`.

    A number above 12 shows which is the day. Without such a number, `stated` must say, unless the order makes no
    difference.
    """
    proofs: dict[bool, str] = {}
    for text, parts in unsure.items():
        if parts.first > 12:
            proofs[True] = text
        if parts.second > 12:
            proofs[False] = text
    examples = " and ".join(map(repr, proofs.values()))
    if len(proofs) > 1:
        raise ConfigError(f"day and month are not in one order: it has {examples}.")
    if proofs and stated is not None and stated not in proofs:
        raise ConfigError(f"day and month are not in one order: it has {examples}, and env.dayfirst is {stated}.")
    if proofs:
        return next(iter(proofs))
    doubtful = [text for text, parts in unsure.items() if parts.first != parts.second]
    if doubtful and stated is None:
        raise ConfigError(f"in {doubtful[0]!r}, day and month cannot be told apart. Set env.dayfirst to True or False.")
    return bool(stated)


def _day(parts: _Date, dayfirst: bool) -> date | None:
    """The date that `parts` spell, or None for a day that the calendar lacks.

    A two-digit year is the latest such year up to next year.
    """
    if parts.order == "ymd":
        year, month, day = parts.first, parts.second, parts.third
    elif parts.order == "dmy" or dayfirst:
        day, month, year = parts.first, parts.second, parts.third
    else:
        month, day, year = parts.first, parts.second, parts.third
    this_year = date.today().year
    if parts.order != "ymd" and year < 100:
        year += 2000 if 2000 + year <= this_year + 1 else 1900
    if year > this_year + 100:
        raise ConfigError(f"it has the year {year}. Write dates in the Gregorian calendar.")
    try:
        return date(year, month, day)
    except ValueError:
        return None


def _clock_of(text: str) -> tuple[float, float]:
    """Parse a time of day into seconds since midnight and the zone's offset in seconds, which is NaN if unknown."""
    if not text:
        return 0.0, np.nan
    parts = _CLOCK_PARTS.fullmatch(text.strip())
    if not parts:
        return np.nan, np.nan
    hour = int(parts["hour"])
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"][0] in "pP" else 0)
    seconds = 3600 * hour + 60 * int(parts["minute"] or 0) + float((parts["second"] or "0").replace(",", "."))
    if not parts["sign"]:
        return seconds, 3600.0 * _ZONE_HOURS.get((parts["zone"] or "").upper(), np.nan)
    offset = 3600.0 * int(parts["zone_hours"]) + 60 * int(parts["zone_minutes"] or 0)
    return seconds, -offset if parts["sign"] == "-" else offset
