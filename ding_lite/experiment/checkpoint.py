"""Checkpoints and saved replay buffers: what they hold, and finding, writing and reading them. See docs/runs.md.

They hold tensors and plain values only, so that opening one never runs code. What is read here has today's format.
"""

import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, FiniteFloat, NonNegativeInt, PositiveInt, ValidationError, field_validator
from torch import Tensor

from ding_lite.experiment.migration import migrated_buffer, migrated_checkpoint
from ding_lite.experiment.run_folder import BEST, FIXED, LAST, mention_newer_sibling, read_result
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import CheckpointError, DingLiteError, brief
from ding_lite.utils.files import replacing

FORMAT_VERSION = 3
_KEYS_OF_EVERY_FORMAT = {"config", "spec", "env", "custom_model", "eval_seeds", "policy", "clock", "history", "random"}


class _Record(BaseModel):
    model_config = ConfigDict(strict=True, arbitrary_types_allowed=True, defer_build=True)


class _StoredPolicySection(_Record):
    type: str


class _StoredConfig(_Record):
    """The keys of a stored config that are read before its own schemas check it."""

    seed: NonNegativeInt
    max_env_step: PositiveInt | None
    max_train_iter: PositiveInt | None
    env: dict[str, Any]
    evaluation: dict[str, Any]
    policy: _StoredPolicySection


class EnvIdentity(_Record):
    """What a checkpoint knows of its env, beside the config's `env` section."""

    unplain_key: str | None = None  # the first key of that section that holds an object or a secret
    built_in: bool = False  # `env.type` named one of our envs
    data: str | None = None  # a fingerprint of the env's data
    wrappers: list[str] = []  # those that change what the policy sees or does, innermost first


class CallRecord(_Record):
    """How the pipeline was called, which the config does not say."""

    parallel: bool = False
    dynamic_seed: bool = True
    user_code: list[str] | None = []  # in words, such as "the callback Curriculum"; None if it was not recorded


class SavedClock(_Record):
    model_config = ConfigDict(extra="forbid")

    env_step: NonNegativeInt
    train_iter: NonNegativeInt
    collects: NonNegativeInt
    max_env_step: PositiveInt | None
    max_train_iter: PositiveInt | None

    @classmethod
    def of(cls, clock: Clock) -> "SavedClock":
        return cls(**{name: getattr(clock, name) for name in cls.model_fields})

    def restored(self) -> Clock:
        return Clock(**dict(self))


class History(_Record):
    """What the loop must remember across a stop, beside the policy and its clock."""

    model_config = ConfigDict(extra="forbid")

    eval_value: float | None = None  # the mean return of the latest evaluation
    eval_env_step: NonNegativeInt = 0  # the clock of the weights that it scored
    eval_train_iter: NonNegativeInt = 0
    eval_steps: NonNegativeInt = 0  # the env steps that it played
    eval_scores: list[float] = []  # the return of each of its episodes
    eval_ranked: dict[str, float] = {}  # the metrics by which it is ranked
    best_eval_value: float | None = None
    totals: dict[str, float] = {}  # the metrics that are running sums
    began_trained: bool = False  # the run started from loaded weights
    rewards: dict[str, float] = {}  # see `TrainingSample`

    @property
    def position(self) -> tuple[int, int]:
        """The env steps and gradient steps behind the weights that were evaluated last."""
        return self.eval_env_step, self.eval_train_iter

    @property
    def is_trained(self) -> bool:
        """Whether the weights that were evaluated last have learnt anything, in this run or before it."""
        return self.began_trained or self.eval_train_iter > 0


class RandomStates(_Record):
    torch: Tensor
    cuda: Tensor | None = None
    mps: Tensor | None = None
    python: tuple[int, tuple[int, ...], float | None]


class FixedAction(_Record):
    """An action that is always taken, in place of whatever a checkpoint's weights would choose."""

    name: str
    value: FiniteFloat  # of every element, in the env's units


class RunIdentity(_Record):
    """The part of a checkpoint that stays the same all through a run."""

    config: dict[str, Any]  # with every default, and without secrets or objects
    spec: dict[str, Any]  # the env's layout, or the pretrained model's fingerprint
    env: EnvIdentity
    call: CallRecord
    custom_model: str | Literal[False]  # the class of the user's own network
    custom_argument: Literal["model", "encoder"] | None
    eval_seeds: list[NonNegativeInt]

    @field_validator("config")
    @classmethod
    def _has_the_keys_that_are_read_first(cls, config: dict[str, Any]) -> dict[str, Any]:
        _StoredConfig.model_validate(config)
        return config


class Checkpoint(RunIdentity):
    policy: dict[str, Tensor | dict[Any, Any] | str]  # its `state_dict`
    clock: SavedClock
    history: History
    random: RandomStates
    fixed_action: FixedAction | None = None
    path: Path = Path()  # where it was read from; not stored

    @property
    def algorithm(self) -> str:
        return str(self.config["policy"]["type"])

    @property
    def is_trained(self) -> bool:
        return self.clock.train_iter > 0 or self.history.began_trained

    @contextmanager
    def blamed_for_errors(self, key: str) -> Iterator[None]:
        """For using a part whose form only its own class knows. Any error then names the part as damaged."""
        with _blaming(self.path, key):
            yield


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    content: dict[str, Any] = {"format": "ding_lite", "format_version": FORMAT_VERSION}
    for key, value in checkpoint:
        if key != "path":
            content[key] = dict(value) if isinstance(value, _Record) else value
    packed = io.BytesIO()  # torch would report a full disk as an obscure error of its own
    torch.save(content, packed)
    with replacing(path) as file:
        file.write(packed.getbuffer())


def read_checkpoint(path: Path) -> Checkpoint:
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
    return checkpoint_from(content, path)


def checkpoint_from(content: Any, path: Path) -> Checkpoint:
    """Migrate and check what `torch.load` gave. `path` names it in messages."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int) or version < 1 or content.get("format") != "ding_lite":
        raise CheckpointError(f"{path} is not a ding_lite checkpoint: another program wrote it.")
    if version > FORMAT_VERSION:
        raise CheckpointError(
            f"{path} has format version {version}, which is newer than this ding_lite reads ({FORMAT_VERSION}). "
            "Upgrade ding_lite."
        )
    if missing := _KEYS_OF_EVERY_FORMAT - content.keys():
        raise CheckpointError(f"{path} is damaged: it lacks {', '.join(sorted(missing))}.")
    with _blaming(path, "content"):
        content = migrated_checkpoint(content)
    try:
        return Checkpoint.model_validate(content | {"path": path})
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:3]))
        raise CheckpointError(f"{path} is damaged: its {key} is {brief(first['input'])} ({first['msg']}).") from None


def checkpoint_path(path: str | os.PathLike[str]) -> Path:
    """`path` itself, or the checkpoint of a run folder's policy."""
    path = Path(os.path.expanduser(path))
    if os.path.isdir(path):
        mention_newer_sibling(path)
        has_checkpoints, inner_runs = (path / "ckpt").exists(), sorted(path.glob("*/ckpt"))
        if inner_runs and not has_checkpoints:
            raise CheckpointError(f"{path} is a folder of runs. Give one of them, such as {inner_runs[0].parent}.")
        path = run_policy_path(path.parent if path.name == "ckpt" and not has_checkpoints else path)
    if not os.path.isfile(path):
        raise CheckpointError(f"There is no checkpoint at {path}.")
    return path


def run_policy_path(run_dir: Path) -> Path:
    """The checkpoint that the run chose. A run that has made no choice means its best, or else its last."""
    chosen = (read_result(run_dir) or {}).get("policy")
    if isinstance(chosen, dict) and chosen.get("checkpoint") in (BEST, LAST, FIXED):
        return Path(run_dir, chosen["checkpoint"])
    saved = [run_dir / name for name in (BEST, LAST) if os.path.isfile(run_dir / name)]
    if not saved:
        raise CheckpointError(f"There is no checkpoint at {run_dir / LAST}.")
    for path in saved:
        if read_checkpoint(path).is_trained:
            return path
    raise CheckpointError(
        f"{run_dir} has no policy, since it stopped before its first gradient step. Resume it. "
        f"For the untrained network, give {saved[-1]}."
    )


def write_buffer(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        np.savez(file, format_version=np.array(FORMAT_VERSION), **arrays)


@contextmanager
def read_buffer(path: Path, checkpoint: Checkpoint, sequence_steps: int) -> Iterator[Mapping[str, np.ndarray]]:
    """The arrays that were saved beside `checkpoint`. They are read one by one, as they are asked for.

    `sequence_steps` is that of the policy's `DataPlan`.
    """
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            yield migrated_buffer(arrays, checkpoint.clock.train_iter, sequence_steps)
    except CheckpointError:
        raise
    except Exception as error:  # NumPy, zipfile and whoever uses the arrays each have errors of their own
        raise CheckpointError(
            f"{path} is damaged or belongs to another run ({error}). Delete it to resume with an empty replay buffer."
        ) from None


@contextmanager
def _blaming(path: Path, key: str) -> Iterator[None]:
    try:
        yield
    except DingLiteError:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise CheckpointError(f"{path} is damaged: its {key} cannot be used ({cause}).") from None
