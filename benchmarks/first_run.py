"""The trading config as a new user meets it: time to the first env step, time in all, and peak memory (Linux)."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.peers import ROOT


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ding_lite.entry", "-c", "dizoo/trading/config.py", "--exp-name", folder]
        started, run = time.perf_counter(), subprocess.Popen([*command, "--quiet"], cwd=ROOT)
        first_step, peak, metrics = 0.0, 0, Path(folder) / "metrics.jsonl"
        while run.poll() is None:
            if not first_step and metrics.exists() and metrics.stat().st_size:
                first_step = time.perf_counter() - started  # an upper bound: a whole evaluation has been played
            with suppress(psutil.Error):
                family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
                peak = max(peak, sum(process.memory_full_info().pss for process in family))
            time.sleep(0.25 if first_step else 0.05)
    if run.returncode:
        sys.exit(run.returncode)
    print(
        f"First env step within {first_step:.1f} s; "
        f"{time.perf_counter() - started:.0f} s in all; peak PSS {peak / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    main()
