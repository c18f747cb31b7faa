"""Turns a config into JSON values that can be stored or sent: objects become descriptions, and secrets are removed."""

import hashlib
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from ding_lite.config.nesting import entries_of
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.redaction import redacted_keys, without_secrets

_DESCRIBED_ARRAY = re.compile(r"<(?P<type_and_shape>\w+ of shape \([^()]*\))(?P<digest>, sha256 [0-9a-f]+)?>")
_DIGITS = 8  # more would look like a secret, and be redacted under an option whose name ends in "key"
_CHUNK_BYTES = 1 << 21
_CHUNK_OBJECTS = 1 << 10


def plain(value: Any) -> Any:
    """`value` in JSON's types and without its secrets, so that it may be stored or sent. See `described`."""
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
        return {str(key): described(item) for key, item in entries_of(value)}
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
    """The first key whose value a stored config cannot give back, such as an object or a secret, or None.

    These are the values that `plain` changes.
    """
    stored = without_secrets(section)
    for key, value in entries_of(section):
        if not _is_strict_json(value) or stored.get(key) != value:
            return str(key)
    return None


def _is_strict_json(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(type(key) is str and _is_strict_json(item) for key, item in entries_of(value))
    if type(value) is list:
        return all(map(_is_strict_json, value))
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)


def refuse_redacted(config: Mapping[str, Any]) -> None:
    """Raise a `ConfigError` if `config` holds the placeholder of a removed secret, before an env is given it.

    A config that was stored or printed has such placeholders.
    """
    if keys := redacted_keys(config):
        raise ConfigError(
            f"A secret was removed from {', '.join(keys)} when this config was stored or printed. "
            "Give the real value in the config, or with --set."
        )


def digest_of(data: Any) -> str:
    """The first 8 hex digits of the SHA-256 of an array or a pandas table, the same in every process.

    Only a few megabytes are copied at a time.
    """
    pandas = sys.modules.get("pandas")  # env workers do not load pandas, and without it there are no tables
    if pandas and isinstance(data, pandas.DataFrame | pandas.Series):
        chunks = _table_chunks(pandas, data)
    else:
        chunks = _array_chunks(np.asarray(data))
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()[:_DIGITS]


def _array_chunks(array: np.ndarray) -> Iterator[bytes]:
    """Yield the bytes to hash for an array: the dtype, then the values in row order, whatever their memory order."""
    yield str(array.dtype).encode()
    values = array.ravel() if array.flags.c_contiguous else array.flat
    if array.dtype.hasobject:  # the buffer holds addresses
        for chunk in _slices(values, _CHUNK_OBJECTS):
            yield repr(chunk.tolist()).encode()
    else:
        for chunk in _slices(values, 1 + _CHUNK_BYTES // max(1, array.itemsize)):
            yield chunk.tobytes()


def _table_chunks(pandas: ModuleType, table: Any) -> Iterator[bytes]:
    """Yield the bytes to hash for a DataFrame or a Series: the index, then each column's name and values."""
    columns = table.items() if table.ndim == 2 else [(table.name, table)]
    yield from _column_chunks(pandas, table.index)
    for name, column in columns:
        yield repr(str(name)).encode()
        yield from _column_chunks(pandas, column.array)


def _column_chunks(pandas: ModuleType, values: Any) -> Iterator[bytes]:
    if values.dtype.kind in "OU":  # pandas cannot hash a cell that holds a list, and takes 1 for "1"
        for chunk in _slices(values, _CHUNK_OBJECTS):
            yield repr(chunk.tolist()).encode()
    else:
        for chunk in _slices(values, _CHUNK_BYTES // 32):
            yield pandas.util.hash_pandas_object(pandas.Series(chunk), index=False).to_numpy().tobytes()


def _slices(values: Any, length: int) -> Iterator[Any]:
    for start in range(0, len(values), length):
        yield values[start : start + length]
