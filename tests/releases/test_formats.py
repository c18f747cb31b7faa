"""Never regenerate `tests/fixtures/`: those files stand for the ones that users already have."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError
from ding_lite.config.nesting import flattened, merged
from ding_lite.entry import eval
from ding_lite.experiment.migration import migrated_buffer
from dizoo.trading.__main__ import main as trading_main
from tests.entry.test_resume import assert_in_order, buffer
from tests.releases.runs import RUNS, MaskInParts
from tests.running import ROOT, checkpoint, config, metrics, result

FIXTURES = ROOT / "tests/fixtures"
POLICIES = FIXTURES / "format_1_policies"


def test_the_format_1_run_folder_still_opens_whole():
    shutil.copytree(FIXTURES / "format_1", "run")
    before, arrays = result(), buffer()
    assert eval(load_path="run") == before["best_eval_value"]
    assert eval(load_path="run/ckpt/ckpt_last.pth.tar") == before["eval_value"]
    serial_pipeline(FIXTURES / "format_1.json", max_env_step=before["env_step"] + 32, resume=True)
    assert result()["train_iter"] > before["train_iter"]
    assert (buffer()["obs/obs"][: len(arrays["reward"])] == arrays["obs/obs"]).all()
    assert_in_order(metrics())


def numbers_in(action):
    parts = action.values() if isinstance(action, dict) else action if isinstance(action, tuple) else None
    return np.ravel(action).tolist() if parts is None else [own for part in parts for own in numbers_in(part)]


@pytest.mark.parametrize("name", sorted(path.stem for path in POLICIES.glob("*.json")))
def test_a_format_1_checkpoint_gives_the_actions_that_it_gave(name):
    policy = load_policy(POLICIES / f"{name}.pth.tar")
    for obs, action in json.loads((POLICIES / f"{name}.json").read_text()):
        np.testing.assert_allclose(numbers_in(policy.predict(obs)), action, atol=1e-4)


def test_a_format_1_dataset_is_learnt_from():
    own = dict(collect=dict(data_path=FIXTURES / "format_1_dataset.npz"), learn=dict(learning_rate=0.01))
    policy = serial_pipeline(config(policy="bc", steps=None, max_train_iter=200, policy_keys=own))
    with np.load(FIXTURES / "format_1_dataset.npz") as data:
        assert (policy.predict(data["obs"]) == data["action"]).mean() > 0.95


def test_a_format_1_trading_run_gives_its_backtest_again():
    shutil.copytree(FIXTURES / "format_1_trading", ".", dirs_exist_ok=True)
    assert trading_main(["signal", "run"]) == trading_main(["backtest", "run", "-o", "again"]) == 0
    before, now = (json.loads(Path(own, "backtest.json").read_text())["test"] for own in ("run", "again"))
    assert {name: now["agent"][name] for name in before["agent"]} == pytest.approx(before["agent"])


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("name", RUNS)
def test_a_run_scores_as_it_did_and_resumes_with_its_own_config_defaults_and_scales(name, version):
    shutil.copytree(FIXTURES / f"format_{version}_runs" / name, "run")
    before, saved = result(), checkpoint()
    assert eval(RUNS[name], load_path="run/ckpt/ckpt_last.pth.tar") == before["eval_value"]
    serial_pipeline(RUNS[name], max_env_step=128, resume=True)
    now, then = (flattened(each["config"]["policy"]) for each in (checkpoint(), saved))
    assert result()["train_iter"] > before["train_iter"] and {key: now.get(key) for key in then} == then
    assert not any(now[key] for key in now.keys() - then.keys()), "options that are newer than the run are off"
    assert checkpoint()["spec"]["action"] == saved["spec"]["action"]


def test_a_format_1_policy_keeps_the_scale_of_its_rewards():
    path = FIXTURES / "format_1_runs/qrdqn/ckpt/ckpt_last.pth.tar"
    scale = load_policy(path)._policy.reward_scale
    assert scale.factor == 1 / scale.moments.root_mean_square != 1


def test_the_steps_of_a_format_1_buffer_are_each_in_one_sequence():
    """Two episodes, of 5 steps and of 1, each followed by the slot of its last observation."""
    starts, earlier = np.array([1, 1, 1, 1, 1, 0, 1, 0], bool), np.array([-1, 0, 1, 2, 3, 4, -1, 6])
    arrays = migrated_buffer(dict(format_version=np.array(1), starts=starts, earlier=earlier), 0, sequence_steps=2)
    assert arrays["place"][starts].tolist() == [0, 1, 0, 1, 0, 0]
    assert np.flatnonzero(arrays["priority"]).tolist() == [0, 2, 4, 6]


def test_a_new_run_from_format_1_weights_keeps_their_scale_and_obeys_the_mask(capsys):
    hook = dict(load_ckpt_before_run=str(FIXTURES / "format_1_runs/qrdqn"))
    eval(RUNS["qrdqn"], load_path=hook["load_ckpt_before_run"])
    assert "action mask is not obeyed" in capsys.readouterr().err
    policy = serial_pipeline(merged(RUNS["qrdqn"], dict(policy=dict(learn=dict(learner=dict(hook=hook))))))._policy
    assert policy.prepared({"obs": np.ones((1, 12, 12, 3), np.uint8)})["obs"].max() == 1 / 255
    assert buffer()["obs/action_mask"].sum(1).min() == 2 and "not obeyed" not in capsys.readouterr().err


def test_format_2_weights_that_ignored_a_mask_in_parts_score_as_they_did_but_start_no_new_run(capsys):
    path, cfg = FIXTURES / "format_2_mask_parts.pth.tar", dict(env=dict(type=MaskInParts), policy=dict(type="ppo"))
    assert eval(cfg, load_path=path) == 1.2
    warnings = capsys.readouterr().err
    assert "may take illegal actions" in warnings and "options are not used" not in warnings
    with pytest.raises(ConfigError, match="Train anew"):
        serial_pipeline(merged(cfg, dict(policy=dict(learn=dict(learner=dict(hook=dict(load_ckpt_before_run=path)))))))
