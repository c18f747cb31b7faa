"""Env steps per second, ours interleaved with the peers'. Ours validates and copies every observation."""

import argparse
from statistics import median

from benchmarks.peers import measure, spread

HOMES = {"Stable-Baselines3": "sb3", "EnvPool": "sb3", "Tianshou": "tianshou", "DI-engine": "ding"}
OTHERS = [
    "ding_lite base",
    "ding_lite auto",
    "Gymnasium sync",
    "Gymnasium",
    "Stable-Baselines3",
    "Tianshou",
    "DI-engine",
]
WORKLOADS = {
    "cartpole8": ("cartpole", 8, ["ding_lite", *OTHERS]),
    "cartpole64": ("cartpole", 64, ["ding_lite", *OTHERS]),
    "dict16": ("dict", 16, ["ding_lite", *OTHERS]),
    "frames16": ("frames", 16, ["ding_lite", *OTHERS]),
    "pong8": ("pong", 8, ["ding_lite", *OTHERS, "EnvPool"]),
    "naps16": ("naps", 16, ["ding_lite async", "ding_lite"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5)
    args = parser.parse_args()
    for name in args.workloads:
        workload, envs, managers = WORKLOADS[name]
        rates: dict[str, list[float]] = {manager: [] for manager in managers}
        for _ in range(args.rounds):
            for manager in managers:
                rates[manager].append(measure(HOMES.get(manager), "step_rate", manager, workload, envs, args.seconds))
        print(f"\n{name}: median steps/s (range), and how many times faster {managers[0]} is")
        for manager, own in rates.items():
            print(f"  {manager:<18} {spread(own):<32} {median(rates[managers[0]]) / median(own):.2f}", flush=True)


if __name__ == "__main__":
    main()
