"""Learning from logs with no env: whether each run's estimate holds its policy's true return, and what it claims.

Each dataset has 5,000 episodes. Those of odd seeds have their actions' probabilities, where the action is discrete.
Stop it at any time and start it again. To try other options, give `--set` with other `--seeds` and `--label`.
"""

import argparse
import json
import shutil
import time
from functools import cache, partial, reduce
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.log_tasks import TASKS
from benchmarks.peers import ROOT
from benchmarks.resumable import Result, measure_missing, measured
from ding_lite import serial_pipeline
from ding_lite.config.assignments import with_assignment

EPISODES = 5000
EFFECTS = dict(gain=1.0, null=0.0)


def config_for(task: Any, data_path: Any, has_probabilities: bool = False) -> dict[str, Any]:
    columns = dict(obs=task.obs, probability="p" if has_probabilities and task.labels else None)
    return dict(log_level="error", policy=dict(type="iql", collect=dict(data_path=data_path, columns=columns)))


@cache
def logged_return(name: str, case: str) -> float:
    return float(TASKS[name](EFFECTS[case]).true_return())


def run(name: str, case: str, assignments: list[str], seed: int, run_dir: Path) -> Result:
    shutil.rmtree(run_dir, ignore_errors=True)
    task = TASKS[name](EFFECTS[case])
    config = reduce(with_assignment, assignments, config_for(task, task.logs(EPISODES, seed), seed % 2 == 1))
    started = time.process_time()
    policy = serial_pipeline(config | dict(exp_name=run_dir), seed)
    seconds = time.process_time() - started
    estimate = json.loads((run_dir / "estimate.json").read_text())
    logged = logged_return(name, case)
    true = task.true_return(policy.predict) if case == "gain" else logged
    found = dict(better=estimate["better"], reason=estimate["reason"], train_iter=policy.train_iter)
    return estimate["policy"] | found | dict(true=true, logged=logged, seconds=seconds)


def summary(runs: list[Result]) -> str:
    given = [each for each in runs if each["value"] is not None]
    holding = sum(each["low"] <= each["true"] <= each["high"] for each in given)
    gains = [each["true"] / each["logged"] - 1 for each in runs]
    margin = median((each["high"] - each["value"]) / each["logged"] for each in given) if given else 0
    return (
        f"{len(runs)} datasets; the interval holds in {holding}, no estimate in {len(runs) - len(given)}, "
        f"better in {sum(each['better'] for each in runs)}; true gain {median(gains):+.1%} ({min(gains):+.1%} to "
        f"{max(gains):+.1%}); margin {margin:.1%}; {median(each['seconds'] for each in runs):.0f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--cases", nargs="+", default=list(EFFECTS), choices=list(EFFECTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(20)))
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--label", default="now")
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "logs")
    args = parser.parse_args()
    for name in args.tasks:
        for case in args.cases:
            jobs = {f"{name}_{case}_{seed}": partial(run, name, case, args.set, seed) for seed in args.seeds}
            measure_missing(args.folder / args.label, jobs)
            print(f"{name}, {case}: {summary(measured(args.folder / args.label, jobs))}")


if __name__ == "__main__":
    main()
