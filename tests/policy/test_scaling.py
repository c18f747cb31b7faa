"""Scaling and encoding keep the signal."""

import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_lite import load_policy, serial_pipeline
from ding_lite.data.rollout import Rollout
from ding_lite.envs import BaseEnvManager, check_env
from ding_lite.envs.contract.inference import infer_layout
from ding_lite.model.inputs import Inputs
from ding_lite.policy import create_policy
from ding_lite.policy.reward_scale import RewardScale
from ding_lite.utils import ConfigError
from ding_lite.worker import Collector, Learner
from tests.running import config


def inputs_for(example, space):
    return Inputs(infer_layout(example, space)[0], normalise=True)


CHANNELS = np.broadcast_to(np.uint8([1, 8, 255]), (12, 12, 3))


@pytest.mark.parametrize(
    "value, dtype, high, expected",
    [
        (5, np.uint8, 10, [0.5] * 3),
        (1, np.uint8, CHANNELS, [1, 1 / 8, 1 / 255]),
        (51, np.uint8, 255, [0.2] * 3),  # a dark picture
        (6, np.uint8, 255, [1] * 3),  # codes, declared as a picture
        (6, np.uint8, None, [1] * 3),
        (51, np.uint8, 1, [0.2] * 3),  # a picture, declared as if it were scaled
        (0, np.uint8, None, [0] * 3),
        (1000, np.uint16, 4000, [0.25] * 3),
        (3, np.int64, 6, [0.5] * 3),
    ],
)
def test_an_integer_image_is_scaled_by_its_own_range(value, dtype, high, expected):
    board = np.full((12, 12, 3), value, dtype)
    inputs = inputs_for(board, None if high is None else spaces.Box(0, high, board.shape, dtype))
    inputs.observe({"obs": board[None]})
    assert inputs({"obs": torch.from_numpy(board[None])})["obs"][0, :, 0, 0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("size, width", [(7, 7), (10_000, 10_000), (10**6, 256 + 256 + 16)])
def test_every_value_of_a_discrete_gets_a_code_of_its_own_in_bounded_room(size, width):
    values = np.unique(np.random.default_rng(0).integers(size, size=300).tolist() + [0, 1, size - 1]) - 3  # noqa: RUF005
    codes = inputs_for(0, spaces.Discrete(size, start=-3))({"obs": torch.from_numpy(values)})["obs"]
    assert codes.shape[1] == width and len({row.numpy().tobytes() for row in codes}) == len(values)
    assert size > width or (codes.argmax(1).numpy() == values + 3).all()


class Once(gymnasium.Env):
    """One step, which shows `base` ± 1 and pays `pay(action, rng)`."""

    def __init__(self, base=0.0, action_space=None, pay=lambda action, rng: 0.0, observation_space=None):
        self.base, self.pay, self.observation_space = base, pay, observation_space
        self.action_space = action_space or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([0, self.base + self.np_random.choice([-1, 1])]), {}

    def step(self, action):
        return np.array([0, self.base]), self.pay(action, self.np_random), True, False, {}


@pytest.mark.parametrize(
    "keys, lost",
    [
        (dict(base=1e9), True),
        (dict(base=10**9, observation_space=spaces.Box(0, 2**40, (2,), np.int64)), True),
        (dict(base=1e7), False),  # float32 holds these exactly
        (dict(base=1e3 + 0.1), False),
    ],
)
def test_readings_that_float32_cannot_tell_apart_are_pointed_out(keys, lost, capsys, recwarn):
    serial_pipeline(config(Once, env_keys=keys, policy_keys=dict(random_collect_size=380)))
    check_env(Once(**keys), steps=300)
    assert capsys.readouterr().err.count("obs[1] is near 1e+09 and varies by only 2") == lost
    assert sum("float32" in str(own.message) for own in recwarn) == lost


def test_such_readings_are_pointed_out_in_recorded_data_too(capsys):
    obs = np.stack([np.zeros(50), 1e9 + np.arange(50) % 2], 1)
    np.savez("data.npz", obs=obs, action=np.arange(50) % 2)
    serial_pipeline(config(Once, "bc", None, max_train_iter=1, policy_keys=dict(collect=dict(data_path="data.npz"))))
    assert "The data's obs[1] is near 1e+09" in capsys.readouterr().err


@pytest.mark.parametrize("most, dtype", [(np.finfo("f").max, "f"), (np.finfo("d").max, "d"), (sys.maxsize, "f")])
def test_the_largest_number_as_a_bound_means_no_bound(most, dtype):
    def pay(action, rng):
        assert abs(action[0]) < 100
        return 0.0

    keys = dict(action_space=spaces.Box(-most, most, (1,), dtype), pay=pay)
    assert abs(serial_pipeline(config(Once, "ppo", 128, env_keys=keys)).predict([0, 1])[0]) < 10
    with pytest.raises(ConfigError, match="sac needs bounded"):
        serial_pipeline(config(Once, "sac", env_keys=keys))


def episodes(rewards, length):
    step = np.arange(len(rewards)) % length
    return Rollout({}, {}, rewards, step == length - 1, {}, np.zeros(len(step), int), step == 0, step == length - 1)


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("every", [100, 10_000])
def test_a_prize_is_scaled_to_about_1_however_rare(every, ordered):
    scale, rollout = RewardScale(0.99), episodes(50.0 * (np.arange(1, 20_001) % every == 0), 100)
    scale.observe(rollout) if ordered else scale.observe_unordered(rollout)
    assert 0.5 < 50 * scale.factor < 2.5  # √3 if it ends its episode; up to √6 if it may linger in R


def test_dense_rewards_are_scaled_by_their_returns_root_mean_square():
    scale = RewardScale(0.9)
    scale.observe(episodes(np.ones(1000), 100))
    assert 1 / scale.factor == pytest.approx(np.sqrt(np.mean(np.cumsum(0.9 ** np.arange(100)) ** 2)))


@pytest.mark.parametrize("reward_norm", [False, True])
def test_c51_says_when_clip_returns_takes_effect(reward_norm, capsys):
    keys = dict(reward_norm=reward_norm, clip_returns=True, random_collect_size=100)
    serial_pipeline(config(Once, "c51", 200, env_keys=dict(pay=lambda action, rng: 20.0), policy_keys=keys))
    assert ("are clipped" in capsys.readouterr().err) != reward_norm


@pytest.mark.slow
def test_the_larger_of_two_late_prizes_is_chosen():
    class Late(gymnasium.Env):
        action_space = spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.t = 0
            return [0, 0], {}

        def step(self, action):
            self.t += 1
            return [self.t, self.t == 99], (0.7 + 0.3 * action) * (self.t == 100), self.t == 100, False, {}

    policy = serial_pipeline(config(Late, "c51", 12_000))._policy
    with torch.no_grad():
        values = policy.expected(policy.table(policy.q, policy.prepared({"obs": np.float32([[99, 1]])}), False))
    assert (values.ravel() / policy.reward_scale.factor).tolist() == pytest.approx([0.7, 1.0], abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qrdqn", "iqn"])
def test_a_sure_payoff_is_preferred_to_a_long_shot_of_a_lower_mean(name):
    keys = dict(pay=lambda action, rng: 0.17 if action else float(rng.random() < 0.125))
    policy = serial_pipeline(config(Once, name, 12_000, env_keys=keys, policy_keys=dict(other=dict(eps=dict(end=1)))))
    assert policy.predict([[0, -1], [0, 1]]).tolist() == [1, 1]


class Reach(gymnasium.Env):
    """Steps along a line. The goal is always near 4, and stepping below -2 is a fall."""

    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = np.zeros(1), 4 + self.np_random.uniform(-0.01, 0.01, 1)
        return dict(achieved_goal=self.at, desired_goal=self.goal), {}

    def step(self, action):
        self.at = self.at + 2 * action - 1
        ended = self.compute_terminated(self.at, self.goal, {}) or bool(self.at < -2)
        obs = dict(achieved_goal=self.at, desired_goal=self.goal)
        return obs, self.compute_reward(self.at, self.goal, {}), ended, False, {}

    def compute_reward(self, achieved, desired, info):
        return 1.0 * (np.linalg.norm(achieved - desired, axis=-1) < 0.5)

    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) < 0.5)


def test_relabelled_goals_are_within_the_normalisers_range_and_end_episodes_as_the_env_says():
    with BaseEnvManager([Reach] * 4) as manager:
        manager.seed(0)
        manager.launch()
        keys = dict(nstep=1, reward_norm=False, random_collect_size=0, other=dict(replay_buffer=dict(her={})))
        policy = create_policy(dict(type="dqn", learn=dict(batch_size=512), **keys), manager)
        learner = Learner(policy, manager)
        learner.store(Collector(manager, policy).collect(1000, random=True))
        batch = next(learner.source.batches())
    achieved = batch.next_obs["achieved_goal"][:, 0]
    fell = achieved == achieved.min()
    assert (
        batch.obs["desired_goal"].abs().max() < 4 and 0 < batch.reward.mean() < 1 and (fell & (batch.reward == 0)).any()
    )
    assert torch.equal(batch.discount == 0, (batch.reward == 1) | fell)


def test_a_checkpoint_keeps_the_scale_that_its_images_had():
    class Board(Once):
        def reset(self, *, seed=None, options=None):
            return np.full((12, 12), 3, np.uint8), {}

        def step(self, action):
            return self.reset()[0], 0.0, True, False, {}

    serial_pipeline(config(Board, "ppo", 128))
    assert (
        load_policy("run/ckpt/ckpt_last.pth.tar")
        ._policy.prepared({"obs": np.full((1, 12, 12), 3, np.uint8)})["obs"]
        .max()
        == 1
    )
