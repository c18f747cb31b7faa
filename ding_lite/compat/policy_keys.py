"""DI-engine 0.5.3's keys under `policy` that are not options here: renamed, ignored, or refused by name."""

from typing import Any

from ding_lite.compat.imports import DEMONSTRATIONS, import_all
from ding_lite.compat.tables import ABSENT, EVERY_KIND, KeyTable, pop_path, set_path
from ding_lite.utils.errors import ConfigError, brief

_DQN_KINDS = "dqn c51 qrdqn iqn rainbow"
_SAC_KINDS = "sac discrete_sac cql"
_DDPG_KINDS = "ddpg td3 td3_bc"
_OFFLINE_KINDS = "bc cql td3_bc iql"

# `KeyTable` says what the rows of the next five lists hold.
_RENAMED = [
    ("n_sample", "collect.n_sample", f"{_DQN_KINDS} r2d2 a2c ppo impala qmix sac discrete_sac ddpg td3"),
    ("n_episode", "collect.n_episode", "pg"),
    ("batch_size", "learn.batch_size", f"{_DQN_KINDS} r2d2 impala qmix sac discrete_sac ddpg td3"),
    ("unroll_len", "collect.unroll_len", "qmix"),
    ("learn.grad_norm", "learn.grad_clip_value", "pg a2c"),
    ("learn.clip_value", "learn.grad_clip_value", "impala qmix"),
    ("model.hidden_size_list", "model.encoder_hidden_size_list", "qmix"),
]
_FIXED: list[tuple[str, list[object], str]] = [
    ("multi_gpu", [False], EVERY_KIND),
    ("learn.multi_gpu", [False], EVERY_KIND),
    ("bp_update_sync", [True], EVERY_KIND),
    ("transition_with_policy_data", [False], f"{_DQN_KINDS} r2d2 {_DDPG_KINDS}"),
    ("transition_with_policy_data", [True, False], f"ppo {_SAC_KINDS}"),  # DI-engine's default is True
    ("transition_with_policy_data", [True], "impala"),
    ("random_collect_size", [0], "pg a2c ppo"),
    ("expert_random_collect_size", [0], EVERY_KIND),
    ("nstep_return", [False], "ppo"),
    ("on_policy", [True], "pg a2c ppo"),
    ("on_policy", [False], f"{_DQN_KINDS} r2d2 impala qmix {_SAC_KINDS} {_DDPG_KINDS} bc iql"),
    ("priority", [False], f"pg a2c ppo impala {_OFFLINE_KINDS}"),
    ("priority_IS_weight", [False], f"pg a2c ppo impala {_OFFLINE_KINDS}"),
    ("traj_len_inf", [False], EVERY_KIND),
    ("collect.unroll_len", [1], f"{_DQN_KINDS} pg {_SAC_KINDS} {_DDPG_KINDS} bc iql"),
    ("collect.collector_logit", [False], _SAC_KINDS),
    ("collect.data_type", ["naive", "hdf5"], EVERY_KIND),  # a file's kind is told by its content
    ("collect.collector.type", ["episode"], "pg"),
    ("collect.collector.type", ["sample"], EVERY_KIND),
    ("collect.collector.get_train_sample", [True], "pg"),
    ("collect.collector.reward_shaping", [False], "pg"),
    ("eval.evaluator.type", ["interaction", "trading_interaction"], EVERY_KIND),
    ("eval.evaluator.figure_path", [None], EVERY_KIND),
    ("learn.learner.type", ["base"], EVERY_KIND),
    ("learn.optimizer", ["Adam", "AdamW"], "bc"),
    ("learn.lr_decay", [False], "bc"),
    ("learn.ce_label_smooth", [False], "bc"),
    ("learn.tanh_mask", [False], "bc"),
    ("deterministic_eval", [True], "pg"),
    ("action_space", ["continuous"], _DDPG_KINDS),
    ("reward_batch_norm", [False], _DDPG_KINDS),
    ("model.action_space", ["regression"], f"{_DDPG_KINDS} bc"),
    ("model.action_space", ["reparameterization"], _SAC_KINDS),
    ("model.init_bias", [None], "dqn"),
    ("model.sigma_type", ["independent"], "pg a2c ppo impala"),
    ("model.encoder", [None], "a2c ppo impala"),
    ("model.impala_cnn_encoder", [False], "a2c ppo impala"),
    ("model.share_encoder", [False], f"{_SAC_KINDS} {_DDPG_KINDS}"),
    ("learn.log_space", [True], _SAC_KINDS),
    ("learn.init_w", [3e-3], _SAC_KINDS),
    ("learn.optim", ["adam"], "impala"),
    ("learn.kl_beta", [0], "ppo"),
    ("learn.pretrained_model_path", [None], "ppo"),
    ("learn.with_lagrange", [False], "cql"),
    ("learn.with_q_entropy", [False], "cql"),
    ("eval.evaluator.render.render_freq", [-1], EVERY_KIND),
    ("other.replay_buffer.max_staleness", [float("inf")], EVERY_KIND),
    ("other.replay_buffer.priority", [False], EVERY_KIND),
    ("other.replay_buffer.priority_IS_weight", [False], EVERY_KIND),
    ("other.replay_buffer.thruput_controller.push_sample_rate_limit.max", [float("inf")], EVERY_KIND),
    ("other.replay_buffer.thruput_controller.push_sample_rate_limit.min", [0], EVERY_KIND),
    ("other.replay_buffer.thruput_controller.sample_min_limit_ratio", [1], EVERY_KIND),
    ("model.fixed_sigma_value", [0.3], "a2c ppo impala"),
]
_IGNORED = [
    ("load_path command collect.env_num eval.env_num collect.collector_env_num learn.learner.load_path", EVERY_KIND),
    ("learn.learner.hook.log_show_after_iter learn.learner.log_policy learn.learner.train_iterations", EVERY_KIND),
    ("collect.collector.collect_print_freq collect.collector.deepcopy_obs collect.collector.transform_obs", EVERY_KIND),
    ("learn.learner.dataloader eval.evaluator.render.mode other.replay_buffer.deepcopy", EVERY_KIND),
    ("learn.learner.hook.save_ckpt_after_run eval.evaluator.n_episode eval.evaluator.stop_value", EVERY_KIND),
    ("cfg_type learn.learner.cfg_type collect.collector.cfg_type eval.evaluator.cfg_type", EVERY_KIND),
    ("other.replay_buffer.cfg_type other.replay_buffer.monitor other.replay_buffer.enable_track_used_data", EVERY_KIND),
    ("other.replay_buffer.periodic_thruput_seconds other.replay_buffer.train_iter_per_log", EVERY_KIND),
    ("other.replay_buffer.thruput_controller.window_seconds", EVERY_KIND),
    # DI-engine's deque buffer reads these only with `other.replay_buffer.priority`, which `_FIXED` refuses.
    ("other.replay_buffer.priority_power_factor other.replay_buffer.IS_weight_power_factor", EVERY_KIND),
    ("other.replay_buffer.IS_weight_anneal_train_iter other.replay_buffer.priority_max_limit", EVERY_KIND),
    # Only `collect_demo_data`, or the script that calls it, reads these.
    ("collect.save_path collect.collect_count collect.model_path collect.state_dict_path", EVERY_KIND),
    ("collect.expert_data_path other.eps.collect", EVERY_KIND),
    ("continuous action_shape learn.show_accuracy learn.momentum collect.noise collect.noise_range", "bc"),
    ("learn.warmup_epoch learn.warmup_lr learn.decay_epoch learn.decay_rate", "bc"),
    ("learn.target_theta", _DQN_KINDS),
    ("kappa", "iqn qrdqn"),
    ("learn.iqn", "rainbow"),
    ("collect.traj_len_inf collect.unroll_len", "r2d2"),
    ("learn.update_per_collect other", "a2c ppo"),
    ("learn.epoch_per_collect", "a2c"),
    ("learn.kl_type continuous", "ppo"),
    ("collect.gae_lambda other.replay_buffer.sliced", "impala"),
    ("learn.reparameterization learn.value_network", _SAC_KINDS),
    ("other.eps learn.learning_rate_q learn.learning_rate_policy", "ddpg td3"),
    ("agent_num", "qmix"),
    ("batch_size", f"pg a2c ppo {_OFFLINE_KINDS}"),
    ("learn.update_per_collect collect.n_sample", _OFFLINE_KINDS),
    ("other random_collect_size collect.noise_sigma learn.lagrange_thresh", _OFFLINE_KINDS),
    # Each algorithm of DI-engine reads the discount factor from one key, and ignores these copies.
    ("learn.discount_factor collect.discount_factor", f"{_DQN_KINDS} r2d2"),
    ("discount_factor learn.discount_factor", "pg a2c ppo"),
    ("discount_factor collect.discount_factor", f"impala qmix {_SAC_KINDS} {_DDPG_KINDS}"),
]
_IGNORED_BY_DI_ENGINE = [
    ("learn.ignore_done", False, "impala qmix"),
    ("learn.kappa", 1.0, "qrdqn"),
    ("learn.target_update_freq", 100, "r2d2"),
]
_ADVICE = [
    ("expert_random_collect_size", f"DI-engine's SQIL is not here. Call serial_pipeline {DEMONSTRATIONS}."),
    ("model.encoder", "Pass your module to the pipeline as encoder=."),
    ("multi_gpu learn.multi_gpu", "For several learners, set parallel.learners and use the parallel pipeline."),
    ("eval.evaluator.render.render_freq", "For a video, evaluate a checkpoint with replay_path."),
]
_KEYS = KeyTable(
    renamed=_RENAMED, fixed=_FIXED, ignored=_IGNORED, ignored_by_di_engine=_IGNORED_BY_DI_ENGINE, advice=_ADVICE
)

# For each algorithm, the values of `policy.model.type` by which DI-engine names that algorithm's usual network.
_BUILT_IN_MODEL_TYPES = dict(
    dqn="dqn",
    c51="c51dqn",
    qrdqn="qrdqn",
    iqn="iqn",
    rainbow="rainbowdqn",
    r2d2="drqn",
    pg="pg",
    a2c="vac",
    impala="vac",
    ppo="vac mavac",
    qmix="qmix",
    bc="discrete_bc continuous_bc",
    discrete_sac="discrete_qac discrete_maqac",
) | dict.fromkeys(["sac", "cql", *_DDPG_KINDS.split()], "continuous_qac continuous_maqac")


def translate_policy(section: dict[str, Any], kind: str, is_di_engine_config: bool) -> list[str]:
    """Translate the `policy` section in place, and return the paths of the ignored keys that were removed."""
    ignored = []
    if kind in ("ppo", "impala"):
        ignored += _translate_clipping(section, is_di_engine_config)
    if kind == "dqn":
        _translate_noisy_net(section)
    _translate_values(section)
    if section.get("multi_agent") is False and kind != "qmix":
        del section["multi_agent"]
    for part in ("model", "collect.collector", "eval.evaluator", "learn.learner", "other.replay_buffer"):
        modules = pop_path(section, f"{part}.import_names")
        if modules is not ABSENT:
            import_all(modules, f"policy.{part}.import_names")
    model_type = pop_path(section, "model.type")
    if model_type is not ABSENT and model_type not in _BUILT_IN_MODEL_TYPES.get(kind, "").split():
        raise ConfigError(
            f"policy.model.type is {brief(model_type)}, which is neither {kind}'s own network nor in MODEL_REGISTRY."
        )
    return ignored + _KEYS.apply(section, "policy", kind, is_di_engine_config)


def _translate_noisy_net(section: dict[str, Any]) -> None:
    """Merge DI-engine's two switches for noisy layers, `noisy_net` and `model.noise`, into `noisy_net`."""
    noise = pop_path(section, "model.noise")
    if noise is ABSENT:
        return
    section.setdefault("noisy_net", noise)
    if section["noisy_net"] != noise:
        raise ConfigError("policy.noisy_net and policy.model.noise differ. Noisy layers need both to be True.")


def _translate_values(section: dict[str, Any]) -> None:
    """Rewrite the options that have the same key in both libraries, but whose values are written differently."""
    model = section.get("model")
    if isinstance(model, dict):
        sizes = model.get("action_shape")
        if isinstance(sizes, dict):  # a hybrid action
            model["action_shape"] = [sizes.get("action_type_shape"), sizes.get("action_args_shape")]
        if model.get("lstm_type") in ("normal", "pytorch"):
            model["lstm_type"] = "lstm"
    max_use = pop_path(section, "other.replay_buffer.max_use")
    if max_use is not ABSENT:
        set_path(section, "other.replay_buffer.max_use", None if max_use == float("inf") else max_use)
    for path in ("model.dropout", "learn.weight_decay"):
        amount = pop_path(section, path)
        if amount is not ABSENT and amount is not None:  # DI-engine's None means the default
            set_path(section, path, amount)


def _translate_clipping(section: dict[str, Any], is_di_engine_config: bool) -> list[str]:
    """Translate `learn.grad_clip_type`, and return the paths of the clipping thresholds that it leaves unused.

    DI-engine clips gradients only if a type is set, and its `impala` sets no type by default.
    """
    clip_type = pop_path(section, "learn.grad_clip_type")
    ignored = []
    if clip_type is ABSENT:
        if is_di_engine_config and pop_path(section, "learn.clip_value") is not ABSENT:
            ignored.append("policy.learn.clip_value")
    elif clip_type is None:
        for path in ("learn.clip_value", "learn.grad_clip_value"):
            if pop_path(section, path) not in (ABSENT, None):
                ignored.append(f"policy.{path}")
        set_path(section, "learn.grad_clip_value", None)
    elif clip_type == "clip_norm":
        section.setdefault("learn", {}).setdefault("grad_clip_value", 0.5)
    else:
        raise ConfigError(
            f"policy.learn.grad_clip_type is {brief(clip_type)}, but only 'clip_norm' and None are supported."
        )
    return ignored
