"""Writing a file whole or not at all."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ding_lite.utils.errors import TrainingError

_PATIENCE_SECONDS = 2.0


class FileInUse(TrainingError):
    """Windows replaces no file that another program has open."""


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is complete and on disk. A kill or a full disk leaves the old one."""
    partial = path.with_name(f".{path.name}.partial")
    keep = False
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keep := not _replaced(path, partial):
            raise FileInUse(
                f"{path} could not be replaced: it is read-only, or open in another program. "
                f"The new version is {partial}."
            )
    except OSError as error:
        kept = " The previous version is whole." if path.exists() else ""
        raise TrainingError(f"{path} could not be written: {error.strerror or error}.{kept}") from None
    finally:
        if not keep and partial.exists():
            partial.unlink()


def _replaced(path: Path, partial: Path) -> bool:
    """A virus scanner or an evaluation lets go of the file within moments, so a refusal is tried again."""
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
