"""The parallel pipeline's speed, memory and scores. Name the parts to run, such as `goal` or `costly_env`."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median, variance
from typing import Any

from benchmarks.parallel_rate import UNTIMED_ROUNDS, WORKLOADS, Costly, Frames
from benchmarks.peers import ROOT, install, measure, median_and_range
from benchmarks.scores import SOLVED_AT, score_of
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config
from ding_lite.entry import parallel_pipeline, serial_pipeline
from ding_lite.experiment.metrics import read_metrics

PIPELINES: dict[str, Any] = {"serial": serial_pipeline, "parallel": parallel_pipeline}
TWO_COLLECTORS: dict[str, Any] = dict(parallel=dict(collectors=2))  # which a serial run ignores


def _time_to_stop_value(runs: dict[str, tuple[Any, dict[str, Any]]]) -> None:
    """Time each pipeline and config on seeds 0 to 9, in turns. Start-up and evaluations are included."""
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    steps: dict[str, list[float]] = {name: [] for name in runs}
    for seed in range(10):
        for name, (pipeline, config) in runs.items():
            with tempfile.TemporaryDirectory() as folder:
                started = time.perf_counter()
                run = pipeline(config | TWO_COLLECTORS | dict(exp_name=folder, log_level="warning"), seed)
                elapsed = time.perf_counter() - started
                last = read_metrics(run.run_dir)[-1]
            seconds[name].append(elapsed)
            steps[name].append(last["env_step"])
            print(
                f"{name} {seed} {elapsed:.1f} s, {last['env_step']:,} steps {last['eval/return_mean']:.0f}", flush=True
            )
    for name in runs:
        print(f"{name}: {median_and_range(seconds[name])} s, {median_and_range(steps[name])} steps")


def goal() -> None:
    """Wall time until an evaluation solves LunarLander."""
    overrides = dict(env=dict(stop_value=SOLVED_AT["lunarlander"]))
    config = merged(load_config(ROOT / "configs" / "lunarlander_ppo.py"), overrides)
    _time_to_stop_value({name: (pipeline, config) for name, pipeline in PIPELINES.items()})


def costly_env() -> None:
    """Wall time until an evaluation of default PPO solves a CartPole that computes for 1 ms a step."""

    def config(**manager: str) -> dict[str, Any]:
        env = dict(type=Costly, stop_value=SOLVED_AT["cartpole"], manager=manager)
        return dict(env=env, policy=dict(type="ppo"), max_env_step=90_000)

    runs = {
        "serial, base": (serial_pipeline, config(type="base")),
        "serial, subprocess": (serial_pipeline, config(type="subprocess")),
        "parallel": (parallel_pipeline, config()),
    }
    _time_to_stop_value(runs)


def samples() -> None:
    """Default PPO's mean training return over its first 16 collections of CartPole."""
    config = dict(log_level="warning", max_env_step=16_384, env=dict(env_id="CartPole-v1"), policy=dict(type="ppo"))
    returns: dict[str, list[float]] = {name: [] for name in PIPELINES}
    for seed in range(30):
        for name, pipeline in PIPELINES.items():
            with tempfile.TemporaryDirectory() as folder:
                lines = read_metrics(pipeline(config | TWO_COLLECTORS | dict(exp_name=folder), seed).run_dir)
            returns[name].append(mean(line["collect/return_mean"] for line in lines if "collect/return_mean" in line))
    serial, parallel = map(mean, returns.values())
    error = sum(variance(by_seed) / len(by_seed) for by_seed in returns.values()) ** 0.5 / serial
    print(
        f"serial {serial:.0f}, parallel {parallel:.0f}: {parallel / serial:.0%}, with a standard error of {error:.0%}"
    )


def speedup() -> None:
    """Each parallel run's speed over that of the serial run before it.

    The upper bound is perfect overlap, where a run takes only the longer of its learning and its collecting.
    """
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
    for library, peer in (("ding_lite", None), ("RLlib", "rllib")):
        rates = {count: measure(peer, "parallel_rate", library, "sleepy", count, 5)["rate"] for count in (1, 8)}
        print(f"{library}: {rates[1]:,.0f} and {rates[8]:,.0f} steps/s, {rates[8] / rates[1] / 8:.0%} of linear")


def throughput() -> None:
    """MB per second from a collector to the learner. A transition carries two frames: its observation and the next."""
    for name, host in (("IPC", ()), ("TCP with CURVE", ("127.0.0.1",))):
        runs = [measure(None, "parallel_rate", "ding_lite", "images", 1, 2, *host) for _ in range(3)]
        rates = [run["rate"] * 2 * Frames.frame.nbytes / 1e6 for run in runs]
        print(f"{name}: {median_and_range(rates)} MB/s")


def messages() -> None:
    """The learner's cost of sending weights, and of taking in and checking a small rollout."""
    runs = [measure(None, "parallel_rate", "ding_lite", "messages", 1, 2)["cpu_per_round"] for _ in range(3)]
    microseconds = [1e6 * seconds for seconds in runs]
    print(f"{median_and_range(microseconds)} microseconds of the learner's CPU for each rollout")


def memory() -> None:
    """Whether memory stays flat when the learner is far slower than its collectors."""
    run = measure(None, "parallel_rate", "ding_lite", "slow_learner", 2, 20)
    sizes = run["megabytes"][UNTIMED_ROUNDS:]
    collecting = (run["envs"] + run["acting"]) / len(run["megabytes"])
    slower = WORKLOADS["slow_learner"]["n_sample"] / run["rate"] / collecting
    first, last = median(sizes[:10]), median(sizes[-10:])
    print(f"A learner {slower:.0f} times too slow: {first:,.0f} MB at first, {last:,.0f} MB {len(sizes)} rounds later")


def scores() -> None:
    for name in ("cartpole_dqn", "cartpole_ppo", "cartpole_impala", "pendulum_sac"):
        by_seed = []
        for seed in range(3):
            with tempfile.TemporaryDirectory() as folder:
                overrides = dict(exp_name=folder, log_level="warning", parallel=dict(collectors=2))
                config = merged(load_config(ROOT / "configs" / f"{name}.py"), overrides)
                parallel_pipeline(config, seed)
                by_seed.append(score_of(config, seed, Path(folder)))
        print(name, *(f"{score:.0f}" for score in by_seed), flush=True)


if __name__ == "__main__":
    every_part = goal, costly_env, samples, speedup, scaling, throughput, messages, memory, scores
    parts = {part.__name__: part for part in every_part}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
