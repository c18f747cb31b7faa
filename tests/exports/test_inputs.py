"""What a policy knows of its inputs: their names, their ranges in training, and which of them drive it."""

import json
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_lite import load_policy, serial_pipeline
from ding_lite.envs import EnvError
from ding_lite.policy import TrainedPolicy, create_policy
from ding_lite.policy.exports.graph import differing_rows
from tests.envs.managers import launched
from tests.exports.test_c import Picking
from tests.logs.tables import logs_config, offers
from tests.policy.test_deploying import Everything
from tests.running import ROOT, config

NAMES = ["load", "price", "echo of load", "noise"]


def readings(rng, rows):
    load, price, error, noise = rng.normal(size=(4, rows))
    return np.stack([3 + load, price, load + 0.5 * error, noise], 1).astype(np.float32)


class Plant(gymnasium.Env):
    """The best action is 2·(load − 3) + price. The echo is correlated with the load, and the noise with nothing."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Box(-10, 10, (1,))
    observation_names, action_names = NAMES, ["power"]

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = readings(self.np_random, 1)[0]
        return self.obs, {}

    def step(self, action):
        return self.obs, -abs(float(action[0] - 2 * (self.obs[0] - 3) - self.obs[1])), True, False, {}


def planted(weights, action_space=Plant.action_space):
    """A policy whose first output is linear in the inputs, with these weights."""
    encoder = nn.Linear(4, 1)
    with launched("base", [lambda: Plant(action_space=action_space, action_names=None)]) as manager:
        policy = create_policy(
            dict(type="bc", obs_norm=False, collect=dict(data_path="none")), manager, encoder=encoder
        )
    encoder.weight.data[:], encoder.bias.data[:] = torch.tensor(weights), -3 * weights[0]
    policy.actor.mlp = nn.Linear(1, 1 + isinstance(action_space, spaces.Discrete), bias=False)
    policy.actor.mlp.weight.data[:, 0] = torch.tensor([0.1, -0.1][: policy.actor.mlp.out_features])
    policy.inputs.names["obs"] = tuple(NAMES)
    return TrainedPolicy(policy)


@pytest.mark.parametrize("action_space", [Plant.action_space, spaces.Discrete(2)])
def test_a_known_policys_shares_are_its_inputs_shares_of_the_variance(action_space):
    shares = planted([2.0, 1.0, 0.0, 0.0], action_space).explain(readings(np.random.default_rng(0), 2000))
    assert list(shares) == NAMES and sum(shares.values()) == pytest.approx(1)
    assert list(shares.values()) == [pytest.approx(0.8, abs=0.04), pytest.approx(0.2, abs=0.04), 0, 0]


def test_a_policy_that_ignores_its_inputs_or_too_few_observations_are_refused():
    obs = readings(np.random.default_rng(0), 50)
    with pytest.raises(ValueError, match="no input changes"):
        planted([0.0] * 4).explain(obs)
    with pytest.raises(ValueError, match="give 10 or more, not 1"):
        planted([1.0] * 4).explain(obs[0])


@pytest.mark.slow
def test_a_trained_policys_true_inputs_are_found_and_reported(with_reports):
    policy = serial_pipeline(dict(exp_name="run", env=dict(type=Plant), policy=dict(type="ppo")), max_env_step=20_000)
    shares = load_policy("run").explain(readings(np.random.default_rng(0), 500))
    assert shares["load"] > 0.7 and shares["price"] > 0.15 and shares["echo of load"] + shares["noise"] < 0.03
    page = (policy.run_dir / "report.html").read_text("utf-8").partition("What drives the decisions")[2]
    assert page.index("<td>load</td>") < page.index("<td>price</td>") < page.index('<img alt="What drives')


@pytest.mark.parametrize(
    "env, inputs",
    [
        (Everything, {"obs['image']", "obs['pair'][0]", "obs['pair'][1][1, 0]", "obs['codes'][1]"}),
        (Picking, {"obs['things']", "obs['clock']"}),
    ],
)
@pytest.mark.filterwarnings("ignore:No input changes the action")
def test_an_image_or_a_sequence_is_one_input_and_a_mask_is_none(env, inputs, with_reports, capsys):
    policy = serial_pipeline(
        config(
            env,
            "ppo",
            128,
        )
    )
    shares = policy.explain([env().reset(seed=seed)[0] for seed in range(40)])
    assert inputs <= shares.keys() and not any("mask" in name for name in shares)
    assert "What drives the decisions" in Path("run/report.html").read_text("utf-8") and not capsys.readouterr().err


@pytest.mark.slow
def test_a_policy_from_logs_is_explained_by_column():
    frame = offers().assign(noise=lambda f: pd.Series(np.random.default_rng(1).random(len(f))).mask(f.index % 9 == 0))
    shares = serial_pipeline(logs_config(frame, updates=500, obs=["mood", "noise", "age"])).explain(frame)
    assert shares.keys() == {"age", "mood", "noise"} and shares["age"] > 0.95


def test_predict_says_once_that_an_input_is_far_outside_training():
    serial_pipeline(config(Plant, "ppo", 256))
    policy = load_policy("run")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        policy.predict([7.0, 0, 0, 0])
        with pytest.warns(
            UserWarning, match=r"predict: load is 3000, but training saw only -?\d\.\d+ to \d\.\d+\. Check"
        ):
            policy.predict([[3.0, 0, 0, 0], [3000.0, 0, 0, 0]])
        policy.predict([4000.0, 0, 0, 0])
    with pytest.warns(UserWarning, match="^predict: price is -500, but [^;]*$"):
        policy.predict([4000.0, -500, 0, 0])


def test_a_policy_of_an_earlier_release_is_checked_by_its_normaliser():
    policy = load_policy(ROOT / "tests/fixtures/format_1")
    size = policy._policy.spec.obs.fields["obs"].shape
    with pytest.warns(UserWarning, match=r"obs\[0\] is 1e\+04, but training saw about"):
        policy.predict(np.full(size, 1e4))


@pytest.mark.parametrize(
    "attributes, message",
    [
        (dict(observation_names=["a", "b"]), "observation_names has 2 names for obs, which needs 4"),
        (dict(action_names={"act": ["a"]}), "action_names has the key 'act'"),
    ],
)
def test_names_that_do_not_fit_are_refused(attributes, message):
    with pytest.raises(EnvError, match=message):
        serial_pipeline(config(Plant, "ppo", 128, env_keys=attributes))


def test_names_from_inside_a_wrapper_count_while_they_fit():
    def names(*wrappers):
        return serial_pipeline(config(Plant, "ppo", 64, env_keys=dict(wrappers=list(wrappers))))._inputs().keys()

    assert list(names(dict(type="FrameStackObservation", stack_size=2))) == NAMES
    assert len(names(dict(type="FrameStackObservation", stack_size=2), "FlattenObservation") - set(NAMES)) == 8


@pytest.mark.slow
def test_an_onnx_file_carries_its_card():
    import onnx

    policy = serial_pipeline(config(Plant, "ppo", 256, env_keys=dict(wrappers=["ClipAction"])))
    with pytest.warns(UserWarning, match="wrappers that this file does not hold, innermost first: ClipAction"):
        policy.export("plant.onnx")
    card = json.loads({entry.key: entry.value for entry in onnx.load("plant.onnx").metadata_props}["ding_lite.card"])
    assert (card["checkpoint"], card["score"]) == (policy.checkpoint.name, policy.result["policy"]["score"])
    [given], [taken] = card["inputs"], card["outputs"]
    assert (given["names"], given["shape"], taken["names"], card["wrappers"]) == (NAMES, [4], ["power"], ["ClipAction"])
    assert -1 < given["low"][0] < 1.5 and 4.5 < given["high"][0] < 7 and card["memory"] is None


def test_each_element_of_an_export_is_checked_on_its_own_scale():
    expected = np.float32([[1000, 0.1], [-2000, -0.2], [500, 0.3]])
    assert differing_rows(expected, expected + np.float32([[1, 0], [0, 0.01], [0, np.nan]])).tolist() == [0, 1, 1]


def test_a_wrapper_that_changes_only_rewards_is_not_named_in_an_export():
    wrappers = [dict(type="ClipReward", min_reward=-5), "ClipAction"]
    policy = serial_pipeline(config(Plant, "ppo", 64, env_keys=dict(wrappers=wrappers)))
    with pytest.warns(UserWarning, match="innermost first: ClipAction. Apply"):
        policy.export("plant.c")


def test_a_sequences_names_are_those_of_an_item():
    class Jobs(Plant):
        observation_space = spaces.Dict(jobs=spaces.Sequence(Plant.observation_space, stack=True))
        observation_names, max_sequence_length = {"jobs": NAMES}, 2

        def reset(self, *, seed=None, options=None):
            return {"jobs": super().reset(seed=seed)[0][None]}, {}

        def step(self, action):
            return {"jobs": self.obs[None]}, 0.0, True, False, {}

    serial_pipeline(config(Jobs, "ppo", 64)).export("jobs.c")
    header = Path("jobs.h").read_text("utf-8")
    assert "price[1]: " in header and "obs['jobs'] present[1]: 0 to 1" in header


@pytest.mark.slow
def test_a_trading_run_is_explained_and_exported_in_its_own_words(with_reports):
    policy = serial_pipeline(ROOT / "dizoo/trading/config.py")
    assert "What drives the decisions" in (policy.run_dir / "report.html").read_text("utf-8")
    assert policy.fixed_action and "Its run scored it" in policy.export("held.c")
    assert "Its run scored it" not in policy.learner.export("learner.c")
    header = Path("held.h").read_text("utf-8")
    assert "latest return / volatility: -" in header and "#define HELD_CHOICE_LONG" in header
