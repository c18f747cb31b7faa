"""Trains the tuned configs on seeds 0 to 2, and scores each run's final weights on 100 fresh episodes.

Stop it at any time and start it again: finished runs are kept in `--folder`, and an unfinished one is resumed.
Several copies may run at once. `--table` only prints what is there.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.peers import ROOT
from benchmarks.resumable import Result, measure_missing, measured
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config

SOLVED_AT = {"cartpole": 475, "pendulum": -200, "acrobot": -100, "lunarlander": 200}
SEEDS = range(3)
FRESH_SEED = 1000
# So that a second copy of a benchmark can have the other core.
ON_ONE_CORE = dict(log_level="warning", env=dict(manager=dict(type="base")), policy=dict(num_threads=1))


def score_of(config: dict[str, Any], seed: int, run_dir: Path, weights: str = "last", episodes: int = 100) -> float:
    """The mean return of the run's `last` or `best` weights, on episodes that the run never played."""
    from ding_lite.entry import eval

    fresh = merged(config, dict(env=dict(n_evaluator_episode=episodes)))
    return eval(fresh, FRESH_SEED + seed, load_path=run_dir / "ckpt" / f"ckpt_{weights}.pth.tar")


def train_and_score(name: str, seed: int, run_dir: Path) -> Result:
    from ding_lite.entry import serial_pipeline

    config = merged(load_config(ROOT / "configs" / f"{name}.py"), ON_ONE_CORE) | dict(exp_name=run_dir)
    result = serial_pipeline(config, seed, resume=run_dir.exists()).result or {}
    return {"score": score_of(config, seed, run_dir)} | {key: result[key] for key in ("env_step", "findings")}


def table(names: list[str], folder: Path) -> str:
    rows = ["| Config | Median | Each seed | Env steps |", "|---|---|---|---|"]
    for name in names:
        runs = measured(folder, (f"{name}_{seed}" for seed in SEEDS))
        if not runs:
            continue
        middle = median(run["score"] for run in runs)
        note = " (unfinished)" if len(runs) < len(SEEDS) else ""
        scores = ", ".join(f"{run['score']:.0f}" for run in runs)
        steps = ", ".join(f"{run['env_step'] / 1000:,.0f}k" for run in runs)
        rows.append(f"| `{name}` | {middle:.0f}{note} | {scores} | {steps} |")
    return "\n".join(rows)


def main() -> None:
    known = []
    for env in [*SOLVED_AT, "spread"]:
        known += [path.stem for path in sorted((ROOT / "configs").glob(f"{env}_*.py"))]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=known)
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "scores")
    parser.add_argument("--table", action="store_true")
    args = parser.parse_args()
    if not args.table:
        runs = product(args.configs, SEEDS)
        measure_missing(args.folder, {f"{name}_{seed}": partial(train_and_score, name, seed) for name, seed in runs})
    print(table(args.configs, args.folder))


if __name__ == "__main__":
    main()
