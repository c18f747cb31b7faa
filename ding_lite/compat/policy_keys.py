"""DI-engine 0.5.3's keys under `policy` that are not options here: translated, noted as idle, or refused by name."""

from typing import Any

from ding_lite.compat.imports import DEMONSTRATIONS, import_all
from ding_lite.compat.tables import ABSENT, Keys, pop, put
from ding_lite.utils.errors import ConfigError, brief

_Q = "dqn c51 qrdqn iqn rainbow"
_SOFT, _DELAYED = "sac discrete_sac cql", "ddpg td3 td3_bc"
_OFFLINE = "bc cql td3_bc iql"

_RENAMED = [
    ("n_sample", "collect.n_sample", f"{_Q} r2d2 a2c ppo impala qmix sac discrete_sac ddpg td3"),
    ("n_episode", "collect.n_episode", "pg"),
    ("batch_size", "learn.batch_size", f"{_Q} r2d2 impala qmix sac discrete_sac ddpg td3"),
    ("unroll_len", "collect.unroll_len", "qmix"),
    ("learn.grad_norm", "learn.grad_clip_value", "pg a2c"),
    ("learn.clip_value", "learn.grad_clip_value", "impala qmix"),
    ("model.hidden_size_list", "model.encoder_hidden_size_list", "qmix"),
]
_AS_IT_IS_HERE: list[tuple[str, list[Any], str]] = [
    ("multi_gpu", [False], ""),
    ("learn.multi_gpu", [False], ""),
    ("bp_update_sync", [True], ""),
    ("transition_with_policy_data", [False], f"{_Q} r2d2 {_DELAYED}"),
    ("transition_with_policy_data", [True, False], f"ppo {_SOFT}"),  # True is their default; see docs/migrating.md
    ("transition_with_policy_data", [True], "impala"),
    ("random_collect_size", [0], "pg a2c ppo"),
    ("expert_random_collect_size", [0], ""),
    ("nstep_return", [False], "ppo"),
    ("on_policy", [True], "pg a2c ppo"),
    ("on_policy", [False], f"{_Q} r2d2 impala qmix {_SOFT} {_DELAYED} bc iql"),
    ("priority", [False], f"pg a2c ppo impala {_OFFLINE}"),
    ("priority_IS_weight", [False], f"pg a2c ppo impala {_OFFLINE}"),
    ("traj_len_inf", [False], ""),
    ("collect.unroll_len", [1], f"{_Q} pg {_SOFT} {_DELAYED} bc iql"),
    ("collect.collector_logit", [False], _SOFT),
    ("collect.data_type", ["naive", "hdf5"], ""),  # a file's kind is told by its content
    ("collect.collector.type", ["episode"], "pg"),
    ("collect.collector.type", ["sample"], ""),
    ("collect.collector.get_train_sample", [True], "pg"),
    ("collect.collector.reward_shaping", [False], "pg"),
    ("eval.evaluator.type", ["interaction", "trading_interaction"], ""),
    ("eval.evaluator.figure_path", [None], ""),
    ("learn.learner.type", ["base"], ""),
    ("learn.optimizer", ["Adam", "AdamW"], "bc"),
    ("learn.lr_decay", [False], "bc"),
    ("learn.ce_label_smooth", [False], "bc"),
    ("learn.tanh_mask", [False], "bc"),
    ("deterministic_eval", [True], "pg"),
    ("action_space", ["continuous"], _DELAYED),
    ("reward_batch_norm", [False], _DELAYED),
    ("model.action_space", ["regression"], f"{_DELAYED} bc"),
    ("model.action_space", ["reparameterization"], _SOFT),
    ("model.init_bias", [None], "dqn"),
    ("model.sigma_type", ["independent"], "pg a2c ppo impala"),
    ("model.encoder", [None], "a2c ppo impala"),
    ("model.impala_cnn_encoder", [False], "a2c ppo impala"),
    ("model.share_encoder", [False], f"{_SOFT} {_DELAYED}"),
    ("learn.log_space", [True], _SOFT),
    ("learn.init_w", [3e-3], _SOFT),
    ("learn.optim", ["adam"], "impala"),
    ("learn.kl_beta", [0], "ppo"),
    ("learn.pretrained_model_path", [None], "ppo"),
    ("learn.with_lagrange", [False], "cql"),
    ("learn.with_q_entropy", [False], "cql"),
    ("eval.evaluator.render.render_freq", [-1], ""),
    ("other.replay_buffer.max_staleness", [float("inf")], ""),
    ("other.replay_buffer.priority", [False], ""),
    ("other.replay_buffer.priority_IS_weight", [False], ""),
    ("other.replay_buffer.thruput_controller.push_sample_rate_limit.max", [float("inf")], ""),
    ("other.replay_buffer.thruput_controller.push_sample_rate_limit.min", [0], ""),
    ("other.replay_buffer.thruput_controller.sample_min_limit_ratio", [1], ""),
    ("model.fixed_sigma_value", [0.3], "a2c ppo impala"),
]
_IDLE = [
    ("load_path command collect.env_num eval.env_num collect.collector_env_num learn.learner.load_path", ""),
    ("learn.learner.hook.log_show_after_iter learn.learner.log_policy learn.learner.train_iterations", ""),
    ("collect.collector.collect_print_freq collect.collector.deepcopy_obs collect.collector.transform_obs", ""),
    ("learn.learner.dataloader eval.evaluator.render.mode other.replay_buffer.deepcopy", ""),
    ("learn.learner.hook.save_ckpt_after_run eval.evaluator.n_episode eval.evaluator.stop_value", ""),
    ("cfg_type learn.learner.cfg_type collect.collector.cfg_type eval.evaluator.cfg_type", ""),
    ("other.replay_buffer.cfg_type other.replay_buffer.monitor other.replay_buffer.enable_track_used_data", ""),
    ("other.replay_buffer.periodic_thruput_seconds other.replay_buffer.train_iter_per_log", ""),
    ("other.replay_buffer.thruput_controller.window_seconds", ""),
    # The deque buffer reads these only with its own `priority`, which is refused.
    ("other.replay_buffer.priority_power_factor other.replay_buffer.IS_weight_power_factor", ""),
    ("other.replay_buffer.IS_weight_anneal_train_iter other.replay_buffer.priority_max_limit", ""),
    # Only `collect_demo_data`, or the script that calls it, reads these.
    ("collect.save_path collect.collect_count collect.model_path collect.state_dict_path", ""),
    ("collect.expert_data_path other.eps.collect", ""),
    ("continuous action_shape learn.show_accuracy learn.momentum collect.noise collect.noise_range", "bc"),
    ("learn.warmup_epoch learn.warmup_lr learn.decay_epoch learn.decay_rate", "bc"),
    ("learn.target_theta", _Q),
    ("kappa", "iqn qrdqn"),
    ("learn.iqn", "rainbow"),
    ("collect.traj_len_inf collect.unroll_len", "r2d2"),
    ("learn.update_per_collect other", "a2c ppo"),
    ("learn.epoch_per_collect", "a2c"),
    ("learn.kl_type continuous", "ppo"),
    ("collect.gae_lambda other.replay_buffer.sliced", "impala"),
    ("learn.reparameterization learn.value_network", _SOFT),
    ("other.eps learn.learning_rate_q learn.learning_rate_policy", "ddpg td3"),
    ("agent_num", "qmix"),
    ("batch_size", f"pg a2c ppo {_OFFLINE}"),
    ("learn.update_per_collect collect.n_sample", _OFFLINE),
    ("other random_collect_size collect.noise_sigma learn.lagrange_thresh", _OFFLINE),
    # γ has one home in each family, and its copies elsewhere are unread.
    ("learn.discount_factor collect.discount_factor", f"{_Q} r2d2"),
    ("discount_factor learn.discount_factor", "pg a2c ppo"),
    ("discount_factor collect.discount_factor", f"impala qmix {_SOFT} {_DELAYED}"),
]
_OURS_ONLY = [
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
_MODELS = dict(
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
) | dict.fromkeys(["sac", "cql", *_DELAYED.split()], "continuous_qac continuous_maqac")


def translate_policy(section: dict[str, Any], kind: str, tolerant: bool) -> list[str]:
    """Put the section in our keys, and return the idle ones that were taken out of it."""
    idle = _translate_clipping(section, tolerant) if kind in ("ppo", "impala") else []
    noisy = pop(section, "model.noise") if kind == "dqn" else ABSENT
    if noisy is not ABSENT and section.setdefault("noisy_net", noisy) != noisy:
        raise ConfigError("policy.noisy_net and policy.model.noise differ. Noisy layers need both to be True.")
    if isinstance(model := section.get("model"), dict) and isinstance(model.get("action_shape"), dict):
        sizes = model["action_shape"]
        model["action_shape"] = [sizes.get("action_type_shape"), sizes.get("action_args_shape")]
    if (uses := pop(section, "other.replay_buffer.max_use")) is not ABSENT:
        put(section, "other.replay_buffer.max_use", None if uses == float("inf") else uses)
    for path in "model.dropout", "learn.weight_decay":
        if (amount := pop(section, path)) not in (ABSENT, None):
            put(section, path, amount)
    if section.get("multi_agent") is False and kind != "qmix":
        del section["multi_agent"]
    for part in ("model", "collect.collector", "eval.evaluator", "learn.learner", "other.replay_buffer"):
        if (names := pop(section, f"{part}.import_names")) is not ABSENT:
            import_all(names, f"policy.{part}.import_names")
    if (name := pop(section, "model.type")) is not ABSENT and name not in _MODELS.get(kind, "").split():
        raise ConfigError(
            f"policy.model.type is {brief(name)}, which is neither {kind}'s own network nor in MODEL_REGISTRY."
        )
    idle += Keys(_RENAMED, _AS_IT_IS_HERE, _IDLE, _OURS_ONLY, _ADVICE).apply(section, "policy", kind, tolerant)
    if isinstance(model := section.get("model"), dict) and model.get("lstm_type") in ("normal", "pytorch"):
        model["lstm_type"] = "lstm"
    return idle


def _translate_clipping(section: dict[str, Any], tolerant: bool) -> list[str]:
    """Without a type of clipping its size is idle, and there `impala` has none by default."""
    how = pop(section, "learn.grad_clip_type")
    if how is ABSENT and tolerant and pop(section, "learn.clip_value") is not ABSENT:
        return ["policy.learn.clip_value"]
    if how is None:
        sizes = [key for key in ("clip_value", "grad_clip_value") if pop(section, f"learn.{key}") not in (ABSENT, None)]
        put(section, "learn.grad_clip_value", None)
        return [f"policy.learn.{key}" for key in sizes]
    if how == "clip_norm":
        if "grad_clip_value" not in section.setdefault("learn", {}):
            section["learn"]["grad_clip_value"] = 0.5
    elif how is not ABSENT:
        raise ConfigError(f"policy.learn.grad_clip_type is {brief(how)}, but only 'clip_norm' and None are supported.")
    return []
