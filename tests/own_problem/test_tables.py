"""Recorded data from CSV, Parquet and DataFrames."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ding_lite import serial_pipeline
from ding_lite.data.dataset_files import read_dataset
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.utils.errors import CheckpointError, ConfigError
from tests.own_problem.envs import Pay
from tests.running import checkpoint, config, result, same

SHAPES = {"obs": (2,), "next_obs": (2,), "action": ()}
NAMED = dict(obs=["step", "größe"], action="chosen", reward="profit", episode="day")
CLEAN = "day,step,größe,chosen,profit\nmon,0,0.5,1,1.5\nmon,1,0.25,0,0\ntue,0,0.75,1,-2\n"
READ = dict(obs=[[0, 0.5], [1, 0.25], [0, 0.75]], action=[1, 0, 1], reward=[1.5, 0, -2], done=[False, True, True])


def read(text, named=NAMED, name="log.csv", shapes=SHAPES):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return {key: array.tolist() for key, array in read_dataset(name, named, shapes).arrays.items()}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,,\r\n\r\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n"),
        '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
        "day,step,größe,chosen,profit\nmon,0,0.5,TRUE,1.5\ntue,0,0.75,true,-2\nmon,1,0.25,False,0\n",
    ],
)
def test_a_csv_file_as_people_save_it_reads_like_a_clean_one(text):
    assert read(text) == READ


def test_points_group_thousands_only_in_a_file_with_decimal_commas():
    named, shapes = dict(episode="run", step="at"), {"obs": (), "action": ()}
    text = "run;at;obs;action\n0;1.300;2.000,5;1\n0;900;0,25;0\n"
    assert read(text, named, shapes=shapes)["obs"] == [0.25, 2000.5]
    assert read("run;at;obs;action\n0;1.300;2.125;1\n0;900;3;0\n", named, shapes=shapes)["obs"] == [2.125, 3]


@pytest.mark.parametrize(
    "text",
    [
        'obs,action,cell\n1.250,0,"1,2"\n2.500,1,"3,1"\n',
        "obs;action;cell;fee\n1.250;0;1,2;0.5\n2.500;1;3,1;1\n",
    ],
)
def test_a_label_with_a_comma_changes_no_other_column(text):
    assert read(text, {}, shapes={"obs": (), "action": ()})["obs"] == [1.25, 2.5]


def test_the_usual_headings_need_no_naming_and_numbers_order_them():
    text = ",Obs_10,obs_9,action,Rewards,terminated,episode\n0,2,1,0,5,0,7\n1,4,3,1,6,1,8\n"
    expected = dict(obs=[[1, 2], [3, 4]], action=[0, 1], reward=[5, 6], terminated=[0, 1], truncated=[True, False])
    assert read(text, {}) == expected


def test_shuffled_rows_are_sorted_and_printed_arrays_are_read():
    text = 'episode_id,t,obs,action,done,TimeLimit.truncated\n5,1,[3 4],0,1,1\n6,0,"[5, 6]",0,1,0\n5,0,[ 1. 2.],1,0,0\n'
    assert read(text, {}) == dict(obs=[[1, 2], [3, 4], [5, 6]], action=[1, 0, 0], done=[0, 1, 1], truncated=[0, 1, 0])


def test_columns_that_match_a_pattern_fill_a_field_in_its_shape():
    shapes = {"obs/book": (2, 2), "obs/cash": (), "action": (1,)}
    named = dict(obs=dict(book="b*", cash="money"), action="a")
    assert read("b1,b10,b2,b3,money,a\n1,4,2,3,5,6\n", named, shapes=shapes) == {
        "obs/book": [[[1, 2], [3, 4]]],
        "obs/cash": [5],
        "action": [[6]],
    }


@pytest.mark.parametrize(
    ("text", "named", "words"),
    [
        (CLEAN, NAMED | dict(reward="proft"), "Did you mean profit"),
        (CLEAN, NAMED | dict(rewrd="profit"), "its keys are: obs"),
        (CLEAN, NAMED | dict(obs="step"), "1 numbers a row, but it must have 2"),
        (CLEAN, {}, "say which columns hold obs"),
        (CLEAN.replace("1.5", ""), NAMED, "'profit' is empty in row 0"),
        (CLEAN.replace("-2", "loss"), NAMED, "'profit' holds 'loss' in row 2"),
        (CLEAN.replace("day,step", "profit,step"), NAMED | dict(episode=None), "two columns named 'profit'"),
        (CLEAN.replace("-2", "-2,7"), NAMED, "cannot be read"),
        (CLEAN.splitlines()[0], NAMED, "no rows"),
        (CLEAN.replace("day", "next_step"), NAMED | dict(episode=None), "'next_step' is not read"),
        (CLEAN.replace("mon,1", ",1"), NAMED, "'day' is empty in row 1"),
        ("obs,action\n[1 ... 2],0\n", {}, "not a whole list of numbers"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(text, named, words):
    with pytest.raises((ConfigError, ContractViolation), match=words):
        read(text, named)


def logs(rows=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": np.arange(rows) // 4, "step": np.arange(rows) % 4, "größe": rng.random(rows)})
    return frame.assign(chosen=(chosen := rng.integers(2, size=rows)), profit=chosen * 1.0)


def offline(data, name="run", named=NAMED, updates=100):
    keys = dict(collect=dict(data_path=data, columns=named), learn=dict(batch_size=32))
    return config(Pay, "cql", None, exp_name=name, max_train_iter=updates, policy_keys=keys)


def test_a_dataframe_and_its_csv_file_train_the_same_policy_which_beats_the_logs():
    logs().to_csv("log.csv")
    serial_pipeline(offline(logs().set_index("day")))
    serial_pipeline(offline("log.csv", "file"))
    assert result()["eval_value"] == 4 and same(checkpoint()["policy"], checkpoint("file")["policy"])
    serial_pipeline(offline(logs().set_index("day"), updates=150), resume=True)
    with pytest.raises(CheckpointError, match="data_path"):
        serial_pipeline(offline(logs(404).set_index("day"), updates=200), resume=True)


@pytest.mark.slow
def test_parquet_with_a_list_in_each_cell():
    frame = logs().assign(obs=lambda frame: frame[["step", "größe"]].to_numpy().tolist())
    frame.to_parquet("log.parquet")
    serial_pipeline(offline("log.parquet", named=NAMED | dict(obs="obs")))
    assert result()["eval_value"] == 4
