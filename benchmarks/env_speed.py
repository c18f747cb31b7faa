"""Env steps per second, with ding_lite's runs and the peers' interleaved. ding_lite validates every observation."""

import argparse
from statistics import median

from benchmarks.peers import measure, median_and_range

# The virtual environment under `.peers/` that each manager runs in. The others run in this one.
PEER_OF = {"Stable-Baselines3": "sb3", "EnvPool": "sb3", "Tianshou": "tianshou", "DI-engine": "ding"}
OTHERS = [
    "ding_lite base",
    "ding_lite auto",
    "Gymnasium sync",
    "Gymnasium",
    "Stable-Baselines3",
    "Tianshou",
    "DI-engine",
]
WORKLOADS = {  # the env, the number of copies, and the managers to compare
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
                rates[manager].append(measure(PEER_OF.get(manager), "step_rate", manager, workload, envs, args.seconds))
        print(f"\n{name}: median steps/s (range), and how many times faster {managers[0]} is")
        for manager, manager_rates in rates.items():
            ratio = median(rates[managers[0]]) / median(manager_rates)
            print(f"  {manager:<18} {median_and_range(manager_rates):<32} {ratio:.2f}", flush=True)


if __name__ == "__main__":
    main()
