"""When a run's checkpoints are written, and which of them is the best."""

import copy
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from ding_lite.engine.devices import generator_states, on_cpu
from ding_lite.experiment.checkpoint import (
    Checkpoint,
    History,
    RandomStates,
    RunIdentity,
    SavedClock,
    write_buffer,
    write_checkpoint,
)
from ding_lite.experiment.run_folder import RunFolder
from ding_lite.utils.errors import CheckpointError, TrainingError
from ding_lite.utils.files import FileInUse
from ding_lite.utils.notices import notify
from ding_lite.worker.evaluation import STEPS, Evaluation
from ding_lite.worker.learner import Learner
from ding_lite.worker.ranking import Ranking
from ding_lite.worker.run_logger import RunLogger

_BUFFER_TIME_SHARE = 0.05  # of a run's time, at most, goes to saving the replay buffer along the way


class Checkpointer:
    """Writes a run's checkpoints and buffer, and keeps its best.

    `best` is the history in `ckpt_best`, if a resumed run has one.
    """

    def __init__(
        self,
        folder: RunFolder,
        identity: RunIdentity,
        learner: Learner,
        logger: RunLogger,
        ranking: Ranking,
        best: History | None,
    ) -> None:
        self.folder = folder
        self.ranking = ranking
        self.policy = learner.policy
        self._identity = identity
        self._learner = learner
        self._logger = logger
        self._best_rank = ranking.rank(best.eval_ranked) if best else None
        self._saved_at = perf_counter()
        self._buffer_due_at = 0.0
        self._kept_iter = self.policy.clock.train_iter  # of the latest `iteration_<n>` file
        self._unwritten: dict[Path, Checkpoint] = {}

    def save_if_due(self) -> None:
        clock, hook = self.policy.clock, self.policy.cfg.learn.learner.hook
        every = hook.save_ckpt_after_iter
        if every and clock.train_iter // every > self._kept_iter // every:
            self._kept_iter = clock.train_iter
            write_checkpoint(self.folder.iteration(clock.train_iter), self._checkpoint())
        if perf_counter() - self._saved_at >= hook.save_ckpt_after_seconds:
            self.save()

    def snapshot(self) -> Checkpoint:
        """A checkpoint that further training does not change."""
        return copy.deepcopy(self._checkpoint())

    @contextmanager
    def using_weights(self, state: Mapping[str, Any] | None) -> Iterator[None]:
        """Within the block, these entries of a checkpoint's policy take the place of the policy's own."""
        if state is None:
            yield
            return
        present = copy.deepcopy(self.policy.state_dict())
        try:
            with self._learner.interrupts.held:
                self.policy.load_state_dict({**present, **state})
            yield
        finally:
            with self._learner.interrupts.held:
                self.policy.load_state_dict(present)

    def record_evaluation(self, evaluation: Evaluation, snapshot: Checkpoint | None) -> dict[str, float]:
        """Log the evaluation, keep a new best, and return the logged line.

        `snapshot` holds the weights that were evaluated, if those are not the present ones.
        """
        history, clock = self._logger.history, snapshot.clock if snapshot else self.policy.clock
        ranked, metrics = self.ranking.ranked_metrics(evaluation), evaluation.metrics()
        if snapshot:
            metrics |= {"eval/env_step": clock.env_step, "eval/train_iter": clock.train_iter}
        with self._learner.interrupts.held:
            history.eval_value = evaluation.mean
            history.eval_scores = evaluation.scores
            history.eval_env_step, history.eval_train_iter = clock.env_step, clock.train_iter
            history.eval_steps = int(metrics.get(STEPS, sum(evaluation.lengths)))
            history.eval_ranked = ranked
            line, rank = self._logger.log(metrics), self.ranking.rank(ranked)
            if not history.is_trained:
                self.save()
            elif self._best_rank is None or rank >= self._best_rank:
                history.best_eval_value, self._best_rank = evaluation.mean, rank
                best = snapshot or self._checkpoint()
                self._unwritten[self.folder.best] = best.model_copy(update={"history": self._history_now()})
                self.save()
        return line

    def record_giving_up(self, evaluation: Evaluation) -> None:
        """Note the steps that an abandoned evaluation played, which put off the next one."""
        self._logger.history.eval_steps = int(evaluation.other_metrics[STEPS])
        self.save()

    def save(self, final: bool = False) -> None:
        """Write `ckpt_last`. It follows every new best, so that a resumed run's metrics still hold that score."""
        with self._learner.interrupts.held:
            started = perf_counter()
            if final:
                self._logger.log_if_due(final=True)
            self._unwritten[self.folder.last] = self._checkpoint()
            refusal = self._write_checkpoints()
            if final or started >= self._buffer_due_at:
                self._save_buffer()
            self._saved_at = perf_counter()
            self._logger.checkpoint_seconds += self._saved_at - started
            if refusal and final:
                raise refusal
            if refusal:
                notify(f"{refusal} Training goes on, and the next save tries again.")

    def _write_checkpoints(self) -> FileInUse | None:
        """Write the waiting checkpoints. One whose file is in use waits on, and that error is returned."""
        refusal = None
        for path in sorted(self._unwritten):  # ckpt_best first
            checkpoint = self._unwritten.pop(path)
            try:
                write_checkpoint(path, checkpoint)
            except FileInUse as error:
                self._unwritten[path], refusal = copy.deepcopy(checkpoint), error
        return refusal

    def _save_buffer(self) -> None:
        """Write the replay buffer. A failure only warns, since a run can go on, and resume, without it."""
        started = perf_counter()
        try:
            if arrays := self._learner.state():
                write_buffer(self.folder.buffer, arrays)
        except TrainingError as error:
            notify(f"{error} The weights are saved, but resuming would lack the latest of the replay buffer.")
        is_warm = self.policy.clock.env_step > self.policy.plan.warm_up
        self._buffer_due_at = started + (perf_counter() - started) / _BUFFER_TIME_SHARE if is_warm else started

    def _history_now(self) -> History:
        self._logger.history.totals = self._logger.totals()
        return self._logger.history.model_copy(deep=True)

    def _checkpoint(self) -> Checkpoint:
        state = on_cpu(self.policy.state_dict())
        for name, value in state.items():
            if not isinstance(value, torch.Tensor | dict | str):
                raise CheckpointError(f"The model's state {name} is a {type(value).__name__}, which cannot be saved.")
        on_gpu = generator_states(self.policy.device)
        return Checkpoint(
            **dict(self._identity),
            policy=state,
            clock=SavedClock.of(self.policy.clock),
            history=self._history_now(),
            random=RandomStates(torch=torch.get_rng_state(), python=random.getstate(), **on_gpu),
        )
