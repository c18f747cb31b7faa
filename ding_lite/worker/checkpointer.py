"""When a run's checkpoints are written and what they hold, and picking a run up from them."""

import copy
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from ding_lite.config.nesting import value_in
from ding_lite.engine.devices import generator_states, on_cpu, restore_generator
from ding_lite.experiment.checkpoint import blaming, read_arrays, read_checkpoint, write_arrays, write_checkpoint
from ding_lite.experiment.game_tables import RATING
from ding_lite.experiment.run_folder import RunFolder
from ding_lite.policy.data_plan import Replay
from ding_lite.utils.errors import CheckpointError, TrainingError
from ding_lite.utils.files import FileInUse
from ding_lite.utils.notices import notify
from ding_lite.worker.evaluation import CUT_OFF, FAILED, RETURN, UNJUDGED, Evaluation, Ranking
from ding_lite.worker.learner import Learner
from ding_lite.worker.run_logger import History, RunLogger

_BUFFER_TIME_SHARE = 0.05  # of a run's time, at most, goes to saving the replay buffer along the way


@dataclass
class Histories:
    """That of the run, and that of `ckpt_best` if there is one."""

    latest: History
    best: History | None = None


def resumed(checkpoint: Mapping[str, Any], folder: RunFolder, learner: Learner) -> Histories:
    """Restore all but the policy and the clock."""
    histories = Histories(History(**checkpoint["history"] | {"best_eval_value": None}))
    try:
        if folder.best.exists():  # ckpt_best may be newer than ckpt_last, so read the best score from it
            content = read_checkpoint(folder.best)
            best = History(**content["history"])
            # A score from before the env's mask was obeyed may have been earned with illegal actions.
            had_the_same_inputs = _input_names(content["spec"]) == _input_names(learner.policy.spec.to_plain())
            if best.is_trained and had_the_same_inputs:
                histories.best, histories.latest.best_eval_value = best, best.eval_value
    except CheckpointError as error:
        kept = folder.best.replace(folder.best.with_name(f"{folder.best.name}.damaged"))
        notify(f"{error} It is kept as {kept.name}, and the best checkpoint is chosen anew from here on.")
    if folder.buffer.exists():
        with read_arrays(folder.buffer) as arrays:
            learner.source.restore(arrays)
    elif isinstance(learner.policy.plan.source, Replay):
        notify(f"{folder.buffer} is missing, so the replay buffer starts empty.")
    with blaming(folder.last, "random"):
        torch.set_rng_state(checkpoint["random"]["torch"])
        restore_generator(learner.policy.device, checkpoint["random"])
        random.setstate(checkpoint["random"]["python"])
    return histories


def _input_names(spec: Mapping[str, Any]) -> set[str]:
    return set(value_in(spec, "obs.fields") or ())


class Checkpointer:
    """`identity` is the part of a checkpoint that never changes: the config, the env's layout, the seeds.

    Without `has_fresh_episodes` only half of an evaluation ranks it, which leaves the other half for the final choice.
    """

    def __init__(
        self,
        folder: RunFolder,
        identity: dict[str, Any],
        learner: Learner,
        logger: RunLogger,
        best: History | None,
        ranking: Ranking,
        has_fresh_episodes: bool,
    ) -> None:
        self.folder, self.ranking, self._has_fresh_episodes = folder, ranking, has_fresh_episodes
        self._best_rank = ranking.rank(best.eval_ranked) if best else None
        self._identity, self._source, self._logger = identity, learner.source, logger
        self._policy, self._clock, self._held = learner.policy, learner.policy.clock, learner.interrupts.held
        self._saved_at, self._buffer_due_at, self._kept_iter = perf_counter(), 0.0, self._clock.train_iter
        self._unwritten: dict[Path, dict[str, Any]] = {}

    @property
    def train_iter(self) -> int:
        return self._clock.train_iter

    def save_if_due(self) -> None:
        clock, hook = self._clock, self._policy.cfg.learn.learner.hook
        if (every := hook.save_ckpt_after_iter) and clock.train_iter // every > self._kept_iter // every:
            self._kept_iter = clock.train_iter
            write_checkpoint(self.folder.iteration(clock.train_iter), self._checkpoint())
        if perf_counter() - self._saved_at >= hook.save_ckpt_after_seconds:
            self.save()

    def snapshot(self) -> dict[str, Any]:
        """A checkpoint that further training does not change."""
        return copy.deepcopy(self._checkpoint())

    @contextmanager
    def showing(self, state: Mapping[str, Any] | None) -> Iterator[None]:
        """Within the block, these tensors of a checkpoint's policy take the place of the policy's own."""
        if state is None:
            yield
            return
        present = copy.deepcopy(self._policy.state_dict())
        try:
            with self._held:
                self._policy.load_state_dict({**present, **state})
            yield
        finally:
            with self._held:
                self._policy.load_state_dict(present)

    def record_evaluation(self, evaluation: Evaluation, earlier: dict[str, Any] | None) -> dict[str, float]:
        """Log it, and keep a new best. `earlier` is the snapshot that was evaluated, if not the present weights."""
        history, when = self._logger.history, earlier["clock"] if earlier else vars(self._clock)
        self.ranking.check(evaluation)
        ranked = (evaluation if self._has_fresh_episodes else evaluation.half(0)).metrics()
        with self._held:
            history.eval_value, history.eval_scores = evaluation.mean, evaluation.scores
            history.eval_env_step, history.eval_train_iter = when["env_step"], when["train_iter"]
            history.eval_steps = int(evaluation.more.get("eval/steps", sum(evaluation.lengths)))
            wanted = RETURN, FAILED, CUT_OFF, UNJUDGED, RATING, self.ranking.metric
            history.eval_ranked = {name: ranked[name] for name in wanted if name in ranked}
            steps = {f"eval/{key}": when[key] for key in ("env_step", "train_iter") if earlier}
            line, rank = self._logger.log(evaluation.metrics() | steps), self.ranking.rank(ranked)
            if not history.is_trained:
                self.save()
            elif self._best_rank is None or rank >= self._best_rank:
                history.best_eval_value, self._best_rank = evaluation.mean, rank
                self.save(as_best=True, best=earlier)
        return line

    def record_giving_up(self, evaluation: Evaluation) -> None:
        """It has no score, but what it cost puts off the next one."""
        self._logger.history.eval_steps = int(evaluation.more["eval/steps"])
        self.save()

    def save(self, as_best: bool = False, best: dict[str, Any] | None = None, final: bool = False) -> None:
        """Write `ckpt_last`. It follows every new best, so that a resumed run's metrics still hold that score."""
        with self._held:
            started = perf_counter()
            if final:
                self._logger.log_if_due(final=True)
            checkpoint = self._checkpoint()
            if as_best:
                self._unwritten[self.folder.best] = (best or checkpoint) | {"history": checkpoint["history"]}
            self._unwritten[self.folder.last] = checkpoint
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
        """One whose file is open in another program is kept for the next save."""
        refusal = None
        for path in sorted(self._unwritten):  # ckpt_best first
            checkpoint = self._unwritten.pop(path)
            try:
                write_checkpoint(path, checkpoint)
            except FileInUse as error:
                self._unwritten[path], refusal = copy.deepcopy(checkpoint), error
        return refusal

    def _save_buffer(self) -> None:
        """After the weights, which are worth more. A run can go on, and resume, without it."""
        started, warm = perf_counter(), self._clock.env_step > self._policy.plan.warm_up
        try:
            if arrays := self._source.state():
                write_arrays(self.folder.buffer, arrays)
        except TrainingError as error:
            notify(f"{error} The weights are saved, but resuming would lack the latest of the replay buffer.")
        self._buffer_due_at = started + warm * (perf_counter() - started) / _BUFFER_TIME_SHARE

    def _checkpoint(self) -> dict[str, Any]:
        self._logger.history.totals = self._logger.totals()
        state, on_gpu = on_cpu(self._policy.state_dict()), generator_states(self._policy.device)
        for name, value in state.items():
            if not isinstance(value, torch.Tensor | dict | str):
                raise CheckpointError(f"The model's state {name} is a {type(value).__name__}, which cannot be saved.")
        return self._identity | {
            "policy": state,
            "clock": asdict(self._clock),
            "history": asdict(self._logger.history),
            "random": {"torch": torch.get_rng_state(), "python": random.getstate(), **on_gpu},
        }
