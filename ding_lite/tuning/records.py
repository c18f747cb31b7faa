"""What a study records of each trial."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypedDict

RUNGS = (0.2, 0.4, 0.7)
"""The shares of its training budget at which a trial is compared with earlier trials, and may be pruned."""
Values = dict[str, Any]
"""Values of options by their dotted paths, such as `{"policy.learn.batch_size": 64}`."""


class ScoredPolicy(TypedDict):
    """Which weights a trial was scored by."""

    checkpoint: str  # relative to the trial's folder
    train_iter: int


@dataclass(frozen=True)
class TrialOutcome:
    """How one run of a study ended. `study.db` stores these fields by name, so a new field needs a default."""

    state: Literal["finished", "pruned", "diverged", "failed"]
    score: float | None = None  # of the run's policy on fresh episodes; None unless the run finished
    rungs: list[float] = field(default_factory=list)  # the score at each of the `RUNGS` that the run reached
    seconds: float = 0.0
    error: str = ""
    is_bad_config: bool = False  # the error was a `ConfigError`
    is_spec_mismatch: bool = False  # the training envs' observations or actions differ from the evaluation envs'
    is_stopped: bool = False  # by the study's time limit
    warnings: list[str] = field(default_factory=list)
    policy: ScoredPolicy | None = None

    @property
    def policy_in_words(self) -> str:
        if not self.policy:
            return ""
        return f"{Path(self.policy['checkpoint']).name}, after {self.policy['train_iter']:,} gradient steps"


@dataclass(frozen=True)
class Trial:
    """A trial of the search that has ended."""

    number: int
    values: Values  # laid over the user's config
    outcome: TrialOutcome

    @property
    def is_original(self) -> bool:
        """Whether this trial ran the user's config as given."""
        return not self.values

    @property
    def rank(self) -> tuple[float, ...]:
        """A key for sorting, where higher is better: broken trials, then pruned trials, then finished trials.

        Pruned trials are ordered by how far they got. Between two equal final scores, the quicker learner is better.
        """
        outcome = self.outcome
        if outcome.score is not None:
            return len(RUNGS) + 1, outcome.score, sum(outcome.rungs)
        if outcome.state == "pruned":
            return len(outcome.rungs), outcome.rungs[-1]
        return 0, 0.0
