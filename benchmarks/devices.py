"""Whole training runs on the CPU, on a GPU in eager torch, and on a GPU with CUDA graphs, in env steps per second."""

import argparse
import tempfile
from contextlib import suppress
from itertools import count
from statistics import median
from typing import Any

import gymnasium
import numpy as np
import torch

from benchmarks.train_rate import FOREVER, Finished, Stopwatch, config_for, threads_for
from ding_lite import Callback, serial_pipeline
from ding_lite.config.nesting import merged
from ding_lite.worker import Run

DEVICE_OPTIONS: dict[str, dict[str, Any]] = {
    "CPU": dict(device="cpu"),
    "GPU, eager": dict(device="cuda", compile=False),
    "GPU, CUDA graphs": dict(device="cuda", compile=True),
}


class Frames(gymnasium.Env[np.ndarray, Any]):
    """Observations of Atari's size, which cost nothing to make."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)
    _frames = np.random.default_rng(0).integers(256, size=(16, 4, 84, 84), dtype=np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self._frames[0], {}

    def step(self, action: int) -> Any:
        frame = self.np_random.integers(16)
        return self._frames[frame], float(frame % 6 == action), self.np_random.random() < 0.01, False, {}


_IMAGES = dict(env=dict(env_id=None, type=Frames), policy=dict(num_threads=4))
_SMALL_BUFFER = dict(policy=dict(other=dict(replay_buffer=dict(replay_buffer_size=10_000))))
WORKLOADS: dict[str, tuple[str, dict[str, Any]]] = {  # a workload of `train_rate`, and changes to its config
    **{name: (name, {}) for name in ("dqn", "ppo", "batched", "sac")},
    "xqc": ("sac", dict(policy=dict(type="xqc"))),
    "dqn, images": ("dqn", merged(_IMAGES, _SMALL_BUFFER)),
    "ppo, images": ("ppo", _IMAGES),
}


def rate(name: str, options: dict[str, Any], seconds: float) -> float:
    workload, changes = WORKLOADS[name]
    config = merged(config_for(workload, threads_for(workload)), changes)
    stopwatch = Stopwatch(workload, seconds)
    round_steps = config["policy"]["collect"]["n_sample"]
    rounds = count(1)

    class Timer(Callback):
        def after_collect(self, run: Run, metrics: dict[str, float]) -> None:
            stopwatch(next(rounds) * round_steps)

    with tempfile.TemporaryDirectory() as folder, suppress(Finished):
        serial_pipeline(
            merged(config, dict(exp_name=folder, policy=options)), max_env_step=FOREVER, callbacks=[Timer()]
        )
    return stopwatch.rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0)
    args = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print(f"| Workload | {' | '.join(DEVICE_OPTIONS)} |")
    print("|---" * (len(DEVICE_OPTIONS) + 1) + "|")
    for name in args.workloads:
        rounds = []
        for _ in range(args.rounds):
            rounds.append([rate(name, options, args.seconds) for options in DEVICE_OPTIONS.values()])
        print(f"| {name} | {' | '.join(f'{median(column):,.0f}' for column in zip(*rounds))} |", flush=True)


if __name__ == "__main__":
    main()
