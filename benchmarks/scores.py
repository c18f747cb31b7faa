"""Trains the tuned configs on seeds 0 to 2, and scores each run's final weights on 100 fresh episodes.

Stop it at any time and start it again: finished runs are kept in `--folder`, and an unfinished one is resumed.
Several copies may run at once. `--table` only prints what is there.
"""

import argparse
import json
from pathlib import Path
from statistics import median
from typing import Any

from filelock import FileLock, Timeout

from benchmarks.peers import ROOT
from benchmarks.spread import baselines
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config

GOALS = {"cartpole": 475, "pendulum": -200, "acrobot": -100, "lunarlander": 200, "hopper": 2400}
FRESH_SEED = 1000


def goal_of(name: str) -> float:
    return round(sum(baselines()) / 2) if name.startswith("spread") else GOALS[name.partition("_")[0]]


def seeds_of(name: str) -> range:
    return range(1 if name.startswith("hopper") else 3)


def final_score(config: dict[str, Any], seed: int, run_dir: Path) -> float:
    from ding_lite.entry import eval

    fresh = merged(config, dict(env=dict(n_evaluator_episode=100)))
    return eval(fresh, FRESH_SEED + seed, load_path=run_dir / "ckpt" / "ckpt_last.pth.tar")


def train_and_score(name: str, seed: int, run_dir: Path) -> dict[str, Any]:
    from ding_lite.entry import serial_pipeline

    # In one process and one thread, so that a second copy of this benchmark can have the other core.
    own = dict(exp_name=run_dir, log_level="warning", env=dict(manager=dict(type="base")), policy=dict(num_threads=1))
    config = merged(load_config(ROOT / "configs" / f"{name}.py"), own)
    result = serial_pipeline(config, seed, resume=run_dir.exists()).result or {}
    return {"score": final_score(config, seed, run_dir)} | {key: result[key] for key in ("env_step", "findings")}


def table(names: list[str], folder: Path) -> str:
    rows = ["| Config | Goal | Median | Each seed | Env steps |", "|---|---|---|---|---|"]
    for name in names:
        paths = [folder / f"{name}_{seed}.json" for seed in seeds_of(name)]
        if runs := [json.loads(path.read_text()) for path in paths if path.exists()]:
            middle = median(run["score"] for run in runs)
            note = " (unfinished)" if len(runs) < len(paths) else " (missed)" if middle < goal_of(name) else ""
            cells = [
                ", ".join(f"{run['score']:.0f}" for run in runs),
                ", ".join(f"{run['env_step'] / 1000:,.0f}k" for run in runs),
            ]
            rows.append(f"| `{name}` | {goal_of(name)} | {middle:.0f}{note} | {' | '.join(cells)} |")
    return "\n".join(rows)


def main() -> None:
    known = [path.stem for env in [*GOALS, "spread"] for path in sorted((ROOT / "configs").glob(f"{env}_*.py"))]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=known)
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "scores")
    parser.add_argument("--table", action="store_true")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    runs = [(name, seed) for name in args.configs for seed in seeds_of(name)]
    for name, seed in [] if args.table else runs:
        run_dir = args.folder / f"{name}_{seed}"
        try:
            with FileLock(run_dir.with_suffix(".lock"), timeout=0):
                if not run_dir.with_suffix(".json").exists():
                    result = train_and_score(name, seed, run_dir)
                    run_dir.with_suffix(".json").write_text(json.dumps(result))
                    print(name, seed, result, flush=True)
        except Timeout:
            continue
    print(table(args.configs, args.folder))


if __name__ == "__main__":
    main()
