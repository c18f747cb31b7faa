import json
from collections import namedtuple
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from easydict import EasyDict
from gymnasium import spaces
from PIL import Image

from ding_lite import serial_pipeline
from ding_lite.config import ConfigError, compile_config
from ding_lite.envs import (
    BaseEnv,
    BaseEnvTimestep,
    DingEnvWrapper,
    FrameStackWrapper,
    ObsNormWrapper,
    ObsPlusPrevActRewWrapper,
    RewardNormWrapper,
    check_env,
    get_vec_env_setting,
)
from ding_lite.envs.common import affine_transform, save_frames_as_gif
from ding_lite.torch_utils import to_list, to_ndarray
from ding_lite.utils import deep_merge_dicts, set_pkg_seed
from dizoo.trading.__main__ import main as trading_main
from tests.compat.di_engine_style import pair
from tests.running import result

pytestmark = pytest.mark.filterwarnings("ignore:These keys")
slow = pytest.mark.slow


def test_the_conversions_keep_their_rules():
    point = namedtuple("point", "x y")
    got = to_ndarray(dict(a=[1, 2], b=3.0, c=[np.ones(1)], d=[], e=point(torch.ones(2), "text"), f=True), np.float32)
    assert (got["a"].dtype, got["b"].shape, type(got["c"]), got["d"], got["f"]) == (np.float32, (), list, None, True)
    assert (type(got["e"].x), got["e"].y) == (np.ndarray, "text")
    assert to_list(dict(a=(np.ones((1, 1)), torch.zeros(1)), b="text")) == dict(a=[[[1.0]], [0.0]], b="text")
    assert affine_transform(np.array([-3, 0, 0.5]), min_val=0, max_val=4).tolist() == [0, 2, 3]
    assert affine_transform(np.array([3.0]), action_clip=False, alpha=2, beta=1) == [7]
    original = EasyDict(a=dict(b=1, c=2))
    assert deep_merge_dicts(original, dict(a=dict(c=3))).a == dict(b=1, c=3) and original.a.c == 2


def test_set_pkg_seed_repeats_draws():
    first, second = ((set_pkg_seed(1), np.random.rand(), torch.rand(1)) for _ in range(2))
    assert first == second


def test_frames_become_a_gif():
    save_frames_as_gif([np.full((4, 6, 3), shade, np.uint8) for shade in (0, 99, 255)], "new/film.gif")
    with Image.open("new/film.gif") as film:
        assert (film.n_frames, film.size) == (3, (6, 4))


class Old:
    """Counts from its seed, in the four-value convention of gym 0.25."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Box(0, 40, (1,))
    start = 0

    def seed(self, seed):
        self.start = seed

    def reset(self):
        self.count = self.start
        return np.array([self.count], np.float32)

    def step(self, action):
        self.count += 1
        return np.array([self.count], np.float32), -float(action[0]), self.count == self.start + 40, {}


def test_the_wrapper_rescales_clips_and_scores_an_old_env():
    env = DingEnvWrapper(
        Old(), dict(act_scale=True, rew_clip=True, env_wrapper=[dict(type="frame_stack", kwargs=dict(n_frames=2))])
    )
    env.seed(5)
    assert env.reset().tolist() == [[5], [5]]
    steps = [env.step(np.array([0.0])) for _ in range(40)]
    assert (steps[0].obs.tolist(), steps[0].reward.tolist()) == ([[5], [6]], [-10])
    assert (steps[-1].done, steps[-1].info) == (True, {"eval_episode_return": -800})
    assert env.clone("evaluator")._env.env is not env._env.env


def test_the_wrapper_marks_time_limits_and_repeats_a_fixed_seed():
    env = DingEnvWrapper(cfg=dict(env_id="CartPole-v1", arguments=dict(max_episode_steps=1)))
    for dynamic in True, False:
        env.seed(0, dynamic)
        assert (env.reset() == env.reset()).all() != dynamic
    assert env.step(env.random_action()).info == {"eval_episode_return": 1, "TimeLimit.truncated": True}
    with pytest.raises(ConfigError, match="type='atari'"):
        DingEnvWrapper(Old(), dict(env_wrapper="atari_default"))


def test_a_wrapper_given_by_its_bare_name_is_refused_with_the_right_form():
    with pytest.raises(ConfigError, match=r"\['frame_stack'\], but .* dict\(type=, kwargs=\)"):
        DingEnvWrapper(Old(), dict(env_wrapper=["frame_stack"]))


def test_the_normalising_wrappers_use_the_episodes_own_statistics():
    env = ObsNormWrapper(RewardNormWrapper(Old(), 0.0))
    for _ in range(2):
        env.reset()
        steps = [env.step([cost]) for cost in range(1, 41)]
        assert (steps[29][0], steps[29][1]) == ([30], -30)
        deviation = np.arange(40).std()
        assert (steps[39][0][0], steps[39][1]) == pytest.approx((19.5 / deviation, -40 / deviation))
        assert steps[39][3] == {"eval_episode_return": -820}


@pytest.mark.parametrize("wrap", [FrameStackWrapper, ObsNormWrapper, ObsPlusPrevActRewWrapper])
@pytest.mark.filterwarnings("error")
def test_a_wrapped_gymnasium_env_keeps_the_contract(wrap):
    check_env(lambda: DingEnvWrapper(wrap(gymnasium.make("CartPole-v1"))), steps=100)


def made(kind, **keys):
    cls, configs, _ = get_vec_env_setting(compile_config(pair("ppo", keys, kind)).env)
    env = cls(cfg=configs[0])
    env.seed(0)
    return env


SPREAD = dict(env_family="mpe", env_id="simple_spread_v2", n_agent=4, n_landmark=4, agent_obs_only=False)


@pytest.mark.parametrize(
    ("kind", "keys", "obs_shape", "action_shape"),
    [
        ("cartpole", dict(replay_path="video"), 4, 2),
        ("pendulum", dict(act_scale=True), 3, 1),
        ("pendulum", dict(act_scale=True, continuous=False), 3, 11),
        ("acrobot", dict(env_id="Acrobot-v1"), 6, 3),
        ("mountain_car", {}, 2, 3),
        pytest.param("lunarlander", dict(env_id="LunarLanderContinuous-v2", act_scale=True), 8, 2, marks=slow),
        pytest.param("bipedalwalker", dict(act_scale=True, rew_clip=True, replay_path=None), 24, 4, marks=slow),
        pytest.param("carracing", dict(env_id="CarRacing-v2", continuous=False), [3, 96, 96], 5, marks=slow),
        pytest.param("mujoco", dict(env_id="Ant-v3", norm_obs=dict(use_norm=False)), 111, 8, marks=slow),
        pytest.param("mujoco", dict(env_id="Hopper-v3", action_bins_per_branch=4), 11, [4, 4, 4], marks=slow),
        pytest.param("petting_zoo", SPREAD, 24, 5, marks=slow),
        pytest.param("petting_zoo_pistonball", dict(n_pistons=3, channel_first=True), [3, 457, 120], 3, marks=slow),
    ],
)
def test_their_env_types_have_their_sizes(kind, keys, obs_shape, action_shape, monkeypatch):
    model, brief = dict(obs_shape=obs_shape, action_shape=action_shape), dict(evaluator=dict(max_episode_steps=3))
    monkeypatch.setattr("ding_lite.model.trunk.IMAGE_WIDTHS", (4, 4, 4, 8))  # or pistonball's checkpoint is 1 GB
    cfg = pair(
        "ppo", keys, kind, model=model, eval=brief, multi_agent=kind.startswith("petting"), collect=dict(n_sample=4)
    )
    assert serial_pipeline(cfg, max_train_iter=1).train_iter == 1
    assert compile_config(compile_config(cfg)) == compile_config(cfg)


def test_cartpole_ends_at_200_steps_and_pendulums_choices_span_its_torques():
    assert made("cartpole").max_episode_steps == 200
    env = made("pendulum", continuous=False)
    env.reset()
    assert [(env.step(np.array([choice])), env._env.unwrapped.last_u)[1] for choice in (0, 5, 10)] == [-2, 0, 2]


@slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["Ant", "Humanoid", "Reacher", "InvertedDoublePendulum", "Hopper"])
def test_a_v3_mujoco_id_keeps_its_observations_layout(name):
    """v4 is v3's observation on today's MuJoCo."""
    ready_made, old = (
        made("mujoco", env_id=f"{name}-v3"),
        gymnasium.make(f"{name}-v4", **{"use_contact_forces": True} if name == "Ant" else {}),
    )
    assert ready_made._env.unwrapped.spec.version == 5
    np.testing.assert_allclose(ready_made.reset(), old.reset(seed=0)[0], atol=1e-6)


@slow
def test_delayed_rewards_come_together():
    plain, delayed = (made("mujoco", env_id="HalfCheetah-v3", delay_reward_step=steps) for steps in (0, 3))
    rewards = [[(env.reset(), [env.step(np.ones(6)).reward[0] for _ in range(3)])[1]][0] for env in (plain, delayed)]
    assert rewards[1] == pytest.approx([0, 0, sum(rewards[0])], rel=1e-5)


@slow
def test_spreads_global_state_has_their_size_and_the_landmarks_places():
    env = made("petting_zoo", **SPREAD)
    state = env.reset()["global_state"]
    assert state.shape == (4 * 4 + 2 * 4 + 2 * 4 * 3,)
    np.testing.assert_allclose(
        state[16:24], np.ravel([mark.state.p_pos for mark in env._env.unwrapped.world.landmarks]), atol=1e-6
    )
    assert made("petting_zoo", agent_specific_global_state=True, **SPREAD).reset()["global_state"].shape == (4, 24 + 48)


def stocks(future=1.0):
    close = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, 600).cumsum())
    close[300:] *= future
    rows = [
        f"{np.datetime64('2020-01-01') + day},{price},{price},{price},{price},{price},{1000 + day}"
        for day, price in enumerate(close)
    ]
    Path(f"MINE{future}.csv").write_text("\n".join(["Date,Open,High,Low,Close,Adj Close,Volume", *rows]))
    return dict(
        env_id="stocks-v0",
        eps_length=50,
        window_size=20,
        stocks_data_filename=f"MINE{future}",
        save_path="fig/",
        train_range=0.8,
        test_range=-0.2,
    )


def test_stocks_has_their_five_actions_and_sees_no_future():
    envs = [made("stocks-v0", **stocks(future)) for future in (1.0, 1.2)]
    for env in envs:
        env.period = (200, 250)
        env.reset()
    first, second = ([env.step(np.array([action])).obs for action in (3, 3, 2, 0, 1, 3, 4, 1)] for env in envs)
    assert [obs[-2] for obs in first] == [1, 1, 1, -1, -1, 0, 1, 0] and first[2][-1] == np.float32(2 / 50)
    assert np.array_equal(first, second)


def test_their_stocks_config_trains_and_gets_a_backtest():
    main, create = pair("dqn", stocks(), "stocks-v0", model=dict(obs_shape=62, action_shape=5))
    create["evaluator"] = dict(type="trading_interaction", import_names=["dizoo.gym_anytrading.worker"])
    serial_pipeline((main, create), max_train_iter=2)
    assert (
        result()["train_iter"] == 2
        and json.loads(Path("run/backtest.json").read_text())["test"]["buy_and_hold"]["trades"] == 1
    )
    assert trading_main(["signal", "run"]) == trading_main(["backtest", "run"]) == 0


def test_their_normalisers_and_retries_become_ours():
    keys = dict(
        norm_obs=dict(use_norm=True), norm_reward=dict(use_norm=False), manager=dict(max_retry=3, retry_type="renew")
    )
    cfg = compile_config(pair("dqn", keys, "cartpole"))
    assert (cfg.policy.obs_norm, cfg.policy.reward_norm, cfg.env.manager.on_error) == (True, False, "restart")


def test_idle_keys_of_env_and_policy_share_one_notice():
    with pytest.warns(UserWarning) as notices:
        compile_config(pair("dqn", dict(exp_name="x", manager=dict(reset_inplace=True)), "cartpole", load_path="x"))
    assert [str(notice.message).partition(": ")[2] for notice in notices] == [
        "env.manager.reset_inplace, env.exp_name, policy.load_path."
    ]


@pytest.mark.parametrize(
    ("kind", "keys", "words"),
    [
        ("cartpole", dict(save_replay_gif=True), "env.save_replay_gif is True"),
        ("cartpole", dict(manager=dict(episode_num=3)), "env.manager.episode_num is 3"),
        ("cartpole", dict(gravity=3), "env.gravity is not an option"),
        ("mujoco", {}, "needs env.env_id"),
        ("petting_zoo", SPREAD | dict(n_landmark=2), "one landmark for each agent"),
        ("petting_zoo", SPREAD | dict(env_id="simple_tag_v2"), "env.parallel_env"),
        ("stocks-v0", dict(positions="continuous"), "needs env.type='trading'"),
        ("smac", dict(import_names=["dizoo.smac.envs.smac_env"]), "Of DI-engine's modules, only"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(kind, keys, words):
    with pytest.raises(ConfigError, match=words):
        compile_config(pair("dqn", keys, kind))


class Takes(BaseEnv):
    """Keeps the actions that it gets."""

    def __init__(self, cfg):
        self.action_space, self._got = cfg.space, cfg.keep

    def reset(self):
        return np.zeros(2)

    def step(self, action):
        self._got(action)
        return BaseEnvTimestep(self.reset(), 0.0, True, {})


def actions_in(space, model=None, **keys):
    got = []
    cfg = pair("ppo", dict(space=space, keep=lambda action: got.append(action), **keys), Takes, model=model or {})
    cfg[0]["policy"]["collect"] = dict(n_sample=64)
    return [*got, serial_pipeline(cfg, max_train_iter=1).predict(np.zeros(2)), *got]


def test_their_env_gets_multi_discrete_and_hybrid_actions_in_their_form():
    for action in actions_in(spaces.MultiDiscrete([2, 3]), dict(action_shape=[2, 3])):
        assert [(part.shape, part.dtype) for part in action] == [((1,), np.int64)] * 2
    space, sizes = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))]), dict(action_type_shape=3)
    for action in actions_in(space, dict(action_shape=sizes | dict(action_args_shape=2))):
        assert {key: part.shape for key, part in action.items()} == dict(action_type=(1,), action_args=(2,))
    with pytest.raises(ConfigError, match=r"the env's is \[3, 2\]"):
        actions_in(space, dict(action_shape=sizes | dict(action_args_shape=5)))


@pytest.mark.parametrize(
    ("keys", "scaled", "warned"),
    [({}, True, True), (dict(act_scale=False), True, False), (dict(use_act_scale=True), False, False)],
)
def test_their_env_is_not_rescaled_twice_without_a_word(keys, scaled, warned, capsys):
    actions = np.array(actions_in(spaces.Box(10, 20, (1,)), **keys))
    assert (actions >= 10).all() if scaled else (abs(actions) <= 1).all()
    assert ("set env.act_scale=True" in capsys.readouterr().err) == warned


def test_a_wrapper_that_is_told_to_rescale_by_its_subclass_gets_unit_actions():
    class Own(DingEnvWrapper):
        def __init__(self, cfg):
            assert cfg.get("env_id", "unset") == "unset"
            super().__init__(Old(), dict(act_scale=True))

    policy = serial_pipeline(pair("ppo", {}, Own, collect=dict(n_sample=64)), max_train_iter=1)
    assert abs(policy.predict([0.0])) <= 1


@pytest.mark.parametrize(
    ("obs", "space", "shape"),
    [
        (dict(observation=np.zeros(5), action_mask=np.ones(2)), None, 5),
        (1, spaces.Discrete(4), 1),
        (1, spaces.Discrete(4), 4),
    ],
)
def test_obs_shape_may_leave_out_the_mask_and_the_one_hot_coding(obs, space, shape):
    class Own(Takes):
        observation_space = space

        def reset(self):
            return obs

    cfg = pair("dqn", dict(space=spaces.Discrete(2), keep=id), Own, model=dict(obs_shape=shape))
    assert serial_pipeline(cfg, max_train_iter=1).train_iter == 1
    cfg[0]["policy"]["model"]["obs_shape"] = 6
    with pytest.raises(ConfigError, match="obs_shape is 6"):
        serial_pipeline(cfg, max_train_iter=1)
