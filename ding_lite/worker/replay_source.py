"""Batches from a replay buffer."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ding_lite.data.hindsight import Hindsight
from ding_lite.data.priorities import Priorities
from ding_lite.data.replay import ReplayBuffer
from ding_lite.data.rollout import Rollout
from ding_lite.data.sequences import SequenceIndex
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.base import EnvManager
from ding_lite.policy.actor import Actor
from ding_lite.policy.batches import Batch
from ding_lite.policy.data_plan import Replay
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.errors import ConfigError
from ding_lite.worker.batch_source import BatchSource, batches_per_read


class ReplaySource(BatchSource):
    """`replay.updates` batches for every collection's worth of steps, however the collections are rounded.

    `envs` are idle envs, which tell of frame stacks and score relabelled goals.
    """

    def __init__(self, policy: Policy, replay: Replay, seed: int, envs: EnvManager) -> None:
        plan, frame_stack, her = policy.plan, envs.description.frame_stack, replay.hindsight
        assert plan.collection
        self._policy, self._replay, self._rng, self._round = (
            policy,
            replay,
            np.random.default_rng(seed),
            plan.collection,
        )
        if replay.size < (least := (frame_stack + 1) * plan.batch_size):
            raise ConfigError(
                f"policy.other.replay_buffer.replay_buffer_size is {replay.size}, but with batches of "
                f"{plan.batch_size} it must be at least {least}."
            )
        row, steps = Actor(policy).example_rollout(), plan.collection.sample_steps
        self.buffer = ReplayBuffer(replay.size, row.obs, row.action, frame_stack, row.reward.shape[1:], steps)
        self.wants_errors, self._sequences, self._priorities = bool(replay.priorities), None, None
        if replay.sequences:
            self._sequences = SequenceIndex(self.buffer, steps - replay.burn_in, replay.burn_in)
        if replay.priorities or replay.sequences:  # sequences are always drawn through these, so that only heads are
            self._priorities = Priorities(self.buffer.capacity, replay.priorities.alpha if replay.priorities else 0.0)
        self._hindsight = Hindsight(envs, her.ratio, her.horizon) if her else None
        self._credit = 0  # env steps not yet learnt from, times `replay.updates`
        self._uses = np.zeros(self.buffer.capacity * bool(replay.max_use), np.int32)
        self._read_ahead = 1 if self._priorities or replay.max_use else batches_per_read(policy)

    def add(self, rollout: Rollout) -> None:
        for piece in rollout.pieces(self.buffer.most_at_once):
            lost, added = self.buffer.add(piece)
            if self._priorities:
                self._priorities.admit(lost, self._sequences.add(added, self._rng) if self._sequences else added)
            if self._replay.max_use:
                self._uses[added] = 0
        if self._policy.clock.env_step >= self._round.warm_up:
            self._credit += len(rollout) * self._replay.updates

    def batches(self) -> Iterator[Any]:
        policy, plan = self._policy, self._policy.plan
        updates, self._credit = divmod(self._credit, self._round.steps)
        while updates and len(self.buffer) >= plan.batch_size and not (self._priorities and self._priorities.is_empty):
            count = min(updates, self._read_ahead if policy.shard.size == 1 else 1)
            updates -= count
            weight = self._draw(count * plan.batch_size)
            if self._sequences:
                read = self._sequences.read(policy.shard.part(self._slots))
                yield policy.prepare.sequences(read, plan.gamma, plan.nstep, weight)
            else:
                yield from self._transitions(count, weight)
            if self._replay.max_use:
                self._count_uses()

    def _count_uses(self) -> None:
        np.add.at(self._uses, self._slots, 1)
        worn = np.unique(self._slots[self._uses[self._slots] >= self._replay.max_use])
        if self._sequences and len(worn):
            steps = self._sequences.steps(worn)
            worn = steps[steps >= 0]
        self.buffer.retire(worn)
        if self._priorities:
            self._priorities.retire(worn)

    def _draw(self, count: int) -> np.ndarray | None:
        """Choose the slots, and return their importance weights if there are any."""
        if not self._priorities:
            self._slots = self.buffer.draw(self._rng, count)
            return None
        policy, options, beta = self._policy, self._replay.priorities, 0.0
        if options and options.beta is not None:
            beta = options.beta + (1 - options.beta) * min(1.0, policy.clock.train_iter / options.anneal_step)
        self._slots, weights = self._priorities.draw(self._rng, count, beta)
        return policy.shard.part(weights) if beta else None

    def _transitions(self, count: int, weight: np.ndarray | None) -> Iterator[Batch]:
        plan, shard = self._policy.plan, self._policy.shard
        read = self.buffer.read(self._slots, plan.gamma, plan.nstep)
        if self._hindsight:
            self._hindsight.relabel(read, self.buffer, self._slots, plan.gamma, self._rng)
        if shard.size > 1:
            read = read.select(shard.part(np.arange(len(self._slots))))
        return self._policy.prepare.transitions(read, count, weight)

    def report(self, errors: Tensor) -> None:
        assert self._priorities
        each = errors.abs().reshape(len(self._slots) // self._policy.shard.size, -1).mean(1)
        self._priorities.update(self._slots, self._policy.shard.whole(each).cpu().numpy())

    def state(self) -> Arrays:
        state = {"rng": np.array(json.dumps(self._rng.bit_generator.state)), "credit": np.array(self._credit)}
        used = self.buffer.used
        state |= {"uses": self._uses[:used]} if self._replay.max_use else {}
        state |= {"place": self._sequences.place[:used]} if self._sequences else {}
        return state | self.buffer.state() | (self._priorities.state(used) if self._priorities else {})

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._rng.bit_generator.state, self._credit = json.loads(str(state["rng"])), int(state["credit"])
        self.buffer.restore(state)
        if self._replay.max_use:
            self._uses[: len(state["uses"])] = state["uses"]
        if self._priorities and "priority" in state:
            self._priorities.restore(state)
        if self._sequences and "place" in state:
            self._sequences.place[: self.buffer.used] = state["place"]
        elif self._sequences and self._priorities:  # in format 1 every step began a sequence
            steps = np.flatnonzero(self.buffer.starts)
            self._priorities.admit(steps, self._sequences.add(steps, self._rng))
