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


def seen_by(run: Path, market: Market) -> Seen:
    each = list(_seen_in_lineage(run, market))
    notes = [max(each).note, *(own.note for own in each if not own.known)]
    return Seen(max(each).last, " ".join(dict.fromkeys(filter(None, notes))), all(own.known for own in each))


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


def _seen_in_lineage(run: Path, market: Market) -> Iterator[Seen]:
    passed, place = set(), os.path.realpath(run)
    while place not in passed:
        passed.add(place)
        yield _seen_in(run, market)
        if not os.path.exists(path := run / "config.json"):
            return
        try:
            source = json.loads(path.read_bytes())["policy"]["learn"]["learner"]["hook"]["load_ckpt_before_run"]
            if not source:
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
            # By ranks, so that a split which only one of the two adjusts for does not hide the likeness.
            new, old = (
                np.diff(np.log(x), axis=0).argsort(0).argsort(0) for x in (market.close[ours], seen_close[theirs])
            )
            likeness = max(likeness, np.abs(np.corrcoef(new.T, old.T)[: new.shape[1], new.shape[1] :]).max())
    if likeness < 0.8:
        return Seen(0, "These prices overlap in time with training's. If the markets are related, they are not unseen.")
    last = int(market.time.searchsorted(seen_time[-1]).clip(max=len(market.time) - 1))
    return Seen(last, f"The bars up to {market.label(last)} were used in training or validation by {run}.")
