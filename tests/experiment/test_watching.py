import json
import logging
import os
import subprocess
import warnings
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from easydict import EasyDict
from torch import nn

from ding_lite import serial_pipeline
from ding_lite.config.nesting import flattened
from ding_lite.experiment.progress import ProgressMeter, RunStatus
from tests.envs.managers import QUICKEST
from tests.running import CLI, ENVIRON, config, metrics, result, short_config
from tests.toy_envs import Counter

NOISY = """
import logging, warnings
from ding_lite import serial_pipeline
from tests.running import config
from tests.toy_envs import Counter

class Noisy(Counter):
    def step(self, action):
        warnings.warn("stale price")
        warnings.warn(f"gap at bar {{self.obs[0]}}", RuntimeWarning)
        warnings.warn("unknown symbol " + "".join(chr(65 + int(digit)) for digit in str(int(self.obs[0]))))
        logging.getLogger("broker").warning("order %d rejected", self.obs[0])
        return super().step(action)

serial_pipeline(config(Noisy, log_level="info", env_keys=dict(manager=dict(type={manager!r}, context={context!r}))))
"""


@pytest.mark.slow
@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_an_env_that_warns_on_every_step_is_heard_once_and_counted(manager, warm_python):
    Path("noisy.py").write_text(NOISY.format(manager=manager, context=QUICKEST))
    assert warm_python("noisy.py").wait(timeout=120) == 0
    output = Path("stderr.txt").read_text() + Path("stdout.txt").read_text()
    assert len(output.splitlines()) < 40
    for words in ("stale price", "gap at bar", "rejected"):
        first, count = (line for line in output.splitlines() if words in line)
        # Training's 400 steps, three evaluations of 20, and the verdict's 60 each for the policy and random play.
        # One more is the trial step that looks for an action mask.
        assert "Repeated" not in first and count.startswith("Repeated 581 times")


def test_logging_is_left_as_it_was_and_log_files_get_every_record(with_the_full_choice):
    class Logging(Counter):
        def step(self, action):
            logging.getLogger("trades").warning("bought")
            return super().step(action)

    def setup():
        return list(logging.root.handlers), logging.root.level, logging.StreamHandler.emit, warnings.showwarning

    before, handler = setup(), logging.FileHandler("trades.log")
    logging.getLogger("trades").addHandler(handler)
    serial_pipeline(config(Logging))
    logging.getLogger("trades").removeHandler(handler)
    assert setup() == before and len(Path("trades.log").read_text().splitlines()) == 581


def test_log_level_decides_what_is_printed_but_not_what_is_logged(capsys):
    for level, printed in (("warning", 0), ("info", 9), ("DEBUG", 10)):
        serial_pipeline(short_config(exp_name=level, log_level=level, evaluation=dict(baselines=dict(random=None))))
        lines = [line for line in capsys.readouterr().out.splitlines() if line and "steps/s" not in line]
        assert len(lines) == printed and "Training dqn" in Path(level, "log/run.log").read_text()


def test_a_pipe_gets_plain_lines_on_a_timer(capsys, monkeypatch):
    monkeypatch.setattr("ding_lite.experiment.console.PIPE_SECONDS", 0.1)
    serial_pipeline(config(Counter, log_level="info", env_keys=dict(sleep=0.002)))
    output = capsys.readouterr().out
    assert output.count(" / 400 steps | ") >= 3 and " left | " in output and "\x1b" not in output


@pytest.mark.slow
@pytest.mark.posix
def test_a_terminal_gets_one_live_display():
    Path("c.py").write_text(f"main_config = {config(steps=6000, log_level='info')}")
    ours, theirs = os.openpty()
    run = subprocess.Popen([*CLI, "-c", "c.py"], stdout=theirs, stderr=theirs, env=ENVIRON | {"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    with suppress(OSError):
        while data := os.read(ours, 4096):
            screen += data
    assert run.wait() == 0 and b"steps/s" in screen and b"\x1b[2K" in screen


def test_numbers_in_infos_become_metrics(capsys):
    class Informative(Counter):
        def step(self, action):
            info = {"profit": np.array([self.obs[1]]), "note": "text", "episode_info": {"trades": 7}}
            return super().step(action)._replace(info=info)

    serial_pipeline(config(Informative, steps=120, env_keys=dict(manager=dict(info_keys=["profit", "note", "absent"]))))
    assert (metrics()[-1]["info/profit"], metrics()[-1]["episode_info/trades"]) == (2, 7)
    warned = capsys.readouterr().err
    assert "info/note is left out" in warned and "['absent'], which never appeared" in warned


def board(run="run"):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(f"{run}/log", purge_orphaned_data=True).Reload()


def test_tensorboard_reads_back_every_option_whatever_it_holds():
    from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

    odd = dict(nothing=None, items=[1, {"a": nn.Tanh()}], deep=EasyDict(x=dict(y=2.5)), cls=int, module=np, inf=np.inf)
    serial_pipeline(
        config(
            Counter, steps=120, env_keys=odd | dict(array=np.zeros((2, 3)), empty={}, text="ünï", numbered={1: True})
        )
    )
    content = board().PluginTagToContent("hparams")["_hparams_/session_start_info"]
    read = {
        key: getattr(value, value.WhichOneof("kind"))
        for key, value in parse_session_start_info_plugin_data(content).hparams.items()
    }
    written = flattened(json.loads(Path("run/config.json").read_text()))
    for key, value in written.items():
        if not key.startswith("versions"):
            assert (json.loads(read[key]) if isinstance(value, list | dict | None) else read[key]) == value, key
    assert (read["env.deep.x.y"], read["env.module"], read["env.items"]) == (2.5, "<numpy>", '[1, {"a": "Tanh()"}]')
    assert len(list(Path("run/log").rglob("events.*"))) == 1


def test_tensorboard_and_the_metrics_agree_after_lost_steps_are_trained_again():
    serial_pipeline(short_config(steps=120))
    early = Path("run/ckpt/ckpt_last.pth.tar").read_bytes()
    serial_pipeline(short_config(steps=200), resume=True)
    Path("run/ckpt/ckpt_last.pth.tar").write_bytes(early)  # as if killed before the later checkpoint
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"env_step": 7')
    serial_pipeline(short_config(steps=160), resume=True)
    assert [line["env_step"] for line in metrics()] == [0, 120, 160]
    assert [(event.step, event.value) for event in board().Scalars("eval/return_mean")] == [
        (line["env_step"], line["eval/return_mean"]) for line in metrics()
    ]


def test_a_failure_to_log_does_not_end_the_run(capsys, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("tensorboardX.event_file_writer.EventsWriter.flush", fail)
    serial_pipeline(short_config())
    assert result()["env_step"] == 120 and "Logging to TensorBoard failed" in capsys.readouterr().err


@pytest.mark.parametrize(("steps", "shown"), [(24, "0.24 steps/s"), (250, "2.5 steps/s"), (123_400, "1,234 steps/s")])
def test_a_slow_run_shows_its_pace_and_not_zero(monkeypatch, steps, shown):
    statuses, seconds = iter(RunStatus(count, *[None] * 5) for count in (0, steps)), iter([0, 100])
    monkeypatch.setattr("ding_lite.experiment.progress.time", SimpleNamespace(monotonic=seconds.__next__))
    assert ProgressMeter(statuses.__next__).phrases()[1] == shown
