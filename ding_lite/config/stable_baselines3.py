"""Stable-Baselines3's option names, and what to suggest when one of them turns up in a config."""

from collections.abc import Collection
from typing import NamedTuple


class _Counterpart(NamedTuple):
    """The ding_lite options that replace one Stable-Baselines3 option, in each algorithm that has all of `paths`."""

    paths: str  # dotted, from the config's top level, and separated by spaces
    difference: str = ""  # in unit or form
    only_with: str = ""  # a further option that the algorithm must have


# An algorithm gets the first counterpart that fits it.
_COUNTERPARTS: dict[str, list[_Counterpart]] = {
    "learning_rate": [
        _Counterpart("policy.learn.learning_rate"),
        _Counterpart("policy.learn.learning_rate_policy policy.learn.learning_rate_q", "Each network has a rate."),
        _Counterpart("policy.learn.learning_rate_actor policy.learn.learning_rate_critic", "Each network has a rate."),
    ],
    "batch_size": [_Counterpart("policy.learn.batch_size")],
    "gamma": [
        _Counterpart("policy.discount_factor"),
        _Counterpart("policy.collect.discount_factor"),
        _Counterpart("policy.learn.discount_factor"),
    ],
    "gae_lambda": [
        _Counterpart("policy.collect.gae_lambda"),
        _Counterpart("policy.learn.gae_lambda"),
        _Counterpart("policy.learn.lambda_"),
    ],
    "n_steps": [
        _Counterpart("policy.nstep", "In an off-policy algorithm, both count the rewards in an n-step return."),
        _Counterpart(
            "policy.collect.n_sample", "n_steps is for each env and n_sample for all, so give n_steps times n_envs."
        ),
    ],
    "train_freq": [
        _Counterpart(
            "policy.collect.n_sample",
            "train_freq is for each env and n_sample for all, so give train_freq times n_envs.",
        )
    ],
    "n_epochs": [_Counterpart("policy.learn.epoch_per_collect"), _Counterpart("policy.learn.train_epoch")],
    "gradient_steps": [_Counterpart("policy.learn.update_per_collect", "In place of -1, give the value of n_sample.")],
    "clip_range": [_Counterpart("policy.learn.clip_ratio")],
    "clip_range_vf": [_Counterpart("policy.learn.value_clip", "In ppo it is a switch, and the range is clip_ratio.")],
    "target_kl": [_Counterpart("policy.learn.target_kl")],
    "normalize_advantage": [_Counterpart("policy.learn.adv_norm")],
    "ent_coef": [
        _Counterpart("policy.learn.entropy_weight"),
        _Counterpart(
            "policy.learn.alpha policy.learn.auto_alpha",
            'auto_alpha=True is "auto"; a fixed alpha needs auto_alpha=False.',
        ),
    ],
    "target_entropy": [_Counterpart("policy.learn.target_entropy")],
    "vf_coef": [_Counterpart("policy.learn.value_weight")],
    "max_grad_norm": [_Counterpart("policy.learn.grad_clip_value")],
    "buffer_size": [_Counterpart("policy.other.replay_buffer.replay_buffer_size")],
    "learning_starts": [_Counterpart("policy.random_collect_size")],
    "replay_buffer_class": [_Counterpart("policy.other.replay_buffer.her", "her=dict() stands for HerReplayBuffer.")],
    "replay_buffer_kwargs": [_Counterpart("policy.other.replay_buffer")],
    "n_sampled_goal": [_Counterpart("policy.other.replay_buffer.her.ratio", "It is a share: n / (n + 1).")],
    "tau": [
        _Counterpart("policy.learn.target_theta"),
        _Counterpart("policy.learn.target_update_theta", "It applies at every gradient step. For tau=1, leave it out."),
    ],
    "target_update_interval": [
        _Counterpart("policy.learn.target_update_freq", "It counts gradient steps, not env steps."),
        _Counterpart("policy.learn.target_theta", "The targets move by this share at every update, with no interval."),
    ],
    "exploration_initial_eps": [_Counterpart("policy.other.eps.start")],
    "exploration_final_eps": [_Counterpart("policy.other.eps.end")],
    "exploration_fraction": [
        _Counterpart("policy.other.eps.decay", "It counts env steps, so give the fraction times max_env_step.")
    ],
    "action_noise": [_Counterpart("policy.collect.noise_sigma", "It is a number: the deviation of Gaussian noise.")],
    "policy_delay": [_Counterpart("policy.learn.actor_update_freq")],
    "target_policy_noise": [_Counterpart("policy.learn.noise_sigma")],
    "target_noise_clip": [_Counterpart("policy.learn.noise_range", "It is a dict of min and max.")],
    "policy_kwargs": [_Counterpart("policy.model", "The keys inside it have other names too.")],
    "net_arch": [
        _Counterpart(
            "policy.model.actor_head_hidden_size policy.model.critic_head_hidden_size",
            "Those are widths, and the depths are actor_head_layer_num and critic_head_layer_num.",
            only_with="policy.model.twin_critic",
        ),
        _Counterpart("policy.model.encoder_hidden_size_list"),
    ],
    "activation_fn": [_Counterpart("policy.model.activation")],
    "ortho_init": [_Counterpart("policy.learn.ppo_param_init")],
    "log_std_init": [_Counterpart("policy.model.init_log_sigma")],
    "share_features_extractor": [_Counterpart("policy.model.share_encoder")],
    "n_critics": [_Counterpart("policy.model.twin_critic", "True means two critics, and False one.")],
    "device": [_Counterpart("policy.device")],
    "seed": [_Counterpart("seed")],
    "total_timesteps": [_Counterpart("max_env_step")],
    "n_timesteps": [_Counterpart("max_env_step")],
    "verbose": [_Counterpart("log_level", 'For 0, 1 and 2, give "warning", "info" and "debug".')],
    "tensorboard_log": [_Counterpart("exp_name", "TensorBoard's logs are always written in that folder.")],
    "tb_log_name": [_Counterpart("exp_name", "TensorBoard's logs are always written in that folder.")],
    "n_envs": [_Counterpart("env.collector_env_num")],
    "vec_env_cls": [_Counterpart("env.manager.type", '"base" is DummyVecEnv, and "subprocess" is SubprocVecEnv.')],
    "wrapper_class": [_Counterpart("env.wrappers", "It is a list.")],
    "wrapper_kwargs": [_Counterpart("env.wrappers", "Give each wrapper as a dict of its type and its arguments.")],
    "eval_env": [_Counterpart("evaluation.env", "It holds the keys of env that differ in evaluation.")],
    "n_eval_episodes": [_Counterpart("env.n_evaluator_episode")],
    "eval_freq": [_Counterpart("policy.eval.evaluator.eval_freq", "It counts gradient steps, not env steps.")],
    "save_freq": [
        _Counterpart("policy.learn.learner.hook.save_ckpt_after_iter", "It counts gradient steps, not env steps.")
    ],
    "reward_threshold": [_Counterpart("env.stop_value")],
}

# The names whose job no option does, by what to do instead.
_WITHOUT_AN_OPTION = {
    "Give the env's arguments directly under env.": "env_kwargs",
    "Pass callbacks= to serial_pipeline.": "callback",
    "To continue a run, pass resume=True to serial_pipeline, or add --resume.": "reset_num_timesteps",
    "Pass your module to serial_pipeline as encoder=.": "features_extractor_class features_extractor_kwargs",
    "There is no gSDE, so leave it out.": "use_sde sde_sample_freq use_sde_at_warmup full_std use_expln clip_mean",
    "The optimiser is always Adam, and its options are under policy.learn.": (
        "optimizer_class optimizer_kwargs use_rms_prop rms_prop_eps"
    ),
    "Progress and metrics are always logged, so leave it out.": (
        "progress_bar log_interval stats_window_size monitor_dir monitor_kwargs"
    ),
    "Leave it out.": (
        "optimize_memory_usage rollout_buffer_class rollout_buffer_kwargs normalize_images squash_output vec_env_kwargs"
    ),
}


def advice_for(name: str, policy_options: Collection[str] | None) -> str | None:
    """What to write in place of Stable-Baselines3's option `name`. None if it is not one of that library's names.

    `policy_options` are the dotted paths of the options of the algorithm in use, or None if that is not known.
    """
    for remedy, names in _WITHOUT_AN_OPTION.items():
        if name in names.split():
            return f"Stable-Baselines3's {name} has no counterpart among the options. {remedy}"
    if name not in _COUNTERPARTS:
        return None
    if policy_options is None and len(_COUNTERPARTS[name]) > 1:
        choices = ", or ".join(_listed(counterpart) for counterpart in _COUNTERPARTS[name])
        return f"Depending on the algorithm, Stable-Baselines3's {name} is {choices}."
    for counterpart in _COUNTERPARTS[name]:
        paths = [*counterpart.paths.split(), counterpart.only_with]
        needed = [path for path in paths if path.startswith("policy.")]
        if policy_options is None or all(path in policy_options for path in needed):
            advice = f"Did you mean {_listed(counterpart)}? That is Stable-Baselines3's {name}."
            return f"{advice} {counterpart.difference}".rstrip()
    return f"Stable-Baselines3's {name} has no counterpart in this algorithm, so leave it out."


def _listed(counterpart: _Counterpart) -> str:
    return " and ".join(counterpart.paths.split())
