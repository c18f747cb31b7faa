"""What was going on at the time of each decision, which an estimate must allow for though no column holds it.

If calls and sales both rose in one month, calls would otherwise get the credit.
"""

from dataclasses import replace

import numpy as np

from ding_lite.envs.contract.layout import Arrays, Field, ObsLayout
from ding_lite.logs.reading import Logs
from ding_lite.utils.seeding import generator_for_logs

CONTEXT = "context"
_WINDOWS = (25, 150)  # rows
_MOST_ACTION_COLUMNS = 4
_GROUPS = 8


def with_context(logs: Logs) -> tuple[ObsLayout, Arrays]:
    """The observations for an estimate's models. Where the logs have a time, they have a field `CONTEXT` too."""
    layout, obs = logs.codec.spec().obs, logs.steps.obs
    if logs.time is None or np.ptp(logs.time) == 0:
        return layout, obs
    context = nearby_means(_actions_and_rewards(logs), logs.time, logs.episode)
    fields = layout.fields | {CONTEXT: Field(CONTEXT, context.shape[1:], "float32")}
    return replace(layout, fields=fields), obs | {CONTEXT: context}


def _actions_and_rewards(logs: Logs) -> np.ndarray:
    action, columns = logs.steps.action, [logs.steps.reward[:, None]]
    if "choice" in action:
        commonest = np.argsort(-np.bincount(action["choice"][:, 0]), kind="stable")[:-1]
        columns.append(action["choice"] == commonest[:_MOST_ACTION_COLUMNS])
    if "control" in action:
        columns.append(action["control"][:, :_MOST_ACTION_COLUMNS])
    return np.concatenate(columns, 1, dtype=np.float32)


def nearby_means(values: np.ndarray, time: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """For each row, the means of `values`, (rows, k), in windows just before and just after it: (rows, 4·k).

    No window has a row of the row's own episode, so nothing that followed from a decision is in its context.
    """
    rng = generator_for_logs()
    order = np.lexsort([rng.random(len(time)), time])  # the table's order within one time may be by action
    group = rng.integers(_GROUPS, size=episode.max() + 1)[episode[order]]
    centre = values.mean(0, dtype=float)
    means = np.zeros((len(time), 2 * len(_WINDOWS), values.shape[1]), np.float32)
    for own in range(_GROUPS):
        rows, others = np.flatnonzero(group == own), np.flatnonzero(group != own)
        sums = np.concatenate([0 * centre[None], (values[order[others]] - centre).cumsum(0)])
        place = others.searchsorted(rows)
        for index, reach in enumerate(sign * size for size in _WINDOWS for sign in (-1, 1)):
            end = (place + reach).clip(0, len(others))
            # A window that the table's end cuts short counts as average for the rest.
            means[order[rows], index] = centre + (sums[end] - sums[place]) / reach
    return means.reshape(len(time), -1)
