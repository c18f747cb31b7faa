"""Waits for a study's runs: says when one takes unusually long, and stops one that holds up the time limit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from ding_lite.experiment.progress import duration
from ding_lite.tuning.pool import Pool
from ding_lite.tuning.trial import Outcome
from ding_lite.utils.notices import inform, notify

_SLOWDOWN = 3  # times the slowest finished run
_SLACK_SECONDS, _START_SECONDS = 5.0, 30.0  # the second is for a new process
_FIRST_WORD_SECONDS = 60.0
_POLL_SECONDS = 0.5


@dataclass
class _Watched:
    name: str
    began: float
    slack: float
    next_word: float = _FIRST_WORD_SECONDS  # after it began


class Watchdog:
    """`slowest` is the seconds of the slowest run that has finished, or 0."""

    def __init__(self, pool: Pool, slowest: float, clock: Callable[[], float] = perf_counter) -> None:
        self._pool, self._slowest, self._clock = pool, slowest, clock
        self._runs: dict[Any, _Watched] = {}

    def submit(self, name: str, tag: Any, packed: bytes) -> None:
        slack = _SLACK_SECONDS if self._pool.has_a_ready_worker else _START_SECONDS
        self._runs[self._pool.submit(tag, packed)] = _Watched(name, self._clock(), slack)

    def next_outcome(self, deadline: float) -> tuple[Any, Outcome]:
        """Past `deadline`, a run is stopped once it is overdue. Until then it may be slow, and not hung."""
        while True:
            self._runs = {handle: run for handle, run in self._runs.items() if handle in self._pool.busy}
            if ended := self._pool.next_outcome(_POLL_SECONDS):
                if ended[1].state == "finished":
                    self._slowest = max(self._slowest, ended[1].seconds)
                return ended
            for handle, run in self._runs.items():
                seconds = self._clock() - run.began
                if seconds <= _SLOWDOWN * self._slowest + run.slack:
                    continue
                if self._clock() > deadline:
                    error = f"It was stopped after {duration(seconds)}, to keep the study's time limit."
                    return self._pool.stop(handle), Outcome("failed", seconds=seconds, error=error, is_stopped=True)
                if seconds > run.next_word:
                    run.next_word = 2 * seconds
                    self._mention(run.name, seconds, deadline)

    def _mention(self, name: str, seconds: float, deadline: float) -> None:
        if not self._slowest:
            inform(f"{name} is still running, after {duration(seconds)}.")
            return
        ending = "tune.seconds (--seconds) would stop it" if deadline == math.inf else "The time limit will stop it"
        notify(
            f"{name} has run for {duration(seconds)}, and the slowest that finished took {duration(self._slowest)}. "
            f"{ending}. If an env hangs, env.manager.step_timeout ends its trial sooner."
        )
