"""Batches from recorded data."""

import copy
import json
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ding_lite.data.dataset import as_rollout, column_shapes
from ding_lite.data.dataset_files import read_dataset
from ding_lite.data.replay import Transitions
from ding_lite.data.rollout import Rollout, take
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.base import EnvManager
from ding_lite.policy.data_plan import Dataset
from ding_lite.policy.env_policy import Policy
from ding_lite.rl_utils.returns import nstep_return
from ding_lite.utils.errors import CheckpointError, ConfigError
from ding_lite.utils.notices import inform, notify
from ding_lite.worker.batch_source import BatchSource, batches_per_read

_LEAST_LINKED = 0.9  # of the rows, for returns to be summed along them
_BATCHES_IN_A_ROUND = 50  # between two looks at whether an evaluation or a checkpoint is due


class DatasetSource(BatchSource):
    """Samples uniformly, with replacement. A new run's normalisers are fitted to the whole of the data."""

    def __init__(self, policy: Policy, dataset: Dataset, seed: int, envs: EnvManager) -> None:
        self._policy, self._rng = policy, np.random.default_rng(seed)
        self._source = dataset.source if isinstance(dataset.source, str) else "The DataFrame"
        self._data = self.recorded = data = self._read(dataset)
        self.samples, self._checksum, self._round_start = len(data), 0, policy.clock.train_iter
        for array in data.columns().values():
            self._checksum = zlib.crc32(np.ascontiguousarray(array).data, self._checksum)
        if not policy.clock.train_iter:
            self._fit_normalisers()
        inform(f"{self._source}: {len(data):,} transitions, with a mean reward of {data.reward.mean():.4g}.")

    @property
    def ended_a_round(self) -> bool:
        return self._catch_up() == 0

    def batches(self) -> Iterator[Any]:
        """The rest of the round. Its rows follow from `_rng` as it was at the round's start, wherever a run stops."""
        data, plan, done = self._data, self._policy.plan, self._catch_up()
        rng = copy.deepcopy(self._rng)
        for rows in self._draw_a_round(rng):
            count = len(rows) // plan.batch_size
            if done < count:
                columns = data.reward, data.terminated, data.successor
                reward, discount, last = nstep_return(rows, *columns, plan.gamma, plan.nstep)
                read = Transitions(
                    take(data.obs, rows), take(data.action, rows), reward, discount, take(data.next_obs, last)
                )
                yield from islice(self._policy.prepare.transitions(read, count), max(done, 0), None)
            done -= count
        self._rng, self._round_start = rng, self._round_start + _BATCHES_IN_A_ROUND

    def state(self) -> Arrays:
        rng = np.array(json.dumps(self._rng.bit_generator.state))
        return {"rng": rng, "round_start": np.array(self._round_start), "checksum": np.array(self._checksum)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if state["checksum"] != self._checksum:
            raise CheckpointError(
                f"{self._source} has changed since this run started. Start a new run from its weights with --load-path."
            )
        self._rng.bit_generator.state = json.loads(str(state["rng"]))
        self._round_start = min(int(state.get("round_start", self._round_start)), self._round_start)

    def _draw_a_round(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        left = _BATCHES_IN_A_ROUND
        while count := min(left, batches_per_read(self._policy)):
            yield rng.integers(len(self._data), size=count * self._policy.plan.batch_size)
            left -= count

    def _catch_up(self) -> int:
        """Pass over the rounds that the weights have been through. Returns the batches done of the present one."""
        clock = self._policy.clock
        while clock.train_iter - self._round_start >= _BATCHES_IN_A_ROUND:
            deque(self._draw_a_round(self._rng), maxlen=0)
            self._round_start += _BATCHES_IN_A_ROUND
        clock.collects = max(clock.collects, clock.train_iter // _BATCHES_IN_A_ROUND)
        return clock.train_iter - self._round_start

    def _fit_normalisers(self) -> None:
        policy, data = self._policy, self._data
        if (data.done | (data.successor >= 0)).mean() >= _LEAST_LINKED:
            policy.observe(data)
            return
        policy.inputs.observe(data.obs)
        if policy.reward_scale:
            policy.reward_scale.observe_unordered(data)
        if policy.plan.nstep > 1:
            notify(f"Most rows of {self._source} do not continue the one before, so policy.nstep has little effect.")

    def _read(self, dataset: Dataset) -> Rollout:
        policy, outputs = self._policy, self._policy.outputs
        try:
            columns = read_dataset(dataset.source, dataset.columns, column_shapes(policy.spec))
            data, whole = as_rollout(columns, policy.spec, dataset.needs_rewards, policy.plan.ignores_endings)
            action = outputs.encode(data.action)
            if outputs.masked and (illegal := outputs.is_masked_out(action["choice"], data.obs)).any():
                raise ContractViolation(f"the action in row {illegal.argmax():,} is one that obs/action_mask forbids.")
        except ContractViolation as violation:
            raise ConfigError(f"{self._source} cannot be learnt from: {violation}") from None
        data = replace(data, action=action)
        return data if whole.all() else data.select(np.flatnonzero(whole))
