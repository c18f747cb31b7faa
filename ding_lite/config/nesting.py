"""Operations on nested dicts of options. None of them changes its arguments."""

import ast
import math
import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ding_lite.utils.errors import ConfigError, brief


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


def plain(value: Any) -> Any:
    """`value` in strict JSON's types. A live object becomes a description that is the same in every process."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in _entries(value)}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item) for item in value), key=str)
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if hasattr(value, "__name__"):
        return f"<{getattr(value, '__qualname__', value.__name__)}>"
    if isinstance(shape := getattr(value, "shape", None), tuple):
        return f"<{type(value).__name__} of shape {tuple(shape)}{_checksum(value)}>"
    text = brief(value)
    return f"<{type(value).__name__}>" if "0x" in text else text


def _checksum(array: Any) -> str:
    """So that resuming notices other data of the same shape."""
    try:
        columns = [array[name] for name in array.columns] if hasattr(array, "columns") else [array]
        parts = (np.asarray(column) for column in columns)
        data = b"".join(repr(part.tolist()).encode() if part.dtype.hasobject else part.tobytes() for part in parts)
    except Exception:
        return ""
    return f", checksum {zlib.crc32(data):08x}"


def first_unplain_key(section: Mapping[Any, Any]) -> str | None:
    """The first key whose value `plain` would change."""

    def survives(value: Any) -> bool:
        if isinstance(value, Mapping):
            return all(type(key) is str and survives(item) for key, item in _entries(value))
        if type(value) is list:
            return all(map(survives, value))
        return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))

    return next((str(key) for key, value in _entries(section) if not survives(value)), None)


def with_assignment(config: Mapping[str, Any], assignment: str) -> dict[str, Any]:
    """Apply one `--set a.b=value`. The value is a Python literal, `dict(...)`, true, false, null, or else text."""
    key, equals, text = assignment.partition("=")
    *sections, name = parts = key.strip().split(".")
    if not equals or not all(parts):
        raise ConfigError(f"--set {assignment} must have the form key=value, as in policy.learn.batch_size=128.")
    section = result = copied(config)
    for depth, part in enumerate(sections, 1):
        if section.get(part) is None:
            section[part] = {}
        section = section[part]
        if not isinstance(section, dict):
            raise ConfigError(f"--set {assignment}: {'.'.join(parts[:depth])} is {brief(section)}, not a section.")
    section[name] = _literal(text.strip())
    return result


def _entries(section: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """In an EasyDict, a key named "items" hides the method."""
    return [(key, section[key]) for key in section]


def _literal(text: str) -> Any:
    def part(node: Any) -> Any:
        return _literal(ast.get_source_segment(text, node) or "")

    words = {"true": True, "false": False, "null": None, "inf": math.inf}
    if text in words:
        return words[text]
    try:
        node = ast.parse(text, mode="eval").body
        if isinstance(node, ast.List):  # a shell takes the quotes out of ["USD", "JPY"]
            return [part(item) for item in node.elts]
        if isinstance(node, ast.Dict):
            return {part(key): part(item) for key, item in zip(node.keys, node.values)}
        if isinstance(node, ast.Call) and text.startswith("dict(") and not node.args:
            return {own.arg: part(own.value) for own in node.keywords}
        return ast.literal_eval(node)
    except (ValueError, SyntaxError, TypeError):
        return text
