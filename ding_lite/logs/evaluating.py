"""A run's evaluations, where it has only logs: estimates on the part for choosing, and at the end on the final part."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ding_lite.logs.estimate import Estimate
from ding_lite.logs.estimator import Estimator, Proposer, UnknownAction
from ding_lite.logs.proposers import of_the_learner
from ding_lite.logs.reading import Logs
from ding_lite.logs.split import FEWEST_EPISODES, Split, split_of
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.seeding import generator_for_logs
from ding_lite.worker.evaluation import MARGIN, STEPS, EvalRequest, Evaluation
from ding_lite.worker.evaluator import Evaluating
from ding_lite.worker.ranking import Ranking

UNKNOWN, AGREEMENT = "eval/no_estimate", "eval/agreement"
_MOST_ROWS_FOR_CHOOSING = 30_000
_FEWEST_FOR_AN_ESTIMATE = 15  # episodes; the part for choosing has as many in the smallest logs that are split


def why_nothing_can_be_estimated(logs: Logs, scored: np.ndarray) -> str | None:
    if not logs.has_rewards:
        return "they have no reward"
    if not logs.has_whole_episodes:
        return "their rows do not follow one another in whole episodes. Name the columns episode and step"
    if len(logs.starts) < FEWEST_EPISODES:
        episodes = "1 episode" if len(logs.starts) == 1 else f"{len(logs.starts):,} episodes"
        return (
            f"they have {episodes}, and an estimate needs "
            f"{FEWEST_EPISODES}. If episodes are long, name shorter ones, such as days, as episode in "
            "policy.collect.columns"
        )
    if len(scored) < _FEWEST_FOR_AN_ESTIMATE:
        return f"only {len(scored)} of their episodes took no part in making it"
    return None


class HeldOutPart:
    """Estimates returns on the `scored` episodes. The models are learnt when they are first needed."""

    def __init__(self, logs: Logs, scored: np.ndarray, held_out: np.ndarray, is_quick: bool = False) -> None:
        self.logs, self.scored, self._held_out, self._is_quick = logs, scored, held_out, is_quick

    @classmethod
    def of_a_finished_policy(cls, logs: Logs, scored: np.ndarray) -> "HeldOutPart":
        """If `scored` is the logs' final part, the policy's Q-values may be fitted to the part for choosing too."""
        split = split_of(logs)
        is_the_final_part = np.array_equal(scored, split.final)
        return cls(logs, scored, np.union1d(split.choosing, scored) if is_the_final_part else scored)

    @cached_property
    def rows(self) -> np.ndarray:
        """The scored episodes' rows; if there are none, a sample of all."""
        count = len(self.logs.episode)
        return self.logs.rows_of(self.scored) if len(self.scored) else np.arange(0, count, 1 + count // 20_000)

    @cached_property
    def _estimator(self) -> Estimator:
        return Estimator(self.logs, self.scored, self._held_out, self._is_quick)

    def try_out(self, propose: Proposer) -> None:
        """Have a faulty rule fail at once."""
        with suppress(UnknownAction):
            propose(self.rows[:100])

    def estimate(self, propose: Proposer) -> Estimate:
        if reason := why_nothing_can_be_estimated(self.logs, self.scored):
            return Estimate(self.logs.returns[self.scored] if self.logs.has_rewards else np.zeros(0), reason=reason)
        return self._estimator.estimate(propose)


def part_for_choosing(logs: Logs, split: Split) -> HeldOutPart:
    episodes = generator_for_logs().permutation(split.choosing)
    fitting = np.count_nonzero(logs.lengths[episodes].cumsum() <= _MOST_ROWS_FOR_CHOOSING)
    scored = np.sort(episodes[: max(fitting, _FEWEST_FOR_AN_ESTIMATE)])
    return HeldOutPart(logs, scored, scored, is_quick=True)


class LogsEvaluator(Evaluating):
    def __init__(self, policy: Policy, choosing: HeldOutPart, final: HeldOutPart) -> None:
        self._policy, self._choosing, self._final = policy, choosing, final

    def play(self, request: EvalRequest) -> Evaluation:
        part = self._final if request.purpose == "score" else self._choosing
        logs, propose = part.logs, of_the_learner(part.logs, self._policy)
        estimate = part.estimate(propose)
        metrics = {STEPS: 0.0, AGREEMENT: agreement(logs, part.rows, propose)}
        if estimate.reason:
            metrics[UNKNOWN] = 1.0
        if estimate.returns is None:
            return Evaluation([0.0], [0], metrics)
        value, gain = estimate.interval(), estimate.interval(of_the_gain=True)
        if value and gain:
            (mean, _, high), (lead, _, highest_lead) = value, gain
            metrics |= {MARGIN: high - mean, "eval/lead/logged": lead}
            metrics |= {"eval/lead_margin/logged": highest_lead - lead, "eval/baseline/logged": mean - lead}
        return Evaluation(estimate.returns.tolist(), logs.lengths[part.scored].tolist(), metrics)


def agreement(logs: Logs, rows: np.ndarray, propose: Proposer) -> float:
    """From 0 to 1: the share of equal choices, times the nearness of the controls within their bounds."""
    action, share = propose(rows), 1.0
    if "choice" in action:
        share *= float(np.mean(action["choice"] == logs.steps.action["choice"][rows]))
    if "control" in action:
        share *= 1 - float(np.abs(action["control"] - logs.steps.action["control"][rows]).mean()) / 2
    return share


@dataclass(frozen=True)
class LogsRanking(Ranking):
    """The highest estimate wins, however slightly: with no new data to come, the last weights may have overfitted."""

    scored_on = "held-out episodes"

    clones: bool = False  # it then goes by the agreement with the logs

    def rank(self, metrics: Mapping[str, float]) -> tuple[float, ...]:
        return (metrics[AGREEMENT],) if self.clones else super().rank(metrics)

    def why_unscored(self, metrics: Mapping[str, float]) -> str | None:
        return "too few of the held-out episodes tell of its return" if UNKNOWN in metrics else None

    def is_clearly_better(self, challenger: Evaluation, holder: Evaluation, is_exact: bool = False) -> bool:
        return self.rank(challenger.metrics()) > self.rank(holder.metrics())
