"""The shipped self-play configs: their CPU time on one core, and how `game_judges` scores their final weights.

A run that was stopped starts over. To try other options, give `--set` with other `--seeds` and another `--folder`.
"""

import argparse
import shutil
import time
from functools import partial, reduce
from pathlib import Path
from typing import Any

from benchmarks import game_judges
from benchmarks.peers import ROOT
from benchmarks.resumable import Result, measure_missing, measured
from benchmarks.scores import ON_ONE_CORE
from ding_lite import load_policy, serial_pipeline
from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config

JUDGES = dict(
    tictactoe=game_judges.tic_tac_toe, connect_four=game_judges.connect_four, kuhn_poker=game_judges.kuhn_poker
)


def run(game: str, config: dict[str, Any], seed: int, run_dir: Path) -> Result:
    shutil.rmtree(run_dir, ignore_errors=True)
    started = time.process_time()
    serial_pipeline(merged(config, ON_ONE_CORE) | dict(exp_name=run_dir), seed)
    seconds = round(time.process_time() - started)
    return JUDGES[game](load_policy(run_dir / "ckpt" / "ckpt_last.pth.tar")) | dict(seconds=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=list(JUDGES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "games")
    args = parser.parse_args()
    for game in args.games:
        config = reduce(with_assignment, args.set, load_config(ROOT / "configs" / f"{game}_ppo.py"))
        jobs = {f"{game}_{seed}": partial(run, game, config, seed) for seed in args.seeds}
        measure_missing(args.folder, jobs)
        results = measured(args.folder, jobs)
        if not results:
            continue
        for figure in results[0]:
            cells = ", ".join(f"{result[figure]:.4g}" for result in results)
            print(f"| `{game}_ppo` | {figure} | {cells} |")


if __name__ == "__main__":
    main()
