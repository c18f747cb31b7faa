"""A prioritised buffer of Atari-sized stacks: its memory, and the cost of a step as it fills and then wraps."""

import time
from collections.abc import Iterator
from itertools import count, islice

import numpy as np
import psutil

from ding_lite.data.priorities import Priorities
from ding_lite.data.replay import ReplayBuffer
from ding_lite.data.rollout import Rollout

CAPACITY = 101_000
ENVS = 8
EPISODE = 500  # steps


def rounds() -> Iterator[float]:
    """The seconds of each round on a new buffer: adding a step of every env, and sampling 32."""
    rng = np.random.default_rng(0)
    obs = {"obs": np.ones((ENVS, 4, 84, 84), np.uint8)}
    action = {"choice": np.zeros((ENVS, 1), int)}
    buffer = ReplayBuffer(CAPACITY, obs, action, frame_stack=4)
    priorities = Priorities(CAPACITY, 0.6)
    for step in count(1):
        first, done = np.full(ENVS, step % EPISODE == 1), np.full(ENVS, step % EPISODE == 0)
        started = time.perf_counter()
        priorities.admit(*buffer.add(Rollout(obs, action, np.zeros(ENVS), done, obs, np.arange(ENVS), first, done)))
        slots, _ = priorities.draw(rng, 32, beta=0.5)
        buffer.read(slots, gamma=0.99, nstep=3)
        priorities.update(slots, rng.random(32))
        yield time.perf_counter() - started


def main() -> None:
    before = psutil.Process().memory_info().rss
    young, full = rounds(), rounds()
    list(islice(full, 110_000 // ENVS))
    print(f"Full: {(psutil.Process().memory_info().rss - before) / 1e9:.2f} GB")
    list(islice(young, 6000 // ENVS))
    # In turns, so that a swing in the machine's speed falls on both.
    costs = np.median(list(islice(zip(young, full), 8000 // ENVS)), axis=0) * 1e6
    print(f"A round takes {costs[0]:.0f} microseconds at about 10,000 stored, and {costs[1]:.0f} when full")


if __name__ == "__main__":
    main()
