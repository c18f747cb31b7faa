"""Translating DI-engine 0.5.3's keys under `env`, for its env managers and the env types that `dizoo` also has."""

from typing import Any

from ding_lite.compat.tables import ABSENT, EVERY_KIND, KeyTable, pop_path
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.registry import ENV_REGISTRY

_ONE_ID_KINDS = "cartpole pendulum acrobot mountain_car bipedalwalker"  # DI-engine ignores their `env_id`
_GYM_KINDS = f"{_ONE_ID_KINDS} lunarlander carracing mujoco"
_TEAM_KINDS = "simple_spread petting_zoo_pistonball"
_MANAGER_KEYS = KeyTable(
    fixed=[("episode_num", [float("inf")], EVERY_KIND)],
    ignored=[("retry_type retry_waiting_time reset_inplace cfg_type", EVERY_KIND)],
)
_READY_MADE_KEYS = KeyTable(
    renamed=[
        ("window_size", "window", "stocks-v0"),
        ("eps_length", "episode_length", "stocks-v0"),
        ("continuous", "arguments.continuous", "carracing"),
    ],
    fixed=[
        ("save_replay_gif", [False], EVERY_KIND),
        ("obs_plus_prev_action_reward", [False], EVERY_KIND),
        ("env_wrapper", ["default", "mujoco_default"], _GYM_KINDS),
        ("agent_obs_only", [False], _TEAM_KINDS),
        ("env_family", ["mpe"], "simple_spread"),
        ("env_family", ["butterfly"], "petting_zoo_pistonball"),
        ("channel_first", [True], "petting_zoo_pistonball"),
        ("agent_specific_global_state", [False], "petting_zoo_pistonball"),
        ("env_id", ["stocks-v0", None], "stocks-v0"),
    ],
    ignored=[
        ("exp_name replay_path replay_path_gif is_train cfg_type", EVERY_KIND),
        ("action_clip norm_reward.reward_discount", _GYM_KINDS),
        ("save_path plot_freq", "stocks-v0"),
    ],
)


def translate_env(section: dict[str, Any], policy: dict[str, Any], is_di_engine_config: bool) -> list[str]:
    """Translate the `env` section in place, and return the paths of the ignored keys that were removed.

    The keys for normalising move to the `policy` section.
    """
    ignored = []
    if isinstance(section.get("manager"), dict):
        ignored += _translate_manager(section["manager"], is_di_engine_config)
    kind = section.get("type")
    if not (isinstance(kind, str) and ENV_REGISTRY.is_built_in(kind)):
        if is_di_engine_config and "use_act_scale" in section:
            section.setdefault("act_scale", section["use_act_scale"])  # the user's env still reads the older key
        return ignored
    if kind == "petting_zoo" and "parallel_env" not in section and "n_agent" in section:
        kind = section["type"] = "simple_spread"
    if kind == "stocks-v0":
        _translate_stocks(section)
    elif kind in _TEAM_KINDS.split():
        _translate_team(section, kind)
    elif kind in _GYM_KINDS.split():
        _translate_normalising(section, policy)
        ignored += _translate_env_id(section, kind, is_di_engine_config)
    return ignored + _READY_MADE_KEYS.apply(section, "env", kind, is_di_engine_config)


def _translate_manager(manager: dict[str, Any], is_di_engine_config: bool) -> list[str]:
    if manager.get("type") in ("base_v2", "subprocess_v2"):
        manager["type"] = manager["type"].removesuffix("_v2")
    if manager.get("step_wait_timeout", ABSENT) is None:
        del manager["step_wait_timeout"]
    attempts = manager.pop("max_retry", 1)
    if type(attempts) is not int or attempts < 1:
        raise ConfigError(f"env.manager.max_retry is {brief(attempts)}, but it must be a whole number of at least 1.")
    if attempts > 1:
        manager.setdefault("on_error", "restart")
    return _MANAGER_KEYS.apply(manager, "env.manager", "a manager", is_di_engine_config)


def _translate_env_id(section: dict[str, Any], kind: str, is_di_engine_config: bool) -> list[str]:
    """Replace an id that Gymnasium has retired by its current version, or remove an id that DI-engine ignores."""
    env_id = section.get("env_id")
    if env_id is None:
        return []
    if kind in _ONE_ID_KINDS.split():
        if is_di_engine_config and env_id != ENV_REGISTRY.get(kind).env_id:
            del section["env_id"]
            return ["env.env_id"]
        return []
    name, _, version = str(env_id).rpartition("-")
    if not name:
        return []
    if kind == "mujoco":
        if version in ("v2", "v3"):
            section["env_id"] = f"{name}-v5"
            section["v3_layout"] = True
    elif version in ("v0", "v1", "v2"):
        section["env_id"] = f"{name}-v3"
    return []


def _translate_normalising(section: dict[str, Any], policy: dict[str, Any]) -> None:
    """Move normalising from each env, where DI-engine does it, to the policy, whose checkpoint keeps the statistics."""
    pop_path(section, "norm_obs.offline_stats.use_offline_stats")  # an offline run always uses the dataset's statistics
    for env_key, policy_key in (("norm_obs", "obs_norm"), ("norm_reward", "reward_norm")):
        if section.get(env_key, ABSENT) is None:
            del section[env_key]
            continue
        use_norm = pop_path(section, f"{env_key}.use_norm")
        if use_norm is not ABSENT and use_norm:
            policy.setdefault(policy_key, use_norm)


def _translate_team(section: dict[str, Any], kind: str) -> None:
    """Remove `env_id` and `n_landmark`, and refuse values that the ready-made game cannot honour."""
    game = "simple_spread" if kind == "simple_spread" else "pistonball"
    env_id = section.pop("env_id", None)
    if env_id and not str(env_id).startswith(game):
        raise ConfigError(f"env.env_id is {env_id!r}, but these keys are {game}'s. Give another as env.parallel_env.")
    landmarks = section.pop("n_landmark", None)
    if landmarks is not None and landmarks != section.get("n_agent", 3):
        raise ConfigError(f"env.n_landmark is {landmarks!r}, but simple_spread has one landmark for each agent.")


def _translate_stocks(section: dict[str, Any]) -> None:
    """Turn the file name into `data`, and DI-engine's two periods into training, validation and test periods."""
    name = section.pop("stocks_data_filename", None)
    if name:
        section.setdefault("data", name if str(name).lower().endswith(".csv") else f"{name}.csv")
    train = section.pop("train_range", None)
    test = section.pop("test_range", None)
    if train is None or test is None:
        return
    if not (isinstance(train, float) and isinstance(test, float) and 0 < train < 1 and -1 < test < 0):
        raise ConfigError(f"env.train_range is {train!r} and env.test_range is {test!r}; give shares like 0.8, -0.2.")
    test_start = 1 + test
    section["test_start"] = round(test_start, 9)
    # DI-engine has no validation period, so at least a quarter of the prices before the test period become one.
    section["validation_start"] = round(min(train, 0.75 * test_start), 9)
