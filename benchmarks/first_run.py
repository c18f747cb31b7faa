"""The time and memory of the whole command, for each shipped trading config (Linux only)."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.peers import ROOT
from ding_lite.experiment.metrics import read_metrics

CONFIGS = {"trader": "dizoo/trading/config.py", "dqn": "dizoo/trading/dqn_config.py"}


def one_run(config: str) -> dict[str, float]:
    """The seconds that each part of the command takes, and the peak memory of all its processes together."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ding_lite.entry", "-c", config, "--exp-name", folder]
        metrics = Path(folder) / "metrics.jsonl"
        first_step = 0.0
        peak = 0
        started = time.perf_counter()
        run = subprocess.Popen([*command, "--quiet"], cwd=ROOT)
        while run.poll() is None:
            if not first_step and metrics.exists() and metrics.stat().st_size:
                first_step = time.perf_counter() - started  # an upper bound: a whole evaluation has been played
            with suppress(psutil.Error):
                family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
                peak = max(peak, sum(process.memory_full_info().pss for process in family))
            time.sleep(0.5 if first_step else 0.05)
        if run.returncode:
            sys.exit(run.returncode)
        in_all = time.perf_counter() - started
        first, *_, last = read_metrics(Path(folder))
    return {
        "first step": first_step,
        "training": last["wall_seconds"] - first["wall_seconds"],
        **{name: last[name] - first[name] for name in last if name.startswith("time/")},
        "in all": in_all,
        "peak PSS, MB": peak / 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    results: dict[str, list[dict[str, float]]] = {name: [] for name in CONFIGS}
    for _ in range(args.rounds):
        for name, config in CONFIGS.items():
            results[name].append(one_run(config))
    for name, runs in results.items():
        cells = []
        for figure in runs[0]:
            cells.append(f"{figure} {median(run[figure] for run in runs):.1f}")
        print(f"{name}: {', '.join(cells)}")


if __name__ == "__main__":
    main()
