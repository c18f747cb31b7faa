"""Where a learner's batches come from: the latest rollout, or a replay buffer."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ding_lite.data.priorities import Priorities
from ding_lite.data.replay import ReplayBuffer
from ding_lite.data.rollout import Rollout
from ding_lite.envs.layout import Arrays
from ding_lite.policy.base import Batch, Policy
from ding_lite.utils.errors import ConfigError

_READ_AHEAD_BYTES = 1 << 20


class RolloutFeed:
    """On-policy: each rollout is learnt from once, in the policy's own minibatches."""

    warm_up = 0

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def add(self, rollout: Rollout) -> None:
        self._rollout = rollout

    def batches(self) -> Iterator[Any]:
        return self._policy.minibatches(self._rollout)

    def report(self, errors: Tensor) -> None:
        """Each sample's error in the batch just given."""

    def state(self) -> Arrays:
        return {}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        pass


class ReplayFeed:
    """Off-policy: `update_per_collect` batches for every `n_sample` env steps, however the collections are rounded."""

    def __init__(self, policy: Policy, seed: int, env_num: int) -> None:
        cfg = policy.cfg
        self._policy, self._rng, self._settings = policy, np.random.default_rng(seed), cfg.other.replay_buffer
        self.warm_up: int = cfg.random_collect_size
        capacity, least = self._settings.replay_buffer_size, 2 * max(cfg.learn.batch_size, env_num)
        if capacity < least:
            raise ConfigError(
                f"policy.other.replay_buffer.replay_buffer_size is {capacity}, but with batches of "
                f"{cfg.learn.batch_size} and {env_num} envs it must be at least {least}."
            )
        obs = policy.spec.obs.zeros(1)
        self.buffer = ReplayBuffer(capacity, obs, policy.example_action(obs))
        self._priorities = Priorities(capacity, self._settings.alpha) if cfg.priority else None
        self._credit = 0  # env steps not yet learnt from, times update_per_collect
        batch_bytes = cfg.learn.batch_size * sum(array.nbytes for array in obs.values())
        self._read_ahead = 1 if cfg.priority else max(1, _READ_AHEAD_BYTES // batch_bytes)

    def add(self, rollout: Rollout) -> None:
        for piece in rollout.pieces(self.buffer.capacity // 2):
            overwritten, added = self.buffer.add(piece)
            if self._priorities:
                self._priorities.admit(overwritten, added)
        if self._policy.clock.env_step >= self.warm_up:
            self._credit += len(rollout) * self._policy.cfg.learn.update_per_collect

    def batches(self) -> Iterator[Batch]:
        cfg = self._policy.cfg
        updates, self._credit = divmod(self._credit, cfg.collect.n_sample)
        size = cfg.learn.batch_size
        while updates and len(self.buffer) >= size:
            # Reading and preparing several small batches together costs little more than one.
            count = min(updates, self._read_ahead)
            updates -= count
            yield from self._read(count, size)

    def _read(self, count: int, size: int) -> Iterator[Batch]:
        policy, cfg, weight = self._policy, self._policy.cfg, None
        if self._priorities:
            progress = min(1.0, policy.clock.train_iter / self._settings.anneal_step)
            beta = self._settings.beta + (1 - self._settings.beta) * progress
            self._slots, weights = self._priorities.draw(self._rng, size, beta)
            weight = policy.tensor(weights) if cfg.priority_IS_weight else None
        else:
            self._slots = self.buffer.draw(self._rng, count * size)
        read = self.buffer.read(self._slots, cfg.gamma, cfg.nstep)
        obs, action, next_obs = policy.prepared(read.obs), policy.tensors(read.action), policy.prepared(read.next_obs)
        reward, discount = policy.tensor(policy.scaled(read.reward)), policy.tensor(read.discount)
        if count == 1:
            yield Batch(obs, action, reward, discount, next_obs, weight)
            return
        dicts = [
            [dict(zip(part, own)) for own in zip(*(t.split(size) for t in part.values()))]
            for part in (obs, action, next_obs)
        ]
        yield from map(Batch, dicts[0], dicts[1], reward.split(size), discount.split(size), dicts[2])

    def report(self, errors: Tensor) -> None:
        if self._priorities:
            self._priorities.update(self._slots, errors.abs().reshape(len(self._slots), -1).mean(1).cpu().numpy())

    def state(self) -> Arrays:
        own = {"rng": np.array(json.dumps(self._rng.bit_generator.state)), "credit": np.array(self._credit)}
        return own | self.buffer.state() | (self._priorities.state() if self._priorities else {})

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._rng.bit_generator.state, self._credit = json.loads(str(state["rng"])), int(state["credit"])
        self.buffer.restore(state)
        if self._priorities:
            self._priorities.restore(state)
