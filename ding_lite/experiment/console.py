"""What a run says: on the terminal or down a pipe, and in its text log."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from rich.console import Console as Terminal
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ding_lite.utils.notices import Notice, Tally, captured
from ding_lite.utils.printing import show

PIPE_SECONDS = 5.0
_TERMINAL_SECONDS = 0.25
_REPEATS_SHOWN = 10
_WARNINGS_KEPT = 50


class Status(NamedTuple):
    env_step: int
    max_env_step: int | None
    fraction: float | None
    collect_return: float | None
    eval_return: float | None
    best_return: float | None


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
                report = self.say if index < _REPEATS_SHOWN else self.record
                report(f"Repeated {count:,} times: {notice.text.splitlines()[0][:200]}", notice.level)
            if len(repeats) > _REPEATS_SHOWN:
                self.say(
                    f"The text log counts {len(repeats) - _REPEATS_SHOWN} more repeated messages.", logging.WARNING
                )

    @contextlib.contextmanager
    def showing_progress(self, status: Callable[[], Status]) -> Iterator[None]:
        """One live display on a terminal; elsewhere a plain line every few seconds. A thread keeps either going."""
        terminal, done, meter = Terminal(force_jupyter=False), threading.Event(), _Meter(status)
        interactive = terminal.is_terminal and not terminal.is_dumb_terminal and self._level <= logging.INFO
        live = Live(console=terminal, auto_refresh=False, transient=True) if interactive else None

        def keep_showing() -> None:
            logged_at = time.monotonic()
            while not done.wait(_TERMINAL_SECONDS if live else PIPE_SECONDS):
                if live:
                    live.update(meter.display(), refresh=True)
                if not live or time.monotonic() - logged_at >= PIPE_SECONDS:
                    (self.record if live else self.say)(" | ".join(meter.phrases()))
                    logged_at = time.monotonic()

        thread = threading.Thread(target=keep_showing, name="ding_lite progress", daemon=True)
        with live or contextlib.nullcontext():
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


class _Meter:
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status, self._first, self._started = status, status(), time.monotonic()

    def phrases(self) -> list[str]:
        now, seconds = self._status(), max(time.monotonic() - self._started, 1e-9)
        phrases = [f"{now.env_step:,}{f' / {now.max_env_step:,}' if now.max_env_step else ''} steps"]
        phrases.append(f"{(now.env_step - self._first.env_step) / seconds:,.0f} steps/s")
        if now.fraction and now.fraction > (self._first.fraction or 0):
            left = seconds * (1 - now.fraction) / (now.fraction - (self._first.fraction or 0))
            phrases.append(f"{duration(left)} left")
        returns = {"training return": now.collect_return, "evaluation": now.eval_return, "best": now.best_return}
        return phrases + [f"{name} {value:.5g}" for name, value in returns.items() if value is not None]

    def display(self) -> Table:
        phrases, grid = self.phrases(), Table.grid(padding=(0, 1))
        fraction = self._status().fraction
        pace = [phrase for phrase in phrases if phrase[0].isdigit()]
        grid.add_row(ProgressBar(None if fraction is None else 1.0, fraction or 0.0, width=20), Text(" | ".join(pace)))
        grid.add_row("", Text(" | ".join(phrases[len(pace) :])))
        return grid


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min {rest:02} s" if minutes else f"{rest} s"
