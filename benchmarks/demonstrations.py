"""`dqn` on MiniGrid's DoorKey-8x8, with ten demonstrations by a planner and without. The score is the share of
100 fresh episodes in which the final weights reach the goal.

Stop it at any time and start it again. To try other options, give `--set` with other `--seeds` and another `--folder`.
"""

import argparse
from collections import deque
from collections.abc import Iterator
from functools import partial, reduce
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium
import numpy as np

from benchmarks.peers import ROOT
from benchmarks.resumable import Result, measure_missing, measured
from benchmarks.scores import FRESH_SEED, ON_ONE_CORE
from ding_lite import load_policy, serial_pipeline
from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import merged

ENV_ID = "minigrid:MiniGrid-DoorKey-8x8-v0"
STEPS = 100_000
DEMONSTRATIONS = 10
EPISODES = 100
LEFT, RIGHT, FORWARD, PICK_UP, TOGGLE = 0, 1, 2, 3, 5
_HEADINGS = (1, 0), (0, 1), (-1, 0), (0, -1)


def path_to(world: Any, thing: str) -> list[int]:
    """The fewest moves after which the agent faces `thing`, found by breadth-first search."""
    start = (*map(int, world.agent_pos), int(world.agent_dir))
    paths: dict[tuple[int, ...], list[int]] = {start: []}
    waiting = deque([start])
    while True:
        state = waiting.popleft()
        x, y, heading = state
        ahead = x + _HEADINGS[heading][0], y + _HEADINGS[heading][1]
        cell = world.grid.get(*ahead)
        if cell is not None and cell.type == thing:
            return paths[state]
        moves = {LEFT: (x, y, (heading - 1) % 4), RIGHT: (x, y, (heading + 1) % 4)}
        if cell is None or cell.can_overlap():
            moves[FORWARD] = (*ahead, heading)
        for move, reached in moves.items():
            if reached not in paths:
                paths[reached] = [*paths[state], move]
                waiting.append(reached)


def planned(world: Any) -> Iterator[int]:
    """The actions of one episode. Each leg is planned once the actions before it have been taken."""
    for thing, last_move in ("key", PICK_UP), ("door", TOGGLE), ("goal", FORWARD):
        yield from [*path_to(world, thing), last_move]


def record(path: Path, seed: int) -> None:
    env = gymnasium.make(ENV_ID)
    rows = []
    for episode in range(DEMONSTRATIONS):
        obs, _ = env.reset(seed=DEMONSTRATIONS * seed + episode)
        for action in planned(env.unwrapped):
            after, reward, terminated, _, _ = env.step(action)
            row = dict(action=action, reward=reward, terminated=terminated)
            rows.append(row | {f"obs/{key}": obs[key] for key in ("image", "direction")})
            obs = after
    np.savez(path, allow_pickle=False, **{key: np.array([row[key] for row in rows]) for key in rows[0]})


def success_rate(run_dir: Path) -> float:
    policy = load_policy(run_dir / "ckpt" / "ckpt_last.pth.tar")
    env = gymnasium.make(ENV_ID)
    successes = 0
    for episode in range(EPISODES):
        obs, _ = env.reset(seed=FRESH_SEED + episode)
        terminated = truncated = False
        while not (terminated or truncated):
            obs, _, terminated, truncated, _ = env.step(policy.predict(obs))
        successes += terminated
    return successes / EPISODES


def run(config: dict[str, Any], with_demonstrations: bool, seed: int, run_dir: Path) -> Result:
    if with_demonstrations:
        path = run_dir.with_suffix(".npz")
        record(path, seed)
        config = merged(config, dict(policy=dict(collect=dict(demo_path=path))))
    result = serial_pipeline(config | dict(exp_name=run_dir), seed, resume=run_dir.exists()).result or {}
    return dict(success=success_rate(run_dir), seconds=result["wall_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sides", nargs="*", default=["shown", "alone"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "demonstrations")
    args = parser.parse_args()
    # With γ 0.99 a wasted move costs too little to show in the values, and the greedy policy goes in circles.
    policy = dict(type="dqn", discount_factor=0.9)
    config = merged(dict(max_env_step=STEPS, env=dict(env_id=ENV_ID), policy=policy), ON_ONE_CORE)
    config = reduce(with_assignment, args.set, config)
    for side in args.sides:
        jobs = {f"{side}_{seed}": partial(run, config, side == "shown", seed) for seed in args.seeds}
        measure_missing(args.folder, jobs)
        rates = [result["success"] for result in measured(args.folder, jobs)]
        print(f"| {side} | {median(rates or [np.nan]):.0%} | {', '.join(f'{rate:.0%}' for rate in rates)} |")


if __name__ == "__main__":
    main()
