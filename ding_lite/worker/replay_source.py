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
from ding_lite.policy.data_plan import Replay
from ding_lite.policy.distillation import ImitationRegulariser
from ding_lite.policy.env_policy import Policy
from ding_lite.rl_utils.losses import presence_weights
from ding_lite.utils.errors import ConfigError
from ding_lite.worker.batch_source import BatchSource, batches_per_read
from ding_lite.worker.recorded import RecordedData

_Drawn = tuple[np.ndarray, np.ndarray | None, np.ndarray | None]
"""Slots, their importance weights, and their weights in a mean over the demonstrations."""


class ReplaySource(BatchSource):
    """`replay.updates` batches for every collection's worth of steps, however the collections are rounded.

    `envs` are idle envs, which tell of frame stacks and time limits, and score relabelled goals.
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
        self._demos = demos = RecordedData(policy, plan.dataset, envs.description) if plan.dataset else None
        self.recorded = kept = _with_blank_notes(demos.rollout, row.action) if demos else None
        self.buffer = ReplayBuffer(replay.size, row.obs, row.action, frame_stack, row.reward.shape[1:], steps, kept)
        self._demos_per_batch = replay.demonstrations.per_batch if replay.demonstrations else 0
        self._demo_slots, self._own_per_batch = self.buffer.kept, plan.batch_size - self._demos_per_batch
        self.wants_errors, self._sequences, self._priorities = bool(replay.priorities), None, None
        if replay.sequences:
            self._sequences = SequenceIndex(self.buffer, steps - replay.burn_in, replay.burn_in)
            if demos:  # cut in the same places in a resumed run
                self._demo_slots = self._sequences.add(self.buffer.kept, np.random.default_rng(0))
        if replay.priorities or replay.sequences:  # sequences are always drawn through these, so that only heads are
            self._priorities = Priorities(self.buffer.capacity, replay.priorities.alpha if replay.priorities else 0.0)
        self._hindsight = Hindsight(envs, her.ratio, her.horizon) if her else None
        self.reminders: ImitationRegulariser | None = None  # of the policy that the run was started from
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

    def rescale_rewards(self, factor: float) -> None:
        self.buffer.reward[: self.buffer.used] *= factor

    def make_due(self, updates: int) -> None:
        """So many batches come next, whatever has been added."""
        self._credit = updates * self._round.steps

    def batches(self) -> Iterator[Any]:
        policy, plan = self._policy, self._policy.plan
        updates, self._credit = divmod(self._credit, self._round.steps)
        while updates and len(self.buffer) >= plan.batch_size and not (self._priorities and self._priorities.is_empty):
            count = min(updates, self._read_ahead if policy.shard.size == 1 else 1)
            updates -= count
            slots, *weights = self._with_demonstrations(self._draw(count * self._own_per_batch), count)
            weight, demo = (column if column is None else policy.shard.part(column) for column in weights)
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
        """Each batch ends with its demonstrations. They are drawn evenly, and weigh as much as its other samples."""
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

    def after_update(self) -> None:
        if self.reminders:
            self.reminders.after_update()

    def report(self, errors: Tensor) -> None:
        assert self._priorities
        each = errors.abs().reshape(self._policy.plan.batch_size // self._policy.shard.size, -1).mean(1)
        self._priorities.update(self._slots, self._policy.shard.whole(each).cpu().numpy()[: self._own_per_batch])

    def state(self) -> Arrays:
        state = {"rng": np.array(json.dumps(self._rng.bit_generator.state)), "credit": np.array(self._credit)}
        used = self.buffer.used
        state |= {"uses": self._uses[:used]} if self._replay.max_use else {}
        state |= {"place": self._sequences.place[:used]} if self._sequences else {}
        state |= self._demos.state() if self._demos else {}
        state |= self.reminders.state() if self.reminders else {}
        return state | self.buffer.state() | (self._priorities.state(used) if self._priorities else {})

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if self._demos:
            self._demos.check_unchanged(state)
        self._rng.bit_generator.state, self._credit = json.loads(str(state["rng"])), int(state["credit"])
        self.buffer.restore(state)
        self.reminders = ImitationRegulariser.restored(self._policy, state)
        if self._replay.max_use:
            self._uses[: len(state["uses"])] = state["uses"]
        if self._priorities and "priority" in state:
            self._priorities.restore(state)
        if self._sequences and "place" in state:
            self._sequences.place[: self.buffer.used] = state["place"]
        elif self._sequences and self._priorities:  # in format 1 every step began a sequence
            steps = np.flatnonzero(self.buffer.starts)
            self._priorities.admit(steps, self._sequences.add(steps, self._rng))


def _with_blank_notes(recorded: Rollout, example: Arrays) -> Rollout:
    """Zeros stand for what a policy stores beside its actions, such as its recurrent state."""
    notes = {key: np.zeros((len(recorded), *array.shape[1:]), array.dtype) for key, array in example.items()}
    return replace(recorded, action=notes | recorded.action)
