"""DI-engine's `reward_model` section, as `policy.curiosity`."""

from collections.abc import Mapping
from typing import Any

from ding_lite.compat.imports import DEMONSTRATIONS
from ding_lite.config.nesting import merged, value_in
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.notices import notify

_USUAL_WEIGHT = 0.01  # DI-engine's default, which stands for ours
_TRANSLATED = ["type", "intrinsic_reward_type", "intrinsic_reward_weight", "learning_rate"]
_REPLACED = ["batch_size", "update_per_collect", "clear_buffer_per_iters", "hidden_size_list", "obs_shape"]
_REPLACED += ["obs_norm", "obs_norm_clamp_min", "obs_norm_clamp_max"]
_REPLACED += ["intrinsic_reward_rescale", "extrinsic_reward_norm", "extrinsic_reward_norm_max"]


def with_reward_model_translated(config: Mapping[str, Any]) -> dict[str, Any]:
    config = dict(config)
    if (section := config.pop("reward_model", None)) is None:
        return config
    if not isinstance(section, Mapping) or section.get("type") != "rnd":
        kind = section.get("type") if isinstance(section, Mapping) else section
        raise ConfigError(
            f"reward_model.type is {brief(kind)}, but of DI-engine's reward models only 'rnd' is here. To explore, set "
            f"policy.curiosity=dict() instead. To imitate an expert, use an off-policy algorithm {DEMONSTRATIONS}."
        )
    for key in section:
        if key not in (known := _TRANSLATED + _REPLACED):
            raise ConfigError(f"reward_model.{key} is not an option.{did_you_mean(str(key), known)}")
    if (how := section.get("intrinsic_reward_type", "add")) != "add":
        raise ConfigError(f"reward_model.intrinsic_reward_type is {brief(how)}, but only 'add' is supported.")
    curiosity = {key: section[key] for key in ("type", "learning_rate") if key in section}
    if (weight := section.get("intrinsic_reward_weight")) is not None:
        curiosity["weight"] = weight / _USUAL_WEIGHT if isinstance(weight, int | float) else weight
    config = merged({"policy": {"curiosity": curiosity}}, config)
    unused = ", ".join(key for key in section if key in _REPLACED)
    notify(
        f"reward_model is read as policy.curiosity, now {value_in(config, 'policy.curiosity')}, which has its own "
        f"network and scales its bonus itself.{f' So these keys are not used: {unused}.' if unused else ''}"
    )
    return config
