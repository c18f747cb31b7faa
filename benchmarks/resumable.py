"""Long measurements that can be stopped and continued, and shared between several copies of one script."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

Result = dict[str, Any]


def measure_missing(folder: Path, jobs: Mapping[str, Callable[[Path], Result]]) -> None:
    """Each job gets a folder of its name, and its result is kept beside that."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, job in jobs.items():
        try:
            with FileLock(folder / f"{name}.lock", timeout=0):
                if not (kept := folder / f"{name}.json").exists():
                    kept.write_text(json.dumps(result := job(folder / name)))
                    print(name, result, flush=True)
        except Timeout:
            continue


def measured(folder: Path, names: Iterable[str]) -> list[Result]:
    return [json.loads(path.read_text()) for name in names if (path := folder / f"{name}.json").exists()]
