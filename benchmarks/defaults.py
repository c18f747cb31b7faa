"""The defaults of `ppo`, `dqn` and `sac` on varied third-party tasks, beside 0.2.0's and Stable-Baselines3's.

Stop it at any time and start it again. Two copies may run at once. The modes:

- `score` trains for each task's env steps. To try other options, give `--set` with other `--seeds` and `--label`.
- `timed` trains with no limit but `max_seconds`, which is the time that `score` took.
- `sb3` trains Stable-Baselines3 on one seed.
- `table` prints what has been measured, and `tune` runs a study on seeds that are never published.
"""

import argparse
import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial, reduce
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

import gymnasium

import benchmarks.suite_envs  # noqa: F401
from benchmarks.peers import ROOT, install, measure
from benchmarks.resumable import Result, measure_missing, measured
from benchmarks.scores import ON_ONE_CORE, score_of
from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import merged


class SuiteTask(NamedTuple):
    env_id: str
    steps: int
    episodes: int = 30  # that score a policy; short and noisy episodes need more


# Each task's name ends in its algorithm. The two halves were fixed before any run on the second.
CHOOSING = {
    "halfcheetah_ppo": SuiteTask("HalfCheetah-v5", 1_000_000),
    "hopper_ppo": SuiteTask("Hopper-v5", 1_000_000),
    "walker2d_ppo": SuiteTask("Walker2d-v5", 1_000_000),
    "bipedalwalker_ppo": SuiteTask("BipedalWalker-v3", 500_000),
    "doublependulum_ppo": SuiteTask("InvertedDoublePendulum-v5", 200_000),
    "reacher_ppo": SuiteTask("Reacher-v5", 200_000, 100),
    "lunarlander_ppo": SuiteTask("LunarLander-v3", 300_000),
    "doorkey_ppo": SuiteTask("minigrid:MiniGrid-DoorKey-5x5-v0", 100_000),
    "asterix_ppo": SuiteTask("MinAtar/Asterix-v1", 300_000, 100),
    "cartpole_dqn": SuiteTask("CartPole-v1", 100_000),
    "acrobot_dqn": SuiteTask("Acrobot-v1", 100_000),
    "lunarlander_dqn": SuiteTask("LunarLander-v3", 200_000),
    "taxi_dqn": SuiteTask("Taxi-v4", 100_000, 100),
    "frozenlake_dqn": SuiteTask("FrozenLake-v1", 100_000, 500),
    "asterix_dqn": SuiteTask("MinAtar/Asterix-v1", 200_000, 100),
    "halfcheetah_sac": SuiteTask("HalfCheetah-v5", 50_000),
    "hopper_sac": SuiteTask("Hopper-v5", 50_000),
    "reachereasy_sac": SuiteTask("Control/ReacherEasy-v1", 50_000),
}
HELD_OUT = {  # no default was chosen on these envs
    "ant_ppo": SuiteTask("Ant-v5", 1_000_000),
    "swimmer_ppo": SuiteTask("Swimmer-v5", 300_000),
    "pusher_ppo": SuiteTask("Pusher-v5", 300_000, 100),
    "swingup_ppo": SuiteTask("Control/CartpoleSwingup-v1", 200_000),
    "breakout_ppo": SuiteTask("MinAtar/Breakout-v1", 500_000, 100),
    "lavagap_ppo": SuiteTask("minigrid:MiniGrid-LavaGapS6-v0", 100_000, 100),
    "blackjack_dqn": SuiteTask("Blackjack-v1", 50_000, 10_000),
    "cliff_dqn": SuiteTask("SlipperyCliff-v1", 100_000, 200),
    "invaders_dqn": SuiteTask("MinAtar/SpaceInvaders-v1", 200_000, 100),
    "obstacles_dqn": SuiteTask("minigrid:MiniGrid-Dynamic-Obstacles-6x6-v0", 50_000, 200),
    "ballincup_sac": SuiteTask("Control/BallInCupCatch-v1", 50_000),
    "fingerspin_sac": SuiteTask("Control/FingerSpin-v1", 50_000),
    "walkerwalk_sac": SuiteTask("Control/WalkerWalk-v1", 50_000),
}
FEW_STEPS = {
    f"{body.lower()}100k_{algorithm}": SuiteTask(f"{body}-v5", 100_000)
    for body in ("HalfCheetah", "Walker2d")
    for algorithm in ("xqc", "sac")
}
TASKS = CHOOSING | HELD_OUT | FEW_STEPS
_GROUPS = dict(choosing=CHOOSING, held_out=HELD_OUT)
_TUNING_SEED = 100
_LEVEL = 0.05  # a gap within this share of the gain over random play is a tie


def algorithm_of(task: str) -> str:
    return task.rpartition("_")[2]


def config_of(task: str, assignments: Sequence[str] = ()) -> dict[str, Any]:
    env_id, steps, _ = TASKS[task]
    config = dict(max_env_step=steps, env=dict(env_id=env_id), policy=dict(type=algorithm_of(task)))
    return reduce(with_assignment, assignments, merged(config, ON_ONE_CORE))


def run_ding_lite(config: dict[str, Any], episodes: int, seed: int, run_dir: Path) -> Result:
    """Train and score one seed. A run that was stopped starts over, so that all its seconds are counted."""
    from ding_lite.entry import serial_pipeline

    shutil.rmtree(run_dir, ignore_errors=True)
    started = time.process_time()
    result = serial_pipeline(config | dict(exp_name=run_dir), seed).result or {}
    seconds = time.process_time() - started
    final, best = (score_of(config, seed, run_dir, weights, episodes) for weights in ("last", "best"))
    shutil.rmtree(run_dir / "ckpt")
    return dict(score=final, best=best, seconds=seconds, env_step=result["env_step"], findings=result["findings"])


def run_sb3(task: str, _: Path) -> Result:
    install("sb3")
    result: Result = measure("sb3", "defaults_sb3", algorithm_of(task), *TASKS[task])
    return result


def run_random(task: str, _: Path) -> Result:
    env = gymnasium.make(TASKS[task].env_id)
    env.reset(seed=0)
    env.action_space.seed(0)
    total = 0.0
    for _episode in range(TASKS[task].episodes):
        env.reset()
        is_over = False
        while not is_over:
            _obs, reward, terminated, truncated, _info = env.step(env.action_space.sample())
            total += float(reward)
            is_over = terminated or truncated
    return dict(score=total / TASKS[task].episodes)


def interquartile_mean(values: Sequence[float]) -> float:
    """The mean of the middle half of the values. Each is counted four times, so that the quarters are whole."""
    quadrupled = sorted([*values] * 4)
    return mean(quadrupled[len(values) : 3 * len(values)])


def table(tasks: Sequence[str], seeds: Sequence[int], folder: Path, label: str) -> str:
    """A row for each task, and under them the comparison with the runs labelled `0.2.0` and with SB3."""
    measure_missing(folder / "random", {task: partial(run_random, task) for task in tasks})
    rows = [
        "| Task | Env steps | Random | 0.2.0 | Now (each seed) | Gain ratio | SB3 | Kept | Kept, timed | Seconds |",
        "|---" * 10 + "|",
    ]
    scaled: dict[str, list[float]] = {"0.2.0": [], "now": []}
    level_with_sb3 = []
    for task in tasks:
        names = [f"{task}_{seed}" for seed in seeds]
        now, before, timed = (measured(folder / side, names) for side in (label, "0.2.0", f"{label}_timed"))
        if not now:
            continue
        random = measured(folder / "random", [task])[0]["score"]
        gain = _median_score(now) - random
        old = ratio = peer = ""
        if before:
            old_gain = _median_score(before) - random
            old, ratio = f"{_median_score(before):.4g}", f"{gain / old_gain:.2f}×" if old_gain > 0 else ""
            for side, runs in zip(scaled, (before, now)):
                scaled[side] += [(run["score"] - random) / max(gain, old_gain) for run in runs]
        for run in measured(folder / "sb3", [task]):
            peer = f"{run['score']:.4g}"
            level_with_sb3.append(gain >= (1 - _LEVEL) * (run["score"] - random))
        each_seed = ", ".join(f"{run['score']:.4g}" for run in now)
        cells = [f"`{task}`", f"{TASKS[task].steps // 1000:,}k", f"{random:.4g}", old]
        cells += [f"{_median_score(now):.4g} ({each_seed})", ratio, peer, _kept(now, random), _kept(timed, random)]
        cells.append(f"{median(run['seconds'] for run in now):.0f}")
        rows.append(f"| {' | '.join(cells)} |")
    if scaled["now"]:
        old_mean, new_mean = map(interquartile_mean, scaled.values())
        rows.append(f"\nInterquartile mean: {new_mean:.3f} against {old_mean:.3f}, {new_mean / old_mean - 1:+.0%}")
    if level_with_sb3:
        rows.append(f"Level with SB3 or ahead on {sum(level_with_sb3)} of {len(level_with_sb3)}")
    return "\n".join(rows)


def _median_score(runs: Sequence[Result]) -> float:
    return float(median(run["score"] for run in runs))


def _kept(runs: Sequence[Result], random: float) -> str:
    """The last weights' gain over random play, as a share of the best checkpoint's; the median of the runs."""
    gains = [(run["score"] - random, max(run["score"], run["best"]) - random) for run in runs]
    return f"{median(last / best if best > 0 else 0.0 for last, best in gains):.0%}" if runs else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["score", "timed", "sb3", "table", "tune"])
    parser.add_argument("tasks", nargs="*", default=["held_out"], help="tasks, or the halves choosing and held_out")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--label", default="now")
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "defaults")
    args = parser.parse_args()
    tasks = [task for name in args.tasks for task in _GROUPS.get(name, [name])]
    jobs: dict[str, Callable[[Path], Result]] = {}
    for task in tasks:
        config, episodes = config_of(task, args.set), TASKS[task].episodes
        if args.mode == "timed":
            runs = measured(args.folder / args.label, (f"{task}_{seed}" for seed in args.seeds))
            config |= dict(max_env_step=None, max_seconds=median(run["seconds"] for run in runs))
        if args.mode in ("score", "timed"):
            jobs |= {f"{task}_{seed}": partial(run_ding_lite, config, episodes, seed) for seed in args.seeds}
        elif args.mode == "sb3":
            jobs[task] = partial(run_sb3, task)
        elif args.mode == "tune":
            from ding_lite.entry import tune

            study = args.folder / f"{task}_study"
            tune(config | dict(exp_name=study, seed=_TUNING_SEED, log_level="info"), resume=study.exists())
    side = dict(sb3="sb3", timed=f"{args.label}_timed").get(args.mode, args.label)
    measure_missing(args.folder / side, jobs)
    print(table(tasks, args.seeds, args.folder, args.label))


if __name__ == "__main__":
    main()
