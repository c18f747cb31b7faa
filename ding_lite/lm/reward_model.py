"""A reward model from preferences (Bradley and Terry 1952): the chosen text should score above the rejected one."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field

from ding_lite.config.schema import BatchSize, Count, NonNegative, Schema
from ding_lite.lm.base import TextConfig, TextLearnConfig, TextPolicy
from ding_lite.lm.held_out import RowsEvaluator
from ding_lite.lm.rows import Row, followed_by
from ding_lite.lm.scorer import Scorer, ScorerConfig
from ding_lite.policy.base import Metrics
from ding_lite.policy.data_plan import DataPlan, Dataset
from ding_lite.rl_utils.losses import preference_loss
from ding_lite.worker.batch_source import BatchSource
from ding_lite.worker.evaluation import Evaluation, means_of_figures

Pair = tuple[list[int], list[int]]
_PAIRS_AT_ONCE = 16


class PreferenceLearnConfig(TextLearnConfig):
    batch_size: BatchSize = 16
    """Pairs in one gradient step."""
    train_epoch: Count = 1
    """Passes over the pairs."""
    centre_weight: NonNegative = 0.01
    """The weight of a pull of the scores towards 0, which the comparison alone leaves free."""


class RewardModelConfig(TextConfig):
    offline: ClassVar[bool] = True
    task: ClassVar[str] = "preferences"
    model: ScorerConfig = Field({}, validate_default=True)
    learn: PreferenceLearnConfig = PreferenceLearnConfig()
    collect: Schema = Schema()  # type: ignore[assignment]

    def data_plan(self) -> DataPlan:
        return self._plan(Dataset(epochs=self.learn.train_epoch), None)


class PairSource(BatchSource):
    """Yields batches of preference pairs, in shuffled epochs.

    The position in the data follows from the count of gradient steps, so resuming needs no state.
    """

    def __init__(self, policy: "RewardModelPolicy", rows: Sequence[Row], seed: int) -> None:
        self._pairs, self._seed, self.samples = policy.pairs_of(rows), seed, len(rows)
        self._clock, self._size = policy.clock, policy.plan.batch_size

    def batches(self) -> Iterator[list[Pair]]:
        epochs, places = np.divmod(self._clock.train_iter * self._size + np.arange(self._size), len(self._pairs))
        orders = {
            epoch: np.random.default_rng([self._seed, epoch]).permutation(len(self._pairs)) for epoch in set(epochs)
        }
        yield [self._pairs[orders[epoch][place]] for epoch, place in zip(epochs, places)]


class Accuracy(RowsEvaluator):
    """Evaluates a reward model: a held-out pair scores 1 if its chosen text scores above its rejected text, else 0."""

    def __init__(self, policy: "RewardModelPolicy", rows: Sequence[Row]) -> None:
        self._scorer, self._pairs = policy.pretrained, policy.pairs_of(rows)
        self._scored = 0

    def evaluate(self) -> Evaluation:
        margins: list[float] = []
        for start in range(0, len(self._pairs), _PAIRS_AT_ONCE):
            self._scored = start
            chosen, rejected = map(self._scorer.numbers, zip(*self._pairs[start : start + _PAIRS_AT_ONCE]))
            margins += np.subtract(chosen, rejected).tolist()
        lengths, figures = [len(pair[0]) for pair in self._pairs], {"eval/margin": margins}
        return Evaluation([float(margin > 0) for margin in margins], lengths, means_of_figures(figures), figures)

    @property
    def progress(self) -> int:
        return self._scored

    @property
    def activity(self) -> str:
        return f"{self._scored} of {len(self._pairs)} pairs"


class RewardModelPolicy(TextPolicy):
    Config = RewardModelConfig
    cfg: RewardModelConfig
    pretrained: Scorer

    def load(self) -> Scorer:
        return Scorer(self.cfg.model, self.device)

    def pairs_of(self, rows: Sequence[Row]) -> list[Pair]:
        def tokens(row: Row, side: str) -> list[int]:
            return self.pretrained.tokens_of(followed_by(row.prompt, row.columns[side]), row.place, False)

        return [(tokens(row, "chosen"), tokens(row, "rejected")) for row in rows]

    def answers(self, rows: Sequence[Row]) -> list[Any]:
        self.pretrained.check_forms((row.prompt for row in rows), "This reward model", "Give it the form of its pairs.")
        return self.pretrained.numbers([self.pretrained.tokens_of(row.prompt, row.place, False) for row in rows])

    def update(self, batch: list[Pair]) -> Metrics:
        learn, total, right = self.cfg.learn, torch.zeros((), device=self.device), 0
        for start in range(0, len(batch), size := max(1, learn.micro_batch_size // 2)):
            chosen, rejected = (
                self.pretrained.scores([row for pair in batch[start : start + size] for row in pair]).view(-1, 2).T
            )
            loss = preference_loss(chosen, rejected, learn.centre_weight).sum() / len(batch)
            self.optimiser.accumulate(loss)
            total, right = total + loss.detach(), right + int((chosen > rejected).sum())
        return self.optimiser.apply_accumulated(preference_loss=total) | {"accuracy": right / len(batch)}

    def get_extra_state(self) -> Any:
        return json.dumps({**self.rng.bit_generator.state, "trained_on": self.pretrained.trained_on})

    def set_extra_state(self, state: Any) -> None:
        super().set_extra_state(state)
        self.pretrained.add_forms(json.loads(state).get("trained_on", ()))
