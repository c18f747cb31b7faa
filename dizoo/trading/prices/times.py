"""Times as people write them. Bars with a zone become UTC, except daily ones, which keep their own date."""

import re
import unicodedata
from datetime import date
from typing import Any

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
    r"(\d\d?)(?::?(\d\d))?(?::?(\d\d(?:[.,]\d+)?))?[\s-]*([AP]\.?M\.?)?\s*([A-Z][A-Z_/]*)?\s*(?:([-+])(\d\d?):?(\d\d)?)?",
    re.I,
)
_ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2}
_EPOCH_UNITS = (1e11, 1e14, 1e17)  # above each, the unit is a thousand times finer than seconds again
_EXCEL_DAYS, _EXCEL_EPOCH = (10_000, 80_000), 25_569
_Date = tuple[int, int, int, str]  # three numbers as written, and their order: "ymd", "dmy", or "??y"


def looks_like_time(text: str) -> bool:
    """Whether it could be a date. Numbers count only where they are of a date's or an epoch's size."""
    text = text.strip()
    if re.fullmatch(r"\d+(\.\d+)?(E\+\d+)?", text, re.I):
        return float(text) >= 1e8 or _date_of(text.removesuffix(".0")) is not None or 25_000 < float(text) < 55_000
    return _date_of(_apart(text)[0]) is not None


def looks_like_clock(text: str) -> bool:
    return ":" in text and _CLOCK_PARTS.fullmatch(text.strip()) is not None


def label_of(time: pd.Timestamp) -> str:
    return str(time).removesuffix(" 00:00:00")


def read_times(columns: "list[pd.Series[Any]]", dayfirst: bool | None) -> "tuple[pd.Series[Any], str]":
    """From one column, a date and a clock, or a year, a month and a day. NaT where a cell is no time."""
    if len(columns) == 1 and pd.api.types.is_datetime64_any_dtype(columns[0]):
        if columns[0].dt.tz is None:
            return columns[0].dt.as_unit("us"), ""
        return _settle(columns[0].dt.tz_localize(None), columns[0].dt.tz_convert("UTC").dt.tz_localize(None))
    if len(columns) == 1 and _is_count(columns[0]):
        return _from_counts(columns[0])
    texts = [column.astype(str).fillna("").str.strip().str.removesuffix(".0") for column in columns]
    if len(texts) == 3:
        return _from_text(texts[0] + "-" + texts[1] + "-" + texts[2], None, dayfirst)
    if len(texts) == 1 and all(
        re.fullmatch(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?", text) for text in sample_of(texts[0], 500)
    ):
        try:
            return pd.to_datetime(texts[0], format="ISO8601").dt.as_unit("us"), ""
        except ValueError:
            pass
    return _from_text(texts[0], texts[1] if len(texts) == 2 else None, dayfirst)


def _is_count(column: "pd.Series[Any]") -> bool:
    """Numbers that count time, unlike 20240131, which spells it."""
    sample = sample_of(column, 200)
    numbers = [text for text in sample if re.fullmatch(r"-?\d+([.,]\d+)?(E\+\d+)?", text.strip(), re.I)]
    if any("e" in text.lower() and len(text) < 14 for text in numbers):
        raise ConfigError(f"a spreadsheet has rounded its times, as in {numbers[0]!r}. Export it afresh.")
    return len(numbers) > len(sample) / 2 and not all(_date_of(_apart(text.removesuffix(".0"))[0]) for text in numbers)


def _from_counts(column: "pd.Series[Any]") -> "tuple[pd.Series[Any], str]":
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    if _EXCEL_DAYS[0] < numbers.min() and numbers.max() < _EXCEL_DAYS[1]:
        return pd.to_datetime(((numbers - _EXCEL_EPOCH) * 86_400).round(), unit="s").dt.as_unit(
            "us"
        ), "Excel day numbers"
    if numbers.abs().median() < 1e8:
        raise ConfigError(f"its times, such as {column.iloc[0]!r}, are neither dates nor epochs. Set env.columns.")
    # Each value is judged by its own size, since exports change unit halfway. A millisecond count from before 1973
    # is smaller than that allows, so it takes the unit of the values that are sure.
    unit = np.searchsorted(_EPOCH_UNITS, numbers.abs())
    if (unit[(numbers.abs() > 5e9).to_numpy()] == 0).any():
        unit = np.maximum(unit, 1)
    microseconds = (numbers * 1e6 / 1000.0**unit).round()
    return pd.to_datetime(microseconds, unit="us", errors="coerce").dt.as_unit("us"), "epoch times, as UTC"


def _from_text(
    texts: "pd.Series[str]", clocks: "pd.Series[str] | None", dayfirst: bool | None
) -> "tuple[pd.Series[Any], str]":
    """Dates and clocks repeat, so each distinct one is parsed once."""
    date_texts, clock_texts = zip(*map(_apart, texts.tolist()))
    if clocks is not None:
        width = 6 if any(len(text) > 4 for text in sample_of(clocks, 200)) else 4  # 93000 has lost its first zero
        clock_texts = tuple(text.zfill(width) if text.isdigit() else text for text in clocks.tolist())
    (date_codes, distinct), (clock_codes, distinct_clocks) = (
        pd.factorize(np.array(x, object)) for x in (date_texts, clock_texts)
    )
    days, note = _days([_date_of(text) for text in distinct], list(distinct), dayfirst)
    seconds, offsets = np.array([_clock_of(text) for text in distinct_clocks], float).T
    local = pd.Series(days[date_codes]) + pd.to_timedelta(seconds[clock_codes].round(6), unit="s")
    if np.isnan(offsets).all():
        return local.dt.as_unit("us"), note
    times, zones = _settle(local, local - pd.to_timedelta(np.nan_to_num(offsets)[clock_codes], unit="s"))
    return times, ", ".join(filter(None, [note, zones]))


def _settle(local: "pd.Series[Any]", utc: "pd.Series[Any]") -> "tuple[pd.Series[Any], str]":
    """Where the clocks change, a daily bar may be stamped an hour off midnight.

    Daily bars may be followed by one quote of the unfinished day for each symbol, which keeps its time of day.
    """
    days = local.dt.round("D")
    off = (local - days).abs() / pd.Timedelta("1h")
    is_a_day = off.isin([0, 1])
    others = local[~is_a_day].dropna()
    if (off == 0).sum() > is_a_day.sum() / 2:
        are_quotes = (others > local[is_a_day].max()).all() and len(others) <= days[is_a_day].value_counts().max()
        if others.empty or (are_quotes and days[is_a_day].nunique() > 1):
            return days.where(is_a_day, local).dt.as_unit("us"), ""
    return utc.dt.as_unit("us"), "times moved to UTC"


def _apart(text: str) -> tuple[str, str]:
    """The date's text and the clock's."""
    if text.isdigit() and len(text) in (12, 14):
        return text[:8], text[8:]
    clock = _CLOCK.search(text)
    return (text[: clock.start()], clock[1]) if clock else (text, "")


def _date_of(text: str) -> _Date | None:
    text = "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c)).strip(
        " '\"="
    )
    if text.isdigit():
        spelt = len(text) == 8 and 1800 < int(text[:4]) < 2200 and 0 < int(text[4:6]) < 13 and 0 < int(text[6:]) < 32
        return (int(text[:4]), int(text[4:6]), int(text[6:]), "ymd") if spelt else None
    if len(text) > 40 or re.search(r"[;|\t$%]|\d,\d{1,3}\b", text):
        return None
    digits, words = re.findall(r"\d+", text), re.findall(r"[^\W\d_]{3,}", text)
    months = [_MONTH_OF[word[:size]] for word in words for size in (4, 3) if word[:size] in _MONTH_OF]
    numbers, sizes = list(map(int, digits)), list(map(len, digits))
    if len(words) > 2 or max(sizes, default=9) > 4 or 3 in sizes:
        return None
    if months and sizes in ([4], [4, 1], [4, 2]):
        return numbers[0], months[-1], (numbers[1:] or [1])[0], "ymd"
    if months and len(numbers) == 2:
        return numbers[0], months[-1], numbers[1], "dmy"
    if re.fullmatch(r"\d{4}[-/m](0[1-9]|1[0-2])", text):
        return numbers[0], numbers[1], 1, "ymd"
    if (
        len(numbers) == 3
        and sizes[1] < 3
        and (sizes[0] < 4 or sizes[2] < 4)
        and sizes[2] + sizes[0] > 2
        and len(words) < 2
    ):
        return numbers[0], numbers[1], numbers[2], "ymd" if sizes[0] == 4 else "??y"
    return None


def _days(dates: list[_Date | None], texts: list[str], dayfirst: bool | None) -> tuple[np.ndarray, str]:
    unsure = {text: own for text, own in zip(texts, dates) if own and own[3] == "??y"}
    proofs = {index == 0: text for text, own in unsure.items() for index, number in enumerate(own[:2]) if number > 12}
    if len(proofs) > 1 or (dayfirst is not None and (not dayfirst) in proofs):
        told = f", and env.dayfirst is {dayfirst}" if len(proofs) == 1 else ""
        raise ConfigError(
            f"day and month are not in one order: it has {' and '.join(map(repr, proofs.values()))}{told}."
        )
    dayfirst = next(iter(proofs), dayfirst)
    if dayfirst is None and (doubt := next((text for text, own in unsure.items() if own[0] != own[1]), None)):
        raise ConfigError(f"in {doubt!r}, day and month cannot be told apart. Set env.dayfirst to True or False.")
    days = np.array([own and _day(own, bool(dayfirst)) for own in dates], "datetime64[us]")
    if any(own[2] < 100 for own in unsure.values()):
        steps = np.diff(days[~np.isnat(days)]).astype(float)
        if len(steps) > 3 and np.median(np.abs(steps)) > 300 * 86_400e6:  # as 24/01/30, 24/01/31 would be
            raise ConfigError(
                f"its dates, such as {next(iter(unsure))!r}, have no clear year. Write years with four digits."
            )
    return days, ("day first" if dayfirst else "month first") if unsure else ""


def _day(parts: _Date, dayfirst: bool) -> date | None:
    first, second, third, order = parts
    if order == "ymd":
        year, month, day = first, second, third
    else:
        year, (day, month) = third, (first, second) if order == "dmy" or dayfirst else (second, first)
        year += 0 if year > 99 else 2000 if 2000 + year <= date.today().year + 1 else 1900
    if year > date.today().year + 100:
        raise ConfigError(f"it has the year {year}. Write dates in the Gregorian calendar.")
    try:
        return date(year, month, day)
    except ValueError:
        return None


def _clock_of(text: str) -> tuple[float, float]:
    """Seconds since midnight, and the zone's offset in seconds, which is NaN if none is given or known."""
    if not text:
        return 0.0, np.nan
    if not (parts := _CLOCK_PARTS.fullmatch(text.strip())):
        return np.nan, np.nan
    hour, minute, second, half, zone, sign, zone_hours, zone_minutes = parts.groups()
    hours = int(hour) % 12 + 12 * (half[0] in "pP") if half else int(hour)
    offset = 3600.0 * _ZONE_HOURS.get((zone or "").upper(), np.nan)
    if sign:
        offset = int(f"{sign}1") * (3600.0 * int(zone_hours) + 60 * int(zone_minutes or 0))
    return 3600 * hours + 60 * int(minute or 0) + float((second or "0").replace(",", ".")), offset
