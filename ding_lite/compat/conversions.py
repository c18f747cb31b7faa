"""The small functions that DI-engine's envs and scripts import. Only `set_pkg_seed` loads torch."""

import os
import random
from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from ding_lite.config.nesting import merged


def to_ndarray(item: Any, dtype: Any = None) -> Any:
    """Tensors, numbers and lists of numbers as arrays, inside any dicts and named tuples.

    A list of anything else stays a list, and an empty one becomes None. Bools, text and None are unchanged.
    """
    if item is None or isinstance(item, bool | str):
        return item
    if isinstance(item, Mapping) or hasattr(item, "_fields"):
        return _mapped(item, lambda part: to_ndarray(part, dtype))
    if isinstance(item, list | tuple) and not (item and isinstance(item[0], Number)):
        return [to_ndarray(part, dtype) for part in item] or None
    if hasattr(item, "detach"):
        item = item.detach().cpu().numpy()
    if not isinstance(item, np.ndarray | np.generic | Number | list | tuple):
        raise TypeError(f"to_ndarray cannot convert a {type(item).__name__}.")
    return item if isinstance(item, np.ndarray) and dtype is None else np.array(item, dtype)


def to_list(item: Any) -> Any:
    """Arrays, tensors and tuples as lists, at any depth. Dicts stay dicts."""
    if isinstance(item, Mapping):
        return _mapped(item, to_list)
    if isinstance(item, list | tuple):
        return [to_list(part) for part in item]
    return item.tolist() if hasattr(item, "tolist") else item


def _mapped(item: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(item, Mapping):
        return {key: convert(item[key]) for key in item}
    return type(item)(*map(convert, item))


def affine_transform(
    data: Any, action_clip: bool = True, alpha: Any = None, beta: Any = None, min_val: Any = None, max_val: Any = None
) -> Any:
    """Clip to [-1, 1], and then map that range onto [min_val, max_val], or else give alpha·data + beta."""
    if (min_val is None) != (max_val is None) or (min_val is None and alpha is None):
        raise ValueError("affine_transform needs both min_val and max_val, or else alpha.")
    if min_val is not None:
        alpha, beta = (max_val - min_val) / 2, (max_val + min_val) / 2
    return (np.clip(data, -1, 1) if action_clip else data) * alpha + (0.0 if beta is None else beta)


def deep_merge_dicts(original: Mapping[str, Any] | None, new_dict: Mapping[str, Any] | None) -> Any:
    """A copy of `original`, of the same class, with `new_dict` laid on top section by section."""
    result = merged(original or {}, new_dict or {})
    return type(original)(result) if hasattr(original, "__dict__") else result  # type: ignore[call-arg]


def set_pkg_seed(seed: int, use_cuda: bool = True) -> None:
    """Seed Python, NumPy and torch. A pipeline does its own seeding."""
    import torch

    random.seed(seed)
    np.random.seed(seed)
    (torch.manual_seed if use_cuda else torch.default_generator.manual_seed)(seed)


def save_frames_as_gif(frames: Sequence[np.ndarray], path: str | os.PathLike[str]) -> None:
    """RGB frames, at 20 a second."""
    from PIL import Image

    first, *rest = (Image.fromarray(np.asarray(frame, np.uint8)) for frame in frames)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=50, loop=0)
