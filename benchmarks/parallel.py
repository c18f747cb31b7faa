"""The parallel pipeline: `speedup`, `scaling`, `throughput`, `messages`, `memory` and `scores`."""

import sys
import tempfile
from statistics import median

from benchmarks.parallel_rate import UNTIMED_ROUNDS, WORKLOADS, Frames
from benchmarks.peers import ROOT, install, measure, spread


def speedup() -> None:
    runs: dict[int, list[dict[str, float]]] = {0: [], 1: []}
    for _ in range(3):
        for collectors, own in runs.items():
            own.append(measure(None, "parallel_rate", "ding_lite", "balanced", collectors, 4))
    serial, parallel = ([run["rate"] for run in own] for own in runs.values())
    learning = median(run["learning"] / (run["learning"] + run["envs"] + run["acting"]) for run in runs[0])
    print(f"serial {spread(serial)}, learning {learning:.0%} of it; parallel {spread(parallel)}", end="; ")
    print(f"{median(parallel) / median(serial):.2f}x")
    install("rllib")
    for collectors in runs:
        print(f"RLlib, {collectors} runners: {measure('rllib', 'parallel_rate', 'RLlib', 'balanced', collectors, 4)}")


def scaling() -> None:
    install("rllib")
    for library, home in (("ding_lite", None), ("RLlib", "rllib")):
        rates = {count: measure(home, "parallel_rate", library, "sleepy", count, 5)["rate"] for count in (1, 8)}
        print(f"{library}: {rates[1]:,.0f} and {rates[8]:,.0f} steps/s, {rates[8] / rates[1] / 8:.0%} of linear")


def throughput() -> None:
    """A transition carries its observation and the next."""
    for name, host in (("IPC", ()), ("TCP with CURVE", ("127.0.0.1",))):
        runs = [measure(None, "parallel_rate", "ding_lite", "images", 1, 2, *host) for _ in range(3)]
        print(f"{name}: {spread([run['rate'] * 2 * Frames.frame.nbytes / 1e6 for run in runs])} MB/s")


def messages() -> None:
    """The learner's cost of sending weights, and of taking in and checking a small rollout."""
    runs = [measure(None, "parallel_rate", "ding_lite", "messages", 1, 2)["cpu_per_round"] for _ in range(3)]
    print(f"{spread([1e6 * seconds for seconds in runs])} microseconds of the learner's CPU for each rollout")


def memory() -> None:
    run = measure(None, "parallel_rate", "ding_lite", "slow_learner", 2, 20)
    sizes = run["megabytes"][UNTIMED_ROUNDS:]
    collecting = (run["envs"] + run["acting"]) / len(run["megabytes"])
    slower = WORKLOADS["slow_learner"]["n_sample"] / run["rate"] / collecting
    first, last = median(sizes[:10]), median(sizes[-10:])
    print(f"A learner {slower:.0f} times too slow: {first:,.0f} MB at first, {last:,.0f} MB {len(sizes)} rounds later")


def scores() -> None:
    from ding_lite.config.nesting import merged
    from ding_lite.config.reading import load_config
    from ding_lite.entry import eval, parallel_pipeline

    for name in ("cartpole_dqn", "cartpole_ppo", "cartpole_impala", "pendulum_sac"):
        each = []
        for seed in range(3):
            with tempfile.TemporaryDirectory() as folder:
                own = dict(exp_name=folder, log_level="warning", parallel=dict(collectors=2))
                config = merged(load_config(ROOT / "configs" / f"{name}.py"), own)
                parallel_pipeline(config, seed)
                each.append(
                    eval(merged(config, dict(env=dict(n_evaluator_episode=100))), 1000 + seed, load_path=folder)
                )
        print(name, *(f"{score:.0f}" for score in each), flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speedup, scaling, throughput, messages, memory, scores)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
