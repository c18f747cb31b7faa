"""Atomic file writes: a file is written whole or not at all."""

import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from ding_lite.utils.errors import TrainingError

_PATIENCE_SECONDS = 2.0


class FileInUse(TrainingError):
    """A file could not be replaced, as happens on Windows while another program has it open."""


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write `path` atomically: the yielded file takes its place once it is complete and on disk.

    A kill or a full disk leaves the old file. The new file has the old file's permissions from its first byte.
    """
    partial = _partial_of(path)
    keep_partial = False
    try:
        with _open_like(partial, path) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not _replaced(path, partial):
            keep_partial = True
            raise FileInUse(
                f"{path} could not be replaced: it is read-only, or open in another program. "
                f"The new version is {partial}."
            )
    except OSError as error:
        kept = " The previous version is whole." if path.exists() else ""
        raise TrainingError(f"{path} could not be written: {error.strerror or error}.{kept}") from None
    finally:
        if not keep_partial and partial.exists():
            partial.unlink()


def withdraw(path: Path) -> None:
    """Remove a file that is out of date. When `replacing` writes it again, it gets the permissions that it had."""
    if path.exists():
        _open_like(_partial_of(path), path).close()
        path.unlink()


def _partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _open_like(partial: Path, path: Path) -> BinaryIO:
    """Open a new file at `partial` for writing, with the mode and group of `path`.

    If `path` is gone, they come from the empty file that `withdraw` left at `partial`.
    """
    old = next((file.stat() for file in (path, partial) if file.is_file()), None)
    partial.unlink(missing_ok=True)  # whoever has it open must not see the new content
    if old is None or os.name == "nt":  # on Windows, a file takes its folder's permissions
        return partial.open("xb")
    mode = stat.S_IMODE(old.st_mode)
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & stat.S_IRWXU)
    try:
        os.fchown(descriptor, -1, old.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG  # what the old group might do is not for another group
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(descriptor, mode)
    return os.fdopen(descriptor, "wb")


def _replaced(path: Path, partial: Path) -> bool:
    """Rename `partial` to `path`, or return False. It retries, since a virus scanner or a reader soon lets go."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            partial.replace(path)
            return True
        except PermissionError:
            if path.is_dir():
                raise
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")
