"""The end of training: choosing the run's one policy, its last weights or its best, and scoring it."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any, Literal

from ding_lite.experiment.checkpoint import read_checkpoint
from ding_lite.worker.checkpointer import Checkpointer
from ding_lite.worker.evaluation import EvalRequest, Evaluation, Purpose
from ding_lite.worker.evaluator import EvalRunner
from ding_lite.worker.run_logger import History

# However few episodes training's evaluations have, an interval needs some. Long episodes get the smaller number.
_EPISODES_WANTED, _FEWEST_EPISODES, _STEPS_ALLOWED = 10, 3, 10_000
_PAST_SELVES = "pool."
Reason = Literal["last_is_best", "last_is_no_worse", "best_is_better", "best_is_not_trusted"]


@dataclass(frozen=True)
class Choice:
    """The run's policy. `evaluation` is of episodes that took no part in picking a checkpoint."""

    path: Path
    train_iter: int
    reason: Reason
    evaluation: Evaluation
    rounds: int  # of `n_evaluator_episode` episodes, in `evaluation`
    scenarios_repeat: bool  # the env ignores its seed, so those episodes are training's after all


class Chooser:
    """For a run whose last weights have been evaluated and saved."""

    def __init__(self, checkpointer: Checkpointer, history: History, runner: EvalRunner) -> None:
        self._checkpointer, self._last, self._runner = checkpointer, history, runner
        self._rounds = _rounds_for(history)

    def choose(self, trusts_the_best: bool) -> Choice | None:
        """None if nothing was learnt."""
        folder, last = self._checkpointer.folder, self._last
        if not last.is_trained:
            return None
        best = read_checkpoint(folder.best) if folder.best.exists() else None
        if best is None or History(**best["history"]).position == last.position:
            # A parallel run that reached its stop value has gone back to those weights, but its clock has not.
            is_behind = best is not None and last.eval_train_iter != self._checkpointer.train_iter
            return self._scored(folder.best if is_behind else folder.last, last, "last_is_best")
        if not trusts_the_best:
            return self._scored(folder.last, last, "best_is_not_trusted")
        of_the_last = self._play("choice", last)
        with self._checkpointer.showing(_without_past_selves(best["policy"])):
            of_the_best = self._play("choice", last)
        if not self._checkpointer.ranking.is_clearly_better(of_the_best, of_the_last):
            return self._scored(folder.last, last, "last_is_no_worse")
        with self._checkpointer.showing(best["policy"]):
            return self._scored(folder.best, History(**best["history"]), "best_is_better")

    def _scored(self, path: Path, history: History, reason: Reason) -> Choice:
        evaluation = self._play("score", history)
        repeats = self._repeats(evaluation, history)
        return Choice(path, history.eval_train_iter, reason, evaluation, self._rounds, repeats)

    def _play(self, purpose: Purpose, history: History) -> Evaluation:
        """Rounds that only repeat one another would make an interval too narrow, so then one is played."""
        evaluation = self._runner.play(EvalRequest(purpose, self._rounds))
        if self._rounds > 1 and self._repeats(evaluation, history):
            self._rounds = 1
            return self._runner.play(EvalRequest(purpose))
        return evaluation

    def _repeats(self, evaluation: Evaluation, history: History) -> bool:
        return len(set(history.eval_scores)) > 1 and evaluation.scores == history.eval_scores * self._rounds


def _rounds_for(history: History) -> int:
    episodes = len(history.eval_scores) or _EPISODES_WANTED
    affordable = min(ceil(_EPISODES_WANTED / episodes), _STEPS_ALLOWED // max(history.eval_steps, 1))
    return max(affordable, ceil(_FEWEST_EPISODES / episodes))


def _without_past_selves(state: Mapping[str, Any]) -> dict[str, Any]:
    """In a game both candidates must meet the same opponents, who are those of the last weights."""
    return {name: value for name, value in state.items() if not name.startswith(_PAST_SELVES)}
