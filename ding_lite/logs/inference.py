"""Decides from a table's cells what kind each column is, and makes the `TableCodec` for them."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd

from ding_lite.data.logged_table import LoggedTable
from ding_lite.data.table_cells import gaps_in, is_a_number
from ding_lite.data.table_roles import NUMBERED
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.logs.actions import ActionColumns, Control, Label
from ding_lite.logs.columns import (
    GAP,
    Column,
    DateColumn,
    DatePart,
    LabelColumn,
    NumberColumn,
    dates_as_days,
    distinct_labels,
    label_key,
    label_of,
    only_reading,
)
from ding_lite.logs.settings import Declared
from ding_lite.utils.errors import brief
from ding_lite.utils.notices import inform

Kind = Literal["number", "label", "date"]
_SAMPLED_CELLS = 2000
_MOSTLY = 0.8  # with this share of numbers or dates, the other cells are taken for slips
_FEWEST_ROWS_OF_A_LABEL, _MOST_LABELS = 5, 1000
_MOST_CHOICES = 1000
_MOST_LEVELS, _ROWS_FOR_A_LEVEL = 30, 5  # a numeric action with so few values, each so often, is discrete
_SAMPLED_DATES = 50
_IN_STEP = 0.9  # a correlation of ranks
_NAMES_A_CODE = re.compile(r"(?i:(^|[\W_])(id|code|sku))$|[a-z](Id|ID|Code)$")


def kind_of(cells: "pd.Series[Any]", declared: Declared | None) -> Kind:
    if declared is not None:
        return "label" if isinstance(declared, list) else "number"
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "label"
    if pd.api.types.is_numeric_dtype(cells) or pd.api.types.is_timedelta64_dtype(cells):
        return "number"
    filled = cells.dropna()
    sample = filled.iloc[np.linspace(0, len(filled) - 1, min(len(filled), _SAMPLED_CELLS)).astype(int)]
    sample = sample[~gaps_in(sample)] if len(sample) else sample
    if not len(sample):
        return "label"
    if np.mean(list(map(is_a_number, sample))) >= _MOSTLY:
        return "number"
    some = sample.iloc[:: math.ceil(len(sample) / _SAMPLED_DATES)]
    is_a_date = [dates_as_days(some.iloc[[row]]) is not None for row in range(len(some))]
    return "date" if np.mean(is_a_date) >= _MOSTLY else "label"


def observation_column(
    table: LoggedTable, name: str, kind: Kind, declared: Declared | None, is_the_time: bool, following: str | None
) -> Column:
    """`following` is the column with this one's next value, if there is one. It may show further labels."""
    cells = table.frame[name]
    if kind == "number":
        values = table.numbers(name, may_have_gaps=True)
        return NumberColumn(name=name, width=values.shape[1], fill=_fill(name, values), decimal=table.decimal)
    if kind == "date":
        return _date_column(cells, is_the_time)
    counts = _label_counts(pd.concat([cells, table.frame[following].dropna()]).rename(name) if following else cells)
    common = [label for label, count in counts.most_common(_MOST_LABELS) if count >= _FEWEST_ROWS_OF_A_LABEL]
    if declared is not None:
        listed = list(dict.fromkeys(map(label_of, declared)))
        _refuse_undeclared(name, [label for label in counts if label != GAP], listed, "observation_space")
        seen = set(map(label_key, counts))
        counts.update({label: 0 for label in listed if label_key(label) not in seen})
    elif len(counts) > 50 and sum(counts[label] for label in common) < counts.total() / 2:
        raise ContractViolation(
            f"column {name!r} has {len(counts):,} different labels in {len(cells):,} rows, as an id or free text "
            "does, so nothing can be learnt from it. Leave it out of obs in policy.collect.columns."
        )
    rare = sorted(counts.keys() - set(common))
    return LabelColumn(name=name, labels=[*sorted(common), *rare], common=len(common))


def _fill(name: str, values: np.ndarray) -> float | None:
    is_gap = np.isnan(values)
    if is_gap.all():
        raise ContractViolation(f"column {name!r} is empty in every row. Leave it out of policy.collect.columns.")
    return float(np.median(values[~is_gap])) if is_gap.any() else None


def keeps_pace_with(cells: "pd.Series[Any]", times: np.ndarray | None) -> bool:
    """Whether these dates advance with the decisions' `times`, or else with the rows, as a due date does."""
    readings = dates_as_days(cells)
    if not readings:
        return False
    both = pd.DataFrame(
        {"day": only_reading(cells, readings)[1], "time": range(len(cells)) if times is None else times}
    )
    return bool(abs(both.corr("spearman").to_numpy()[0, 1]) > _IN_STEP)


def _date_column(cells: "pd.Series[Any]", is_the_time: bool) -> DateColumn:
    readings = dates_as_days(cells)
    if readings is None:
        raise ContractViolation(f"column {cells.name!r} has {_odd_date(cells)}. Write all its dates as 2024-01-31.")
    order, days = only_reading(cells, readings)
    known = days[~np.isnan(days)]
    # Each later decision would lie beyond all the days that the policy has seen.
    parts: list[DatePart] = ["weekday"] if is_the_time else ["days", "weekday"]
    if np.ptp(known % 1) > 0:
        parts.append("time of day")
    if np.ptp(known) >= 2 * 365:  # so that the part for learning has seen every season
        parts.append("time of year")
    return DateColumn(name=str(cells.name), order=order, parts=parts, fill=_fill(str(cells.name), days))


def _odd_date(cells: "pd.Series[Any]") -> str:
    """In words, the first cell that is no date in the form of those before it."""
    fitting, unfitting = int(gaps_in(cells).argmin()), len(cells)
    while unfitting - fitting > 1:
        middle = (fitting + unfitting) // 2
        fitting, unfitting = (fitting, middle) if dates_as_days(cells.iloc[:middle]) is None else (middle, unfitting)
    return f"dates, but {brief(cells.iloc[fitting])} in row {fitting:,}, counted from 0, is none of their form"


def _label_counts(cells: "pd.Series[Any]") -> Counter[str]:
    """The rows of each label, under its commonest spelling."""
    places, labels = distinct_labels(cells)
    rows = np.bincount(places)
    spellings: dict[str, str] = {}
    counts = Counter[str]()
    for place in np.argsort(-rows, kind="stable").tolist():
        label = labels[place]
        usual = spellings.setdefault(label_key(label), label)
        counts[usual] += int(rows[place])
    if others := [label for label in labels if label not in counts]:
        inform(f"In column {cells.name!r}, case does not count: {others[0]!r} is {spellings[label_key(others[0])]!r}.")
    return counts


def _refuse_undeclared(name: str, labels: Sequence[str], declared: Sequence[str], option: str) -> None:
    known = set(map(label_key, declared))
    if others := [label for label in labels if label_key(label) not in known]:
        raise ContractViolation(f"column {name!r} holds {brief(others)}, which env.{option} does not list.")


def action_cells(table: LoggedTable, kinds: Mapping[str, Kind]) -> dict[str, Any]:
    """Each action column's numbers, (rows, numbers in a cell), or else its cells."""
    cells: dict[str, Any] = {}
    for name, kind in kinds.items():
        column = table.frame[name]
        if column.isna().any():
            raise ContractViolation(
                f"column {name!r} is empty in row {column.isna().argmax():,}, counted from 0, and in "
                f"{column.isna().sum():,} rows in all. Leave out those whose action is unknown. Where nothing was "
                "done, write a label such as 'nothing': pandas reads 'None' and 'NA' as empty."
            )
        is_true_or_false = label_of(column.iloc[0]).lower() in ("true", "false")
        cells[name] = table.numbers(name) if kind == "number" and not is_true_or_false else column
    return cells


def action_columns(
    cells: Mapping[str, Any], declared: Mapping[str, Declared], may_be_choices: bool, has_probabilities: bool
) -> ActionColumns:
    """Without `may_be_choices`, numbers are continuous. Whole ones with probabilities, or named as ids, are codes."""
    controls, labels = [], dict[str, list[Label]]()
    for name, column in cells.items():
        space, is_an_id = declared.get(name), bool(_NAMES_A_CODE.search(name))
        if isinstance(space, list):
            seen = distinct_labels(pd.Series(one_label_a_row(column), name=name))[1]
            _refuse_undeclared(name, seen, list(map(label_of, space)), "action_space")
            labels[name] = list({label_key(label_of(label)): label for label in space}.values())
        elif isinstance(column, pd.Series):
            labels[name] = _text_labels(column)
        elif space is None and may_be_choices and (levels := _levels(column, has_probabilities or is_an_id)):
            labels[name] = levels
        else:
            controls.append(_control(name, column, space))
    stems = {match[1] if (match := NUMBERED.fullmatch(name)) else None for name in cells}
    is_vector = not labels and len(stems) == 1 and None not in stems
    choices = _choices(labels, cells, declared) if labels else []
    return ActionColumns(names=list(cells), choices=choices, controls=controls, is_vector=is_vector)


def one_label_a_row(column: Any) -> Any:
    return column[:, 0] if isinstance(column, np.ndarray) else column.to_numpy()


def _text_labels(column: "pd.Series[Any]") -> list[Label]:
    labels = sorted(_label_counts(column))
    if {label.lower() for label in labels} <= {"true", "false"}:
        return [label.lower() == "true" for label in labels]
    typed = {label_of(cell): cell for cell in column.drop_duplicates().tolist() if isinstance(cell, int | float)}
    return [typed.get(label, label) for label in labels]


def _levels(numbers: np.ndarray, are_codes_if_whole: bool) -> list[Label]:
    """The few values of a numeric action, such as discounts of 0, 5 and 10. Empty if it has many."""
    values = np.unique(numbers)
    are_whole = (values == values.round()).all()
    are_few = len(values) <= min(_MOST_LEVELS, max(2, len(numbers) / _ROWS_FOR_A_LEVEL))
    if numbers.shape[1] > 1 or not np.isfinite(values).all() or not (are_few or (are_whole and are_codes_if_whole)):
        return []
    if are_whole:
        return [int(value) for value in values]
    return list(dict.fromkeys(float(label_of(value)) for value in values))


def _control(name: str, numbers: np.ndarray, space: Any) -> Control:
    least, most = numbers.min(0).astype(float), numbers.max(0).astype(float)
    if not np.isfinite([least, most]).all():
        raise ContractViolation(f"column {name!r} holds an infinite number.")
    if space is None:
        if (numbers == numbers.round()).all():
            inform(f"Column {name!r} is read as an amount. If its numbers are codes, list them as env.action_space.")
        return Control(name=name, low=least.tolist(), high=most.tolist())
    try:
        low, high = (np.broadcast_to(np.ravel(space[side]), least.shape) for side in ("low", "high"))
    except ValueError:
        raise ContractViolation(f"env.action_space must have {len(least)} bounds for column {name!r}.") from None
    largest = np.finfo(np.float32).max
    low, high = np.where(low <= -largest, least, low), np.where(high >= largest, most, high)
    return Control(name=name, low=low.tolist(), high=high.tolist())


def _choices(
    labels: Mapping[str, list[Label]], cells: Mapping[str, Any], declared: Mapping[str, Declared]
) -> list[list[Label]]:
    """The combinations of labels that the logs show. If all the labels are declared, every combination."""
    if len(labels) == 1 or labels.keys() <= declared.keys():
        count, places = math.prod(map(len, labels.values())), product(*(range(len(each)) for each in labels.values()))
    else:
        alone = (ActionColumns(names=[name], choices=[[x] for x in each], controls=[]) for name, each in labels.items())
        indices = [each.indices_of({each.names[0]: one_label_a_row(cells[each.names[0]])}) for each in alone]
        seen = np.unique(np.stack(indices, 1), axis=0)
        count, places = len(seen), iter(seen)  # type: ignore[assignment]
    if count > _MOST_CHOICES:
        raise ContractViolation(
            f"{brief(list(labels))} make {count:,} different actions, and the limit is {_MOST_CHOICES:,}."
        )
    return [[each[index] for each, index in zip(labels.values(), row)] for row in places]
