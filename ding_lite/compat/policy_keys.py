"""DI-engine 0.5.3's keys under `policy` that are not options here: translated, noted as idle, or refused by name."""

from collections.abc import Iterator, Mapping
from typing import Any

from ding_lite.config.nesting import copied
from ding_lite.utils.errors import ConfigError, brief

_ABSENT: Any = object()
_Q = "dqn c51 qrdqn iqn rainbow"
_SOFT, _DELAYED = "sac discrete_sac cql", "ddpg td3 td3_bc"
_OFFLINE = "bc cql td3_bc iql"

# In each table, a key's algorithms come last, and "" stands for all of them.
_RENAMED = [
    ("n_sample", "collect.n_sample", f"{_Q} r2d2 a2c ppo impala qmix sac discrete_sac ddpg td3"),
    ("n_episode", "collect.n_episode", "pg"),
    ("batch_size", "learn.batch_size", ""),
    ("unroll_len", "collect.unroll_len", "qmix"),
    ("learn.grad_norm", "learn.grad_clip_value", "pg a2c"),
    ("learn.clip_value", "learn.grad_clip_value", "impala qmix"),
    ("model.hidden_size_list", "model.encoder_hidden_size_list", "qmix"),
    ("model.noise", "noisy_net", "dqn"),
]
_AS_IT_IS_HERE: list[tuple[str, list[Any], str]] = [  # the values that ask for what happens anyway
    ("multi_gpu", [False], ""),
    ("learn.multi_gpu", [False], ""),
    ("bp_update_sync", [True], ""),
    ("transition_with_policy_data", [False], f"{_Q} r2d2 {_SOFT} {_DELAYED}"),
    ("on_policy", [True], "pg a2c ppo"),
    ("on_policy", [False], f"{_Q} r2d2 impala qmix {_SOFT} {_DELAYED} bc iql"),
    ("priority", [False], f"pg a2c ppo impala {_OFFLINE}"),
    ("priority_IS_weight", [False], f"pg a2c ppo impala {_OFFLINE}"),
    ("traj_len_inf", [False], ""),
    ("collect.unroll_len", [1], f"{_Q} pg {_SOFT} {_DELAYED} bc iql"),
    ("collect.collector_logit", [False], _SOFT),
    ("collect.data_type", ["hdf5"], _OFFLINE),
    ("deterministic_eval", [True], "pg"),
    ("action_space", ["continuous"], _DELAYED),
    ("reward_batch_norm", [False], _DELAYED),
    ("model.action_space", ["regression"], f"{_DELAYED} bc"),
    ("model.action_space", ["reparameterization"], _SOFT),
    ("model.norm_type", [None], ""),
    ("model.dropout", [None], "dqn"),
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
    ("learn.learner.hook.save_ckpt_after_run", [True], ""),
    ("eval.evaluator.render.render_freq", [-1], ""),
    ("other.replay_buffer.max_staleness", [float("inf")], ""),
]
_IDLE = [  # unread in DI-engine too, or only about what it prints and how it keeps its data
    ("load_path command collect.env_num eval.env_num collect.collector_env_num learn.learner.load_path", ""),
    ("learn.learner.hook.log_show_after_iter learn.learner.log_policy learn.learner.train_iterations", ""),
    ("collect.collector.collect_print_freq collect.collector.deepcopy_obs collect.collector.transform_obs", ""),
    ("learn.learner.dataloader eval.evaluator.render.mode other.replay_buffer.deepcopy", ""),
    ("learn.target_theta", "dqn"),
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
    ("other random_collect_size collect.noise_sigma learn.lagrange_thresh", _OFFLINE),
    # γ has one home in each family, and its copies elsewhere are unread.
    ("learn.discount_factor collect.discount_factor", f"{_Q} r2d2"),
    ("discount_factor learn.discount_factor", "pg a2c ppo"),
    ("discount_factor collect.discount_factor", f"impala qmix {_SOFT} {_DELAYED}"),
]


def translated(section: Mapping[str, Any], tolerant: bool) -> tuple[dict[str, Any], list[str]]:
    """The section in our keys, and the idle keys that were taken out of it.

    Unless `tolerant`, idle keys stay, to be refused: outside a DI-engine config they are more likely a mistake.
    """
    own, kind = copied(section), section["type"]
    if kind in ("ppo", "impala"):
        _translate_clipping(own)
    if own.get("multi_agent") is False and kind != "qmix":
        del own["multi_agent"]
    for theirs, ours in _rows(_RENAMED, kind):
        if (value := _pop(own, theirs)) is not _ABSENT:
            _put(own, ours, value)
    for path, values in _rows(_AS_IT_IS_HERE, kind):
        if (value := _pop(own, path)) is not _ABSENT and value not in values:
            raise ConfigError(f"policy.{path} is {brief(value)}, but {kind} here supports only {values[0]!r}.")
    if isinstance(model := own.get("model"), dict) and model.get("lstm_type") in ("normal", "pytorch"):
        model["lstm_type"] = "lstm"
    paths = [path for (listed,) in _rows(_IDLE, kind) for path in listed.split()] if tolerant else []
    return own, [f"policy.{path}" for path in paths if _pop(own, path) is not _ABSENT]


def _translate_clipping(section: dict[str, Any]) -> None:
    how = _pop(section, "learn.grad_clip_type")
    if how is None:
        _pop(section, "learn.clip_value")
        _put(section, "learn.grad_clip_value", None)
    elif how == "clip_norm":
        if "grad_clip_value" not in section.setdefault("learn", {}):
            section["learn"]["grad_clip_value"] = 0.5
    elif how is not _ABSENT:
        raise ConfigError(f"policy.learn.grad_clip_type is {brief(how)}, but only 'clip_norm' and None are supported.")


def _rows(table: list[Any], kind: str) -> Iterator[Any]:
    return (row[:-1] for row in table if not row[-1] or kind in row[-1].split())


def _pop(section: Any, path: str) -> Any:
    """A section that this leaves empty goes too, since it may not be one of ours."""
    key, _, rest = path.partition(".")
    if not isinstance(section, dict) or key not in section:
        return _ABSENT
    value = _pop(section[key], rest) if rest else section.pop(key)
    if rest and value is not _ABSENT and not section[key]:
        del section[key]
    return value


def _put(section: dict[str, Any], path: str, value: Any) -> None:
    *parents, key = path.split(".")
    for parent in parents:
        section = section.setdefault(parent, {})
        if not isinstance(section, dict):
            return  # the schema says what is wrong with it
    section[key] = value
