"""Evaluation on a fixed set of rows. One half of them picks the best checkpoint, and the other gives the score."""

from collections.abc import Mapping
from dataclasses import dataclass

from ding_lite.worker.evaluation import RETURN, EvalRequest, Evaluation
from ding_lite.worker.evaluator import Evaluating
from ding_lite.worker.ranking import Ranking

UNJUDGED = "eval/unjudged_share"
"""The share of the completions that no reward function scored."""


class RowsEvaluator(Evaluating):
    """The second half of the rows stands in for an env's fresh episodes."""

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
    """Every second row, counted from 0 or 1. A single row is in both halves."""
    rows = len(evaluation.by_episode()[RETURN])
    return evaluation if rows == 1 else evaluation.of_episodes(range(first, rows, 2))
