"""Estimates a policy's return from held-out episodes of the logs, or says why they cannot tell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ding_lite.data.rollout import take
from ding_lite.envs.contract.layout import Arrays
from ding_lite.logs.conditions import where
from ding_lite.logs.doubly_robust import LinearFit, doubly_robust, effective_size, fitted_q, stepwise_weights
from ding_lite.logs.models import ActionModel, OutcomeModel, fitted_inputs
from ding_lite.logs.reading import Logs
from ding_lite.rl_utils.moments import margin_of_the_mean

_FOLDS = 3
_MOST_FITTED_ROWS, _PIECE = 60_000, 20_000
_RIDGE_FOR_A_FEATURE = 1.0  # in rows
_LEAST_PROBABILITY = 0.005  # of an estimated one, relative to the likeliest action's
_HARDLY_COVERED = 0.25  # of the probability that a learnt policy keeps to
_FEWEST_EXPECTED_MATCHES, _SMALL_PART = 4.0, 0.15
_MOST_UNCOVERED = 0.05  # the share of decisions that may be, for a wider interval
_FEWEST_EFFECTIVE_EPISODES, _FEWEST_OUTCOMES = 20, 5
_ENOUGH_FOR_PRODUCTS = 100  # effective episodes
# By how much the ratios' mean may miss 1 beyond chance, with estimated probabilities and with logged ones.
_IMBALANCE_IF_ESTIMATED, _IMBALANCE_IF_LOGGED = 0.15, 0.05


def least_support(rows: int) -> float:
    """How often logs of this size must take an action for it to be learnt about, relative to their usual one."""
    return float(np.clip(2 / np.sqrt(rows), 0.02, 0.2))


class UnknownAction(Exception):
    """Raised by a `Proposer` that takes an action which the logs never show. Its message is a whole reason."""


Proposer = Callable[[np.ndarray], Arrays]
"""From some rows of the logs to a policy's actions in them, as "choice" and "control"."""


@dataclass(frozen=True)
class Estimate:
    """A policy's return beside the logged one. Both arrays have a value for each held-out episode."""

    logged: np.ndarray
    returns: np.ndarray | None = None  # whose mean estimates the policy's. They mean nothing if there is a `reason`
    reason: str | None = None  # why the logs cannot tell
    method: str = ""
    effective_episodes: float = 0.0
    uncovered_share: float = 0.0  # of the policy's decisions

    @property
    def allowance(self) -> float:
        """What each interval is widened by, for the few decisions that the logs hardly cover."""
        return 2 * self.uncovered_share * float(self.logged.std())

    def interval(self, of_the_gain: bool = False) -> tuple[float, float, float] | None:
        """The policy's return or its gain over the logged one, and the ends of its 95% interval."""
        if self.reason or self.returns is None:
            return None
        return interval_of(self.returns - self.logged if of_the_gain else self.returns, self.allowance)

    @property
    def side(self) -> int:
        """1 if the policy is clearly better than the logs, -1 if it is clearly worse, and otherwise 0."""
        gain = self.interval(of_the_gain=True)
        negligible = 0.002 * self.logged.std() + 1e-5 * abs(self.logged.mean())
        return 0 if gain is None else int(gain[1] > negligible) - int(gain[2] < -negligible)


def interval_of(values: np.ndarray, allowance: float = 0.0) -> tuple[float, float, float]:
    mean, margin = float(values.mean()), margin_of_the_mean(values) + allowance
    return mean, mean - margin, mean + margin


class _Overlap(NamedTuple):
    """Each array has a value for each row."""

    match: np.ndarray  # 1 if the logged action is the policy's, and 0 if it is far from that
    probability: np.ndarray  # the mean of `match` that the model of the logs expects
    support: np.ndarray  # that probability, relative to the one of the logs' usual action
    ratio: np.ndarray

    def is_uncovered(self, least_support: float) -> np.ndarray:
        """The rows in which the logs hardly take the policy's action.

        A network blurs the edge of a region where they never do. So the least supported rows count too, as far as they
        have a small part of the matches that it expects.
        """
        order = self.support.argsort(kind="stable")
        found, expected = self.match[order].cumsum(), self.probability[order].cumsum()
        shortfalls = np.flatnonzero((expected >= _FEWEST_EXPECTED_MATCHES) & (found <= _SMALL_PART * expected))
        is_uncovered = self.support < least_support
        is_uncovered[order[: shortfalls[-1] + 1 if len(shortfalls) else 0]] = True
        return is_uncovered


class _Models:
    """Both models, as learnt from some episodes."""

    def __init__(self, logs: Logs, episodes: np.ndarray) -> None:
        rows = logs.rows_of(episodes)
        inputs = fitted_inputs(logs, rows)
        self._logs, self._actions, self._outcomes = (
            logs,
            ActionModel(logs, inputs, rows),
            OutcomeModel(logs, inputs, rows),
        )
        self._bandwidth = np.zeros(0)
        if "control" in logs.steps.action:
            found = self._actions.infer(take(logs.steps.obs, rows[:_PIECE]))
            weights = np.exp(found["log_weights"])[..., None]
            offsets = found["mean"] - (weights * found["mean"]).sum(1, keepdims=True)
            spread = np.sqrt((weights * (found["std"] ** 2 + offsets**2)).sum(1).mean(0))
            self._bandwidth = 0.5 * np.sqrt(len(spread)) * spread

    def overlap(self, rows: np.ndarray, action: Arrays) -> _Overlap:
        """How the logs' actions in these rows meet the policy's `action`.

        A logged control counts as the policy's by a Gaussian kernel of their distance (Kallus and Zhou 2018).
        """
        logs, found = self._logs, self._actions.infer(take(self._logs.steps.obs, rows))
        logged = take(logs.steps.action, rows)
        match, probability, highest = np.ones(len(rows)), np.ones(len(rows)), np.ones(len(rows))
        if "choice" in action:
            probs = np.exp(found["log_probs"])
            match *= logged["choice"][:, 0] == action["choice"][:, 0]
            probability *= np.take_along_axis(probs, action["choice"], 1)[:, 0]
            highest *= probs.max(1)
        if "control" in action:
            match *= np.exp(-np.square((logged["control"] - action["control"]) / self._bandwidth).sum(1) / 2)
            probability *= self._mean_kernel(found, action["control"])
            highest *= np.max([self._mean_kernel(found, mean) for mean in found["mean"].swapaxes(0, 1)], 0)
        likely = np.maximum(probability, _LEAST_PROBABILITY * highest)
        ratio = match / (likely if logs.probability is None else logs.probability[rows])
        return _Overlap(match, probability, probability / highest, ratio)

    def _mean_kernel(self, found: Arrays, control: np.ndarray) -> np.ndarray:
        """The kernel's mean around `control`, over the controls that the logs would take."""
        variance = found["std"] ** 2 + self._bandwidth**2
        each = self._bandwidth / np.sqrt(variance) * np.exp(-np.square(control[:, None] - found["mean"]) / variance / 2)
        return np.asarray((np.exp(found["log_weights"]) * each.prod(2)).sum(1))

    def features(self, rows: np.ndarray, action: Arrays, at_the_logged_action: bool) -> np.ndarray:
        """The features at the policy's `action` in these rows, or at the logged one."""
        taken = take(self._logs.steps.action, rows) if at_the_logged_action else action
        offset = np.zeros((len(rows), 0))
        if "control" in action:
            offset = (taken["control"] - action["control"]) / self._bandwidth
        return self._outcomes.features(rows, taken, offset)


class _Fold(NamedTuple):
    scored: np.ndarray  # episodes
    fitted: np.ndarray  # those whose rewards the policy's Q-values are fitted to
    models: _Models


class Estimator:
    """Estimates returns on the episodes `scored`, each with models that never saw it.

    The policy's Q-values are fitted only to `held_out` episodes, since in those that it learnt from, the policy's
    actions are the lucky ones. With `is_quick`, one pair of networks, from the other episodes, serves every fold.
    """

    def __init__(self, logs: Logs, scored: np.ndarray, held_out: np.ndarray, is_quick: bool = False) -> None:
        self._logs, self._scored, self._held_out = logs, scored, held_out
        everything, rng = np.arange(len(logs.starts)), np.random.default_rng(0)
        shared = _Models(logs, np.setdiff1d(everything, held_out)) if is_quick else None
        self._folds = []
        for fold in np.array_split(rng.permutation(scored), _FOLDS):
            fitted = rng.permutation(np.setdiff1d(held_out, fold))
            fitted = fitted[logs.lengths[fitted].cumsum() - logs.lengths[fitted] < _MOST_FITTED_ROWS]
            self._folds.append(_Fold(fold, fitted, shared or _Models(logs, np.setdiff1d(everything, fold))))

    def estimate(self, propose: Proposer) -> Estimate:
        logs, rows = self._logs, self._logs.rows_of(self._scored)
        action = {key: np.zeros_like(array) for key, array in logs.steps.action.items()}
        needed = logs.rows_of(self._held_out)
        try:
            for key, array in propose(needed).items():
                action[key][needed] = array
        except UnknownAction as unknown:
            return Estimate(logs.returns[self._scored], reason=str(unknown))
        *columns, visits, q, value = self._by_row(action)[:, rows]
        overlap = _Overlap(*columns)
        ratio = overlap.ratio
        episode = np.cumsum(logs.step[rows] == 0) - 1
        weight, method = self._weights(ratio, visits, episode, logs.step[rows])
        is_uncovered = overlap.is_uncovered(_HARDLY_COVERED * least_support(len(logs.episode)))
        estimate = Estimate(
            logged=logs.returns[self._scored],
            returns=doubly_robust(value, q, logs.steps.reward[rows], weight, episode),
            method=method,
            effective_episodes=effective_size(np.bincount(episode, np.abs(weight))),
            uncovered_share=max(_share(is_uncovered, None), _share(is_uncovered, visits * (not logs.is_one_step))),
        )
        reason = self._why_unknown(estimate, take(action, rows), rows, ratio, is_uncovered, episode)
        return replace(estimate, reason=reason)

    def _by_row(self, action: Arrays) -> np.ndarray:
        """Each scored row's `_Overlap`, its ratio of visits, and Q at the logged action and at the policy's."""
        columns = np.zeros((len(_Overlap._fields) + 3, len(self._logs.episode)))
        for fold in self._folds:
            fit, scored = self._fit(fold, action), self._logs.rows_of(fold.scored)
            for rows in np.array_split(scored, -(-len(scored) // _PIECE)):
                proposed = take(action, rows)
                logged, own = (fold.models.features(rows, proposed, is_logged) for is_logged in (True, False))
                columns[:, rows] = (
                    *fold.models.overlap(rows, proposed),
                    logged @ fit.visits,
                    logged @ fit.q,
                    own @ fit.q,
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
        return fitted_q(features, next_features, ratio, logs.steps.reward[rows].astype(float), first, ridge)

    def _weights(
        self, ratio: np.ndarray, visits: np.ndarray, episode: np.ndarray, step: np.ndarray
    ) -> tuple[np.ndarray, str]:
        """Each row's weight, and the method's name.

        Products of ratios assume nothing of the states, but in long episodes few follow the policy all the way.
        """
        logs, by_visits = self._logs, ratio * visits
        source = "estimated" if logs.probability is None else "logged"
        products, at_the_end = stepwise_weights(ratio, episode, step)
        if logs.is_one_step:
            weight = by_visits if "control" in logs.steps.action else products
            return weight, f"the cross-fitted doubly robust estimator, with {source} probabilities"
        method = f"fitted Q evaluation, made doubly robust with {source} probabilities"
        is_precise = np.square(products).sum() <= 2 * np.square(by_visits).sum()
        if source == "logged" and is_precise and effective_size(at_the_end) >= _ENOUGH_FOR_PRODUCTS:
            return products, f"{method}, multiplied along each episode"
        return by_visits, f"{method} and the ratio of visits to each state"

    def _why_unknown(
        self,
        estimate: Estimate,
        action: Arrays,
        rows: np.ndarray,
        ratio: np.ndarray,
        is_uncovered: np.ndarray,
        episode: np.ndarray,
    ) -> str | None:
        logs = self._logs
        if estimate.uncovered_share > _MOST_UNCOVERED:
            share = f"{max(is_uncovered.mean(), 0.01):.0%}"
            return f"in {share} of the logged decisions it takes an action that the logs hardly ever take there" + (
                self._where(action, rows, is_uncovered)
            )
        imbalance = np.bincount(episode, ratio - 1) / logs.lengths[self._scored].mean()
        tolerated = _IMBALANCE_IF_ESTIMATED if logs.probability is None else _IMBALANCE_IF_LOGGED
        if abs(imbalance.mean()) > tolerated + margin_of_the_mean(imbalance, 0.99):
            source = "a model of the logs expects" if logs.probability is None else "the column of probabilities says"
            return f"the logs take its actions {ratio.mean():.2g} times as often as {source}"
        if estimate.effective_episodes < _FEWEST_EFFECTIVE_EPISODES:
            return f"only about {estimate.effective_episodes:.0f} held-out episodes act as it would"
        usual, matched = _commonest(estimate.logged), estimate.logged[np.bincount(episode, ratio) > 1e-2]
        if np.ptp(logs.returns) > 0 and np.count_nonzero(matched != usual) < _FEWEST_OUTCOMES:
            return f"nearly all the held-out episodes that act as it would have the same return, {usual:g}"
        return None

    def _where(self, action: Arrays, rows: np.ndarray, is_uncovered: np.ndarray) -> str:
        words = ""
        if "control" not in action:
            choice = int(np.bincount(action["choice"][is_uncovered, 0]).argmax())
            words = f" {self._logs.codec.action.name_of(choice)!r}"
            is_uncovered = is_uncovered & (action["choice"][:, 0] == choice)
        condition = where(self._logs, rows, is_uncovered)
        words += f" where {condition}" if condition else ""
        return f", above all{words}" if words else ""


def _share(is_marked: np.ndarray, weights: np.ndarray | None) -> float:
    weights = np.ones(len(is_marked)) if weights is None else np.maximum(weights, 0)
    return float(weights[is_marked].sum() / weights.sum()) if weights.any() else 0.0


def _commonest(values: Sequence[float] | np.ndarray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])
