"""Installs each peer into a virtual environment of its own under `.peers/`, and runs code in them."""

import io
import json
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
RELEASE_1 = "d4e0045"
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
    """None is this project's own interpreter."""
    return sys.executable if peer is None else str(ROOT / ".peers" / peer / "bin" / "python")


def install(peer: str) -> None:
    folder, packages = ROOT / ".peers" / peer, PACKAGES[peer]
    stamp = folder / "installed.json"
    if stamp.exists() and json.loads(stamp.read_text()) == packages:
        return
    print(f"Installing {packages[0]}", flush=True)
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    for group in [["torch==2.13.0"], packages][peer == "open_spiel" :]:
        subprocess.run([python_of(peer), "-m", "pip", "install", "--quiet", *group], check=True)
    stamp.write_text(json.dumps(packages))


def unpack_release_1() -> None:
    """Our own first release, from this repository's history. It runs in our own environment."""
    archive = subprocess.run(["git", "archive", RELEASE_1], cwd=ROOT, check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(ROOT / ".peers" / "release_1", filter="data")


def measure(peer: str | None, script: str, *arguments: object) -> Any:
    """Run `benchmarks/<script>.py` in a fresh process and an empty folder. Its last line of output is the result."""
    with tempfile.TemporaryDirectory() as folder:
        command = [python_of(peer), str(ROOT / "benchmarks" / f"{script}.py"), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def spread(rates: Sequence[float]) -> str:
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


if __name__ == "__main__":
    for name in sys.argv[1:] or ("sb3", "sbx", "tianshou", "ding", "rltools"):
        install(name)
    unpack_release_1()
