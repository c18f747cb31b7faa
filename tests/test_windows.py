"""What Windows does differently. These run on every system, with a stand-in where the real thing is missing."""

import os
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from ding_lite import Callback, load_policy, serial_pipeline
from ding_lite.envs import EnvError
from ding_lite.process.lifetime import describe_exit
from ding_lite.process.stack_dumps import FileDumps
from ding_lite.utils import TrainingError
from ding_lite.utils.files import write_json
from ding_lite.utils.printing import _powershell_command
from tests.envs.managers import launched, play
from tests.envs.test_faults import one_faulty
from tests.running import WINDOWS, checkpoint, config, result, short_config


@pytest.fixture
def reading(monkeypatch):
    """Holds a file open. Elsewhere than on Windows, replacing it is then made to fail as it does there."""
    held, replace = set(), Path.replace

    def refusing(self, target):
        if target.resolve() in held:
            raise PermissionError(13, "Access is denied")
        return replace(self, target)

    @contextmanager
    def reading(path):
        with open(path, "rb"):
            held.add(Path(path).resolve())
            yield
        held.discard(Path(path).resolve())

    if not WINDOWS:
        monkeypatch.setattr(Path, "replace", refusing)
    return reading


def test_a_write_waits_for_a_reader_to_let_go(reading):
    write_json(path := Path("a.json"), 1)
    (reader := reading(path)).__enter__()
    threading.Timer(0.2, reader.__exit__, (None, None, None)).start()
    write_json(path, 2)
    assert path.read_text() == "2\n" and os.listdir() == ["a.json"]


@pytest.mark.parametrize("name", ["best", "last"])
def test_a_checkpoint_that_stays_open_gives_a_warning_and_is_written_later(name, reading, monkeypatch, capsys):
    monkeypatch.setattr("ding_lite.utils.files._PATIENCE_SECONDS", 0.0)
    reader = reading(f"run/ckpt/ckpt_{name}.pth.tar")

    class Scanner(Callback):
        def after_evaluation(self, run, line):
            if not run.train_iter:  # there is no ckpt_best yet
                return
            seen.append(line["eval/return_mean"])
            if len(seen) == 1:
                reader.__enter__()
            elif line["eval/return_mean"] > seen[0]:
                reader.__exit__(None, None, None)
                run.stop()

    seen = []
    serial_pipeline(
        config(policy="ppo", steps=5000, policy_keys=dict(eval=dict(evaluator=dict(eval_freq=4)))),
        callbacks=[Scanner()],
    )
    assert f"ckpt_{name}.pth.tar could not be replaced" in capsys.readouterr().err
    assert checkpoint(name="best")["history"]["eval_value"] == result()["best_eval_value"] > seen[0]
    assert checkpoint()["clock"]["env_step"] == result()["env_step"] and not list(Path("run/ckpt").glob(".*"))


def test_the_final_checkpoint_is_kept_beside_one_that_stays_open(reading, monkeypatch):
    monkeypatch.setattr("ding_lite.utils.files._PATIENCE_SECONDS", 0.0)
    first = serial_pipeline(short_config())
    with reading("run/ckpt/ckpt_last.pth.tar"), pytest.raises(TrainingError, match="another program") as caught:
        serial_pipeline(short_config(steps=160), resume=True)
    kept = str(caught.value).partition("The new version is ")[2].splitlines()[0].removesuffix(".")
    assert load_policy(kept).train_iter > load_policy("run/ckpt/ckpt_last.pth.tar").train_iter == first.train_iter


@pytest.mark.parametrize(("disaster", "place"), [("segfault", "in crash_in_here"), ("hang", "in stuck_in_here")])
def test_a_stack_is_reported_without_signals(disaster, place, monkeypatch):
    monkeypatch.setattr("ding_lite.envs.manager.process_host.stack_dumps", FileDumps)
    with (
        pytest.raises(EnvError, match=f"{place}$"),
        launched("subprocess", one_faulty("step", 1, disaster), context="spawn", step_timeout=1) as manager,
    ):
        play(manager, 1)


def test_a_windows_crash_is_named():
    assert describe_exit(3221225477) == "crashed with an access violation (Windows status 0xC0000005)"


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ([r"C:\env\python.exe", "-m", "ding_lite.entry", r"runs\a"], r"C:\env\python.exe -m ding_lite.entry runs\a"),
        ([r"C:\Program Files\python.exe", "--set", "a.b=1"], r"& 'C:\Program Files\python.exe' --set a.b=1"),
        (["python", "a=[1,2]", "$HOME; dir", "@x", "", "-0.5"], "python 'a=[1,2]' '$HOME; dir' '@x' '' '-0.5'"),
        (["python", "it's", "it’s"], "python 'it''s' 'it’’s'"),
    ],
)
def test_a_command_is_quoted_for_powershell(words, line):
    assert _powershell_command(words) == line
