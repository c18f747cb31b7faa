"""Whether tuning helped, judged only by the runs on fresh seeds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ding_lite.rl_utils.moments import margin_of_the_mean
from ding_lite.tuning.search import Trial

_LEVEL = 0.95


@dataclass(frozen=True)
class Finalist:
    trial: Trial
    scores: Sequence[float | None]  # for each fresh seed; None where the run broke
    mean: float | None  # None if every run broke
    gain: float | None = None  # over the original
    margin: float | None = None

    @property
    def broken(self) -> int:
        return list(self.scores).count(None)

    @property
    def has_a_sure_gain(self) -> bool:
        return self.gain is not None and self.margin is not None and self.gain > self.margin


@dataclass(frozen=True)
class Verdict:
    original: Finalist
    rivals: Sequence[Finalist]

    @property
    def winner(self) -> Finalist:
        """A sure gain beats a larger one that may be luck. The original wins a tie."""
        return max(
            [self.original, *self.rivals],
            key=lambda each: (each.has_a_sure_gain, -math.inf if each.mean is None else each.mean, -each.broken),
        )

    @property
    def helped(self) -> bool:
        return self.winner.has_a_sure_gain or (self.original.mean is None and not self.winner.broken)

    def sentence(self) -> str:
        broken = [
            f"{each.broken} of {name} runs broke"
            for name, each in [
                ("the original's", self.original),
                *((f"trial {x.trial.number}'s", x) for x in self.rivals),
            ]
            if each.broken and self.original.mean is not None
        ]
        note = f" ({', '.join(broken)}; such a run counts as the lowest score seen)" * bool(broken)
        return f"{self._comparison()}{note}."

    def _comparison(self) -> str:
        winner, original, seeds = self.winner, self.original, len(self.original.scores)
        if original.mean is None and winner.broken:
            return f"Tuning did not help: the original broke on all {seeds} fresh seeds, and no other config was safe"
        if winner is original:
            why = f"none of the best trials beat the original's {original.mean:.5g} on {seeds} fresh seeds"
            return f"Tuning did not help: {why if self.rivals else 'no other trial finished'}"
        scores = f"on {seeds} fresh seeds the tuned config scores {winner.mean:.5g}"
        if winner.gain is None or winner.margin is None:
            return f"Tuning helped: {scores}, and the original broke on all of them"
        interval = f"95% interval {winner.gain - winner.margin:.4g} to {winner.gain + winner.margin:.4g}"
        opening = "Tuning helped" if self.helped else "Tuning's gain cannot be told from luck"
        return f"{opening}: {scores} and the original {original.mean:.5g}, a gain of {winner.gain:.4g} ({interval})"


def verdict_of(original: Trial, rivals: Sequence[Trial], scores: Mapping[int, Sequence[float | None]]) -> Verdict:
    """Differences are paired by seed. The intervals are widened to hold for all the rivals at once (Bonferroni)."""
    lowest = min((score for own in scores.values() for score in own if score is not None), default=0.0)
    filled = {number: np.array([lowest if score is None else score for score in own]) for number, own in scores.items()}

    def finalist(trial: Trial) -> Finalist:
        own = scores[trial.number]
        return Finalist(trial, own, float(filled[trial.number].mean()) if set(own) != {None} else None)

    base, judged = finalist(original), []
    for rival in map(finalist, rivals):
        if base.mean is not None and rival.mean is not None:
            gains = filled[rival.trial.number] - filled[original.number]
            margin = margin_of_the_mean(gains, 1 - (1 - _LEVEL) / len(rivals))
            rival = replace(rival, gain=float(gains.mean()), margin=margin)
        judged.append(rival)
    return Verdict(base, judged)
