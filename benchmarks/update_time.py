"""Microseconds for one update of each training workload: eager, replayed, and its matrix products alone."""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.train_rate import ROUNDS, UNTIMED, config_for, threads_for
from ding_lite import serial_pipeline
from ding_lite.engine.compiler import Compiler
from ding_lite.engine.recording import Recording
from ding_lite.engine.threads import torch_threads
from ding_lite.policy.base import BasePolicy


class Products(TorchDispatchMode):
    """Keeps the factors of each matrix product, with their strides."""

    def __init__(self) -> None:
        super().__init__()
        self.factors: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            self.factors.append((args[-2].detach().clone(), args[-1].detach().clone()))
        return func(*args, **kwargs or {})


def policy_and_batch(workload: str) -> tuple[BasePolicy, Any]:
    """From the last update of a short run."""
    spy = patch.object(Compiler, "update", autospec=True, side_effect=Compiler.update)
    with spy as update, tempfile.TemporaryDirectory() as folder:
        serial_pipeline(config_for(workload, 1) | dict(exp_name=folder), max_env_step=UNTIMED[workload])
    _, policy, _, batch, *_ = update.call_args.args
    return policy, batch


def microseconds(call: Callable[[], Any], seconds: float) -> float:
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        call()
        calls += 1
    return elapsed / calls * 1e6


def times(workload: str, rounds: int) -> str:
    (policy, batch), count = policy_and_batch(workload), threads_for(workload)
    eager = copy.deepcopy(policy)
    eager.compiler = Compiler(False)
    with torch_threads(count) as policy.threads, torch_threads(count) as eager.threads:
        with Products() as seen:
            eager.step(batch)
        products = Recording(lambda: {str(i): x @ y for i, (x, y) in enumerate(seen.factors)}, [seen.factors[0][0]])
        calls = partial(eager.step, batch), partial(policy.step, batch), partial(products, count)
        for call in calls * 60:
            call()
        assert not (obstacle := products.obstacle or policy.compiler.obstacles), obstacle
        results = []
        for _ in range(rounds):
            torch.set_num_threads(count)
            results.append([microseconds(call, 0.3) for call in calls])
    figures = " | ".join(f"{median(column):,.0f}" for column in zip(*results))
    return f"| {workload} | {figures} | {len(seen.factors)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(ROUNDS))
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print("| Workload | Eager | Replayed | Products alone | Their number |\n|---|---|---|---|---|")
    for workload in args.workloads:
        print(times(workload, args.rounds), flush=True)


if __name__ == "__main__":
    main()
