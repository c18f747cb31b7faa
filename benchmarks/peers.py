"""Installs each peer into a virtual environment of its own under `.peers/`, and runs code in them."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
_ATARI = ["gymnasium==1.4.0", "ale-py==0.12.1"]
PACKAGES = {
    "sb3": [
        "stable-baselines3==2.9.2",
        "envpool==1.2.5",
        "box2d==2.3.10",
        "pygame-ce",
        "mujoco==4.2.0",
        "imageio",
        "minigrid==3.3.0",
        "highway-env==1.12.2",
        "popgym==1.0.7",
        "minatar==1.0.15",
        *_ATARI,
        "opencv-python-headless",
    ],
    "sbx": ["sbx-rl==0.28.0", "gymnasium==1.4.0"],
    "rltools": ["rltools[mkl]==2.2.1", "gymnasium==1.4.0"],
    "rllib": ["ray[rllib]==2.61.0"],
    "open_spiel": ["open_spiel==2.0.2"],
    "trl": ["trl==1.20.0", "peft==0.22.0", "transformers==5.27.1"],
    "tianshou": ["tianshou==2.1.0", *_ATARI, "opencv-python-headless"],
    "ding": ["DI-engine==0.5.3", *_ATARI, "opencv-python-headless<4.12"],
}


def python_of(peer: str | None) -> str:
    """The path of the Python in a peer's virtual environment, or of the running Python if `peer` is None."""
    return sys.executable if peer is None else str(ROOT / ".peers" / peer / "bin" / "python")


def install(peer: str) -> None:
    """Install the peer's packages, unless exactly those are installed already."""
    folder = ROOT / ".peers" / peer
    packages = PACKAGES[peer]
    stamp = folder / "installed.json"
    if stamp.exists() and json.loads(stamp.read_text()) == packages:
        return
    print(f"Installing {packages[0]}", flush=True)
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip_install = [python_of(peer), "-m", "pip", "install", "--quiet"]
    if peer != "open_spiel":  # the one peer that is not given torch
        subprocess.run([*pip_install, "torch==2.13.0"], check=True)
    subprocess.run([*pip_install, *packages], check=True)
    stamp.write_text(json.dumps(packages))


def measure(peer: str | None, script: str, *arguments: object) -> Any:
    """Run `benchmarks/<script>.py` in a fresh process and an empty folder, and parse its last printed line as JSON."""
    with tempfile.TemporaryDirectory() as folder:
        command = [python_of(peer), str(ROOT / "benchmarks" / f"{script}.py"), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def median_and_range(rates: Sequence[float]) -> str:
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


if __name__ == "__main__":
    for name in sys.argv[1:] or ("sb3", "sbx", "tianshou", "ding", "rltools"):
        install(name)
