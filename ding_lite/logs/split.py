"""Parts the logs' episodes into those for learning, for choosing the checkpoint, and for the one final estimate."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ding_lite.logs.reading import Logs
from ding_lite.utils.errors import ConfigError

_LEARNING, _CHOOSING = 0.55, 0.15  # shares of the episodes
FEWEST_EPISODES = 100
"""With fewer, all are learnt from, and nothing is estimated."""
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
    order = np.random.default_rng(0).permutation(count)
    if count < FEWEST_EPISODES or not logs.has_whole_episodes:
        return Split(np.arange(count), order[:0], order[:0])
    is_by_time = logs.time is not None and np.ptp(logs.time[logs.starts]) > 0
    if logs.time is not None:
        order = order[logs.time[logs.starts[order]].argsort(kind="stable")]
    learning, choosing, final = np.split(order, [int(_LEARNING * count), int((_LEARNING + _CHOOSING) * count)])
    return Split(np.sort(learning), np.sort(choosing), np.sort(final), bool(is_by_time))


def record_of_use(logs: Logs, split: Split) -> dict[str, Any]:
    """What a policy keeps of the episodes that made it, so that it is never judged on those."""
    used = np.concatenate([split.learning, split.choosing])
    prints = _fingerprints(logs)
    distinct, counts = np.unique(prints, return_counts=True)
    return {
        "table": _table_fingerprint(logs),
        "episodes": np.intersect1d(prints[used], distinct[counts == 1])[:_FINGERPRINTS].tolist(),
        "repeated_share": float(1 - np.count_nonzero(counts == 1) / len(prints)),
        "last_time": float(logs.time[logs.starts[used]].max()) if logs.time is not None and split.is_by_time else None,
    }


def unused_episodes(logs: Logs, record: Mapping[str, Any]) -> np.ndarray:
    """The episodes of these logs that took no part in making the policy with this `record_of_use`."""
    if _table_fingerprint(logs) == record["table"]:
        return split_of(logs).final
    shared = np.isin(record["episodes"], _fingerprints(logs)).sum() / max(1, len(record["episodes"]))
    if shared <= _CHANCE_MATCHES + 2 * record["repeated_share"]:
        return np.arange(len(logs.starts))
    if logs.time is not None and record["last_time"] is not None:
        return np.flatnonzero(logs.time[logs.starts] > record["last_time"])
    raise ConfigError(
        f"{logs.name} has episodes that the policy learnt from, on which it would look better than it is. "
        "Give the very table that it learnt from, of which a part was held out, or only new episodes."
    )


def _fingerprints(logs: Logs) -> np.ndarray:
    """A number for each episode, from its first observation, its length and its return."""
    first = logs.codec.frame({name: values[logs.starts] for name, values in logs.values.items()})
    first = first[sorted(name for name, values in logs.values.items() if values.size == len(values))]
    first = first.astype({name: np.float32 for name in first if first[name].dtype.kind == "f"})
    outcome = pd.DataFrame({0: logs.lengths, 1: logs.returns.astype(np.float32)})
    hashes = pd.util.hash_pandas_object(pd.concat([first, outcome], axis=1), index=False).to_numpy()
    return np.asarray(hashes >> 16, np.int64)


def _table_fingerprint(logs: Logs) -> int:
    """Equal for two tables that have the same episodes in the same order, and are split alike."""
    prints = _fingerprints(logs)[split_of(logs).learning]
    return int((prints * np.arange(1, len(prints) + 1)).sum() >> 16) + len(logs.starts)
