"""How near the scheduling example comes to the optimal rule, and what share of a run its diagnostics take."""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from benchmarks.peers import ROOT
from ding_lite import load_policy, serial_pipeline
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config
from examples import scheduling as example

_EPISODES = 500
_DIAGNOSTICS = {  # `Learner.metrics` averages the losses too
    "ding_lite.worker.learner.Learner.metrics": "training figures",
    "ding_lite.policy.on_policy.explained_variance": "training figures",
    "ding_lite.worker.training_sample.TrainingSample.see": "findings",
    "ding_lite.worker.evaluator._GreedyPlayer.clipped_inputs": "findings",
    "ding_lite.entry.result.findings_of": "findings",
    "ding_lite.worker.evaluator.Evaluator._played_baselines": "random play",
}
_RUNS = ("configs/pendulum_ppo.py", "configs/acrobot_dqn.py", "configs/pendulum_sac.py", "dizoo/trading/dqn_config.py")


def cost(choose: Callable[[Any], Any], jobs: int) -> float:
    """The weighted completion time under `choose`, summed over the episodes."""
    env = example.Machine(jobs)
    total = 0.0
    for seed in range(_EPISODES):
        obs, _ = env.reset(seed=10**6 + seed)
        done = False
        while not done:
            obs, reward, done, _, _ = env.step(choose(obs))
            total -= reward
    return total


def scheduling(folder: str) -> None:
    for seed in 1, 2, 3:
        run_dir = serial_pipeline(example.config | dict(exp_name=f"{folder}/{seed}", log_level="error"), seed).run_dir
        policy = load_policy(f"{run_dir}/ckpt/ckpt_last.pth.tar")
        for jobs in 10, 20:
            excess = cost(policy.predict, jobs) / cost(example.weighted_shortest_first, jobs) - 1
            print(f"Seed {seed}: {excess:.2%} over the optimum on {jobs} jobs")


def diagnostics(folder: str) -> None:
    def timed(target: str, part: str) -> Any:
        """A patch that adds the time spent in the function `target` to `seconds[part]`."""

        def wrapper(*arguments: Any) -> Any:
            started = time.perf_counter()
            result = original(*arguments)
            seconds[part] += time.perf_counter() - started
            return result

        patcher = patch(target, wrapper)
        original, _ = patcher.get_original()
        return patcher

    for path in _RUNS:
        seconds: defaultdict[str, float] = defaultdict(float)
        with ExitStack() as stack:
            for target, part in _DIAGNOSTICS.items():
                stack.enter_context(timed(target, part))
            overrides = dict(exp_name=f"{folder}/run", log_level="error", policy=dict(num_threads=1))
            result = serial_pipeline(merged(load_config(ROOT / path), overrides)).result
        assert result is not None
        whole = result["wall_seconds"]
        parts = ", ".join(f"{part} {spent / whole:.1%}" for part, spent in seconds.items())
        print(f"{path}: {sum(seconds.values()) / whole:.1%} of {whole:.0f} s ({parts})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["scheduling", "diagnostics"])
    with tempfile.TemporaryDirectory() as scratch:
        {"scheduling": scheduling, "diagnostics": diagnostics}[parser.parse_args().part](scratch)
