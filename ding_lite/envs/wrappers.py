"""Reads `env.wrappers`."""

import inspect
from collections.abc import Mapping
from typing import Any

from ding_lite.envs.contract.factories import Wrapper
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.lazy import callable_named

_FORMS = "a class, a function, 'module:Name', or dict(type=one of those, **arguments)"


def listed_wrappers(value: Any, is_batched: bool) -> list[Wrapper]:
    """The wrappers that this value of `env.wrappers` lists, innermost first."""
    return [_wrapper(entry, f"env.wrappers[{index}]", is_batched) for index, entry in enumerate(_entries(value))]


def wrapper_types(value: Any) -> list[Any]:
    """Each listed wrapper's class, function or name. Nothing is imported."""
    return [entry.get("type") if isinstance(entry, Mapping) else entry for entry in _entries(value)]


def is_gymnasium_wrapper(wrapper_type: Any) -> bool:
    """Whether this is a subclass of `gymnasium.Wrapper`, or the bare name of one of Gymnasium's own wrappers."""
    import gymnasium

    if isinstance(wrapper_type, type):
        return issubclass(wrapper_type, gymnasium.Wrapper)
    names = [*gymnasium.wrappers.__all__, *gymnasium.wrappers.vector.__all__]
    return isinstance(wrapper_type, str) and wrapper_type in names


def _entries(value: Any) -> list[Any]:
    """The value as a list. A shell takes the quotes out of ["a:B", "c:D"], which then arrives as one text."""
    if isinstance(value, str) and "(" in value:
        raise ConfigError(f"env.wrappers is {value!r}, which cannot be read. Put each 'module:Name' in quotes.")
    if isinstance(value, str):
        return [name.strip() for name in value.strip("[] ").split(",") if name.strip()]
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _wrapper(entry: Any, key: str, is_batched: bool) -> Wrapper:
    import gymnasium

    arguments = dict(entry) if isinstance(entry, Mapping) else {"type": entry}
    wrap = arguments.pop("type", None)
    if isinstance(wrap, str):
        module = "gymnasium.wrappers.vector" if is_batched else "gymnasium.wrappers"
        wrap = callable_named(f"{module}:{wrap}" if wrap.isidentifier() else wrap, key)
    if not callable(wrap) or isinstance(wrap, gymnasium.Env):
        raise ConfigError(f"{key} is {brief(entry)}, but it must be {_FORMS}.")
    try:
        inspect.signature(wrap).bind(None, **arguments)
    except TypeError as error:
        name = getattr(wrap, "__name__", "the wrapper")
        raise ConfigError(
            f"{key} cannot be made: {name}: {error}. Give arguments as dict(type=..., name=value)."
        ) from None
    return Wrapper(wrap, arguments, key)
