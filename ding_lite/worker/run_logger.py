"""What a run shows of itself as it goes: lines of metrics, and its progress."""

from dataclasses import dataclass
from math import inf
from time import perf_counter
from typing import NamedTuple

from ding_lite.experiment.checkpoint import History
from ding_lite.experiment.metrics import MetricsLog
from ding_lite.experiment.progress import RunStatus
from ding_lite.worker.collector import Collecting
from ding_lite.worker.evaluator import EvalRunner
from ding_lite.worker.learner import Learner


class Workers(NamedTuple):
    """What the loop drives.

    In a parallel run, the collector and the evaluation runner are proxies for other processes.
    """

    collector: Collecting | None
    learner: Learner
    eval_runner: EvalRunner


@dataclass(frozen=True)
class TimeSpan:
    """When the pipeline was called, and when training must end, in `perf_counter` time."""

    started: float
    deadline: float


class RunLogger:
    """Gathers the workers' metrics into lines of `metrics.jsonl`.

    Lines are at least `gap` steps apart. Steps space them, not time, so that one seed gives one set of lines.
    """

    def __init__(self, metrics: MetricsLog, workers: Workers, history: History, time: TimeSpan, gap: int) -> None:
        self.history = history
        self.time = time
        self.checkpoint_seconds = 0.0
        self.users_values: dict[str, float] = {}  # from `run.log`, for the next line
        self._metrics = metrics
        self._gap = gap
        self._collector, self._learner, self._eval_runner = workers
        self._clock = workers.learner.policy.clock
        self._totals_before = dict(history.totals)  # of a run that is resumed
        self._logged_step = self._clock.steps
        self._collect_return: float | None = None

    def log_if_due(self, final: bool = False) -> None:
        steps = self._clock.steps - self._logged_step
        has_anything_new = steps > 0 or bool(self.users_values)
        if steps >= max(self._gap, self._clock.steps // 100) or (final and has_anything_new):
            self.log({})

    def log(self, evaluation: dict[str, float]) -> dict[str, float]:
        line: dict[str, float] = {"env_step": self._clock.env_step, "train_iter": self._clock.train_iter}
        line |= self.totals() | evaluation
        if self._collector:
            line |= self._collector.means.take()
        line |= {f"collect/{name}": value for name, value in self._learner.policy.exploration_metrics().items()}
        line |= self._learner.metrics() | self.users_values
        self.users_values.clear()
        self._collect_return = line.get("collect/return_mean", self._collect_return)
        self._logged_step = self._clock.steps
        with self._learner.interrupts.held:
            return self._metrics.write(line)

    def time_fraction(self) -> float | None:
        """The share of the run's time that has passed, any earlier parts included; None if time has no limit."""
        if self.time.deadline == inf:
            return None
        began = self.time.started - self._totals_before.get("wall_seconds", 0)
        return min(1.0, (perf_counter() - began) / (self.time.deadline - began))

    def totals(self) -> dict[str, float]:
        """The metrics that are sums over the whole run, any earlier parts of it included."""
        parts = [
            {"wall_seconds": perf_counter() - self.time.started},
            self._collector.totals() if self._collector else {},
            {"time/learning": self._learner.seconds},
            self._eval_runner.totals(),
            {"time/checkpoints": self.checkpoint_seconds},
        ]
        sums: dict[str, float] = {}
        for part in parts:
            for name, value in part.items():
                sums[name] = sums.get(name, self._totals_before.get(name, 0)) + value
        return {name: round(value, 3) for name, value in sums.items()}

    def progress(self) -> RunStatus:
        """Where the run stands, for the progress bar. Called from the display's thread."""
        clock, history, time = self._clock, self.history, self.time
        done = clock.env_step + self._collector.rows if self._collector else clock.train_iter
        limit = clock.max_env_step if self._collector else clock.max_train_iter
        share_of_time = (perf_counter() - time.started) / (time.deadline - time.started)
        fraction = min(1.0, max(clock.fraction or 0.0, share_of_time)) if share_of_time else clock.fraction
        evaluating = self._eval_runner.activity if self._eval_runner.is_waited_for else None
        return RunStatus(
            done, limit, fraction, self._collect_return, history.eval_value, history.best_eval_value, evaluating
        )
