import copy
import pickle
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError
from ding_lite.config.nesting import merged
from ding_lite.entry import eval
from ding_lite.policy import create_policy
from ding_lite.utils import POLICY_REGISTRY
from ding_lite.worker import Collector, Learner
from tests.envs.managers import launched
from tests.policy.algorithms import (
    ALL,
    CONTINUOUS_ONLY,
    DISCRETE,
    GRADIENT,
    LANGUAGE,
    OFFLINE,
    VALUE_BASED,
    quick,
    slow_except,
    small_keys,
)
from tests.policy.test_deploying import LAST, Everything
from tests.running import checkpoint, config, result, same
from tests.toy_envs import Aim, BitFlip, Corridor, Guess, Recall


def train(env, name, steps, env_keys=None, model=None, resume=False, **keys):
    cfg = config(
        env,
        name,
        steps,
        env_keys=dict(n_evaluator_episode=20) | (env_keys or {}),
        policy_keys=merged(quick(name), keys),
    )
    return serial_pipeline(cfg, model=model, resume=resume)


def test_these_tests_cover_every_algorithm():
    assert sorted([*ALL, *OFFLINE, *LANGUAGE, "qmix", "reward_model", "trader"]) == POLICY_REGISTRY.query()


@pytest.mark.parametrize("name", slow_except(["dqn", "ppo"], ALL))
def test_it_learns_within_masks_or_bounds_and_resumes_and_reloads_to_the_same_actions(name):
    """Both envs assert that every action is legal, in warm-up, exploration and evaluation alike."""
    env, keys, goal = (Aim, {}, 4.3) if name in CONTINUOUS_ONLY else (Guess, dict(view="dict", masked=True), 5)
    train(env, name, 1000, keys)
    before = checkpoint()["policy"]
    train(env, name, 1000, keys, resume=True)
    assert same(before, checkpoint()["policy"])
    trained = train(env, name, 2400, keys, resume=True)
    assert (
        result()["eval_value"] >= goal
        and eval(config(env, name, env_keys=keys | dict(n_evaluator_episode=20)), load_path=LAST)
        == result()["eval_value"]
    )
    obs, expected = [env(**keys).reset(seed=seed)[0] for seed in range(30)], None
    for policy in (trained, load_policy("run"), pickle.loads(pickle.dumps(load_policy("run")))):
        actions = [policy.predict(obs), policy.predict(obs)]
        expected = expected or actions
        assert np.array_equal(actions, expected)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "continuous"), [(n, False) for n in DISCRETE] + [(n, True) for n in ("ppo", "sac")])
def test_its_defaults_learn_a_task_with_a_delayed_reward(name, continuous):
    env = dict(type=Corridor, continuous=continuous, stop_value=0.7, n_evaluator_episode=1, evaluator_env_num=1)
    serial_pipeline(dict(exp_name="run", env=env, policy=dict(type=name), log_level="warning"), max_env_step=25_000)
    assert result()["stop"]


@pytest.mark.parametrize(
    ("name", "memory"),
    [("r2d2", "lstm"), ("ppo", "gru")]
    + [pytest.param(name, "lstm", marks=pytest.mark.slow) for name in ("pg", "impala")],
)
def test_a_recurrent_policy_remembers_in_training_and_when_deployed(name, memory):
    keys = merged(quick(name), dict(model=dict(lstm_type=memory), eval=dict(evaluator=dict(eval_freq=40))))
    serial_pipeline(config(Recall, name, 30_000, env_keys=dict(stop_value=1, n_evaluator_episode=30), policy_keys=keys))
    policy, env = load_policy("run"), Recall()
    for seed in range(10):
        policy.reset()
        (obs, _), done = env.reset(seed=seed), False
        while not done:
            obs, reward, done, _, _ = env.step(policy.predict(obs))
        assert reward == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_it_learns_from_images(name):
    train(Guess, name, 2000, dict(view="image"))
    assert result()["eval_value"] == 5


class Only(Everything):
    """`Everything`'s observations, with one kind of its actions."""

    def __init__(self, kind):
        self.kind = kind
        self.action_space = spaces.MultiDiscrete([3, 2, 3]) if kind == "discrete" else spaces.Box(-5, 0.5, (2, 2))

    def reset(self, **options):
        obs, info = super().reset(**options)
        return {key: value for key, value in obs.items() if key != "action_mask" or self.kind == "discrete"}, info

    def step(self, action):
        assert self.action_space.contains(action), action
        assert self.kind != "discrete" or self.obs["action_mask"][np.add(action, [0, 3, 5])].all()
        return self.reset()[0], float(action.sum()), np.random.rand() < 0.2, False, {}


def richest(name):
    return (Everything, {}) if name in GRADIENT else (Only, dict(kind="discrete" if name in DISCRETE else "continuous"))


@pytest.mark.parametrize("name", ALL)
def test_it_takes_mixed_observations_and_every_action_space_that_suits_it(name):
    """The envs assert that every action is legal."""
    env, env_keys = richest(name)
    keys = merged(small_keys(name), dict(model=dict(encoder_hidden_size_list=[2, 2, 2, 4])))
    with launched("base", [partial(env, **env_keys)] * 2) as manager:
        policy = create_policy(keys, manager)
        learner = Learner(policy, manager)
        learner.store(Collector(manager, policy).collect(32))
        learner.learn()
    assert policy.clock.train_iter > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "memory"),
    [(name, None) for name in ("rainbow", "qrdqn", "iqn", "r2d2", "discrete_sac", "td3", "sac", "xqc")]
    + [("ppo", "gru")],
)
def test_it_exports_and_still_predicts_afterwards(name, memory):
    """One algorithm for each way of choosing an action. Other files export dqn, c51 and a ppo with no memory."""
    env, env_keys = richest(name)
    keys = merged(quick(name), dict(compile=False, model=dict(lstm_type=memory) if memory else {}))
    policy = serial_pipeline(config(env, name, 132, env_keys=env_keys, policy_keys=keys))
    assert ("next_state" in policy.export("policy.onnx")) == (name == "r2d2" or bool(memory))
    assert env(**env_keys).action_space.contains(policy.predict(env(**env_keys).reset()[0]))


class Both(Aim):
    """Pays for the right amount, and for the right pair of choices."""

    def __init__(self):
        self.action_space = spaces.Dict(amount=spaces.Box(10, 30, (1,)), choices=spaces.MultiDiscrete([2, 3]))

    def step(self, action):
        right = action["choices"].tolist() == [int(self.target[0] > 20), 2]
        reward = right + 1 - abs(float(action["amount"][0] - self.target[0])) / 10
        return self.reset()[0], reward, True, False, {}


def test_ppo_learns_hybrid_and_multi_discrete_actions():
    train(Both, "ppo", 8000)
    assert result()["eval_value"] > 1.75


class Headed(nn.Module):
    def __init__(self, shape, with_value):
        super().__init__()
        self.body, self.shape, self.with_value = nn.Linear(3, int(np.prod(shape)) + 1), shape, with_value

    def forward(self, obs):
        out = self.body(obs.expand(-1, 3))
        return (out[:, 1:], out[:, 0]) if self.with_value else out[:, 1:].unflatten(1, self.shape)


@pytest.mark.parametrize("name", [name for name in ALL if name not in ("a2c", "rainbow", "ddpg")])
def test_it_trains_a_users_network_and_reloads_it(name):
    """Those left out build their networks as ppo, c51 and td3 do."""

    def network():
        shapes = dict(c51=(3, 51), qrdqn=(3, 16))  # where it is not one number for each action
        return Headed(shapes.get(name, (3,)), with_value=name in ("ppo", "impala"))

    env, model = Aim if name in CONTINUOUS_ONLY else Guess, network()
    before = model.body.weight.clone()
    policy = train(env, name, 116, dict(n_evaluator_episode=2), model)
    obs = np.stack([env().reset(seed=seed)[0] for seed in range(9)])
    assert not torch.equal(before, model.body.weight)
    assert np.array_equal(load_policy("run", network()).predict(obs), policy.predict(obs))


def test_illegal_actions_never_leak_into_a_target():
    class Flattering(nn.Module):
        """Values the action that is never legal at 1,000."""

        def __init__(self):
            super().__init__()
            self.q = nn.Parameter(torch.zeros(3))

        def forward(self, obs):
            return torch.where(obs["action_mask"] > 0, self.q, 1000.0)

    train(Guess, "dqn", 600, dict(masked=True), model := Flattering(), learn=dict(learning_rate=0.1), reward_norm=False)
    assert 0 < model.q.max() < 5


@pytest.mark.slow
def test_hindsight_solves_a_goal_env_whose_reward_chance_hardly_finds():
    learn = dict(update_per_collect=8, learning_rate=1e-3)
    train(BitFlip, "dqn", 20_000, nstep=1, discount_factor=0.9, learn=learn, other=dict(replay_buffer=dict(her={})))
    assert result()["eval_value"] > 0.8


class Unbounded(Aim):
    def __init__(self):
        self.action_space = spaces.Box(-np.inf, np.inf, (1,))


@pytest.mark.parametrize(
    ("env", "name", "keys", "words"),
    [
        (Guess, "sac", {}, "sac needs bounded continuous actions.*would work: a2c, c51, discrete_sac, dqn"),
        (Unbounded, "td3", {}, r"from -inf to inf. These algorithms would work: a2c, impala, pg, ppo\."),
        (Both, "dqn", {}, r"would work: a2c, impala, pg, ppo\."),
        (Guess, "dqn", dict(nstep=1, other=dict(replay_buffer=dict(her={}))), "needs a goal env"),
        (BitFlip, "dqn", dict(nstep=3, other=dict(replay_buffer=dict(her={}))), "nstep must be 1"),
        (BitFlip, "r2d2", dict(nstep=1, other=dict(replay_buffer=dict(her={}))), "dqn, c51"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_with_those_that_would(env, name, keys, words):
    with pytest.raises(ConfigError, match=words):
        train(env, name, 100, **keys)


def test_cuda_without_a_gpu_says_so_once(capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    train(Guess, "dqn", 116, cuda=True)
    assert capsys.readouterr().err.count("finds no GPU") == 1


def test_gymnasiums_frame_stack_is_stored_once():
    class Stacked(gymnasium.wrappers.FrameStackObservation):
        def __init__(self):
            env = gymnasium.wrappers.TransformObservation(
                Guess("image"), lambda obs: obs[..., 0], spaces.Box(0, 255, (12, 12), np.uint8)
            )
            super().__init__(env, 4)

    train(Stacked, "dqn", 116, dict(n_evaluator_episode=2))
    assert np.load("run/ckpt/replay_buffer.npz")["obs/obs"].shape[1:] == (12, 12)


@pytest.mark.parametrize("name", [name for name in [*VALUE_BASED, "discrete_sac"] if name != "r2d2"])
def test_a_target_depends_on_which_next_action_is_legal(name):
    with launched("base", [partial(Guess, masked=True)] * 2) as manager:
        keys = dict(type=name, compile=False, random_collect_size=0, nstep=1, learn=dict(batch_size=16))
        policy = create_policy(keys, manager)
        learner = Learner(policy, manager)
        learner.store(Collector(manager, policy).collect(256, random=True))
    batch, errors = next(learner.source.batches()), []
    for legal in 0, 1:
        batch.next_obs["action_mask"].zero_()[:, legal] = 1
        errors.append(copy.deepcopy(policy).step(batch)["priority"])
    assert not torch.equal(*errors)
