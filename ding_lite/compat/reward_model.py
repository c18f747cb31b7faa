"""Translating DI-engine's `reward_model` section (random network distillation) into `policy.curiosity`."""

from collections.abc import Mapping
from typing import Any

from ding_lite.compat.imports import DEMONSTRATIONS
from ding_lite.config.nesting import merged, value_in
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.notices import notify

_DI_ENGINE_DEFAULT_WEIGHT = 0.01  # becomes a `policy.curiosity.weight` of 1
_TRANSLATED_KEYS = ["type", "intrinsic_reward_type", "intrinsic_reward_weight", "learning_rate"]
_UNUSED_KEYS = [
    "batch_size",
    "update_per_collect",
    "clear_buffer_per_iters",
    "hidden_size_list",
    "obs_shape",
    "obs_norm",
    "obs_norm_clamp_min",
    "obs_norm_clamp_max",
    "intrinsic_reward_rescale",
    "extrinsic_reward_norm",
    "extrinsic_reward_norm_max",
]


def with_reward_model_translated(config: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `config` without `reward_model`. Keys that the user has set under `policy.curiosity` win."""
    config = dict(config)
    section = config.pop("reward_model", None)
    if section is None:
        return config
    _check_section(section)

    curiosity = {key: section[key] for key in ("type", "learning_rate") if key in section}
    weight = section.get("intrinsic_reward_weight")
    if isinstance(weight, int | float):
        curiosity["weight"] = weight / _DI_ENGINE_DEFAULT_WEIGHT
    elif weight is not None:
        curiosity["weight"] = weight  # for the schema to refuse
    config = merged({"policy": {"curiosity": curiosity}}, config)

    message = (
        f"reward_model is read as policy.curiosity, now {value_in(config, 'policy.curiosity')}, which has its own "
        "network and scales its bonus itself."
    )
    unused = [key for key in section if key in _UNUSED_KEYS]
    if unused:
        message += f" So these keys are not used: {', '.join(unused)}."
    notify(message)
    return config


def _check_section(section: object) -> None:
    kind = section.get("type") if isinstance(section, Mapping) else section
    if not isinstance(section, Mapping) or kind != "rnd":
        raise ConfigError(
            f"reward_model.type is {brief(kind)}, but of DI-engine's reward models only 'rnd' is here. To explore, set "
            f"policy.curiosity=dict() instead. To imitate an expert, use an off-policy algorithm {DEMONSTRATIONS}."
        )
    known = _TRANSLATED_KEYS + _UNUSED_KEYS
    unknown = [key for key in section if key not in known]
    if unknown:
        raise ConfigError(f"reward_model.{unknown[0]} is not an option.{did_you_mean(str(unknown[0]), known)}")
    reward_type = section.get("intrinsic_reward_type", "add")
    if reward_type != "add":
        raise ConfigError(f"reward_model.intrinsic_reward_type is {brief(reward_type)}, but only 'add' is supported.")
