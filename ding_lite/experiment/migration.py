"""From the checkpoints, buffers and configs of earlier formats to today's. No other file knows of those formats.

A migrated policy acts, and goes on learning, as it did.
"""

import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np

from ding_lite.config.nesting import value_in, with_values, without_keys
from ding_lite.rl_utils.returns import discounted_sum
from ding_lite.utils.seeding import Stream, derive_seed

Content = dict[str, Any]
_DROPPED_IN_FORMAT_3 = ("eval_is_blank", "best_is_blank", "eval_rating", "best_rating")
_CRC_OF_AN_ARRAY = re.compile(r"(?<=\)), checksum [0-9a-f]{8}(?=>$)")


def migrated_checkpoint(content: Content) -> Content:
    for step in (_from_format_1, _from_format_2)[content["format_version"] - 1 :]:
        content = step(content)
    return content


def migrated_buffer(arrays: Mapping[str, np.ndarray], train_iter: int, sequence_steps: int) -> Mapping[str, np.ndarray]:
    """`train_iter` is that of the buffer's checkpoint. `sequence_steps` is 0 unless it is read in sequences."""
    version = int(arrays["format_version"])
    added: dict[str, np.ndarray] = {}
    if version == 1:
        added["round_start"] = np.array(train_iter)
        if sequence_steps:
            added |= _cut_into_sequences(arrays, sequence_steps)
    if version <= 2 and "reminders/span" in arrays:
        added["reminders/smoothing"] = np.array(0.3)
    return ChainMap(added, arrays)  # type: ignore[arg-type]


def migrated_config(config: Mapping[str, Any]) -> Content:
    """The config that a run or a study stored. Today's is returned as it is."""
    config = _without_old_checksums(config)
    if value_in(config, "policy.self_play") is None:  # every algorithm had this key, in a game or not
        config = without_keys(config, ["policy.self_play"])
    return {"constraints": {}} | with_values(config, _options_it_predates(config["policy"]))


def _options_it_predates(policy: Mapping[str, Any]) -> Content:
    """By dotted path, the value with which it ran, for each newer option whose default is another.

    An algorithm is known by its options, since a user's subclass has a name of its own.
    """
    model, learn = policy.get("model", {}), policy.get("learn", {})
    options: Content = {}
    if "activation" in model and "norm_type" not in model:
        options["policy.model.norm_type"] = None
    if "ppo_param_init" in learn and "kl_limit" not in learn:
        options["policy.learn.kl_limit"] = None
    is_discrete_sac_or_xqc = "eps" in policy.get("other", {}) or "n_atom" in model
    if "auto_alpha" in learn and "entropy_per_control" not in learn and not is_discrete_sac_or_xqc:
        options["policy.learn.entropy_per_control"] = -1.0
    return options


def _from_format_1(content: Content) -> Content:
    spec, policy, config = dict(content["spec"]), dict(content["policy"]), content["config"]
    if "obs" in spec:
        config = with_values(config, {"policy.model.float_images": True})
        fields = {key: field | {"legacy": True} for key, field in spec["obs"]["fields"].items()}
        spec["obs"] = spec["obs"] | {"fields": fields}
    if "reward_scale.moments._extra_state" in policy:
        policy["reward_scale._extra_state"] = {"fourth": None}
    for name, state in policy.items():
        if isinstance(state, dict) and state.keys() == {"steps", "mean", "square"}:  # an optimiser's
            policy[name] = state | {"places": None, "later": []}
    return content | {"spec": spec, "policy": policy, "config": config}


def _cut_into_sequences(arrays: Mapping[str, np.ndarray], length: int) -> dict[str, np.ndarray]:
    """In format 1 every step began a sequence. Now each is in one, whose first step has the highest priority."""
    is_step, earlier = arrays["starts"], arrays["earlier"]
    before = np.where(is_step & (earlier >= 0) & is_step[earlier], earlier, -1)
    place = discounted_sum(before >= 0, 1.0, before).astype(np.int32) % length
    highest = arrays.get("highest_priority", np.array(1.0))
    return {"place": place, "priority": highest * (is_step & (place == 0)), "highest_priority": highest}


def _from_format_2(content: Content) -> Content:
    later_options: Content = {"max_seconds": None, "trackers": [], "tune": {}, "evaluation": {"env": {}}}
    config = later_options | migrated_config(content["config"])
    if value_in(config, "policy.model.n_atom"):
        config = with_values(config, {"policy.clip_returns": True})
    if config["policy"]["type"] == "reward_model" and value_in(config, "policy.model.lora") is not None:
        # Under LoRA, a new pooler was neither trained nor saved. The run's seed draws it again.
        config = with_values(config, {"policy.model.frozen_pooler_seed": derive_seed(config["seed"], Stream.GLOBAL)})
    env = content["env"] | {"wrappers": _listed_wrappers(config["env"].get("wrappers") or [])}
    if "obs" not in content["spec"]:  # every language model's section counted as holding an object
        env["unplain_key"] = None
    return content | {
        "config": config,
        "env": env,
        "call": {"parallel": "parallel/learner_wait" in content["history"]["totals"], "user_code": None},
        "custom_argument": content.get("custom_argument", "model") if content["custom_model"] else None,
        "spec": _spec_from_format_2(content["spec"]),
        "policy": _state_from_format_2(content["policy"], config),
        "history": _history_from_format_2(content["history"], config),
    }


def _history_from_format_2(old: Content, config: Content) -> Content:
    ranked = {} if old["eval_value"] is None else {"eval/return_mean": old["eval_value"]}
    if old.get("eval_is_blank"):
        ranked["eval/unjudged_share"] = 1.0
    if value_in(config, "policy.self_play"):
        ranked["eval/rating"] = old["eval_rating"]
    began_trained = bool(value_in(config, "policy.learn.learner.hook.load_ckpt_before_run"))
    return without_keys(old, _DROPPED_IN_FORMAT_3) | {"eval_ranked": ranked, "began_trained": began_trained}


def _spec_from_format_2(spec: Content) -> Content:
    """Fields marked `legacy` came from format 1, which had fixed encodings and read no mask outside the observation."""
    if "obs" not in spec:
        return spec
    old = spec["obs"]["fields"]
    fields = {key: field | {"fixed_encoding": field.get("legacy", False)} for key, field in old.items()}
    ignores_outside_mask = any(field["fixed_encoding"] for field in fields.values())
    return spec | {"obs": spec["obs"] | {"fields": fields, "ignores_outside_mask": ignores_outside_mask}}


def _state_from_format_2(state: Content, config: Content) -> Content:
    if state.get("reward_scale._extra_state") == {"fourth": None}:  # from format 1; 0 gives the same factor
        state = state | {"reward_scale._extra_state": {"fourth": 0.0}}
    # Curiosity and a game's pool were attributes of the policy. Without those options, such a name is the user's.
    for option, attribute in ("curiosity", "reward_module."), ("self_play", "pool."):
        if config["policy"].get(option):
            prefix = re.compile(f"^{re.escape(attribute)}")
            state = {prefix.sub(f"rollout_transforms.{option}.", name): value for name, value in state.items()}
    return state


def _listed_wrappers(listed: Any) -> list[str]:
    """Earlier formats know only the wrappers that the config lists."""
    entries = listed if isinstance(listed, list) else [listed]
    return [str(entry.get("type") if isinstance(entry, dict) else entry).strip("<>") for entry in entries]


def _without_old_checksums(value: Any) -> Any:
    """Today's digest of an array cannot be compared with those, so such an array is known by its shape alone."""
    if isinstance(value, Mapping):
        return {key: _without_old_checksums(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_old_checksums(item) for item in value]
    return _CRC_OF_AN_ARRAY.sub("", value) if isinstance(value, str) else value
