"""An option under Stable-Baselines3's name is refused with our name for it."""

import re

import pytest

from ding_lite.config import ConfigError, compile_config
from ding_lite.config.nesting import with_values
from ding_lite.config.schema import stable_baselines3_advice

# The arguments of Stable-Baselines3 2.9's constructors and of `learn`, but for `policy` and `env`.
COMMON = """learning_rate n_steps gamma tensorboard_log policy_kwargs verbose seed device stats_window_size
total_timesteps callback log_interval tb_log_name reset_num_timesteps progress_bar net_arch activation_fn n_envs"""
ON_POLICY = """gae_lambda normalize_advantage ent_coef vf_coef max_grad_norm use_sde sde_sample_freq
rollout_buffer_class rollout_buffer_kwargs log_std_init share_features_extractor"""
OFF_POLICY = """buffer_size learning_starts batch_size tau train_freq gradient_steps replay_buffer_class
replay_buffer_kwargs optimize_memory_usage"""
ARGUMENTS = {
    "ppo": f"{ON_POLICY} batch_size n_epochs clip_range clip_range_vf target_kl ortho_init",
    "a2c": f"{ON_POLICY} rms_prop_eps use_rms_prop",
    "dqn": f"""{OFF_POLICY} target_update_interval exploration_fraction exploration_initial_eps exploration_final_eps
        max_grad_norm""",
    "sac": f"{OFF_POLICY} ent_coef target_update_interval target_entropy use_sde use_sde_at_warmup n_critics",
    "td3": f"{OFF_POLICY} action_noise policy_delay target_policy_noise target_noise_clip n_critics",
    "ddpg": f"{OFF_POLICY} action_noise",
}


def refusal(algorithm, key):
    with pytest.raises(ConfigError) as caught:
        compile_config(with_values(dict(env=dict(env_id="Pendulum-v1"), policy=dict(type=algorithm)), {key: 1}))
    return str(caught.value)


@pytest.mark.parametrize("algorithm", ARGUMENTS)
def test_every_argument_gets_an_option_of_the_algorithm_or_a_remedy(algorithm):
    for name in f"{COMMON} {ARGUMENTS[algorithm]}".split():
        advice = stable_baselines3_advice(name, algorithm)
        assert re.match(r"Did you mean |.* has no counterpart among the options\. \w", advice), name


@pytest.mark.parametrize("section", ["", "policy.", "policy.learn.", "policy.collect.", "policy.model."])
@pytest.mark.parametrize(
    ("algorithm", "meanings"),
    [
        (
            "ppo",
            dict(
                n_steps="policy.collect.n_sample",
                n_epochs="policy.learn.epoch_per_collect",
                gamma="policy.collect.discount_factor",
                clip_range="policy.learn.clip_ratio",
                ent_coef="policy.learn.entropy_weight",
                vf_coef="policy.learn.value_weight",
                max_grad_norm="policy.learn.grad_clip_value",
                net_arch="policy.model.encoder_hidden_size_list",
                policy_kwargs="policy.model",
                total_timesteps="max_env_step",
                n_envs="env.collector_env_num",
                verbose="log_level",
            ),
        ),
        (
            "dqn",
            dict(
                n_steps="policy.nstep",
                gamma="policy.discount_factor",
                buffer_size="policy.other.replay_buffer.replay_buffer_size",
                learning_starts="policy.random_collect_size",
                train_freq="policy.collect.n_sample",
                gradient_steps="policy.learn.update_per_collect",
                tau="policy.learn.target_update_theta",
                target_update_interval="policy.learn.target_update_freq",
                exploration_fraction="policy.other.eps.decay",
                exploration_initial_eps="policy.other.eps.start",
                exploration_final_eps="policy.other.eps.end",
            ),
        ),
        (
            "sac",
            dict(
                gamma="policy.learn.discount_factor",
                tau="policy.learn.target_theta",
                ent_coef="policy.learn.alpha and policy.learn.auto_alpha",
                learning_rate="policy.learn.learning_rate_policy and policy.learn.learning_rate_q",
                net_arch="policy.model.actor_head_hidden_size and policy.model.critic_head_hidden_size",
            ),
        ),
        (
            "td3",
            dict(
                learning_rate="policy.learn.learning_rate_actor and policy.learn.learning_rate_critic",
                policy_delay="policy.learn.actor_update_freq",
                action_noise="policy.collect.noise_sigma",
                target_policy_noise="policy.learn.noise_sigma",
            ),
        ),
    ],
)
def test_the_suggestion_is_the_algorithms_own_option_in_any_section(algorithm, meanings, section):
    for name, option in meanings.items():
        assert f"Did you mean {option}?" in refusal(algorithm, section + name), name


@pytest.mark.parametrize(
    ("algorithm", "key", "words"),
    [
        ("ppo", "policy.n_steps", "n_steps is for each env"),
        ("dqn", "policy.train_freq", "train_freq is for each env"),
        ("dqn", "policy.target_update_interval", "gradient steps, not env steps"),
        ("dqn", "policy.exploration_fraction", "It counts env steps"),
        ("ppo", "gae_lambda", "Did you mean policy.collect.gae_lambda?"),
        ("ppo", "policy.learn.gae_lambda", "Did you mean policy.collect.gae_lambda?"),
        ("dqn", "policy.clip_range", "no counterpart in this algorithm"),
        ("td3", "policy.ent_coef", "no counterpart in this algorithm"),
        ("sac", "policy.use_sde", "There is no gSDE"),
        ("iql", "policy.tau", "Did you mean policy.learn.tau?"),
    ],
)
def test_another_unit_or_a_missing_counterpart_is_said(algorithm, key, words):
    assert words in refusal(algorithm, key)


def test_without_an_algorithm_every_counterpart_is_named():
    advice = stable_baselines3_advice("gamma", None)
    assert "policy.collect.discount_factor" in advice and "policy.learn.discount_factor" in advice
    assert stable_baselines3_advice("window", "ppo") is None
