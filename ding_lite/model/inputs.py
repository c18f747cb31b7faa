"""From stored observations to what networks read: float32 tensors, scaled, with Discrete values one-hot."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.envs.layout import Arrays, Field, ObsLayout
from ding_lite.rl_utils.moments import RunningMoments

Tensors = dict[str, Tensor]
_SMALLEST_IMAGE = 12
_MOST_CHANNELS = 16
_CLIP = 10.0  # standard deviations


def image_axes(field: Field, float_images: bool) -> tuple[int, ...] | None:
    """For an image, the order of its axes that puts channels first; () for one with no channel axis."""
    shape = field.shape
    if field.sizes or len(shape) not in (2, 3) or (field.dtype == "float32" and not float_images):
        return None
    if len(shape) == 2:
        return () if field.dtype == "uint8" and min(shape) >= _SMALLEST_IMAGE else None
    order = (2, 0, 1) if shape[2] < shape[0] else (0, 1, 2)
    channels, height, width = (shape[axis] for axis in order)
    return order if channels <= _MOST_CHANNELS and min(height, width) >= _SMALLEST_IMAGE else None


class View(NamedTuple):
    """The prepared fields that a network reads."""

    layout: ObsLayout
    shapes: dict[str, tuple[int, ...]]
    images: list[str]


class Inputs(nn.Module):
    """Prepares each field. `shapes` gives what comes out, and `images` says which of those are (C, H, W) images.

    For a team, the layout is one agent's, and `critics_only` lists the fields that `for_actor` leaves out.
    With `as_given`, images and Discrete values only become float32.
    """

    def __init__(
        self,
        layout: ObsLayout,
        normalise: bool,
        agents: int = 0,
        critics_only: Collection[str] = (),
        as_given: bool = False,
        float_images: bool = True,
    ) -> None:
        super().__init__()
        self.agents = agents
        stages = {key: _stage_for(field, normalise, float_images) for key, field in layout.fields.items()}
        self.images = [key for key, stage in stages.items() if isinstance(stage, _Image)]
        stages |= {key: _Float() for key, stage in stages.items() if as_given and isinstance(stage, _Image | _OneHot)}
        self.stages = nn.ModuleList(stages.values())
        self.layout = layout
        self.normalisers = {key: stage for key, stage in stages.items() if isinstance(stage, _Normaliser)}
        self._forwards = [(key, stage.forward) for key, stage in stages.items()]
        example = self({key: torch.from_numpy(array) for key, array in layout.zeros(1).items()})
        self.shapes = {key: tuple(tensor.shape[1:]) for key, tensor in example.items()}
        self.for_actor = self.for_critic = View(layout, self.shapes, self.images)
        if critics_only:
            own = {key: field for key, field in layout.fields.items() if key not in critics_only}
            shapes, images = {key: self.shapes[key] for key in own}, [key for key in self.images if key in own]
            self.for_actor = View(ObsLayout({key: key for key in own}, own), shapes, images)

    def forward(self, obs: Mapping[str, Tensor]) -> Tensors:
        return {key: forward(obs[key]) for key, forward in self._forwards}

    def in_numpy(self, key: str) -> Callable[[np.ndarray], np.ndarray] | None:
        """What `forward` does to this field, for arrays, if the field is of float32 numbers."""
        if self.layout.fields[key].dtype != "float32" or self.layout.fields[key].sizes:
            return None
        return self.normalisers[key].in_numpy if key in self.normalisers else np.asarray

    def observe(self, obs: Arrays) -> None:
        """Let the normalisers learn from a batch. Nothing else changes them, so evaluation finds them frozen."""
        for key, normaliser in self.normalisers.items():
            normaliser.observe(obs[key])


def _stage_for(field: Field, normalise: bool, float_images: bool) -> nn.Module:
    if field.sizes:
        return _OneHot(field)
    if (axes := image_axes(field, float_images)) is not None:
        return _Image(axes)
    return _Normaliser(field.shape) if normalise and field.dtype != "bool" else _Float()


class _Float(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.float()


class _OneHot(nn.Module):
    element: Tensor
    value: Tensor

    def __init__(self, field: Field) -> None:
        super().__init__()
        values = [torch.arange(start, start + size) for start, size in zip(field.starts, field.sizes)]
        self.register_buffer("element", torch.repeat_interleave(torch.tensor(field.sizes)), persistent=False)
        self.register_buffer("value", torch.cat(values), persistent=False)
        self._elements = len(field.sizes)

    def forward(self, x: Tensor) -> Tensor:
        return (x.reshape(-1, self._elements).long()[:, self.element] == self.value).float()


class _Image(nn.Module):
    def __init__(self, axes: tuple[int, ...]) -> None:
        super().__init__()
        self._axes = axes

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, *(axis + 1 for axis in self._axes)) if self._axes else x.unsqueeze(1)
        return x.float() / 255 if x.dtype == torch.uint8 else x.float()


class _Normaliser(nn.Module):
    """(x − mean)/deviation for each element, clipped. An element that has never varied is only centred."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.moments = RunningMoments(shape)
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        buffers = self._buffers
        return (x - buffers["mean"]).mul_(buffers["scale"]).clamp_(-_CLIP, _CLIP)  # type: ignore[operator, arg-type]

    def in_numpy(self, x: np.ndarray) -> np.ndarray:
        mean, scale = (self._buffers[name].numpy() for name in ("mean", "scale"))  # type: ignore[union-attr]
        return np.minimum(np.maximum((x - mean) * scale, -_CLIP), _CLIP)

    def observe(self, batch: np.ndarray) -> None:
        moments = self.moments
        moments.update(batch)
        deviation = np.sqrt(moments.variance)
        scale = 1 / np.where(deviation > 1e-9 * np.abs(moments.mean) + 1e-30, deviation, 1.0)
        self.get_buffer("mean").copy_(torch.as_tensor(moments.mean))
        self.get_buffer("scale").copy_(torch.as_tensor(scale))
