"""A program or command written for a release still works. Each release wrote its fixtures; never write them again."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from ding_lite import load_policy
from ding_lite.cli.main import main
from ding_lite.utils import POLICY_REGISTRY
from dizoo.trading.__main__ import main as trading_main
from tests.releases import surface
from tests.releases.commands import COMMANDS, STUDY
from tests.running import ROOT, metrics, result

FIXTURES = ROOT / "tests/fixtures"
RELEASED = {number: json.loads((FIXTURES / f"release_{number}.json").read_text()) for number in COMMANDS}
ACTIONS = json.loads((FIXTURES / "format_2_commands/actions.json").read_text())
LANGUAGE = ["grpo", "lm_ppo"]
SLOW = [*LANGUAGE, "parallel", *COMMANDS[2]]


def takes_the_calls_of(now, before):
    """Each argument keeps its name, its place, and its default if it had one. New ones are optional."""
    by_place = [[name for name, kind, _ in each if kind.startswith("POSITIONAL")] for each in (now, before)]
    required = [{name for name, kind, needed in each if needed and "VAR" not in kind} for each in (now, before)]
    names = [{name for name, _, _ in each} for each in (now, before)]
    return by_place[0][: len(by_place[1])] == by_place[1] and required[0] <= required[1] and names[0] >= names[1]


@pytest.mark.slow
def test_every_public_name_is_there_and_takes_the_same_calls():
    now = surface.public_names()
    for names in (release["names"] for release in RELEASED.values()):
        assert names.keys() - now.keys() == set()
        assert [name for name, then in names.items() if then and not takes_the_calls_of(now[name], then)] == []


def test_every_config_key_and_flag_is_there():
    for kind, now in dict(keys=surface.config_keys(), flags=surface.flags()).items():
        assert {name for release in RELEASED.values() for name in release[kind]} - set(now) == set()


@pytest.fixture(autouse=True)
def in_a_copy(in_an_empty_folder, monkeypatch):
    """A checkpoint names the folder of its pretrained model, so the copies are pointed to this one."""
    monkeypatch.setattr(POLICY_REGISTRY, "_entries", dict(POLICY_REGISTRY._entries))
    monkeypatch.setattr(sys, "path", list(sys.path))
    for number in COMMANDS:
        shutil.copytree(FIXTURES / f"format_{number}_commands", ".", dirs_exist_ok=True)
    for path in (path for name in LANGUAGE for path in Path(name).glob("ckpt/*.pth.tar")):
        content = torch.load(path, weights_only=True)
        content["config"]["policy"]["model"]["name"] = str(Path("pretrained").resolve())
        torch.save(content, path)


@pytest.mark.parametrize(
    ("name", "original"),
    [
        pytest.param(name, command, id=name, marks=[pytest.mark.slow] * (name in SLOW))
        for release in COMMANDS.values()
        for name, command in release.items()
    ],
)
def test_a_run_resumes_with_its_original_command_and_keeps_its_metric_names(name, original):
    run = "seeds/seed1" if name == "seeds" else name
    before, names = result(run), {key for line in metrics(run) for key in line}
    names = {key for key in names if not key.startswith("eval/clipped/")}  # logged only for inputs that were clipped
    command = [*shlex.split(original), "--exp-name", name, "--resume"]
    assert main(command) == 0 and result(run)["train_iter"] == before["train_iter"] > 0
    assert main([*command, *(["--train-iter", "4"] if name in LANGUAGE else ["--env-step", "600"])]) == 0
    assert result(run)["train_iter"] > before["train_iter"]
    assert names <= {key for line in metrics(run) if line["env_step"] > before["env_step"] for key in line}


@pytest.mark.slow
@pytest.mark.parametrize("name", LANGUAGE)
def test_a_language_model_gives_the_completions_that_it_gave(name):
    prompts = [f"{first} say {word}" for first in "xyz" for word in "abc"]
    expected = json.loads(Path("completions.json").read_text())[name]
    assert load_policy(f"{name}/ckpt/ckpt_last.pth.tar").predict(prompts) == expected


@pytest.mark.parametrize("name", ACTIONS)
def test_a_policy_acts_and_values_as_it_did(name):
    policy = load_policy(f"{name}/ckpt/ckpt_last.pth.tar")
    for then in ACTIONS[name]:
        np.testing.assert_allclose(policy.predict(then["obs"]), then["action"], atol=1e-4)
        for key, value in then["inspected"].items():
            np.testing.assert_allclose(policy.inspect(then["obs"])[key], value, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_a_universe_gives_its_backtest_again():
    assert trading_main(["signal", "universe"]) == trading_main(["backtest", "universe", "-o", "again"]) == 0
    before, now = (json.loads(Path(run, "backtest.json").read_text())["test"] for run in ("universe", "again"))
    assert before["agent"]["trades"] > 0
    assert {name: now["agent"][name] for name in before["agent"]} == pytest.approx(before["agent"])


@pytest.mark.slow
def test_a_study_keeps_its_trials_and_takes_more():
    before = json.loads(Path("study/tuning.json").read_text())
    assert main([*shlex.split(STUDY), "--resume", "--trials", "3"]) == 0
    now = json.loads(Path("study/tuning.json").read_text())
    assert len(now["trials"]) == 3 and now["trials"][:2] == before["trials"] and now.keys() >= before.keys()
