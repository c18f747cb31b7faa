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
from ding_lite.data.sequences import read_sequences
from ding_lite.envs.layout import Arrays
from ding_lite.envs.manager import EnvManager
from ding_lite.model.inputs import Tensors
from ding_lite.policy.base import Batch, Policy
from ding_lite.utils.errors import ConfigError

_READ_AHEAD_BYTES = 1 << 20


class Feed:
    """The defaults are for one that keeps nothing."""

    warm_up = 0
    samples = 0  # in one pass over recorded data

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


class RolloutFeed(Feed):
    """On-policy: each rollout is learnt from once, in the policy's own minibatches."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._waiting: list[Rollout] = []

    def add(self, rollout: Rollout) -> None:
        self._waiting.append(self._policy.team.members_of(rollout) if self._policy.team else rollout)

    def batches(self) -> Iterator[Any]:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return iter(())
        return self._policy.minibatches(Rollout.joined(waiting) if len(waiting) > 1 else waiting[0])


class ReplayFeed(Feed):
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
        self._priorities = Priorities(self.buffer.capacity, self._settings.alpha) if prioritised else None
        self._hindsight = Hindsight(envs, her.ratio, her.horizon) if her else None
        self._credit = 0  # env steps not yet learnt from, times update_per_collect
        self._uses = np.zeros(self.buffer.capacity * bool(self._settings.max_use), np.int32)
        one_by_one = prioritised or policy.learns_sequences or self._settings.max_use
        self._read_ahead = 1 if one_by_one else batches_per_read(policy)

    def add(self, rollout: Rollout) -> None:
        for piece in rollout.pieces(self.buffer.most_at_once):
            lost, added = self.buffer.add(piece)
            if self._priorities:
                self._priorities.admit(lost, added)
            if self._settings.max_use:
                self._uses[added] = 0
        if self._policy.clock.env_step >= self.warm_up:
            self._credit += len(rollout) * self._policy.cfg.learn.update_per_collect

    def batches(self) -> Iterator[Any]:
        policy, cfg = self._policy, self._policy.cfg
        updates, self._credit = divmod(self._credit, cfg.collect.n_sample * cfg.sample_steps)
        while updates and len(self.buffer) >= cfg.learn.batch_size:
            count = min(updates, self._read_ahead if policy.shard.size == 1 else 1)
            updates -= count
            weight = self._draw(count * cfg.learn.batch_size)
            if policy.learns_sequences:
                burn_in = getattr(cfg, "burnin_step", 0)
                slots = policy.shard.part(self._slots)
                yield read_sequences(self.buffer, slots, cfg.sample_steps - burn_in, burn_in), weight
            else:
                yield from self._transitions(count, weight)
            if self._settings.max_use:
                self._count_uses()

    def _count_uses(self) -> None:
        cfg = self._policy.cfg
        slots = self.buffer.walk(self._slots, cfg.sample_steps - getattr(cfg, "burnin_step", 0) - 1)
        slots = slots[slots >= 0]
        np.add.at(self._uses, slots, 1)
        worn = np.unique(slots[self._uses[slots] >= self._settings.max_use])
        self.buffer.retire(worn)
        if self._priorities:
            self._priorities.retire(worn)

    def _draw(self, count: int) -> Tensor | None:
        """Choose the slots, and return their importance weights if there are any."""
        if not self._priorities:
            self._slots = self.buffer.draw(self._rng, count)
            return None
        policy, settings = self._policy, self._settings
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
        if self._priorities:
            shard = self._policy.shard
            each = errors.abs().reshape(len(self._slots) // shard.size, -1).mean(1)
            self._priorities.update(self._slots, shard.whole(each).cpu().numpy())

    def state(self) -> Arrays:
        own = {"rng": np.array(json.dumps(self._rng.bit_generator.state)), "credit": np.array(self._credit)}
        own |= {"uses": self._uses} if self._settings.max_use else {}
        return own | self.buffer.state() | (self._priorities.state() if self._priorities else {})

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._rng.bit_generator.state, self._credit = json.loads(str(state["rng"])), int(state["credit"])
        self.buffer.restore(state)
        if self._settings.max_use:
            self._uses[:] = state["uses"]
        if self._priorities:
            self._priorities.restore(state)


def batches_per_read(policy: Policy) -> int:
    """Reading and preparing several small batches together costs little more than one."""
    row_bytes = sum(array.nbytes for array in policy.spec.obs.zeros(1).values())
    return max(1, _READ_AHEAD_BYTES // (policy.cfg.learn.batch_size * policy.agents * row_bytes))


def as_batches(policy: Policy, read: Transitions, count: int, weight: Tensor | None = None) -> Iterator[Batch]:
    read = policy.team.members_of_sample(read) if policy.team else read
    obs, action, next_obs = policy.prepared(read.obs), policy.tensors(read.action), policy.prepared(read.next_obs)
    reward, discount = policy.tensor(policy.scaled(read.reward)), policy.tensor(read.discount)
    if count == 1:
        return iter([Batch(obs, action, reward, discount, next_obs, weight)])
    parts = _chunks(obs, count), _chunks(action, count), reward.chunk(count), discount.chunk(count)
    return map(Batch, *parts, _chunks(next_obs, count))


def _chunks(tensors: Tensors, count: int) -> list[Tensors]:
    return [dict(zip(tensors, parts)) for parts in zip(*(tensor.chunk(count) for tensor in tensors.values()))]
