"""The two phases in which a study makes many runs: the search, and the retraining on fresh seeds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from ding_lite.entry.many import run_many
from ding_lite.experiment.console import Console
from ding_lite.experiment.progress import duration
from ding_lite.tuning.budget import StudyBudget
from ding_lite.tuning.evaluation_env import unfair_search_error
from ding_lite.tuning.executor import TrialExecutor, TrialPool, TrialVariant
from ding_lite.tuning.plan import StudyPlan
from ding_lite.tuning.records import Trial, TrialOutcome, Values
from ding_lite.tuning.search import Search
from ding_lite.tuning.verdict import Retrained
from ding_lite.utils.errors import ConfigError, TrainingError
from ding_lite.utils.notices import notify, without_numbers
from ding_lite.worker.interrupts import Interrupts

TRIALS_FOLDER = "trials"
_MORE_TIME = (
    "Resume with a higher tune.seconds (--seconds), or start a study of shorter trials. "
    "If the env hangs, env.manager.step_timeout shows where."
)


@dataclass(frozen=True)
class OpenStudy:
    """A study that holds its folder's lock, its storage and its pool."""

    plan: StudyPlan
    budget: StudyBudget
    folder: Path
    search: Search
    pool: TrialPool
    console: Console
    interrupts: Interrupts
    started: float  # in `perf_counter` time

    @property
    def elapsed_seconds(self) -> float:
        return perf_counter() - self.started

    def executor(self, deadline: Callable[[], float]) -> TrialExecutor:
        """An executor for one phase. `deadline` gives the `perf_counter` time from which overdue runs are stopped."""
        seconds = [trial.outcome.seconds for trial in self.search.trials() if trial.outcome.state == "finished"]
        return TrialExecutor(self.pool, self.budget.workers, self.plan.job, max(seconds, default=0.0), deadline)


class SearchPhase:
    """Runs the config as given, and then the sampler's proposals for as long as the budget allows."""

    def __init__(self, study: OpenStudy) -> None:
        self._study = study
        known_warnings = [*study.plan.config_warnings, *study.plan.space_warnings]
        self._warned = {without_numbers(warning) for warning in known_warnings}

    def run(self) -> None:
        run_many(self._variants(), self._study.executor(self._deadline), self._record)

    def _deadline(self) -> float:
        study = self._study
        return study.started + study.budget.search_seconds(study.search.trials())

    def _variants(self) -> Iterator[TrialVariant | None]:
        study, search = self._study, self._study.search
        if not any(trial.is_original for trial in search.trials()):
            yield self._variant(search.ask_for_original(study.plan.original), {})
        while True:
            if study.budget.allows_another_trial(search.trials(), search.trials_under_way, study.elapsed_seconds):
                number, values = search.ask()
                yield self._variant(number, values, search.prune_thresholds())
            else:
                yield None  # the next result may lower the estimate of the time that is needed

    def _variant(self, number: int, values: Values, prune_thresholds: Sequence[float | None] = ()) -> TrialVariant:
        study = self._study
        config = study.plan.trial_config(values, study.budget.workers)
        folder = study.folder / TRIALS_FOLDER / str(number)
        return TrialVariant(f"Trial {number}", config, folder, number, values, prune_thresholds)

    def _record(self, variant: TrialVariant, outcome: TrialOutcome) -> None:
        trial = Trial(variant.trial_number, variant.values, outcome)
        self._check_study_can_go_on(trial)
        with self._study.interrupts.held:
            self._study.search.tell(trial.number, outcome)
        self._announce(trial)

    def _check_study_can_go_on(self, trial: Trial) -> None:
        outcome = trial.outcome
        if trial.is_original and outcome.is_stopped:
            raise TrainingError(f"The config as given did not finish. {outcome.error} {_MORE_TIME}")
        if trial.is_original and outcome.state == "failed":
            error_class = ConfigError if outcome.is_bad_config else TrainingError
            raise error_class(f"The config as given fails: {outcome.error}")
        held_keys = list(self._study.plan.evaluation_values)
        if outcome.is_spec_mismatch and held_keys:
            raise unfair_search_error(held_keys, f"{outcome.error} Take the key that does that out of tune.space")

    def _announce(self, trial: Trial) -> None:
        study, outcome = self._study, trial.outcome
        for warning in outcome.warnings:
            if without_numbers(warning) not in self._warned:
                self._warned.add(without_numbers(warning))
                notify(f"Trial {trial.number}: {warning}")
        if outcome.state == "failed":
            notify(f"Trial {trial.number} failed, and counts as poor: {outcome.error}")
        elif outcome.score is not None:
            name = f"Trial {trial.number}, as given," if trial.is_original else f"Trial {trial.number}"
            pace = f"{len(study.search.trials())} tried in {duration(study.elapsed_seconds)}"
            study.console.say(f"{name} scored {outcome.score:.5g} with {outcome.policy_in_words} ({pace}).")


class RetrainingPhase:
    """Runs the original and the finalists on each fresh seed, except for the runs whose scores the study has stored."""

    def __init__(self, study: OpenStudy) -> None:
        self._study = study
        self._trials = study.budget.trials_to_retrain(study.search.trials())
        self._seeds = study.plan.fresh_seeds
        self._scores = study.search.fresh_scores()
        self._unstarted: dict[int, list[int]] = {}  # by trial number, the seeds whose runs are yet to start
        for trial in self._trials:
            self._unstarted[trial.number] = [seed for seed in self._seeds if (trial.number, seed) not in self._scores]

    def run(self) -> list[Retrained]:
        """Returns the original's scores first, and then each finalist's."""
        study = self._study
        if any(self._unstarted.values()):
            numbers = ", ".join(str(trial.number) for trial in self._trials)
            study.console.say(f"Retraining trials {numbers} on {len(self._seeds)} fresh seeds each.")
        run_many(self._variants(), study.executor(lambda: study.started + study.budget.seconds), self._record)
        return [Retrained(trial, self._scores_of(trial.number)) for trial in self._trials]

    def _scores_of(self, trial_number: int) -> list[float | None]:
        return [self._scores[trial_number, seed] for seed in self._seeds]

    def _variants(self) -> Iterator[TrialVariant]:
        """The slowest trial's runs come first, so that the workers finish at about the same time."""
        study = self._study
        for trial in sorted(self._trials, key=lambda trial: trial.outcome.seconds, reverse=True):
            config = study.plan.trial_config(trial.values, study.budget.workers)
            while self._unstarted[trial.number]:
                seed = self._unstarted[trial.number].pop(0)
                name = f"Trial {trial.number} on seed {seed}"
                folder = study.folder / TRIALS_FOLDER / f"{trial.number}_{seed}"
                yield TrialVariant(name, config | {"seed": seed}, folder, trial.number, trial.values)

    def _record(self, variant: TrialVariant, outcome: TrialOutcome) -> None:
        number, seed = variant.trial_number, variant.config["seed"]
        is_original = not variant.values
        if is_original and outcome.is_stopped:
            raise TrainingError(f"The config as given was being retrained. {outcome.error} {_MORE_TIME}")
        if outcome.state == "failed":  # unlike divergence, a failure says nothing of how well a config learns
            if is_original:
                raise TrainingError(f"The config as given fails with seed {seed}: {outcome.error}")
            notify(f"A finalist failed on a fresh seed: {outcome.error}")
        self._scores[number, seed] = outcome.score
        if outcome.is_stopped:  # the trial's other seeds could hang as long, so they count as broken too
            for other_seed in self._unstarted[number]:
                self._scores[number, other_seed] = None
            self._unstarted[number].clear()
        with self._study.interrupts.held:
            self._study.search.store_fresh_scores(self._scores)
