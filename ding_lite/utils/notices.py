"""Warnings and messages for the user. Inside a run, each is shown the first time and only counted after that."""

import logging
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from ding_lite.utils.printing import presentable, show
from ding_lite.utils.sharing import SharedContext

_NUMBER = re.compile(r"0x[0-9a-f]+|[-+]?\d[\d.,]*(?:e[-+]?\d+)?")
_WORDINGS_PER_SITE = 5
_REMEMBERED = 10_000


class Notice(NamedTuple):
    """One warning, log record or message for the user."""

    level: int  # as in `logging`
    text: str
    site: str = ""  # "file:line" of the code that issued it; empty for our own notices
    formatted: str = ""  # a log record as its own handler would have shown it


Sink = Callable[[Notice, int], None]
"""Receives a notice, and the number of times that it occurred."""
_sink: ContextVar[Sink | None] = ContextVar("sink", default=None)  # runs in different threads have different sinks


class DingLiteWarning(UserWarning):
    """Something that the user should know, but that does not stop the work."""


def notify(text: str) -> None:
    """Warn the user. Inside a run, repeats are counted rather than shown."""
    warnings.warn(presentable(text), DingLiteWarning, stacklevel=2)


def without_numbers(text: str) -> str:
    """`text` with "#" for each number, so that messages that differ only in their numbers compare equal."""
    return _NUMBER.sub("#", text)


def inform(text: str) -> None:
    """Print a message for the user. Inside a run it obeys `log_level`, and goes to the text log too."""
    if sink := _sink.get():
        sink(Notice(logging.INFO, text), 1)
    else:
        show(text)


class Tally:
    """Shows a notice the first time it comes and counts its repeats."""

    def __init__(self, show: Callable[[Notice], None]) -> None:
        self._show = show
        self._first: dict[tuple[str, str], Notice] = {}  # by site and wording
        self._counts: Counter[tuple[str, str]] = Counter()
        self._wordings: Counter[str] = Counter()  # how many distinct messages each site has issued

    def add(self, notice: Notice, count: int = 1) -> None:
        key = notice.site, notice.text
        if notice.site and notice.level >= logging.WARNING:
            # "No price at bar 17" repeats "No price at bar 16". After a few wordings, all from one site are repeats.
            key = notice.site, without_numbers(notice.text)
            if key not in self._first and self._wordings[notice.site] >= _WORDINGS_PER_SITE:
                key = notice.site, ""
                notice = Notice(notice.level, f"Further warnings from {notice.site} are only counted.", notice.site)
        if key not in self._first:
            self._show(notice)
            if len(self._first) >= _REMEMBERED and notice.level < logging.WARNING:
                return
            self._first[key] = notice
            self._wordings[notice.site] += 1
        self._counts[key] += count

    def repeats(self) -> list[tuple[Notice, int]]:
        """Each notice that came more than once, with its count, the most frequent first."""
        return [(self._first[key], count) for key, count in self._counts.most_common() if count > 1]


def current_sink() -> Sink | None:
    """The function that receives this thread's notices inside `captured`, or None outside it."""
    return _sink.get()


@contextmanager
def captured(sink: Sink) -> Iterator[None]:
    """Send this thread's warnings to `sink`."""
    token = _sink.set(sink)
    try:
        with _diverting_warnings:
            yield
    finally:
        _sink.reset(token)


@SharedContext
@contextmanager
def _diverting_warnings() -> Iterator[None]:
    show_as_usual = warnings.showwarning

    def divert(message: Warning | str, category: type[Warning], file: str, line: int, *rest: Any) -> None:
        sink = _sink.get()
        if sink is None:
            show_as_usual(message, category, file, line, *rest)
        elif category is DingLiteWarning:
            sink(Notice(logging.WARNING, str(message)), 1)
        else:
            sink(Notice(logging.WARNING, f"{category.__name__}: {message}", f"{file}:{line}"), 1)

    with warnings.catch_warnings():
        warnings.simplefilter("always", append=True)  # after the user's own filters; repeats must arrive to be counted
        warnings.showwarning = divert  # type: ignore[assignment]
        yield
