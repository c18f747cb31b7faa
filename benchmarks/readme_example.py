"""Seconds for the README's own-env example as a whole command, with its imports, compiling and report."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.peers import ROOT


def seconds_for(program: str, checkout: Path) -> float:
    """Run `program` in an empty folder, on the ding_lite in `checkout`."""
    environ = os.environ | {"PYTHONPATH": str(checkout.resolve()), "ORT_DISABLE_TELEMETRY": "1"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "example.py").write_text(program)
        started = time.perf_counter()
        subprocess.run([sys.executable, "example.py"], cwd=folder, env=environ, check=True, capture_output=True)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", nargs="*", type=Path, help="other checkouts, to time in turns with this one")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    program = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[0]
    seconds: dict[Path, list[float]] = {checkout: [] for checkout in (ROOT, *args.others)}
    for _ in range(1 + args.rounds):
        for checkout, times in seconds.items():
            times.append(seconds_for(program, checkout))
    for checkout, (_, *times) in seconds.items():  # the first round writes the bytecode
        print(f"{checkout}: {median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")


if __name__ == "__main__":
    main()
