"""A short hash of an array or a table in a config, by which resuming notices other data of the same shape."""

import hashlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

_DIGITS = 8  # more would look like a secret, and be redacted under an option whose name ends in "key"
_CHUNK_BYTES = 1 << 21
_CHUNK_OBJECTS = 1 << 10


def digest_of(data: Any) -> str:
    """The first digits of a SHA-256 that is the same in every process. Only a few megabytes are copied at a time."""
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
    """The dtype, then the values in row order, whatever their order in memory."""
    yield str(array.dtype).encode()
    values = array.ravel() if array.flags.c_contiguous else array.flat
    if array.dtype.hasobject:  # the buffer holds addresses
        for chunk in _slices(values, _CHUNK_OBJECTS):
            yield repr(chunk.tolist()).encode()
    else:
        for chunk in _slices(values, 1 + _CHUNK_BYTES // max(1, array.itemsize)):
            yield chunk.tobytes()


def _table_chunks(pandas: ModuleType, table: Any) -> Iterator[bytes]:
    """The index, then each column's name and values, of a DataFrame or a Series."""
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
