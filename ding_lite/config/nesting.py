"""Operations on nested dicts of options. No function here changes its arguments."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ding_lite.utils.errors import ConfigError

MAX_DEPTH = 100
MAX_REPEATED_VALUES = 10_000_000
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, the limit for a config"
_CONTAINERS = (Mapping, list, tuple)


class _Size(NamedTuple):
    values: int  # at every level of a dict or list
    levels: int


def check_nesting(config: Any, name: str) -> None:
    """Refuse a config that contains itself, is too deep, or repeats its lists so often that copying would not end."""
    sizes: dict[int, _Size] = {}  # by id, so that a container that is used twice is walked once
    entered: dict[int, Any] = {}  # holding each container keeps its id from being reused
    repeated_values = 0

    def measure(container: Any, keys: tuple[Any, ...]) -> _Size:
        nonlocal repeated_values
        known = sizes.get(id(container))
        if len(keys) + (known.levels if known else 1) > MAX_DEPTH:
            raise ConfigError(f"{name} {TOO_DEEP}, under {_dotted(keys[:3])}.")
        if known:
            repeated_values += known.values
            if repeated_values > MAX_REPEATED_VALUES:
                raise ConfigError(
                    f"{name} uses the same lists or dicts so often that they repeat more than {MAX_REPEATED_VALUES:,} "
                    f"values, the limit, at {_dotted(keys)}. Give such data as a NumPy array."
                )
            return known
        if id(container) in entered:
            raise ConfigError(f"{name} never ends: {_dotted(keys)} is a dict or list that contains itself.")
        entered[id(container)] = container
        values = len(container)
        levels = 1
        for key, item in entries_of(container) if isinstance(container, Mapping) else enumerate(container):
            if isinstance(item, _CONTAINERS):
                inner = measure(item, (*keys, key))
                values += inner.values
                levels = max(levels, 1 + inner.levels)
        sizes[id(container)] = _Size(values, levels)
        return sizes[id(container)]

    if isinstance(config, _CONTAINERS):
        measure(config, ())


def copied(value: Any) -> Any:
    """A copy of the dicts and lists in `value`. Leaves, which may be large or live objects, are shared."""
    if isinstance(value, Mapping):
        return {key: copied(item) for key, item in entries_of(value)}
    if type(value) in (list, tuple):
        return type(value)(copied(item) for item in value)
    return value


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`under` with `over` laid on top, section by section."""
    result = copied(under)
    for key, value in entries_of(over):
        both_sections = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_sections else copied(value)
    return result


def flattened(section: Mapping[Any, Any], path: str = "") -> dict[str, Any]:
    """Flatten nested dicts into one dict by dotted path: {"a": {"b": 1}} becomes {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for key, value in entries_of(section):
        if isinstance(value, Mapping) and value:
            flat |= flattened(value, f"{path}{key}.")
        else:
            flat[f"{path}{key}"] = value
    return flat


def with_values(config: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `config` with `values` merged on top. The keys of `values` are dotted paths."""
    result = copied(config)
    for key, value in values.items():
        nested = value
        for part in reversed(key.split(".")):
            nested = {part: nested}
        result = merged(result, nested)
    return dict(result)


def without_keys(section: Mapping[Any, Any], keys: Collection[str], path: str = "") -> dict[Any, Any]:
    """`section` without the options at these dotted paths."""
    return {
        key: without_keys(value, keys, f"{path}{key}.") if isinstance(value, Mapping) else value
        for key, value in entries_of(section)
        if f"{path}{key}" not in keys
    }


def value_in(config: Any, key: str) -> Any:
    """The value at the dotted path `key`, or None if there is none."""
    for part in key.split("."):
        config = config.get(part) if isinstance(config, Mapping) else None
    return config


def entries_of(section: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """The (key, value) pairs of `section`. This avoids `items()`, which a key named "items" hides in an EasyDict."""
    return [(key, section[key]) for key in section]


def _dotted(keys: tuple[Any, ...]) -> str:
    return ".".join(map(str, keys))
