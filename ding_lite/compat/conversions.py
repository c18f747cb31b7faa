"""The small functions that DI-engine's envs and scripts import. Only `set_pkg_seed` loads torch."""

import os
import random
from collections.abc import Mapping, Sequence
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ding_lite.config.nesting import merged


def to_ndarray(item: Any, dtype: DTypeLike | None = None) -> Any:
    """Convert tensors, numbers and lists of numbers to arrays, inside any dicts and named tuples.

    A list of anything else stays a list, and an empty list becomes None. Bools, text and None are unchanged.
    """
    if item is None or isinstance(item, bool | str):
        return item
    if isinstance(item, Mapping):
        return {key: to_ndarray(item[key], dtype) for key in item}
    if hasattr(item, "_fields"):  # a named tuple
        return type(item)(*(to_ndarray(part, dtype) for part in item))
    if isinstance(item, list | tuple):
        if not item:
            return None
        if not isinstance(item[0], Number):
            return [to_ndarray(part, dtype) for part in item]
    if hasattr(item, "detach"):  # a tensor, recognised without importing torch
        item = item.detach().cpu().numpy()
    if not isinstance(item, np.ndarray | np.generic | Number | list | tuple):
        raise TypeError(f"to_ndarray cannot convert a {type(item).__name__}.")
    if isinstance(item, np.ndarray) and dtype is None:
        return item
    return np.array(item, dtype)


def to_list(item: Any) -> Any:
    """Convert arrays, tensors and tuples to lists, at any depth. Dicts stay dicts."""
    if isinstance(item, Mapping):
        return {key: to_list(item[key]) for key in item}
    if isinstance(item, list | tuple):
        return [to_list(part) for part in item]
    return item.tolist() if hasattr(item, "tolist") else item


def affine_transform(
    data: Any, action_clip: bool = True, alpha: Any = None, beta: Any = None, min_val: Any = None, max_val: Any = None
) -> Any:
    """Map an action from [-1, 1] onto [min_val, max_val], or without those bounds return alpha·data + beta.

    With `action_clip`, `data` is first clipped to [-1, 1].
    """
    if min_val is not None and max_val is not None:
        alpha = (max_val - min_val) / 2
        beta = (max_val + min_val) / 2
    elif min_val is not None or max_val is not None or alpha is None:
        raise ValueError("affine_transform needs both min_val and max_val, or else alpha.")
    if beta is None:
        beta = 0.0
    if action_clip:
        data = np.clip(data, -1, 1)
    return data * alpha + beta


def deep_merge_dicts(original: Mapping[str, Any] | None, new_dict: Mapping[str, Any] | None) -> Any:
    """A copy of `original`, of the same class, with `new_dict` laid on top section by section."""
    result = merged(original or {}, new_dict or {})
    if hasattr(original, "__dict__"):  # a class such as EasyDict, and not a plain dict
        return type(original)(result)  # type: ignore[call-arg]
    return result


def set_pkg_seed(seed: int, use_cuda: bool = True) -> None:
    """Seed the global generators of Python, NumPy and torch. The pipelines seed themselves, and need no such call."""
    import torch

    random.seed(seed)
    np.random.seed(seed)
    if use_cuda:
        torch.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


def save_frames_as_gif(frames: Sequence[np.ndarray], path: str | os.PathLike[str]) -> None:
    """Write RGB frames of shape (height, width, 3) as a looping GIF, at 20 frames a second."""
    from PIL import Image

    first, *rest = (Image.fromarray(np.asarray(frame, np.uint8)) for frame in frames)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=50, loop=0)
