"""Long measurements that can be stopped and continued, and shared between several copies of one script."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

Result = dict[str, Any]


def measure_missing(folder: Path, jobs: Mapping[str, Callable[[Path], Result]]) -> None:
    """Run each job that has no saved result and that no other process is running.

    A job is called with `folder/<name>` to work in. The result that it returns is saved as `folder/<name>.json`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for name, job in jobs.items():
        try:
            with FileLock(folder / f"{name}.lock", timeout=0):
                result_path = folder / f"{name}.json"
                if not result_path.exists():
                    result = job(folder / name)
                    result_path.write_text(json.dumps(result))
                    print(name, result, flush=True)
        except Timeout:
            continue


def measured(folder: Path, names: Iterable[str]) -> list[Result]:
    """The saved results of the named jobs. Unfinished jobs are left out."""
    paths = [folder / f"{name}.json" for name in names]
    return [json.loads(path.read_text()) for path in paths if path.exists()]
