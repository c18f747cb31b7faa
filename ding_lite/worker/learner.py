"""Turns rollouts into gradient steps."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from statistics import fmean
from time import perf_counter

import numpy as np

from ding_lite.data.rollout import Rollout
from ding_lite.engine.devices import means_of
from ding_lite.envs.manager.base import EnvManager
from ding_lite.policy.base import BasePolicy, Metrics
from ding_lite.policy.data_plan import Dataset, Replay, Rollouts
from ding_lite.worker.batch_source import BatchSource, RolloutSource
from ding_lite.worker.dataset_source import DatasetSource
from ding_lite.worker.interrupts import Interrupts
from ding_lite.worker.replay_source import ReplaySource

_AVERAGED_UPDATES = 20
_SOURCES: dict[type, Callable[..., BatchSource]] = {
    Rollouts: lambda policy, *_: RolloutSource(policy, policy.players.rows_of),
    Replay: ReplaySource,
    Dataset: DatasetSource,
}
"""By the kind of a data plan's source. Each is called with the policy, that source, a seed and idle envs."""


def batch_source(policy: BasePolicy, seed: int, envs: EnvManager) -> BatchSource:
    return _SOURCES[type(policy.plan.source)](policy, policy.plan.source, seed, envs)


class Learner:
    """Keeps the policy's data: its latest rollout, or a replay buffer. `source` is the manager of the envs."""

    def __init__(
        self, policy: BasePolicy, source: EnvManager | BatchSource, interrupts: Interrupts | None = None
    ) -> None:
        if isinstance(source, EnvManager):
            source = batch_source(policy, int(policy.rng.integers(2**31)), source)
        self.policy, self.source, self.interrupts, self.seconds = policy, source, interrupts or Interrupts(), 0.0
        self._recent: deque[Metrics] = deque(maxlen=_AVERAGED_UPDATES)

    def store(self, rollout: Rollout) -> Rollout:
        """Returns it as it is learnt from."""
        started, policy = perf_counter(), self.policy
        if policy.plan.ignores_endings:
            rollout = replace(rollout, terminated=np.zeros_like(rollout.terminated))
        with self.interrupts.held:
            if (factor := policy.correct_past_rewards(rollout)) != 1:
                self.source.rescale_rewards(factor)
            self.source.add(learnt := policy.observe(policy.rewarded(rollout)))
            policy.clock.env_step += policy.steps_in(rollout)
        self.seconds += perf_counter() - started
        return learnt

    def learn(self) -> dict[str, float]:
        """Make the updates that the stored data calls for, and return the means of their losses."""
        deque(self.updates(), maxlen=0)
        return self.metrics()

    def updates(self) -> Generator[Metrics, None, None]:
        """The same updates, yielding after each. The guard against NaN is read once, when they end or are closed."""
        clock, started = self.policy.clock, perf_counter()
        try:
            for batch in self.source.batches():
                with self.interrupts.held:
                    metrics = self.policy.step(batch)
                    self.source.after_update()
                    clock.train_iter += 1
                    if (errors := metrics.pop("priority", None)) is not None and self.source.wants_errors:
                        self._check()
                        self.source.report(errors)
                self._recent.append(metrics)
                self.seconds += perf_counter() - started
                yield metrics
                started = perf_counter()
        finally:
            self._check()
        clock.collects += clock.train_iter > 0

    def finish(self) -> None:
        """No more updates will come."""

    def numbers(self, metrics: Metrics) -> dict[str, float]:
        """Of the update that has just been made."""
        return self._means([metrics])

    def metrics(self) -> dict[str, float]:
        """Means over the latest updates since the last call."""
        means = self._means(self._recent) if self._recent else {}
        self._recent.clear()
        return means

    def _means(self, updates: Iterable[Metrics]) -> dict[str, float]:
        """With the norm of all the latest gradients before clipping, and the first optimiser's rate."""
        self._check()
        optimisers, columns = self.policy.optimisers, dict[str, list[float]]()
        named = [(name, x() if callable(x) else x) for metrics in updates for name, x in metrics.items()]
        numbers = means_of([*(x for _, x in named), *(optimiser.gradient_norm for optimiser in optimisers)])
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
