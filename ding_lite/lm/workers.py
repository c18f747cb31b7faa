"""The collector and the evaluator of a language model."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import inf
from time import perf_counter

import numpy as np

from ding_lite.data.rollout import Rollout
from ding_lite.lm.generative import Generative
from ding_lite.lm.held_out import UNJUDGED, RowsEvaluator
from ding_lite.lm.rewards import Rewards
from ding_lite.lm.rows import Row
from ding_lite.rl_utils.returns import overlong_penalty
from ding_lite.utils.means import Means
from ding_lite.utils.notices import notify
from ding_lite.worker.collector import Collecting
from ding_lite.worker.evaluation import LENGTH, RETURN, Evaluation, means_of_figures

_FLAT_ROUNDS_TO_MENTION = 5


class Sampler(Collecting):
    """A language model's collector: samples a group of completions for each prompt, and scores the completions.

    The prompts are taken in shuffled epochs.
    """

    def __init__(self, policy: Generative, rows: Sequence[Row], rewards: Rewards, seed: int) -> None:
        self._policy, self._rewards, self._cfg = policy, rewards, policy.cfg.collect
        self._prompts = self._passes([(row, policy.tokens_of(row.prompt, row.place)) for row in rows], seed)
        self.means = Means()
        self._seconds = {"time/acting": 0.0, "time/rewards": 0.0}
        self.rows = self.episodes = self._flat_rounds = 0

    def collect(self, n_sample: int, random: bool = False, n_episode: float = inf) -> Rollout:
        """Return a rollout of `n_sample` completions, rounded up to whole groups.

        With `max_refills`, a group whose rewards are all equal is kept only if too few groups with unequal rewards
        come.
        """
        size = self._cfg.group_size
        wanted, rollouts, varied = -(-n_sample // size), list[Rollout](), np.zeros(0, bool)
        while len(rollouts) <= self._cfg.max_refills and varied.sum() < wanted:
            rollout, differ = self._sample(wanted - int(varied.sum()))
            rollouts, varied = [*rollouts, rollout], np.append(varied, differ)
        self._flat_rounds = 0 if varied.any() or size == 1 else self._flat_rounds + 1
        if self._flat_rounds == _FLAT_ROUNDS_TO_MENTION:
            notify(
                f"For {self._flat_rounds} collections, each group's completions all had the same reward, which teaches "
                "nothing. The task is too hard or too easy for this model, or the reward cannot tell answers apart. "
                "If collect/surprise has fallen to about 0, the model has settled on one answer: raise "
                "policy.collect.temperature or policy.learn.kl_weight, or lower policy.learn.learning_rate."
            )
        groups = np.sort(np.argsort(~varied, kind="stable")[:wanted])
        kept = Rollout.joined(rollouts).select((groups[:, None] * size + np.arange(size)).ravel())
        kept.action["steps"][0] += len(varied) * size - len(kept)
        return kept

    def _sample(self, groups: int) -> tuple[Rollout, np.ndarray]:
        """Sample and score a group of completions for each of the next `groups` prompts.

        Returns the rollout, and for each group whether its rewards differ before any length penalty.
        """
        policy, cfg, started = self._policy, self._cfg, perf_counter()
        rows, prompts = zip(*islice(self._prompts, groups))
        sampled, copies = policy.sample(prompts), np.arange(groups).repeat(cfg.group_size)
        texts, acted = policy.pretrained.texts(sampled), perf_counter()
        reward, each = self._rewards.score([rows[index] for index in copies], texts, sampled.ids(), policy.clock)
        span = cfg.max_completion_len // 5 if cfg.overlong_len is None else cfg.overlong_len
        penalty = cfg.overlong_penalty * overlong_penalty(sampled.length, cfg.max_completion_len, span)
        compared = self._rewards.scores_for_learning(each, cfg.group_size if cfg.group_size > 1 else groups)
        varied = np.fmax.reduce(compared.reshape(groups, -1), 1) > np.fmin.reduce(compared.reshape(groups, -1), 1)
        seen = {f"rewards/{name}": given[~np.isnan(given)] for name, given in each.items()}
        seen |= {
            "collect/return_mean": (reward - penalty)[~np.isnan(reward)],
            "collect/unjudged_share": np.isnan(reward),
            "collect/length_mean": sampled.length,
            "collect/flat_group_share": ~varied,
        }
        seen["collect/cut_off_share"] = ~sampled.stopped
        seen["collect/surprise"] = -sampled.log_prob.sum(1) / sampled.length
        if cfg.group_size == 1:
            del seen["collect/flat_group_share"]
        for name, values in seen.items():
            self.means.add(name, float(values.sum(dtype=np.float64)), len(values))
        self.episodes += len(copies)
        self._seconds["time/acting"] += acted - started
        self._seconds["time/rewards"] += perf_counter() - acted
        return policy.rollout_of([prompts[index] for index in copies], sampled, compared - penalty), varied

    def totals(self) -> dict[str, float]:
        return {"collect/episodes": self.episodes} | self._seconds

    @property
    def progress(self) -> int:
        return int(self._policy.pretrained.passes)

    @staticmethod
    def _passes(prompts: list[tuple[Row, list[int]]], seed: int) -> Iterator[tuple[Row, list[int]]]:
        rng = np.random.default_rng(seed)
        while True:
            yield from (prompts[index] for index in rng.permutation(len(prompts)))


class HeldOut(RowsEvaluator):
    """A language model's evaluator: scores one greedy completion of each held-out prompt with the reward functions."""

    def __init__(self, policy: Generative, rows: Sequence[Row], rewards: Rewards) -> None:
        self._policy, self._rows, self._rewards = policy, rows, rewards
        self._prompts = [policy.tokens_of(row.prompt, row.place) for row in rows]
        self._answered = 0

    def evaluate(self) -> Evaluation:
        policy, size, texts, ids = self._policy, self._policy.cfg.collect.n_sample, list[str](), list[list[int]]()
        for start in range(0, len(self._rows), size):
            self._answered = start
            sampled = policy.sample(self._prompts[start : start + size], greedy=True)
            texts, ids = texts + policy.pretrained.texts(sampled), ids + sampled.ids()
        self._answered = len(self._rows)
        scores, each = self._rewards.score(self._rows, texts, ids, policy.clock)
        lengths, unjudged = np.array([len(row) for row in ids]), np.isnan(scores)
        figures = {f"eval/rewards/{name}": given.tolist() for name, given in each.items()}
        figures[UNJUDGED] = unjudged.astype(float).tolist()
        means = means_of_figures(figures)
        figures |= {RETURN: scores.tolist(), LENGTH: lengths.tolist()}
        counted = ~unjudged | unjudged.all()
        return Evaluation(np.nan_to_num(scores[counted]).tolist(), lengths[counted].tolist(), means, figures)

    @property
    def progress(self) -> int:
        return int(self._policy.pretrained.passes)

    @property
    def activity(self) -> str:
        return f"{self._answered} of {len(self._rows)} prompts"
