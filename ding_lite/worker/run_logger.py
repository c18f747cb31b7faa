"""What a run shows of itself as it goes: lines of metrics, and its progress."""

from collections import Counter
from dataclasses import dataclass, field
from math import inf
from time import perf_counter
from typing import Any

from ding_lite.experiment.metrics import MetricsLog
from ding_lite.experiment.progress import Progress
from ding_lite.policy.base import BasePolicy
from ding_lite.worker.placement import Workers


@dataclass
class History:
    """What the loop must remember across a stop, beside the policy and its clock."""

    eval_value: float | None = None
    eval_env_step: int = 0
    eval_train_iter: int = 0
    best_eval_value: float | None = None
    totals: dict[str, float] = field(default_factory=dict)  # the running sums among the metrics
    eval_steps: int = 0  # that the latest evaluation played
    eval_scores: list[float] = field(default_factory=list)  # of its episodes
    eval_ranked: dict[str, float] = field(default_factory=dict)  # those of its metrics that `Ranking` may read
    began_trained: bool = False  # the run started from loaded weights
    rewards: dict[str, float] = field(default_factory=dict)  # see `TrainingSample`

    @property
    def position(self) -> tuple[int, int]:
        """Of the weights that were evaluated last."""
        return self.eval_env_step, self.eval_train_iter

    @property
    def is_trained(self) -> bool:
        """Whether those weights have learnt anything, in this run or before it."""
        return self.began_trained or self.eval_train_iter > 0


class RunLogger:
    """Lines are at least `gap` steps apart. Steps space them, not time, so that one seed gives one set of lines."""

    def __init__(
        self, metrics: MetricsLog, policy: BasePolicy, workers: Workers, history: History, started: float, gap: int
    ) -> None:
        self._metrics, self._policy, self._clock, self._started, self._gap = metrics, policy, policy.clock, started, gap
        self._collector, self._learner, self._eval_runner = workers
        self.history, self._totals_before, self._logged_step = history, dict(history.totals), policy.clock.steps
        self.checkpoint_seconds = 0.0
        self.users_values: dict[str, float] = {}  # from `run.log`, for the next line
        self.deadline = inf  # of the run, in `perf_counter` time
        self._collect_return: float | None = None

    def log_if_due(self, final: bool = False) -> None:
        gap = int(not self.users_values) if final else max(self._gap, self._clock.steps // 100)
        if self._clock.steps - self._logged_step >= gap:
            self.log({})

    def log(self, evaluation: dict[str, float]) -> dict[str, float]:
        clock = self._clock
        exploration = {f"collect/{name}": value for name, value in self._policy.exploration_metrics().items()}
        line: dict[str, float] = {"env_step": clock.env_step, "train_iter": clock.train_iter}
        collected = self._collector.means.take() if self._collector else {}
        line |= self.totals() | evaluation | collected | exploration | self._learner.metrics()
        line |= {name: self.users_values.pop(name) for name in list(self.users_values)}
        self._collect_return, self._logged_step = line.get("collect/return_mean", self._collect_return), clock.steps
        with self._learner.interrupts.held:
            return self._metrics.write(line)

    def totals(self) -> dict[str, float]:
        since_start: Any = Counter({"wall_seconds": perf_counter() - self._started})
        since_start.update(self._collector.totals() if self._collector else {})
        since_start.update({"time/learning": self._learner.seconds} | self._eval_runner.totals())
        since_start["time/checkpoints"] = self.checkpoint_seconds
        return {name: round(value + self._totals_before.get(name, 0), 3) for name, value in since_start.items()}

    def status(self) -> Progress:
        """Called from the display's thread."""
        clock, history = self._clock, self.history
        done = clock.env_step + self._collector.rows if self._collector else clock.train_iter
        limit = clock.max_env_step if self._collector else clock.max_train_iter
        by_time = (perf_counter() - self._started) / (self.deadline - self._started)
        fraction = min(1.0, max(clock.fraction or 0.0, by_time)) if by_time else clock.fraction
        returns = self._collect_return, history.eval_value, history.best_eval_value
        evaluating = self._eval_runner.activity if self._eval_runner.is_waited_for else None
        return Progress(done, limit, fraction, *returns, evaluating)
