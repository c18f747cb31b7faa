"""Reading Gymnasium's and gym's spaces by their shape, so that workers need import neither."""

from typing import Any

import numpy as np

_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
_VARYING_KINDS = ("Sequence", "Graph", "OneOf", "Text")


def space_kind(space: Any) -> str | None:
    """The standard class that `space` is an instance of, or None."""
    return next((cls.__name__ for cls in type(space).__mro__ if cls.__name__ in _KINDS), None)


def varying_kind(space: Any) -> str | None:
    """The same, among the spaces whose values have no fixed shape. A Tuple space inherits Python's own Sequence."""
    bases = () if space_kind(space) else type(space).__mro__
    return next((cls.__name__ for cls in bases if cls.__name__ in _VARYING_KINDS), None)


def is_batched(env: Any) -> bool:
    """Whether this env, or this class, is a Gymnasium VectorEnv."""
    return any(cls.__name__ == "VectorEnv" for cls in (env if isinstance(env, type) else type(env)).__mro__)


def choices_of(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """For each element of a Discrete or MultiDiscrete space: how many values it has, and the lowest of them."""
    sizes = np.ravel(space.n if space_kind(space) == "Discrete" else space.nvec)
    starts = np.broadcast_to(np.ravel(getattr(space, "start", 0)), sizes.shape)
    return tuple(sizes.tolist()), tuple(starts.tolist())
