"""Training speed in env steps per second, with ding_lite's runs and the peers' interleaved."""

import argparse
from statistics import median

from benchmarks.peers import measure, median_and_range
from benchmarks.train_rate import threads_for

PEER_OF = {  # the virtual environment under `.peers/` that each library runs in
    "ding_lite": None,
    "Stable-Baselines3": "sb3",
    "SBX": "sbx",
    "Tianshou": "tianshou",
    "DI-engine": "ding",
    "RLtools": "rltools",
}
_ALWAYS = ["ding_lite", "Stable-Baselines3", "SBX"]
WORKLOADS = {  # the libraries that run each workload
    "ppo": [*_ALWAYS, "Tianshou", "DI-engine"],
    "dqn": [*_ALWAYS, "Tianshou", "DI-engine"],
    "sac": [*_ALWAYS, "Tianshou", "DI-engine"],
    "sac64": [*_ALWAYS, "RLtools"],
    "batched": _ALWAYS,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--libraries", nargs="+", default=list(PEER_OF))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3.0)
    args = parser.parse_args()
    for workload in args.workloads:
        threads = threads_for(workload)
        rates: dict[str, list[float]] = {library: [] for library in WORKLOADS[workload] if library in args.libraries}
        for _ in range(args.rounds):
            for library in rates:
                rates[library].append(measure(PEER_OF[library], "train_rate", library, workload, threads, args.seconds))
        print(f"\n{workload}, {threads} thread(s): median steps/s (range), and how many times faster ding_lite is")
        for library, library_rates in rates.items():
            ratio = median(rates["ding_lite"]) / median(library_rates)
            print(f"  {library:<18} {median_and_range(library_rates):<28} {ratio:.2f}", flush=True)


if __name__ == "__main__":
    main()
