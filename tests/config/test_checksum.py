"""An array or a table in a config is described by a digest, so that resuming notices other data."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from ding_lite.config.describing import plain, same_description
from tests.running import ENVIRON

CUBE = np.arange(210.0).reshape(5, 6, 7)


def table():
    gap = [*range(29), None]
    words = [f"é'{number}" for number in range(29)] + [None]
    times = pd.date_range("2024-01-01", periods=30)
    columns = {name: pd.Series(gap, dtype=name) for name in ("float32", "Int64", "Float64", "category", "object")}
    columns |= {f"text {name}": pd.Series(words, dtype=name) for name in ("str", "string", "category", "object")}
    columns |= dict(flag=pd.Series([True] * 29 + [None], dtype="boolean"), sparse=pd.arrays.SparseArray(gap))
    columns |= dict(time=times, zoned=times.tz_localize("Asia/Tokyo"), period=times.to_period())
    return pd.DataFrame(columns | dict(lists=[[number] for number in range(30)]))


def samples():
    arrays = [CUBE, CUBE.T, CUBE[:0], CUBE.astype(object), CUBE.astype(str), np.array(3), np.ones(9, "O,i4")]
    return [*arrays, table(), table()[:0], table()[["time", "time"]], table().set_index(["time", "text str"])]


def test_another_process_describes_the_same_data_alike():
    program = "from tests.config.test_checksum import *; print(ascii(plain(samples())))"
    environment = ENVIRON | {"PYTHONHASHSEED": "random"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.strip() == ascii(plain(samples()))
    assert all(", sha256 " in description for description in plain(samples()))


def test_the_order_in_memory_makes_no_difference():
    assert plain(np.asfortranarray(CUBE)) == plain(CUBE)


@pytest.mark.parametrize("dtype", [float, object])
def test_the_last_value_of_long_data_counts(dtype):
    before = np.zeros(300_001, dtype)
    now = before.copy()
    now[-1] = 1
    assert plain(before) != plain(now) and plain(pd.Series(before)) != plain(pd.Series(now))


@pytest.mark.parametrize("name", table().columns)
def test_the_order_of_rows_counts_in_every_kind_of_column(name):
    column = table()[name]
    assert plain(column) != plain(column[::-1].reset_index(drop=True))


def test_column_names_the_index_and_the_dtype_count():
    prices = pd.DataFrame(dict(open=[1.0, 2.0], close=[3.0, 4.0]))
    others = [prices.set_axis(["close", "open"], axis=1), prices[["close", "open"]], prices.set_axis([5, 6])]
    assert len(set(plain([prices, prices.copy(), *others]))) == 4
    assert plain(np.zeros(3, "i4")) != plain(np.zeros(3, "f4"))


def test_describing_copies_only_a_few_megabytes():
    numbers = np.ones((2_000_000, 2))
    texts = pd.DataFrame({name: pd.Series(["x" * 1000] * 20_000, dtype=name) for name in ("str", "object")})
    for data in (numbers, numbers.T, pd.DataFrame(numbers, copy=False), texts):
        tracemalloc.start()
        description = plain(data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10_000_000 and "sha256" in description


def test_a_description_without_a_digest_matches_on_type_and_shape():
    stored = "<ndarray of shape (3, 2)>"
    zeros, ones = plain([np.zeros((3, 2)), np.ones((3, 2))])
    assert same_description(stored, zeros) and same_description(ones, stored)
    assert same_description([1, {"a": [stored]}], [1, {"a": [ones]}])
    assert not same_description(zeros, ones)
    assert not same_description(stored, plain(np.zeros((2, 3))))
    assert not same_description(stored, plain(pd.DataFrame(np.zeros((3, 2)))))


@pytest.mark.parametrize(("before", "now"), [(1, 2), ("a", "b"), (None, "a"), ([1], [1, 2]), ({"a": 1}, {"b": 1})])
def test_other_values_match_only_if_they_are_equal(before, now):
    assert same_description(before, before) and not same_description(before, now)
