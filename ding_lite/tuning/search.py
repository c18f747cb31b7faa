"""Which values to try next, and the record of what has been tried. Optuna does both, in the study's folder."""

import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any

from ding_lite.config.nesting import value_in
from ding_lite.experiment.run_folder import STUDY_FILE
from ding_lite.tuning.space import Space, Values
from ding_lite.tuning.trial import RUNGS, Outcome
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.seeding import Stream, derive_seed

_RANDOM_TRIALS = 6
_FEWEST_FOR_A_BAR = 3


@dataclass(frozen=True)
class Trial:
    number: int
    values: Values  # empty for the config as given
    outcome: Outcome

    @property
    def rank(self) -> tuple[float, ...]:
        """Higher is better. A trial that went further beats one that was pruned, which beats one that broke.

        Of two with the same score, the quicker learner is better.
        """
        outcome = self.outcome
        if outcome.score is not None:
            return len(RUNGS) + 1, outcome.score, sum(outcome.rungs)
        return (len(outcome.rungs), outcome.rungs[-1]) if outcome.state == "pruned" else (0, 0.0)


def load_optuna() -> Any:
    return import_extra("optuna", "tune", "Tuning")


class Search:
    """`notes` is kept with the trials. A trial that was under way when a study stopped is forgotten."""

    def __init__(self, folder: Path, space: Space, seed: int) -> None:
        optuna = self._optuna = load_optuna()
        self._verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        url = import_extra("sqlalchemy", "tune", "Tuning").URL.create("sqlite", database=str(folder / STUDY_FILE))
        self._storage = optuna.storages.RDBStorage(url.render_as_string())
        self._study = optuna.create_study(
            storage=self._storage, study_name="tuning", direction="maximize", load_if_exists=True
        )
        self._space, self._distributions = space, {key: each.distribution(optuna) for key, each in space.items()}
        self._states = optuna.trial.TrialState
        for unfinished in self._study.get_trials(states=[self._states.RUNNING]):
            self._study.tell(unfinished.number, state=self._states.FAIL)
        with warnings.catch_warnings(action="ignore"):  # some versions call these arguments experimental
            stream = derive_seed(seed, Stream.GLOBAL, len(self._study.trials)) % 2**32
            self._study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, seed=stream, multivariate=True, constant_liar=True
            )

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()
        self._optuna.logging.set_verbosity(self._verbosity)

    @property
    def notes(self) -> dict[str, Any]:
        return dict(self._study.user_attrs)

    def note(self, name: str, value: Any) -> None:
        self._study.set_user_attr(name, value)

    def trials(self) -> list[Trial]:
        """Those that have ended, in the order of their numbers."""
        ended = (each for each in self._study.get_trials(deepcopy=False) if "outcome" in each.user_attrs)
        return [Trial(each.number, self._values(each), Outcome(**each.user_attrs["outcome"])) for each in ended]

    def ask(self) -> tuple[Any, Values]:
        """A handle for `tell`, and the values to lay over the config."""
        handle = self._study.ask(self._distributions)
        return handle, self._values(handle)

    def ask_as_given(self, resolved: dict[str, Any]) -> Any:
        """The sampler learns from the config as given only if its values lie in the space."""
        point = {key: each.encoded(value_in(resolved, key)) for key, each in self._space.items()}
        if fits := None not in point.values():
            self._study.enqueue_trial(point)
        handle = self._study.ask(self._distributions if fits else {})
        handle.set_user_attr("as_given", True)
        return handle

    def tell(self, handle: Any, outcome: Outcome) -> None:
        handle.set_user_attr("outcome", asdict(outcome))
        for rung, score in enumerate(outcome.rungs if outcome.state in ("finished", "pruned") else ()):
            handle.report(score, rung)
        state = self._states.PRUNED if outcome.score is None else self._states.COMPLETE
        self._study.tell(handle, *(outcome.score, state) if handle.params else (None, self._states.FAIL))

    def bars(self) -> list[float | None]:
        """At each rung, the median of the trials that got there."""
        rungs = [trial.outcome.rungs for trial in self.trials()]
        reached = ([each[rung] for each in rungs if len(each) > rung] for rung in range(len(RUNGS)))
        return [median(scores) if len(scores) >= _FEWEST_FOR_A_BAR else None for scores in reached]

    def importances(self) -> dict[str, float]:
        """By PED-ANOVA (Watanabe et al. 2023) on the trials' ranks, so that pruned ones count too."""
        optuna, trials = self._optuna, [trial for trial in self.trials() if trial.values]
        ranks, drawn = sorted({trial.rank for trial in trials}), self._study.get_trials(deepcopy=False)
        if len(trials) < _RANDOM_TRIALS or len(ranks) < 2:
            return {}
        ranked = optuna.create_study(direction="maximize")
        for trial in trials:
            params, value = drawn[trial.number].params, ranks.index(trial.rank)
            ranked.add_trial(optuna.trial.create_trial(params=params, distributions=self._distributions, value=value))
        with warnings.catch_warnings(action="ignore"):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
            return {
                key: float(x) for key, x in optuna.importance.get_param_importances(ranked, evaluator=evaluator).items()
            }

    def _values(self, trial: Any) -> Values:
        if trial.user_attrs.get("as_given"):
            return {}
        return {key: each.decoded(trial.params[key]) for key, each in self._space.items()}
