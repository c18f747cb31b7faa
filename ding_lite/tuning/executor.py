"""The executor of a study's runs. It sends them to a pool, local or on Ray, and watches for runs that hang."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Protocol

from ding_lite.entry.many import Variant
from ding_lite.experiment.progress import duration
from ding_lite.tuning.records import TrialOutcome, Values
from ding_lite.tuning.trial import TrialJob
from ding_lite.utils.notices import inform, notify

_SLOWDOWN = 3  # a run is overdue after this many times the seconds of the slowest finished run, plus some slack
_SLACK_SECONDS = 5.0
_NEW_PROCESS_SLACK_SECONDS = 30.0
_FIRST_NOTICE_SECONDS = 60.0
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class TrialVariant(Variant):
    """A trial of the search, or a finalist's run on a fresh seed."""

    trial_number: int
    values: Values  # the trial's, which `config` already holds; empty for the config as given
    prune_thresholds: Sequence[float | None] = ()


class TrialPool(Protocol):
    """Processes that call `run_trial`. A run is known by its name, which no other run under way has."""

    @property
    def shares_this_disk(self) -> bool:
        """Whether a run can write in the study's folder."""

    @property
    def has_a_ready_worker(self) -> bool:
        """Whether the next run is sure to begin without waiting for a process to start."""

    def submit(self, name: str, packed_job: bytes) -> None: ...

    def next_outcome(self, timeout: float) -> tuple[str, TrialOutcome] | None:
        """A run's name and outcome, if a run ends within `timeout` seconds."""

    def stop(self, name: str) -> None:
        """End a run by force. It gives no outcome."""

    def close(self) -> None:
        """Stop every run, and release the processes. A second call does nothing."""


@dataclass
class _RunUnderWay:
    variant: TrialVariant
    started: float
    slack_seconds: float
    next_notice_seconds: float = _FIRST_NOTICE_SECONDS  # since `started`


class TrialExecutor:
    """An `Executor` that keeps up to `workers` runs going in `pool`. Each run is `job` with the variant's config.

    A run is overdue once it takes much longer than `slowest_seconds`, the time of the slowest finished run (0 if there
    is none yet). An overdue run may only be slow. So the user is told of it, and it is stopped only when `clock` has
    passed the time that `deadline` returns.
    """

    def __init__(
        self,
        pool: TrialPool,
        workers: int,
        job: TrialJob,
        slowest_seconds: float,
        deadline: Callable[[], float],
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        self._pool = pool
        self._workers = workers
        self._job = job
        self._slowest_seconds = slowest_seconds
        self._deadline = deadline
        self._clock = clock
        self._runs: dict[str, _RunUnderWay] = {}

    @property
    def has_room(self) -> bool:
        return len(self._runs) < self._workers

    @property
    def is_busy(self) -> bool:
        return bool(self._runs)

    def start(self, variant: TrialVariant) -> None:
        folder = variant.folder if self._pool.shares_this_disk else None
        job = replace(self._job, config=variant.config, folder=folder, prune_thresholds=variant.prune_thresholds)
        slack_seconds = _SLACK_SECONDS if self._pool.has_a_ready_worker else _NEW_PROCESS_SLACK_SECONDS
        self._pool.submit(variant.name, job.packed())
        self._runs[variant.name] = _RunUnderWay(variant, self._clock(), slack_seconds)

    def next_result(self) -> tuple[TrialVariant, TrialOutcome]:
        deadline = self._deadline()
        ended = None
        while ended is None:
            ended = self._pool.next_outcome(_POLL_SECONDS) or self._check_overdue_runs(deadline)
        name, outcome = ended
        if outcome.state == "finished":
            self._slowest_seconds = max(self._slowest_seconds, outcome.seconds)
        return self._runs.pop(name).variant, outcome

    def _check_overdue_runs(self, deadline: float) -> tuple[str, TrialOutcome] | None:
        """Past the deadline, stop one overdue run, and return its name and outcome. Before it, only tell the user."""
        for name, run in self._runs.items():
            seconds = self._clock() - run.started
            if seconds <= _SLOWDOWN * self._slowest_seconds + run.slack_seconds:
                continue
            if self._clock() > deadline:
                self._pool.stop(name)
                error = f"It was stopped after {duration(seconds)}, to keep the study's time limit."
                return name, TrialOutcome("failed", seconds=seconds, error=error, is_stopped=True)
            if seconds > run.next_notice_seconds:
                run.next_notice_seconds = 2 * seconds
                self._mention_overdue_run(name, seconds, deadline)
        return None

    def _mention_overdue_run(self, name: str, seconds: float, deadline: float) -> None:
        if not self._slowest_seconds:
            inform(f"{name} is still running, after {duration(seconds)}.")
            return
        slowest = duration(self._slowest_seconds)
        ending = "tune.seconds (--seconds) would stop it" if deadline == math.inf else "The time limit will stop it"
        notify(
            f"{name} has run for {duration(seconds)}, and the slowest that finished took {slowest}. "
            f"{ending}. If an env hangs, env.manager.step_timeout ends its trial sooner."
        )
