"""Measuring a policy's costs against a run's `constraints`, and ranking its evaluations by them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from ding_lite.policy.constraints import COST, COST_EPISODES, COST_MARGIN
from ding_lite.rl_utils.moments import margin_of_the_mean
from ding_lite.utils.errors import ConfigError
from ding_lite.worker.evaluation import CUT_OFF, Evaluation
from ding_lite.worker.ranking import Ranking

Limits = Mapping[str, float]
_PRECISION = 0.02  # of the limit: a margin that is small enough
_FAR = 3  # margins from the limit, where no further episode could change anything
_FEWEST_EPISODES, _MOST_EPISODES = 30, 2000


def check_costs_are_given(limits: Limits, unseen_keys: Collection[str], env_name: str) -> None:
    """Refuse a cost that no info of training has had. A misspelt one would always seem to be within its limit."""
    for name in limits:
        if name in unseen_keys:
            raise ConfigError(
                f"constraints limits {name!r}, but no step of {env_name} has had info[{name!r}]. Check the spelling. "
                "If that cost is only rare, give it as 0 where there is none."
            )


def check_episodes_end(evaluation: Evaluation, steps_of_each_env: int) -> None:
    """For a run in which no training episode has ended: refuse it if they have outlasted an evaluation's cut-off."""
    if evaluation.other_metrics.get(CUT_OFF) and steps_of_each_env > max(evaluation.lengths):
        raise ConfigError(
            "constraints limits the costs of an episode, but no training episode has ended in "
            f"{steps_of_each_env:,} steps. Give the env a time limit."
        )


def measured_costs(limits: Limits, first: np.ndarray, more: Callable[[], np.ndarray | None]) -> dict[str, float]:
    """The metrics of the costs' means, from the episodes `first`, (episodes, costs), and from as many `more` as needed.

    A mean of ten episodes is too rough to tell a policy that keeps a limit from one that exceeds it by a tenth.
    `more` returns None when the time for them is used up.
    """
    costs = first
    while len(costs) < _MOST_EPISODES and not _are_known(limits, costs) and (further := more()) is not None:
        costs = np.concatenate([costs, further])
    metrics = {COST_EPISODES: float(len(costs))}
    for name, column in zip(limits, costs.T):
        metrics[COST + name] = float(column.mean())
        if len(column) > 1:
            metrics[COST_MARGIN + name] = margin_of_the_mean(column)
    return metrics


def _are_known(limits: Limits, costs: np.ndarray) -> bool:
    if len(costs) < _FEWEST_EPISODES:  # a few equal episodes say little of a rare cost
        return False
    return all(
        margin_of_the_mean(column) <= max(_PRECISION * abs(limit), abs(column.mean() - limit) / _FAR)
        for limit, column in zip(limits.values(), costs.T)
    )


def broken_limits(limits: Limits, metrics: Mapping[str, float], margins: float = 0.0) -> list[str]:
    """The names of the costs whose mean, plus this many of its margins, is above the limit."""
    return [name for name, limit in limits.items() if _excess(name, limit, metrics, margins) > 0]


def _excess(name: str, limit: float, metrics: Mapping[str, float], margins: float = 0.0) -> float:
    """By how much the cost is above its limit, as a share of the limit. A rounding error in a sum is no excess."""
    cost = metrics[COST + name] + margins * metrics.get(COST_MARGIN + name, 0.0)
    excess = (cost - limit) / (abs(limit) or 1.0)
    return excess if excess > (1e-6 if limit else 0.0) else 0.0


@dataclass(frozen=True)
class LimitedRanking(Ranking):
    """Puts first the evaluations that clearly keep the limits. Of two that do not, the one with lower costs is better.

    In training, "clearly" means by a standard error. In the final choice, it means by the whole 95% interval.
    """

    limits: Limits = field(default_factory=dict)

    def why_unacceptable(self, metrics: Mapping[str, float]) -> str | None:
        broken = broken_limits(self.limits, metrics)
        return (
            " and ".join(f"{name} is {metrics[COST + name]:.4g}, above {self.limits[name]:g}" for name in broken)
            or None
        )

    def may_stop(self, metrics: Mapping[str, float]) -> bool:
        return super().may_stop(metrics) and not broken_limits(self.limits, metrics, margins=1)

    def rank(self, metrics: Mapping[str, float]) -> tuple[float, ...]:
        is_scored, finished, *values = super().rank(metrics)
        return is_scored, finished, *self._standing(metrics, margins=0.5), *values

    def is_clearly_better(self, challenger: Evaluation, holder: Evaluation, is_exact: bool = False) -> bool:
        new, old = (self._standing(each.metrics(), margins=1) for each in (challenger, holder))
        if self.unfinished_share(challenger.other_metrics) != self.unfinished_share(holder.other_metrics) or new == old:
            return super().is_clearly_better(challenger, holder, is_exact) and new >= old
        return new > old

    def _standing(self, metrics: Mapping[str, float], margins: float) -> tuple[float, ...]:
        """Less than 0 by how far the means exceed their limits, and by how far they do with this many margins added."""
        return tuple(
            -sum(_excess(name, limit, metrics, added) for name, limit in self.limits.items()) for added in (0, margins)
        )
