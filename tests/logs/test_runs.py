"""Runs with no env, from a table to a policy and its verdict."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest

from ding_lite import load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.entry import estimate, eval
from ding_lite.utils.errors import CheckpointError, ConfigError
from tests.logs.tables import by_age, logs_config, offers, savings
from tests.running import checkpoint, config, result, same

pytestmark = pytest.mark.usefixtures("with_compiling")


def saved_estimate(run="run"):
    return json.loads(Path(run, "estimate.json").read_text())


def test_a_csv_file_becomes_a_better_policy_that_speaks_the_tables_language(with_reports):
    frame = offers().replace("call", "<b>call</b>")
    frame.loc[::50, "age"] = np.nan
    frame.to_csv("logs.csv", index=False)
    policy = serial_pipeline(logs_config("logs.csv", updates=500))
    found = saved_estimate()
    assert found["better"] and found["policy"]["low"] < 3.5 < found["policy"]["high"] and found["episodes"] == 450
    assert result()["policy"]["score"] == pytest.approx(found["policy"]["value"])
    assert "is better than past practice" in result()["verdict"] and not result()["findings"]
    page = Path("run/report.html").read_text("utf-8")
    assert "missing from the table" in page and "The commonest changes" in page and "<b>call" not in page

    rows = pd.DataFrame(dict(other=0, mood=["cool", "KEEN"], age=[75, 25]))
    for each in policy, load_policy("run"):
        assert each.predict(rows).tolist() == each.predict(rows.to_dict("list")).tolist() == ["<b>call</b>", "email"]
        assert each.predict(rows.iloc[1]) == each.predict(rows.to_dict("records"))[1] == "email"
    assert policy.predict(dict(age=None, mood="keen")) in policy.actions
    assert policy.predict(rows, action_mask=[[0, 1], [1, 0]]).tolist() == ["email", "<b>call</b>"]
    for row, message in [
        (dict(age=30, mood="kean"), "holds 'kean' in row 0.*Did you mean keen"),
        (dict(age=30, mood=None), "'mood' is empty in row 0"),
        (dict(age=30), r"lacks \['mood'\]"),
        ([30, 1], "give a DataFrame or a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            policy.predict(row)

    assert main(["-m", "estimate", "--load-path", "run", "-o", "again.json"]) == 0
    again = json.loads(Path("again.json").read_text())
    assert again["policy"] == pytest.approx(found["policy"]) and again["episodes"] == 450
    with pytest.raises(ConfigError, match="use -m estimate"):
        eval(load_path="run")


def test_the_command_line_estimates_a_rule(capsys):
    offers(600).to_csv("logs.csv", index=False)
    Path("logs.json").write_text(json.dumps(logs_config("logs.csv")))
    assert main(["-m", "estimate", "-c", "logs.json", "--rule", "tests.logs.tables:by_age", "--quiet"]) == 0
    assert json.loads(capsys.readouterr().out) == estimate("logs.json", by_age)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["iql", "cql"])
def test_the_policy_keeps_to_what_the_logs_support(algorithm):
    """The old are never called, and a call pays the more the older the customer."""
    frame = offers(3000).assign(reward=lambda f: f.reward / 10 + (f.action == "call") * f.age / 10)
    frame = frame[(frame.age < 50) | (frame.action == "email")]
    rows = pd.DataFrame(dict(age=[30, 60, 75], mood="keen"))
    policy = serial_pipeline(logs_config(frame, algorithm, 1000))
    assert policy.predict(rows).tolist() == ["call", "email", "email"] and saved_estimate()["better"]
    if algorithm == "cql":
        cfg = logs_config(frame, algorithm, 1000) | dict(exp_name="free")
        cfg["policy"]["min_support"] = 0
        assert serial_pipeline(cfg).predict(rows).tolist() == ["call"] * 3
        assert "hardly ever take" in saved_estimate("free")["reason"] and result("free")["policy"]["score"] is None


@pytest.mark.slow
def test_a_policy_does_not_seek_the_states_that_look_early():
    """Episodes last 5 steps and start at a high level. Each step pays 10, less the level that the action sets."""
    rng, shape = np.random.default_rng(0), (1000, 5)
    action = np.where(rng.random(shape) < 0.1, 2, rng.integers(2, size=shape))
    level = np.hstack([np.full((1000, 1), 2), action[:, :-1]])
    episode, step = np.indices(shape)
    columns = dict(level=level, action=action, reward=10 - action + rng.normal(0, 1, shape), episode=episode, step=step)
    frame = pd.DataFrame({name: column.ravel() for name, column in columns.items()})
    run_dir = serial_pipeline(logs_config(frame, updates=2000, obs=["level"])).run_dir
    assert load_policy(run_dir / "ckpt/ckpt_last.pth.tar").predict([[0], [1], [2]]).tolist() == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["bc", "cql", "iql", "td3_bc"])
def test_every_offline_algorithm_learns_amounts_near_the_logged_ones(algorithm):
    rng = np.random.default_rng(0)
    frame = offers().assign(action=lambda f: f.age + rng.normal(0, 2, len(f)))
    frame["reward"] = frame.action - frame.age + rng.normal(0, 1, len(frame))
    policy = serial_pipeline(logs_config(frame, algorithm, 1000))
    excess = policy.predict(dict(age=[30, 60], mood=["keen", "cool"])) - [30, 60]
    assert (np.abs(excess) < 1.5).all() if algorithm == "bc" else ((excess > 0) & (excess < 7)).all()
    assert isinstance(policy.predict(dict(age=30, mood="keen")), float)
    assert algorithm == "bc" or saved_estimate()["better"], saved_estimate()["reason"]


def test_bc_copies_several_columns_with_no_reward(capsys):
    frame = offers(90).drop(columns="reward").assign(amount=lambda f: f.age)
    frame["action"] = np.where(frame.age > 50, "call", "email")
    policy = serial_pipeline(logs_config(frame, "bc", 500, action=["amount", "action"]))
    assert "'age' gives away the action" in capsys.readouterr().err
    assert policy.predict(dict(age=70, mood="keen")) == dict(amount=pytest.approx(70, abs=4), action="call")
    assert saved_estimate()["reason"] == "they have no reward"


def test_recorded_arrays_need_no_env():
    rng = np.random.default_rng(0)
    obs, action = rng.normal(size=(60, 3)), rng.uniform(-2, 2, (60, 2))
    np.savez("data.npz", obs=obs, action=action, reward=rng.normal(size=60), terminated=np.arange(60) % 3 == 2)
    cfg = dict(exp_name="run", max_train_iter=5, policy=dict(type="td3_bc", collect=dict(data_path="data.npz")))
    assert serial_pipeline(cfg).predict(obs).shape == (60, 2)


@pytest.mark.slow
def test_a_resumed_run_is_the_unbroken_one_and_needs_the_same_logs():
    savings(200).to_csv("logs.csv", index=False)
    serial_pipeline(logs_config("logs.csv", updates=500, obs=["saved"]) | dict(exp_name="whole"))
    serial_pipeline(logs_config("logs.csv", updates=250, obs=["saved"]))
    assert main(["--resume", "run", "--train-iter", "500"]) == 0
    assert same(checkpoint()["policy"], checkpoint("whole")["policy"]) and saved_estimate() == saved_estimate("whole")
    savings(200, seed=1).to_csv("logs.csv", index=False)
    with pytest.raises(CheckpointError, match="has changed since this run started"):
        serial_pipeline(resume="run", max_train_iter=600)


@pytest.mark.slow
def test_a_policy_from_an_env_is_estimated_on_that_envs_logs():
    from ding_lite.entry import collect_demo_data

    env = dict(env_id="CartPole-v1", max_episode_steps=20)
    cfg = dict(exp_name="run", log_level="error", env=env, policy=dict(type="ppo"))
    policy = serial_pipeline(cfg, max_env_step=5000)
    collect_demo_data(cfg, 0, 15_000, "logs.npz", state_dict_path="run", epsilon=0.9)
    found = estimate(dict(policy=dict(collect=dict(data_path="logs.npz"))), policy)
    assert found["better"] and found["policy"]["value"] == pytest.approx(policy.result["policy"]["score"], rel=0.05)


def test_random_actions_from_numpys_seed_0_are_not_taken_for_predictable_ones():
    rng, rows = np.random.default_rng(0), 1500
    frame = pd.DataFrame(dict(age=rng.uniform(20, 80, rows), action=np.array(list("abcd"))[rng.integers(4, size=rows)]))
    frame = frame.assign(date=pd.date_range("2024-01-01", periods=rows, freq="h"), reward=rng.normal(size=rows))
    assert estimate(logs_config(frame, obs=["age"]), lambda row: "a")["reason"] is None


def test_a_policy_reads_its_own_table_whatever_the_case_of_its_headings():
    frame = offers(200).rename(columns=dict(age="Age"))
    policy = serial_pipeline(logs_config(frame, "bc"))
    expected = policy.predict(offers(200)).tolist()
    assert policy.predict(frame).tolist() == policy.predict(frame.to_dict("records")).tolist() == expected
    assert policy.predict(frame.iloc[3]) == expected[3]


def test_a_policy_from_logs_of_several_steps_starts_a_run_in_an_env():
    class Savings(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Box(0, 4, (1,)), gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            return np.float32([action]), float(action), True, False, {}

    frame = savings(150).assign(action=lambda table: (table["action"] == "save").astype(int))
    serial_pipeline(logs_config(frame, obs=["saved"]) | dict(exp_name="old"))
    hook = dict(load_ckpt_before_run="old", handover_steps=128)
    policy = serial_pipeline(config(Savings, "ppo", 400, policy_keys=dict(learn=dict(learner=dict(hook=hook)))))
    assert policy.train_iter > 0
