"""Our managers beside Gymnasium's `SyncVectorEnv`, in one process and in short turns, so that noise hits all alike."""

import time
from statistics import median

import numpy as np

from benchmarks.env_speed import WORKLOADS
from benchmarks.step_rate import MANAGERS

_COMPARED = ["Gymnasium sync", "ding_lite base", "ding_lite", "ding_lite auto"]
_TURNS = 25
_SECONDS = 0.1


def rates(workload: str, envs: int) -> dict[str, list[float]]:
    """Each manager's env steps per second in each of its turns."""
    steppers = {name: MANAGERS[name](workload, envs) for name in _COMPARED}
    actions = np.random.default_rng(0).integers(2, size=(1000, envs))
    found: dict[str, list[float]] = {name: [] for name in steppers}
    for _ in range(_TURNS):
        for name, (step, _) in steppers.items():
            calls = 0
            started = time.perf_counter()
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
            cells = " | ".join(f"{median(ratio):.2f}×" for ratio in ratios)
            print(f"| {name} | {median(sync):,.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
