"""The numbers in a price file: which decimal mark the file uses, and its columns as floats."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ding_lite.config import ConfigError
from ding_lite.data import is_missing, number_digits, parse_numbers, proven_decimal_mark

_SAMPLE = 2000


def sample_of(column: "pd.Series[Any]", size: int) -> list[str]:
    """About `size` cells from all along the column, as text, without the missing ones."""
    texts = map(str, column.iloc[:: max(1, len(column) // size)])
    return [text for text in texts if not is_missing(text)]


def decimal_mark(columns: "Iterable[tuple[str, pd.Series[Any]]]", has_decimal_points: bool) -> str:
    """The file's decimal mark, "." or ",", judged from the cells of (role, column) pairs.

    "1.234" could have either mark, so other numbers settle it. If none does, `has_decimal_points` lets a point pass as
    the decimal mark.
    """
    proofs: dict[str, str] = {}  # for each mark, a cell that proves it
    doubtful: dict[str, list[str]] = {".": [], ",": []}  # prices such as 1.234, by the mark in them
    whole_prices: list[float] = []
    for role, column in columns:
        if pd.api.types.is_numeric_dtype(column):
            continue
        for text in sample_of(column, _SAMPLE):
            digits = number_digits(text)
            if mark := proven_decimal_mark(digits):
                proofs.setdefault(mark, text)
            elif digits and role != "volume":
                if written_mark := re.search("[.,]", digits):
                    doubtful[written_mark[0]].append(digits)
                else:
                    whole_prices.append(float(re.sub(r"\D", "", digits)))
    if len(proofs) > 1:
        raise ConfigError(
            f"it has both {proofs['.']!r} and {proofs[',']!r}, so it uses two decimal marks. Make them one."
        )
    if proofs:
        return next(iter(proofs))
    if not (doubtful["."] or doubtful[","]):
        return "."
    mark, other_mark = (",", ".") if doubtful[","] else (".", ",")
    if whole_prices and not doubtful[other_mark]:  # the prices with no mark show the true size
        as_fractions = [float(digits.replace(",", ".")) for digits in doubtful[mark]]
        return mark if np.median(as_fractions) > np.median(whole_prices) / 1000**0.5 else other_mark
    if mark == "." and has_decimal_points:
        return "."
    raise ConfigError(
        f"in {doubtful[mark][0]!r} the {mark!r} could be a decimal mark or a thousands mark. "
        "Set env.decimal to the decimal mark, '.' or ','."
    )


def read_numbers(column: "pd.Series[Any]", decimal: str, label: str, strict: "pd.Series[bool]") -> "pd.Series[float]":
    """Parse a column as floats, with NaN for missing cells. `label` names the column in errors.

    Any other unreadable cell is an error in the `strict` rows, and NaN in the rest.
    """
    numbers, is_unreadable = parse_numbers(column, decimal)
    refused = np.flatnonzero(is_unreadable & strict.to_numpy())
    if len(refused):
        raise ConfigError(
            f"data row {refused[0] + 1:,} has {column.iloc[refused[0]]!r} in {label}, which is not a number with the "
            f"decimal mark {decimal!r}. Correct it, or set env.decimal or env.columns."
        )
    return pd.Series(numbers, column.index)
