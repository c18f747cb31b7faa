"""Prints a run's messages, warnings and progress, and copies them to its text log."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import copy_context
from functools import partial
from pathlib import Path

from ding_lite.experiment.progress import ProgressMeter, Refresh, RunStatus, live_display
from ding_lite.utils.notices import Notice, Tally, captured
from ding_lite.utils.printing import presentable, show

PIPE_SECONDS = 5.0  # between lines of progress in a pipe or the text log
_LIVE_SECONDS = 0.25  # between redraws of a progress bar
_REPEATS_SHOWN = 10
_WARNINGS_KEPT = 50


class Console:
    """Prints the messages at `level` or above, and writes every message to the text log. It uses no Python logger."""

    def __init__(self, level: str) -> None:
        self._level: int = getattr(logging, level.upper())
        self._log: Path | None = None
        self._unlogged: list[str] = []
        self._lock = threading.RLock()
        self.warnings: list[str] = []  # each once, for the report

    def log_to(self, path: Path) -> None:
        """Use `path` as the text log. Earlier messages are written to it along with the next one."""
        self._log = path

    def say(self, text: str, level: int = logging.INFO) -> None:
        self.record(text, level)
        if level >= self._level:
            self._print(text, to_stderr=level >= logging.WARNING)

    def record(self, text: str, level: int = logging.INFO) -> None:
        """Write to the text log without printing."""
        text = presentable(text)
        with self._lock, contextlib.suppress(OSError):
            self._unlogged.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {logging.getLevelName(level)} {text}\n")
            if self._log:
                lines = self._unlogged
                self._unlogged = []
                with self._log.open("a", encoding="utf-8", errors="replace") as file:
                    file.writelines(lines)

    @contextlib.contextmanager
    def saying_each_notice_once(self) -> Iterator[None]:
        """Show each distinct warning once, and at the end of the block how often it came."""
        tally = Tally(self._show)
        try:
            with captured(tally.add):
                yield
        finally:
            repeats = tally.repeats()
            for index, (notice, count) in enumerate(repeats):
                first_line = presentable(notice.text).partition("\n")[0]  # a cut could leave a part of a secret
                report = self.say if index < _REPEATS_SHOWN else self.record
                report(f"Repeated {count:,} times: {first_line[:200]}", notice.level)
            if len(repeats) > _REPEATS_SHOWN:
                self.say(
                    f"The text log counts {len(repeats) - _REPEATS_SHOWN} more repeated messages.", logging.WARNING
                )

    @contextlib.contextmanager
    def showing_progress(self, status: Callable[[], RunStatus]) -> Iterator[None]:
        """Keep a progress bar up to date in a terminal or a notebook. In a pipe, print a line every few seconds."""
        done = threading.Event()
        meter = ProgressMeter(status)

        def print_lines() -> None:
            while not done.wait(PIPE_SECONDS):
                self.say(" | ".join(meter.phrases()))

        def redraw_bar(refresh: Refresh) -> None:
            logged_at = time.monotonic()
            while not done.wait(_LIVE_SECONDS):
                refresh()
                if time.monotonic() - logged_at >= PIPE_SECONDS:
                    self.record(" | ".join(meter.phrases()))
                    logged_at = time.monotonic()

        display = live_display(meter) if self._level <= logging.INFO else contextlib.nullcontext()
        with display as refresh:
            work = print_lines if refresh is None else partial(redraw_bar, refresh)
            # A notebook knows by a context variable which cell is printing.
            thread = threading.Thread(target=copy_context().run, args=[work], name="ding_lite progress", daemon=True)
            thread.start()
            try:
                yield
            finally:
                done.set()
                thread.join()

    def _show(self, notice: Notice) -> None:
        place = f" ({notice.site})" if notice.site and notice.site not in notice.text else ""
        if notice.level >= logging.WARNING and len(self.warnings) < _WARNINGS_KEPT:
            self.warnings.append(notice.text + place)
        if not notice.formatted:
            prefix = "Warning: " if notice.level >= logging.WARNING else ""
            self.say(prefix + notice.text + place, notice.level)
            return
        self.record(notice.text + place, notice.level)
        if notice.level >= self._level or self._level <= logging.INFO:  # its own handler wanted it shown
            self._print(notice.formatted, to_stderr=True)

    def _print(self, text: str, to_stderr: bool) -> None:
        with self._lock:
            show(text, to_stderr)
