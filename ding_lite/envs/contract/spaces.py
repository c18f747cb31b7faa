"""Reading Gymnasium's and gym's spaces by their class names, so that workers need import neither library."""

from typing import Any

import numpy as np

_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
_VARYING_KINDS = ("Sequence", "Graph", "OneOf", "Text")


def space_kind(space: Any) -> str | None:
    """The name of `space`'s class among those whose values have a fixed shape, such as "Box"; or None."""
    return next((cls.__name__ for cls in type(space).__mro__ if cls.__name__ in _KINDS), None)


def varying_kind(space: Any) -> str | None:
    """The name of `space`'s class among those whose values have no fixed shape, such as "Sequence"; or None."""
    if space_kind(space):
        return None  # a Tuple space also inherits Python's own Sequence
    return next((cls.__name__ for cls in type(space).__mro__ if cls.__name__ in _VARYING_KINDS), None)


def is_simplex(space: Any) -> bool:
    """Whether `space` is ding_lite's `Simplex`, which is also a Box."""
    return any(cls.__name__ == "Simplex" and cls.__module__.startswith("ding_lite.") for cls in type(space).__mro__)


def is_batched(env: Any) -> bool:
    """Whether this env, or this class, is a Gymnasium VectorEnv."""
    env_class = env if isinstance(env, type) else type(env)
    return any(cls.__name__ == "VectorEnv" for cls in env_class.__mro__)


def choices_of(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """For each element of a Discrete or MultiDiscrete space: how many values it has, and the lowest of them."""
    sizes = np.ravel(space.n if space_kind(space) == "Discrete" else space.nvec)
    starts = np.broadcast_to(np.ravel(getattr(space, "start", 0)), sizes.shape)
    return tuple(sizes.tolist()), tuple(starts.tolist())
