"""Converts the cells of a logged table to numbers. A cell that could be read in two ways is refused."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ding_lite.data.table_numbers import is_missing, looks_numeric, number_digits, parse_numbers, proven_decimal_mark
from ding_lite.data.table_order import is_text_column
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.utils.errors import brief

_TRUTH_VALUES = {"true": "1", "false": "0", "yes": "1", "no": "0"}
# Letters are refused, though prices may have them: "5m" may be minutes, and "SKU12" a label.
_LETTER = re.compile(r"(?![eE][-+]?\d)[^\W\d_]")
_BARE_NUMBER = re.compile(r"[-+]?(?:\d[\d.,'’\s]*|[.,]\d+)(?:[eE][-+]?\d+)?")
_DOUBTFUL = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_DOTTED_DATE = re.compile(r"\d+\.\d\d?\.\d+")
_THREE_DIGITS = re.compile(r"[-+]?\d{3}")


def table_decimal_mark(frame: pd.DataFrame, value_names: Sequence[str], separator: str | None) -> str | None:
    """The table's decimal mark, "." or ",", or None if the table leaves it in doubt.

    It is for the columns whose own cells, such as 1.250, could be read either way.

    Only the columns that are read as numbers, `value_names`, can prove a decimal comma: "1,2" may be a label.
    """
    values = [column for name, column in frame.items() if name in value_names]
    marks = {_proven_mark(column) for column in values} - {None}
    if marks:
        return marks.pop() if len(marks) == 1 else None
    if any(_has_doubtful(column, ",") for column in values):
        return None
    other_marks = {_proven_mark(column) for name, column in frame.items() if name not in value_names}
    if separator in (None, ",") or "." in other_marks:
        return "."
    if "," in other_marks:
        return None
    for column in values:
        if _has_doubtful(column, ".") and column.str.fullmatch(_THREE_DIGITS).any():
            return None  # 980 beside 1.250
    return "."


def column_numbers(column: "pd.Series[Any]", decimal: str | None) -> np.ndarray:
    """A column's cells as numbers: (rows,), or (rows, n) if each cell holds a list of n.

    `decimal` is the decimal mark to use where the column's own cells prove none.
    """
    _refuse(column, column.isna().to_numpy(), "")
    if isinstance(column.iloc[0], str) and column.iloc[0].lstrip().startswith("["):  # an array, as `to_csv` prints it
        arrays = [_printed_array(str(cell)) for cell in column]
        _refuse(column, np.array([np.isnan(array).any() for array in arrays]), ", which is not a whole list of numbers")
        column = pd.Series(arrays, name=column.name)
    if isinstance(column.iloc[0], list | tuple | np.ndarray):
        arrays = [_flat_array(cell) for cell in column]
        is_other_length = np.array([len(array) != len(arrays[0]) for array in arrays])
        _refuse(column, is_other_length, f", but row 0 holds {len(arrays[0])} numbers")
        return np.stack(arrays)
    if pd.api.types.is_timedelta64_dtype(column):
        return np.asarray(column.dt.total_seconds())
    values = column.infer_objects().to_numpy()
    return values if values.dtype.kind in "biuf" else _text_numbers(column, decimal)


def numbers_with_gaps(column: "pd.Series[Any]", decimal: str | None) -> np.ndarray:
    """`column_numbers`, with NaN for an empty cell, and for one that stands for no value, as "n/a" does."""
    is_gap = gaps_in(column)
    if is_gap.all():
        return np.full(len(column), np.nan)
    rows = np.where(is_gap, is_gap.argmin(), np.arange(len(column)))  # so that an error has the right row's number
    numbers = column_numbers(column.iloc[rows], decimal).astype(np.float64)
    numbers[is_gap] = np.nan
    return numbers


def gaps_in(column: "pd.Series[Any]") -> np.ndarray:
    """Which cells of a column of numbers or dates hold no value."""
    is_gap = column.isna().to_numpy()
    if pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column):
        return is_gap
    cells = column.to_numpy(object)
    return is_gap | np.array([type(cell) is str and not cell[-1:].isdigit() and is_missing(cell) for cell in cells])


def is_a_number(cell: Any) -> bool:
    """Whether `column_numbers` could read this cell. Yes and no are left to be labels."""
    if not isinstance(cell, str):
        return isinstance(cell, int | float | Decimal | np.number | np.bool_ | list | tuple | np.ndarray)
    if cell.lstrip().startswith("["):
        return not np.isnan(_printed_array(cell)).any()
    if _LETTER.search(cell):
        return cell.strip().lower() in ("true", "false", "inf", "-inf")
    return looks_numeric(cell) and not _DOTTED_DATE.fullmatch(cell.strip())


def numbers_or_labels(column: "pd.Series[Any]", decimal: str | None) -> "pd.Series[Any]":
    """A step column as numbers, if every cell is one. Times, dates and labels are returned as they are."""
    if not is_text_column(column):
        return column
    texts = column.astype(str).str.strip()
    if not all(map(_BARE_NUMBER.fullmatch, texts.unique())):
        return column
    if all(parse_numbers(texts, mark)[1].any() for mark in ".,"):  # such as 31.12.2024
        return column
    return pd.Series(_text_numbers(texts, decimal), column.index, name=column.name)


def _text_numbers(column: "pd.Series[Any]", decimal: str | None) -> np.ndarray:
    mark = _proven_mark(column) or decimal
    if mark is None:
        is_doubtful = [isinstance(cell, str) and bool(_DOUBTFUL.fullmatch(number_digits(cell))) for cell in column]
        advice = "Set policy.collect.decimal to the decimal mark, '.' or ','"
        _refuse(column, np.array(is_doubtful), f", which could have a decimal mark or a thousands mark. {advice}")
        mark = "."
    if mark == ".":
        try:
            plain = pd.to_numeric(column.astype(str)).to_numpy()  # which keeps whole numbers whole
        except ValueError:
            pass
        else:
            _refuse(column, pd.isna(plain), ", which is not one number")
            return plain
    cells = column.astype(object).map(_without_words)
    numbers, _ = parse_numbers(cells, mark)
    _refuse(column, np.isnan(numbers), f", which is not one number with the decimal mark {mark!r}")
    return numbers


def _without_words(cell: Any) -> Any:
    """True and yes become "1", false and no "0". Any other text with a letter becomes empty, and so is refused."""
    if not isinstance(cell, str) or not _LETTER.search(cell):
        return cell
    return _TRUTH_VALUES.get(cell.strip().lower(), "")


def _marked_digits(column: "pd.Series[Any]") -> Iterator[str]:
    """The digits of each text cell that has a point or a comma; "" for a cell that is no number."""
    if pd.api.types.is_numeric_dtype(column):
        return
    for cell in column.to_numpy(object):
        if isinstance(cell, str) and ("." in cell or "," in cell):
            yield number_digits(cell)


def _proven_mark(column: "pd.Series[Any]") -> str | None:
    """The decimal mark of the first cell that proves one. A date such as 31.12.2024 proves none."""
    for digits in _marked_digits(column):
        if not digits or _DOTTED_DATE.fullmatch(digits):
            return None
        if mark := proven_decimal_mark(digits):
            return mark
    return None


def _has_doubtful(column: "pd.Series[Any]", mark: str) -> bool:
    return any(mark in digits and _DOUBTFUL.fullmatch(digits) for digits in _marked_digits(column))


def _printed_array(text: str) -> np.ndarray:
    """The numbers in "[1. 2.]" or "[[1, 2], [3, 4]]", with NaN for anything else, such as NumPy's "..."."""
    return np.asarray(pd.to_numeric(np.array(re.findall(r"[^][,\s]+", text), object), errors="coerce"), float)


def _flat_array(cell: Any) -> np.ndarray:
    parts = [np.ravel(part) for part in cell]
    return np.concatenate(parts) if parts else np.zeros(0)


def _refuse(column: "pd.Series[Any]", is_wrong: np.ndarray, why: str) -> None:
    if is_wrong.any():
        row = int(is_wrong.argmax())
        content = "is empty" if column.isna().iloc[row] else f"holds {brief(column.iloc[row])}"
        raise ContractViolation(f"column {column.name!r} {content} in row {row:,}, counted from 0{why}.")
