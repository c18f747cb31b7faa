"""Where a learner's batches come from: the latest rollout, or a replay buffer."""

import json
from collections.abc import Iterator, Mapping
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
from ding_lite.model.inputs import Tensors
from ding_lite.policy.base import Batch, Policy
from ding_lite.rl_utils.losses import presence_weights
from ding_lite.utils.errors import ConfigError

_READ_AHEAD_BYTES = 1 << 20


class BatchSource:
    """The defaults are for one that keeps nothing."""

    warm_up = 0
    samples = 0  # in one pass over recorded data

    @property
    def ended_a_round(self) -> bool:
        """Whether a resumed run is known to stand between two calls of `batches`."""
        return False

    def add(self, rollout: Rollout) -> None:
        raise NotImplementedError

    def batches(self) -> Iterator[Any]:
        """Those that are due now."""
        raise NotImplementedError

    def report(self, errors: Tensor) -> None:
        """Each sample's error in the batch just given."""

    def state(self) -> Arrays:
        return {}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        pass


class RolloutSource(BatchSource):
    """On-policy: each rollout is learnt from once, in the policy's own minibatches."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._waiting: list[Rollout] = []

    def add(self, rollout: Rollout) -> None:
        if rollout := self._policy.team.members_of(rollout) if self._policy.team else rollout:
            self._waiting.append(rollout)

    def batches(self) -> Iterator[Any]:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return iter(())
        return self._policy.minibatches(Rollout.joined(waiting) if len(waiting) > 1 else waiting[0])


class ReplaySource(BatchSource):
    """Off-policy: `update_per_collect` batches for every `n_sample` samples, however the collections are rounded.

    `envs` are idle envs, which tell of frame stacks and judge relabelled goals.
    """

    def __init__(self, policy: Policy, seed: int, envs: EnvManager) -> None:
        cfg = policy.cfg
        self._policy, self._rng, self._settings = policy, np.random.default_rng(seed), cfg.other.replay_buffer
        self.warm_up = getattr(cfg, "random_collect_size", 0)
        frame_stack, size = envs.description.frame_stack, self._settings.replay_buffer_size
        if size < (least := (frame_stack + 1) * cfg.learn.batch_size):
            raise ConfigError(
                f"policy.other.replay_buffer.replay_buffer_size is {size}, but with batches of "
                f"{cfg.learn.batch_size} it must be at least {least}."
            )
        example = policy.example_rollout()
        self.buffer = ReplayBuffer(
            size, example.obs, example.action, frame_stack, policy.reward_shape, cfg.sample_steps
        )
        prioritised, her = getattr(cfg, "priority", False), getattr(self._settings, "her", None)
        self._prioritised, self._sequences, self._priorities = prioritised, None, None
        if policy.learns_sequences:
            burn_in = getattr(cfg, "burnin_step", 0)
            self._sequences = SequenceIndex(self.buffer, cfg.sample_steps - burn_in, burn_in)
        if prioritised or self._sequences:  # sequences are always drawn through these, so that only heads are
            self._priorities = Priorities(self.buffer.capacity, self._settings.alpha if prioritised else 0.0)
        self._hindsight = Hindsight(envs, her.ratio, her.horizon) if her else None
        self._credit = 0  # env steps not yet learnt from, times update_per_collect
        self._uses = np.zeros(self.buffer.capacity * bool(self._settings.max_use), np.int32)
        one_by_one = prioritised or policy.learns_sequences or self._settings.max_use
        self._read_ahead = 1 if one_by_one else batches_per_read(policy)

    def add(self, rollout: Rollout) -> None:
        for piece in rollout.pieces(self.buffer.most_at_once):
            lost, added = self.buffer.add(piece)
            if self._priorities:
                self._priorities.admit(lost, self._sequences.add(added, self._rng) if self._sequences else added)
            if self._settings.max_use:
                self._uses[added] = 0
        if self._policy.clock.env_step >= self.warm_up:
            self._credit += len(rollout) * self._policy.cfg.learn.update_per_collect

    def batches(self) -> Iterator[Any]:
        policy, cfg = self._policy, self._policy.cfg
        updates, self._credit = divmod(self._credit, cfg.collect.n_sample * cfg.sample_steps)
        while (
            updates
            and len(self.buffer) >= cfg.learn.batch_size
            and not (self._priorities and self._priorities.is_empty)
        ):
            count = min(updates, self._read_ahead if policy.shard.size == 1 else 1)
            updates -= count
            weight = self._draw(count * cfg.learn.batch_size)
            if self._sequences:
                yield self._sequences.read(policy.shard.part(self._slots)), weight
            else:
                yield from self._transitions(count, weight)
            if self._settings.max_use:
                self._count_uses()

    def _count_uses(self) -> None:
        np.add.at(self._uses, self._slots, 1)
        worn = np.unique(self._slots[self._uses[self._slots] >= self._settings.max_use])
        if self._sequences and len(worn):
            steps = self._sequences.steps(worn)
            worn = steps[steps >= 0]
        self.buffer.retire(worn)
        if self._priorities:
            self._priorities.retire(worn)

    def _draw(self, count: int) -> Tensor | None:
        """Choose the slots, and return their importance weights if there are any."""
        if not self._priorities:
            self._slots = self.buffer.draw(self._rng, count)
            return None
        policy, settings = self._policy, self._settings
        if not self._prioritised:
            self._slots = self._priorities.draw(self._rng, count, 0.0)[0]
            return None
        beta = settings.beta + (1 - settings.beta) * min(1.0, policy.clock.train_iter / settings.anneal_step)
        self._slots, weights = self._priorities.draw(self._rng, count, beta)
        return policy.tensor(policy.shard.part(weights)) if policy.cfg.priority_IS_weight else None

    def _transitions(self, count: int, weight: Tensor | None) -> Iterator[Batch]:
        cfg = self._policy.cfg
        read = self.buffer.read(self._slots, cfg.gamma, cfg.nstep)
        if self._hindsight:
            self._hindsight.relabel(read, self.buffer, self._slots, cfg.gamma, self._rng)
        if (shard := self._policy.shard).size > 1:
            read = read.select(shard.part(np.arange(len(self._slots))))
        return as_batches(self._policy, read, count, weight)

    def report(self, errors: Tensor) -> None:
        if self._priorities and self._prioritised:
            shard = self._policy.shard
            each = errors.abs().reshape(len(self._slots) // shard.size, -1).mean(1)
            self._priorities.update(self._slots, shard.whole(each).cpu().numpy())

    def state(self) -> Arrays:
        own = {"rng": np.array(json.dumps(self._rng.bit_generator.state)), "credit": np.array(self._credit)}
        used = self.buffer.used
        own |= {"uses": self._uses[:used]} if self._settings.max_use else {}
        own |= {"place": self._sequences.place[:used]} if self._sequences else {}
        return own | self.buffer.state() | (self._priorities.state(used) if self._priorities else {})

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._rng.bit_generator.state, self._credit = json.loads(str(state["rng"])), int(state["credit"])
        self.buffer.restore(state)
        if self._settings.max_use:
            self._uses[: len(state["uses"])] = state["uses"]
        if self._priorities and "priority" in state:
            self._priorities.restore(state)
        if self._sequences and "place" in state:
            self._sequences.place[: self.buffer.used] = state["place"]
        elif self._sequences and self._priorities:  # in format 1 every step began a sequence
            steps = np.flatnonzero(self.buffer.starts)
            self._priorities.admit(steps, self._sequences.add(steps, self._rng))


def batches_per_read(policy: Policy) -> int:
    """Reading and preparing several small batches together costs little more than one."""
    row_bytes = max(sum(array.nbytes for array in policy.spec.obs.zeros(1).values()), policy.inputs.row_bytes // 16)
    return max(1, _READ_AHEAD_BYTES // (policy.cfg.learn.batch_size * policy.agents * row_bytes))


def as_batches(policy: Policy, read: Transitions, count: int, weight: Tensor | None = None) -> Iterator[Batch]:
    read = policy.team.members_of_sample(read) if policy.team else read
    obs, action, next_obs = policy.prepared(read.obs), policy.tensors(read.action), policy.prepared(read.next_obs)
    reward, discount = policy.tensor(policy.scaled(read.reward)), policy.tensor(read.discount)
    present = later = None
    if policy.team and (now := policy.team.present(read.obs)) is not None:
        present = policy.tensor(presence_weights(now.reshape(count, -1)).ravel())
        later = policy.tensor(np.asarray(policy.team.present(read.next_obs), np.float32))
        weight = None if weight is None else weight.repeat_interleave(policy.agents)
        if not policy.team.absence_matters:  # then leaving is an ending, and critics too skip those who have left
            discount, weight = discount * later, present if weight is None else weight * present
    if count == 1:
        return iter([Batch(obs, action, reward, discount, next_obs, weight, present, later)])
    parts = _chunks(obs, count), _chunks(action, count), reward.chunk(count), discount.chunk(count)
    optional = ([None] * count if own is None else own.chunk(count) for own in (weight, present, later))
    return map(Batch, *parts, _chunks(next_obs, count), *optional)


def _chunks(tensors: Tensors, count: int) -> list[Tensors]:
    return [dict(zip(tensors, parts)) for parts in zip(*(tensor.chunk(count) for tensor in tensors.values()))]
