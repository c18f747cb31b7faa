"""Parses numbers as people write them in tables: decimal commas, thousands marks, currency signs, and K, M or B."""

import re
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

_MISSING = {"", ".", "-", "--", "---", "—", "–", "?", "na", "n/a", "n.a.", "nan", "nd", "null", "none", "<na>", "nat"}
_CURRENCY = r"[$€£¥₹₩₽₺₿¢￥]|[A-Z]{1,2}\$|[A-Z]{3}|kr\.?|zł|Rs\.?|Fr\.?|元|円|원"
_MULTIPLIERS = {"K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12, "万": 1e4, "亿": 1e8, "億": 1e8, "%": 0.01}
_NUMBER = re.compile(
    rf"""
    '?                          # a spreadsheet's mark for text
    (?P<bracket>\()?            # accountants write -5 as (5)
    (?P<sign>[-+−]?) (?:{_CURRENCY})? (?P<sign_after_currency>[-−]?)
    (?P<digits>[.,]?\d[\d.,'’]*) (?P<exponent>[eE][-+]?\d+)?
    (?:{_CURRENCY})? (?P<multiplier>[kKmMbBT万亿億%])?
    (?(bracket)\)) (?P<trailing_sign>-?)
    """,
    re.VERBOSE,
)
_SPACE_BETWEEN_DIGITS = re.compile(r"(?<=\d) (?=\d)")
_DECIMAL_OR_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_THOUSANDS_MARK = {".": ",", ",": "."}
# By decimal mark: the whole part, perhaps in groups (of two digits in India), and the fraction.
_WHOLE_AND_FRACTION = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(?:[,'’]\d{2,3})*[,'’]\d{3})(?:\.(\d*))?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(?:[.'’]\d{2,3})*[.'’]\d{3})(?:,(\d*))?"),
}


def is_missing(text: str) -> bool:
    """Whether a cell is empty, or stands for no value, as "null" and a spreadsheet's "#N/A" do."""
    return text.strip().casefold() in _MISSING or text.startswith("#")


def looks_numeric(text: str) -> bool:
    """Whether a cell has the form of a number, whichever its decimal mark is."""
    return _number_parts(text) is not None


def number_digits(text: str) -> str:
    """A number's digits with their points and commas: "1,234.5" of "-$1,234.5K". Empty if `text` is no number."""
    parts = _number_parts(text)
    return parts["digits"] if parts else ""


def proven_decimal_mark(digits: str) -> str | None:
    """The decimal mark that `digits` prove: "," for "0,5" or "1.234.567". None for "12", and for "1.234"."""
    marks = re.findall("[.,]", digits)
    if not marks or _DECIMAL_OR_THOUSANDS.fullmatch(digits):
        return None
    last = marks[-1]
    return last if marks.count(last) == 1 else _THOUSANDS_MARK[last]


def parse_numbers(column: "pd.Series[Any]", decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number, and whether the cell is unreadable; both (rows,). Missing and unreadable cells are NaN."""
    if decimal == "." or pd.api.types.is_numeric_dtype(column):
        try:
            return column.astype(float).to_numpy(), np.zeros(len(column), bool)
        except (ValueError, TypeError):
            pass  # some cell is more than plain digits, so each distinct cell is parsed by itself
    codes, cells = pd.factorize(column, use_na_sentinel=False)
    numbers = [_from_text(cell, decimal) if isinstance(cell, str) else _from_value(cell) for cell in cells]
    is_unreadable = np.array([number is None for number in numbers], bool)
    return np.array(numbers, float)[codes], is_unreadable[codes]


def _number_parts(text: str) -> re.Match[str] | None:
    text = _SPACE_BETWEEN_DIGITS.sub("'", normalize("NFKC", text))  # a thousands mark, so "1 2" is not 12
    text = "".join(text.split())
    return _NUMBER.fullmatch(text.removeprefix('="').removesuffix('"'))


def _from_value(cell: Any) -> float | None:
    try:
        return np.nan if pd.isna(cell) else float(cell)
    except (TypeError, ValueError):
        return None


def _from_text(text: str, decimal: str) -> float | None:
    """The number that `text` spells: NaN for a missing value, and None if it is no number with this decimal mark."""
    if _THOUSANDS_MARK[decimal] not in text:
        try:
            return float(text.replace(",", "."))
        except ValueError:
            pass
    if is_missing(text):
        return np.nan
    parts = _number_parts(text)
    digits = _WHOLE_AND_FRACTION[decimal].fullmatch(parts["digits"]) if parts else None
    if not parts or not digits:
        return None
    whole = re.sub(r"\D", "", digits[1])
    number = float(f"0{whole}.{digits[2] or 0}{parts['exponent'] or ''}")
    if parts["bracket"] or parts["sign"] in ("-", "−") or parts["sign_after_currency"] or parts["trailing_sign"]:
        number = -number
    if parts["multiplier"]:
        number *= _MULTIPLIERS[parts["multiplier"].upper()]
    return number
