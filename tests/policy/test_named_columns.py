"""What `predict` and `inspect` make of named values, and what they will not go without."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError
from tests.running import config
from tests.toy_envs import Aim

NAMES = ["heat", "load", "wear"]
LOGS = pd.DataFrame(np.random.default_rng(0).normal([0, 5, 10], size=(60, 3)), columns=NAMES)
LOGS = LOGS.assign(action=np.arange(60) % 2, reward=1.0, terminated=True, may_stop=1, may_run=1, note="fine")
ROWS = LOGS[NAMES].to_numpy()


class Machine(gymnasium.Env):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(2)
    info = {}

    def view(self):
        return self.np_random.random(3, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.view(), dict(self.info)

    def step(self, action):
        return self.view(), 1.0, True, False, dict(self.info)


class MaskedMachine(Machine):
    info = {"action_mask": np.ones(2, np.int8)}


class LabelledMachine(Machine):
    def view(self):
        return pd.Series(super().view(), NAMES)


class MachineInParts(Machine):
    observation_space = spaces.Dict(heat=spaces.Box(-np.inf, np.inf, (1,)), state=spaces.Box(-np.inf, np.inf, (2,)))

    def view(self):
        return dict(zip(["heat", "state"], np.split(super().view(), [1])))


def cloning(env=Machine, obs=NAMES, logs=LOGS, start="", updates=2, name="run", **columns):
    collect = dict(data_path=logs, columns=dict(obs=obs, **columns))
    keys = dict(compile=False, collect=collect, learn=dict(learner=dict(hook=dict(load_ckpt_before_run=start))))
    return config(env, "bc", None, exp_name=name, max_train_iter=updates, policy_keys=keys)


def probs(policy, obs):
    return pytest.approx(policy.inspect(obs)["probs"], abs=1e-6)


def test_a_frame_a_series_and_a_dict_are_read_by_name_whatever_their_order():
    serial_pipeline(cloning())
    policy, backwards = load_policy("run"), LOGS[LOGS.columns[::-1]]
    expected = policy.inspect(ROWS)["probs"]
    assert expected != probs(policy, ROWS[:, ::-1])
    batches = [backwards, backwards.set_index("load"), backwards.to_dict("list"), backwards.to_dict("records")]
    for batch in (*batches, dict(backwards), pd.DataFrame(ROWS)):
        assert expected == probs(policy, batch)
    for row in (backwards.iloc[7], backwards.iloc[7].to_dict()):
        assert expected[7] == probs(policy, row)
        assert policy.predict(row) == expected[7].argmax()
    assert policy.predict(backwards[:1].to_dict("list")).shape == (1,)


def test_what_is_wrong_with_named_values_is_named():
    policy = serial_pipeline(cloning())
    for obs, words in [
        (LOGS[["load"]], r"lacks \['heat', 'wear'\]"),
        (LOGS.iloc[0].rename({"wear": "age"}), r"lacks \['wear'\]"),
        (dict(heat=1, load=2), r"lacks \['wear'\]"),
        (dict(heat=[1, 2], load=[1, 2], wear=3), "columns of one length"),
        (LOGS.assign(load=np.nan), "'load' is empty in row 0"),
        (LOGS[[*NAMES, "load"]], "two columns named 'load'"),
    ]:
        with pytest.raises(ValueError, match=words):
            policy.predict(obs)


def test_a_table_fills_the_fields_of_a_dict_observation_which_is_still_taken_as_it_is():
    policy = serial_pipeline(cloning(MachineInParts, dict(heat="heat", state=["load", "wear"])))
    expected = policy.inspect(dict(heat=ROWS[:, :1], state=ROWS[:, 1:]))["probs"]
    assert expected == probs(policy, LOGS[NAMES[::-1]])
    assert expected == probs(policy, dict(heat=LOGS[["heat"]], state=LOGS[["wear", "load"]]))
    assert expected[3] == probs(policy, LOGS.iloc[3].to_dict())


def test_a_cell_may_hold_a_list_as_in_training():
    logs = LOGS.assign(state=ROWS[:, 1:].tolist())
    policy = serial_pipeline(cloning(obs=["heat", "state"], logs=logs))
    expected = policy.inspect(ROWS)["probs"]
    assert expected == probs(policy, logs) and expected[:2] == probs(policy, logs[:2].to_dict("list"))
    assert expected[3] == probs(policy, logs.iloc[3])


def test_the_labels_of_an_env_that_gives_a_series_are_matched_too():
    policy = serial_pipeline(config(LabelledMachine, "ppo", 128, policy_keys=dict(compile=False)))
    expected = policy.inspect(ROWS)["probs"]
    assert expected == probs(policy, LOGS[NAMES[::-1]])
    assert expected[0] == probs(policy, LOGS.iloc[0][::-1])
    with pytest.raises(ValueError, match=r"lacks \['wear'\]"):
        policy.predict(LOGS[NAMES[:2]])
    with pytest.raises(ConfigError, match="'wear' is read in another place than in the env's observation"):
        serial_pipeline(cloning(LabelledMachine, NAMES[::-1]))


def test_the_names_outlive_resuming_a_warm_start_and_a_handover(monkeypatch):
    monkeypatch.setattr("ding_lite.worker.handover._FEWEST_LESSONS", 3)
    serial_pipeline(cloning())
    serial_pipeline(cloning(updates=4), resume=True)
    np.savez("arrays.npz", obs=ROWS, action=LOGS.action)
    from_arrays = cloning(logs="arrays.npz", start="run", name="warm")
    del from_arrays["policy"]["collect"]["columns"]
    serial_pipeline(from_arrays)
    keys = dict(compile=False, learn=dict(learner=dict(hook=dict(load_ckpt_before_run="warm", handover_steps=64))))
    serial_pipeline(config(Machine, "ppo", 192, exp_name="taught", policy_keys=keys))
    for policy in map(load_policy, ["run", "warm", "taught"]):
        assert policy.inspect(ROWS)["probs"] == probs(policy, LOGS[NAMES[::-1]])
    with pytest.raises(ConfigError, match=r"this run starts from, where the order is \['heat', 'load', 'wear'\]"):
        serial_pipeline(cloning(obs=NAMES[::-1], start="run", name="swapped"))


def test_a_policy_that_was_trained_with_a_mask_needs_one_which_a_table_may_hold():
    policy = serial_pipeline(cloning(MaskedMachine, **{"obs/action_mask": ["may_stop", "may_run"]}))
    for method in (policy.predict, policy.inspect):
        with pytest.raises(ValueError, match="trained with an action mask"):
            method(ROWS[0])
        with pytest.raises(ValueError, match="trained with an action mask"):
            method(LOGS[NAMES])
    assert policy.predict(ROWS[0], action_mask=[0, 1]) == 1
    assert policy.predict(LOGS.assign(may_stop=1 - LOGS.action, may_run=LOGS.action)).tolist() == LOGS.action.tolist()


def test_a_draw_from_a_policy_with_no_distribution_is_refused():
    logs = pd.DataFrame(dict(level=np.linspace(10, 30, 20), action=20.0))
    policy = serial_pipeline(cloning(Aim, "level", logs))
    with pytest.raises(ValueError, match="no distribution of these actions"):
        policy.predict(logs, deterministic=False)


def test_headings_are_matched_in_any_case_as_they_were_in_training():
    shouted = LOGS.rename(columns=dict(heat="Heat", wear="WEAR"))
    collect = dict(data_path=shouted, columns=dict(obs=NAMES))
    policy = serial_pipeline(config(Machine, "bc", None, max_train_iter=5, policy_keys=dict(collect=collect)))
    assert policy.predict(shouted).tolist() == policy.predict(LOGS).tolist() == policy.predict(ROWS).tolist()
