"""A table's step columns order its rows by what they mean, and not by how they are spelt."""

import datetime

import numpy as np
import pandas as pd
import pytest

from ding_lite.data.dataset_files import read_dataset
from ding_lite.envs.contract.errors import ContractViolation

SHAPES = {"obs": (), "action": ()}


def order_of(times, rows, **more):
    """The places in `times` of the rows, once the table with them in the order `rows` has been read."""
    frame = pd.DataFrame(dict(run=0, **more, when=times, obs=range(len(times)), action=0)).iloc[rows]
    return read_dataset(frame, dict(episode="run", step=[*more, "when"]), SHAPES).arrays["obs"].tolist()


@pytest.mark.parametrize(
    "times",
    [
        ["7:00", "9:30", "10:00", "13:05"],
        ["9:59:59", "9:59:59,5", "10:00:00", "10:00:00.25"],
        ["9:00 AM", "11:00 am", "12:30 PM", "1:00\u202fp.m."],
        ["12/29/2023", "12/31/2023", "1/1/2024", "1/2/2024"],
        ["29.12.2023 9:00", "29.12.2023 10:00", "01.01.2024 0:00", "02.01.2024 0:00"],
        ["12/30/99", "12/31/99", "1/1/00", "1/13/00"],
        ["3/1/2024", "3/2/2024", "3/9/2024", "3/10/2024"],  # in one order, whichever number is the day
        ["2023/9/30", "2023/10/1", "2023/10/10", "2024/1/1"],
        ["2023-10-29T02:30+02:00", "2023-10-29T02:00+01:00", "2023-10-29T02:30+01:00", "2023-10-29T02:00:00Z"],
        ["Sep 30, 2023", "Oct 1, 2023", "Dec 9, 2023", "Apr 1, 2024"],
        ["30-Sep-23", "1-Oct-23", "9-Dec-23", "1-Apr-24"],
        ["2 days 00:00:00", "2 days 01:00:00", "9 days 00:00:00", "10 days 00:00:00"],
        ["-1,5", "7,5", "9", "10,5"],
        ["t2", "t9", "t10", "t100"],
        ["2023-W9", "2023-W10", "2024-W1", "2024-W2"],
        [2, "9", 10, "11"],
        [datetime.time(hour) for hour in (7, 9, 10, 13)],
        pd.date_range("2023-12-30", periods=4),
        pd.Categorical(["7:00", "9:30", "10:00", "13:05"]),
        pd.Categorical(["mon", "tue", "wed", "thu"], ["mon", "tue", "wed", "thu"], ordered=True),
    ],
    ids=lambda times: str(times[0]),
)
def test_rows_are_put_in_the_order_of_their_times(times):
    for rows in ([0, 1, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1]):
        assert order_of(times, rows) == [0, 1, 2, 3]


def test_a_date_column_takes_a_clock_past_midnight():
    days = ["31/12/2023", "31/12/2023", "1/1/2024", "1/1/2024"]
    assert order_of(["22:00", "23:00", "0:00", "1:00"], [2, 0, 3, 1], day=days) == [0, 1, 2, 3]


def test_rows_with_the_same_step_keep_their_order_where_the_table_is_in_order():
    assert order_of(["2024-01-01", "2024-01-01", "2024-01-02", "2024-01-02"], [0, 1, 2, 3]) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("times", "rows", "words"),
    [
        (["01/02/2024", "02/01/2024", "03/01/2024"], [0, 1, 2], "which number is the day"),
        (["13/01/2024", "01/14/2024", "01/15/2024"], [0, 1, 2], "of one form"),
        (["Dec 30", "Dec 31", "Jan 1"], [0, 1, 2], "of one form"),
        (["morning", "noon", "evening"], [0, 1, 2], "of one form"),
        (["Q3 2023", "Q4 2023", "Q1 2024"], [0, 1, 2], "of one form"),
        (["23:00", "00:00", "01:00"], [0, 1, 2], "pass midnight"),
        (["23:00", "00:00", "01:00"], [2, 1, 0], "pass midnight"),
        (["11:00", "12:00", "1:00"], [0, 1, 2], "pass midnight or noon"),
        (["2024-01-01", "2024-01-01", "2024-01-02"], [2, 1, 0], "rows 1 and 2, counted from 0, have the same"),
    ],
)
def test_a_doubtful_order_is_refused_with_the_columns_name(times, rows, words):
    with pytest.raises(ContractViolation, match=words) as caught:
        order_of(times, rows)
    assert "'when'" in str(caught.value)


def test_the_next_observations_columns_follow_the_order_of_the_observations():
    frame = pd.DataFrame(dict(x=[1], y=[2], next_y=[4], next_x=[3], action=[0]))
    shapes = {"obs": (2,), "next_obs": (2,), "action": ()}
    read = read_dataset(frame, dict(obs=["x", "y"], next_obs="next_*"), shapes)
    assert np.array_equal(read.arrays["next_obs"], [[3, 4]])
