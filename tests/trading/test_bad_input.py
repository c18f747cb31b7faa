"""Damaged or outsized files, absurd options and output that cannot be written are explained."""

import gzip
import json
import os
import shutil
import sys
import tracemalloc
import zipfile
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from ding_lite.config import ConfigError, compile_config
from ding_lite.config.describing import plain
from ding_lite.utils import TrainingError, write_json
from dizoo.trading import TradingEnv, load_prices
from dizoo.trading.__main__ import main
from dizoo.trading.files import write_csv
from dizoo.trading.market import Market
from dizoo.trading.seen import seen_by
from tests.running import ROOT
from tests.trading.series import frame, walk

CSV = frame(walk(50)).to_csv(index=False).encode()


def workbook(bars=4, **cells):
    book = openpyxl.Workbook()
    for row in [("Date", "Close"), *frame(np.arange(bars) + 1.5).itertuples(index=False)]:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.save("p.xlsx")
    return "p.xlsx"


def test_a_note_in_excels_last_column_does_not_widen_the_other_rows():
    path = workbook(100, XFD200="note")
    tracemalloc.start()
    prices, peak = load_prices(path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000 and prices["close"].tolist() == [own + 1.5 for own in range(100)]


@pytest.mark.slow
def test_a_note_in_excels_last_cell_is_passed_over():
    assert load_prices(workbook(300, XFD1048576="note"))["close"].tolist() == [own + 1.5 for own in range(300)]


def test_a_row_beyond_excels_last_is_refused():
    with zipfile.ZipFile(workbook(A999="x")) as old, zipfile.ZipFile("far.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<row r="999"', b'<row r="9999999"'))
    with pytest.raises(ConfigError, match="past the limit, row 1,048,576"):
        load_prices("far.xlsx")


@pytest.mark.parametrize(
    "cells",
    [
        {f"XFD{row}": "x" for row in range(1, 5)},
        {f"{openpyxl.utils.get_column_letter(n)}9": "x" for n in range(1, 999)},
    ],
    ids=["far cells", "one wide row"],
)
def test_a_sheet_that_spans_too_many_cells_is_refused(cells, monkeypatch):
    monkeypatch.setattr("ding_lite.data.table_files.MAX_CELLS", 50_000)
    with pytest.raises(ConfigError, match="past the limit, 50,000 cells"):
        load_prices(workbook(100, **cells))


def test_one_very_wide_line_of_text_does_not_widen_all_the_others(monkeypatch):
    monkeypatch.setattr("ding_lite.data.table_files.MAX_CELLS", 10_000)
    Path("p.csv").write_bytes(b"title" + b"," * 999 + b"\n" + CSV)
    with pytest.raises(ConfigError, match="has 1,000 cells, far more"):
        load_prices("p.csv")


def test_a_damaged_gz_is_refused():
    packed = gzip.compress(CSV)
    Path("p.gz").write_bytes(packed[:10] + b"\xff" * 20 + packed[30:])
    with pytest.raises(ConfigError, match=r"p\.gz: it cannot be read: .*decompressing"):
        load_prices("p.gz")


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [("flag_bits", 1, "password"), ("compress_type", 9, "method is not supported"), ("compress_type", 8, "decompress")],
)
def test_a_zip_that_cannot_be_unpacked_is_refused(field, value, words):
    with zipfile.ZipFile("p.zip", "w") as archive:
        archive.writestr("p.csv", CSV)
        setattr(archive.infolist()[0], field, value)
    with pytest.raises(ConfigError, match=words):
        load_prices("p.zip")


@pytest.mark.slow
def test_a_small_parquet_file_that_declares_too_much_is_refused():
    import pyarrow as pa
    import pyarrow.parquet as pq

    part = pa.table(dict(date=pa.nulls(10**6, pa.int8()), close=pa.nulls(10**6, pa.int8())))
    pq.write_table(pa.concat_tables([part] * 51), "p.parquet")
    with pytest.raises(ConfigError, match=r"declares 51,000,000 rows .* limit is 50,000,000 rows"):
        load_prices("p.parquet")


@pytest.mark.parametrize("name", ["~nosuchuser/p.csv", "x" * 300, "a\0.csv"], ids=["~", "long", "NUL"])
def test_a_name_that_no_file_can_have_is_refused(name):
    with pytest.raises(ConfigError, match="it cannot be read"):
        TradingEnv(dict(data=name))


@pytest.mark.parametrize(
    ("keys", "words"), [(dict(folds=10**30), r"test 0\b.*env\.folds"), (dict(window=10**30), r"env\.window=1000")]
)
def test_an_absurd_option_is_named(keys, words):
    with pytest.raises(ConfigError, match=words):
        TradingEnv(dict(data=frame(walk()), **keys))


@pytest.mark.slow
def test_a_window_whose_features_would_not_fit_in_memory_is_refused():
    data = pd.DataFrame(dict(date=pd.date_range("2000", periods=10**6, freq="min"), close=1.0))
    with pytest.raises(ConfigError, match=r"needs 8\.0 TB, .* Lower env\.window"):
        TradingEnv(dict(data=data, window=500_000))


def test_seeds_that_would_never_finish_are_refused_before_the_first():
    with pytest.raises(ConfigError, match=r"env\.seeds is 1000000000, but .* 1000"):
        compile_config(dict(env=dict(type="trading", seeds=10**9), policy=dict(type="dqn")))


def test_the_fingerprint_is_that_of_the_whole_arrays_but_copies_little():
    close, features = walk(100_000)[:, None], np.arange(2_000_000, dtype=np.float32).reshape(20, -1).T
    tracemalloc.start()
    found, peak = Market([], close, close, close, features, 0, "").fingerprint(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000 and found.endswith(f"{zlib.crc32(2 * close.tobytes() + features.tobytes()):08x}")


@pytest.fixture
def run():
    shutil.copytree(ROOT / "tests/fixtures/format_1_trading", ".", dirs_exist_ok=True)
    return Path("run")


@contextmanager
def files_of_at_most(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_write_that_fails_leaves_the_old_file():
    Path("old").write_text("whole")
    for write in (lambda path: write_json(path, "x" * 50), lambda path: write_csv(path, ["x" * 50], [])):
        with pytest.raises(TrainingError, match="old could not be written"), files_of_at_most(10):
            write(Path("old"))
    assert os.listdir() == ["old"] and Path("old").read_text() == "whole"


def test_a_full_disk_exits_with_1_and_leaves_no_folder(run, capsys):
    with files_of_at_most(100):
        status = main(["backtest", "run", "-o", "out"])
    assert status == 1 and "backtest.json could not be written" in capsys.readouterr().err and not Path("out").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-o", "prices.csv/out"], "Not a directory"),
        (["-o", "x" * 300], "too long"),
        (["-o", "dangling"], "cannot be made"),
        (["--columns", "[1]"], "must be JSON such as"),
    ],
)
@pytest.mark.posix
def test_a_flag_that_cannot_be_used_exits_with_2(run, capsys, flags, words):
    Path("dangling").symlink_to("nowhere")
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(["backtest", "run", *flags]))
    assert words in capsys.readouterr().err


def test_a_closed_pipe_is_no_error_and_the_files_are_still_written(run, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert main(["backtest", "run", "-o", "out"]) == 0
    assert sorted(os.listdir("out")) == ["backtest.json", "equity.csv", "trades.csv", "verdict.json"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:500]),
        lambda path: path.write_bytes(b""),
        lambda path: np.savez(path, time=[1, 2]),
        lambda path: np.savez(path, time=[1, 2], close=[[1], [2]]),
        lambda path: np.savez_compressed(path, time=np.zeros(10**6, "M8[s]"), close=np.ones((10**6, 1))),
    ],
)
def test_a_damaged_history_is_named(run, capsys, damage):
    damage(run / "history.npz")
    assert main(["backtest", "run"]) == 2 and "history.npz is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    "damage",
    [
        lambda cfg: [],
        lambda cfg: dict(env=5),
        lambda cfg: dict(env=dict(fee=0, episode_length=9)),
        lambda cfg: dict(env=cfg["env"] | dict(window="wide")),
        lambda cfg: dict(env=cfg["env"] | dict(type=[])),
    ],
)
def test_a_damaged_config_is_named(run, capsys, damage):
    path = run / "config.json"
    path.write_text(json.dumps(damage(json.loads(path.read_text()))))
    assert main(["signal", "run"]) == 2 and "config.json is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("text", ["{", "{}", "[]"])
def test_a_run_whose_origin_cannot_be_read_is_not_taken_to_have_seen_nothing_else(run, text):
    (run / "config.json").write_text(text)
    seen = seen_by(run, TradingEnv(dict(data="prices.csv")).market)
    assert seen.last and not seen.known and "config.json is damaged" in seen.note


def rewrite_env(run, **keys):
    cfg = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(cfg | dict(env=cfg["env"] | keys)))


@pytest.mark.parametrize("flags", [[], ["-c", "plain.py"]], ids=["alone", "with a config"])
@pytest.mark.parametrize(
    ("keys", "status"),
    [
        (dict(type="planted:run"), 2),
        (dict(features="planted:run"), 2),
        (dict(rules="planted:run"), 2),
        (dict(rules=dict(function="planted:run")), 2),
        (dict(import_names=["planted"], wrappers=["planted:run"], env_id="planted:Run-v0"), 0),
    ],
    ids=["type", "features", "rules", "function", "others"],
)
def test_what_a_run_folder_names_is_never_imported(run, monkeypatch, keys, status, flags):
    Path("planted.py").write_text("open('imported', 'w').close()")
    given = "dict(env=dict(type='trading', rules=dict(stop_loss=0.1)), policy=dict(type='dqn'))"
    Path("plain.py").write_text(f"main_config = {given}")
    monkeypatch.syspath_prepend(".")
    rewrite_env(run, **keys)
    assert [main([command, "run", *flags]) for command in ("signal", "backtest")] == [status] * 2
    assert not Path("imported").exists()


def test_a_secret_that_the_run_folder_left_out_is_asked_for(run, capsys):
    rewrite_env(run, **plain(dict(feed="postgres://me:hunter2hunter2@localhost/prices")))
    assert main(["signal", "run"]) == 2 and "env.feed" in capsys.readouterr().err


def test_control_characters_in_a_run_folder_do_not_reach_the_terminal(run, capsys):
    rewrite_env(run, type="\x1b[2J")
    assert main(["signal", "run"]) == 2 and r"\x1b[2J" in capsys.readouterr().err
