"""A program or command written for release 1 still works. That release wrote the fixtures; never write them again."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch

from ding_lite import load_policy
from ding_lite.entry.cli import main
from ding_lite.utils import POLICY_REGISTRY
from tests.release_1 import surface
from tests.release_1.commands import COMMANDS
from tests.running import ROOT, metrics, result

FIXTURES = ROOT / "tests/fixtures"
RELEASED = json.loads((FIXTURES / "release_1.json").read_text())
LANGUAGE = ["grpo", "lm_ppo"]


def takes_the_calls_of(now, before):
    """Each argument keeps its name, its place, and its default if it had one. New ones are optional."""
    by_place = [[name for name, kind, _ in each if kind.startswith("POSITIONAL")] for each in (now, before)]
    required = [{name for name, kind, needed in each if needed and "VAR" not in kind} for each in (now, before)]
    names = [{name for name, _, _ in each} for each in (now, before)]
    return by_place[0][: len(by_place[1])] == by_place[1] and required[0] <= required[1] and names[0] >= names[1]


@pytest.mark.slow
def test_every_public_name_is_there_and_takes_the_same_calls():
    now = surface.public_names()
    assert RELEASED["names"].keys() - now.keys() == set()
    assert [name for name, then in RELEASED["names"].items() if then and not takes_the_calls_of(now[name], then)] == []


def test_every_config_key_and_flag_is_there():
    assert set(RELEASED["keys"]) - set(surface.config_keys()) == set()
    assert set(RELEASED["flags"]) - set(surface.flags()) == set()


@pytest.fixture(autouse=True)
def in_a_copy(in_an_empty_folder, monkeypatch):
    """A checkpoint names the folder of its pretrained model, so the copies are pointed to this one."""
    monkeypatch.setattr(POLICY_REGISTRY, "_entries", dict(POLICY_REGISTRY._entries))
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(FIXTURES / "format_1_commands", ".", dirs_exist_ok=True)
    for path in (path for name in LANGUAGE for path in Path(name).glob("ckpt/*.pth.tar")):
        content = torch.load(path, weights_only=True)
        content["config"]["policy"]["model"]["name"] = str(Path("pretrained").resolve())
        torch.save(content, path)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in [*LANGUAGE, "parallel"])) for name in COMMANDS]
)
def test_a_run_resumes_with_its_original_command_and_keeps_its_metric_names(name):
    run = "seeds/seed1" if name == "seeds" else name
    before, names = result(run), {key for line in metrics(run) for key in line}
    command = [*shlex.split(COMMANDS[name]), "--exp-name", name, "--resume"]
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
