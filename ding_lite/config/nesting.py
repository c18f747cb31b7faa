"""Operations on nested dicts of options. None of them changes its arguments."""

import ast
import itertools
import math
import os
import zlib
from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np

from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.redaction import redacted_keys, without_secrets

MAX_DEPTH = 100
MAX_REPEATED_VALUES = 10_000_000
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, the limit for a config"
_BRANCHES = (Mapping, list, tuple)
_PIECE_BYTES, _PIECE_OBJECTS = 1 << 22, 1 << 10


def check_nesting(config: Any, name: str) -> None:
    """Refuse what the other functions here would never finish. A dict or list that is used twice is visited once."""
    measured: dict[int, tuple[int, int, Any]] = {}  # values, levels, and the object, so that its id is not reused
    entered: set[int] = set()
    repeated = 0

    def measure(branch: Any, keys: tuple[Any, ...]) -> tuple[int, int]:
        nonlocal repeated
        values, levels, known = measured.get(id(branch), (0, 1, None))
        if len(keys) + levels > MAX_DEPTH:
            raise ConfigError(f"{name} {TOO_DEEP}, under {'.'.join(map(str, keys[:3]))}.")
        if known is not None:
            if (repeated := repeated + values) > MAX_REPEATED_VALUES:
                raise ConfigError(
                    f"{name} uses the same lists or dicts so often that they repeat more than {MAX_REPEATED_VALUES:,} "
                    f"values, the limit, at {'.'.join(map(str, keys))}. Give such data as a NumPy array."
                )
            return values, levels
        if id(branch) in entered:
            raise ConfigError(f"{name} never ends: {'.'.join(map(str, keys))} is a dict or list that contains itself.")
        entered.add(id(branch))
        for key, item in _entries(branch) if isinstance(branch, Mapping) else enumerate(branch):
            inner, below = measure(item, (*keys, key)) if isinstance(item, _BRANCHES) else (0, 0)
            values, levels = values + 1 + inner, max(levels, 1 + below)
        measured[id(branch)] = values, levels, branch
        return values, levels

    if isinstance(config, _BRANCHES):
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
        result = merged(result, reduce(lambda inner, part: {part: inner}, reversed(key.split(".")), value))
    return dict(result)


def without_keys(section: Mapping[Any, Any], keys: Collection[str], path: str = "") -> dict[Any, Any]:
    """`section` without the options at these dotted paths."""
    return {
        key: without_keys(value, keys, f"{path}{key}.") if isinstance(value, Mapping) else value
        for key, value in _entries(section)
        if f"{path}{key}" not in keys
    }


def value_in(config: Any, key: str) -> Any:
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
    if isinstance(shape := getattr(value, "shape", None), tuple):
        return f"<{type(value).__name__} of shape {tuple(shape)}{_checksum(value)}>"
    text = brief(value)
    return f"<{type(value).__name__}>" if "0x" in text else text


def _checksum(array: Any) -> str:
    """So that resuming notices other data of the same shape. Checkpoints hold it, so its value may never change."""
    checksum = 0
    try:
        for column in (array[name] for name in array.columns) if hasattr(array, "columns") else [array]:
            for piece in _pieces(column):
                checksum = zlib.crc32(piece, checksum)
    except Exception:
        return ""
    return f", checksum {checksum:08x}"


def _pieces(column: Any) -> Iterator[bytes]:
    """An array's `tobytes()`, or for objects the repr of its `tolist()`, a few megabytes at a time."""
    # pandas makes an object of each string or zoned time, so those are converted by the piece. Numbers and lists are
    # not, since one missing value changes the dtype of all the others.
    is_series = hasattr(column, "iloc") and column.ndim == 1 and column.dtype.type not in (list, dict)
    if is_series and np.asarray(column.iloc[:0]).dtype.hasobject:
        rows, objects, most = column.iloc, True, _PIECE_OBJECTS
    else:
        rows = column = np.asarray(column)
        objects = column.dtype.hasobject
        most = _PIECE_OBJECTS if objects else max(1, _PIECE_BYTES // max(1, column.itemsize))
    if column.size <= most:
        yield repr(np.asarray(column).tolist()).encode() if objects else column.tobytes()
        return
    step = most // (column.size // len(column))
    for start in range(0, len(column), step or 1):
        yield (b", " if start else b"[") * objects
        if step:
            part = np.asarray(rows[start : start + step])
            yield repr(part.tolist())[1:-1].encode() if objects else part.tobytes()
        else:
            yield from _pieces(rows[start])
    yield b"]" * objects


def first_unplain_key(section: Mapping[Any, Any]) -> str | None:
    """The first key whose value `plain` would change."""

    def survives(value: Any) -> bool:
        if isinstance(value, Mapping):
            return all(type(key) is str and survives(item) for key, item in _entries(value))
        if type(value) is list:
            return all(map(survives, value))
        return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))

    stored = without_secrets(section)
    for key, value in _entries(section):
        if not survives(value) or stored.get(key) != value:
            return str(key)
    return None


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
    try:
        section[name] = _literal(text.strip())
    except (RecursionError, MemoryError):  # the second is how Python's own parser says it
        raise ConfigError(f"--set {brief(assignment)} {TOO_DEEP}.") from None
    check_nesting(result, f"--set {brief(assignment)}")
    return result


def _entries(section: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """In an EasyDict, a key named "items" hides the method."""
    return [(key, section[key]) for key in section]


def _literal(text: str) -> Any:
    def part(node: Any) -> Any:
        """`ast.get_source_segment` would split the whole text again for each item of a long list."""
        first, last = starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset
        return _literal(source[first:last].decode())

    words = {"true": True, "false": False, "null": None, "inf": math.inf}
    if text in words:
        return words[text]
    try:
        node, source = ast.parse(text, mode="eval").body, text.encode()
        starts = [0, *itertools.accumulate(map(len, source.splitlines(keepends=True)))]
        if isinstance(node, ast.List):  # a shell takes the quotes out of ["USD", "JPY"]
            return [part(item) for item in node.elts]
        if isinstance(node, ast.Dict) and all(node.keys):
            return {part(key): part(item) for key, item in zip(node.keys, node.values)}
        if isinstance(node, ast.Call) and text.startswith("dict(") and not node.args:
            return {keyword.arg: part(keyword.value) for keyword in node.keywords}
        return ast.literal_eval(node)
    except (ValueError, SyntaxError, TypeError, OverflowError):
        if max(itertools.accumulate((char in "([{") - (char in ")]}") for char in text), default=0) > MAX_DEPTH:
            raise RecursionError from None
        return text
