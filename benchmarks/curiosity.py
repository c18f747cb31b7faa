"""`policy.curiosity=dict()` on tasks whose reward is hard to find, and on two where it is not, beside the same runs
without it. The score is the mean return of the final weights in 30 fresh episodes.

Stop it at any time and start it again. To try other options, give `--set` with other `--seeds` and another `--folder`.
"""

import argparse
from functools import partial, reduce
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.peers import ROOT
from benchmarks.resumable import Result, measure_missing, measured
from benchmarks.scores import ON_ONE_CORE, score_of
from ding_lite import serial_pipeline
from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import merged

TASKS = {  # the name ends in the algorithm
    "doorkey_ppo": ("minigrid:MiniGrid-DoorKey-8x8-v0", 500_000),
    "multiroom_ppo": ("minigrid:MiniGrid-MultiRoom-N4-S5-v0", 200_000),
    "mountaincar_ppo": ("MountainCarContinuous-v0", 100_000),
    "mountaincar_sac": ("MountainCarContinuous-v0", 100_000),
    "cartpole_ppo": ("CartPole-v1", 100_000),
    "halfcheetah_ppo": ("HalfCheetah-v5", 1_000_000),
}
SIDES: dict[str, list[str]] = {"curious": ["policy.curiosity={}"], "plain": [], "rnd": ["policy.curiosity.type=rnd"]}
_EPISODES = 30


def run(config: dict[str, Any], seed: int, run_dir: Path) -> Result:
    serial_pipeline(config | dict(exp_name=run_dir), seed, resume=run_dir.exists())
    return dict(score=score_of(config, seed, run_dir, episodes=_EPISODES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=["curious", "plain"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "curiosity")
    args = parser.parse_args()
    for task in args.tasks:
        env_id, steps = TASKS[task]
        plain = dict(max_env_step=steps, env=dict(env_id=env_id), policy=dict(type=task.rpartition("_")[2]))
        for side in args.sides:
            config = reduce(with_assignment, SIDES[side] + args.set, merged(plain, ON_ONE_CORE))
            jobs = {f"{task}_{side}_{seed}": partial(run, config, seed) for seed in args.seeds}
            measure_missing(args.folder, jobs)
            scores = [result["score"] for result in measured(args.folder, jobs)]
            if scores:
                print(f"| `{task}` | {side} | {median(scores):.4g} | {', '.join(f'{x:.4g}' for x in scores)} |")


if __name__ == "__main__":
    main()
