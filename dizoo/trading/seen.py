"""Which bars an agent has seen, in its own run or in any run whose weights it started from."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dizoo.trading.market import Market

HISTORY = "history.npz"
"""The bars that training and validation saw, and the test period's equity curves."""


class Seen(NamedTuple):
    last: int  # trading from this bar on is new to the agent
    note: str = ""
    known: bool = True


def seen_by(run: Path, market: Market) -> Seen:
    each = [_seen_in(own, market) for own in _lineage(run)]
    notes = [max(each).note, *(own.note for own in each if not own.known)]
    return Seen(max(each).last, " ".join(dict.fromkeys(filter(None, notes))), all(own.known for own in each))


def _lineage(run: Path) -> Iterator[Path]:
    passed = set()
    while run.resolve() not in passed:
        passed.add(run.resolve())
        yield run
        try:
            config = json.loads((run / "config.json").read_text())
        except (OSError, ValueError):
            return
        if not (source := config["policy"]["learn"]["learner"]["hook"]["load_ckpt_before_run"]):
            return
        run = Path(source).expanduser()
        run = next((own.parent for own in (run, run.parent) if own.name == "ckpt"), run)


def _seen_in(run: Path, market: Market) -> Seen:
    """The series is known by its returns."""
    if not (run / HISTORY).exists():
        return Seen(0, f"{run} is not a finished trading run, so it is not known which bars it has seen.", False)
    with np.load(run / HISTORY) as history:
        seen_time, seen_close = history["time"], history["close"]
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
