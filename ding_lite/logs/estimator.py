"""Estimates a policy's return from held-out episodes of the logs, or says why they cannot tell."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ding_lite.data.rollout import take
from ding_lite.envs.contract.layout import Arrays
from ding_lite.logs.conditions import where
from ding_lite.logs.context import with_context
from ding_lite.logs.doubly_robust import LinearFit, doubly_robust, effective_size, fitted_q, stepwise_weights
from ding_lite.logs.estimate import Estimate
from ding_lite.logs.overlap import FoldModels, Overlap
from ding_lite.logs.reading import Logs
from ding_lite.rl_utils.moments import margin_of_the_mean
from ding_lite.utils.seeding import generator_for_logs

_FOLDS = 3
_MOST_FITTED_ROWS, _PIECE = 60_000, 20_000
_RIDGE_FOR_A_FEATURE = 1.0  # in rows
_HARDLY_COVERED = 0.25  # of the probability that a learnt policy keeps to
_MOST_UNCOVERED = 0.05  # the share of decisions that may be, for a wider interval
_FEWEST_EFFECTIVE_EPISODES, _FEWEST_OUTCOMES = 20, 5
# Of the interval. In episodes of several steps, true errors were about this much larger than the scatter said.
_FOR_FITTED_WEIGHTS = 0.2
_FOLLOWS = 0.01  # the least sum of ratios in an episode that counts as taking the policy's actions
_ENOUGH_FOR_PRODUCTS = 100  # effective episodes
_LEAST_WEIGHT_AT_THE_END = 0.9  # of the products, whose mean at the episodes' last steps should be 1
# By how much the ratios' mean may miss 1 beyond chance, with estimated probabilities and with logged ones.
_IMBALANCE_IF_ESTIMATED, _IMBALANCE_IF_LOGGED = 0.15, 0.05


def least_support(rows: int) -> float:
    """How often logs of this size must take an action for it to be learnt about, relative to their usual one."""
    return float(np.clip(2 / np.sqrt(rows), 0.02, 0.2))


class UnknownAction(Exception):
    """Raised by a `Proposer` that takes an action which the logs never show. Its message is a whole reason."""


Proposer = Callable[[np.ndarray], Arrays]
"""From some rows of the logs to a policy's actions in them, as "choice" and "control"."""


class _Fold(NamedTuple):
    scored: np.ndarray  # episodes
    fitted: np.ndarray  # those whose rewards the policy's Q-values are fitted to
    models: FoldModels


class Estimator:
    """Estimates returns on the episodes `scored`, each with models that never saw it.

    The policy's Q-values are fitted only to `held_out` episodes, since in those that it learnt from, the policy's
    actions are the lucky ones. With `is_quick`, one pair of networks, from the other episodes, serves every fold.

    Q-values are fitted as differences from a baseline: the logs' mean return from the same step on. Thin data then
    shrinks an estimate towards the logged return. Shrinking it towards 0 would flatter any policy that pays costs.
    """

    def __init__(self, logs: Logs, scored: np.ndarray, held_out: np.ndarray, is_quick: bool = False) -> None:
        self._logs, self._scored, self._held_out, self._is_quick = logs, scored, held_out, is_quick
        self._baseline = _mean_return_to_come(logs, held_out)
        everything, rng = np.arange(len(logs.starts)), generator_for_logs()
        observed = with_context(logs)
        shared = FoldModels(logs, *observed, np.setdiff1d(everything, held_out)) if is_quick else None
        self._folds = []
        for fold in np.array_split(rng.permutation(scored), _FOLDS):
            fitted = rng.permutation(np.setdiff1d(held_out, fold))
            fitted = fitted[logs.lengths[fitted].cumsum() - logs.lengths[fitted] < _MOST_FITTED_ROWS]
            self._folds.append(
                _Fold(fold, fitted, shared or FoldModels(logs, *observed, np.setdiff1d(everything, fold)))
            )

    def estimate(self, propose: Proposer) -> Estimate:
        logs, rows = self._logs, self._logs.rows_of(self._scored)
        action = {key: np.zeros_like(array) for key, array in logs.steps.action.items()}
        needed = logs.rows_of(self._held_out)
        try:
            for key, array in propose(needed).items():
                action[key][needed] = array
        except UnknownAction as unknown:
            return Estimate(logs.returns[self._scored], reason=str(unknown))
        episode = np.cumsum(logs.step[rows] == 0) - 1
        returns, weight, method, overlap, visits = self._returns(action, self._folds, rows, episode)
        is_uncovered = overlap.is_uncovered(_HARDLY_COVERED * least_support(len(logs.episode)))
        uncovered = max(_share(is_uncovered, None), _share(is_uncovered, visits * (not logs.is_one_step)))
        logged, effective = logs.returns[self._scored], effective_size(np.bincount(episode, np.abs(weight)))
        following = logged[np.bincount(episode, overlap.ratio) > _FOLLOWS]
        allowance = 2 * uncovered * float(logged.std()) + _for_unseen_extremes(logs.returns, following, effective)
        if "control" in action and not self._is_quick:
            # The correction may be all error, or only half of what is needed. The interval spans both.
            correction = self._correction_for_smoothing(returns, action, rows, episode)
            returns = returns + correction
            allowance += abs(correction)
        if not logs.is_one_step:
            allowance += _FOR_FITTED_WEIGHTS * margin_of_the_mean(returns)
        cut_off = 1 - float(logs.steps.terminated[rows[logs.is_last[rows]]].mean())
        estimate = Estimate(logged, returns, None, method, effective, allowance, cut_off)
        if uncovered > _MOST_UNCOVERED:
            share = f"{max(is_uncovered.mean(), 0.01):.0%}"
            reason = f"in {share} of the logged decisions it takes an action that the logs hardly ever take there"
            return replace(estimate, reason=reason + self._where(take(action, rows), rows, is_uncovered))
        return replace(estimate, reason=self._why_unknown(estimate, overlap.ratio, episode, following))

    def _returns(
        self, action: Arrays, folds: Sequence[_Fold], rows: np.ndarray, episode: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, str, Overlap, np.ndarray]:
        """Each scored episode's estimate; each row's weight; the method; the overlap; each row's ratio of visits."""
        *columns, visits, q, value = self._by_row(action, folds)[:, rows]
        overlap = Overlap(*columns)
        weight, method = self._weights(overlap.ratio, visits, rows, episode)
        return doubly_robust(value, q, self._logs.steps.reward[rows], weight, episode), weight, method, overlap, visits

    def _correction_for_smoothing(
        self, returns: np.ndarray, action: Arrays, rows: np.ndarray, episode: np.ndarray
    ) -> float:
        """For the kernel's bias: the change, beyond chance, from allowing for a sharp peak at the policy's action."""
        kinked = [fold._replace(models=fold.models.with_a_kink()) for fold in self._folds]
        change = self._returns(action, kinked, rows, episode)[0] - returns
        beyond_chance = max(0.0, abs(change.mean()) - margin_of_the_mean(change, 0.5))
        return float(np.sign(change.mean()) * beyond_chance)

    def _by_row(self, action: Arrays, folds: Sequence[_Fold]) -> np.ndarray:
        """Each scored row's `Overlap`, its ratio of visits, and Q at the logged action and at the policy's."""
        columns = np.zeros((len(Overlap._fields) + 3, len(self._logs.episode)))
        for fold in folds:
            fit, scored = self._fit(fold, action), self._logs.rows_of(fold.scored)
            for rows in np.array_split(scored, -(-len(scored) // _PIECE)):
                proposed = take(action, rows)
                logged, own = (fold.models.features(rows, proposed, is_logged) for is_logged in (True, False))
                columns[:, rows] = (
                    *fold.models.overlap(rows, proposed),
                    logged @ fit.visits,
                    self._baseline[rows] + logged @ fit.q,
                    self._baseline[rows] + own @ fit.q,
                )
        return columns

    def _fit(self, fold: _Fold, action: Arrays) -> LinearFit:
        logs, models, rows = self._logs, fold.models, self._logs.rows_of(fold.fitted)
        ratio = models.overlap(rows, take(action, rows)).ratio
        starts = logs.starts[fold.fitted]
        first = models.features(starts, take(action, starts), False).sum(0)
        rows, ratio = rows[ratio > 1e-3], ratio[ratio > 1e-3]
        if not len(rows):
            return LinearFit(np.zeros_like(first), np.zeros_like(first))
        following = np.where(logs.is_last[rows], rows, rows + 1)
        features = models.features(rows, take(action, rows), True)
        next_features = models.features(following, take(action, following), False) * ~logs.is_last[rows, None]
        typical_ratio = np.square(ratio).sum() / ratio.sum()
        ridge = _RIDGE_FOR_A_FEATURE * len(first) * typical_ratio
        next_baseline = self._baseline[following] * ~logs.is_last[rows]
        advantage = logs.steps.reward[rows] + next_baseline - self._baseline[rows]
        return fitted_q(features, next_features, ratio, advantage, first, ridge)

    def _weights(
        self, ratio: np.ndarray, visits: np.ndarray, rows: np.ndarray, episode: np.ndarray
    ) -> tuple[np.ndarray, str]:
        """Each row's weight, and the method's name.

        Products of ratios assume nothing of the states, but in long episodes few follow the policy all the way.
        """
        logs, by_visits = self._logs, ratio * visits
        source = "estimated" if logs.probability is None else "logged"
        products, at_the_end = stepwise_weights(ratio, episode, logs.step[rows])
        if logs.is_one_step:
            weight = by_visits if "control" in logs.steps.action else products
            return weight, f"the cross-fitted doubly robust estimator, with {source} probabilities"
        method = f"fitted Q evaluation, made doubly robust with {source} probabilities"
        is_precise = np.square(products).sum() <= 2 * np.square(by_visits).sum()
        # Where only the short episodes follow the policy throughout, the later steps' weight is missing.
        reaches_the_end = products[logs.is_last[rows]].mean() >= _LEAST_WEIGHT_AT_THE_END
        is_enough = effective_size(at_the_end) >= _ENOUGH_FOR_PRODUCTS
        if source == "logged" and is_precise and reaches_the_end and is_enough:
            return products, f"{method}, multiplied along each episode"
        return by_visits, f"{method} and the ratio of visits to each state"

    def _why_unknown(
        self, estimate: Estimate, ratio: np.ndarray, episode: np.ndarray, following: np.ndarray
    ) -> str | None:
        """`following` has the logged returns of the scored episodes that take any of the policy's actions."""
        logs = self._logs
        imbalance = np.bincount(episode, ratio - 1) / logs.lengths[self._scored].mean()
        tolerated = _IMBALANCE_IF_ESTIMATED if logs.probability is None else _IMBALANCE_IF_LOGGED
        tolerated *= 2 if "control" in logs.steps.action else 1  # whose weights make up for a rough model
        if abs(imbalance.mean()) > tolerated + margin_of_the_mean(imbalance, 0.99):
            source = "a model of the logs expects" if logs.probability is None else "the column of probabilities says"
            return f"the logs take its actions {ratio.mean():.2g} times as often as {source}"
        if estimate.effective_episodes < _FEWEST_EFFECTIVE_EPISODES:
            return (
                f"the held-out episodes that act as it would are worth only {estimate.effective_episodes:.0f} of equal "
                f"weight, and an estimate needs {_FEWEST_EFFECTIVE_EPISODES}"
            )
        usual = _commonest(estimate.logged)
        if np.ptp(logs.returns) > 0 and np.count_nonzero(following != usual) < _FEWEST_OUTCOMES:
            return f"a return other than {usual:g} is too rare in the held-out episodes that follow it"
        return None

    def _where(self, action: Arrays, rows: np.ndarray, is_uncovered: np.ndarray) -> str:
        words = ""
        if "control" not in action:
            choice = int(np.bincount(action["choice"][is_uncovered, 0]).argmax())
            words = f" {self._logs.codec.action.name_of(choice)!r}"
            is_uncovered = is_uncovered & (action["choice"][:, 0] == choice)
        condition = where(self._logs, rows, is_uncovered)
        words += f" where {condition}" if condition else ""
        return f", mostly{words}" if words else ""


def _mean_return_to_come(logs: Logs, episodes: np.ndarray) -> np.ndarray:
    """For each row of the logs, the mean of what these episodes earned from the same step on."""
    rows = logs.rows_of(episodes)
    by_step = np.bincount(logs.step[rows], logs.returns_to_come[rows]) / np.bincount(logs.step[rows])
    return np.asarray(by_step[np.minimum(logs.step, len(by_step) - 1)])


def _for_unseen_extremes(returns: np.ndarray, following: np.ndarray, effective_episodes: float) -> float:
    """What two more episodes would change, if they followed the policy and had the logs' most extreme return."""
    if not len(following):
        return 0.0
    beyond = max(returns.max() - following.max(), following.min() - returns.min())
    return 2 * float(beyond) / max(effective_episodes, 1)


def _share(is_marked: np.ndarray, weights: np.ndarray | None) -> float:
    weights = np.ones(len(is_marked)) if weights is None else np.maximum(weights, 0)
    return float(weights[is_marked].sum() / weights.sum()) if weights.any() else 0.0


def _commonest(values: Sequence[float] | np.ndarray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])
