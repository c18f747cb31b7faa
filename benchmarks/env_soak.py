"""A million steps with 200 random worker kills: is every transition right, and is anything left behind?"""

import gc
import sys
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from gymnasium import spaces

from benchmarks.env_footprint import workers
from ding_lite.envs import BaseEnv, BaseEnvTimestep, SubprocessEnvManager

ENVS = 16
STEPS = 1_000_000
KILLS = 200


class Checksum(BaseEnv):
    """Observes (episode tag, step, a hash of the actions so far), so that each step can be predicted from the last."""

    action_space = spaces.Discrete(100)

    def reset(self) -> np.ndarray:
        self._obs = np.array([np.random.randint(2**20), 0, 0], np.float32)
        return self._obs

    def step(self, action: Any) -> BaseEnvTimestep:
        self._obs[1:] = self._obs[1] + 1, (self._obs[2] * 31 + action[0]) % 9973
        return BaseEnvTimestep(self._obs, action[0], self._obs[1] > self._obs[0] % 50, {})


def kill_one_soon(rng: np.random.Generator) -> None:
    time.sleep(rng.uniform(0, 0.003))  # so that it lands anywhere in a step
    with suppress(psutil.Error):
        alive = workers()
        alive[rng.integers(len(alive))].kill()


def footprint() -> tuple[float, int]:
    """The resident MB of this process and its workers, and the number of files that this process has open."""
    this = psutil.Process()
    return sum(process.memory_info().rss for process in [this, *workers()]) / 1e6, this.num_fds()


def main() -> None:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    segments = set(Path("/dev/shm").iterdir())
    steps = wrong = discarded = 0
    samples = []
    killer = threading.Thread()
    with SubprocessEnvManager([Checksum] * ENVS, dict(on_error="restart", max_restarts=10 * KILLS)) as manager:
        manager.seed(0)
        manager.launch()
        obs = np.stack(list(manager.ready_obs.values()))
        kills = 0
        while steps < STEPS or manager.restarts < KILLS:
            has_recovered = manager.restarts == kills and not killer.is_alive()
            if has_recovered and kills < KILLS and steps >= kills * STEPS / KILLS:
                samples.append(footprint())
                kills += 1
                killer = threading.Thread(target=kill_one_soon, args=(rng.spawn(1)[0],))
                killer.start()
            actions = rng.integers(100, size=ENVS)
            batch = manager.step_batch(actions)
            expected = np.stack([obs[:, 0], obs[:, 1] + 1, (obs[:, 2] * 31 + actions) % 9973], 1)
            right = (batch.final_obs == expected).all(1) & (batch.reward == actions)
            right &= batch.terminated == (expected[:, 1] > expected[:, 0] % 50)
            fresh = (batch.obs[:, 1:] == 0).all(1)
            wrong += int((batch.valid & ~right).sum() + (fresh != (batch.terminated | ~batch.valid)).sum())
            steps += batch.valid.sum()
            discarded += (~batch.valid).sum()
            obs = batch.obs
    gc.collect()
    leaks = len(workers()) + len(set(Path("/dev/shm").iterdir()) - segments)
    print(f"{steps:,} steps, {manager.restarts} kills, {discarded:,} rows discarded, {wrong} wrong, {leaks} leaks")
    for name, (memory, files) in (("first", samples[KILLS // 10]), ("last", samples[-1])):
        print(f"After the {name} tenth: {memory:.0f} MB in all processes, {files} open files in the manager")
    sys.exit(bool(wrong or leaks))


if __name__ == "__main__":
    main()
