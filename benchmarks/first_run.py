"""The trading config as a new user meets it, in turns with release 1 (Linux)."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.peers import ROOT, unpack_release_1
from ding_lite.experiment.metrics import read_metrics

SUBPROCESS = ["--set", "env.manager.type=subprocess"]
VERSIONS = {"ding_lite": (ROOT, []), "with workers": (ROOT, SUBPROCESS), "release 1": (ROOT / ".peers/release_1", [])}


def one_run(root: Path, flags: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ding_lite.entry", "-c", "dizoo/trading/config.py", "--exp-name", folder]
        started, run = time.perf_counter(), subprocess.Popen([*command, "--quiet", *flags], cwd=root)
        first_step, peak, metrics = 0.0, 0, Path(folder) / "metrics.jsonl"
        while run.poll() is None:
            if not first_step and metrics.exists() and metrics.stat().st_size:
                first_step = time.perf_counter() - started  # an upper bound: a whole evaluation has been played
            with suppress(psutil.Error):
                family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
                peak = max(peak, sum(process.memory_full_info().pss for process in family))
            time.sleep(0.5 if first_step else 0.05)
        if run.returncode:
            sys.exit(run.returncode)
        in_all, (first, *_, last) = time.perf_counter() - started, read_metrics(Path(folder))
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
    unpack_release_1()
    rounds = [{name: one_run(*each) for name, each in VERSIONS.items()} for _ in range(parser.parse_args().rounds)]
    for name in VERSIONS:
        medians = (f"{figure} {median(each[name][figure] for each in rounds):.1f}" for figure in rounds[0][name])
        print(f"{name}: {', '.join(medians)}")


if __name__ == "__main__":
    main()
