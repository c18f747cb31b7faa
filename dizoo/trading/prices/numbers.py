"""Numbers as people write them: decimal commas, thousands marks, currency signs, and K, M or B."""

import re
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from ding_lite.config import ConfigError

_MISSING = {"", ".", "-", "--", "---", "—", "–", "?", "na", "n/a", "n.a.", "nan", "nd", "null", "none", "<na>", "nat"}
_SIGNS = r"[$€£¥₹₩₽₺₿¢￥]|[A-Z]{1,2}\$|[A-Z]{3}|kr\.?|zł|Rs\.?|Fr\.?|元|円|원"
_FACTORS = {"K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12, "万": 1e4, "亿": 1e8, "億": 1e8, "%": 0.01}
_NUMBER = re.compile(
    rf"'?(?P<open>\()?(?P<sign>[-+−]?)(?:{_SIGNS})?(?P<inner>[-−]?)(?P<digits>[.,]?\d[\d.,'’]*)(?P<power>[eE][-+]?\d+)?"
    rf"(?:{_SIGNS})?(?P<factor>[kKmMbBT万亿億%])?(?(open)\))(?P<after>-?)"
)
_SAMPLE = 2000


def _parts(text: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch("".join(normalize("NFKC", text).split()).removeprefix('="').removesuffix('"'))


def looks_numeric(text: str) -> bool:
    return _parts(text) is not None


def is_missing(text: str) -> bool:
    return text.strip().casefold() in _MISSING or text.startswith("#")  # a spreadsheet's #N/A and its kin


def sample_of(column: "pd.Series[Any]", size: int) -> list[str]:
    """Cells from all along the column, as text, without the missing ones."""
    texts = map(str, column.iloc[:: max(1, len(column) // size)])
    return [text for text in texts if not is_missing(text)]


def decimal_mark(columns: "list[tuple[str, pd.Series[Any]]]", commas_separate: bool) -> str:
    """One mark for the whole file. "1.234" alone could be either, so other numbers must settle it."""
    votes: dict[str, str] = {}
    unsure: dict[str, list[str]] = {".": [], ",": [], "": []}
    for role, column in columns:
        for text in () if pd.api.types.is_numeric_dtype(column) else sample_of(column, _SAMPLE):
            digits = parts["digits"] if (parts := _parts(text)) else ""
            marks = re.findall("[.,]", digits)
            if marks and (len(marks) > 1 or not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits)):
                votes.setdefault(marks[-1] if marks.count(marks[-1]) == 1 else _other(marks[-1]), text)
            elif digits and role != "volume":
                unsure["".join(marks)].append(re.sub("['’]", "", digits))
    if len(votes) > 1:
        raise ConfigError(
            f"it has both {votes['.']!r} and {votes[',']!r}, so it uses two decimal marks. Make them one."
        )
    if votes or not (unsure["."] or unsure[","]):
        return next(iter(votes), ".")
    mark = "," if unsure[","] else "."
    if unsure[""] and not (unsure["."] and unsure[","]):  # the numbers with no mark show the true size
        size = np.median([float(text.replace(",", ".")) for text in unsure[mark]]) / np.median(
            list(map(float, unsure[""]))
        )
        return mark if size > 1000**-0.5 else _other(mark)
    if mark == "." and commas_separate:
        return "."
    raise ConfigError(
        f"in {unsure[mark][0]!r} the {mark!r} could be a decimal mark or a thousands mark. "
        "Set env.decimal to the decimal mark, '.' or ','."
    )


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def read_numbers(column: "pd.Series[Any]", mark: str, label: str, strict: "pd.Series[bool]") -> "pd.Series[float]":
    """Missing cells become NaN. Anything else unreadable is an error in the `strict` rows, and NaN in the others."""
    if mark == "." or pd.api.types.is_numeric_dtype(column):
        try:
            return column.astype(float)
        except (ValueError, TypeError):
            pass
    codes, texts = pd.factorize(column, use_na_sentinel=False)
    values = [_number(text, mark) if isinstance(text, str) else _typed(text) for text in texts]
    if len(unread := np.flatnonzero(np.array([value is None for value in values])[codes] & strict.to_numpy())):
        raise ConfigError(
            f"data row {unread[0] + 1:,} has {column.iloc[unread[0]]!r} in {label}, which is not a number with the "
            f"decimal mark {mark!r}. Correct it, or set env.decimal or env.columns."
        )
    return pd.Series(np.array(values, float)[codes], column.index)


def _typed(cell: Any) -> float | None:
    try:
        return np.nan if pd.isna(cell) else float(cell)
    except (TypeError, ValueError):
        return None


_GROUPED = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?:[{_other(mark)}'’]\d{{2,3}})*[{_other(mark)}'’]\d{{3}})(?:[{mark}](\d*))?"
    )
    for mark in ".,"
}


def _number(text: str, mark: str) -> float | None:
    if _other(mark) not in text:
        try:
            return float(text.replace(",", "."))
        except ValueError:
            pass
    if is_missing(text):
        return np.nan
    parts = _parts(text)
    if not parts or not (digits := _GROUPED[mark].fullmatch(parts["digits"])):
        return None
    value = float(f"0{''.join(filter(str.isdigit, digits[1]))}.{digits[2] or 0}{parts['power'] or ''}")
    negative = parts["open"] or parts["sign"] in ("-", "−") or parts["inner"] or parts["after"]
    return (-value if negative else value) * _FACTORS.get((parts["factor"] or "").upper(), 1.0)
