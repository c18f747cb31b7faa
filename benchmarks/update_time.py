"""Microseconds for one update of each training workload: eager, compiled, and its matrix products alone."""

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
from ding_lite.policy.batches import Batch, StoredBatch
from ding_lite.policy.env_policy import Policy


class Products(TorchDispatchMode):
    """Keeps the factors of each matrix product, with their strides."""

    def __init__(self) -> None:
        super().__init__()
        self.factors: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            self.factors.append((args[-2].detach().clone(), args[-1].detach().clone()))
        return func(*args, **kwargs or {})


def policy_and_batch(workload: str) -> tuple[Policy, Any]:
    """The policy and the batch of a short run's last update."""
    spy = patch.object(Compiler, "update", autospec=True, side_effect=Compiler.update)
    with spy as update, tempfile.TemporaryDirectory() as folder:
        serial_pipeline(config_for(workload, 1) | dict(exp_name=folder), max_env_step=UNTIMED[workload])
    _, policy, _, batch, *_ = update.call_args.args
    return policy, batch


def microseconds(call: Callable[[], Any], seconds: float) -> float:
    """The mean time of `call`, repeated for `seconds`."""
    calls = 0
    started = time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        call()
        calls += 1
    return elapsed / calls * 1e6


def table_row(workload: str, rounds: int) -> str:
    policy, batch = policy_and_batch(workload)
    threads = threads_for(workload)
    eager = copy.deepcopy(policy)
    eager_batch = batch
    if isinstance(batch, Batch):  # from replay, and still in NumPy
        eager_batch = policy.prepare.prepared(batch)
        batch = StoredBatch(batch, policy.prepare)
    eager.compiler = Compiler(False)
    with torch_threads(threads) as policy.threads, torch_threads(threads) as eager.threads:
        with Products() as seen:
            eager.step(eager_batch)
        products = Recording(lambda: {str(i): x @ y for i, (x, y) in enumerate(seen.factors)}, [seen.factors[0][0]])
        calls = partial(eager.step, eager_batch), partial(policy.step, batch), partial(products, threads)
        for _ in range(60):  # to warm up, and to get past the calls that are compiled and checked
            for call in calls:
                call()
        assert not products.obstacle, products.obstacle
        assert not policy.compiler.obstacles, policy.compiler.obstacles
        results = []
        for _ in range(rounds):
            torch.set_num_threads(threads)
            results.append([microseconds(call, 0.3) for call in calls])
    figures = " | ".join(f"{median(column):,.0f}" for column in zip(*results))
    return f"| {workload} | {figures} | {len(seen.factors)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(ROUNDS))
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print("| Workload | Eager | Compiled | Products alone | Number of products |\n|---|---|---|---|---|")
    for workload in args.workloads:
        print(table_row(workload, args.rounds), flush=True)


if __name__ == "__main__":
    main()
