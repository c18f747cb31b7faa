"""Whether an algorithm, its options and the sizes that its config states fit the env."""

import math
from typing import Any, ClassVar, Protocol

from ding_lite.config.nesting import flattened
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.layout import MASK
from ding_lite.model.inputs import Inputs
from ding_lite.model.layers import CNN, Dense
from ding_lite.model.outputs import Outputs
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.players import Players
from ding_lite.policy.settings import PolicyConfig, TeamOption
from ding_lite.policy.team import GLOBAL, OWN
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify
from ding_lite.utils.registry import POLICY_REGISTRY


class _Algorithm(Protocol):
    action_kinds: ClassVar[tuple[str, ...]]
    needs_bounds: ClassVar[bool]


def check_actions(algorithm: type[_Algorithm], cfg: PolicyConfig, spec: EnvSpec, outputs: Outputs) -> None:
    def can_act(kind: type[_Algorithm]) -> bool:
        return outputs.kind in kind.action_kinds and (outputs.bounded or not kind.needs_bounds)

    if not can_act(algorithm):
        able = [
            name
            for name in POLICY_REGISTRY.query()
            if ((other := POLICY_REGISTRY.get(name)).Config.task, other.Config.offline) == (cfg.task, cfg.offline)
            and can_act(other)
            and (issubclass(other.Config, TeamOption) if cfg.is_team else not other.Config.pools_rewards)
        ]
        kinds = "bounded " * algorithm.needs_bounds + " or ".join(algorithm.action_kinds)
        raise ConfigError(
            f"{cfg.type} needs {kinds} actions, but the env takes {spec.action}. "
            f"These algorithms would work: {', '.join(able)}."
        )
    if spec.obs.agents and GLOBAL in spec.obs.fields and not cfg.is_team:
        advice = "policy.multi_agent=True, with ppo, discrete_sac, sac, ddpg or td3, or use qmix"
        notify(f"This env looks like a team, but one agent will play all of it. To train a team, set {advice}.")


def mention_doubtful_images(inputs: Inputs) -> None:
    """Floats that are read as an image for their shape alone."""
    for field in (inputs.layout.fields[key] for key in inputs.images):
        if field.dtype == "float32" and not field.pixel_range:
            notify(
                f"{field.label} has shape {field.shape}, so it is read as an image, and is not standardised. If it is "
                "a table of numbers, set policy.model.float_images=False; True confirms that it is an image."
            )


def check_parts(policy: BasePolicy) -> None:
    """Weights that are trained but not saved, or saved but not trained; and options that no layer took."""
    trained = {weight for optimiser in policy.optimisers for weight in optimiser.weights}
    if trained - {*policy.parameters()} or {*policy.optimisers} - {*policy.modules()}:
        raise ConfigError(
            f"{type(policy).__name__} trains something that a checkpoint would lack. Keep each module and optimiser in "
            "an attribute of its own, or in an nn.ModuleList rather than a list."
        )
    if idle := [name for name, weight in policy.named_parameters() if weight.requires_grad and weight not in trained]:
        notify(
            f"These weights are in none of {policy.cfg.type}'s optimisers, and stay as they are: {', '.join(idle)}. "
            "Train them with optimiser.add(module), or confirm it with module.requires_grad_(False)."
        )
    skips = [skip for part in policy.modules() if isinstance(part, Dense) for skip in part.skips]
    has_layers = bool(skips) or any(isinstance(part, CNN) for part in policy.modules())
    needs = dict(norm_type=(has_layers, ""), dropout=(skips, ""), residual=(any(skips), " as wide as its input"))
    for key, (is_used, condition) in needs.items():
        if dict(policy.cfg.model)[key] and not is_used:
            notify(f"policy.model.{key} changes nothing, because this network has no built-in hidden layer{condition}.")


def check_sizes(cfg: PolicyConfig, inputs: Inputs, outputs: Outputs, players: Players, is_custom: bool) -> None:
    """Each fact lists the right answers, the most natural first. The sizes of the user's network are its own."""
    stored = {key: field.shape for key, field in inputs.layout.fields.items()}
    obs_shapes = [
        _joined([shape for key, shape in shapes.items() if key != left_out])
        for shapes in (inputs.shapes, stored)
        for left_out in (MASK, None)
    ]
    obs_shapes += [[sum(inputs.layout.fields[key].sizes)] for key in inputs.in_digits]
    private, shared = (list(inputs.shapes.get(key, ["absent"])) for key in (OWN, GLOBAL))
    facts: dict[str, list[list[Any]]] = {
        "model.obs_shape": [private] if players.agents else obs_shapes,
        "model.agent_num": [[players.count]],
        "model.agent_obs_shape": [private],
        "model.global_obs_shape": [shared],
        "model.action_shape": [outputs.sizes + [outputs.controls] * bool(outputs.controls)],
        "model.action_space": [[outputs.kind]],
        "action_space": [[outputs.kind]],
    }
    stated = flattened(cfg.model_dump())
    for key, right in facts.items():
        if (given := stated.get(key)) is None or (is_custom and key.endswith("_shape")):
            continue
        if (given if isinstance(given, list) else [given]) not in right:
            real = right[0]
            raise ConfigError(
                f"policy.{key} is {given!r}, but the env's is {real[0] if len(real) == 1 else real!r}. "
                "Leave the key out: it is read from the env."
            )


def _joined(shapes: list[tuple[int, ...]]) -> list[int]:
    return (list(shapes[0]) or [1]) if len(shapes) == 1 else [sum(map(math.prod, shapes))]
