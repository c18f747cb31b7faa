"""The minibatches into which a policy-gradient algorithm cuts a rollout."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from ding_lite.data.rollout import Rollout
from ding_lite.engine.compiler import rounded_up
from ding_lite.model.inputs import Tensors
from ding_lite.policy.stacks import Stack, Stackable


@dataclass
class Minibatch(Stackable):
    """One batch of a rollout for a policy-gradient loss, with its advantages and value targets.

    For a recurrent network `obs` is padded sequences, and `real` lists the rows that the other columns are for.
    """

    obs: Tensors
    state: Tensor | None
    real: Tensor | None
    action: Tensors
    live: Tensor | None  # where players come and go: each row's weight in the actor's losses
    extra: dict[str, Any]  # from `extra_columns`
    log_prob: Tensor  # under the weights from before this rollout was learnt from
    advantage: Tensor  # standardised with `adv_norm`, and weighted for any lag or absence
    value: Tensor
    value_target: Tensor
    old_output: Tensor | None = None  # the actor's, under the weights of `log_prob`

    def split(self, sizes: list[int]) -> list["Minibatch"]:
        """Consecutive parts with these numbers of rows. Only a batch of single rows can have several."""
        if len(sizes) == 1:
            return [self]
        parts = [Minibatch(**fields) for fields in _split(vars(self), sizes)]
        if len(set(sizes)) == 1:
            for place, part in enumerate(parts):
                part.stack = Stack(self, sizes[0], len(parts), place)
        return parts


def _split(item: Any, sizes: list[int]) -> Any:
    if item is None:
        return [None] * len(sizes)
    if not isinstance(item, dict):
        return item.split_with_sizes(sizes)
    columns = {key: _split(column, sizes) for key, column in item.items()}
    return [{key: column[part] for key, column in columns.items()} for part in range(len(sizes))]


def shuffled(
    rollout: Rollout, most_rows: int, sequence_len: int, epochs: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Shuffle the rollout's row indices into nearly equal batches, each (sequences, steps) and padded with -1.

    Large batches of single rows are made equal, and of a round size, by using up to an eighth of the rows twice.
    One compiled update then serves every rollout, though their lengths differ.
    """
    units = rollout.sequences(sequence_len)
    count = min(len(units), -(-len(rollout) // most_rows))
    size = -(-len(units) // count)
    orders = np.stack([rng.permutation(len(units)) for _ in range(epochs)])
    if sequence_len == 1 and count > 1 and size >= 32:
        size = min(most_rows, rounded_up(size, bits=4))
        return list(orders[:, np.arange(count * size) % len(units)].reshape(-1, size, 1))
    return [batch for order in orders for batch in np.array_split(units[order], count)]
