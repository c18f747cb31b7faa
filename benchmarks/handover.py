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
from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import merged
from ding_lite.experiment.metrics import read_metrics

ENV_ID = "LunarLander-v3"
STEPS = 300_000
LOGGED_EPISODES = 50
SOLVED = 200
IDLE, LEFT_ENGINE, MAIN_ENGINE, RIGHT_ENGINE = range(4)


def rule(obs: np.ndarray) -> int:
    """Fall slowly, and lean against any drift. The rule never steers towards the pad."""
    _, _, drift, climb, angle, spin, left_leg, right_leg = obs
    if left_leg and right_leg:
        return IDLE
    if climb < -0.3:
        return MAIN_ENGINE
    tilt = angle + spin - drift / 2
    if abs(tilt) < 0.1:
        return IDLE
    return RIGHT_ENGINE if tilt > 0 else LEFT_ENGINE


def play(choose: Callable[[np.ndarray], Any], first_seed: int, episodes: int) -> tuple[float, dict[str, np.ndarray]]:
    """The mean return of `choose`, and a log of its observations and actions."""
    env = gymnasium.make(ENV_ID)
    returns, observations, actions = [], [], []
    for episode in range(episodes):
        obs, _ = env.reset(seed=first_seed + episode)
        episode_return = 0.0
        terminated = truncated = False
        while not (terminated or truncated):
            action = choose(obs)
            observations.append(obs)
            actions.append(action)
            obs, reward, terminated, truncated, _ = env.step(action)
            episode_return += float(reward)
        returns.append(episode_return)
    return fmean(returns), dict(obs=np.array(observations), action=np.array(actions))


def run(config: dict[str, Any], from_logs: bool, seed: int, run_dir: Path) -> Result:
    if from_logs and not run_dir.exists():
        logs = run_dir.with_suffix(".npz")
        np.savez(logs, allow_pickle=False, **play(rule, LOGGED_EPISODES * seed, LOGGED_EPISODES)[1])
        policy = dict(type="bc", collect=dict(data_path=logs))
        cloning = dict(exp_name=f"{run_dir}_bc", env=dict(env_id=ENV_ID), policy=policy)
        clone = serial_pipeline(merged(cloning, ON_ONE_CORE), seed, max_train_iter=5000)
        hook = dict(load_ckpt_before_run=str(clone.run_dir))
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
    rule_score, _ = play(rule, FRESH_SEED, 300)
    random_score, _ = play(lambda _: rng.integers(4), FRESH_SEED, 300)
    print(f"The rule scores {rule_score:.0f}, and random play {random_score:.0f}.")
    for side in args.sides:
        jobs = {f"{side}_{seed}": partial(run, config, side == "cloned", seed) for seed in args.seeds}
        measure_missing(args.folder, jobs)
        results = measured(args.folder, jobs)
        if not results:
            continue
        cells = []
        for figure in ("lowest", "solved_at", "score"):
            values = [result[figure] for result in results]
            by_seed = "; ".join(f"{value:,.0f}" for value in values)
            cells.append(f"{median(values):,.0f} ({by_seed})")
        print(f"| {side} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
