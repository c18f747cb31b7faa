"""How far a run has got, as a line of text, in a terminal, or in a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from importlib import import_module
from typing import NamedTuple

from rich.console import Console as Terminal
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text


class Progress(NamedTuple):
    env_step: int
    max_env_step: int | None
    fraction: float | None
    collect_return: float | None
    eval_return: float | None
    best_return: float | None
    evaluating: str | None = None  # how far the evaluation has got, while training waits for one


class Meter:
    def __init__(self, status: Callable[[], Progress]) -> None:
        self._status, self._first, self._started = status, status(), time.monotonic()

    def phrases(self) -> list[str]:
        now, seconds = self._status(), max(time.monotonic() - self._started, 1e-9)
        phrases = [f"{now.env_step:,}{f' / {now.max_env_step:,}' if now.max_env_step else ''} steps"]
        rate = (now.env_step - self._first.env_step) / seconds
        if rate or now.evaluating is None:
            phrases.append(f"{rate:{'.2g' if rate < 10 else ',.0f'}} steps/s")
        if now.fraction and now.fraction > (self._first.fraction or 0):
            left = seconds * (1 - now.fraction) / (now.fraction - (self._first.fraction or 0))
            phrases.append(f"{duration(left)} left")
        if now.evaluating is not None:
            phrases.append(f"evaluating: {now.evaluating}" if now.evaluating else "evaluating")
        returns = {"training return": now.collect_return, "evaluation": now.eval_return, "best": now.best_return}
        return phrases + [f"{name} {value:.5g}" for name, value in returns.items() if value is not None]

    def display(self) -> Table:
        phrases, grid = self.phrases(), Table.grid(padding=(0, 1))
        fraction = self._status().fraction
        pace = [phrase for phrase in phrases if phrase[0].isdigit()]
        grid.add_row(ProgressBar(None if fraction is None else 1.0, fraction or 0.0, width=20), Text(" | ".join(pace)))
        grid.add_row("", Text(" | ".join(phrases[len(pace) :])))
        return grid

    def bundle(self) -> dict[str, str]:
        """For a notebook, by media type."""
        text, fraction = " | ".join(self.phrases()), self._status().fraction
        bar = "<progress></progress>" if fraction is None else f'<progress value="{fraction:.3f}"></progress>'
        return {"text/plain": text, "text/html": f"{bar} {escape(text)}"}


@contextmanager
def live_display(meter: Meter) -> Iterator[Callable[[], None] | None]:
    """Gives the function that refreshes it; None if the output is neither a notebook nor a terminal."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    terminal = Terminal(force_jupyter=False)
    if getattr(shell, "kernel", None):
        handle = import_module("IPython.display").display(meter.bundle(), raw=True, display_id=True)
        try:
            yield lambda: handle.update(meter.bundle(), raw=True)
        finally:
            handle.update(meter.bundle(), raw=True)
    elif terminal.is_terminal and not terminal.is_dumb_terminal:
        with Live(console=terminal, auto_refresh=False, transient=True) as live:
            yield lambda: live.update(meter.display(), refresh=True)
    else:
        yield None


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min {rest:02} s" if minutes else f"{rest} s"
