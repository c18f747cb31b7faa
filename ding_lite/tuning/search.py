"""Which values to try next, and the record of what has been tried. Optuna does both, in the study's `study.db`."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from ding_lite.config.nesting import value_in
from ding_lite.experiment.migration import migrated_config
from ding_lite.experiment.run_folder import STUDY_FILE
from ding_lite.tuning.records import RUNGS, Trial, TrialOutcome, Values
from ding_lite.tuning.space import Choices, Dimension, Space
from ding_lite.utils.seeding import Stream, derive_seed

if TYPE_CHECKING:
    import optuna

FreshScores = dict[tuple[int, int], float | None]
"""By trial number and fresh seed, the score of a retrained run. None is for a run that broke."""
_RANDOM_TRIALS = 6  # before the sampler starts to learn from the scores
_FEWEST_SCORES_FOR_A_THRESHOLD = 3
# The names of the attributes in study.db, which are part of its format.
_IDENTITY, _FRESH_SCORES, _OUTCOME, _IS_ORIGINAL = "identity", "policy scores", "outcome", "as_given"


class Search:
    """Proposes trials with `ask`, and stores their outcomes with `tell`.

    A trial that was under way when its study stopped is forgotten.
    """

    def __init__(self, folder: Path, space: Space, seed: int) -> None:
        import optuna
        import sqlalchemy

        self._space = space
        self._distributions = {key: _distribution(dimension) for key, dimension in space.items()}
        self._under_way: dict[int, optuna.Trial] = {}
        self._users_verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        url = sqlalchemy.URL.create("sqlite", database=str(folder / STUDY_FILE))
        self._storage = optuna.storages.RDBStorage(url.render_as_string())
        self._study = optuna.create_study(
            storage=self._storage, study_name="tuning", direction="maximize", load_if_exists=True
        )
        for interrupted in self._study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
            self._study.tell(interrupted.number, state=optuna.trial.TrialState.FAIL)
        # With the first session's seed, a resumed study would draw its random trials again.
        sampler_seed = derive_seed(seed, Stream.GLOBAL, len(self._study.trials)) % 2**32
        with warnings.catch_warnings(action="ignore"):  # some versions call these arguments experimental
            self._study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, seed=sampler_seed, multivariate=True, constant_liar=True
            )

    def close(self) -> None:
        import optuna

        self._storage.remove_session()
        self._storage.engine.dispose()
        optuna.logging.set_verbosity(self._users_verbosity)

    def stored_identity(self) -> dict[str, Any] | None:
        """What `store_identity` was last given, in today's format. None in a new study."""
        identity = self._study.user_attrs.get(_IDENTITY)
        return migrated_config(identity) if identity else None

    def store_identity(self, identity: Mapping[str, Any]) -> None:
        self._study.set_user_attr(_IDENTITY, identity)

    def fresh_scores(self) -> FreshScores:
        scores: FreshScores = {}
        for name, score in self._study.user_attrs.get(_FRESH_SCORES, {}).items():
            number, seed = name.split("/")
            scores[int(number), int(seed)] = score
        return scores

    def store_fresh_scores(self, scores: FreshScores) -> None:
        by_name = {f"{number}/{seed}": score for (number, seed), score in scores.items()}
        self._study.set_user_attr(_FRESH_SCORES, by_name)

    def trials(self) -> list[Trial]:
        """The trials that have ended, in the order of their numbers."""
        return [
            Trial(stored.number, self._values_of(stored), TrialOutcome(**stored.user_attrs[_OUTCOME]))
            for stored in self._study.get_trials(deepcopy=False)
            if _OUTCOME in stored.user_attrs
        ]

    @property
    def trials_under_way(self) -> int:
        return len(self._under_way)

    def ask(self) -> tuple[int, Values]:
        """Begin a trial. Returns its number, and the values to lay over the config."""
        trial = self._study.ask(self._distributions)
        self._under_way[trial.number] = trial
        return trial.number, self._values_of(trial)

    def ask_for_original(self, resolved: Mapping[str, Any]) -> int:
        """Begin the trial of the config as given, and return its number.

        The sampler learns from this trial only if all of the `resolved` config's values lie in the space.
        """
        point = {key: dimension.encoded(value_in(resolved, key)) for key, dimension in self._space.items()}
        if None in point.values():
            trial = self._study.ask()
        else:
            self._study.enqueue_trial(point)
            trial = self._study.ask(self._distributions)
        trial.set_user_attr(_IS_ORIGINAL, True)
        self._under_way[trial.number] = trial
        return trial.number

    def tell(self, number: int, outcome: TrialOutcome) -> None:
        """End a trial. To the sampler, a trial that broke is one that was pruned before its first rung."""
        from optuna.trial import TrialState

        trial = self._under_way.pop(number)
        trial.set_user_attr(_OUTCOME, asdict(outcome))
        if outcome.state in ("finished", "pruned"):
            for rung, score in enumerate(outcome.rungs):
                trial.report(score, rung)
        if not trial.params:  # the original lies outside the space, and the sampler passes over failed trials
            self._study.tell(trial, state=TrialState.FAIL)
        elif outcome.score is None:
            self._study.tell(trial, state=TrialState.PRUNED)
        else:
            self._study.tell(trial, outcome.score)

    def prune_thresholds(self) -> list[float | None]:
        """For each rung, the median score there of the trials that reached it. None while too few have.

        A worker is sent these numbers with its job. Optuna's `MedianPruner` would need `study.db`, which a Ray worker
        cannot reach, and would leave the pruned trials out of the median.
        """
        trials = self.trials()
        thresholds = []
        for rung in range(len(RUNGS)):
            scores = [trial.outcome.rungs[rung] for trial in trials if len(trial.outcome.rungs) > rung]
            thresholds.append(median(scores) if len(scores) >= _FEWEST_SCORES_FOR_A_THRESHOLD else None)
        return thresholds

    def importances(self) -> dict[str, float]:
        """Each searched option's share of the influence on the result, largest first. Empty with too few trials.

        This is PED-ANOVA (Watanabe et al. 2023) on the trials' ranks, so that pruned trials count too.
        """
        import optuna

        trials = [trial for trial in self.trials() if not trial.is_original]
        ranks = sorted({trial.rank for trial in trials})
        if len(trials) < _RANDOM_TRIALS or len(ranks) < 2:
            return {}
        stored = self._study.get_trials(deepcopy=False)
        ranked_study = optuna.create_study(direction="maximize")
        for trial in trials:
            ranked_trial = optuna.trial.create_trial(
                params=stored[trial.number].params, distributions=self._distributions, value=ranks.index(trial.rank)
            )
            ranked_study.add_trial(ranked_trial)
        with warnings.catch_warnings(action="ignore"):  # the evaluator is called experimental
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
            importances = optuna.importance.get_param_importances(ranked_study, evaluator=evaluator)
        return {key: float(share) for key, share in importances.items()}

    def _values_of(self, trial: "optuna.Trial | optuna.trial.FrozenTrial") -> Values:
        if trial.user_attrs.get(_IS_ORIGINAL):
            return {}
        return {key: dimension.decoded(trial.params[key]) for key, dimension in self._space.items()}


def _distribution(dimension: Dimension) -> "optuna.distributions.BaseDistribution":
    """The distribution of the numbers that the dimension's `decoded` takes."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(dimension, Choices):
        if dimension.is_ordered:
            return IntDistribution(0, len(dimension.values) - 1)
        return CategoricalDistribution(range(len(dimension.values)))
    low, high = dimension.encoded_bounds
    is_log = dimension.scale != "linear"
    if dimension.is_whole:
        return IntDistribution(int(low), int(high), log=is_log)
    return FloatDistribution(low, high, log=is_log)
