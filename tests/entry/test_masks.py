"""Masks that an env gives outside its observation."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from ding_lite import load_policy, serial_pipeline
from ding_lite.entry import collect_demo_data, eval, parallel_pipeline
from ding_lite.envs import BaseEnv, BaseEnvManager, BaseEnvTimestep, DingEnvWrapper, EnvError, check_env
from tests.envs.managers import QUICKEST
from tests.envs.test_mask_forms import Desk
from tests.policy.algorithms import DISCRETE, quick
from tests.running import config, result


class Doors:
    """One of four doors is open, and the observation does not say which. Any other is an error."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(4)
    starts_open = False

    def begin(self):
        self.t, self.open = 0, np.ones(4, np.int8) if self.starts_open else self.deal()
        return np.zeros(1, np.float32)

    def deal(self):
        return np.eye(4, dtype=np.int8)[np.random.randint(4)]

    def go(self, action):
        assert self.open[np.asarray(action).item()], "illegal action"
        self.t, self.open = self.t + 1, self.deal()
        return np.zeros(1, np.float32), 1.0, self.t == 5


class InInfo(Doors, gymnasium.Env):
    def reset(self, *, seed=None, options=None):
        return self.begin(), {"action_mask": self.open}

    def step(self, action):
        obs, reward, done = self.go(action)
        return obs, reward, False, done, {"action_mask": self.open}


class OnlyInSteps(InInfo):
    starts_open = True

    def reset(self, *, seed=None, options=None):
        return self.begin(), {}


class Unmasked(Doors, gymnasium.Env):
    def reset(self, *, seed=None, options=None):
        return self.begin(), {}

    def step(self, action):
        obs, reward, done = self.go(action)
        return obs, reward, False, done, {}


class ByMethod(Unmasked):
    def action_masks(self):
        assert self.t < 5, "the episode is over"
        return self.open.astype(bool).tolist()


class BaseInInfo(Doors, BaseEnv):
    starts_open = True

    def reset(self):
        return self.begin()

    def step(self, action):
        return BaseEnvTimestep(*self.go(action), dict(action_mask=self.open))


class BaseByProperty(Doors, BaseEnv):
    action_masks = property(lambda self: self.open)

    def reset(self):
        return self.begin()

    def step(self, action):
        return BaseEnvTimestep(*self.go(action), {})


class WrappedInfo(DingEnvWrapper):
    inner = InInfo

    def __init__(self, cfg):
        super().__init__(gymnasium.wrappers.TimeLimit(self.inner(), 9))


class WrappedMethod(WrappedInfo):
    inner = ByMethod


gymnasium.register(
    "Doors-v0",
    ByMethod,
    max_episode_steps=9,
    vector_entry_point=lambda num_envs, **_: gymnasium.vector.SyncVectorEnv([InInfo] * num_envs),
)


def train(env, policy="ppo", manager="base", pipeline=serial_pipeline, **keys):
    return pipeline(config(env, policy, 128, env_keys=dict(manager=dict(type=manager, context=QUICKEST)), **keys))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "env", [InInfo, OnlyInSteps, ByMethod, BaseInInfo, BaseByProperty, WrappedInfo, WrappedMethod, "Doors-v0"]
)
def test_no_illegal_action_reaches_any_kind_of_env(env):
    train(env)
    assert eval(config(env, "ppo"), load_path="run") == result()["eval_value"] == 5
    check_env(partial(env, {}) if str(env).count("Wrapped") else env, steps=50)


@pytest.mark.parametrize(
    "manager",
    ["gym_vector", *(pytest.param(own, marks=pytest.mark.slow) for own in ("auto", "subprocess", "async_subprocess"))],
)
def test_no_illegal_action_is_taken_under_any_manager(manager):
    train("Doors-v0" if manager == "gym_vector" else BaseInInfo, "dqn", manager)
    assert result()["train_iter"] > 0


def test_a_borrowed_env_obeys_a_mask_that_only_steps_give():
    env_keys = dict(collector_env_num=1, evaluator_env_num=0)
    serial_pipeline(config(BaseInInfo, "ppo", 128, env_keys=env_keys))
    assert result()["eval_value"] == 5


@pytest.mark.slow
@pytest.mark.parametrize("name", DISCRETE)
def test_every_algorithm_obeys_a_mask_before_and_after_resuming(name):
    serial_pipeline(config(InInfo, name, 256, policy_keys=quick(name)))
    policy = serial_pipeline(config(InInfo, name, 400, policy_keys=quick(name)), resume=True)
    assert [policy.predict([0.0], action_mask=row) for row in np.eye(4)] == [0, 1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "r2d2", "ppo", "discrete_sac"])
def test_each_familys_export_obeys_a_mask(name):
    import onnxruntime

    serial_pipeline(config(InInfo, name, 256, policy_keys=quick(name) | dict(compile=False))).export("p.onnx")
    session = onnxruntime.InferenceSession("p.onnx")
    feeds = {own.name: np.zeros((4, *own.shape[1:]), np.float32) for own in session.get_inputs()}
    assert session.run(["action"], feeds | {"action_mask": np.eye(4, dtype=bool)})[0].tolist() == [0, 1, 2, 3]


@pytest.mark.slow
@pytest.mark.usefixtures("with_forked_roles")
def test_parallel_collectors_obey_a_mask_that_only_steps_give():
    train(BaseInInfo, pipeline=parallel_pipeline, parallel=dict(collectors=1))
    assert result()["eval_value"] == 5


def test_a_team_and_several_heads_take_masks_in_gymnasiums_form():
    class Heads(InInfo):
        action_space = spaces.MultiDiscrete([4, 2])

        def reset(self, *, seed=None, options=None):
            return self.begin(), {"action_mask": (self.open, np.array([0, 1]))}

        def step(self, action):
            assert action[1] == 1
            return *super().step(action[0])[:4], {"action_mask": (self.open, np.array([0, 1]))}

    class Pair(BaseEnv):
        action_space = spaces.Discrete(3)

        def reset(self):
            self.seats = np.random.randint(3, size=2)
            return {"agent_state": np.zeros((2, 1))}

        def action_masks(self):
            return np.eye(3)[self.seats]

        def step(self, action):
            assert (action == self.seats).all()
            return BaseEnvTimestep(self.reset(), 1.0, True, {})

    assert train(Heads).predict([0], action_mask=([0, 0, 1, 0], [0, 1])).tolist() == [2, 1]
    policy = train(Pair, policy_keys=dict(multi_agent=True))
    assert policy.predict({"agent_state": np.zeros((2, 1))}, action_mask=np.eye(3)[[2, 0]]).tolist() == [2, 0]


@pytest.mark.parametrize("env", [InInfo, "CartPole-v1"])
def test_predict_takes_a_mask_whether_or_not_training_had_one(env):
    train(env, "dqn")
    policy, (obs, count) = load_policy("run"), (np.zeros(1), 4) if env is InInfo else (np.zeros(4), 2)
    assert [policy.predict(obs, action_mask=row) for row in np.eye(count)] == list(range(count))
    assert policy.predict(np.tile(obs, (count, 1)), action_mask=np.eye(count)).tolist() == list(range(count))
    for mask, words in [(np.zeros(count), "allows no action"), ([1] * 5, "has 5 entries"), ([2] * count, "has 2")]:
        with pytest.raises(ValueError, match=words):
            policy.predict(obs, action_mask=mask)


def test_a_managers_observations_keep_the_envs_own_structure():
    with BaseEnvManager([InInfo] * 2) as manager:
        manager.launch()
        assert manager.ready_obs[0].shape == (1,) and manager.ready_arrays()["action_mask"].shape == (2, 4)


def test_a_recording_keeps_the_masks_and_data_without_them_is_still_learnt_from():
    train(InInfo)
    columns = dict(np.load(collect_demo_data(config(InInfo, "ppo"), 0, 100, "with.npz", state_dict_path="run")))
    assert (columns["obs/action_mask"].argmax(1) == columns["action"]).all()
    np.savez("without.npz", **{name: array for name, array in columns.items() if "mask" not in name})
    for path in "with.npz", "without.npz":
        keys = dict(collect=dict(data_path=path))
        run = serial_pipeline(config(InInfo, "cql", None, max_train_iter=5, policy_keys=keys)).run_dir
        assert result(run)["eval_value"] == 5


class Free(Unmasked):
    def deal(self):
        return np.ones(4, np.int8)


def with_info(info, from_step=1):
    class Own(Free):
        def step(self, action):
            return *super().step(action)[:4], info if self.t >= from_step else {}

    return Own


class MaskInObs(Free):
    observation_space = None

    def reset(self, *, seed=None, options=None):
        return {"x": self.begin(), "mask": self.open}, {}

    def step(self, action):
        obs, *rest = super().step(action)
        return {"x": obs, "mask": self.open}, *rest


@pytest.mark.parametrize(
    "env, words",
    [
        (MaskInObs, "obs['mask'] looks like an action mask"),
        (with_info({"legal_actions": [0, 1]}), "info['legal_actions'] looks like an action mask"),
        (type("Own", (Free,), {"valid_action_mask": lambda self: self.open}), "self.valid_action_mask looks like"),
    ],
)
def test_what_only_looks_like_a_mask_is_pointed_out_once(env, words, capsys):
    train(env)
    assert sum(words in line for line in capsys.readouterr().err.splitlines() if line.startswith("Warning")) == 1


def test_a_mask_that_allows_nothing_is_the_envs_fault():
    stuck = type("Stuck", (Free,), {"action_masks": lambda self: self.open * (self.t != 2)})
    for attempt in train, check_env:
        with pytest.raises(EnvError, match="allows no action"):
            attempt(stuck)


@pytest.mark.parametrize(
    "env, words",
    [
        (type("Own", (Free,), {"action_masks": lambda self: [0, 2]}), "has 2 entries; it must have 4"),
        (type("Own", (InInfo,), {"deal": lambda self: np.ones(5)}), "has 5 entries; it must have 4"),
        (with_info({"action_mask": [1, 1, 1, 0]}, from_step=3), "the env gave none at its start"),
        (type("Own", (ByMethod,), {"action_space": spaces.Box(0, 1, (4,))}), "is for discrete choices"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_refused(env, words):
    for attempt in train, check_env:
        with pytest.raises(EnvError, match=words):
            attempt(env)


def test_a_mask_that_an_env_gains_is_obeyed_on_resuming():
    class Changing(InInfo):
        is_masked = False

        def deal(self):
            return super().deal() if self.is_masked else np.ones(4, np.int8)

        def reset(self, *, seed=None, options=None):
            obs, info = super().reset()
            return obs, info if self.is_masked else {}

        def step(self, action):
            *rest, info = super().step(action)
            return *rest, info if self.is_masked else {}

    for name in "ppo", "dqn":
        Changing.is_masked = False
        serial_pipeline(config(Changing, name, 128, exp_name=name))
        Changing.is_masked = True
        serial_pipeline(config(Changing, name, 256, exp_name=name), resume=True)
        assert result(name)["env_step"] >= 256


@pytest.mark.parametrize("name", ["ppo", "dqn"])
@pytest.mark.parametrize("keys", [dict(place="obs"), dict(place="info"), dict(wrappers=["FlattenObservation"])])
def test_a_policy_obeys_a_mask_that_is_keyed_like_its_action(keys, name):
    policy = serial_pipeline(config(Desk, name, 128, env_keys=keys))
    if keys.get("place") == "obs":
        obs = dict(cash=[0.0], action_mask=dict(lots=[0, 0, 1], side=[1, 0]))
        assert policy.predict(obs) == policy.predict(obs, deterministic=False) == dict(side=0, lots=2)
    elif keys.get("place") == "info":
        assert policy.predict(dict(cash=[0.0]), action_mask=dict(lots=[0, 0, 1], side=[1, 0])) == dict(side=0, lots=2)
