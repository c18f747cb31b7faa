from collections import OrderedDict
from decimal import Decimal
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from ding_lite.envs import BaseEnv, BaseEnvTimestep, EnvError
from tests.envs.managers import every_kind, launched, play
from tests.toy_envs import Counter, Faulty, good_obs, one_faulty


def with_field(key, value):
    return lambda obs: {**obs, key: value}


OBS_BREACHES = {
    "none": (lambda obs: None, "obs is None"),
    "shape": (with_field("state", np.zeros((3, 6))), "obs['state'] has shape (3, 6); earlier observations had (4, 6)"),
    "broadcast": (with_field("state", np.zeros((1, 6), np.float32)), "obs['state'] has shape (1, 6)"),
    "scalar": (with_field("state", 0.0), "obs['state'] has shape ()"),
    "nan": (with_field("state", np.full((4, 6), np.nan, np.float32)), "obs['state'] has NaN at [0, 0]"),
    "inf": (with_field("nested", {"x": -np.inf}), "obs['nested']['x'] has -inf"),
    "overflow": (with_field("nested", {"x": 1e39}), "obs['nested']['x'] has inf, but observations must be finite in"),
    "missing": (lambda obs: {"state": obs["state"], "image": obs["image"]}, "obs['nested'] is missing"),
    "extra": (with_field("nested", {"x": 1, "y": 2}), "obs['nested']['y'] is an extra key"),
    "fraction": (with_field("image", np.full((2, 2), 300.5)), "obs['image'] has 300.5 at [0, 0], which uint8 cannot"),
    "negative": (with_field("image", np.full((2, 2), -1)), "obs['image'] has -1"),
    "text": (with_field("nested", {"x": "1.5"}), "obs['nested']['x'] is '1.5'"),
    "ragged": (with_field("image", [[1, 2], [3]]), "not a rectangular array"),
    "masked": (with_field("state", np.ma.masked_all((4, 6))), "obs['state'] has masked entries"),
    "complex": (with_field("nested", {"x": 1j}), "obs['nested']['x'] is 1j"),
}
STEP_BREACHES = {
    "none": (lambda step: None, "returned None; it must return BaseEnvTimestep(obs, reward, done, info)"),
    "five": (lambda step: (*step, {}), "returned 5 values"),
    "reward none": (lambda step: step._replace(reward=None), "reward is None"),
    "reward nan": (lambda step: step._replace(reward=float("nan")), "reward is NaN"),
    "reward nan array": (lambda step: step._replace(reward=np.array([np.nan])), "reward is NaN"),
    "reward huge": (lambda step: step._replace(reward=1e39), "reward is 1e+39"),
    "reward vector": (lambda step: step._replace(reward=[1, 2]), "reward has shape (2,)"),
    "rewards of a team": (lambda step: step._replace(reward=np.ones(4)), "set policy.multi_agent=True"),
    "done none": (lambda step: step._replace(done=None), "done is None"),
    "done vector": (lambda step: step._replace(done=[True, False]), "done is [True, False]"),
    "info list": (lambda step: step._replace(info=[1]), "info is [1]"),
    "score nan": (lambda s: s._replace(done=True, info={"eval_episode_return": np.nan}), "return'] is NaN"),
}


def error_from(kind, factories):
    with pytest.raises(EnvError) as caught, launched(kind, factories) as manager:
        play(manager, 12)
    assert caught.value.env_id == 2
    return str(caught.value)


@pytest.mark.filterwarnings("ignore:.*overflow")
@pytest.mark.parametrize(
    ("kind", "name"),
    # Every manager runs the same checks: of shapes for each env, and of finiteness for a whole slice.
    [*(("base", name) for name in OBS_BREACHES), ("subprocess", "nan"), ("pipes", "nan"), ("async", "shape")],
)
@pytest.mark.parametrize(("call", "at"), [("reset", 1), ("reset", 3), ("step", 7), ("step", 8)])
def test_a_bad_observation_names_the_env_the_call_and_the_field(kind, name, call, at):
    change, words = OBS_BREACHES[name]
    fault = change if call == "reset" else lambda step: step._replace(obs=change(step.obs))
    message = error_from(kind, one_faulty(call, at, fault))
    assert message.startswith(f"env 2 (Faulty), {call}() call {at}: ")
    assert words in message


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *(("base", name) for name in STEP_BREACHES),
        ("subprocess", "reward nan"),
        ("pipes", "none"),
        ("async", "info list"),
    ],
)
def test_a_bad_timestep_names_the_env_the_step_and_the_part(kind, name):
    fault, words = STEP_BREACHES[name]
    message = error_from(kind, one_faulty("step", 5, fault))
    assert message.startswith("env 2 (Faulty), step() call 5: ")
    assert words in message


def test_a_gym_style_reset_in_a_base_env_is_explained():
    assert "returns the observation alone" in error_from("base", one_faulty("reset", 1, lambda obs: (obs, {})))


def test_an_env_without_an_action_space_is_told_what_to_declare():
    class Spaceless(Faulty):
        action_space = None

    with pytest.raises(EnvError, match=r"action_space is None.*Discrete\(3\)"):
        launched("base", [Spaceless])


def test_envs_that_take_different_actions_are_refused():
    class Wider(Faulty):
        action_space = spaces.Discrete(9)

    assert "from 0 to 8, but the first env takes" in error_from("base", [Faulty, Faulty, Wider])


def test_one_env_object_behind_two_factories_is_refused():
    env = Counter()
    with pytest.raises(EnvError, match="same object as env 0's"):
        launched("base", [lambda: env] * 2)


@pytest.mark.parametrize(
    "change",
    [
        dict(reward=2),
        dict(reward=np.float16(2)),
        dict(reward=np.array([[2.0]])),
        dict(reward=[2]),
        dict(reward=Decimal(2)),
        dict(done=np.False_),
        dict(done=0),
        dict(done=np.array([False])),
        dict(info=None),
        dict(obs=OrderedDict(nested={"x": 1}, image=[[0, 1], [2.0, 255]], state=np.ones((4, 6), np.float64))),
        dict(obs={**good_obs(), "state": np.ones((4, 6), object)}),
    ],
    ids=str,
)
def test_harmless_variations_are_accepted(change):
    with launched(
        "base", [partial(Faulty, "step", 1, lambda step: step._replace(**{"reward": 2.0} | change))]
    ) as manager:
        batch = manager.step_batch([0])
    assert (batch.reward.tolist(), batch.terminated.tolist(), batch.info) == ([2.0], [False], [{}])
    assert (batch.obs["state"].dtype, batch.obs["image"].dtype) == (np.float32, np.uint8)


def test_tensors_are_accepted_as_rewards_and_observations():
    import torch

    def as_tensors(step):
        obs = {**step.obs, "state": torch.ones(4, 6, requires_grad=True)}
        return step._replace(obs=obs, reward=torch.tensor([3.0]))

    with launched("base", [partial(Faulty, "step", 1, as_tensors)]) as manager:
        batch = manager.step_batch([0])
    assert (batch.reward[0], batch.obs["state"].sum()) == (3, 24)


class Fixed(BaseEnv):
    def __init__(self, obs, space=None, action_space=None, reward=0.0):
        self.obs, self.observation_space, self.reward = obs, space, reward
        self.action_space = action_space or spaces.Discrete(2)

    def reset(self):
        return self.obs

    def step(self, action):
        self.action = action
        return BaseEnvTimestep(self.obs, self.reward, False, {})


@pytest.mark.parametrize(
    ("obs", "space", "dtype"),
    [
        (np.array([1, 2]), None, "float32"),
        (np.array([1, 2], np.uint8), None, "uint8"),
        (np.array([True]), None, "float32"),
        (np.array([1, 2]), spaces.Box(0, 9, (2,), np.int32), "int32"),
        (np.array([1, 2]), spaces.Box(0, 9, (2,), np.float64), "float32"),
        (2, spaces.Discrete(3), "int64"),
        ([1, 0], spaces.MultiBinary(2), "int8"),
        ((1.0, 2.0), None, "float32"),
    ],
)
def test_numbers_are_float32_unless_they_are_bytes_or_declared_integers(obs, space, dtype):
    with launched("base", [partial(Fixed, obs, space)]) as manager:
        assert manager.ready_obs[0].dtype == dtype


@every_kind
def test_the_observation_wins_over_an_untrue_space_with_one_warning(kind):
    with pytest.warns(UserWarning, match="departs from its observation_space") as caught:
        manager = launched(kind, [partial(Fixed, np.zeros(62), spaces.Box(0, 1, (20, 3)))] * 4)
    with manager:
        assert play(manager, 3)[-1].obs.shape[1:] == (62,)
    assert len(caught) == 1


def test_a_mask_of_bytes_must_hold_only_zeros_and_ones():
    with pytest.raises(EnvError, match=r"has 2 at \[1\], which bool cannot hold"):
        launched("base", [partial(Fixed, {"action_mask": np.int8([1, 2, 0])}, None)])


def test_a_discrete_observation_outside_its_space_is_refused():
    with launched("base", [lambda: Fixed(2, spaces.Discrete(3))]) as manager:
        manager.call("__setattr__", "obs", 3)
        with pytest.raises(EnvError, match="obs has 3, which is outside its observation_space"):
            manager.step_batch([0])


def received(kind, action_space, actions, obs=0.0, env=Fixed):
    with launched(kind, [partial(env, obs, None, action_space)], wait_num=1) as manager:
        manager.step_batch(actions)
        return manager.get_attr("action")[0]


@every_kind
def test_a_base_env_gets_a_discrete_action_as_an_int64_array_of_one(kind):
    action = received(kind, spaces.Discrete(3, start=-1), [-1])
    assert (action.dtype, action.tolist()) == (np.int64, [-1])


def test_a_gymnasium_env_gets_a_plain_int():
    class Plain(gymnasium.Env):
        def __init__(self, obs, _, action_space):
            self.action_space = action_space

        def reset(self, *, seed=None, options=None):
            return 0.0, {}

        def step(self, action):
            self.action = action
            return 0.0, 0.0, False, False, {}

    assert type(received("base", spaces.Discrete(3), np.array([[2]]), env=Plain)) is int


def test_continuous_actions_are_clipped_to_the_bounds_or_with_act_scale_to_one():
    class Rescaling(Fixed):
        def __init__(self, cfg):
            super().__init__(0.0, None, spaces.Box(0, 5, (2,)))

    assert received("base", spaces.Box(0, 5, (2,)), [[-3, 9]]).tolist() == [0, 5]
    assert received("base", None, [[-3, 9]], env=lambda *_: Rescaling({"act_scale": True})).tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("actions", "words"),
    [([0, 5], "env 1 is 5"), ([0.5, 0], "env 0 is 0.5"), ([0], "2 envs take"), ([0, None], "must be a number")],
)
def test_a_wrong_action_is_refused_before_any_env_moves(actions, words):
    with launched("base", [Counter] * 2) as manager:
        with pytest.raises(ValueError, match=words):
            manager.step_batch(actions)
        assert manager.step_batch([0, 0]).obs[:, 1].tolist() == [1, 1]


TEAM_OBS = {"agent_state": np.zeros((3, 2)), "global_state": np.zeros(5), "action_mask": np.ones((3, 4))}


@pytest.mark.parametrize("space", [spaces.Discrete(4), spaces.Dict({name: spaces.Discrete(4) for name in "abc"})])
def test_a_team_gets_one_action_for_each_agent(space):
    assert received("subprocess", space, [[1, 2, 3]], TEAM_OBS).tolist() == [1, 2, 3]


@pytest.mark.parametrize("kind", ["base", "subprocess", "pipes"])
def test_a_teams_own_rewards_are_kept_and_scored_as_their_sum(kind):
    with launched(kind, [partial(Fixed, TEAM_OBS, reward=reward) for reward in ([1, 2, 4], np.ones(1))]) as manager:
        batch = manager.step_batch(np.zeros((2, 3), int))
    assert (batch.reward.tolist(), batch.agent_reward.tolist()) == ([7, 1], [[1, 2, 4], [1, 1, 1]])
    assert batch.obs["action_mask"].dtype == bool


def test_pandas_labels_must_keep_their_order_but_dates_may_move():
    import pandas as pd

    def second_step(first, second):
        with launched("base", [lambda: Fixed(pd.Series([1, 2], first))]) as manager:
            manager.call("__setattr__", "obs", pd.Series([3, 4], second))
            return manager.step_batch([0]).obs.tolist()

    assert second_step(["2024-01-01", "2024-01-02"], ["2024-01-02", "2024-01-03"]) == [[3, 4]]
    with pytest.raises(EnvError, match=r"labels \['cash', 'price'\]; earlier observations had \['price', 'cash'\]"):
        second_step(["price", "cash"], ["cash", "price"])


def test_a_generator_that_nothing_seeds_is_pointed_out():
    class Own(Counter):
        def __init__(self):
            super().__init__()
            self.rng = np.random.default_rng(42)

    with pytest.warns(UserWarning, match=r"self\.rng, but no seed"):
        launched("base", [Own]).close()
