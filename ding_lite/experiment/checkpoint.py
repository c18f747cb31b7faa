"""Checkpoint files: tensors and plain values only, so that opening one never runs code. See docs/runs.md."""

import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from ding_lite.experiment.checkpoint_schema import CheckpointSchema
from ding_lite.experiment.migration import migrated
from ding_lite.experiment.run_folder import BEST, LAST, mention_newer_sibling, read_result
from ding_lite.utils.errors import CheckpointError, DingLiteError, brief
from ding_lite.utils.files import replacing

FORMAT_VERSION = 3
_KEYS = {"config", "spec", "env", "custom_model", "eval_seeds", "policy", "clock", "history", "random"}


def write_checkpoint(path: Path, content: Mapping[str, Any]) -> None:
    packed = io.BytesIO()  # torch would report a full disk as an obscure error of its own
    torch.save({"format": "ding_lite", "format_version": FORMAT_VERSION, **content}, packed)
    with replacing(path) as file:
        file.write(packed.getbuffer())


def checkpoint_path(path: str | os.PathLike[str]) -> Path:
    """`path` itself, or the checkpoint of a run folder's policy."""
    path = Path(os.path.expanduser(path))
    if os.path.isdir(path):
        mention_newer_sibling(path)
        if not (path / "ckpt").exists() and (inner := sorted(path.glob("*/ckpt"))):
            raise CheckpointError(f"{path} is a folder of runs. Give one of them, such as {inner[0].parent}.")
        is_inside_a_run = path.name == "ckpt" and not (path / "ckpt").exists()
        path = run_policy_path(path.parent if is_inside_a_run else path)
    if not os.path.isfile(path):
        raise CheckpointError(f"There is no checkpoint at {path}.")
    return path


def run_policy_path(run_dir: Path) -> Path:
    """The checkpoint that the run chose. One that has made no choice means its best, or else its last."""
    chosen = (read_result(run_dir) or {}).get("policy")
    if isinstance(chosen, dict) and chosen.get("checkpoint") in (BEST, LAST):
        return Path(run_dir, chosen["checkpoint"])
    saved = [run_dir / name for name in (BEST, LAST) if os.path.isfile(run_dir / name)]
    if not saved:
        raise CheckpointError(f"There is no checkpoint at {run_dir / LAST}.")
    for path in saved:
        if is_trained(read_checkpoint(path)):
            return path
    raise CheckpointError(
        f"{run_dir} has no policy, since it stopped before its first gradient step. Resume it. "
        f"For the untrained network, give {saved[-1]}."
    )


def is_trained(checkpoint: Mapping[str, Any]) -> bool:
    return bool(checkpoint["clock"]["train_iter"] or checkpoint["history"]["began_trained"])


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch does not check its own checksums
                raise zipfile.BadZipFile
    except OSError as error:
        raise CheckpointError(f"{path} cannot be read: {error.strerror or error}.") from None
    except Exception:
        raise CheckpointError(f"{path} is truncated or damaged, or is not a checkpoint.") from None
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:
        raise CheckpointError(
            f"{path} is not a ding_lite checkpoint: it holds something other than tensors and plain values, "
            "which is never loaded."
        ) from None
    return checked(content, path)


def checked(content: Any, path: Path) -> dict[str, Any]:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int) or content.get("format") != "ding_lite":
        raise CheckpointError(f"{path} is not a ding_lite checkpoint: another program wrote it.")
    if version > FORMAT_VERSION:
        raise CheckpointError(
            f"{path} has format version {version}, which is newer than this ding_lite reads ({FORMAT_VERSION}). "
            "Upgrade ding_lite."
        )
    if missing := _KEYS - content.keys():
        raise CheckpointError(f"{path} is damaged: it lacks {', '.join(sorted(missing))}.")
    with blaming(path, "content"):
        content = migrated(content)
    try:
        CheckpointSchema.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:3]))
        raise CheckpointError(f"{path} is damaged: its {key} is {brief(first['input'])} ({first['msg']}).") from None
    return dict(content)


@contextmanager
def blaming(path: Path, key: str) -> Iterator[None]:
    """For using the parts of a checkpoint whose form only their own class knows."""
    try:
        yield
    except DingLiteError:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise CheckpointError(f"{path} is damaged: its {key} cannot be used ({cause}).") from None


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        np.savez(file, format_version=np.array(FORMAT_VERSION), **arrays)


@contextmanager
def read_arrays(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    """The arrays are read one by one, as they are asked for."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            yield arrays
    except CheckpointError:
        raise
    except Exception as error:  # NumPy, zipfile and whoever uses the arrays each have errors of their own
        raise CheckpointError(
            f"{path} is damaged or belongs to another run ({error}). Delete it to resume with an empty replay buffer."
        ) from None
