"""Checks that the latest bars are as long as those that an agent was trained on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dizoo.trading.market import Market, listed
from dizoo.trading.seen import SeenBars, seen_bars
from dizoo.trading.universe import Universe

_LATEST_BARS = 60
_SHORTEST, _LONGEST = 0.8, 1.25  # times the lower and the upper quartile of training's gaps
_DAY = 86_400
_SECONDS_IN = dict(year=365.25 * _DAY, month=30.44 * _DAY, week=7 * _DAY, day=_DAY, hour=3600, minute=60)


class OtherBarLength(NamedTuple):
    """A finding that the latest bars are of another length than training's."""

    sentence: str
    is_widespread: bool  # False for under half of a universe's symbols, which may just be thinly traded


def other_bar_length(run: Path, market: Market) -> OtherBarLength | None:
    """How the latest bars differ in length from training's. None if they do not, or the run has no history.

    Medians and quartiles are compared, so that nights, weekends, holidays and months of unequal length do not count.
    """
    seen = seen_bars(run)
    if seen is None:
        return None
    trained_times = _times_by_symbol(seen) if isinstance(market, Universe) else [seen.time]
    lower, middle, upper = np.array([np.quantile(_gaps(time), [0.25, 0.5, 0.75]) for time in trained_times]).T
    # A few unusual symbols in a universe do not widen the range.
    shortest = _SHORTEST * np.quantile(lower, 0.25, method="lower")
    longest = _LONGEST * np.quantile(upper, 0.75, method="higher")
    lengths = {name: _middle(_gaps(time[-_LATEST_BARS:])) for name, time in _traded_times(market).items()}
    others = {name: length for name, length in lengths.items() if not shortest <= length <= longest}
    if not others:
        return None
    whose = f" of {listed(list(others))}" if len(others) < len(lengths) else ""
    sentence = (
        f"The latest bars{whose} are {_in_words(_middle(np.array(list(others.values()))))} long, "
        f"but the agent was trained on bars of {_in_words(_middle(middle))}."
    )
    return OtherBarLength(sentence, is_widespread=2 * len(others) >= len(lengths))


def _traded_times(market: Market) -> dict[str, np.ndarray]:
    """The times of the bars of each symbol that is not delisted."""
    if not isinstance(market, Universe):
        return dict.fromkeys(market.names, market.time)
    still_listed = np.flatnonzero(market.gone == len(market.time))
    return {market.names[asset]: market.time[market.has_bar[:, asset]] for asset in still_listed}


def _times_by_symbol(seen: SeenBars) -> list[np.ndarray]:
    """The times of each symbol's bars in a universe's history, which has only the joint calendar.

    Symbols that close at different hours make that calendar finer than any one's bars, and then the changes in a close
    show its bars. A close that often changes in neighbouring rows has the calendar's own bars.
    """
    times = []
    for close in seen.close.T:
        changes = np.flatnonzero(np.diff(close)) + 1
        if len(changes) > 1:
            follows_the_calendar = np.mean(np.diff(changes) == 1) > 0.1
            times.append(seen.time if follows_the_calendar else seen.time[changes])
    return times or [seen.time]


def _gaps(time: np.ndarray) -> np.ndarray:
    """(bars - 1,): the seconds from each bar to the next."""
    return np.asarray(np.diff(time) / np.timedelta64(1, "s"))


def _middle(lengths: np.ndarray) -> float:
    """The median, but always one of the `lengths`, and never the mean of two."""
    return float(np.quantile(lengths, 0.5, method="lower"))


def _in_words(seconds: float) -> str:
    """A length of time in the largest unit that it is about a whole number of: "45 minutes", "1 month"."""
    for unit, size in _SECONDS_IN.items():
        count = round(seconds / size)
        leeway = 0.09 if unit == "month" else 0.02
        if count and abs(seconds / size - count) <= leeway:
            return f"{count} {unit}" if count == 1 else f"{count} {unit}s"
    return "1 second" if seconds == 1 else f"{seconds:g} seconds"
