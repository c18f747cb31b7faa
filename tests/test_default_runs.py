"""Whole runs with the settings that users get, which conftest.py cuts down for other tests."""

from pathlib import Path

import numpy as np
import pytest
import torch

from ding_lite import load_policy, serial_pipeline
from tests.running import result
from tests.toy_envs import Aim, Guess

pytestmark = pytest.mark.usefixtures("with_reports", "with_compiling", "with_threads")


@pytest.mark.parametrize(
    ("env", "algorithm", "limit", "goal"),
    [
        (Guess, "ppo", dict(max_env_step=4096), 5),
        pytest.param(Guess, "dqn", dict(max_env_step=3000), 5, marks=pytest.mark.slow),
        pytest.param(Aim, "sac", dict(max_train_iter=500), 4.2, marks=pytest.mark.slow),  # wide enough for threads
    ],
)
def test_a_run_with_every_default_learns_compiled_and_reports(env, algorithm, limit, goal, capsys):
    threads = torch.get_num_threads()
    policy = serial_pipeline(dict(exp_name="run", env=dict(type=env), policy=dict(type=algorithm)), **limit)
    printed = capsys.readouterr()
    assert result()["policy"]["score"] >= goal and result()["findings"] == []
    assert result()["verdict"] in printed.out and printed.err == ""
    assert "Updates and acting run compiled" in Path("run/log/run.log").read_text()
    assert "<h2>Verdict" in Path("run/report.html").read_text()
    obs = np.array([env().reset(seed=seed)[0] for seed in range(10)])
    assert np.array_equal(load_policy("run").predict(obs), policy.predict(obs))
    assert torch.get_num_threads() == threads
