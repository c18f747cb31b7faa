import pytest
from torch import nn

from ding_lite import serial_pipeline
from ding_lite.config import ConfigError, compile_config
from ding_lite.config.nesting import flattened
from tests.compat.di_engine_style import pair
from tests.running import result
from tests.teams.games import Desk


def policy(kind, **keys):
    return flattened(
        compile_config((dict(env=dict(env_id="CartPole-v1"), policy=keys), dict(policy=dict(type=kind)))).policy
    )


@pytest.mark.parametrize(
    ("kind", "keys", "option", "value"),
    [
        ("a2c", dict(learn=dict(grad_norm=3)), "learn.grad_clip_value", 3),
        ("impala", dict(learn=dict(grad_clip_type="clip_norm", clip_value=5)), "learn.grad_clip_value", 5),
        ("impala", dict(learn=dict(grad_clip_type="clip_norm")), "learn.grad_clip_value", 0.5),
        ("ppo", dict(learn=dict(grad_clip_type=None)), "learn.grad_clip_value", None),
        ("dqn", dict(n_sample=7, collect=dict(n_sample=9, unroll_len=1)), "collect.n_sample", 7),
        ("r2d2", dict(model=dict(lstm_type="pytorch")), "model.lstm_type", "lstm"),
        ("qmix", dict(model=dict(hidden_size_list=[8, 4])), "model.encoder_hidden_size_list", [8, 4]),
        ("sac", dict(model=dict(action_space="reparameterization"), learn=dict(log_space=True)), "learn.alpha", 0.2),
        ("ppo", dict(multi_agent=True), "model.actor_head_layer_num", 2),
        ("cql", dict(collect=dict(data_path="x", data_type="hdf5")), "learn.min_q_weight", 1),
        ("dqn", dict(model=dict(activation=nn.LeakyReLU(inplace=True))), "model.activation", "leakyrelu"),
        ("dqn", dict(model=dict(noise=True)), "noisy_net", True),
    ],
)
def test_a_key_of_di_engines_reaches_our_option(kind, keys, option, value):
    assert policy(kind, **keys)[option] == value


@pytest.mark.parametrize(
    ("kind", "keys", "words"),
    [
        ("ppo", dict(model=dict(sigma_type="conditioned")), "policy.model.sigma_type is 'conditioned'"),
        ("ppo", dict(learn=dict(grad_clip_type="clip_value")), "policy.learn.grad_clip_type"),
        ("dqn", dict(multi_gpu=True), "policy.multi_gpu is True.* set parallel.learners"),
        ("dqn", dict(noisy_net=True, model=dict(noise=False)), "need both"),
        ("dqn", dict(model=dict(activation=nn.LeakyReLU(0.3))), "own arguments cannot be set"),
    ],
)
def test_a_value_that_is_not_supported_is_refused_by_name(kind, keys, words):
    with pytest.raises(ConfigError, match=words):
        policy(kind, **keys)


def test_idle_keys_get_one_notice_in_a_di_engine_config_and_are_errors_elsewhere():
    keys = dict(load_path="x", learn=dict(discount_factor=0.5))
    with pytest.warns(UserWarning, match="policy.load_path, policy.learn.discount_factor") as notices:
        assert policy("dqn", **keys)["discount_factor"] == 0.97
    assert len(notices) == 1
    with pytest.raises(ConfigError, match=r"Did you mean policy\.discount_factor"):
        compile_config(dict(env=dict(env_id="CartPole-v1"), policy=dict(keys, type="dqn")))


def test_impala_learns_only_after_its_warm_up():
    keys = dict(random_collect_size=600, unroll_len=4, collect=dict(n_sample=8), learn=dict(batch_size=4))
    serial_pipeline(pair("impala", **keys), max_train_iter=1)
    assert result()["env_step"] == 600 + 4 * 8


@pytest.mark.filterwarnings("ignore:These keys")
def test_a_teams_config_in_di_engines_form_trains():
    section = dict(
        on_policy=False,
        multi_agent=True,
        random_collect_size=100,
        model=dict(agent_obs_shape=6, global_obs_shape=12, action_shape=3, twin_critic=True),
        learn=dict(update_per_collect=5, batch_size=32, target_entropy=-2),
        collect=dict(n_sample=100, env_num=10),
        eval=dict(env_num=2),
        other=dict(eps=dict(type="linear", start=1, end=0.05, decay=1000), replay_buffer=dict(replay_buffer_size=1000)),
    )
    main = dict(exp_name="run", env=dict(collector_env_num=10, evaluator_env_num=2), policy=section)
    create = dict(env=dict(type=Desk), env_manager=dict(type="base"), policy=dict(type="discrete_sac"))
    serial_pipeline((main, create), max_env_step=300)
    assert result()["train_iter"] == 10


@pytest.mark.parametrize(
    ("kind", "keys", "option", "value"),
    [
        ("impala", dict(learn=dict(clip_value=5)), "learn.grad_clip_value", None),
        ("qmix", dict(learn=dict(ignore_done=True)), "learn.ignore_done", False),
        ("qrdqn", dict(learn=dict(kappa=3)), "learn.kappa", 1),
        ("r2d2", dict(learn=dict(target_update_freq=7)), "learn.target_update_theta", 0.001),
        ("ppo", dict(batch_size=7), "learn.batch_size", 64),
    ],
)
def test_a_key_that_di_engine_does_not_read_has_no_effect_in_its_configs(kind, keys, option, value):
    with pytest.warns(UserWarning, match=f"policy.{next(iter(flattened(keys)))}"):
        assert policy(kind, **keys)[option] == value


def test_resume_training_starts_a_run_if_there_is_none_and_names_a_checkpoint_that_it_passes_over(capsys):
    serial_pipeline(pair("dqn", learn=dict(resume_training=True)), max_train_iter=3)
    hook = dict(load_ckpt_before_run="run/ckpt/ckpt_best.pth.tar")
    serial_pipeline(pair("dqn", learn=dict(resume_training=True, learner=dict(hook=hook))), max_train_iter=6)
    assert result()["train_iter"] == 6 and "ckpt_best.pth.tar is not loaded" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:These keys")
@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("ppo", dict(transition_with_policy_data=True, nstep_return=False, random_collect_size=0, cfg_type="PPO")),
        ("sac", dict(transition_with_policy_data=True, other=dict(replay_buffer=dict(enable_track_used_data=False)))),
        ("c51", dict(learn=dict(target_theta=0.005), other=dict(replay_buffer=dict(priority_power_factor=0.6)))),
    ],
)
def test_spelling_out_their_defaults_changes_nothing(kind, keys):
    assert policy(kind, **keys) == policy(kind)
