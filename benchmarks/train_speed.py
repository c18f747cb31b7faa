"""Training speed in env steps per second, ours interleaved with the peers'."""

import argparse
from statistics import median

from benchmarks.peers import measure, spread
from benchmarks.train_rate import threads_for

HOMES = {"ding_lite": None, "Stable-Baselines3": "sb3", "SBX": "sbx", "Tianshou": "tianshou", "DI-engine": "ding"}
HOMES |= {"RLtools": "rltools", "release 1": None}
_ALWAYS = ["ding_lite", "release 1", "Stable-Baselines3", "SBX"]
WORKLOADS = {name: [*_ALWAYS, "Tianshou", "DI-engine"] for name in ("ppo", "dqn", "sac")}
WORKLOADS |= {"sac64": [*_ALWAYS, "RLtools"], "batched": _ALWAYS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--libraries", nargs="+", default=list(HOMES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3.0)
    args = parser.parse_args()
    for workload in args.workloads:
        threads = threads_for(workload)
        rates: dict[str, list[float]] = {library: [] for library in WORKLOADS[workload] if library in args.libraries}
        for _ in range(args.rounds):
            for library, own in rates.items():
                own.append(measure(HOMES[library], "train_rate", library, workload, threads, args.seconds))
        print(f"\n{workload}, {threads} thread(s): median steps/s (range), and how many times faster ding_lite is")
        for library, own in rates.items():
            print(f"  {library:<18} {spread(own):<28} {median(rates['ding_lite']) / median(own):.2f}", flush=True)


if __name__ == "__main__":
    main()
