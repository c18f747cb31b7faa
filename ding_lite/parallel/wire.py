"""The format of messages between a parallel run's processes: a JSON header, then one raw frame for each array.

Nothing is ever unpickled.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from ding_lite.envs.contract.layout import Arrays
from ding_lite.policy.base import BasePolicy
from ding_lite.rl_utils.returns import UNTIMED
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.means import means_of
from ding_lite.worker.evaluation import Evaluation, Purpose
from ding_lite.worker.task import OpenTask

MOST_HEADER_BYTES = 1 << 20
_ARRAY = "__array__"
_SCORES: Arrays = {"score": np.zeros(1), "length": np.zeros(1, np.int64)}


class Malformed(ValueError):
    """A received message does not have the expected format, and is dropped."""


class Header(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    kind: Literal[
        "collect",
        "call",
        "evaluate",
        "learn",
        "stop",
        "ready",
        "alive",
        "rollout",
        "results",
        "scores",
        "refused",
        "failed",
    ]
    ticket: NonNegativeInt = 0  # a request's number, which its answer repeats
    rows: NonNegativeInt = 0
    episodes: NonNegativeInt = 0
    random: bool = False
    purpose: Purpose = "training"  # of an evaluation
    rounds: PositiveInt = 1
    figures: dict[str, NonNegativeInt] = {}  # the names and lengths of an evaluation's further arrays
    envs: NonNegativeInt = 0  # these two are as in `Evaluation`
    starts: NonNegativeInt = 0
    env_step: NonNegativeInt = 0
    train_iter: NonNegativeInt = 0  # the version of the weights that follow
    time_fraction: float | None = None  # as in `Clock`, so that all the learners' schedules agree
    error: str = ""  # the name of its class
    text: str = ""
    samples: dict[str, tuple[float, PositiveInt]] = {}  # sums and counts
    totals: dict[str, float] = {}
    unseen: list[str] = []
    notices: list[tuple[int, str, str, str, PositiveInt]] = []

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()

    @classmethod
    def decode(cls, frame: Any) -> "Header":
        if not 0 < len(frame) <= MOST_HEADER_BYTES:
            raise Malformed(f"its header has {len(frame):,} bytes")
        try:
            return cls.model_validate_json(bytes(frame))
        except ValidationError as error:
            first = error.errors()[0]
            raise Malformed(
                f"its header is wrong ({' '.join([*map(str, first['loc']), first['msg']])[:200]})"
            ) from None


class WireLayout:
    """Encodes the arrays of one kind of message as frames, and checks and decodes received frames.

    `example` has one row of each array, which gives its dtype and shape. Both ends derive it from the config.
    """

    def __init__(self, example: Mapping[str, np.ndarray], limits: Mapping[str, Any] | None = None) -> None:
        """`limits` maps an array's name to the half-open range (low, high) that its integers must lie in."""
        self._fields = {name: (array.dtype, array.shape[1:], array.nbytes) for name, array in example.items()}
        self._limits = limits or {}
        self.widest_row = max(array.nbytes for array in example.values())

    def encode(self, arrays: Mapping[str, Any]) -> list[np.ndarray]:
        return [np.ascontiguousarray(arrays[name], dtype) for name, (dtype, _, _) in self._fields.items()]

    def decode(self, frames: Sequence[Any], rows: int, most_rows: int, finite: bool = True) -> Arrays:
        if not 0 < rows <= most_rows:
            raise Malformed(f"it has {rows:,} rows, where 1 to {most_rows:,} were expected")
        if len(frames) != len(self._fields):
            raise Malformed(f"it has {len(frames)} arrays, not {len(self._fields)}")
        arrays = {}
        for frame, (name, (dtype, shape, row_bytes)) in zip(frames, self._fields.items()):
            if len(frame) != rows * row_bytes:
                raise Malformed(f"{name} has {len(frame):,} bytes, not {rows * row_bytes:,}")
            array = np.frombuffer(frame, dtype).reshape(rows, *shape)
            array = arrays[name] = array if array.flags.aligned and array.flags.writeable else array.copy()
            if dtype.kind == "f" and finite and not np.isfinite(array).all():
                raise Malformed(f"{name} is not finite")
            if dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
                raise Malformed(f"{name} is neither true nor false")
            if name in self._limits and ((array < self._limits[name][0]) | (array >= self._limits[name][1])).any():
                raise Malformed(f"{name} is out of range")
        return arrays


def encode_evaluation(evaluation: Evaluation) -> tuple[list[np.ndarray], dict[str, Any]]:
    """An evaluation as frames, and as fields for the header."""
    frames = WireLayout(_SCORES).encode({"score": evaluation.scores, "length": evaluation.lengths})
    frames += [np.array(values, np.float64) for values in evaluation.figures.values()]
    return frames, {
        "rows": len(evaluation.scores),
        "samples": {name: (value, 1) for name, value in evaluation.other_metrics.items()},
        "figures": {name: len(values) for name, values in evaluation.figures.items()},
        "envs": evaluation.envs,
        "starts": evaluation.starts,
    }


def decode_evaluation(header: Header, frames: Sequence[Any], most_rows: int) -> Evaluation:
    """The evaluation that `encode_evaluation` sent. A figure may be NaN, in an episode that lacks it."""
    arrays = WireLayout(_SCORES).decode(frames[: len(_SCORES)], header.rows, most_rows)
    if len(frames) != len(_SCORES) + len(header.figures):
        raise Malformed(f"it has {len(frames)} arrays, not {len(_SCORES) + len(header.figures)}")
    by_episode = {}
    for frame, (name, rows) in zip(frames[len(_SCORES) :], header.figures.items()):
        by_episode[name] = WireLayout({name: np.zeros(1)}).decode([frame], rows, most_rows, finite=False)[name].tolist()
    scores, lengths = arrays["score"].tolist(), arrays["length"].tolist()
    return Evaluation(scores, lengths, means_of(header.samples), by_episode, header.envs, header.starts)


def encode_values(values: Any, what: str) -> bytes:
    """Encode the arguments or results of an env's method as JSON. `what` opens the error for an unsupported value."""

    def as_plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return {_ARRAY: [value.tolist(), value.dtype.name, value.shape]}
        raise ConfigError(
            f"{what} {brief(value)}, but between the parallel pipeline's processes only numbers, text, arrays, and "
            "lists and dicts of them can travel."
        )

    def check_keys(value: Any) -> None:
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise ConfigError(f"{what} {brief(value)}, but in the parallel pipeline a dict's keys must be text.")
        for item in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
            check_keys(item)

    check_keys(values)
    return json.dumps(values, default=as_plain).encode()


def decode_values(frames: Sequence[Any]) -> list[Any]:
    def revived(entry: dict[str, Any]) -> Any:
        return np.array(*entry[_ARRAY][:2]).reshape(entry[_ARRAY][2]) if _ARRAY in entry else entry

    try:
        (frame,) = frames
        return list(json.loads(bytes(frame), object_hook=revived))
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise Malformed(f"its values cannot be read ({str(error)[:200]})") from None


def rollout_layout(task: OpenTask, policy: BasePolicy, envs: int) -> WireLayout:
    """The `WireLayout` of the rollouts from a collector that steps `envs` envs."""
    example, limits = task.rollout_format(policy)
    # Whether an env times its steps shows only as it is stepped, so every rollout travels with durations.
    return WireLayout(
        example.with_durations().columns(), {**limits, "env_id": (0, envs * task.seats), "duration": (UNTIMED, np.inf)}
    )


class Weights:
    """Encodes a policy's acting weights as message frames, and loads such frames into the policy.

    A layer may replace its tensors, so they are looked up afresh each time.
    """

    def __init__(self, policy: BasePolicy) -> None:
        self._policy = policy
        self._layout = WireLayout(self._arrays())

    def encode(self) -> list[bytes]:
        """A copy of the weights, which further training does not change."""
        return [array.tobytes() for array in self._arrays().values()]

    def load(self, frames: Sequence[Any]) -> None:
        """Give the policy these weights. Infinities are allowed, since a buffer such as an attention mask has them."""
        for tensor, array in zip(
            self._policy.acting_state().values(), self._layout.decode(frames, 1, 1, finite=False).values()
        ):
            tensor.copy_(torch.from_numpy(array)[0])

    def _arrays(self) -> Arrays:
        return {name: tensor.cpu().numpy()[None] for name, tensor in self._policy.acting_state().items()}
