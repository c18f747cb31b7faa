"""Batches from a replay buffer, with any demonstrations mixed in."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from ding_lite.data.hindsight import Hindsight
from ding_lite.data.priorities import Priorities
from ding_lite.data.replay import ReplayBuffer, Transitions
from ding_lite.data.rollout import Rollout
from ding_lite.data.sequences import SequenceIndex
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.base import EnvManager
from ding_lite.policy.actor import Actor
from ding_lite.policy.constraints import lagrangian_of
from ding_lite.policy.data_plan import Replay
from ding_lite.policy.env_policy import Policy
from ding_lite.rl_utils.losses import presence_weights
from ding_lite.utils.errors import ConfigError
from ding_lite.worker.batch_source import BatchSource, batches_per_read
from ding_lite.worker.recorded import read_for_an_env

_Drawn = tuple[np.ndarray, np.ndarray | None, np.ndarray | None]
"""Slots, their importance weights, and their weights in a mean over the demonstrations."""


class ReplaySource(BatchSource):
    """Keeps a replay buffer, and draws batches from it.

    `replay.updates` batches for every collection's worth of steps, however the collections are rounded.

    `envs` are idle envs, which tell of frame stacks and time limits, and score relabelled goals.
    """

    def __init__(self, policy: Policy, replay: Replay, seed: int, envs: EnvManager) -> None:
        plan, frame_stack = policy.plan, envs.description.frame_stack
        assert plan.collection
        self._policy = policy
        self._replay = replay
        self._round = plan.collection
        self._rng = np.random.default_rng(seed)
        least = (frame_stack + 1) * plan.batch_size
        if replay.size < least:
            raise ConfigError(
                f"policy.other.replay_buffer.replay_buffer_size is {replay.size}, but with batches of "
                f"{plan.batch_size} it must be at least {least}."
            )
        row, sample_steps = Actor(policy).example_rollout(), plan.collection.sample_steps
        self._demos = read_for_an_env(policy, plan.dataset, envs.description) if plan.dataset else None
        self.recorded = _with_blank_notes(self._demos.rollout, row.action) if self._demos else None
        self.buffer = ReplayBuffer(
            replay.size, row.obs, row.action, frame_stack, row.reward.shape[1:], sample_steps, self.recorded
        )
        self._demos_per_batch = replay.demonstrations.per_batch if replay.demonstrations else 0
        self._collected_per_batch = plan.batch_size - self._demos_per_batch
        self._demo_slots = self.buffer.kept
        self._sequences: SequenceIndex | None = None
        if replay.sequences:
            self._sequences = SequenceIndex(self.buffer, plan.sequence_steps, replay.burn_in)
            if self._demos:  # cut in the same places in a resumed run
                self._demo_slots = self._sequences.add(self.buffer.kept, np.random.default_rng(0))
        self.wants_errors = replay.priorities is not None
        self._priorities: Priorities | None = None
        if replay.priorities or replay.sequences:  # of a sequence, only the first step has a priority
            self._priorities = Priorities(self.buffer.capacity, replay.priorities.alpha if replay.priorities else 0.0)
        self._hindsight = (
            Hindsight(envs, replay.hindsight.ratio, replay.hindsight.horizon) if replay.hindsight else None
        )
        self._credit = 0  # env steps not yet learnt from, times `replay.updates`
        self._uses = np.zeros(self.buffer.capacity if replay.max_use else 0, np.int32)
        self._read_ahead = 1 if self._priorities or replay.max_use else batches_per_read(policy)

    def add(self, rollout: Rollout) -> None:
        if self._demos and rollout.duration is not None and self._demos.rollout.duration is None:
            raise ConfigError(
                f"The env's steps differ in length, but {self._demos.name} does not say how long its steps lasted. "
                "Give it an array or a column step_duration, in the env's unit."
            )
        if lagrangian := lagrangian_of(self._policy):
            self.buffer.reprice(lagrangian.prices)
        for piece in rollout.pieces(self.buffer.most_at_once):
            lost, added = self.buffer.add(piece)
            if self._priorities:
                self._priorities.admit(lost, self._sequences.add(added, self._rng) if self._sequences else added)
            if self._replay.max_use:
                self._uses[added] = 0
        if self._policy.clock.env_step >= self._round.warm_up:
            self._credit += len(rollout) * self._replay.updates

    def rescale_rewards(self, factor: float) -> None:
        self.buffer.reward[: self.buffer.used] *= factor

    def make_due(self, updates: int) -> None:
        """Make the next call of `batches` give this many, whatever has been added."""
        self._credit = updates * self._round.steps

    def batches(self) -> Iterator[Any]:
        policy, plan = self._policy, self._policy.plan
        updates, self._credit = divmod(self._credit, self._round.steps)
        while updates and len(self.buffer) >= plan.batch_size and not (self._priorities and self._priorities.is_empty):
            count = min(updates, self._read_ahead if policy.shard.size == 1 else 1)
            updates -= count
            slots, weight, demo = self._with_demonstrations(self._draw(count * self._collected_per_batch), count)
            weight = None if weight is None else policy.shard.part(weight)
            demo = None if demo is None else policy.shard.part(demo)
            if self._sequences:
                read = self._sequences.read(policy.shard.part(slots))
                yield policy.prepare.sequences(read, plan.gamma, plan.nstep, weight, demo)
            else:
                yield from policy.prepare.transitions(self._read(slots), count, weight, demo)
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
        return weights if beta else None

    def _with_demonstrations(self, weight: np.ndarray | None, count: int) -> _Drawn:
        """Add demonstrations to the drawn slots of `count` batches.

        Each batch ends with its demonstrations. They are drawn evenly, and weigh as much as its other samples.
        """
        if not self._demos:
            return self._slots, weight, None
        drawn = self._rng.choice(self._demo_slots, (count, self._demos_per_batch))
        slots = np.hstack([self._slots.reshape(count, -1), drawn])
        is_demo = slots >= self.buffer.capacity
        weight = None if weight is None else np.append(weight, np.full(drawn.size, weight.mean()))
        return slots.ravel(), weight, presence_weights(is_demo).ravel()

    def _read(self, slots: np.ndarray) -> Transitions:
        plan, shard = self._policy.plan, self._policy.shard
        read = self.buffer.read(slots, plan.gamma, plan.nstep)
        if self._hindsight:
            self._hindsight.relabel(read, self.buffer, slots, plan.gamma, self._rng)
        return read.select(shard.part(np.arange(len(slots)))) if shard.size > 1 else read

    def report(self, errors: Tensor) -> None:
        assert self._priorities
        each = errors.abs().reshape(self._policy.plan.batch_size // self._policy.shard.size, -1).mean(1)
        self._priorities.update(self._slots, self._policy.shard.whole(each).cpu().numpy()[: self._collected_per_batch])

    def state(self) -> Arrays:
        state = {"rng": np.array(json.dumps(self._rng.bit_generator.state)), "credit": np.array(self._credit)}
        used = self.buffer.used
        if self._replay.max_use:
            state["uses"] = self._uses[:used]
        if self._sequences:
            state["place"] = self._sequences.place[:used]
        if self._demos:
            state |= self._demos.state()
        if self._priorities:
            state |= self._priorities.state(used)
        return state | self.buffer.state()

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if self._demos:
            self._demos.check_unchanged(state)
        self._rng.bit_generator.state, self._credit = json.loads(str(state["rng"])), int(state["credit"])
        self.buffer.restore(state)
        if self._replay.max_use:
            self._uses[: len(state["uses"])] = state["uses"]
        if self._priorities:
            self._priorities.restore(state)
        if self._sequences:
            self._sequences.place[: self.buffer.used] = state["place"]


def _with_blank_notes(recorded: Rollout, example: Arrays) -> Rollout:
    """The recorded data, with zeros for what the policy stores beside its actions, such as its recurrent state."""
    notes = {key: np.zeros((len(recorded), *array.shape[1:]), array.dtype) for key, array in example.items()}
    return replace(recorded, action=notes | recorded.action)
