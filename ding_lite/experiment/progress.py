"""How far a run has got, as a line of text, in a terminal, or in a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from typing import NamedTuple

import rich.console
import rich.progress
import rich.table

Refresh = Callable[[], None]
"""Redraws a display of progress."""


class RunStatus(NamedTuple):
    """Where a run stands. A return is None until an episode has given one."""

    env_step: int
    max_env_step: int | None
    fraction: float | None  # of the run that is done, from 0 to 1; None if the run has no known end
    collect_return: float | None
    eval_return: float | None
    best_return: float | None
    evaluating: str | None = None  # how far the evaluation has got, while training waits for one


class ProgressMeter:
    """Puts a run's progress into words, with its speed and the time left, both measured since the meter was made."""

    def __init__(self, status: Callable[[], RunStatus]) -> None:
        self.status = status
        self._first = status()
        self._started = time.monotonic()

    def phrases(self) -> list[str]:
        now = self.status()
        return self.pace(now) + _results(now)

    def pace(self, now: RunStatus) -> list[str]:
        """The phrases for the steps taken, the steps per second and the time left."""
        seconds = max(time.monotonic() - self._started, 1e-9)
        if now.max_env_step:
            phrases = [f"{now.env_step:,} / {now.max_env_step:,} steps"]
        else:
            phrases = [f"{now.env_step:,} steps"]
        rate = (now.env_step - self._first.env_step) / seconds
        if rate or now.evaluating is None:
            phrases.append(f"{rate:.2g} steps/s" if rate < 10 else f"{rate:,.0f} steps/s")
        first_fraction = self._first.fraction or 0.0
        if now.fraction is not None and now.fraction > first_fraction:
            left = seconds * (1 - now.fraction) / (now.fraction - first_fraction)
            phrases.append(f"{duration(left)} left")
        return phrases


def _results(now: RunStatus) -> list[str]:
    """The phrases for an evaluation that is under way, and for the latest returns."""
    phrases = []
    if now.evaluating is not None:
        phrases.append(f"evaluating: {now.evaluating}" if now.evaluating else "evaluating")
    returns = {"training return": now.collect_return, "evaluation": now.eval_return, "best": now.best_return}
    return phrases + [f"{name} {value:.5g}" for name, value in returns.items() if value is not None]


@contextmanager
def live_display(meter: ProgressMeter) -> Iterator[Refresh | None]:
    """Show a progress bar, and yield the function that redraws it. Yields None outside a notebook or a terminal."""
    terminal = rich.console.Console(force_jupyter=False)
    if _in_a_notebook():
        with _notebook_bar(meter) as refresh:
            yield refresh
    elif terminal.is_terminal and not terminal.is_dumb_terminal:
        with _terminal_bar(meter, terminal) as refresh:
            yield refresh
    else:
        yield None


def _in_a_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and getattr(ipython.get_ipython(), "kernel", None) is not None


@contextmanager
def _terminal_bar(meter: ProgressMeter, terminal: rich.console.Console) -> Iterator[Refresh]:
    words = rich.progress.TextColumn(
        "{task.description}", markup=False, table_column=rich.table.Column(overflow="fold")
    )
    bar = rich.progress.Progress(
        rich.progress.BarColumn(20), words, console=terminal, auto_refresh=False, transient=True
    )
    task = bar.add_task("", total=None)  # with no total, the bar pulses

    def refresh() -> None:
        now = meter.status()
        if now.fraction is not None:
            bar.update(task, total=1.0, completed=now.fraction)
        lines = [" | ".join(meter.pace(now)), " | ".join(_results(now))]
        bar.update(task, description="\n".join(lines), refresh=True)

    with bar:
        yield refresh


@contextmanager
def _notebook_bar(meter: ProgressMeter) -> Iterator[Refresh]:
    """An HTML progress element, since rich's bar needs ipywidgets in a notebook."""
    from IPython.display import display

    def content() -> dict[str, str]:
        text = " | ".join(meter.phrases())
        fraction = meter.status().fraction
        bar = "<progress></progress>" if fraction is None else f'<progress value="{fraction:.3f}"></progress>'
        return {"text/plain": text, "text/html": f"{bar} {escape(text)}"}

    def refresh() -> None:
        handle.update(content(), raw=True)

    handle = display(content(), raw=True, display_id=True)
    try:
        yield refresh
    finally:
        refresh()


def duration(seconds: float) -> str:
    """3725 as "1 h 02 min", and 65 as "1 min 05 s"."""
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes:02} min"
    if minutes:
        return f"{minutes} min {rest:02} s"
    return f"{rest} s"
