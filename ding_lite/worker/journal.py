"""What a run writes down as it goes: metrics, progress and checkpoints; and picking that up again."""

import copy
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from ding_lite.experiment.checkpoint import blaming, read_arrays, read_checkpoint, write_arrays, write_checkpoint
from ding_lite.experiment.console import Status
from ding_lite.experiment.metrics import MetricsLog
from ding_lite.experiment.run_folder import RunFolder
from ding_lite.policy.base import Policy
from ding_lite.utils.errors import CheckpointError, TrainingError
from ding_lite.utils.notices import notify
from ding_lite.worker.collector import Collecting
from ding_lite.worker.evaluator import EvalRunner, Evaluation
from ding_lite.worker.interrupts import Interrupts
from ding_lite.worker.learner import Learner

_BUFFER_TIME_SHARE = 0.05  # of a run's time, at most, goes to saving the replay buffer along the way


@dataclass
class History:
    """What the loop must remember across a stop, beside the policy and its clock."""

    eval_value: float | None = None
    eval_env_step: int = 0
    eval_train_iter: int = 0
    best_eval_value: float | None = None
    totals: dict[str, float] = field(default_factory=dict)  # the running sums among the metrics
    eval_is_blank: bool = False  # see `Evaluation.is_blank`
    best_is_blank: bool = False


class Journal:
    """`identity` is the part of a checkpoint that never changes: the config, the env's layout, the seeds."""

    def __init__(
        self,
        folder: RunFolder,
        metrics: MetricsLog,
        identity: dict[str, Any],
        policy: Policy,
        collector: Collecting | None,
        learner: Learner,
        eval_runner: EvalRunner,
        interrupts: Interrupts,
        started: float,
    ) -> None:
        self._folder, self._metrics, self._identity, self._eval_runner = folder, metrics, identity, eval_runner
        self._policy, self._collector, self._learner, self._held = policy, collector, learner, interrupts.held
        self._clock, self._hook, self._started = policy.clock, policy.cfg.learn.learner.hook, started
        self.history = History()
        self._totals_before: dict[str, float] = {}
        self._checkpoint_seconds = 0.0
        self._saved_at, self._buffer_due_at = perf_counter(), 0.0
        self._logged_step = self._kept_iter = 0
        self._collect_return: float | None = None

    @property
    def run_dir(self) -> Path:
        return self._folder.path

    def resume(self, checkpoint: dict[str, Any]) -> None:
        """Restore all but the policy and the clock."""
        vars(self.history).update(checkpoint["history"])
        self._totals_before = dict(self.history.totals)
        self._logged_step, self._kept_iter = self._clock.steps, self._clock.train_iter
        self._read_best()
        if self._folder.buffer.exists():
            with read_arrays(self._folder.buffer) as arrays:
                self._learner.feed.restore(arrays)
        elif self._policy.off_policy:
            notify(f"{self._folder.buffer} is missing, so the replay buffer starts empty.")
        with blaming(self._folder.last, "random"):
            torch.set_rng_state(checkpoint["random"]["torch"])
            random.setstate(checkpoint["random"]["python"])

    def _read_best(self) -> None:
        """ckpt_best may be newer than ckpt_last, so read the best score from it. Without it there is no best yet."""
        best, self.history.best_eval_value = self._folder.best, None
        try:
            if best.exists():
                saved = History(**read_checkpoint(best)["history"])
                self.history.best_eval_value, self.history.best_is_blank = saved.eval_value, saved.eval_is_blank
        except CheckpointError as error:
            kept = best.replace(best.with_name(f"{best.name}.damaged"))
            notify(f"{error} It is kept as {kept.name}, and the best checkpoint is chosen anew from here on.")

    def keep_up(self) -> None:
        """Write whatever is due. Lines are spaced by steps, not time, so that one seed gives one set of lines."""
        clock, every = self._clock, self._hook.save_ckpt_after_iter
        if clock.steps - self._logged_step >= max(self._policy.log_gap, clock.steps // 100):
            self._log({})
        if every and clock.train_iter // every > self._kept_iter // every:
            self._kept_iter = clock.train_iter
            write_checkpoint(self._folder.iteration(clock.train_iter), self._checkpoint())
        if perf_counter() - self._saved_at >= self._hook.save_ckpt_after_seconds:
            self.save()

    def snapshot(self) -> dict[str, Any]:
        """A checkpoint that further training does not change."""
        return copy.deepcopy(self._checkpoint())

    @contextmanager
    def showing(self, snapshot: dict[str, Any] | None) -> Iterator[None]:
        """Within the block, the policy has the snapshot's weights."""
        if snapshot is None:
            yield
            return
        with self._held:
            present = copy.deepcopy(self._policy.state_dict())
            self._policy.load_state_dict(snapshot["policy"])
            try:
                yield
            finally:
                self._policy.load_state_dict(present)

    def record_evaluation(self, evaluation: Evaluation, earlier: dict[str, Any] | None) -> dict[str, float]:
        """`earlier` is the snapshot that was evaluated, if it was not the present weights."""
        history, when = self.history, earlier["clock"] if earlier else vars(self._clock)
        with self._held:
            history.eval_value, history.eval_is_blank = evaluation.mean, evaluation.is_blank
            history.eval_env_step, history.eval_train_iter = when["env_step"], when["train_iter"]
            line = self._log(
                evaluation.metrics() | {f"eval/{key}": when[key] for key in ("env_step", "train_iter") if earlier}
            )
            best = history.best_eval_value
            if best is None or (not evaluation.is_blank, evaluation.mean) >= (not history.best_is_blank, best):
                history.best_eval_value, history.best_is_blank = evaluation.mean, evaluation.is_blank
                self.save(as_best=True, best=earlier)
        return line

    def save(self, as_best: bool = False, best: dict[str, Any] | None = None, final: bool = False) -> None:
        """Write `ckpt_last`. It follows every new best, so that a resumed run's metrics still hold that score."""
        with self._held:
            started = perf_counter()
            if final and self._clock.steps > self._logged_step:
                self._log({})
            checkpoint = self._checkpoint()
            if as_best:
                write_checkpoint(self._folder.best, (best or checkpoint) | {"history": checkpoint["history"]})
            write_checkpoint(self._folder.last, checkpoint)
            if final or started >= self._buffer_due_at:
                self._save_buffer()
            self._saved_at = perf_counter()
            self._checkpoint_seconds += self._saved_at - started

    def _save_buffer(self) -> None:
        """After the weights, which are worth more. A run can go on, and resume, without it."""
        started, warm = perf_counter(), self._clock.env_step > self._learner.feed.warm_up
        try:
            if arrays := self._learner.feed.state():
                write_arrays(self._folder.buffer, arrays)
        except TrainingError as error:
            notify(f"{error} The weights are saved, but resuming would lack the latest of the replay buffer.")
        self._buffer_due_at = started + warm * (perf_counter() - started) / _BUFFER_TIME_SHARE

    def status(self) -> Status:
        """Called from the display's thread."""
        clock, history = self._clock, self.history
        return Status(
            clock.env_step + self._collector.rows if self._collector else clock.train_iter,
            clock.max_env_step if self._collector else clock.max_train_iter,
            clock.fraction,
            self._collect_return,
            history.eval_value,
            history.best_eval_value,
        )

    def totals(self) -> dict[str, float]:
        since_start: Any = Counter({"wall_seconds": perf_counter() - self._started})
        since_start.update(self._collector.totals() if self._collector else {})
        since_start.update({"time/learning": self._learner.seconds} | self._eval_runner.totals())
        since_start["time/checkpoints"] = self._checkpoint_seconds
        return {name: round(value + self._totals_before.get(name, 0), 3) for name, value in since_start.items()}

    def _log(self, evaluation: dict[str, float]) -> dict[str, float]:
        clock = self._clock
        exploration = {f"collect/{name}": value for name, value in self._policy.exploration_metrics().items()}
        line: dict[str, float] = {"env_step": clock.env_step, "train_iter": clock.train_iter}
        collected = self._collector.means.take() if self._collector else {}
        line |= self.totals() | evaluation | collected | exploration | self._learner.metrics()
        self._collect_return = line.get("collect/return_mean", self._collect_return)
        self._logged_step = clock.steps
        with self._held:
            return self._metrics.write(line)

    def _checkpoint(self) -> dict[str, Any]:
        self.history.totals = self.totals()
        state = dict(self._policy.state_dict())
        for name, value in state.items():
            if isinstance(value, torch.Tensor):
                state[name] = value.cpu()
            elif not isinstance(value, dict | str):
                raise CheckpointError(f"The model's state {name} is a {type(value).__name__}, which cannot be saved.")
        return self._identity | {
            "policy": state,
            "clock": asdict(self._clock),
            "history": asdict(self.history),
            "random": {"torch": torch.get_rng_state(), "python": random.getstate()},
        }
