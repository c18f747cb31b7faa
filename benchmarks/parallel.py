"""The parallel pipeline: `goal`, `samples`, `speedup`, `scaling`, `throughput`, `messages`, `memory` and `scores`."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median, variance
from typing import Any

from benchmarks.parallel_rate import UNTIMED_ROUNDS, WORKLOADS, Frames
from benchmarks.peers import ROOT, install, measure, spread
from benchmarks.scores import GOALS, score_of
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config
from ding_lite.entry import parallel_pipeline, serial_pipeline
from ding_lite.experiment.metrics import read_metrics

PIPELINES: dict[str, Any] = {"serial": serial_pipeline, "parallel": parallel_pipeline}


def goal() -> None:
    """Wall time until an evaluation reaches LunarLander's goal, start-up and evaluations included."""
    own = dict(log_level="warning", env=dict(stop_value=GOALS["lunarlander"]))
    config = merged(load_config(ROOT / "configs" / "lunarlander_ppo.py"), own)
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in PIPELINES}
    for seed in range(10):
        for name, pipeline in PIPELINES.items():
            with tempfile.TemporaryDirectory() as folder:
                started = time.perf_counter()
                last = read_metrics(pipeline(config | dict(exp_name=folder), seed).run_dir)[-1]
                runs[name].append((time.perf_counter() - started, last["env_step"]))
            print(
                name,
                seed,
                "{:.1f} s, {:,} steps".format(*runs[name][-1]),
                f"{last['eval/return_mean']:.0f}",
                flush=True,
            )
    for name, each in runs.items():
        print(f"{name}: {spread([own[0] for own in each])} s, {spread([own[1] for own in each])} steps")


def samples() -> None:
    """Default PPO's mean training return over its first 16 collections of CartPole."""
    config = dict(log_level="warning", max_env_step=16_384, env=dict(env_id="CartPole-v1"), policy=dict(type="ppo"))
    returns: dict[str, list[float]] = {name: [] for name in PIPELINES}
    for seed in range(30):
        for name, pipeline in PIPELINES.items():
            with tempfile.TemporaryDirectory() as folder:
                lines = read_metrics(pipeline(config | dict(exp_name=folder), seed).run_dir)
            returns[name].append(mean(line["collect/return_mean"] for line in lines if "collect/return_mean" in line))
    serial, parallel = map(mean, returns.values())
    error = sum(variance(each) / len(each) for each in returns.values()) ** 0.5 / serial
    print(
        f"serial {serial:.0f}, parallel {parallel:.0f}: {parallel / serial:.0%}, with a standard error of {error:.0%}"
    )


def speedup() -> None:
    """Each parallel run beside the serial one before it. Perfect overlap would leave only the longer of two halves."""
    ratios, bounds = [], []
    for _ in range(9):
        serial, parallel = (measure(None, "parallel_rate", "ding_lite", "balanced", count, 3) for count in (0, 1))
        halves = serial["learning"], serial["envs"] + serial["acting"]
        ratios.append(parallel["rate"] / serial["rate"])
        bounds.append(sum(halves) / max(halves))
        print(f"serial {serial['rate']:,.0f}, parallel {parallel['rate']:,.0f}: {ratios[-1]:.2f}x of {bounds[-1]:.2f}x")
    print(
        f"median {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}); overlap allows {median(bounds):.2f}x"
    )
    install("rllib")
    for collectors in (0, 1):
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
    for name in ("cartpole_dqn", "cartpole_ppo", "cartpole_impala", "pendulum_sac"):
        each = []
        for seed in range(3):
            with tempfile.TemporaryDirectory() as folder:
                own = dict(exp_name=folder, log_level="warning", parallel=dict(collectors=2))
                config = merged(load_config(ROOT / "configs" / f"{name}.py"), own)
                parallel_pipeline(config, seed)
                each.append(score_of(config, seed, Path(folder)))
        print(name, *(f"{score:.0f}" for score in each), flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (goal, samples, speedup, scaling, throughput, messages, memory, scores)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
