"""The seconds and the peak memory of a whole command that takes a large CSV file of logs to its report."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.log_tasks import TASKS
from benchmarks.logs import config_for


def write_logs(name: str, rows: int, folder: Path) -> None:
    """The task's logs with a time for each row, and their config."""
    task = TASKS[name]()
    logs = task.logs(rows if task.steps == 1 else rows // 9, seed=0).head(rows)
    seconds = np.linspace(0, 3e7, logs.episode.max() + 1)[logs.episode] + 86_400 * logs.step
    logs["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds.astype(int), unit="s")
    logs.drop(columns=["episode", "step"] if task.steps == 1 else []).to_csv(folder / "logs.csv", index=False)
    (folder / "config.json").write_text(json.dumps(config_for(task, "logs.csv") | dict(exp_name="run")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["offers", "retention"])
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--write", type=Path, help="only write the logs, to this folder")
    args = parser.parse_args()
    if args.write:
        return write_logs(args.tasks[0], args.rows[0], args.write)
    for name in args.tasks:
        for rows in args.rows:
            with tempfile.TemporaryDirectory() as folder:
                # In a process of its own, since a child's peak memory starts at its parent's.
                subprocess.run(
                    [sys.executable, "-m", __spec__.name, name, f"--rows={rows}", "--write", folder], check=True
                )
                started = time.perf_counter()
                process = subprocess.Popen([sys.executable, "-m", "ding_lite.entry", "-c", "config.json"], cwd=folder)
                usage = os.wait4(process.pid, 0)[2]
                seconds = time.perf_counter() - started
                gain = json.loads(Path(folder, "run", "estimate.json").read_text())["gain"]
                print(
                    f"{name}, {rows:,} rows: {seconds:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB; gain {gain}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
