"""The config that a checkpoint holds, as far as it can be used without importing or calling anything that it names."""

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from ding_lite.config.nesting import merged, value_in, with_values
from ding_lite.experiment.checkpoint import blaming
from ding_lite.run.env_dressing import wrapper_entries
from ding_lite.run.env_section import EnvSetting
from ding_lite.run.experiment import policy_config
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.redaction import redacted_keys
from ding_lite.utils.registry import ENV_REGISTRY

_KEPT = ("exp_name", "seed", "max_env_step", "max_train_iter", "log_level", "defaults")
_WRAPPERS_WITH_EFFECTS = ("RecordVideo", "HumanRendering")  # they write files, or open a window
_FUNCTION_KEYS = ("features", "rules.function")  # of the trading envs
_DATA_KEYS = {"collect.data_path", "collect.demo_path"}  # only training reads these
_GAME_KEYS = ("game", "parallel_env")  # what they name is called with env.arguments
_KNOWN_GAME = re.compile(r"(pettingzoo\.\w+|mpe2)\.\w+_v\d+(:(raw_|parallel_)?env)?|\w+/\w+-v\d+|dizoo\.kuhn_poker")


def config_in(checkpoint: Mapping[str, Any], path: Path, env_setting: EnvSetting | None = None) -> dict[str, Any]:
    """Enough to play the policy in its env, on any machine. An env that needs the user's code is refused."""
    with blaming(path, "config"):
        return _usable_config(checkpoint, path, env_setting)


def _usable_config(checkpoint: Mapping[str, Any], path: Path, env_setting: EnvSetting | None) -> dict[str, Any]:
    stored = checkpoint["config"]
    if policy_config(stored["policy"]).task != "env":  # this also refuses DI-engine's keys, some of which import
        raise ConfigError(f"{path} cannot rebuild its data and rewards by itself. Give the config with -c.")
    evaluation = stored.get("evaluation", {})
    env = {"type": None, "env_id": None} | stored["env"] | {"import_names": []}
    held_out = {key: value for key, value in evaluation.get("env", {}).items() if key != "import_names"}
    if env_setting is None:
        for section in env, merged(env, held_out):
            key = checkpoint["env"]["unplain_key"] or _key_naming_code(section, checkpoint["env"].get("built_in"))
            if key:
                name, section = ("evaluation.env", held_out) if key in held_out else ("env", section)
                raise ConfigError(
                    f"{path} cannot rebuild its env by itself ({name}.{key} is {value_in(section, key)}). "
                    "Give the config with -c."
                )
    sections = {"env": env, "policy": _policy_section(stored["policy"]), "evaluation": {"env": held_out}}
    return {key: stored[key] for key in _KEPT if key in stored} | sections


def _policy_section(stored: Mapping[str, Any]) -> dict[str, Any]:
    policy = with_values(
        stored, {"import_names": []} | dict.fromkeys(_DATA_KEYS & set(redacted_keys(stored)), "unused")
    )
    if value_in(policy, "self_play.opponents"):
        policy["self_play"] = policy["self_play"] | {"opponents": {}, "scripted_share": None}
    if policy.get("device") not in (None, "cpu"):
        policy["device"] = "auto"
    return policy


def _key_naming_code(env: Mapping[str, Any], was_built_in: bool | None) -> str | None:
    kind = env["type"]
    # A built-in env must not stand in for the user's own of the same name.
    if kind and not (isinstance(kind, str) and kind in ENV_REGISTRY and ENV_REGISTRY.is_built_in(kind) == was_built_in):
        return "type"
    if ":" in str(env["env_id"]):
        return "env_id"
    if kind and ENV_REGISTRY.is_built_in(kind):
        for key in _GAME_KEYS:
            if key in env and not _KNOWN_GAME.fullmatch(str(env[key])):
                return key
        for key in _FUNCTION_KEYS:
            if value_in(env, key):
                return key
        if isinstance(env.get("rules"), str):
            return "rules"
    stock = import_module("gymnasium.wrappers").__all__ + import_module("gymnasium.wrappers.vector").__all__
    for entry in wrapper_entries(env.get("wrappers") or []):
        name = entry.get("type") if isinstance(entry, Mapping) else entry
        if name not in stock or name in _WRAPPERS_WITH_EFFECTS:
            return "wrappers"
    return None
