"""Turns stored observations into what networks read: float32 tensors, scaled, with Discrete values one-hot."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.envs.contract.layout import MASK, Arrays, Field, ObsLayout
from ding_lite.envs.contract.names import FieldNames
from ding_lite.rl_utils.moments import RunningMoments

Tensors = dict[str, Tensor]
STEP = "step in the episode"
_SMALLEST_IMAGE = 12  # pixels a side
_MOST_CHANNELS = 16
_SMALLEST_FRAME = 48  # pixels a side of a camera's frame
_CAMERA_CHANNELS = (1, 3, 4)  # grey or depth; colour; colour with depth, or four grey frames
_CLIP = 10.0  # standard deviations
_NOTABLY_CLIPPED = 0.1  # a share of the observations
MOST_ONE_HOT = 10_000  # values; a larger Discrete is written in digits, each of them one-hot
_DIGIT = 256  # the base of those digits
_CODES_BELOW = 32  # an "image" that never reaches this holds codes, not brightnesses


def image_axes(field: Field, float_images: bool | None) -> tuple[int, ...] | None:
    """The order of an image's axes that puts channels first: () if it has no channel axis, None if it is no image.

    Where `float_images` is None, floats beyond any pixel's range are a table, unless they have a camera frame's shape.
    """
    shape = field.shape
    if field.sizes or len(shape) not in (2, 3) or (field.dtype == "float32" and float_images is False):
        return None
    if len(shape) == 2:
        return () if field.dtype == "uint8" and min(shape) >= _SMALLEST_IMAGE else None
    order = (2, 0, 1) if shape[2] < shape[0] else (0, 1, 2)
    channels, height, width = (shape[axis] for axis in order)
    if field.dtype == "float32" and float_images is None and field.pixel_range is False:
        short, long = sorted((height, width))
        is_camera_frame = channels in _CAMERA_CHANNELS and short >= _SMALLEST_FRAME and long <= 2 * short
        return order if is_camera_frame else None
    return order if channels <= _MOST_CHANNELS and min(height, width) >= _SMALLEST_IMAGE else None


class View(NamedTuple):
    """The prepared observation fields that an actor or a critic reads: their layout, shapes, and which are images."""

    layout: ObsLayout
    shapes: dict[str, tuple[int, ...]]
    images: list[str]


class Inputs(nn.Module):
    """Prepares each field of an observation for the networks: standardises numbers, scales images, one-hots Discretes.

    `shapes` gives one row's shape for each prepared field, and `images` lists the fields that are (C, H, W) images.

    For a team, the layout is one agent's, and `critics_only` lists the fields that `for_actor` leaves out.
    All the slots of a sequence share one stage, which never learns from padding.
    With `as_given`, images and Discrete values only become float32. `one_hot_always` is for a user's own network,
    which expects that even of a Discrete space too large for it.
    With `counts_steps`, critics also read `STEP`, a row's place in its episode. It is 0 where a batch lacks it.
    With `has_board`, an array of three axes is a board, however large, unless there is a smaller one beside it.
    """

    def __init__(
        self,
        layout: ObsLayout,
        normalise: bool,
        agents: int = 0,
        critics_only: Collection[str] = (),
        as_given: bool = False,
        float_images: bool | None = None,
        one_hot_always: bool = False,
        counts_steps: bool = False,
        has_board: bool = False,
    ) -> None:
        super().__init__()
        self.agents = agents
        self.layout = layout.observed
        self.names: FieldNames = {}  # the env's `observation_names`
        self._counts_steps = counts_steps
        if counts_steps:
            self.layout = replace(self.layout, fields=self.layout.fields | {STEP: Field("the step", (1,), "float32")})
            critics_only = [*critics_only, STEP]
        self._present: dict[str, str] = {}  # for each field of a sequence, the field that says which items are real
        for sequence in self.layout.sequences:
            self._present |= dict.fromkeys(sequence.items, sequence.present)
        stages: dict[str, nn.Module] = {}
        cubes = [field for field in self.layout.fields.values() if len(field.shape) == 3 and not field.sizes]
        has_large_board = has_board and all(image_axes(field, float_images) is not None for field in cubes)
        for key, field in self.layout.fields.items():
            if key in self._present:
                stages[key] = _stage_for(field.one_row, normalise, False, one_hot_always)
            elif has_large_board and field in cubes:
                stages[key] = _stage_for_numbers(field, normalise)
            else:
                stages[key] = _stage_for(field, normalise, float_images, one_hot_always)
        self.images = [key for key, stage in stages.items() if isinstance(stage, _Image)]
        if as_given:
            stages |= {key: _Float() for key, stage in stages.items() if isinstance(stage, _Image | _OneHot)}
        self.stages = nn.ModuleList(stages.values())
        self.normalisers = {key: stage for key, stage in stages.items() if isinstance(stage, _Normaliser)}
        self._observers = {
            key: stage for key, stage in stages.items() if isinstance(stage, _Normaliser | _IntegerImage)
        }
        self.in_digits = [key for key, stage in stages.items() if isinstance(stage, _OneHot) and stage.in_digits]
        example = self({key: torch.from_numpy(array) for key, array in self.layout.zeros(1).items()})
        self.shapes = {key: tuple(tensor.shape[1:]) for key, tensor in example.items()}
        self.row_bytes = sum(tensor.nbytes for tensor in example.values())
        self.for_actor = self.for_critic = View(self.layout, self.shapes, self.images)
        if critics_only:
            fields = {key: field for key, field in self.layout.fields.items() if key not in critics_only}
            self.for_actor = View(
                layout=ObsLayout({key: key for key in fields}, fields),
                shapes={key: self.shapes[key] for key in fields},
                images=[key for key in self.images if key in fields],
            )

    def forward(self, obs: Mapping[str, Tensor]) -> Tensors:
        """Prepare a batch. An action mask from outside the observation passes through unchanged."""
        prepared = {}
        if self._counts_steps and STEP not in obs:
            some_field = obs[next(iter(self.layout.fields))]
            obs = {**obs, STEP: some_field.new_zeros((some_field.shape[0], 1), dtype=torch.float32)}
        for key, stage in zip(self.layout.fields, self.stages):
            if key in self._present:
                prepared[key] = _each_item(stage, obs[key], obs[self._present[key]])
            else:
                prepared[key] = stage.forward(obs[key])
        if MASK in obs and MASK not in prepared:
            prepared[MASK] = obs[MASK]
        return prepared

    def observe(self, obs: Arrays) -> None:
        """Let the normalisers learn from a batch. Nothing else changes them, so evaluation finds them frozen."""
        for key, stage in self._observers.items():
            rows = self.real_rows(obs, key)
            if len(rows):
                stage.observe(rows)

    def real_rows(self, obs: Arrays, key: str) -> np.ndarray:
        """The rows of the field `key`. For a sequence's field, one row for each item that is not padding."""
        return obs[key][obs[self._present[key]]] if key in self._present else obs[key]

    def most_clipped(self, obs: Arrays) -> dict[str, float]:
        """The label of the element that standardising clips most often in `obs`, and the share of rows clipped.

        The result is empty unless that share is at least a tenth.
        """
        if not obs:
            return {}
        shares = {}
        for key, stage in self.normalisers.items():
            mean, scale = stage.mean.cpu().numpy(), stage.scale.cpu().numpy()
            has_seen_data = mean.any() or (scale != 1).any()
            rows = self.real_rows(obs, key)
            if len(rows) and has_seen_data:
                clipped = (np.abs((rows - mean) * scale) >= _CLIP).mean(0)
                shares[self.label_of(key, int(clipped.argmax()))] = float(clipped.max())
        worst = max(shares, key=shares.__getitem__, default="")
        return {worst: shares[worst]} if shares.get(worst, 0) >= _NOTABLY_CLIPPED else {}

    def label_of(self, key: str, element: int) -> str:
        """A label such as "obs['book'][2, 0]", for the flat index `element` into a field or into one of its items."""
        field = self.layout.fields[key].one_row if key in self._present else self.layout.fields[key]
        if names := self.names.get(key):
            return names[element % len(names)]
        if not field.shape:
            return field.label
        index = [int(position) for position in np.unravel_index(element, field.shape)]
        if field.names:
            return f"{field.label}{[*index[:-1], field.names[index[-1]]]}"
        return f"{field.label}{index}"


def _each_item(stage: nn.Module, items: Tensor, present: Tensor) -> Tensor:
    """Prepare each item of a padded sequence: (B, limit, ...) → (B, limit, width), with zeros as padding."""
    prepared = stage.forward(items.flatten(0, 1))
    prepared = prepared.reshape(-1, items.shape[1], math.prod(prepared.shape[1:]))
    return torch.where(present.bool().unsqueeze(2), prepared, 0.0)  # not a product: an export's padding may be NaN


def _stage_for(field: Field, normalise: bool, float_images: bool | None, one_hot_always: bool) -> nn.Module:
    if field.sizes:
        return _OneHot(field, one_hot_always or field.fixed_encoding)
    axes = image_axes(field, float_images)
    if axes is not None:
        return (
            _Image(axes) if field.fixed_encoding or field.dtype in ("float32", "bool") else _IntegerImage(axes, field)
        )
    return _stage_for_numbers(field, normalise)


def _stage_for_numbers(field: Field, normalise: bool) -> nn.Module:
    return _Normaliser(field.shape) if normalise and field.dtype != "bool" else _Float()


class _Float(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.float()


class _OneHot(nn.Module):
    """One-hot encodes each element of a Discrete or MultiDiscrete field, in a block of columns.

    Unless `whole`, an element with over `MOST_ONE_HOT` values is written in digits, with a block for each digit.
    """

    # One entry for each block.
    element: Tensor  # which element of the field it encodes
    start: Tensor  # that element's lowest value
    unit: Tensor  # the place value of its digit
    size: Tensor  # its number of columns
    first_column: Tensor

    def __init__(self, field: Field, whole: bool) -> None:
        super().__init__()
        blocks = []
        for element, (start, size) in enumerate(zip(field.starts, field.sizes)):
            base = size if whole or size <= MOST_ONE_HOT else _DIGIT
            unit = 1
            while unit == 1 or unit < size:
                blocks.append((element, start, unit, min(base, -(-size // unit))))
                unit *= max(base, 2)
        for name, column in zip(("element", "start", "unit", "size"), torch.tensor(blocks).T):
            self.register_buffer(name, column.clone(), persistent=False)
        self.register_buffer("first_column", self.size.cumsum(0) - self.size, persistent=False)
        self._elements = len(field.sizes)
        self._width = int(self.size.sum())
        self.in_digits = len(blocks) > self._elements

    def forward(self, x: Tensor) -> Tensor:
        values = x.reshape(-1, self._elements).long()
        if self.in_digits:
            columns = (values[:, self.element] - self.start) // self.unit % self.size
        else:
            columns = (values - self.start).clamp(min=0).minimum(self.size - 1)  # a trial's zeros may be outside
        blank = columns.new_zeros((columns.shape[0], self._width), dtype=torch.float32)
        return blank.scatter_(1, columns + self.first_column, 1.0)


class _Image(nn.Module):
    def __init__(self, axes: tuple[int, ...]) -> None:
        super().__init__()
        self._axes = axes

    def forward(self, x: Tensor) -> Tensor:
        x = self._channels_first(x)
        return x.float() / 255 if x.dtype == torch.uint8 else x.float()

    def _channels_first(self, x: Tensor) -> Tensor:
        return x.permute(0, *(axis + 1 for axis in self._axes)) if self._axes else x.unsqueeze(1)


class _IntegerImage(_Image):
    """Scales an image of integers, by dividing each channel by its declared upper bound.

    A bound says nothing if it is only the dtype's own, or if the data exceeds it. Then the divisor is the highest value
    seen so far, except that from 32 on the values are taken for brightnesses out of 255.
    """

    ceiling: Tensor
    highest: Tensor

    def __init__(self, axes: tuple[int, ...], field: Field) -> None:
        super().__init__(axes)
        high = torch.tensor(field.high or np.full([1] * len(field.shape), 255), dtype=torch.float32)[None]
        is_bound = field.high is not None and high.min() < min(np.iinfo(field.dtype).max, 1 << 16)
        self._bound = float(high.max()) if is_bound else 0.0
        ceiling = high.clamp(min=1) if is_bound else high.fill_(255)
        self.register_buffer("ceiling", self._channels_first(ceiling)[0].clone())
        self.register_buffer("highest", torch.zeros(()))
        self._dtype_max = np.iinfo(field.dtype).max

    def forward(self, x: Tensor) -> Tensor:
        return self._channels_first(x).float() / self.ceiling

    def observe(self, batch: np.ndarray) -> None:
        if self._dtype_max == 255 and self.highest > max(self._bound, _CODES_BELOW):
            return  # no value could change the divisor now
        highest = float(self.highest.clamp_(min=max(int(batch.max()), -int(batch.min()))))
        if highest > self._bound:
            self.ceiling.fill_(highest if highest < _CODES_BELOW else max(highest, 255))


class _Normaliser(nn.Module):
    """(x − mean)/deviation for each element, clipped. An element that has never varied is only centred."""

    mean: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.moments = RunningMoments(shape)
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        return ((x.float() - self.mean) * self.scale).clamp(-_CLIP, _CLIP)

    def observe(self, batch: np.ndarray) -> None:
        moments = self.moments
        moments.update(batch)
        deviation = np.sqrt(moments.variance)
        scale = 1 / np.where(deviation > 1e-9 * np.abs(moments.mean) + 1e-30, deviation, 1.0)
        self.mean.copy_(torch.as_tensor(moments.mean))
        self.scale.copy_(torch.as_tensor(scale))
