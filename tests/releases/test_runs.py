"""Runs that a release wrote still open, act as they did, and resume. Never write these fixtures again."""

import json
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
from tests.running import ROOT, metrics, result

FIXTURES = ROOT / "tests/fixtures"
ACTIONS = json.loads((FIXTURES / "format_2_commands/actions.json").read_text())
FORMAT_3_ACTIONS = json.loads((FIXTURES / "format_3_commands/actions_3.json").read_text())
LANGUAGE = ["grpo", "lm_ppo"]
FORMAT_1 = ["sac", "td3", "rainbow", "impala", "seeds", "team", "subclass"]
FORMAT_3 = ["tank", "workshop", "budget", "offers", "trader", "holder"]
SLOW = [
    *LANGUAGE,
    *FORMAT_3,
    "parallel",
    "xqc",
    "normed",
    "wrapped",
    "curious",
    "shown",
    "sequence",
    "game",
    "universe",
]
FEW_ENVS = ["collector_env_num=2", "evaluator_env_num=1", "n_evaluator_episode=1", "manager.type=base"]
FEW_ENVS = [word for key in FEW_ENVS for word in ("--set", f"env.{key}")]
# These runs need code of the user's, so their stored config is not enough.
CONFIGS = dict(
    subclass=["-c", "subclass.py", *FEW_ENVS],
    team=["-c", "team.py", *FEW_ENVS],
    wrapped=["-c", "wrapped.py", *FEW_ENVS],
    sequence=["-c", "sequence.py", *FEW_ENVS],
    tank=["-c", "tank.py"],
    workshop=["-c", "workshop.py"],
    budget=["-c", "budget.py"],
    grpo=["-c", "language.py", "--set", "policy.type=grpo"],
    lm_ppo=["-c", "language.py", "--set", "policy.type=lm_ppo"],
)
LONGER = dict(grpo=["--train-iter", "4"], lm_ppo=["--train-iter", "4"], offers=["--train-iter", "300"])
# The changelog's upgrade step for a trading run that is to go on logging random play.
UPGRADES = dict(universe=["--set", "evaluation.baselines.random=random"])


@pytest.fixture(autouse=True)
def in_a_copy(in_an_empty_folder, monkeypatch):
    """A checkpoint names the folder of its pretrained model, so the copies are pointed to this one."""
    monkeypatch.setattr(POLICY_REGISTRY, "_entries", dict(POLICY_REGISTRY._entries))
    monkeypatch.setattr(sys, "path", list(sys.path))
    for number in 1, 2, 3:
        shutil.copytree(FIXTURES / f"format_{number}_commands", ".", dirs_exist_ok=True)
    for path in (path for name in LANGUAGE for path in Path(name).glob("ckpt/*.pth.tar")):
        content = torch.load(path, weights_only=True)
        content["config"]["policy"]["model"]["name"] = str(Path("pretrained").resolve())
        torch.save(content, path)


@pytest.mark.parametrize("name", [*FORMAT_1, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_a_run_resumes_from_its_folder_and_keeps_its_metric_names(name):
    run = "seeds/seed1" if name == "seeds" else name
    before, names = result(run), {key for line in metrics(run) for key in line}
    names = {key for key in names if not key.startswith("eval/clipped/")}  # logged only for inputs that were clipped
    command = [*CONFIGS.get(name, ()), *UPGRADES.get(name, ()), "--quiet", "--resume", name]
    assert main(command) == 0 and result(run)["train_iter"] == before["train_iter"] > 0
    assert main([*command, *LONGER.get(name, ["--env-step", "600"])]) == 0
    assert result(run)["train_iter"] > before["train_iter"]
    assert names <= {key for line in metrics(run) if line["train_iter"] > before["train_iter"] for key in line}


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


@pytest.mark.parametrize("name", FORMAT_3_ACTIONS)
def test_a_format_3_policy_acts_values_and_exports_as_it_did(name):
    policy = load_policy(name)
    for then in FORMAT_3_ACTIONS[name]:
        action = policy.predict(then["obs"], **then["given"])
        assert np.asarray(action).tolist() == pytest.approx(then["action"], abs=1e-4)
        for key, value in then["inspected"].items():
            np.testing.assert_allclose(policy.inspect(then["obs"], **then["given"])[key], value, rtol=1e-3, atol=1e-4)
    policy.export("policy.c")
    assert f"{result(name)['policy']['score']:.5g}" in Path("policy.h").read_text()


@pytest.mark.parametrize("name", ["trader", "holder"])
def test_a_format_3_trading_run_gives_its_signal_and_its_backtest_again(name, capsys):
    assert trading_main(["signal", name, "--json"]) == 0
    before, now = json.loads(Path(f"signal_of_{name}.json").read_text()), json.loads(capsys.readouterr().out)
    assert all(now[key] == before[key] for key in ("symbols", "chosen", "checkpoint", "learnt_until"))
    assert trading_main(["backtest", name, "-o", "again"]) == 0
    before, now = (json.loads(Path(run, "backtest.json").read_text())["test"] for run in (name, "again"))
    assert {key: now["agent"][key] for key in before["agent"]} == pytest.approx(before["agent"])


@pytest.mark.slow
def test_a_policy_from_format_3_logs_is_estimated_on_the_episodes_that_it_never_saw():
    before = json.loads(Path("offers/estimate.json").read_text())
    assert main(["-m", "estimate", "--load-path", "offers", "-o", "again.json"]) == 0
    now = json.loads(Path("again.json").read_text())
    assert now["episodes"] == before["episodes"] and now["logged"] == pytest.approx(before["logged"])
    assert before["policy"]["low"] < now["policy"]["value"] < before["policy"]["high"]


@pytest.mark.slow
@pytest.mark.parametrize("study", ["study", "study_3"])
def test_a_study_keeps_its_trials_and_takes_more(study):
    before = json.loads(Path(study, "tuning.json").read_text())
    options = ["model.encoder_hidden_size_list=[4]", "collect.n_sample=32", "learn.batch_size=16"]
    command = ["-m", "tune", "-e", "CartPole-v1", "-p", "ppo", "--env-step", "64", *FEW_ENVS, "--set", "tune.seeds=2"]
    command += [word for option in options for word in ("--set", f"policy.{option}")]
    assert main([*command, "--set", "tune.workers=1", "--resume", study, "--trials", "3"]) == 0
    now = json.loads(Path(study, "tuning.json").read_text())
    assert len(now["trials"]) == 3 and now["trials"][:2] == before["trials"] and now.keys() >= before.keys()
