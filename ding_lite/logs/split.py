"""Parts the logs' episodes into those for learning, for choosing the checkpoint, and for the one final estimate."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ding_lite.logs.columns import LabelColumn, label_key
from ding_lite.logs.reading import Logs
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.seeding import generator_for_logs

_LEARNING, _CHOOSING = 0.55, 0.15  # shares of the episodes
FEWEST_EPISODES = 100
"""With fewer, all are learnt from, and nothing is estimated."""
_FEWEST_FINISHED = 0.1  # the share of episodes that must have had time to end, for a split by time
_NEARLY = 0.98  # so that months of unequal length do not count
_FINGERPRINTS = 256
_CHANCE_MATCHES = 0.02  # of those, beyond what rows that repeat by chance explain


class Split(NamedTuple):
    """The episodes of each part."""

    learning: np.ndarray
    choosing: np.ndarray
    final: np.ndarray
    is_by_time: bool = False


def split_of(logs: Logs) -> Split:
    """The earliest episodes are learnt from, or with no time a random share. No seed changes it."""
    count = len(logs.starts)
    if count < FEWEST_EPISODES or not logs.has_whole_episodes:
        return Split(np.arange(count), np.arange(0), np.arange(0))
    finished = had_time_to_end(logs)
    order = generator_for_logs().permutation(count if finished is None else finished)
    is_by_time = False
    if logs.time is not None and finished is not None:
        started = logs.time[logs.starts[order]]
        order, is_by_time = order[started.argsort(kind="stable")], bool(np.ptp(started) > 0)
    learning, choosing, final = np.split(
        order, [int(share * len(order)) for share in (_LEARNING, _LEARNING + _CHOOSING)]
    )
    # A late episode that is marked as ended may only have reached the end of the logs.
    late = np.setdiff1d(np.flatnonzero(~logs.steps.terminated[logs.is_last]), order)
    return Split(np.union1d(learning, late), np.sort(choosing), np.sort(final), is_by_time)


def had_time_to_end(logs: Logs) -> np.ndarray | None:
    """The episodes that began long enough before the logs end. None if too few did, or if there is no time.

    The later ones are stubs, in which any action that pays late would look bad.
    """
    if logs.time is None:
        return None
    started, ended = logs.time[logs.starts], logs.time[logs.is_last]
    long_duration = np.quantile((ended - started)[started <= np.median(started)], 0.9, method="lower")
    finished = np.flatnonzero(started + _NEARLY * long_duration <= ended.max())
    return finished if len(finished) >= max(FEWEST_EPISODES, _FEWEST_FINISHED * len(started)) else None


def all_that_can_be_scored(logs: Logs) -> np.ndarray:
    finished = had_time_to_end(logs)
    return np.arange(len(logs.starts)) if finished is None else finished


def record_of_use(logs: Logs, split: Split, earlier: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What a policy keeps of the rows that made it, so that it is never judged on those.

    `earlier` is the record of any weights that it started from.
    """
    used = np.concatenate([split.learning, split.choosing])
    prints = _fingerprints(logs, list(logs.values))
    distinct, counts = np.unique(prints, return_counts=True)
    sample = np.intersect1d(prints[logs.rows_of(used)], distinct[counts == 1])[:_FINGERPRINTS].tolist()
    return {
        "columns": list(logs.values),
        "rows": len(prints),
        "table": _in_order(prints),
        "final": _in_order(logs.rows_of(split.final)),
        "sample": sorted({*sample, *(earlier["sample"] if earlier else ())}),
        "repeated_share": float(1 - np.count_nonzero(counts == 1) / len(prints)),
        "last_time": float(logs.time[logs.starts[used]].max()) if logs.time is not None and split.is_by_time else None,
    }


def unused_episodes(logs: Logs, record: Mapping[str, Any]) -> np.ndarray:
    """The episodes of these logs that took no part in making the policy with this `record_of_use`."""
    if missing := [name for name in record["columns"] if name not in logs.values]:
        raise ConfigError(f"The policy reads the columns {missing}, so list them under obs in policy.collect.columns.")
    prints, final = _fingerprints(logs, record["columns"]), split_of(logs).final
    begins_alike = _in_order(prints[: record["rows"]]) == record["table"]
    if begins_alike and len(prints) == record["rows"] and _in_order(logs.rows_of(final)) == record["final"]:
        return final
    shared = np.isin(record["sample"], prints).sum() / max(1, len(record["sample"]))
    episodes = all_that_can_be_scored(logs)
    if not begins_alike and shared <= _CHANCE_MATCHES + 2 * record["repeated_share"]:
        return episodes
    if logs.time is not None and record["last_time"] is not None:
        return episodes[logs.time[logs.starts[episodes]] > record["last_time"]]
    raise ConfigError(
        f"{logs.name} has episodes that the policy learnt from, on which it would look better than it is. Give the "
        "very table that it learnt from, with the same episode, step and time, or else only new episodes."
    )


def _fingerprints(logs: Logs, columns: Sequence[str]) -> np.ndarray:
    """A number for each row, from these columns of its observation. Other columns and the rewards may change."""
    hashes = np.zeros(len(logs.episode), np.uint64)
    for column in sorted((each for each in logs.codec.obs if each.name in columns), key=lambda each: each.name):
        values = logs.values[column.name]
        if isinstance(column, LabelColumn):
            parts = [pd.util.hash_array(np.array(list(map(label_key, column.labels)), object))[values]]
        else:
            parts = [pd.util.hash_array(each.astype(np.float32)) for each in values.reshape(len(values), -1).T]
        for part in parts:
            hashes = hashes * np.uint64(1_000_003) + part
    return np.asarray(hashes >> np.uint64(16), np.int64)


def _in_order(numbers: np.ndarray) -> int:
    return zlib.crc32(numbers.astype(np.int64).tobytes())
