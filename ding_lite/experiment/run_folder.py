"""A run's folder: never overwritten, and written by one process at a time."""

import glob
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any, Self

from filelock import FileLock, Timeout

from ding_lite.config.paths import usable_path
from ding_lite.utils.errors import CheckpointError, ConfigError, brief
from ding_lite.utils.files import write_json
from ding_lite.utils.notices import notify
from ding_lite.utils.version import __version__

STUDY_FILE = "study.db"
BEST, LAST = "ckpt/ckpt_best.pth.tar", "ckpt/ckpt_last.pth.tar"
FIXED = "ckpt/ckpt_fixed.pth.tar"
_LOCK = ".lock"
_SUFFIX = re.compile(r"(?:_(\d{6})_(\d{6})(?:_(\d+))?)?")


class FolderLock:
    """Holds the folder's lock until the block ends, or the process does in any way. It makes the `subfolders`."""

    def __init__(self, path: Path, *subfolders: Path) -> None:
        _resolved(str(path))
        self._lock = FileLock(path / _LOCK, timeout=0)
        try:
            self._lock.acquire()
            for subfolder in subfolders:
                subfolder.mkdir(exist_ok=True)
        except Timeout:
            raise ConfigError(
                f"Another run is writing to {path} now. Stop it first, or use another exp_name."
            ) from None
        except OSError as error:
            self._lock.release()
            raise ConfigError(f"{error.filename or path} cannot be written to: {error.strerror}.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class RunFolder(FolderLock):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best, self.last, self.fixed = path / BEST, path / LAST, path / FIXED
        self.buffer, self.log = path / "ckpt" / "replay_buffer.npz", path / "log"
        super().__init__(path, self.best.parent, self.log)

    def iteration(self, train_iter: int) -> Path:
        return self.best.with_name(f"iteration_{train_iter}.pth.tar")

    def write_config(self, config: dict[str, Any]) -> None:
        packages = {name: metadata.version(name) for name in ("torch", "numpy", "gymnasium")}
        versions = {"ding_lite": __version__, "python": python_version(), **packages}
        write_json(self.path / "config.json", config | {"versions": versions})


def read_result(run_dir: Path) -> dict[str, Any] | None:
    """The run's `result.json`, or None if it has not finished."""
    path = run_dir / "result.json"
    if not os.path.isfile(path):
        return None
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise CheckpointError(
            f"{path}, which names the run's policy, cannot be read ({error}). Resume the run to write it again, or "
            f"give one of the checkpoints in {run_dir / 'ckpt'}."
        ) from None


def new_folder(exp_name: str) -> Path:
    """Make and claim the folder `exp_name`, or a suffixed sibling if that holds anything.

    Of two runs that start together, each gets its own.
    """
    base = _resolved(exp_name)
    if not (base.name and str(exp_name).strip()):
        raise ConfigError(f"The run folder {brief(exp_name)} has no name. Give one such as runs/mine.")
    for path in _candidates(base):
        try:
            if path.is_file() or (path.is_dir() and any(path.iterdir())):
                continue
            path.mkdir(parents=True, exist_ok=True)
            (path / _LOCK).touch(exist_ok=False)
        except FileExistsError:
            if path.is_dir():
                continue
            raise ConfigError(f"The run folder {path} cannot be made: part of that path is a file.") from None
        except OSError as error:
            raise ConfigError(f"The run folder {path} cannot be made: {error.strerror}.") from None
        return path
    raise AssertionError("the candidates never end")


def _resolved(exp_name: str) -> Path:
    try:
        return usable_path(exp_name, "The run folder").resolve()
    except (OSError, RuntimeError) as error:  # the working folder is gone, or links form a loop
        raise ConfigError(f"The run folder {brief(exp_name)} cannot be located from here: {error}.") from None


def _candidates(base: Path) -> Iterator[Path]:
    yield base
    stamped = f"{base.name}_{time.strftime('%y%m%d_%H%M%S')}"
    yield base.with_name(stamped)
    yield from (base.with_name(f"{stamped}_{number}") for number in itertools.count(2))


def newer_run(folder: Path) -> Path | None:
    """The newest run that has this folder's name with a suffix, since the user may have meant that one."""
    runs = runs_named(str(folder))
    return runs[-1] if runs and runs[-1] != folder.resolve() else None


def mention_newer_sibling(folder: Path) -> None:
    if newer := newer_run(folder):
        notify(f"Using {folder}, as asked. A newer run of that name is in {newer}.")


def runs_named(exp_name: str) -> list[Path]:
    """`exp_name` and its suffixed siblings, in the order in which they were started."""
    base = _resolved(exp_name)
    runs = {}
    # Unlike Path's methods, `glob` and `os.path` pass over what cannot be opened.
    for path in map(Path, glob.glob(f"{glob.escape(str(base))}*")):
        suffix = _SUFFIX.fullmatch(path.name.removeprefix(base.name))
        if suffix and any(os.path.exists(path / name) for name in (_LOCK, "config.json", STUDY_FILE)):
            runs[tuple(int(part or 0) for part in suffix.groups())] = path
    return [runs[key] for key in sorted(runs)]


def newest_folder(exp_name: str) -> Path:
    if not (runs := runs_named(exp_name)):
        base = _resolved(exp_name)
        raise CheckpointError(f"There is no run to resume at {base}. To start one, leave out --resume or resume.")
    return runs[-1]
