"""Finds the parts of a network that may act differently from call to call, which compiling would freeze.

Those are code that is neither torch's nor ding_lite's, and objects within torch's layers that can change unseen.
"""

from collections.abc import Iterator
from enum import Enum
from functools import cached_property
from inspect import isbuiltin, isfunction, isgetsetdescriptor, ismethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_KNOWN_MODULES = ("ding_lite.", "torch.nn.", "torch.utils._contextlib", "contextlib", "typing")
_FIXED_TYPES = (type(None), bool, int, float, str, bytes, torch.dtype, torch.device)


def untrusted_parts(modules: list[nn.Module]) -> Iterator[str]:
    """Yield the name, as `Class.attribute`, of each part of `modules` that may act differently from call to call."""
    classes = dict.fromkeys(base for module in modules for base in type(module).__mro__[:-1])  # all but `object`
    for kind in classes:
        for name, item in vars(kind).items():
            if kind is nn.Module and not name.startswith(("_", "forward")):
                continue  # no call goes through what a library adds there, as transformers does
            if name != "__init__" and not _is_trusted_in_a_class(item):
                yield f"{kind.__name__}.{name}"
    for module in modules:
        is_built_in = any(kind.__module__.startswith("ding_lite.") for kind in type(module).__mro__)
        for name, item in (vars(module) | module._parameters | module._buffers).items():
            if callable(item):
                is_trusted = _is_known_code(item, modules)
            else:
                is_trusted = is_built_in or name.startswith("_") or _is_plain(item)
            if not is_trusted:
                yield f"{type(module).__name__}.{name}"


def _is_trusted_in_a_class(item: Any) -> bool:
    """Whether a class's attribute is plain data, or a method, property or other descriptor of known code."""
    if isinstance(item, type) or isgetsetdescriptor(item):
        return True
    if isinstance(item, property):
        item = item.fget
    elif isinstance(item, cached_property):
        item = item.func
    elif isinstance(item, staticmethod | classmethod):
        item = item.__func__
    elif not (callable(item) or hasattr(item, "__get__")):
        return True
    return _is_known_code(item, [])


def _is_known_code(item: Any, modules: list[nn.Module]) -> bool:
    """Whether the callable `item` is torch's or ding_lite's. A bound method must also belong to one of `modules`.

    A function is judged by where it was defined, since a decorator copies the `__module__` of what it wraps.
    """
    if ismethod(item):
        is_watched = any(item.__self__ is module for module in modules)
        return is_watched and _is_known_code(item.__func__, modules)
    if isfunction(item):
        if not item.__globals__.get("__name__", "").startswith(_KNOWN_MODULES):
            return False
        return not hasattr(item, "__wrapped__") or _is_known_code(item.__wrapped__, modules)
    if isbuiltin(item):
        return (item.__module__ or "").partition(".")[0] == "torch"
    return type(item).__module__.startswith("ding_lite.")


def _is_plain(item: Any) -> bool:
    """Whether `Watch` would see every change to the attribute `item`."""
    if type(item) is list:
        return all(map(_is_immutable, item))
    return type(item) in (Tensor, nn.Parameter) or _is_immutable(item)


def _is_immutable(item: Any) -> bool:
    if isinstance(item, tuple):
        return all(map(_is_immutable, item))
    return type(item) in _FIXED_TYPES or isinstance(item, np.number | np.bool_ | Enum)
