"""Which bars an agent has seen, in its own run or in any run whose weights it started from."""

import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ding_lite.utils import CheckpointError, replacing
from dizoo.trading.files import Split
from dizoo.trading.market import Market

HISTORY = "history.npz"
"""The name of the file with the bars that training and validation saw, and the test period's equity curves."""
_MOST_PACKING = 100  # times the file's size; a run does not compress its history at all


class Seen(NamedTuple):
    """How much of a market an agent has seen in training or validation."""

    last: int  # trading from this bar on is new to the agent
    note: str = ""
    known: bool = True  # False if the history of the run, or of one that it started from, is missing
    overlap: int = 0  # the bars before this one are of times that it has seen, though perhaps in other series

    def is_new_from(self, bar: int) -> bool:
        return self.known and max(self.last, self.overlap) <= bar


class SeenBars(NamedTuple):
    """The bars that a run's training and validation saw."""

    time: np.ndarray  # (bars,)
    close: np.ndarray  # (bars, assets)


def seen_by(run: Path, market: Market) -> Seen:
    """What `run`, and all the runs whose weights it started from, have seen of `market` together."""
    lineage = list(_seen_in_lineage(run, market))
    furthest = max(lineage)
    notes = [furthest.note, *(seen.note for seen in lineage if not seen.known or seen.overlap > furthest.last)]
    return Seen(
        last=furthest.last,
        note=" ".join(dict.fromkeys(filter(None, notes))),
        known=all(seen.known for seen in lineage),
        overlap=max(seen.overlap for seen in lineage),
    )


def seen_bars(run: Path) -> SeenBars | None:
    """The bars in a run's history, or None if the run has not finished."""
    path = run / HISTORY
    if not os.path.exists(path):
        return None
    try:
        with path.open("rb") as file:
            unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            if unpacked > _MOST_PACKING * path.stat().st_size:
                raise ValueError("it unpacks to far more than a run writes")
            file.seek(0)
            with np.load(file) as history:
                time, close = history["time"], history["close"]
        if time.dtype.kind != "M" or close.ndim != 2 or time.shape != close.shape[:1] or len(time) < 2:
            raise ValueError("it does not have a time for each row of closes")
        if not (close.size and (close > 0).all() and (time[1:] > time[:-1]).all()):
            raise ValueError("its closes are not all positive, or its times are out of order")
    except Exception as error:  # NumPy, zipfile and zlib each have errors of their own for a damaged file
        raise CheckpointError(f"{path} is damaged ({error}). Resume that run, which writes it again.") from None
    return SeenBars(time, close)


def write_history(run: Path, market: Market, last_seen: int, test: Split | None) -> None:
    """Store the bars of `market` up to `last_seen`, and the equity curves of any test period."""
    arrays: dict[str, Any] = dict(time=market.time[: last_seen + 1], close=market.close[: last_seen + 1])
    if test:
        curves = [record.equity for record in test.records.values()]
        arrays |= dict(test_time=test.time, strategies=list(test.records), equity=curves)
    with replacing(run / HISTORY) as file:
        np.savez(file, **arrays)


def stored_test_period(run: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The times of a run's test period, and each strategy's equity at them, as `write_history` has just stored them."""
    with np.load(run / HISTORY) as history:
        return history["test_time"], dict(zip(history["strategies"].tolist(), history["equity"]))


def started_from(run: Path) -> str | None:
    """The checkpoint or folder whose weights a run began with, by its config.json."""
    path = run / "config.json"
    if not os.path.exists(path):
        return None
    return json.loads(path.read_bytes())["policy"]["learn"]["learner"]["hook"]["load_ckpt_before_run"] or None


def _seen_in_lineage(run: Path, market: Market) -> Iterator[Seen]:
    """Yield how much of `market` was seen by `run`, then by the run whose weights it started from, and so on."""
    visited = set()
    place = os.path.realpath(run)
    while place not in visited:
        visited.add(place)
        yield _seen_in(run, market)
        path = run / "config.json"
        try:
            source = started_from(run)
            if not source:
                return
            run = _run_folder_of(Path(os.path.expanduser(source)))
            place = os.path.realpath(run)
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            yield Seen(0, f"{path} is damaged, so it is not known whose weights that run started from.", False)
            return


def _run_folder_of(source: Path) -> Path:
    """The run folder that holds `source`, which is that folder, its ckpt folder, or a checkpoint in the latter."""
    for folder in (source, source.parent):
        if folder.name == "ckpt":
            return folder.parent
    return source


def _seen_in(run: Path, market: Market) -> Seen:
    """What one run has seen of `market`. A series is recognised by its returns, whatever it is called."""
    bars = seen_bars(run)
    if bars is None:
        return Seen(0, f"{run} is not a finished trading run, so it is not known which bars it has seen.", False)
    seen_time, seen_close = bars
    if market.time[0] > seen_time[-1] or market.time[-1] < seen_time[0]:
        return Seen(0)
    likeness = 0.0
    for unit in ("us", "D"):  # another source may stamp the same daily bar with another hour
        stamps, seen_stamps = (time.astype(f"datetime64[{unit}]") for time in (market.time, seen_time))
        _, rows, seen_rows = np.intersect1d(stamps, seen_stamps, return_indices=True)
        if len(rows) >= 10:
            new, old = _ranked_returns(market.close[rows]), _ranked_returns(seen_close[seen_rows])
            likeness = max(likeness, np.abs(new.T @ old).max())
    last = int(market.time.searchsorted(seen_time[-1]).clip(max=len(market.time) - 1))
    if likeness < 0.8:
        note = (
            f"The prices up to {market.label(last)} overlap in time with training's, so they are not taken as unseen."
        )
        return Seen(0, note, overlap=last)
    return Seen(last, f"The bars up to {market.label(last)} were used in training or validation by {run}.")


def _ranked_returns(close: np.ndarray) -> np.ndarray:
    """(bars - 1, assets): the returns' ranks, centred and of norm 1, so that a product of two is their correlation.

    Ranks, so that a split which only one of two sources adjusts for hides no likeness.
    """
    returns = np.diff(np.log(close), axis=0)
    ranks = (returns.argsort(0).argsort(0) - (len(returns) - 1) / 2) * (returns != 0)
    return np.asarray(ranks / np.linalg.norm(ranks, axis=0).clip(min=1))
