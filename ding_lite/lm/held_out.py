"""Evaluation on held-out prompts or pairs. Half of these rows pick the best checkpoint, and half give the score."""

from collections.abc import Mapping
from dataclasses import dataclass

from ding_lite.worker.evaluation import RETURN, EvalRequest, Evaluation
from ding_lite.worker.evaluator import Evaluating
from ding_lite.worker.ranking import Ranking

UNJUDGED = "eval/unjudged_share"
"""The share of the completions that no reward function scored."""


class RowsEvaluator(Evaluating):
    """The base of the evaluators that score held-out rows.

    Where an env's evaluator would play fresh episodes, this evaluator gives the rows at odd indices.
    """

    def evaluate(self) -> Evaluation:
        """Score all the rows."""
        raise NotImplementedError

    def play(self, request: EvalRequest) -> Evaluation:
        evaluation = self.evaluate()
        return half_of(evaluation, 1) if request.is_fresh else evaluation


@dataclass(frozen=True)
class RowsRanking(Ranking):
    scored_on = "held-out rows"

    def ranked_metrics(self, evaluation: Evaluation) -> dict[str, float]:
        return super().ranked_metrics(half_of(evaluation, 0))

    def why_unscored(self, metrics: Mapping[str, float]) -> str | None:
        return "no reward function scored any of its completions" if metrics.get(UNJUDGED) == 1 else None


def half_of(evaluation: Evaluation, first: int) -> Evaluation:
    """The evaluation of every second row, starting at index `first`, 0 or 1. A single row is in both halves."""
    rows = len(evaluation.by_episode()[RETURN])
    return evaluation if rows == 1 else evaluation.of_episodes(range(first, rows, 2))
