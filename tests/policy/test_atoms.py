"""The range of a categorical distribution of returns widens to hold them."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import compile_config
from ding_lite.config.nesting import merged
from ding_lite.engine.shard import Shard
from ding_lite.policy.atoms import projected, widen_support
from tests.policy.algorithms import quick
from tests.running import ROOT, config


class Salary(gymnasium.Env):
    """Pays `rate` for ever, though its episodes are cut off after each step."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, rate=1.0, is_continuous=False):
        self.rate, self.action_space = rate, spaces.Box(-1, 1, (1,)) if is_continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        return self.np_random.random(1, np.float32), self.rate, False, True, {}


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ([0.0, 3.0, 4.0], [0, 2, 4]),
        ([1.0, 10.0], [-10, 2, 14]),
        ([-2.0, 5.0], [-4, 2, 8]),
        ([float("nan"), 1.0], [0, 2, 4]),
        ([float("inf"), 1.0], [0, 2, 4]),
    ],
)
def test_atoms_stretch_about_their_middle_to_half_as_far_again_as_the_furthest_target(targets, expected):
    support = torch.tensor([0.0, 2.0, 4.0])
    widen_support(support, torch.tensor(targets), Shard())
    assert support.tolist() == expected


def test_a_distribution_is_projected_onto_the_atoms_wherever_they_are():
    chances, places = torch.tensor([0.5, 0.5, 0.0]), torch.tensor([7.0, -8.0, 0.0])
    assert projected(chances, places, torch.tensor([-8.0, 2.0, 12.0])).tolist() == pytest.approx([0.5, 0.25, 0.25])


@pytest.mark.parametrize(
    ("name", "reward_norm", "rate"),
    [("c51", True, 1.0), ("rainbow", False, -30.0), pytest.param("xqc", False, 30.0, marks=pytest.mark.slow)],
)
def test_a_value_far_outside_the_first_range_is_learnt_and_saved(name, reward_norm, rate):
    """With a discount of 0.9 it is 10 times the rate, which `reward_norm` takes to be the size of a whole return."""
    keys = dict(reward_norm=reward_norm, random_collect_size=64, compile=False, collect=dict(n_sample=16))
    if name == "xqc":
        keys["learn"] = dict(discount_factor=0.9, learning_rate_q=0.02, target_theta=0.5, batch_size=16)
        keys["model"] = dict(actor_head_hidden_size=16, critic_head_hidden_size=16, n_atom=21)
    else:
        keys["learn"] = dict(learning_rate=0.02, target_update_freq=4, batch_size=16, update_per_collect=16)
        keys |= dict(discount_factor=0.9, model=dict(encoder_hidden_size_list=[16]))
    env_keys = dict(rate=rate, is_continuous=name == "xqc")
    serial_pipeline(config(Salary, name, 900 if name == "xqc" else 400, env_keys=env_keys, policy_keys=keys))
    q = load_policy("run/ckpt/ckpt_last.pth.tar").inspect([0.5])["q"]
    assert np.max(q) == pytest.approx(10 * rate, rel=0.15)


@pytest.mark.parametrize("name", ["c51", "rainbow"])
def test_di_engines_configs_keep_their_range(name):
    assert compile_config(config(Salary, name, defaults="di-engine")).policy.clip_returns
    assert not compile_config(config(Salary, name)).policy.clip_returns


@pytest.mark.parametrize("name", ["c51", "xqc"])
def test_a_recorded_update_widens_the_range_as_the_eager_one_does(name):
    values = []
    for is_recorded in (False, True):
        keys = merged(quick(name), dict(reward_norm=False, compile=is_recorded))
        env_keys = dict(rate=30.0, is_continuous=name == "xqc")
        policy = serial_pipeline(config(Salary, name, 116, env_keys=env_keys, policy_keys=keys))._policy
        values.append(next(buffer for key, buffer in policy.named_buffers() if key.endswith("support"))[-1].item())
    assert values[0] > 30 and values[1] == pytest.approx(values[0], rel=1e-3)


def test_a_policy_of_an_earlier_format_keeps_its_range():
    assert load_policy(ROOT / "tests/fixtures/format_1_policies/c51.pth.tar")._policy.cfg.clip_returns
