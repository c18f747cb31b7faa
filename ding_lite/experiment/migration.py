"""From the checkpoints of earlier releases to today's. A migrated policy acts, and goes on learning, as it did."""

from typing import Any

from ding_lite.config.nesting import value_in, with_values
from ding_lite.utils.seeding import Stream, derive_seed

_DROPPED_IN_FORMAT_3 = ("eval_is_blank", "best_is_blank", "eval_rating", "best_rating")


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    for step in (_from_format_1, _from_format_2)[content["format_version"] - 1 :]:
        content = step(content)
    return content


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    spec, policy, config = dict(content["spec"]), dict(content["policy"]), content["config"]
    if "obs" in spec:
        config = with_values(config, {"policy.model.float_images": True})
        fields = {key: field | {"legacy": True} for key, field in spec["obs"]["fields"].items()}
        spec["obs"] = spec["obs"] | {"fields": fields}
    if "reward_scale.moments._extra_state" in policy:
        policy["reward_scale._extra_state"] = {"fourth": None}
    return content | {"format_version": 2, "spec": spec, "policy": policy, "config": config}


def _from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    old, content = content["history"], _with_its_pooler_frozen(content)
    ranked = {} if old["eval_value"] is None else {"eval/return_mean": old["eval_value"]}
    if old.get("eval_is_blank"):
        ranked["eval/unjudged_share"] = 1.0
    if value_in(content["config"], "policy.self_play"):
        ranked["eval/rating"] = old["eval_rating"]
    history = {"eval_steps": 0, "rewards": {}} | {key: old[key] for key in old if key not in _DROPPED_IN_FORMAT_3}
    began_trained = bool(value_in(content["config"], "policy.learn.learner.hook.load_ckpt_before_run"))
    history |= {"eval_scores": [], "eval_ranked": ranked, "began_trained": began_trained}
    env = content["env"] | {"wrappers": _listed_wrappers(content["config"]["env"].get("wrappers") or [])}
    config = content["config"]
    if value_in(config, "policy.model.n_atom"):
        config = with_values(config, {"policy.clip_returns": True})
    return content | {"format_version": 3, "history": history, "env": env, "config": config}


def _with_its_pooler_frozen(content: dict[str, Any]) -> dict[str, Any]:
    """Under LoRA, a reward model's new pooler was neither trained nor saved. The run's seed draws it again."""
    config = content["config"]
    if config["policy"]["type"] != "reward_model" or value_in(config, "policy.model.lora") is None:
        return content
    seed = derive_seed(config["seed"], Stream.GLOBAL)
    return content | {"config": with_values(config, {"policy.model.frozen_pooler_seed": seed})}


def _listed_wrappers(given: Any) -> list[str]:
    """Earlier formats know only the wrappers that the config lists."""
    entries = given if isinstance(given, list) else [given]
    return [str(entry.get("type") if isinstance(entry, dict) else entry).strip("<>") for entry in entries]
