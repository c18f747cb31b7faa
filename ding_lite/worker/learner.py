"""Turns rollouts into gradient steps."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter

import numpy as np
from torch import Tensor

from ding_lite.data.rollout import Rollout
from ding_lite.envs.manager.base import EnvManager
from ding_lite.model.custom import training_mode
from ding_lite.policy.base import Metrics, Policy
from ding_lite.worker.batch_sources import BatchSource, ReplaySource, RolloutSource
from ding_lite.worker.dataset_source import DatasetSource
from ding_lite.worker.interrupts import Interrupts

_AVERAGED_UPDATES = 20


def feed_for(policy: Policy, seed: int, envs: EnvManager) -> BatchSource:
    if policy.cfg.offline:
        return DatasetSource(policy, seed)
    return ReplaySource(policy, seed, envs) if policy.off_policy else RolloutSource(policy)


class Learner:
    """Keeps the policy's data: its latest rollout, or a replay buffer. `source` is the manager of the envs."""

    def __init__(self, policy: Policy, source: EnvManager | BatchSource, interrupts: Interrupts | None = None) -> None:
        self._policy, self._interrupts = policy, interrupts or Interrupts()
        if isinstance(source, EnvManager):
            source = feed_for(policy, int(policy.rng.integers(2**31)), source)
        self.feed = source
        self._recent: deque[Metrics] = deque(maxlen=_AVERAGED_UPDATES)
        self.seconds = 0.0

    def store(self, rollout: Rollout) -> None:
        started, clock = perf_counter(), self._policy.clock
        if self._policy.cfg.learn.ignore_done:
            rollout = replace(rollout, terminated=np.zeros_like(rollout.terminated))
        with self._interrupts.held:
            self._policy.observe(rollout)
            self.feed.add(rollout)
            clock.env_step += self._policy.steps_in(rollout)
        self.seconds += perf_counter() - started

    def learn(self) -> dict[str, float]:
        """Make the updates that the stored data calls for, and return the means of their losses."""
        for _ in self.updates():
            pass
        return self.metrics()

    def updates(self) -> Iterator[Metrics]:
        """The same updates, yielding after each."""
        policy, clock, held, started = self._policy, self._policy.clock, self._interrupts.held, perf_counter()
        for batch in self.feed.batches():
            policy.threads.adapt()
            with held:
                metrics = self._update(batch) if policy.has_custom_model else policy.update(batch)
                clock.train_iter += 1
                if "priority" in metrics:
                    self.feed.report(metrics.pop("priority"))
            self._recent.append(metrics)
            self.seconds += perf_counter() - started
            yield metrics
            started = perf_counter()
        clock.collects += clock.train_iter > 0

    def finish(self) -> None:
        """No more updates will come."""

    def metrics(self) -> dict[str, float]:
        """Means over the latest updates since the last call."""
        updates = [as_numbers(metrics) for metrics in self._recent]
        self._recent.clear()
        names = dict.fromkeys(name for update in updates for name in update)
        return {name: float(np.mean([update[name] for update in updates if name in update])) for name in names}

    def _update(self, batch: object) -> Metrics:
        with training_mode(self._policy):
            return self._policy.update(batch)


def as_numbers(metrics: Metrics) -> dict[str, float]:
    values = {f"train/{name}": value() if callable(value) else value for name, value in metrics.items()}
    return {name: value.mean().item() if isinstance(value, Tensor) else float(value) for name, value in values.items()}
