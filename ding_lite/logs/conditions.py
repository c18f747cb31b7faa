"""Says in words where in a table something happens, and finds the columns that give away an action or a reward."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ding_lite.logs.columns import GAP, Column, DateColumn, LabelColumn
from ding_lite.logs.reading import Logs
from ding_lite.utils.seeding import generator_for_logs

_SAMPLED_ROWS = 20_000
_MOST_LABELS_TRIED = 30
_LEAST_GAIN = 0.1  # by which a condition must raise the rate of what it describes
_FEWEST_ROWS, _BINS = 50, 64
_GIVES_AWAY = 0.9  # the share of the reward's variance, or of the errors in guessing the action, that a column removes


def where(logs: Logs, rows: np.ndarray, is_marked: np.ndarray) -> str:
    """Up to two conditions that single out the marked ones among `rows`, such as "age > 61 and plan is 'basic'"."""
    sample = generator_for_logs().permutation(len(rows))[:_SAMPLED_ROWS]
    rows, is_marked, words = rows[sample], is_marked[sample], list[str]()
    for _ in range(2):
        rate = is_marked.mean()
        conditions = (each for column in logs.codec.obs for each in _conditions(column, logs.values[column.name][rows]))
        scored = ((is_marked[holds].sum() - rate * holds.sum(), text, holds) for text, holds in conditions)
        excess, text, holds = max(scored, key=lambda each: each[0], default=(0, "", rows))
        is_beyond_chance = excess > 2 * np.sqrt(len(rows) * rate * (1 - rate))
        if not is_beyond_chance or is_marked[holds].mean() < rate + _LEAST_GAIN * min(rate, 1 - rate):
            break
        bound = re.fullmatch(r"(.* (?:<=|>)) \S+", text)
        words = [each for each in words if not (bound and each.startswith(bound[1]))] + [text]  # the tighter one
        rows, is_marked = rows[holds], is_marked[holds]
    return " and ".join(words)


def _conditions(column: Column, values: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(column, LabelColumn):
        for index in np.bincount(values).argsort()[::-1][:_MOST_LABELS_TRIED].tolist():
            label = "empty" if column.labels[index] == GAP else repr(column.labels[index])
            yield f"{column.name} is {label}", values == index
            yield f"{column.name} is not {label}", values != index
        return
    is_a_date = isinstance(column, DateColumn)
    for name, numbers in zip([column.name] if is_a_date else column.number_names, values.reshape(len(values), -1).T):
        is_gap = np.isnan(numbers)
        yield f"{name} is empty", is_gap
        if is_gap.all():
            continue
        levels = np.unique(numbers[~is_gap]).tolist()
        if len(levels) <= 2 and not is_a_date:
            yield from ((f"{name} is {level:g}", numbers == level) for level in levels)
            continue
        for cut in np.unique(np.quantile(numbers[~is_gap], np.linspace(0.05, 0.95, 19), method="lower")).tolist():
            shown = pd.Timestamp(cut, unit="D").date() if is_a_date else f"{cut:.4g}"
            yield f"{name} <= {shown}", numbers <= cut
            yield f"{name} > {shown}", numbers > cut


def give_aways(logs: Logs) -> list[str]:
    """A sentence for each column of the observation that all but determines the action or the reward."""
    rows = generator_for_logs().permutation(len(logs.episode))[:_SAMPLED_ROWS]
    if len(rows) < _FEWEST_ROWS:
        return []
    action, sentences = logs.steps.action, []
    for column in logs.codec.obs:
        values = logs.values[column.name][rows].reshape(len(rows), -1)[:, 0]
        is_label = isinstance(column, LabelColumn)
        group = values if is_label else _bins(values)
        shares = [_errors_removed(group, action["choice"][rows, 0])] if "choice" in action else []
        if "control" in action:
            shares += [_variance_removed(values, group, is_label, each) for each in action["control"][rows].T]
        if max(shares) >= _GIVES_AWAY:
            sentences.append(
                f"Column {column.name!r} gives away the action. If it was filled in after the decision, leave it out "
                "of obs. If the decisions did follow it so closely, the logs cannot show what others would earn."
            )
        elif _variance_removed(values, group, is_label, logs.steps.reward[rows]) >= _GIVES_AWAY:
            sentences.append(
                f"Column {column.name!r} gives away the reward. If it is known only after the decision, leave it out "
                "of obs, or neither the policy nor its estimate means anything."
            )
    return sentences


def _bins(numbers: np.ndarray) -> np.ndarray:
    """Each number's bin, of up to `_BINS` with equally many rows. Gaps have one of their own."""
    known = numbers[~np.isnan(numbers)]
    count = min(_BINS, len(numbers) // 10)
    edges = np.unique(np.quantile(known, np.linspace(0, 1, count + 1), method="lower")) if len(known) else known
    return np.where(np.isnan(numbers), len(edges) + 1, edges.searchsorted(numbers))


def _errors_removed(group: np.ndarray, choice: np.ndarray) -> float:
    """The share of wrong guesses of `choice` that knowing `group` removes. One half of the rows guesses the other."""
    half = len(group) // 2
    counts = np.zeros((group.max() + 1, choice.max() + 1))
    np.add.at(counts, (group[:half], choice[:half]), 1)
    wrong_without = np.count_nonzero(choice[half:] != counts.sum(0).argmax())
    wrong = np.count_nonzero(choice[half:] != counts.argmax(1)[group[half:]])
    return 1 - wrong / wrong_without if wrong_without >= 10 else 0.0


def _variance_removed(values: np.ndarray, group: np.ndarray, is_label: bool, target: np.ndarray) -> float:
    """The share of the target's variance that its group's mean explains, or a straight line in the `values`."""
    half, target = len(group) // 2, target - target.mean(dtype=float)
    if not target[half:].var() > 0:
        return 0.0
    rows, sums = (np.bincount(group[:half], weights, group.max() + 1) for weights in (None, target[:half]))
    by_group = 1 - np.square(target[half:] - (sums / np.maximum(rows, 1))[group[half:]]).mean() / target[half:].var()
    filled = np.nan_to_num(values)
    by_line = 0.0 if is_label or not filled.var() > 0 else np.corrcoef(filled, target)[0, 1] ** 2
    return float(max(by_group, by_line))
