"""Batches from recorded data."""

import copy
import json
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from ding_lite.data.replay import Transitions
from ding_lite.data.rollout import Rollout, take
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.base import EnvManager
from ding_lite.policy.data_plan import Dataset
from ding_lite.policy.env_policy import Policy
from ding_lite.rl_utils.returns import nstep_return
from ding_lite.worker.batch_source import BatchSource, batches_per_read
from ding_lite.worker.recorded import RecordedData, read_for_an_env

_BATCHES_IN_A_ROUND = 50  # between two looks at whether an evaluation or a checkpoint is due


class DatasetSource(BatchSource):
    """Draws batches from a dataset, uniformly and with replacement, in rounds of a fixed number of batches."""

    def __init__(self, policy: Policy, data: RecordedData, seed: int) -> None:
        self._policy, self._rng = policy, np.random.default_rng(seed)
        self._data = data
        self.recorded: Rollout = self._data.rollout
        self.samples, self._round_start = len(self.recorded), policy.clock.train_iter

    @property
    def ended_a_round(self) -> bool:
        return self._catch_up() == 0

    def batches(self) -> Iterator[Any]:
        """The round's remaining batches. All are drawn from the round's start, so a resumed run gets the same."""
        data, plan, done = self.recorded, self._policy.plan, self._catch_up()
        rng = copy.deepcopy(self._rng)
        for rows in self._draw_a_round(rng):
            count = len(rows) // plan.batch_size
            if done < count:
                columns = data.reward, data.terminated, data.successor
                reward, discount, last = nstep_return(rows, *columns, plan.gamma, plan.nstep, data.duration)
                read = Transitions(
                    take(data.obs, rows), take(data.action, rows), reward, discount, take(data.next_obs, last)
                )
                yield from islice(self._policy.prepare.transitions(read, count), max(done, 0), None)
            done -= count
        self._rng, self._round_start = rng, self._round_start + _BATCHES_IN_A_ROUND

    def state(self) -> Arrays:
        rng = np.array(json.dumps(self._rng.bit_generator.state))
        return {"rng": rng, "round_start": np.array(self._round_start)} | self._data.state()

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._data.check_unchanged(state)
        self._rng.bit_generator.state = json.loads(str(state["rng"]))
        self._round_start = min(int(state["round_start"]), self._round_start)

    def _draw_a_round(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        left = _BATCHES_IN_A_ROUND
        while count := min(left, batches_per_read(self._policy)):
            yield rng.integers(self.samples, size=count * self._policy.plan.batch_size)
            left -= count

    def _catch_up(self) -> int:
        """Advance the generator past the rounds already learnt. Returns how many of this round's batches are done."""
        clock = self._policy.clock
        while clock.train_iter - self._round_start >= _BATCHES_IN_A_ROUND:
            deque(self._draw_a_round(self._rng), maxlen=0)
            self._round_start += _BATCHES_IN_A_ROUND
        clock.collects = max(clock.collects, clock.train_iter // _BATCHES_IN_A_ROUND)
        return clock.train_iter - self._round_start


def dataset_source(policy: Policy, dataset: Dataset, seed: int, envs: EnvManager) -> DatasetSource:
    return DatasetSource(policy, read_for_an_env(policy, dataset, envs.description), seed)
