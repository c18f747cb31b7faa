"""Turns rollouts into gradient steps."""

import math
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from statistics import fmean
from time import perf_counter

import numpy as np

from ding_lite.data.rollout import Rollout
from ding_lite.engine.devices import means_of
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.base import EnvManager
from ding_lite.policy.base import BasePolicy, Metrics
from ding_lite.policy.data_plan import Dataset, EnvData, Replay, Rollouts
from ding_lite.policy.distillation import ImitationRegulariser
from ding_lite.policy.env_policy import Policy
from ding_lite.worker.batch_source import BatchSource, RolloutSource
from ding_lite.worker.dataset_source import dataset_source
from ding_lite.worker.env_data_source import EnvDataSource
from ding_lite.worker.interrupts import Interrupts
from ding_lite.worker.replay_source import ReplaySource

_AVERAGED_UPDATES = 20
_SOURCES: dict[type, Callable[..., BatchSource]] = {
    Rollouts: lambda policy, *_: RolloutSource(policy, policy.players.rows_of),
    Replay: ReplaySource,
    Dataset: dataset_source,
    EnvData: EnvDataSource,
}
"""The batch source for each kind of source in a data plan.
It is made from the policy, that source, a seed and idle envs."""


def batch_source(policy: BasePolicy, seed: int, envs: EnvManager) -> BatchSource:
    return _SOURCES[type(policy.plan.source)](policy, policy.plan.source, seed, envs)


class Learner:
    """Keeps the policy's data, which is its latest rollout or a replay buffer, and makes its updates.

    In a loop of your own, `source` is the manager of the training envs.
    """

    def __init__(
        self, policy: BasePolicy, source: EnvManager | BatchSource, interrupts: Interrupts | None = None
    ) -> None:
        if isinstance(source, EnvManager):
            source = batch_source(policy, int(policy.rng.integers(2**31)), source)
        self.policy = policy
        self.source = source
        self.interrupts = interrupts or Interrupts()
        self.seconds = 0.0
        self.regulariser: ImitationRegulariser | None = None  # after a handover; it gets a turn after each update
        self._recent: deque[Metrics] = deque(maxlen=_AVERAGED_UPDATES)

    def store(self, rollout: Rollout) -> Rollout:
        """Add a new rollout to the data, and return it as it will be learnt from."""
        started, policy = perf_counter(), self.policy
        if policy.plan.ignores_endings:
            rollout = replace(rollout, terminated=np.zeros_like(rollout.terminated))
        with self.interrupts.held:
            factor = policy.correct_past_rewards(rollout)
            if factor != 1:
                self.source.rescale_rewards(factor)
            learnt = policy.observe(policy.transformed(rollout))
            self.source.add(learnt)
            policy.clock.env_step += policy.steps_in(rollout)
        self.seconds += perf_counter() - started
        return learnt

    def learn(self) -> dict[str, float]:
        """Make the updates that the stored data calls for, and return the means of their losses."""
        deque(self.updates(each=False), maxlen=0)
        return self.metrics()

    def updates(self, each: bool = True) -> Generator[Metrics, None, None]:
        """Make the updates that are due, and yield each one's metrics. The guard against NaN is read when they end.

        Without `each`, one native call may make several updates, and only the last of those is yielded.
        """
        clock, started = self.policy.clock, perf_counter()
        batches = iter(self.source.batches())
        try:
            for batch in batches:
                first = clock.train_iter
                most = 1 if each or self.regulariser else (clock.max_train_iter or sys.maxsize) - first
                with self.interrupts.held:
                    for metrics in self.policy.steps(batch, max(most, 1)):
                        self._count(metrics)
                deque(islice(batches, clock.train_iter - first - 1), maxlen=0)
                self.seconds += perf_counter() - started
                yield metrics
                started = perf_counter()
        finally:
            self._check()
        if clock.train_iter:
            clock.collects += 1

    def _count(self, metrics: Metrics) -> None:
        """Note an update that has just been made."""
        if self.regulariser:
            self.regulariser.after_update()
        self.policy.clock.train_iter += 1
        if "priority" in metrics:
            if self.source.wants_errors:
                self._check()
                self.source.report(metrics["priority"])
            del metrics["priority"]
        self._recent.append(metrics)

    def finish(self) -> None:
        """Called when no more updates will come."""

    def state(self) -> Arrays:
        """What resuming needs beside the policy, such as the replay buffer."""
        return self.source.state() | (self.regulariser.state() if self.regulariser else {})

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.source.restore(state)
        if isinstance(self.policy, Policy):
            self.regulariser = ImitationRegulariser.restored(self.policy, state)

    def numbers(self, metrics: Metrics) -> dict[str, float]:
        """The metrics of the update that has just been made, as plain numbers."""
        return self._means([metrics])

    def metrics(self) -> dict[str, float]:
        """Means over the latest updates since the last call."""
        means = self._means(self._recent) if self._recent else {}
        self._recent.clear()
        return means

    def _means(self, updates: Iterable[Metrics]) -> dict[str, float]:
        """The updates' mean metrics, the norm of the latest gradients before clipping, and the learning rate."""
        self._check()
        optimisers = self.policy.optimisers
        named = [
            (name, value() if callable(value) else value) for metrics in updates for name, value in metrics.items()
        ]
        # One call reads them all, since each read waits for a GPU.
        numbers = means_of([*(value for _, value in named), *(optimiser.gradient_norm for optimiser in optimisers)])
        columns: dict[str, list[float]] = {}
        for (name, _), number in zip(named, numbers):
            columns.setdefault(name, []).append(number)
        if optimisers:
            columns.setdefault("grad_norm", [math.hypot(*numbers[len(named) :])])
            columns.setdefault("learning_rate", [float(f"{optimisers[0].learning_rate:.7g}")])
        return {f"train/{name}": fmean(column) for name, column in columns.items()}

    def _check(self) -> None:
        if not all(means_of([optimiser.healthy for optimiser in self.policy.optimisers])):
            for optimiser in self.policy.optimisers:
                optimiser.check()
