"""Checks that an algorithm, its options and the sizes that its config states fit the env."""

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
from ding_lite.policy.team import AGENT_STATE, GLOBAL_STATE
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify
from ding_lite.utils.registry import POLICY_REGISTRY


class _Algorithm(Protocol):
    action_kinds: ClassVar[tuple[str, ...]]
    needs_bounds: ClassVar[bool]


def check_actions(algorithm: type[_Algorithm], cfg: PolicyConfig, spec: EnvSpec, outputs: Outputs) -> None:
    """Raise if the algorithm cannot take the env's actions. Warn if one agent is set to play a team's env."""
    if not _takes_actions(algorithm, outputs):
        kinds = " or ".join(algorithm.action_kinds)
        if algorithm.needs_bounds:
            kinds = f"bounded {kinds}"
        raise ConfigError(
            f"{cfg.type} needs {kinds} actions, but the env takes {spec.action}. "
            f"These algorithms would work: {', '.join(_alternatives(cfg, outputs))}."
        )
    if spec.obs.agents and GLOBAL_STATE in spec.obs.fields and not cfg.is_team:
        advice = "policy.multi_agent=True, with ppo, discrete_sac, sac, ddpg or td3, or use qmix"
        notify(f"This env looks like a team, but one agent will play all of it. To train a team, set {advice}.")


def _takes_actions(algorithm: type[_Algorithm], outputs: Outputs) -> bool:
    return outputs.kind in algorithm.action_kinds and (outputs.bounded or not algorithm.needs_bounds)


def _alternatives(cfg: PolicyConfig, outputs: Outputs) -> list[str]:
    """The names of the algorithms that do the same job as `cfg`'s, and take these actions."""
    names = []
    for name, algorithm in POLICY_REGISTRY.loadable().items():
        config = algorithm.Config
        does_same_job = config.task == cfg.task and config.offline == cfg.offline and not config.needs_env_data
        suits_players = issubclass(config, TeamOption) if cfg.is_team else not config.pools_rewards
        if does_same_job and suits_players and _takes_actions(algorithm, outputs):
            names.append(name)
    return names


def mention_doubtful_images(inputs: Inputs) -> None:
    """Warn of each float field that is read as an image only because of its shape."""
    for key in inputs.images:
        field = inputs.layout.fields[key]
        if field.dtype == "float32" and not field.pixel_range:
            notify(
                f"{field.label} has shape {field.shape}, so it is read as an image, and is not standardised. If it is "
                "a table of numbers, set policy.model.float_images=False; True confirms that it is an image."
            )


def check_parts(policy: BasePolicy) -> None:
    """Raise for weights that are trained but not saved. Warn of untrained weights, and of options with no effect."""
    trained = {weight for optimiser in policy.optimisers for weight in optimiser.weights}
    if trained - {*policy.parameters()} or {*policy.optimisers} - {*policy.modules()}:
        raise ConfigError(
            f"{type(policy).__name__} trains something that a checkpoint would lack. Keep each module and optimiser in "
            "an attribute of its own, or in an nn.ModuleList rather than a list."
        )
    idle = [name for name, weight in policy.named_parameters() if weight.requires_grad and weight not in trained]
    if idle:
        notify(
            f"These weights are in none of {policy.cfg.type}'s optimisers, and stay as they are: {', '.join(idle)}. "
            "Train them with optimiser.add(module), or confirm it with module.requires_grad_(False)."
        )
    _mention_unused_layer_options(policy)


def _mention_unused_layer_options(policy: BasePolicy) -> None:
    model = policy.cfg.model
    mlps = [part for part in policy.modules() if isinstance(part, Dense)]
    has_dense_layer = any(mlp.skips for mlp in mlps)
    has_skip = any(any(mlp.skips) for mlp in mlps)
    has_cnn = any(isinstance(part, CNN) for part in policy.modules())
    reason = "changes nothing, because this network has no built-in hidden layer"
    is_chosen = model.norm_type != getattr(type(policy.cfg).model_fields["model"].default, "norm_type", None)
    if model.norm_type and is_chosen and not (has_dense_layer or has_cnn):
        notify(f"policy.model.norm_type {reason}.")
    if model.dropout and not has_dense_layer:
        notify(f"policy.model.dropout {reason}.")
    if model.residual and not has_skip:
        notify(f"policy.model.residual {reason} as wide as its input.")


def check_sizes(cfg: PolicyConfig, inputs: Inputs, outputs: Outputs, players: Players, is_custom: bool) -> None:
    """Raise if a size that the config states, such as `model.obs_shape`, is not the env's.

    With `is_custom` the shapes describe the user's own network, and are not checked.
    """
    agent_shape = list(inputs.shapes.get(AGENT_STATE, ["absent"]))
    global_shape = list(inputs.shapes.get(GLOBAL_STATE, ["absent"]))
    action_shape = [*outputs.sizes, outputs.controls] if outputs.controls else outputs.sizes
    # Each key's accepted values. An error names the first.
    accepted: dict[str, list[list[Any]]] = {
        "model.obs_shape": [agent_shape] if players.agents else _obs_shapes(inputs),
        "model.agent_num": [[players.count]],
        "model.agent_obs_shape": [agent_shape],
        "model.global_obs_shape": [global_shape],
        "model.action_shape": [action_shape],
        "model.action_space": [[outputs.kind]],
        "action_space": [[outputs.kind]],
    }
    options = flattened(cfg.model_dump())
    for key, values in accepted.items():
        stated = options.get(key)
        if stated is None or (is_custom and key.endswith("_shape")):
            continue
        stated_list = stated if isinstance(stated, list) else [stated]
        if stated_list not in values:
            actual = values[0][0] if len(values[0]) == 1 else values[0]
            raise ConfigError(
                f"policy.{key} is {stated!r}, but the env's is {actual!r}. Leave the key out: it is read from the env."
            )


def _obs_shapes(inputs: Inputs) -> list[list[int]]:
    """Each way to state the observation's shape: as prepared or as stored, and without the mask or with it."""
    stored = {key: field.shape for key, field in inputs.layout.fields.items()}
    candidates = []
    for shapes in (inputs.shapes, stored):
        candidates.append(_joined_shape([shape for key, shape in shapes.items() if key != MASK]))
        candidates.append(_joined_shape(list(shapes.values())))
    # A Discrete that is written in digits may be stated by its number of values.
    return candidates + [[sum(inputs.layout.fields[key].sizes)] for key in inputs.in_digits]


def _joined_shape(shapes: list[tuple[int, ...]]) -> list[int]:
    """A single field's own shape, or the total size of several."""
    if len(shapes) == 1:
        return list(shapes[0]) or [1]
    return [sum(map(math.prod, shapes))]
