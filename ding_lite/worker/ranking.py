"""Which of two evaluations is the better. A task with other needs, such as limits to keep, gives a subclass."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf
from typing import ClassVar, Self

import numpy as np

from ding_lite.experiment.report import metric_named
from ding_lite.rl_utils.moments import margin_of_the_mean
from ding_lite.utils.errors import ConfigError, did_you_mean
from ding_lite.worker.evaluation import CUT_OFF, EPISODE_INFO, FAILED, RETURN, SUCCESS, Evaluation


@dataclass(frozen=True)
class Ranking:
    scored_on: ClassVar[str] = "fresh episodes"  # for the verdict

    metric: str = RETURN
    sign: int = 1  # 1 if a higher value of the metric is better, and -1 if a lower one is
    why_last: str | None = (
        None  # if set, the run's policy is always its last weights, and the verdict gives this reason
    )

    def by(self, best_by: str | None) -> Self:
        """This ranking, by the metric that `evaluation.best_by` names if it is set."""
        if best_by is None:
            return self
        return replace(self, metric=metric_named(best_by), sign=-1 if best_by.startswith("-") else 1, why_last=None)

    def ranked_metrics(self, evaluation: Evaluation) -> dict[str, float]:
        """The metrics by which one of training's evaluations competes for `ckpt_best`."""
        self._check_has_the_metric(evaluation)
        return {name: float(value) for name, value in evaluation.metrics().items()}

    def why_unscored(self, metrics: Mapping[str, float]) -> str | None:
        """The reason, if this evaluation's scores stand for nothing."""
        return None

    def why_unacceptable(self, metrics: Mapping[str, float]) -> str | None:
        """The reason, if a policy with this evaluation may not be used, whatever its score."""
        return None

    def may_stop(self, metrics: Mapping[str, float]) -> bool:
        """Whether this evaluation may count as having reached `env.stop_value`."""
        return self.why_unscored(metrics) is None and FAILED not in metrics

    def unfinished_share(self, metrics: Mapping[str, float]) -> float:
        """The share of episodes without a whole figure. One that was cut off has a return, but no `episode_info`."""
        return sum(metrics.get(name, 0.0) for name in self._unfinished_kinds)

    def rank(self, metrics: Mapping[str, float]) -> tuple[float, ...]:
        """Higher is better. Figures that are real and whole come first, and the return settles a tie."""
        value = self.sign * metrics[self.metric] if self.metric in metrics else -inf
        return self.why_unscored(metrics) is None, -self.unfinished_share(metrics), value, metrics[RETURN]

    def is_clearly_better(self, challenger: Evaluation, holder: Evaluation, is_exact: bool = False) -> bool:
        """Whether the 95% interval of the challenger's lead, episode by episode, lies above 0.

        It must also finish as many episodes. `is_exact` says that these episodes are all that the env has. Then it is
        enough to lead in one, and to trail in none.
        """
        if self.why_unscored(challenger.other_metrics) or self.why_unscored(holder.other_metrics):
            return self.why_unscored(challenger.other_metrics) is None
        if self.unfinished_share(challenger.other_metrics) > self.unfinished_share(holder.other_metrics):
            return False
        new, old = challenger.by_episode(), holder.by_episode()
        zeros = np.zeros(len(new[RETURN]))
        more_finished = sum((old.get(name, zeros) - new.get(name, zeros) for name in self._unfinished_kinds), zeros)
        if _is_clearly_positive(more_finished, is_exact):
            return True
        if self.metric == SUCCESS:
            new, old = {SUCCESS: zeros} | new, {SUCCESS: zeros} | old
        if self.metric not in new or self.metric not in old:
            return self.metric in new
        leads = self.sign * (new[self.metric] - old[self.metric])
        is_a_tie = not np.nan_to_num(leads).any()
        return _is_clearly_positive(new[RETURN] - old[RETURN] if is_a_tie else leads, is_exact)

    @property
    def _unfinished_kinds(self) -> tuple[str, ...]:
        return (FAILED, CUT_OFF) if self.metric.startswith(EPISODE_INFO) else (FAILED,)

    def _check_has_the_metric(self, evaluation: Evaluation) -> None:
        """An env may tell of success only when it comes, and gives its `episode_info` only when an episode ends."""
        known = evaluation.by_episode()
        if self.metric in known or self.metric == SUCCESS:
            return
        any_unfinished = CUT_OFF in evaluation.other_metrics or FAILED in evaluation.other_metrics
        has_episode_info = any(name.startswith(EPISODE_INFO) for name in known)
        if self.metric.startswith(EPISODE_INFO) and any_unfinished and not has_episode_info:
            return
        raise ConfigError(
            f"evaluation.best_by names {self.metric}, but it must be a figure of each evaluation episode. "
            f"This run has: {', '.join(known)}.{did_you_mean(self.metric, known)}"
        )


def _is_clearly_positive(values: np.ndarray, is_exact: bool) -> bool:
    values = values[~np.isnan(values)]
    if is_exact and values.any() and values.min() >= 0:
        return True
    return len(values) > 1 and bool(values.mean() > margin_of_the_mean(values))
