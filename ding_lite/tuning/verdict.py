"""Whether tuning helped, judged only by the runs on fresh seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ding_lite.rl_utils.moments import margin_of_the_mean
from ding_lite.tuning.search import Trial

_LEVEL = 0.95


@dataclass(frozen=True)
class Finalist:
    trial: Trial
    scores: Sequence[float | None]  # for each fresh seed; None where the run broke
    gain: float | None = None  # over the original, if neither broke
    margin: float | None = None

    @property
    def broken(self) -> int:
        return list(self.scores).count(None)

    @property
    def mean(self) -> float | None:
        return None if self.broken else float(np.mean(np.array(self.scores)))


@dataclass(frozen=True)
class Verdict:
    original: Finalist
    rivals: Sequence[Finalist]

    @property
    def winner(self) -> Finalist:
        """The original wins a tie."""
        return max([self.original, *self.rivals], key=lambda each: (-each.broken, each.mean or 0.0))

    @property
    def helped(self) -> bool:
        winner = self.winner
        if self.original.broken:
            return not winner.broken
        return winner.gain is not None and winner.margin is not None and winner.gain > winner.margin

    def sentence(self) -> str:
        winner, original, seeds = self.winner, self.original, len(self.original.scores)
        if winner.broken:
            return f"Tuning did not help: each config broke on some of the {seeds} fresh seeds."
        if winner is original:
            why = f"none of the best trials beat the original's {original.mean:.5g} on {seeds} fresh seeds"
            return f"Tuning did not help: {why if self.rivals else 'no other trial finished'}."
        scores = f"on {seeds} fresh seeds the tuned config scores {winner.mean:.5g}"
        if winner.gain is None or winner.margin is None:
            return f"Tuning helped: {scores}, and the original broke on {original.broken} of them."
        gain = (
            f"{winner.gain:.4g} (95% interval {winner.gain - winner.margin:.4g} to {winner.gain + winner.margin:.4g})"
        )
        opening = "Tuning helped" if self.helped else "Tuning's gain cannot be told from luck"
        return f"{opening}: {scores} and the original {original.mean:.5g}, a gain of {gain}."


def verdict_of(original: Trial, rivals: Sequence[Trial], scores: Mapping[int, Sequence[float | None]]) -> Verdict:
    """Differences are paired by seed. The intervals are widened to hold for all the rivals at once (Bonferroni)."""
    base, judged = Finalist(original, scores[original.number]), []
    for rival in (Finalist(trial, scores[trial.number]) for trial in rivals):
        if not (base.broken or rival.broken):
            gains = np.array(rival.scores) - np.array(base.scores)
            margin = margin_of_the_mean(gains, 1 - (1 - _LEVEL) / len(rivals))
            rival = Finalist(rival.trial, rival.scores, float(gains.mean()), margin)
        judged.append(rival)
    return Verdict(base, judged)
