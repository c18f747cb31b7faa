"""Stopping, resuming and writing never cost work that was done."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from ding_lite import Callback, load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.entry import report
from ding_lite.utils import CheckpointError, ConfigError, TrainingError
from dizoo.trading.env import TradingEnv
from tests.running import ROOT, checkpoint, config, metrics, result, same, short_config, words_of
from tests.toy_envs import Counter
from tests.trading.series import frame, walk

DATA = dict(collect=dict(data_path=str(ROOT / "tests/fixtures/format_1_dataset.npz")))


class InterruptAt(Callback):
    def __init__(self, train_iter):
        self.train_iter = train_iter

    def after_update(self, run, metrics):
        if run.train_iter == self.train_iter:
            raise KeyboardInterrupt


def files():
    return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file() and path.name != ".lock"}


def test_a_buffer_that_cannot_be_written_costs_neither_the_weights_nor_the_run(capsys, monkeypatch):
    def full(*arguments, **arrays):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full)
        serial_pipeline(short_config())
    assert checkpoint()["clock"]["env_step"] == 120 and "The weights are saved" in capsys.readouterr().err
    serial_pipeline(short_config(steps=160), resume=True)
    assert result()["env_step"] == 160


@pytest.mark.parametrize("gone", ["ckpt/ckpt_last.pth.tar", "ckpt"])
@pytest.mark.parametrize(
    "cfg", [config(Counter, steps=8), config(policy="bc", steps=None, max_train_iter=2, policy_keys=DATA)]
)
def test_resuming_never_overwrites_a_run_that_lacks_its_last_checkpoint(cfg, gone):
    serial_pipeline(cfg)
    (shutil.rmtree if gone == "ckpt" else os.remove)(f"run/{gone}")
    before = files()
    with pytest.raises(CheckpointError, match="would overwrite"):
        serial_pipeline(cfg, resume=True)
    assert files() == before


def test_resuming_never_overwrites_another_programs_folder():
    Path("run").mkdir()
    Path("run/config.json").write_text('{"hidden_size": 8}')
    with pytest.raises(CheckpointError, match="another program"):
        serial_pipeline(config(), resume=True)
    assert json.loads(Path("run/config.json").read_text()) == {"hidden_size": 8}


def test_blank_and_foreign_lines_cost_no_metrics_and_are_kept(with_reports):
    class Notes(Callback):
        def after_evaluation(self, run, metrics):
            with open(run.run_dir / "metrics.jsonl", "a") as file:
                file.write('{"mine": 1}\n')

    serial_pipeline(short_config())
    ours, foreign = Path("run/metrics.jsonl").read_text().splitlines(), ["", "# a note", "[1]", '{"env_step": "x"}']
    Path("run/metrics.jsonl").write_text("\n".join([*foreign, *ours]))  # as an editor saves it, with no last newline
    serial_pipeline(short_config(steps=160), resume=True, callbacks=[Notes()])
    lines = Path("run/metrics.jsonl").read_text().splitlines()
    assert lines[: len(foreign + ours)] == foreign + ours and lines[-1] == '{"mine": 1}'
    assert json.loads(lines[-2])["env_step"] == 160 and "last evaluation" in Path("run/report.html").read_text()


@pytest.mark.parametrize("steps", [120, 160])
@pytest.mark.parametrize("spoil", [lambda path: path.write_bytes(b"PK"), Path.unlink])
def test_a_run_resumes_without_its_best_checkpoint_and_gets_a_new_one(spoil, steps):
    serial_pipeline(config(Counter, steps=120))
    spoil(Path("run/ckpt/ckpt_best.pth.tar"))
    serial_pipeline(config(Counter, steps=steps), resume=True)
    assert result()["best_eval_value"] == checkpoint(name="best")["history"]["eval_value"] >= result()["eval_value"]
    assert Path("run/ckpt/ckpt_best.pth.tar.damaged").exists() == (spoil is not Path.unlink)


def printed_command(capsys):
    error = capsys.readouterr().err
    assert error.count("To resume it:") == 1
    return words_of(error.partition("To resume it:")[2].splitlines()[1])[3:]


def interrupt_the_report(monkeypatch, of="run"):
    def write(run_dir, *arguments):
        if run_dir.name == of:
            monkeypatch.setattr(report, "write_report", real)
            signal.raise_signal(signal.SIGINT)
        real(run_dir, *arguments)

    real = report.write_report
    monkeypatch.setattr(report, "write_report", write)


def test_a_signal_in_the_report_leaves_it_and_a_command_for_that_very_run(capsys, monkeypatch, with_reports):
    Path("c.json").write_text(json.dumps(short_config(steps=8)))
    interrupt_the_report(monkeypatch)
    assert main(["-c", "c.json"]) == 130 and Path("run/report.html").exists()
    command = printed_command(capsys)
    monkeypatch.setattr(report, "write_report", lambda *arguments: None)
    sibling = serial_pipeline(short_config(steps=8)).run_dir
    assert main([*command, "--env-step", "16"]) == 0
    assert (result()["env_step"], result(sibling)["env_step"]) == (16, 8)


@pytest.mark.slow
def test_an_interrupted_fold_prints_the_command_for_the_whole_study(capsys, monkeypatch):
    frame(walk()).to_csv("p.csv")
    keys = dict(type="trading", data="p.csv", folds=2, evaluator_env_num=1, n_evaluator_episode=1)
    Path("c.json").write_text(json.dumps(config(TradingEnv, steps=120, env_keys=keys)))
    interrupt_the_report(monkeypatch, of="fold1")
    assert main(["-c", "c.json"]) == 130
    command = printed_command(capsys)
    assert command[-1] == str(Path("run").resolve()) and main(command) == 0 and Path("run/folds.json").exists()


def test_a_full_disk_after_training_is_explained(capsys):
    class Writes(Counter):
        @classmethod
        def after_run(cls, cfg, policy, run_dir):
            raise OSError(28, "No space left on device")

    with pytest.raises(TrainingError, match=r"after_run failed.*No space"):
        serial_pipeline(config(Writes, steps=120))
    assert "complete and saved" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["bc", pytest.param("cql", marks=pytest.mark.slow)])
def test_an_offline_run_resumes_exactly_wherever_it_is_interrupted(name):
    keys = DATA | dict(learn=dict(lr_scheduler=dict(epoch_num=4)), eval=dict(evaluator=dict(eval_freq=50)))
    keys["model"] = dict(actor_head_hidden_size=16)
    env_keys = dict(max_episode_steps=40, evaluator_env_num=4)
    cfg = config(policy=name, steps=None, max_train_iter=160, log_level="error", env_keys=env_keys, policy_keys=keys)
    serial_pipeline(cfg | dict(exp_name="whole"))
    for count, stop in enumerate([7, 50, 73]):
        with pytest.raises(KeyboardInterrupt):
            serial_pipeline(cfg, callbacks=[InterruptAt(stop)], resume=bool(count))
    serial_pipeline(cfg, resume=True)
    for kept in "last", "best":
        assert same(checkpoint(name=kept)["policy"], checkpoint("whole", kept)["policy"])
    scores = [
        [(line["train_iter"], line["eval/return_mean"]) for line in metrics(run) if "eval/return_mean" in line]
        for run in ("run", "whole")
    ]
    assert scores[0] == scores[1]


def test_export_and_compare_replace_no_file_unasked(capsys):
    serial_pipeline(short_config(steps=120))
    for name in "mine.onnx", "mine.html":
        Path(name).write_text("mine")
    assert (
        main(["-m", "export", "--load-path", "run", "-o", "mine.onnx"])
        == main(["-m", "compare", "run", "-o", "mine.html"])
        == 2
    )
    with pytest.raises(ConfigError, match="exists already"):
        load_policy("run").export("mine.onnx")
    assert Path("mine.onnx").read_text() == Path("mine.html").read_text() == "mine"


@pytest.mark.slow
def test_export_and_compare_replace_a_file_when_asked():
    serial_pipeline(short_config(steps=120))
    for name in "mine.onnx", "mine.html":
        Path(name).write_text("mine")
    assert main(["-m", "export", "--load-path", "run", "-o", "mine.onnx", "--overwrite"]) == 0
    assert main(["-m", "compare", "run", "-o", "mine.html", "--overwrite"]) == 0
    assert main(["-m", "compare", "run", "-o", "mine.html"]) == 0  # its own page may always be written again
    assert min(Path(name).stat().st_size for name in ("mine.onnx", "mine.html")) > 1000
