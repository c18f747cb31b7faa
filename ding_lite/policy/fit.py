"""Whether an algorithm, and the sizes that its config states, fit the env."""

import math
from typing import TYPE_CHECKING, Any

from ding_lite.envs.contract.layout import MASK
from ding_lite.policy.team import GLOBAL, OWN
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify
from ding_lite.utils.registry import POLICY_REGISTRY

if TYPE_CHECKING:
    from ding_lite.policy.base import Policy


def check_fit(policy: "Policy") -> None:
    cfg, outputs = policy.cfg, policy.outputs
    if not policy.can_make(outputs):
        able = [
            name
            for name in POLICY_REGISTRY.query()
            if (other := POLICY_REGISTRY.get(name)).can_make(outputs)
            and other.Config.offline == cfg.offline
            and ("multi_agent" in other.Config.model_fields if policy.team else not other.pools_rewards)
        ]
        kinds = "bounded " * policy.needs_bounds + " or ".join(policy.action_kinds)
        raise ConfigError(
            f"{cfg.type} needs {kinds} actions, but the env takes {policy.spec.action}. "
            f"These algorithms would work: {', '.join(able)}."
        )
    _check_sizes(policy)
    if policy.spec.obs.agents and GLOBAL in policy.inputs.shapes and not policy.team:
        advice = "policy.multi_agent=True, with ppo, discrete_sac, sac, ddpg or td3, or use qmix"
        notify(f"This env looks like a team, but one agent will play all of it. To train a team, set {advice}.")


def _check_sizes(policy: "Policy") -> None:
    """Each fact lists the right answers, the most natural first. With `model=`, the network's sizes are its own."""
    cfg, outputs, inputs = policy.cfg, policy.outputs, policy.inputs
    stored = {key: field.shape for key, field in inputs.layout.fields.items()}
    obs_shapes = [
        _joined([shape for key, shape in shapes.items() if key != left_out])
        for shapes in (inputs.shapes, stored)
        for left_out in (MASK, None)
    ]
    obs_shapes += [[sum(inputs.layout.fields[key].sizes)] for key in inputs.in_digits]
    own, shared = (list(inputs.shapes.get(key, ["absent"])) for key in (OWN, GLOBAL))
    actions = outputs.sizes + [outputs.controls] * bool(outputs.controls)
    facts: dict[str, tuple[Any, list[list[Any]]]] = {
        "model.obs_shape": (cfg.model.obs_shape, [own] if policy.team else obs_shapes),
        "model.agent_num": (cfg.model.agent_num, [[policy.agents]]),
        "model.agent_obs_shape": (cfg.model.agent_obs_shape, [own]),
        "model.global_obs_shape": (cfg.model.global_obs_shape, [shared]),
        "model.action_shape": (cfg.model.action_shape, [actions]),
        "model.action_space": (getattr(cfg.model, "action_space", None), [[outputs.kind]]),
        "action_space": (getattr(cfg, "action_space", None), [[outputs.kind]]),
    }
    for key, (given, right) in facts.items():
        if given is None or (policy.has_custom_model and key.endswith("_shape")):
            continue
        if (given if isinstance(given, list) else [given]) not in right:
            real = right[0]
            raise ConfigError(
                f"policy.{key} is {given!r}, but the env's is {real[0] if len(real) == 1 else real!r}. "
                "Leave the key out: it is read from the env."
            )


def _joined(shapes: list[tuple[int, ...]]) -> list[int]:
    return (list(shapes[0]) or [1]) if len(shapes) == 1 else [sum(map(math.prod, shapes))]
