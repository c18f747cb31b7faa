"""DI-engine 0.5.3's keys under `env`: those of its managers, and those of the env types that `dizoo` stands in for."""

import re
from typing import Any

from ding_lite.compat.tables import ABSENT, Keys, pop, put
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.registry import ENV_REGISTRY

_FIXED = "cartpole pendulum acrobot mountain_car bipedalwalker"  # which ignore `env_id` there
_GYM = f"{_FIXED} lunarlander carracing mujoco"
_TEAMS = "simple_spread petting_zoo_pistonball"
_MANAGER = Keys(
    as_it_is_here=[("episode_num", [float("inf")], "")],
    idle=[("retry_type retry_waiting_time reset_inplace cfg_type", "")],
)
_READY_MADE = Keys(
    renamed=[
        ("window_size", "window", "stocks-v0"),
        ("eps_length", "episode_length", "stocks-v0"),
        ("continuous", "arguments.continuous", "carracing"),
    ],
    as_it_is_here=[
        ("save_replay_gif", [False], ""),
        ("obs_plus_prev_action_reward", [False], ""),
        ("env_wrapper", ["default", "mujoco_default"], _GYM),
        ("agent_obs_only", [False], _TEAMS),
        ("env_family", ["mpe"], "simple_spread"),
        ("env_family", ["butterfly"], "petting_zoo_pistonball"),
        ("channel_first", [True], "petting_zoo_pistonball"),
        ("agent_specific_global_state", [False], "petting_zoo_pistonball"),
        ("env_id", ["stocks-v0", None], "stocks-v0"),
    ],
    idle=[
        ("exp_name replay_path replay_path_gif is_train cfg_type", ""),
        ("action_clip norm_reward.reward_discount", _GYM),
        ("save_path plot_freq", "stocks-v0"),
    ],
)


def translate_env(section: dict[str, Any], policy: dict[str, Any], tolerant: bool) -> list[str]:
    """Put the section in our keys, and return the idle ones that were taken out. Some keys move to `policy`."""
    idle = _translate_manager(section["manager"], tolerant) if isinstance(section.get("manager"), dict) else []
    kind = section.get("type")
    if not (isinstance(kind, str) and ENV_REGISTRY.is_built_in(kind)):
        if tolerant and "use_act_scale" in section:  # the older name, which the env still reads
            section.setdefault("act_scale", section["use_act_scale"])
        return idle
    if kind == "petting_zoo" and "parallel_env" not in section and "n_agent" in section:
        kind = section["type"] = "simple_spread"
    if kind == "stocks-v0":
        _translate_stocks(section)
    elif kind in _TEAMS.split():
        _translate_team(section, kind)
    elif kind in _GYM.split():
        _translate_normalising(section, policy)
        idle += _translate_id(section, kind, tolerant)
    return idle + _READY_MADE.apply(section, "env", kind, tolerant)


def _translate_manager(manager: dict[str, Any], tolerant: bool) -> list[str]:
    if manager.get("type") in ("base_v2", "subprocess_v2"):
        manager["type"] = manager["type"].removesuffix("_v2")
    if manager.get("step_wait_timeout", 0) is None:
        del manager["step_wait_timeout"]
    if not (type(attempts := manager.pop("max_retry", 1)) is int and attempts >= 1):
        raise ConfigError(f"env.manager.max_retry is {brief(attempts)}, but it must be a whole number of at least 1.")
    if attempts > 1:
        manager.setdefault("on_error", "restart")
    return _MANAGER.apply(manager, "env.manager", "a manager", tolerant)


def _translate_id(section: dict[str, Any], kind: str, tolerant: bool) -> list[str]:
    given = str(section.get("env_id"))
    if kind in _FIXED.split():
        if tolerant and given not in ("None", ENV_REGISTRY.get(kind).env_id):
            del section["env_id"]
            return ["env.env_id"]
    elif old := re.fullmatch(r"(.+)-v[23]" if kind == "mujoco" else r"(.+)-v[012]", given):
        section["env_id"] = f"{old[1]}-v5" if kind == "mujoco" else f"{old[1]}-v3"
        section |= {"v3_layout": True} if kind == "mujoco" else {}
    return []


def _translate_normalising(section: dict[str, Any], policy: dict[str, Any]) -> None:
    """There each env normalises for itself. Here the policy does, so that its checkpoint holds the statistics."""
    pop(section, "norm_obs.offline_stats.use_offline_stats")  # recorded data's are the only ones an offline run has
    for theirs, ours in (("norm_obs", "obs_norm"), ("norm_reward", "reward_norm")):
        if section.get(theirs, ABSENT) is None:
            del section[theirs]
        elif (wanted := pop(section, f"{theirs}.use_norm")) is not ABSENT and wanted:
            policy.setdefault(ours, wanted)


def _translate_team(section: dict[str, Any], kind: str) -> None:
    name = "simple_spread" if kind == "simple_spread" else "pistonball"
    if not str(given := section.pop("env_id", None) or name).startswith(name):
        raise ConfigError(f"env.env_id is {given!r}, but these keys are {name}'s. Give another as env.parallel_env.")
    if (landmarks := section.pop("n_landmark", None)) not in (None, section.get("n_agent", 3)):
        raise ConfigError(f"env.n_landmark is {landmarks!r}, but simple_spread has one landmark for each agent.")


def _translate_stocks(section: dict[str, Any]) -> None:
    if name := section.pop("stocks_data_filename", None):
        section.setdefault("data", name if str(name).lower().endswith(".csv") else f"{name}.csv")
    train, test = section.pop("train_range", None), section.pop("test_range", None)
    if train is None or test is None:
        return
    if not (isinstance(train, float) and isinstance(test, float) and 0 < train < 1 and -1 < test < 0):
        raise ConfigError(f"env.train_range is {train!r} and env.test_range is {test!r}; give shares like 0.8, -0.2.")
    put(section, "test_start", round(1 + test, 9))
    put(section, "validation_start", round(min(train, 0.75 * (1 + test)), 9))
