"""Say each thing once: warnings and log records are shown the first time and counted after that."""

import logging
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

_NUMBER = re.compile(r"0x[0-9a-f]+|[-+]?\d[\d.,]*(?:e[-+]?\d+)?")
_WORDINGS_PER_SITE = 5
_REMEMBERED = 10_000


class Notice(NamedTuple):
    level: int
    text: str
    site: str = ""  # "file:line" of the code that spoke; empty for our own notices
    formatted: str = ""  # a log record as its own handler would have shown it


Sink = Callable[[Notice, int], None]
_sinks: list[Sink] = []


class DingLiteWarning(UserWarning):
    """Something that the user should know, but that does not stop the work."""


def notify(text: str) -> None:
    """Warn the user. Inside a run, repeats are counted rather than shown."""
    warnings.warn(text, DingLiteWarning, stacklevel=2)


def without_numbers(text: str) -> str:
    return _NUMBER.sub("#", text)


def inform(text: str) -> None:
    """Tell the user something. Inside a run it obeys `log_level`, and goes to the text log too."""
    if _sinks:
        _sinks[-1](Notice(logging.INFO, text), 1)
    else:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding))


class Tally:
    """Shows a notice the first time it comes and counts its repeats."""

    def __init__(self, show: Callable[[Notice], None]) -> None:
        self._show = show
        self._first: dict[tuple[str, str], Notice] = {}
        self._counts: Counter[tuple[str, str]] = Counter()
        self._wordings: Counter[str] = Counter()

    def add(self, notice: Notice, count: int = 1) -> None:
        key = notice.site, notice.text
        if notice.site and notice.level >= logging.WARNING:
            # "No price at bar 17" repeats "No price at bar 16". A line that keeps finding new words repeats too.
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
        return [(self._first[key], count) for key, count in self._counts.most_common() if count > 1]


def current_sink() -> Sink | None:
    """Where notices go now, if something captures them."""
    return _sinks[-1] if _sinks else None


@contextmanager
def captured(sink: Sink) -> Iterator[None]:
    """Send warnings, and log records on their way to the console, to `sink`.

    No logger or handler is added or changed: records that go to files still all get there.
    """
    emit = logging.StreamHandler.emit

    def emit_or_capture(handler: Any, record: logging.LogRecord) -> None:
        if handler.stream not in (sys.stderr, sys.stdout, sys.__stderr__, sys.__stdout__):
            return emit(handler, record)
        try:
            text = logging.Formatter("%(name)s: %(message)s").format(record)
            formatted = handler.format(record)
        except Exception:
            return emit(handler, record)  # logging has its own report for a record that cannot be formatted
        sink(Notice(record.levelno, text, f"{record.pathname}:{record.lineno}", formatted), 1)

    def capture_warning(message: Warning | str, category: type[Warning], file: str, line: int, *_: Any) -> None:
        if category is DingLiteWarning:
            sink(Notice(logging.WARNING, str(message)), 1)
        else:
            sink(Notice(logging.WARNING, f"{category.__name__}: {message}", f"{file}:{line}"), 1)

    with warnings.catch_warnings():
        warnings.simplefilter("always", append=True)  # after the user's own filters; repeats must arrive to be counted
        warnings.showwarning = capture_warning  # type: ignore[assignment]
        logging.StreamHandler.emit = emit_or_capture  # type: ignore[method-assign, assignment]
        _sinks.append(sink)
        try:
            yield
        finally:
            _sinks.remove(sink)
            logging.StreamHandler.emit = emit  # type: ignore[method-assign]
