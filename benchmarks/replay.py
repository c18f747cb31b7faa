"""A prioritised buffer of Atari-sized stacks: its memory, and the cost of a step as it fills and then wraps."""

import time

import numpy as np
import psutil

from ding_lite.data.priorities import Priorities
from ding_lite.data.replay import ReplayBuffer
from ding_lite.data.rollout import Rollout

CAPACITY, ENVS, EPISODE = 101_000, 8, 500


def main() -> None:
    rng, before = np.random.default_rng(0), psutil.Process().memory_info().rss
    obs, action = {"obs": np.ones((ENVS, 4, 84, 84), np.uint8)}, {"choice": np.zeros((ENVS, 1), int)}
    buffer, priorities, costs = ReplayBuffer(CAPACITY, obs, action, frame_stack=4), Priorities(CAPACITY, 0.6), []
    for step in range(1, 150_000 // ENVS + 1):
        first, done = np.full(ENVS, step % EPISODE == 1), np.full(ENVS, step % EPISODE == 0)
        started = time.perf_counter()
        priorities.admit(*buffer.add(Rollout(obs, action, np.zeros(ENVS), done, obs, np.arange(ENVS), first, done)))
        slots, _ = priorities.draw(rng, 32, beta=0.5)
        buffer.read(slots, gamma=0.99, nstep=3)
        priorities.update(slots, rng.random(32))
        costs.append(time.perf_counter() - started)
        if step * ENVS in (10_000, 100_000, 150_000):
            memory = (psutil.Process().memory_info().rss - before) / 1e9
            cost = np.median(costs[-500:]) * 1e6
            print(f"{step * ENVS:,} added, {len(buffer):,} kept: {memory:.2f} GB, {cost:.0f} microseconds a round")


if __name__ == "__main__":
    main()
