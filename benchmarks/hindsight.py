"""`sac` on PointMaze, with hindsight replay and without. The score is the share of the last evaluation's episodes
that reach the goal.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.peers import ROOT
from benchmarks.resumable import Result, measure_missing, measured
from benchmarks.scores import ON_ONE_CORE, SEEDS
from ding_lite import serial_pipeline
from ding_lite.config.nesting import merged

PLAIN: dict[str, Any] = dict(
    max_env_step=20_000,
    env=dict(
        env_id="gymnasium_robotics:PointMaze_Open-v3",
        continuing_task=False,
        max_episode_steps=100,
        n_evaluator_episode=50,
    ),
    policy=dict(
        type="sac",
        random_collect_size=600,
        model=dict(actor_head_hidden_size=64, critic_head_hidden_size=64),
        learn=dict(discount_factor=0.95, batch_size=128),
    ),
)
SIDES = dict(hindsight=merged(PLAIN, dict(policy=dict(other=dict(replay_buffer=dict(her={}))))), plain=PLAIN)


def run(side: str, seed: int, run_dir: Path) -> Result:
    serial_pipeline(merged(SIDES[side], ON_ONE_CORE) | dict(exp_name=run_dir), seed, resume=run_dir.exists())
    last_line = (run_dir / "metrics.jsonl").read_text().splitlines()[-1]
    return dict(score=json.loads(last_line)["eval/success_rate"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "hindsight")
    folder = parser.parse_args().folder
    for side in SIDES:
        jobs = {f"{side}_{seed}": partial(run, side, seed) for seed in SEEDS}
        measure_missing(folder, jobs)
        print(f"{side}:", *(f"{result['score']:.0%}" for result in measured(folder, jobs)))


if __name__ == "__main__":
    main()
