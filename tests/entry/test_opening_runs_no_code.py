"""A checkpoint's config may name anything. Opening it imports and calls none of that."""

import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from ding_lite import load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.config.nesting import merged
from ding_lite.utils.errors import ConfigError, DingLiteError
from ding_lite.utils.redaction import REDACTED
from tests.running import ROOT, config
from tests.toy_envs import Counter

NAME = "planted:f"
PLANTED = {
    "type": dict(env=dict(type=NAME)),
    "id": dict(env=dict(env_id="planted:CartPole-v1")),
    "id of a built-in": dict(env=dict(type="cartpole", env_id="planted:CartPole-v1")),
    "env imports": dict(env=dict(import_names=["planted"])),
    "wrapper": dict(env=dict(wrappers=[dict(type=NAME)])),
    "dotted wrapper": dict(env=dict(wrappers="planted.f")),
    "features": dict(env=dict(type="trading", features=NAME)),
    "portfolio features": dict(env=dict(type="portfolio", features="planted.f")),
    "rule": dict(env=dict(type="trading", rules=NAME)),
    "rule function": dict(env=dict(type="trading", rules=dict(function=NAME))),
    "game": dict(env=dict(type="game", game="planted")),
    "team": dict(env=dict(type="petting_zoo", parallel_env="planted")),
    "held-out type": dict(evaluation=dict(env=dict(type=NAME))),
    "held-out imports": dict(evaluation=dict(env=dict(import_names=["planted"]))),
    "baseline": dict(evaluation=dict(baselines=dict(rule=NAME))),
    "policy imports": dict(policy=dict(import_names=["planted"])),
    "model imports": dict(defaults="di-engine", policy=dict(model=dict(type="mine", import_names=["planted"]))),
    "manager imports": dict(defaults="di-engine", env=dict(manager=dict(import_names=["planted"]))),
    "reward model": dict(defaults="di-engine", reward_model=dict(type="rnd", import_names=["planted"])),
}


@pytest.mark.parametrize("keys", PLANTED.values(), ids=PLANTED)
def test_no_mode_imports_what_a_checkpoint_names(keys, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    monkeypatch.delitem(sys.modules, "planted", raising=False)
    Path("planted.py").write_text("def f(*arguments): ...")
    content = torch.load(ROOT / "tests/fixtures/format_1/ckpt/ckpt_last.pth.tar", weights_only=True)
    content["config"] = merged(content["config"], keys)
    content["env"]["built_in"] = keys.get("env", {}).get("type") not in (None, NAME)
    if content["env"]["built_in"]:
        content["config"]["env"] = {"env_id": None} | keys["env"]
    torch.save(content, "c.pth.tar")
    with suppress(DingLiteError):
        load_policy("c.pth.tar")
    for mode in ["eval"], ["collect", "--env-step", "1", "-o", "d.npz"]:
        main(["-m", *mode, "--load-path", "c.pth.tar", "--quiet"])
    assert "planted" not in sys.modules


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (dict(env=dict(wrappers=[dict(type="RecordVideo", video_folder="out")])), "cannot rebuild its env"),
        (dict(evaluation=dict(env="text")), "is damaged"),
    ],
)
def test_a_stored_config_that_would_write_files_or_is_malformed_is_refused(keys, words, capsys):
    content = torch.load(ROOT / "tests/fixtures/format_1/ckpt/ckpt_last.pth.tar", weights_only=True)
    torch.save(content | {"config": merged(content["config"], keys)}, "c.pth.tar")
    assert main(["-m", "eval", "--load-path", "c.pth.tar"]) != 0 and words in capsys.readouterr().err


def test_a_config_whose_secret_was_redacted_builds_no_env():
    with pytest.raises(ConfigError, match="was removed"):
        serial_pipeline(config(Counter, env_keys=dict(api_key=REDACTED)))
