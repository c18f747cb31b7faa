"""The end of training: choosing the run's one policy, its last weights or its best, and scoring it."""

from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Literal, NamedTuple

from ding_lite.experiment.checkpoint import Checkpoint, History, read_checkpoint
from ding_lite.policy.base import TRANSFORMS
from ding_lite.worker.baselines import baseline_figure
from ding_lite.worker.checkpointer import Checkpointer
from ding_lite.worker.evaluation import LENGTH, STEPS, EvalRequest, Evaluation
from ding_lite.worker.evaluator import EvalRunner


class _Budget(NamedTuple):
    episodes: int  # wanted, however few training's evaluations have
    steps: int  # allowed, so that long episodes get fewer


_USUAL, _IF_UNCLEAR = _Budget(10, 4_000), _Budget(50, 20_000)
_FEWEST_EPISODES = 3
_BASELINE = "eval/baseline/"
# The env steps that a score of short episodes may take, baselines included: at most, and as a share of training's.
_STEPS_FOR_A_SCORE, _SHARE_FOR_A_SCORE = 5_000, 0.1
Reason = Literal[
    "last_is_best", "reached_stop_value", "last_is_no_worse", "best_is_better", "always_last", "fixed_action"
]


@dataclass(frozen=True)
class Choice:
    """The run's policy, and its evaluation on episodes that took no part in picking it."""

    path: Path
    train_iter: int
    reason: Reason
    evaluation: Evaluation
    rounds: int  # of `n_evaluator_episode` episodes, in `evaluation`
    scenarios: list[int]  # if the env ignores its seed, so that no episode is fresh: one episode of each scenario

    @property
    def margin(self) -> float | None:
        """Half the width of the score's 95% interval, in which a repeated scenario counts once.

        Episodes that all score the same give no interval, since they say nothing of a rarer outcome.
        """
        if len(set(self.evaluation.scores)) == 1:
            return None
        return (self.evaluation.of_episodes(self.scenarios) if self.scenarios else self.evaluation).margin


class Chooser:
    """Chooses between a run's last weights, once they are evaluated and saved, and its best.

    `episodes` is the number in one evaluation.
    """

    def __init__(self, checkpointer: Checkpointer, history: History, runner: EvalRunner, episodes: int) -> None:
        self._checkpointer, self._last, self._runner, self._episodes = checkpointer, history, runner, episodes

    def choose(self) -> Choice | None:
        """The run's policy and its score. None if nothing was learnt."""
        checkpointer, folder, last = self._checkpointer, self._checkpointer.folder, self._last
        if not last.is_trained:
            return None
        best = read_checkpoint(folder.best) if folder.best.exists() else None
        if best is None or best.history.position == last.position:
            # A parallel run that reached its stop value has gone back to those weights, but its clock has not.
            if best is not None and last.eval_train_iter != checkpointer.policy.clock.train_iter:
                return self._scored(folder.best, last, "reached_stop_value")
            return self._scored(folder.last, last, "last_is_best")
        if checkpointer.ranking.why_last:
            return self._scored(folder.last, last, "always_last")
        if not self._beats_the_last(best):
            return self._scored(folder.last, last, "last_is_no_worse")
        with checkpointer.using_weights(best.policy):
            return self._scored(folder.best, best.history, "best_is_better")

    def _beats_the_last(self, best: Checkpoint) -> bool:
        """Whether the best clearly beats the last weights on fresh episodes.

        A best that is not behind, but not clearly ahead, gets one more match with more episodes.
        """
        ranking = self._checkpointer.ranking
        # Both play with the last weights' transforms, which may hold their opponents.
        weights = {name: value for name, value in best.policy.items() if not name.startswith(TRANSFORMS)}
        for rounds in sorted({self._rounds(_USUAL), self._rounds(_IF_UNCLEAR)}):
            request = EvalRequest("choice", rounds)
            of_the_last = self._runner.play(request)
            with self._checkpointer.using_weights(weights):
                of_the_best = self._runner.play(request)
            last_scenarios = of_the_last.repeated_scenarios(self._last.eval_scores)
            best_scenarios = of_the_best.repeated_scenarios(best.history.eval_scores)
            if last_scenarios and best_scenarios:
                episodes = sorted({*last_scenarios, *best_scenarios})
                return ranking.is_clearly_better(
                    of_the_best.of_episodes(episodes), of_the_last.of_episodes(episodes), is_exact=True
                )
            if ranking.is_clearly_better(of_the_best, of_the_last):
                return True
            if ranking.rank(of_the_best.metrics()) < ranking.rank(of_the_last.metrics()):
                return False
        return False

    def _scored(self, path: Path, history: History, reason: Reason) -> Choice:
        rounds = self._rounds(_USUAL)
        evaluation = self._runner.play(EvalRequest("score", rounds))
        # Ten short episodes can hide a large lead. Their cost alone decides on more, since a second chance for an
        # unclear lead would make false claims more likely.
        allowed_steps = min(_STEPS_FOR_A_SCORE, int(_SHARE_FOR_A_SCORE * self._last.eval_env_step))
        multiple = allowed_steps // max(_env_steps_of(evaluation), 1)
        if self._episodes and multiple > 1:
            rounds *= multiple
            evaluation = self._runner.play(EvalRequest("score", rounds))
        scenarios = evaluation.repeated_scenarios(history.eval_scores)
        return Choice(path, history.eval_train_iter, reason, evaluation, rounds, scenarios)

    def _rounds(self, budget: _Budget) -> int:
        if not self._episodes:  # a fixed set of rows
            return 1
        affordable = min(ceil(budget.episodes / self._episodes), budget.steps // max(self._last.eval_steps, 1))
        return max(affordable, ceil(_FEWEST_EPISODES / self._episodes))


def _env_steps_of(evaluation: Evaluation) -> int:
    """The env steps that the policy and its baselines played."""
    steps = evaluation.other_metrics.get(STEPS, sum(evaluation.lengths))
    for name in evaluation.other_metrics:
        if name.startswith(_BASELINE):
            steps += sum(evaluation.figures.get(baseline_figure(name.removeprefix(_BASELINE), LENGTH), []))
    return int(steps)
