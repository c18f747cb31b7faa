"""Runs resume by the checksum of the data in their config, so it never changes, and it copies little."""

import tracemalloc
import zlib

import numpy as np
import pandas as pd
import pytest

from ding_lite.config import nesting
from ding_lite.config.nesting import plain


def in_one_piece(array):
    columns = [array[name] for name in array.columns] if hasattr(array, "columns") else [array]
    parts = map(np.asarray, columns)
    data = b"".join(repr(part.tolist()).encode() if part.dtype.hasobject else part.tobytes() for part in parts)
    return f"<{type(array).__name__} of shape {array.shape}, checksum {zlib.crc32(data):08x}>"


def samples():
    cube, gap = np.arange(210.0).reshape(5, 6, 7), [*range(29), None]
    words = [None if own is None else f"é'{own}" for own in gap]
    times = pd.date_range("2024-01-01", periods=30)
    frame = pd.DataFrame(
        {name: pd.Series(gap, dtype=name) for name in ("float32", "Int64", "Float64", "category", "object")}
        | {f"text {name}": pd.Series(words, dtype=name) for name in ("str", "string", "category", "object")}
        | dict(flag=pd.Series([True] * 29 + [None], dtype="boolean"), sparse=pd.arrays.SparseArray(gap))
        | dict(time=times, zoned=times.tz_localize("Asia/Tokyo"), period=times.to_period(), lists=[[1]] * 30)
    )
    views = [view for own in (cube, cube.astype(object)) for view in (own, own.T, own[::-1, ::2], own[:0], own[:, :0])]
    others = [
        np.array(3),
        np.array(None),
        cube.astype(">f4"),
        cube.astype(str),
        np.ones(30, "i2,f8"),
        np.ones(9, "O,i4"),
    ]
    frames = [frame, frame[::-2], frame[:0], frame[:1], frame[["time", "time", "Int64"]], pd.DataFrame(cube[0])]
    return [*views, *others, *frames, *(frame[name] for name in frame)]


@pytest.mark.parametrize("piece", [1, 4, 13, 1000])
def test_the_checksum_is_that_of_the_data_in_one_piece(piece, monkeypatch):
    monkeypatch.setattr(nesting, "_PIECE_BYTES", 8 * piece)
    monkeypatch.setattr(nesting, "_PIECE_OBJECTS", piece)
    assert [plain(own) for own in samples()] == [in_one_piece(own) for own in samples()]


def test_the_checksum_copies_only_a_few_megabytes():
    numbers = np.ones((2_000_000, 2))
    texts = pd.DataFrame({name: pd.Series(["x" * 1000] * 20_000, dtype=name) for name in ("str", "object")})
    for data in (numbers, numbers.T, pd.DataFrame(numbers, copy=False), texts):
        tracemalloc.start()
        description, peak = plain(data), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10_000_000 and description == in_one_piece(data)
