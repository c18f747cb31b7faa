"""Our managers beside Gymnasium's `SyncVectorEnv`, in one process and in short turns, so that noise hits all alike."""

import time
from statistics import median

import numpy as np

from benchmarks.env_speed import WORKLOADS
from benchmarks.step_rate import MANAGERS

_COMPARED = ["Gymnasium sync", "ding_lite base", "ding_lite", "ding_lite auto"]
_TURNS, _SECONDS = 25, 0.1


def rates(workload: str, envs: int) -> dict[str, list[float]]:
    steppers = {name: MANAGERS[name](workload, envs) for name in _COMPARED}
    actions, found = np.random.default_rng(0).integers(2, size=(1000, envs)), {name: list[float]() for name in steppers}
    for _ in range(_TURNS):
        for name, (step, _) in steppers.items():
            started, calls = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - started) < _SECONDS:
                step(actions[calls % 1000])
                calls += 1
            found[name].append(calls * envs / elapsed)
    for _, close in steppers.values():
        close()
    return found


def main() -> None:
    print(
        "| Workload | `SyncVectorEnv` | `base` over it | `subprocess` over it | `auto` over the faster of those two |"
    )
    for name, (workload, envs, _) in WORKLOADS.items():
        if workload != "naps":
            sync, base, workers, auto = map(np.array, rates(workload, envs).values())
            ratios = base / sync, workers / sync, auto / max(base, workers, key=median)
            print(
                f"| {name} | {median(sync):,.0f} | {' | '.join(f'{median(each):.2f}×' for each in ratios)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
