"""Which bars an agent has seen, in its own run or in any run whose weights it started from."""

import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ding_lite.utils import CheckpointError
from dizoo.trading.market import Market

HISTORY = "history.npz"
"""The bars that training and validation saw, and the test period's equity curves."""
_MOST_PACKING = 100  # times its size on disk; ours are not compressed at all


class Seen(NamedTuple):
    last: int  # trading from this bar on is new to the agent
    note: str = ""
    known: bool = True
    overlap: int = 0  # the bars before this one are of times that it has seen, though perhaps in other series

    def is_new_from(self, bar: int) -> bool:
        return self.known and max(self.last, self.overlap) <= bar


def seen_by(run: Path, market: Market) -> Seen:
    each = list(_seen_in_lineage(run, market))
    notes = [max(each).note, *(own.note for own in each if not own.known or own.overlap > max(each).last)]
    note, overlap = " ".join(dict.fromkeys(filter(None, notes))), max(own.overlap for own in each)
    return Seen(max(each).last, note, all(own.known for own in each), overlap)


def seen_bars(run: Path) -> tuple[np.ndarray, np.ndarray] | None:
    """The times and the (bars, assets) closes in a run's history, if it has one."""
    if not os.path.exists(path := run / HISTORY):
        return None
    try:
        with path.open("rb") as file:
            if sum(own.file_size for own in zipfile.ZipFile(file).infolist()) > _MOST_PACKING * path.stat().st_size:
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
    return time, close


def started_from(run: Path) -> str | None:
    """The checkpoint or folder whose weights a run began with, by its config.json."""
    if not os.path.exists(path := run / "config.json"):
        return None
    return json.loads(path.read_bytes())["policy"]["learn"]["learner"]["hook"]["load_ckpt_before_run"] or None


def _seen_in_lineage(run: Path, market: Market) -> Iterator[Seen]:
    passed, place = set(), os.path.realpath(run)
    while place not in passed:
        passed.add(place)
        yield _seen_in(run, market)
        path = run / "config.json"
        try:
            if not (source := started_from(run)):
                return
            run = Path(os.path.expanduser(source))
            run = next((own.parent for own in (run, run.parent) if own.name == "ckpt"), run)
            place = os.path.realpath(run)
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            yield Seen(0, f"{path} is damaged, so it is not known whose weights that run started from.", False)
            return


def _seen_in(run: Path, market: Market) -> Seen:
    """The series is known by its returns."""
    if (bars := seen_bars(run)) is None:
        return Seen(0, f"{run} is not a finished trading run, so it is not known which bars it has seen.", False)
    seen_time, seen_close = bars
    if market.time[0] > seen_time[-1] or market.time[-1] < seen_time[0]:
        return Seen(0)
    likeness = 0.0
    for unit in ("us", "D"):  # another source may stamp the same daily bar with another hour
        stamps, seen_stamps = (time.astype(f"datetime64[{unit}]") for time in (market.time, seen_time))
        _, ours, theirs = np.intersect1d(stamps, seen_stamps, return_indices=True)
        if len(ours) >= 10:
            new, old = _ranked_returns(market.close[ours]), _ranked_returns(seen_close[theirs])
            likeness = max(likeness, np.abs(new.T @ old).max())
    last = int(market.time.searchsorted(seen_time[-1]).clip(max=len(market.time) - 1))
    if likeness < 0.8:
        note = (
            f"The prices up to {market.label(last)} overlap in time with training's, so they are not taken as unseen."
        )
        return Seen(0, note, overlap=last)
    return Seen(last, f"The bars up to {market.label(last)} were used in training or validation by {run}.")


def _ranked_returns(close: np.ndarray) -> np.ndarray:
    """Centred and of length 1. Ranks, so that a split which only one of two sources adjusts for hides no likeness."""
    returns = np.diff(np.log(close), axis=0)
    ranks = (returns.argsort(0).argsort(0) - (len(returns) - 1) / 2) * (returns != 0)
    return np.asarray(ranks / np.linalg.norm(ranks, axis=0).clip(min=1))
