"""Whether tuning helped, judged only by the runs on fresh seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ding_lite.rl_utils.moments import margin_of_the_mean
from ding_lite.tuning.records import Trial

_LEVEL = 0.95


class Retrained(NamedTuple):
    """A trial, and its score on each fresh seed. None is for a run that broke."""

    trial: Trial
    scores: Sequence[float | None]


class Gain(NamedTuple):
    """A finalist's mean lead over the original, and the bounds of that lead's 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Contender:
    """The original or a finalist, with the statistics of its scores on the fresh seeds."""

    trial: Trial
    scores: Sequence[float | None]
    mean: float | None  # None if every run broke
    gain: Gain | None = None  # None for the original, and if either mean is None

    @property
    def broken_runs(self) -> int:
        return list(self.scores).count(None)

    @property
    def has_a_sure_gain(self) -> bool:
        return self.gain is not None and self.gain.low > 0

    @property
    def rank(self) -> tuple[bool, float, int]:
        """A key for sorting, where higher is better. A sure gain beats a larger gain that may be luck."""
        return self.has_a_sure_gain, -math.inf if self.mean is None else self.mean, -self.broken_runs


@dataclass(frozen=True)
class StudyVerdict:
    """The comparison of the finalists with the config as given."""

    original: Contender
    finalists: Sequence[Contender]

    @property
    def winner(self) -> Contender:
        """The contender with the highest rank. The original wins a tie."""
        return max([self.original, *self.finalists], key=lambda contender: contender.rank)

    @property
    def helped(self) -> bool:
        """Whether the winner has a sure gain, or ran on every seed while the original broke on every seed."""
        return self.winner.has_a_sure_gain or (self.original.mean is None and not self.winner.broken_runs)

    def sentence(self) -> str:
        breakages = []
        for contender in self.original, *self.finalists:
            if contender.broken_runs:
                name = "the original" if contender is self.original else f"trial {contender.trial.number}"
                breakages.append(f"{contender.broken_runs} of {name}'s runs broke")
        if not breakages or self.original.mean is None:
            return f"{self._comparison()}."
        return f"{self._comparison()} ({', '.join(breakages)}; such a run counts as the lowest score seen)."

    def _comparison(self) -> str:
        winner, original = self.winner, self.original
        seeds = f"{len(original.scores)} fresh seeds"
        if original.mean is None and winner.broken_runs:
            return f"Tuning did not help: the original broke on all {seeds}, and no other config was safe"
        if not self.finalists:
            return "Tuning did not help: no other trial finished"
        if winner is original:
            return f"Tuning did not help: none of the best trials beat the original's {original.mean:.5g} on {seeds}"
        tuned_score = f"on {seeds} the tuned config scores {winner.mean:.5g}"
        if winner.gain is None:
            return f"Tuning helped: {tuned_score}, and the original broke on all of them"
        opening = "Tuning helped" if self.helped else "Tuning's gain cannot be told from luck"
        gain = f"a gain of {winner.gain.mean:.4g} (95% interval {winner.gain.low:.4g} to {winner.gain.high:.4g})"
        return f"{opening}: {tuned_score} and the original {original.mean:.5g}, {gain}"


def verdict_of(original: Retrained, finalists: Sequence[Retrained]) -> StudyVerdict:
    """Compare each finalist with the original, seed by seed. A run that broke counts as the lowest score of any run.

    The intervals are widened to hold for all the finalists at once (Bonferroni).
    """
    real_scores: list[float] = []
    for retrained in original, *finalists:
        real_scores += [score for score in retrained.scores if score is not None]
    lowest = min(real_scores, default=0.0)

    def filled_scores(retrained: Retrained) -> np.ndarray:
        return np.array([lowest if score is None else score for score in retrained.scores])

    def mean_score(retrained: Retrained) -> float | None:
        if all(score is None for score in retrained.scores):
            return None
        return float(filled_scores(retrained).mean())

    original_mean = mean_score(original)
    contenders = []
    for finalist in finalists:
        mean = mean_score(finalist)
        gain = None
        if mean is not None and original_mean is not None:
            leads = filled_scores(finalist) - filled_scores(original)
            lead = float(leads.mean())
            margin = margin_of_the_mean(leads, 1 - (1 - _LEVEL) / len(finalists))
            gain = Gain(lead, lead - margin, lead + margin)
        contenders.append(Contender(finalist.trial, finalist.scores, mean, gain))
    return StudyVerdict(Contender(original.trial, original.scores, original_mean), contenders)
