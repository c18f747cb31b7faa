"""Where a learner's batches come from, and the source that gives the latest rollout."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ding_lite.data.rollout import Rollout
from ding_lite.envs.contract.layout import Arrays
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.env_policy import Policy

_READ_AHEAD_BYTES = 1 << 20


class BatchSource:
    """Holds a learner's data, and cuts it into batches. The methods here suit a source that keeps nothing."""

    samples = 0  # in one pass over recorded data
    recorded: Rollout | None = None  # that data or any demonstrations, if they are env steps
    typical_observations: Arrays = {}  # of data that is neither collected nor `recorded`
    wants_errors = False

    @property
    def ended_a_round(self) -> bool:
        """Whether a resumed run is known to have stopped at the end of a round of updates, where evaluations come."""
        return False

    def add(self, rollout: Rollout) -> None:
        raise NotImplementedError

    def batches(self) -> Iterator[Any]:
        """The batches that are due now."""
        raise NotImplementedError

    def rescale_rewards(self, factor: float) -> None:
        """Multiply the rewards that are kept from earlier collections."""

    def report(self, errors: Tensor) -> None:
        """Take each sample's error in the latest batch. Called only with `wants_errors`."""

    def state(self) -> Arrays:
        return {}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        pass


class RolloutSource(BatchSource):
    """The source of an on-policy algorithm's batches.

    Each rollout is learnt from once, in the policy's own minibatches. `rows_of` makes players' rows of it.
    """

    def __init__(self, policy: BasePolicy, rows_of: Callable[[Rollout], Rollout] = lambda rollout: rollout) -> None:
        self._policy, self._rows_of, self._waiting = policy, rows_of, list[Rollout]()

    def add(self, rollout: Rollout) -> None:
        if rows := self._rows_of(rollout):
            self._waiting.append(rows)

    def batches(self) -> Iterator[Any]:
        waiting, self._waiting = self._waiting, []
        return self._policy.minibatches(Rollout.joined(waiting)) if waiting else iter(())


def batches_per_read(policy: Policy) -> int:
    """How many batches to read from a buffer at once. Several small ones cost little more than one."""
    row_bytes = max(sum(array.nbytes for array in policy.spec.obs.zeros(1).values()), policy.inputs.row_bytes // 16)
    return max(1, _READ_AHEAD_BYTES // (policy.plan.batch_size * policy.players.count * row_bytes))
