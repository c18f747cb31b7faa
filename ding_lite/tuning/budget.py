"""How a study spends its trials and its seconds: when the search ends, and how many finalists are retrained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ding_lite.config.describing import described
from ding_lite.entry.settings import TuneConfig
from ding_lite.tuning.records import Trial

_DEFAULT_TRIALS = 30
_MOST_FINALISTS = 3
_NEXT_TRIAL_FACTOR = 1.5  # the next trial is allowed this many times the seconds of the slowest that is to be retrained


@dataclass(frozen=True)
class StudyBudget:
    """The limits in `cfg`, for a study that makes `workers` runs at a time. Methods take the trials that ended."""

    cfg: TuneConfig
    workers: int

    @property
    def seconds(self) -> float:
        """The time limit, which is infinite if none is set."""
        return self.cfg.seconds or math.inf

    def allows_another_trial(self, trials: Sequence[Trial], under_way: int, elapsed_seconds: float) -> bool:
        """With a time limit, a third or later trial starts only if there is time for it and for the retraining."""
        begun = len(trials) + under_way
        most_trials = self.cfg.trials or (math.inf if self.cfg.seconds else _DEFAULT_TRIALS)
        if begun >= most_trials:
            return False
        if self.cfg.seconds is None or begun < 2:
            return True
        retrained = self.trials_to_retrain(trials)
        if len(retrained) == 1 and retrained[0].is_original:  # a finalist is yet to come, and may take as long
            retrained = [retrained[0], retrained[0]]
        slowest = max((trial.outcome.seconds for trial in retrained), default=0.0)
        return elapsed_seconds + _NEXT_TRIAL_FACTOR * slowest + self._retraining_seconds(retrained) < self.seconds

    def search_seconds(self, trials: Sequence[Trial]) -> float:
        """The part of the time limit that the retraining leaves. It is all of it until the original has ended."""
        if not any(trial.is_original for trial in trials):
            return self.seconds
        return self.seconds - self._retraining_seconds(self.trials_to_retrain(trials))

    def trials_to_retrain(self, trials: Sequence[Trial]) -> list[Trial]:
        """The original, if it has ended, and then the finalists: the best finished trials with distinct values.

        A time limit leaves fewer finalists, down to one, so that half of the time remains for the search.
        """
        original = [trial for trial in trials if trial.is_original]
        finished = [trial for trial in trials if not trial.is_original and trial.outcome.score is not None]
        best_by_values = {}
        for trial in sorted(finished, key=lambda trial: trial.rank):
            best_by_values[repr(described(trial.values))] = trial
        finalists = sorted(best_by_values.values(), key=lambda trial: trial.rank, reverse=True)[:_MOST_FINALISTS]
        while len(finalists) > 1 and self._retraining_seconds(original + finalists) > self.seconds / 2:
            finalists.pop()
        return original + finalists

    def _retraining_seconds(self, retrained: Sequence[Trial]) -> float:
        """An estimate, in which a run on a fresh seed takes as long as its trial did."""
        seconds = [trial.outcome.seconds for trial in retrained]
        return max([sum(seconds) * self.cfg.seeds / self.workers, *seconds])
