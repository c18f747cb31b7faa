"""What a run costs beside other programs (`threads`) and in `memory`. Each measurement is a fresh process."""

import json
import resource
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium
import numpy as np

BUSY_PROGRAMS = 4
MEMORY: dict[str, str] = {
    "small": "nothing large",
    "frame": "a 1 GB DataFrame in the config",
    "workers": "a 100 MB DataFrame, sent to 2 workers",
    "rollout": "a rollout of 102 MB of observations",
    "discrete": "Discrete(1_000_000) observations",
    "buffer": "a prioritised buffer of 10M rows, nearly empty",
}


class Blank(gymnasium.Env[Any, Any]):
    """Always shows one observation. `data` is not used: it lets a config carry a large value."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, space: gymnasium.Space[Any], data: Any = None) -> None:
        self.observation_space = space
        self._obs = space.sample()
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps = 0
        return self._obs, {}

    def step(self, action: Any) -> Any:
        self._steps += 1
        return self._obs, 0.0, self._steps == 20, False, {}


def train(env: dict[str, Any], policy: dict[str, Any], **limits: int) -> dict[str, Any]:
    """Train in the current folder, and return the last line of the metrics."""
    from ding_lite import serial_pipeline
    from ding_lite.experiment.metrics import read_metrics

    env = dict(evaluator_env_num=1, n_evaluator_episode=1, manager=dict(type="base")) | env
    policy = policy | dict(eval=dict(evaluator=dict(eval_freq=10**6)))
    serial_pipeline(dict(exp_name="run", log_level="error", env=env, policy=policy, **limits))
    return read_metrics(Path("run"))[-1]


def one_timing(workload: str, threads: str) -> float:
    """The seconds spent acting and learning. `threads` of 0 means the default number."""
    policy: dict[str, Any] = dict(num_threads=int(threads) or None)
    if workload == "sac":
        line = train(dict(env_id="Pendulum-v1"), policy | dict(type="sac"), max_train_iter=800)
    else:
        env = dict(type=Blank, space=gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8))
        line = train(env, policy | dict(type="ppo", learn=dict(epoch_per_collect=2)), max_env_step=4096)
    return float(line["time/learning"] + line["time/acting"])


def one_peak(workload: str) -> list[float]:
    """The process's peak memory, and the size of the buffer's file, in MB."""
    import pandas as pd

    env: dict[str, Any] = dict(type=Blank, space=gymnasium.spaces.Box(0, 1, (25_000 if workload == "rollout" else 4,)))
    policy: dict[str, Any] = dict(type="ppo", learn=dict(epoch_per_collect=1))
    if workload in ("frame", "workers"):
        env["data"] = pd.DataFrame(np.ones((12_500_000 if workload == "frame" else 1_250_000, 10)), copy=False)
        env["manager"] = dict(type="subprocess", num_workers=2) if workload == "workers" else dict(type="base")
    if workload == "discrete":
        env["space"] = gymnasium.spaces.Discrete(1_000_000)
    if workload == "buffer":
        policy = dict(type="dqn", priority=True, other=dict(replay_buffer=dict(replay_buffer_size=10**7)))
    train(env, policy, max_env_step=1024)
    written = sum(path.stat().st_size for path in Path("run/ckpt").glob("*.npz"))
    return [resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, written / 1e6]


def threads(measure: Callable[..., Any]) -> None:
    for count in (0, BUSY_PROGRAMS):
        busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
        try:
            for workload in ("sac", "images"):
                default_times, single_times = [], []
                for _ in range(3):
                    default_times.append(measure(None, "sharing", "one_timing", workload, 0))
                    single_times.append(measure(None, "sharing", "one_timing", workload, 1))
                default, single = median(default_times), median(single_times)
                print(f"{workload}, {count} busy: {default:.1f} s, {default / single:.2f}x one thread's", flush=True)
        finally:
            for process in busy:
                process.kill()


def memory(measure: Callable[..., Any]) -> None:
    peaks = {name: measure(None, "sharing", "one_peak", name) for name in MEMORY}
    for name, (peak, written) in peaks.items():
        print(f"{MEMORY[name]}: {peak:,.0f} MB, {peak - peaks['small'][0]:+,.0f}; buffer file {written:.2f} MB")


if __name__ == "__main__":
    if sys.argv[1:2] == ["one_timing"]:
        print(json.dumps(one_timing(*sys.argv[2:])))
    elif sys.argv[1:2] == ["one_peak"]:
        print(json.dumps(one_peak(sys.argv[2])))
    else:
        from benchmarks.peers import measure

        for chosen in sys.argv[1:] or ("threads", "memory"):
            {"threads": threads, "memory": memory}[chosen](measure)
