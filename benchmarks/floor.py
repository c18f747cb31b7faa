"""The floor of each training workload: the time of its bare env steps, plus its matrix products at the core's peak."""

import argparse
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import cycle

import gymnasium
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.train_rate import BATCHED_ENVS, ENV_IDS, ENVS, ROUNDS, UNTIMED, config_for, threads_for
from benchmarks.update_time import microseconds
from ding_lite import Callback, serial_pipeline
from ding_lite.engine.recording import Recording
from ding_lite.worker import Run

_COUNTED_ROUNDS = 2


def least_microseconds(call: Callable[[], object]) -> float:
    """The mean time of `call` in the quickest of 20 short turns."""
    return min(microseconds(call, 0.05) for _ in range(20))


def _product(left: torch.Tensor, right: torch.Tensor) -> dict[str, torch.Tensor]:
    return {"product": left @ right}


def peak_gflops() -> float:
    """The best rate of one thread, ours or torch's, on square products that fit the cache."""
    torch.set_num_threads(1)
    rates = []
    for size in (64, 128, 256):
        factors = [torch.randn(size, size), torch.randn(size, size)]
        eager = partial(_product, *factors)
        native = partial(Recording(eager, factors), 1)
        least = min(least_microseconds(eager), least_microseconds(native))
        rates.append(2 * size**3 / least / 1e3)
    return max(rates)


def env_microseconds(workload: str) -> float:
    """One env step under random actions, with its share of the resets, and with no manager."""
    if workload == "batched":
        batch = gymnasium.make_vec(ENV_IDS[workload], BATCHED_ENVS)
        batch.reset(seed=0)
        batches = cycle(np.random.default_rng(0).integers(2, size=(100, BATCHED_ENVS)))
        return least_microseconds(lambda: batch.step(next(batches))) / BATCHED_ENVS
    envs = [gymnasium.make(ENV_IDS[workload]) for _ in range(ENVS)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    actions = cycle([envs[0].action_space.sample() for _ in range(1001)])

    def step_all() -> None:
        for env in envs:
            _, _, terminated, truncated, _ = env.step(next(actions))
            if terminated or truncated:
                env.reset()

    return least_microseconds(step_all) / ENVS


def flops_per_step(workload: str) -> float:
    """The operations of all the products in acting and learning, for each env step, counted in an eager run."""
    counter = FlopCounterMode(display=False)
    marks: list[tuple[int, int]] = []  # env steps and operations, after each collection

    class Counting(Callback):
        def after_collect(self, run: Run, metrics: dict[str, float]) -> None:
            if run.env_step >= UNTIMED[workload]:
                if not marks:
                    stack.enter_context(counter)
                marks.append((run.env_step, counter.get_total_flops()))

    config = config_for(workload, 1)
    config["policy"]["compile"] = False
    steps = UNTIMED[workload] + (_COUNTED_ROUNDS + 1) * ROUNDS[workload]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        serial_pipeline(config | dict(exp_name=folder), max_env_step=steps, callbacks=[Counting()])
    (first_step, first_flops), (last_step, last_flops) = marks[0], marks[_COUNTED_ROUNDS]
    return (last_flops - first_flops) / (last_step - first_step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(ROUNDS))
    args = parser.parse_args()
    peak = peak_gflops()
    print(f"One thread's peak: {peak:.0f} GFLOPS\n| Workload | Env, µs | Products, µs | Floor, steps/s |")
    for workload in args.workloads:
        env = env_microseconds(workload)
        products = flops_per_step(workload) / (peak * threads_for(workload)) / 1e3
        print(f"| {workload} | {env:.2f} | {products:.2f} | {1e6 / (env + products):,.0f} |", flush=True)


if __name__ == "__main__":
    main()
