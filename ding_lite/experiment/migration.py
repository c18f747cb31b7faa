"""From the checkpoints of earlier releases to today's. A migrated policy acts, and goes on learning, as it did."""

from typing import Any

FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "qrdqn": {"learn.kappa": 1.0},
    "iqn": {"learn.kappa": 1.0},
    "lm_ppo": {"learn.gae_lambda": 0.95},
}
"""By algorithm. A run that was started with one of these keeps it, so that its original command resumes it."""


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    return _from_format_1(content) if content["format_version"] == 1 else content


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    spec, policy = dict(content["spec"]), dict(content["policy"])
    if "obs" in spec:
        fields = {key: field | {"legacy": True} for key, field in spec["obs"]["fields"].items()}
        spec["obs"] = spec["obs"] | {"fields": fields}
    if "reward_scale.moments._extra_state" in policy:
        policy["reward_scale._extra_state"] = {"fourth": None}
    return content | {"format_version": 2, "spec": spec, "policy": policy}
