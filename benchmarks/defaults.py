"""The defaults of `ppo`, `dqn` and `sac` on varied third-party tasks, beside Stable-Baselines3's defaults.

Stop it at any time and start it again. Two copies may run at once. To try other options, give `--set` with other
`--seeds` and another `--folder`. The mode `tune` runs a study on each task, with seeds that are never published.
"""

import argparse
import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial, reduce
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.peers import ROOT, measure
from benchmarks.resumable import Result, measure_missing, measured
from benchmarks.scores import ON_ONE_CORE, score_of
from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import merged
from ding_lite.experiment.metrics import read_metrics

SUITE = {  # each task's env and env steps; its name ends in the algorithm
    "halfcheetah_ppo": ("HalfCheetah-v5", 1_000_000),
    "hopper_ppo": ("Hopper-v5", 1_000_000),
    "walker2d_ppo": ("Walker2d-v5", 1_000_000),
    "lunarlander_ppo": ("LunarLander-v3", 300_000),
    "doorkey_ppo": ("minigrid:MiniGrid-DoorKey-5x5-v0", 100_000),
    "higherlower_ppo": ("popgym:popgym-HigherLowerEasy-v0", 100_000),
    "acrobot_dqn": ("Acrobot-v1", 100_000),
    "taxi_dqn": ("Taxi-v4", 100_000),
    "highway_dqn": ("highway_env:highway-fast-v0", 10_000),
    "halfcheetah_sac": ("HalfCheetah-v5", 100_000),
}
HELD_OUT = {  # no default was chosen on these
    "bipedalwalker_ppo": ("BipedalWalker-v3", 500_000),
    "doublependulum_ppo": ("InvertedDoublePendulum-v5", 200_000),
    "reacher_ppo": ("Reacher-v5", 200_000),
    "cartpole_dqn": ("CartPole-v1", 100_000),
    "frozenlake_dqn": ("FrozenLake-v1", 100_000),
}
FEW_STEPS = {
    "halfcheetah_xqc": ("HalfCheetah-v5", 100_000),
    "walker2d_xqc": ("Walker2d-v5", 100_000),
    "walker2d_sac": ("Walker2d-v5", 100_000),
}
TASKS = SUITE | HELD_OUT | FEW_STEPS
_EPISODES = 30
_TUNING_SEED = 100


def config_of(task: str, assignments: Sequence[str]) -> dict[str, Any]:
    env_id, steps = TASKS[task]
    config = dict(max_env_step=steps, env=dict(env_id=env_id), policy=dict(type=task.rpartition("_")[2]))
    return reduce(with_assignment, assignments, merged(config, ON_ONE_CORE))


def run_ding_lite(config: dict[str, Any], seed: int, run_dir: Path) -> Result:
    """Train and score one seed. A run that was stopped starts over, so that all its CPU seconds are counted."""
    from ding_lite.entry import serial_pipeline

    shutil.rmtree(run_dir, ignore_errors=True)
    started = time.process_time()
    result = serial_pipeline(config | dict(exp_name=run_dir), seed).result or {}
    seconds = time.process_time() - started
    final, best = (score_of(config, seed, run_dir, weights, _EPISODES) for weights in ("last", "best"))
    untrained = next(line["eval/return_mean"] for line in read_metrics(run_dir) if "eval/return_mean" in line)
    best_gain = max(best, final) - untrained
    kept = (final - untrained) / best_gain if best_gain > 0 else 0.0
    return dict(score=final, kept=kept, seconds=seconds, findings=result["findings"])


def run_sb3(task: str, _: Path) -> Result:
    return measure("sb3", "defaults_sb3", task.rpartition("_")[2], *TASKS[task], _EPISODES)


def table(tasks: Sequence[str], seeds: Sequence[int], folder: Path) -> str:
    rows = ["| Task | Steps | Median | Each seed | Kept | Seconds | SB3 | Its seconds |", "|---" * 8 + "|"]
    for task in tasks:
        runs = measured(folder, (f"{task}_{seed}" for seed in seeds))
        if not runs:
            continue
        scores = [run["score"] for run in runs]
        cells = [
            f"`{task}`",
            f"{TASKS[task][1] // 1000:,}k",
            f"{median(scores):.4g}",
            ", ".join(f"{score:.4g}" for score in scores),
            f"{median(run['kept'] for run in runs):.0%}",
            f"{median(run['seconds'] for run in runs):.0f}",
        ]
        sb3_runs = measured(folder, [f"{task}_sb3"])
        if sb3_runs:
            cells += [f"{sb3_runs[0]['score']:.4g}", f"{sb3_runs[0]['seconds']:.0f}"]
        else:
            cells += ["", ""]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["score", "sb3", "table", "tune"])
    parser.add_argument("tasks", nargs="*", default=list(SUITE))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "defaults")
    args = parser.parse_args()
    jobs: dict[str, Callable[[Path], Result]] = {}
    for task in args.tasks:
        config = config_of(task, args.set)
        if args.mode == "score":
            jobs |= {f"{task}_{seed}": partial(run_ding_lite, config, seed) for seed in args.seeds}
        elif args.mode == "sb3":
            jobs[f"{task}_sb3"] = partial(run_sb3, task)
        elif args.mode == "tune":
            from ding_lite.entry import tune

            study = args.folder / f"{task}_study"
            tune(config | dict(exp_name=study, seed=_TUNING_SEED, log_level="info"), resume=study.exists())
    measure_missing(args.folder, jobs)
    print(table(args.tasks, args.seeds, args.folder))


if __name__ == "__main__":
    main()
