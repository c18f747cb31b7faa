"""What an evaluation is asked to play, what comes of it, and how two evaluations are ranked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

import numpy as np

from ding_lite.experiment.report import metric_named
from ding_lite.rl_utils.moments import margin_of_the_mean
from ding_lite.utils.errors import ConfigError, did_you_mean
from ding_lite.utils.seeding import Stream, derive_seed

RETURN, LENGTH, SUCCESS = "eval/return_mean", "eval/length_mean", "eval/success_rate"
EPISODE_INFO = "eval/episode_info/"
FAILED, CUT_OFF, UNJUDGED = "eval/failed_share", "eval/cut_off_share", "eval/unjudged_share"
Purpose = Literal["training", "untrained", "choice", "score"]
_FRESH_STREAMS = {"choice": Stream.CHOICE, "score": Stream.SCORE}


def evaluation_seeds(seed: int, episodes: int) -> list[int]:
    return [derive_seed(seed, Stream.EVALUATOR, episode) for episode in range(episodes)]


class EvalRequest(NamedTuple):
    """Which episodes to play.

    "training" and "untrained" are the same episodes all through a run; the second gives up on a long one. "choice" and
    "score" each have episodes of their own, `rounds` times as many.
    """

    purpose: Purpose = "training"
    rounds: int = 1

    @property
    def is_fresh(self) -> bool:
        return self.purpose in _FRESH_STREAMS

    def seeds(self, training_seeds: Sequence[int]) -> list[int]:
        if not self.is_fresh:
            return list(training_seeds)
        stream, episodes = _FRESH_STREAMS[self.purpose], self.rounds * len(training_seeds)
        return [derive_seed(training_seeds[0], stream, episode) for episode in range(episodes)]


@dataclass(frozen=True)
class Evaluation:
    """It has no scores if it was given up."""

    scores: list[float]
    lengths: list[int]
    more: dict[str, float] = field(default_factory=dict)  # further metrics
    figures: dict[str, list[float]] = field(default_factory=dict)  # by metric, its value in each episode, or NaN
    envs: int = 0  # episode i was played by env i % envs; 0 where no env could repeat itself
    starts: int = 0  # distinct first observations

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores))

    @property
    def margin(self) -> float | None:
        """Half the width of the mean's 95% interval."""
        return margin_of_the_mean(np.array(self.scores)) if len(self.scores) > 1 else None

    def metrics(self) -> dict[str, float]:
        spread = float(np.std(self.scores))
        return {RETURN: self.mean, "eval/return_std": spread, LENGTH: float(np.mean(self.lengths))} | self.more

    def by_episode(self) -> dict[str, np.ndarray]:
        figures = {RETURN: self.scores, LENGTH: self.lengths} | self.figures
        return {name: np.array(values, float) for name, values in figures.items()}

    def repeated_scenarios(self, earlier: Sequence[float]) -> list[int]:
        """One episode of each scenario, if every env repeats its own whatever the seed. Otherwise it is empty.

        `earlier` has the scores of the same weights on other seeds.
        """
        if not self.envs or self.starts > self.envs or len(earlier) + len(self.scores) <= self.envs:
            return []
        for env in range(self.envs):
            scores = {*self.scores[env :: self.envs], *earlier[env :: self.envs]}
            if len(scores) > 1 or len(set(self.lengths[env :: self.envs])) > 1:
                return []
        first_with = {score: self.scores.index(score) for score in self.scores}
        is_one_score_everywhere = len(first_with) == 1 and self.starts > 1
        return [] if is_one_score_everywhere else list(first_with.values())

    def half(self, first: int) -> "Evaluation":
        """Every second episode, counted from 0 or 1. A single episode is in both halves."""
        episodes = len(self.by_episode()[RETURN])
        return self if episodes == 1 else self.of_episodes(range(first, episodes, 2))

    def of_episodes(self, episodes: Sequence[int]) -> "Evaluation":
        figures = {name: values[list(episodes)] for name, values in self.by_episode().items()}
        scored = ~np.isnan(figures[RETURN])
        kept = scored if scored.any() else slice(None)
        more = means_of_figures({name: values for name, values in figures.items() if name not in (RETURN, LENGTH)})
        scores, lengths = np.nan_to_num(figures[RETURN][kept]), figures[LENGTH][kept].astype(int)
        return Evaluation(scores.tolist(), lengths.tolist(), more, {name: x.tolist() for name, x in figures.items()})


def means_of_figures(figures: Mapping[str, Sequence[float] | np.ndarray]) -> dict[str, float]:
    """Each over the episodes that have it."""
    return {name: float(np.nanmean(values)) for name, values in figures.items() if not np.isnan(values).all()}


def is_blank(metrics: Mapping[str, float]) -> bool:
    """Whether no reward function scored any completion, so that the scores stand for nothing."""
    return metrics.get(UNJUDGED) == 1


@dataclass(frozen=True)
class Ranking:
    """`evaluation.best_by`: a metric, and 1 if higher is better or -1 if lower is."""

    metric: str = RETURN
    sign: int = 1

    @classmethod
    def named(cls, best_by: str) -> "Ranking":
        return cls(metric_named(best_by), -1 if best_by.startswith("-") else 1)

    def check(self, evaluation: Evaluation) -> None:
        """An env may tell of success only when it comes, and gives its `episode_info` only when an episode ends."""
        known = evaluation.by_episode()
        any_unfinished = CUT_OFF in evaluation.more or FAILED in evaluation.more or is_blank(evaluation.more)
        has_episode_info = any(name.startswith(EPISODE_INFO) for name in known)
        may_come = self.metric == SUCCESS or (
            self.metric.startswith(EPISODE_INFO) and any_unfinished and not has_episode_info
        )
        if self.metric not in known and not may_come:
            raise ConfigError(
                f"evaluation.best_by names {self.metric}, but it must be a figure of each evaluation episode. "
                f"This run has: {', '.join(known)}.{did_you_mean(self.metric, known)}"
            )

    def unfinished_share(self, metrics: Mapping[str, float]) -> float:
        """Of episodes without a whole figure. One that was cut off has a return, but no `episode_info`."""
        return sum(metrics.get(name, 0.0) for name in self._unfinished_kinds)

    def rank(self, metrics: Mapping[str, float]) -> tuple[float, ...]:
        """Higher is better. Figures that are real and whole come first, and the return settles a tie."""
        value = self.sign * metrics[self.metric] if self.metric in metrics else -inf
        return not is_blank(metrics), -self.unfinished_share(metrics), value, metrics[RETURN]

    def is_clearly_better(self, challenger: Evaluation, holder: Evaluation, is_exact: bool = False) -> bool:
        """Whether the 95% interval of its lead, episode by episode, lies above 0. It must finish as many episodes.

        `is_exact` says that these episodes are all that the env has. Then it is enough to lead, and never to trail.
        """
        if is_blank(challenger.more) or is_blank(holder.more):
            return not is_blank(challenger.more)
        if self.unfinished_share(challenger.more) > self.unfinished_share(holder.more):
            return False
        ours, theirs = challenger.by_episode(), holder.by_episode()
        zeros = np.zeros(len(ours[RETURN]))
        more_finished = sum((theirs.get(name, zeros) - ours.get(name, zeros) for name in self._unfinished_kinds), zeros)
        if _is_clearly_positive(more_finished, is_exact):
            return True
        if self.metric == SUCCESS:
            ours, theirs = {SUCCESS: zeros} | ours, {SUCCESS: zeros} | theirs
        if self.metric not in ours or self.metric not in theirs:
            return self.metric in ours
        leads = self.sign * (ours[self.metric] - theirs[self.metric])
        is_a_tie = not np.nan_to_num(leads).any()
        return _is_clearly_positive(ours[RETURN] - theirs[RETURN] if is_a_tie else leads, is_exact)

    @property
    def _unfinished_kinds(self) -> tuple[str, ...]:
        return (FAILED, CUT_OFF) if self.metric.startswith(EPISODE_INFO) else (FAILED,)


def _is_clearly_positive(values: np.ndarray, is_exact: bool) -> bool:
    values = values[~np.isnan(values)]
    if is_exact and values.any() and values.min() >= 0:
        return True
    return len(values) > 1 and bool(values.mean() > margin_of_the_mean(values))
