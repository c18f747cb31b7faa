"""What a checkpoint must hold, so that a malformed one is named as such before any of it is used."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt
from torch import Tensor


class _Part(BaseModel):
    model_config = ConfigDict(strict=True, arbitrary_types_allowed=True, defer_build=True)


class _Record(_Part):
    """One whose keys become a class's attributes."""

    model_config = ConfigDict(extra="forbid")


class _PolicySection(_Part):
    type: str


class _Config(_Part):
    seed: NonNegativeInt
    max_env_step: PositiveInt | None
    max_train_iter: PositiveInt | None
    env: dict[str, Any]
    policy: _PolicySection


class _Env(_Part):
    unplain_key: str | None
    data: str | None
    wrappers: list[str]


class _Clock(_Record):
    env_step: NonNegativeInt
    train_iter: NonNegativeInt
    collects: NonNegativeInt
    max_env_step: PositiveInt | None
    max_train_iter: PositiveInt | None


class _History(_Record):
    eval_value: float | None
    eval_env_step: NonNegativeInt
    eval_train_iter: NonNegativeInt
    best_eval_value: float | None
    totals: dict[str, float]
    eval_steps: NonNegativeInt
    eval_scores: list[float]
    eval_ranked: dict[str, float]
    began_trained: bool
    rewards: dict[str, float]


class _Random(_Part):
    torch: Tensor
    cuda: Tensor | None = None
    mps: Tensor | None = None
    python: tuple[int, tuple[int, ...], float | None]


class CheckpointSchema(_Part):
    format_version: PositiveInt
    config: _Config
    spec: dict[str, Any]
    env: _Env
    custom_model: str | Literal[False]
    custom_argument: Literal["model", "encoder"] | None = None
    eval_seeds: list[NonNegativeInt]
    policy: dict[str, Tensor | dict[Any, Any] | str]
    clock: _Clock
    history: _History
    random: _Random
