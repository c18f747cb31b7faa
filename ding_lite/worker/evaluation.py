"""What an evaluation is asked to play, and what comes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ding_lite.rl_utils.moments import margin_of_the_mean
from ding_lite.utils.seeding import Stream, derive_seed

RETURN, LENGTH, SUCCESS = "eval/return_mean", "eval/length_mean", "eval/success_rate"
EPISODE_INFO = "eval/episode_info/"
FAILED, CUT_OFF, STEPS = "eval/failed_share", "eval/cut_off_share", "eval/steps"
MARGIN = "eval/margin"  # from an evaluator that knows of more doubt than its scores show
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
    """The returns and lengths of an evaluation's episodes. One that was given up has none."""

    scores: list[float]
    lengths: list[int]
    other_metrics: dict[str, float] = field(default_factory=dict)
    figures: dict[str, list[float]] = field(default_factory=dict)  # by metric, its value in each episode, or NaN
    envs: int = 0  # episode i was played by env i % envs; 0 where no env could repeat itself
    starts: int = 0  # distinct first observations

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores))

    @property
    def margin(self) -> float | None:
        """Half the width of the mean's 95% interval."""
        if MARGIN in self.other_metrics:
            return self.other_metrics[MARGIN]
        return margin_of_the_mean(np.array(self.scores)) if len(self.scores) > 1 else None

    def metrics(self) -> dict[str, float]:
        spread = float(np.std(self.scores))
        return {RETURN: self.mean, "eval/return_std": spread, LENGTH: float(np.mean(self.lengths))} | self.other_metrics

    def by_episode(self) -> dict[str, np.ndarray]:
        """Each metric's value in each episode, or NaN."""
        figures = {RETURN: self.scores, LENGTH: self.lengths} | self.figures
        return {name: np.array(values, float) for name, values in figures.items()}

    def repeated_scenarios(self, earlier: Sequence[float]) -> list[int]:
        """If each env ignores its seed and replays one scenario: the index of one episode of each. Otherwise empty.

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

    def of_episodes(self, episodes: Sequence[int]) -> "Evaluation":
        """The evaluation of these episodes alone. Those without a return are left out, unless all are."""
        figures = {name: values[list(episodes)] for name, values in self.by_episode().items()}
        scored = ~np.isnan(figures[RETURN])
        kept = scored if scored.any() else slice(None)
        means = means_of_figures({name: values for name, values in figures.items() if name not in (RETURN, LENGTH)})
        scores, lengths = np.nan_to_num(figures[RETURN][kept]), figures[LENGTH][kept].astype(int)
        return Evaluation(
            scores.tolist(), lengths.tolist(), means, {name: each.tolist() for name, each in figures.items()}
        )


def means_of_figures(figures: Mapping[str, Sequence[float] | np.ndarray]) -> dict[str, float]:
    """Each metric's mean over the episodes that have a value of it."""
    return {name: float(np.nanmean(values)) for name, values in figures.items() if not np.isnan(values).all()}
