"""What a run says: on the terminal or down a pipe, and in its text log."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import copy_context
from pathlib import Path

from ding_lite.experiment.progress import Meter, Progress, live_display
from ding_lite.utils.notices import Notice, Tally, captured
from ding_lite.utils.printing import presentable, show

PIPE_SECONDS = 5.0
_LIVE_SECONDS = 0.25
_REPEATS_SHOWN = 10
_WARNINGS_KEPT = 50


class Console:
    """Messages below `level` are not shown; the text log gets them all. Python's loggers are not touched."""

    def __init__(self, level: str) -> None:
        self._level: int = getattr(logging, level.upper())
        self._log: Path | None = None
        self._unlogged: list[str] = []
        self._lock = threading.RLock()
        self.warnings: list[str] = []  # each once, for the report

    def log_to(self, path: Path) -> None:
        self._log = path

    def say(self, text: str, level: int = logging.INFO) -> None:
        self.record(text, level)
        if level >= self._level:
            self._print(text, to_stderr=level >= logging.WARNING)

    def record(self, text: str, level: int = logging.INFO) -> None:
        """For the text log alone."""
        text = presentable(text)
        with self._lock, contextlib.suppress(OSError):
            self._unlogged.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {logging.getLevelName(level)} {text}\n")
            if self._log:
                lines, self._unlogged = self._unlogged, []
                with self._log.open("a", encoding="utf-8", errors="replace") as file:
                    file.writelines(lines)

    @contextlib.contextmanager
    def saying_each_notice_once(self) -> Iterator[None]:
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
    def showing_progress(self, status: Callable[[], Progress]) -> Iterator[None]:
        """One display that updates in place, where that can be; elsewhere a plain line every few seconds."""
        done, meter = threading.Event(), Meter(status)

        def keep_showing(refresh: Callable[[], None] | None) -> None:
            logged_at = time.monotonic()
            while not done.wait(_LIVE_SECONDS if refresh else PIPE_SECONDS):
                if refresh:
                    refresh()
                if not refresh or time.monotonic() - logged_at >= PIPE_SECONDS:
                    (self.record if refresh else self.say)(" | ".join(meter.phrases()))
                    logged_at = time.monotonic()

        with live_display(meter) if self._level <= logging.INFO else contextlib.nullcontext() as refresh:
            # A notebook knows by a context variable which cell is speaking.
            work = (keep_showing, refresh)
            thread = threading.Thread(target=copy_context().run, args=work, name="ding_lite progress", daemon=True)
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
            return self.say(f"{'Warning: ' * (notice.level >= logging.WARNING)}{notice.text}{place}", notice.level)
        self.record(notice.text + place, notice.level)
        if notice.level >= self._level or self._level <= logging.INFO:  # its own handler wanted it shown
            self._print(notice.formatted, to_stderr=True)

    def _print(self, text: str, to_stderr: bool) -> None:
        with self._lock:
            show(text, to_stderr)
