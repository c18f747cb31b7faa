"""LunarLander from the logs of a mediocre rule: `bc` and then an online algorithm, beside that algorithm alone.

Stop it at any time and start it again. To try other options, give `--set` with other `--seeds` and another `--folder`.
"""

import argparse
from collections.abc import Callable
from functools import partial, reduce
from math import inf
from pathlib import Path
from statistics import fmean, median
from typing import Any

import gymnasium
import numpy as np

from benchmarks.peers import ROOT
from benchmarks.resumable import Result, measure_missing, measured
from benchmarks.scores import FRESH_SEED, ON_ONE_CORE, score_of
from ding_lite import serial_pipeline
from ding_lite.config.nesting import merged, with_assignment
from ding_lite.experiment.metrics import read_metrics

ENV_ID, STEPS, LOGGED_EPISODES, SOLVED = "LunarLander-v3", 300_000, 50, 200
IDLE, LEFT_ENGINE, MAIN_ENGINE, RIGHT_ENGINE = range(4)


def rule(obs: np.ndarray) -> int:
    """Fall slowly, and lean against any drift. It never steers towards the pad."""
    _, _, drift, climb, angle, spin, left_leg, right_leg = obs
    if left_leg and right_leg:
        return IDLE
    if climb < -0.3:
        return MAIN_ENGINE
    return IDLE if abs(tilt := angle + spin - drift / 2) < 0.1 else RIGHT_ENGINE if tilt > 0 else LEFT_ENGINE


def play(choose: Callable[[np.ndarray], Any], first_seed: int, episodes: int) -> tuple[float, dict[str, np.ndarray]]:
    """The mean return, and the log."""
    env, returns, log = gymnasium.make(ENV_ID), [], []
    for episode in range(episodes):
        (obs, _), is_over = env.reset(seed=first_seed + episode), False
        returns.append(0.0)
        while not is_over:
            log.append((obs, action := choose(obs)))
            obs, reward, terminated, truncated, _ = env.step(action)
            returns[-1], is_over = returns[-1] + float(reward), terminated or truncated
    return fmean(returns), dict(zip(("obs", "action"), map(np.array, zip(*log))))


def run(config: dict[str, Any], from_logs: bool, seed: int, run_dir: Path) -> Result:
    if from_logs and not run_dir.exists():
        logs = run_dir.with_suffix(".npz")
        np.savez(logs, allow_pickle=False, **play(rule, LOGGED_EPISODES * seed, LOGGED_EPISODES)[1])
        policy = dict(type="bc", collect=dict(data_path=logs))
        cloning = dict(exp_name=f"{run_dir}_bc", env=dict(env_id=ENV_ID), policy=policy)
        hook = dict(
            load_ckpt_before_run=str(serial_pipeline(merged(cloning, ON_ONE_CORE), seed, max_train_iter=5000).run_dir)
        )
        config = merged(config, dict(policy=dict(learn=dict(learner=dict(hook=hook)))))
    serial_pipeline(config | dict(exp_name=run_dir), seed, resume=run_dir.exists())
    curve = [
        (line["env_step"], line["eval/return_mean"]) for line in read_metrics(run_dir) if "eval/return_mean" in line
    ]
    solved_at = next((step for step, score in curve if score >= SOLVED), inf)
    return dict(lowest=min(score for _, score in curve), solved_at=solved_at, score=score_of(config, seed, run_dir))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sides", nargs="*", default=["cloned", "alone"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "handover")
    args = parser.parse_args()
    policy = dict(type="ppo", eval=dict(evaluator=dict(eval_freq=400)))  # about every 10,000 env steps
    config = dict(max_env_step=STEPS, env=dict(env_id=ENV_ID, n_evaluator_episode=20), policy=policy)
    config = reduce(with_assignment, args.set, merged(config, ON_ONE_CORE))
    rng = np.random.default_rng(0)
    ruled, at_random = (play(choose, FRESH_SEED, 300)[0] for choose in (rule, lambda _: rng.integers(4)))
    print(f"The rule scores {ruled:.0f}, and random play {at_random:.0f}. Floor: {0.8 * ruled + 0.2 * at_random:.0f}.")
    for side in args.sides:
        jobs = {f"{side}_{seed}": partial(run, config, side == "cloned", seed) for seed in args.seeds}
        measure_missing(args.folder, jobs)
        if runs := measured(args.folder, jobs):
            columns = [[each[key] for each in runs] for key in ("lowest", "solved_at", "score")]
            cells = (f"{median(values):,.0f} ({'; '.join(f'{x:,.0f}' for x in values)})" for values in columns)
            print(f"| {side} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
