"""`--resume DIR` with no config."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

from ding_lite import Callback, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.config.nesting import merged
from ding_lite.entry.stored_config import stored_run
from ding_lite.entry.train import TrainOptions
from ding_lite.utils.errors import ConfigError
from tests.running import ROOT, checkpoint, config, result, same
from tests.toy_envs import Guess


class Idle(Callback):
    def after_update(self, run, metrics):
        pass


def test_it_goes_on_exactly_as_it_does_with_its_config():
    cfg = config(steps=160, seed=3, policy_keys=dict(nstep=2))
    for name in "with", "without":
        serial_pipeline(cfg | dict(exp_name=name))
    serial_pipeline(cfg, resume="with", max_env_step=240)
    assert main(["--resume", "without", "--env-step", "240", "--quiet"]) == 0
    assert result("without")["env_step"] == 240 and same(checkpoint("with")["policy"], checkpoint("without")["policy"])


def test_from_python_it_keeps_its_limit_and_its_replayed_seeds():
    serial_pipeline(config(steps=160), dynamic_seed=False)
    assert serial_pipeline(resume="run").result["env_step"] == 160
    assert checkpoint()["call"] == dict(parallel=False, dynamic_seed=False, user_code=[])


def test_a_folder_of_seeds_resumes_each():
    Path("c.json").write_text(json.dumps(config(steps=128)))
    assert main(["-c", "c.json", "-s", "4", "-s", "7"]) == main(["--resume", "run", "--env-step", "160"]) == 0
    assert [(checkpoint(f"run/seed{n}")["config"]["seed"], result(f"run/seed{n}")["env_step"]) for n in (4, 7)] == [
        (4, 160),
        (7, 160),
    ]


@pytest.mark.parametrize(
    ("cfg", "call", "words"),
    [
        (config(Guess, steps=16), {}, r"env\.type is <Guess>"),
        (config(steps=16), dict(callbacks=[Idle()]), "the callback Idle"),
        (config(steps=16), dict(model=torch.nn.Linear(4, 2)), "your network Linear"),
        (config(steps=16, evaluation=dict(baselines=dict(left=lambda obs: 0))), {}, "the baseline left"),
    ],
)
def test_a_run_that_needs_the_users_code_is_refused_by_name(cfg, call, words):
    serial_pipeline(cfg, **call)
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(resume="run")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (dict(env=dict(import_names=["planted"])), "the module planted"),
        (dict(evaluation=dict(baselines=dict(rule="planted:f"))), "the baseline rule"),
        (dict(evaluation=dict(env=dict(wrappers=["planted:f"]))), "evaluation.env.wrappers"),
        (dict(trackers=[dict(type="mlflow", tracking_uri="http://127.0.0.1:9")]), "its trackers"),
        (dict(parallel=dict(launcher="ray", runtime_env=dict(pip=["planted"]))), "its Ray cluster"),
    ],
)
def test_nothing_that_the_stored_config_names_is_imported_or_connected_to(keys, words):
    serial_pipeline(config(steps=16))
    content = checkpoint()
    torch.save(content | {"config": merged(content["config"], keys)}, "run/ckpt/ckpt_last.pth.tar")
    with pytest.raises(ConfigError, match=words):
        stored_run("run", TrainOptions())
    assert "planted" not in sys.modules


def test_what_a_run_needs_may_be_given_again():
    serial_pipeline(config(steps=16), callbacks=[Idle()], model=torch.nn.Linear(4, 2))
    serial_pipeline(resume="run", callbacks=[Idle()], model=torch.nn.Linear(4, 2), max_env_step=32)
    serial_pipeline(config(steps=16, exp_name="ruled", evaluation=dict(baselines=dict(left=lambda obs: 0))))
    assert main(["--resume", "ruled", "--set", "evaluation.baselines={}", "--env-step", "32"]) == 0
    assert result()["env_step"] == result("ruled")["env_step"] == 32


def test_the_seeds_that_were_yet_to_start_are_trained_too(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    Path("c.json").write_text(json.dumps(config(steps=128)))
    with monkeypatch.context() as patch:
        patch.setattr("ding_lite.entry.pipelines.report", interrupt)
        assert main(["-c", "c.json", "-s", "0", "-s", "1"]) == 130
    assert main(["-m", "compare", "run"]) == 0 and not Path("run/seed1/result.json").exists()
    assert main(["--resume", "run"]) == 0 and result("run/seed1")["env_step"] == 128


def test_a_run_of_an_earlier_release_says_what_it_did_not_store(capsys):
    shutil.copytree(ROOT / "tests/fixtures/format_1", "run")
    assert main(["--resume", "run"]) == 0 and "did not store a run's callbacks" in capsys.readouterr().err


def test_without_a_config_a_folder_is_needed():
    with pytest.raises(ConfigError, match="needs a config, or resume= with the folder"):
        serial_pipeline(resume=True)
