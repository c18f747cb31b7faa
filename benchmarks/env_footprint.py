"""What a pool of env workers costs: memory, CPU when idle, and time per step as the envs grow in number."""

import subprocess
import sys
import time
from statistics import median
from typing import Any

import numpy as np
import psutil

from benchmarks.peers import median_and_range
from benchmarks.step_rate import steps_per_second
from ding_lite.envs import BaseEnv, BaseEnvTimestep, SubprocessEnvManager


class NumpyOnly(BaseEnv):
    def reset(self) -> np.ndarray:
        from gymnasium import spaces

        self.action_space = spaces.Discrete(2)
        return np.random.rand(64)

    def step(self, action: Any) -> BaseEnvTimestep:
        return BaseEnvTimestep(np.random.rand(64), 0.0, np.random.rand() < 0.01, {})


def workers() -> list[psutil.Process]:
    return [child for child in psutil.Process().children() if "spawn_main" in " ".join(child.cmdline())]


def workers_cpu_seconds() -> float:
    return sum(sum(worker.cpu_times()[:2]) for worker in workers())  # user and system time


def main() -> None:
    with SubprocessEnvManager([NumpyOnly] * 16) as manager:
        manager.launch()
        for _ in range(2000):
            manager.step_batch(np.zeros(16, int))
        print(f"A worker's resident memory: {max(worker.memory_info().rss for worker in workers()) / 1e6:.0f} MB")
        before = workers_cpu_seconds()
        time.sleep(5)
        print(f"CPU used by the pool in 5 idle seconds: {workers_cpu_seconds() - before:.2f} s")
    rates: dict[int, list[float]] = {64: [], 640: []}
    for _ in range(5):
        for envs in rates:
            rates[envs].append(steps_per_second("ding_lite", "cartpole", envs, 1.0))
    for envs, samples in rates.items():
        print(f"{envs} CartPoles: {median_and_range(samples)} steps/s, {1e6 / median(samples):.1f} microseconds a step")
    alone = steps_per_second("ding_lite", "cartpole", 8, 2.0)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            beside = steps_per_second("ding_lite", "cartpole", 8, 2.0)
        finally:
            busy.kill()
    print(f"8 CartPoles beside a program that keeps one core busy: {beside / alone:.0%} of their usual rate")


if __name__ == "__main__":
    main()
