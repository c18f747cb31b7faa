"""Writing a result whole or not at all."""

from pathlib import Path

from ding_lite.utils import TrainingError


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise TrainingError(f"{path} could not be written: {error.strerror or error}.") from None
    finally:
        if partial.exists():
            partial.unlink()
