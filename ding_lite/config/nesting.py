"""Operations on nested dicts of options. No function here changes its arguments."""

import ast
import itertools
import math
import os
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ding_lite.config.digest import digest_of
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.redaction import redacted_keys, without_secrets

MAX_DEPTH = 100
MAX_REPEATED_VALUES = 10_000_000
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, the limit for a config"
_CONTAINERS = (Mapping, list, tuple)
_DESCRIBED_ARRAY = re.compile(r"<(?P<type_and_shape>\w+ of shape \([^()]*\))(?P<digest>, sha256 [0-9a-f]+)?>")
_WORDS_IN_SET = {"true": True, "false": False, "null": None, "inf": math.inf}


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
        for key, item in _entries(container) if isinstance(container, Mapping) else enumerate(container):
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
        return {key: copied(item) for key, item in _entries(value)}
    if type(value) in (list, tuple):
        return type(value)(copied(item) for item in value)
    return value


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`under` with `over` laid on top, section by section."""
    result = copied(under)
    for key, value in _entries(over):
        both_sections = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_sections else copied(value)
    return result


def flattened(section: Mapping[Any, Any], path: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for key, value in _entries(section):
        if isinstance(value, Mapping) and value:
            flat |= flattened(value, f"{path}{key}.")
        else:
            flat[f"{path}{key}"] = value
    return flat


def with_values(config: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """`config` with `values`, which are by dotted path, `merged` on top."""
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
        for key, value in _entries(section)
        if f"{path}{key}" not in keys
    }


def value_in(config: Any, key: str) -> Any:
    """The value at the dotted path `key`, or None if there is none."""
    for part in key.split("."):
        config = config.get(part) if isinstance(config, Mapping) else None
    return config


def plain(value: Any) -> Any:
    """`value` as it may be written or sent: `described`, and without its secrets."""
    return without_secrets(described(value))


def described(value: Any) -> Any:
    """`value` in strict JSON's types. A live object becomes a description that is the same in every process."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, Mapping):
        return {str(key): described(item) for key, item in _entries(value)}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((described(item) for item in value), key=str)
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if hasattr(value, "__name__"):
        return f"<{getattr(value, '__qualname__', value.__name__)}>"
    if isinstance(getattr(value, "shape", None), tuple):
        return _described_array(value)
    text = brief(value)
    has_address = "0x" in text
    return f"<{type(value).__name__}>" if has_address else text


def _described_array(array: Any) -> str:
    type_and_shape = f"{type(array).__name__} of shape {tuple(array.shape)}"
    try:
        return f"<{type_and_shape}, sha256 {digest_of(array)}>"
    except Exception:  # NumPy cannot read every object that has a shape, such as a tensor on a GPU
        return f"<{type_and_shape}>"


def same_description(before: Any, now: Any) -> bool:
    """Whether two `described` values are equal. An array described without a digest matches on its type and shape."""
    if before == now:
        return True
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        return set(before) == set(now) and all(same_description(before[key], now[key]) for key in before)
    if isinstance(before, list) and isinstance(now, list):
        return len(before) == len(now) and all(map(same_description, before, now))
    if not (isinstance(before, str) and isinstance(now, str)):
        return False
    old = _DESCRIBED_ARRAY.fullmatch(before)
    new = _DESCRIBED_ARRAY.fullmatch(now)
    if old is None or new is None or (old["digest"] and new["digest"]):
        return False
    return old["type_and_shape"] == new["type_and_shape"]


def first_unplain_key(section: Mapping[Any, Any]) -> str | None:
    """The first key whose value `plain` would change, so that a stored config cannot give that value back."""
    stored = without_secrets(section)
    for key, value in _entries(section):
        if not _is_strict_json(value) or stored.get(key) != value:
            return str(key)
    return None


def _is_strict_json(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(type(key) is str and _is_strict_json(item) for key, item in _entries(value))
    if type(value) is list:
        return all(map(_is_strict_json, value))
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)


def refuse_redacted(config: Mapping[str, Any]) -> None:
    """Refuse a config that was stored or printed without its secrets, before an env is given the stand-in for one."""
    if keys := redacted_keys(config):
        raise ConfigError(
            f"A secret was removed from {', '.join(keys)} when this config was stored or printed. "
            "Give the real value in the config, or with --set."
        )


def with_assignment(config: Mapping[str, Any], assignment: str) -> dict[str, Any]:
    """Apply one `--set a.b=value`. The value is a Python literal, `dict(...)`, true, false, null, or else text."""
    key, equals, text = assignment.partition("=")
    parts = key.strip().split(".")
    if not equals or not all(parts):
        raise ConfigError(f"--set {assignment} must have the form key=value, as in policy.learn.batch_size=128.")
    section = result = copied(config)
    for depth, part in enumerate(parts[:-1], 1):
        if section.get(part) is None:
            section[part] = {}
        section = section[part]
        if not isinstance(section, dict):
            raise ConfigError(f"--set {assignment}: {'.'.join(parts[:depth])} is {brief(section)}, not a section.")
    try:
        section[parts[-1]] = _literal(text.strip())
    except (RecursionError, MemoryError):  # Python's parser raises MemoryError for deep nesting
        raise ConfigError(f"--set {brief(assignment)} {TOO_DEEP}.") from None
    check_nesting(result, f"--set {brief(assignment)}")
    return result


def _entries(section: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """`section.items()`, which in an EasyDict a key named "items" would hide."""
    return [(key, section[key]) for key in section]


def _dotted(keys: tuple[Any, ...]) -> str:
    return ".".join(map(str, keys))


def _literal(text: str) -> Any:
    """The value that `text` stands for in `--set`. Each item of a list or dict is read by the same rules."""

    def item_value(node: Any) -> Any:
        # `ast.get_source_segment` would split the whole text again for each item of a long list.
        start = line_starts[node.lineno - 1] + node.col_offset
        end = line_starts[node.end_lineno - 1] + node.end_col_offset
        return _literal(source[start:end].decode())

    if text in _WORDS_IN_SET:
        return _WORDS_IN_SET[text]
    try:
        node = ast.parse(text, mode="eval").body
        source = text.encode()  # a node's offsets count bytes
        line_starts = [0, *itertools.accumulate(map(len, source.splitlines(keepends=True)))]
        if isinstance(node, ast.List):  # a shell takes the quotes out of ["USD", "JPY"]
            return [item_value(item) for item in node.elts]
        if isinstance(node, ast.Dict) and all(node.keys):
            return {item_value(key): item_value(item) for key, item in zip(node.keys, node.values)}
        if isinstance(node, ast.Call) and text.startswith("dict(") and not node.args:
            return {keyword.arg: item_value(keyword.value) for keyword in node.keywords}
        return ast.literal_eval(node)
    except (ValueError, SyntaxError, TypeError, OverflowError):
        if _bracket_depth(text) > MAX_DEPTH:  # Python calls that a syntax error, but it was not meant as text
            raise RecursionError from None
        return text


def _bracket_depth(text: str) -> int:
    depth = deepest = 0
    for character in text:
        if character in "([{":
            depth += 1
            deepest = max(deepest, depth)
        elif character in ")]}":
            depth -= 1
    return deepest
