import pytest

from ding_lite import serial_pipeline
from ding_lite.config import ConfigError, compile_config
from ding_lite.config.nesting import flattened
from tests.compat.theirs import pair
from tests.running import result
from tests.teams.games import Desk


def policy(kind, **keys):
    return flattened(
        compile_config((dict(env=dict(env_id="CartPole-v1"), policy=keys), dict(policy=dict(type=kind)))).policy
    )


@pytest.mark.parametrize(
    ("kind", "keys", "ours", "value"),
    [
        ("a2c", dict(learn=dict(grad_norm=3)), "learn.grad_clip_value", 3),
        ("impala", dict(learn=dict(grad_clip_type="clip_norm", clip_value=5)), "learn.grad_clip_value", 5),
        ("impala", dict(learn=dict(grad_clip_type="clip_norm")), "learn.grad_clip_value", 0.5),
        ("ppo", dict(learn=dict(grad_clip_type=None, grad_clip_value=5)), "learn.grad_clip_value", None),
        ("dqn", dict(n_sample=7, collect=dict(n_sample=9, unroll_len=1)), "collect.n_sample", 7),
        ("r2d2", dict(model=dict(lstm_type="pytorch")), "model.lstm_type", "lstm"),
        ("qmix", dict(model=dict(hidden_size_list=[8, 4])), "model.encoder_hidden_size_list", [8, 4]),
        ("sac", dict(model=dict(action_space="reparameterization"), learn=dict(log_space=True)), "learn.alpha", 0.2),
        ("ppo", dict(multi_agent=True), "model.actor_head_layer_num", 2),
        ("cql", dict(collect=dict(data_path="x", data_type="hdf5")), "learn.min_q_weight", 1),
    ],
)
def test_a_key_of_di_engines_reaches_our_option(kind, keys, ours, value):
    assert policy(kind, **keys)[ours] == value


@pytest.mark.parametrize(
    ("kind", "keys", "words"),
    [
        ("ppo", dict(model=dict(sigma_type="conditioned")), "policy.model.sigma_type is 'conditioned'"),
        ("ppo", dict(learn=dict(grad_clip_type="clip_value")), "policy.learn.grad_clip_type"),
        ("dqn", dict(multi_gpu=True), "policy.multi_gpu is True"),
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
    own = dict(
        on_policy=False,
        multi_agent=True,
        random_collect_size=100,
        model=dict(agent_obs_shape=6, global_obs_shape=12, action_shape=3, twin_critic=True),
        learn=dict(update_per_collect=5, batch_size=32, target_entropy=-2),
        collect=dict(n_sample=100, env_num=10),
        eval=dict(env_num=2),
        other=dict(eps=dict(type="linear", start=1, end=0.05, decay=1000), replay_buffer=dict(replay_buffer_size=1000)),
    )
    main = dict(exp_name="run", env=dict(collector_env_num=10, evaluator_env_num=2), policy=own)
    create = dict(env=dict(type=Desk), env_manager=dict(type="base"), policy=dict(type="discrete_sac"))
    serial_pipeline((main, create), max_env_step=300)
    assert result()["train_iter"] == 10
