"""From a config's `policy` section to a new policy, and from a checkpoint's weights into one."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from pydantic import create_model
from torch import nn

from ding_lite.config.comparing import differences
from ding_lite.config.nesting import value_in
from ding_lite.config.schema import option_paths, validate
from ding_lite.engine.threads import torch_threads
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.experiment.checkpoint import Checkpoint
from ding_lite.model.custom import CustomModule
from ding_lite.model.settings import ModelConfig
from ding_lite.policy.base import BasePolicy, Spec
from ding_lite.policy.settings import PolicyConfig
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import CheckpointError, ConfigError
from ding_lite.utils.registry import POLICY_REGISTRY, POLICY_SECTION_REGISTRY
from ding_lite.utils.seeding import Stream, derive_seed, seed_shared_generators

_MISFITS_SHOWN = 3
# These options under `policy.model` are only checked against the env, or do not change what given weights compute.
_NOT_OF_THE_NETWORK = (
    "obs_shape",
    "agent_num",
    "agent_obs_shape",
    "global_obs_shape",
    "action_shape",
    "action_space",
    "init_log_sigma",
    "dropout",
)
# The options that only some algorithms have, and what they are for.
_CAPABILITIES = {
    "multi_agent": "train a team",
    "curiosity": "add an exploration bonus",
    "model.lstm_type": "have a recurrent network",
    "nstep": "learn from n-step returns (nstep)",
    "priority": "replay by priority",
    "other.replay_buffer.her": "replay in hindsight",
}


def policy_config(section: Mapping[str, Any]) -> PolicyConfig:
    """Check the section against its algorithm's schema, with the options of any plug-in that it names."""
    algorithm = section["type"]
    schema = POLICY_REGISTRY.get(algorithm).Config
    if value_in(section, "collect.demo_path") is not None:
        _require_option(algorithm, "collect.demo_path", "mix demonstrations into its batches")
    for path, purpose in _CAPABILITIES.items():
        if value_in(section, path) not in (None, False):
            _require_option(algorithm, path, purpose)
    for name in POLICY_SECTION_REGISTRY:
        if name in section and name not in schema.model_fields:
            schema = _with_plug_in(schema, POLICY_SECTION_REGISTRY.get(name))
    return validate(schema, section, "policy", algorithm)


def new_policy(
    policy_class: type[BasePolicy],
    cfg: PolicyConfig,
    spec: Spec | None,
    custom: CustomModule | None,
    run_seed: int,
    clock: Clock,
    stream: tuple[int, ...] = (),
) -> BasePolicy:
    """A policy whose weights follow from the run's seed alone. `stream` sets a collector's exploring apart."""
    seed_shared_generators(derive_seed(run_seed, Stream.GLOBAL))
    with torch_threads(1):
        policy = policy_class(cfg, spec, derive_seed(run_seed, Stream.POLICY, *stream), custom, clock)
    if stream:
        seed_shared_generators(derive_seed(run_seed, Stream.GLOBAL, *stream))
    return policy


def stored_policy_config(checkpoint: Checkpoint, **options: Any) -> PolicyConfig:
    with checkpoint.blamed_for_errors("config"):
        return policy_config(checkpoint.config["policy"] | options)


def stored_spec(checkpoint: Checkpoint) -> Spec:
    policy_class: type[BasePolicy] = POLICY_REGISTRY.get(checkpoint.algorithm)
    with checkpoint.blamed_for_errors("spec"):
        return policy_class.read_spec(checkpoint.spec)


def network_options(checkpoint: Checkpoint, cfg: PolicyConfig) -> dict[str, Any]:
    """By dotted path, the options that shape the checkpoint's network, if `cfg` has the same kind of network.

    A run that starts from those weights takes them as its defaults, so that the weights fit. Another algorithm takes
    only the kind of hidden layer, since the other options may be what sets it apart.
    """
    if checkpoint.algorithm not in POLICY_REGISTRY:
        return {}
    stored = stored_policy_config(checkpoint).model
    if not isinstance(stored, ModelConfig) or dict(stored).keys() != dict(cfg.model).keys():
        return {}
    options = stored.model_dump(exclude={*_NOT_OF_THE_NETWORK, "float_images"})
    if checkpoint.algorithm != cfg.type:
        options = {name: options[name] for name in ("activation", "norm_type")}
    return {f"model.{name}": value for name, value in options.items()}


def network_differences(cfg: PolicyConfig, checkpoint: Checkpoint, free: Sequence[str] = ()) -> list[str]:
    """The options in which `cfg` would make other actions of the checkpoint's weights."""

    def network(policy: PolicyConfig) -> dict[str, Any]:
        return {"policy": {"model": dict(policy.model), "obs_norm": policy.obs_norm}}

    free = [*free, *(f"policy.model.{key}" for key in _NOT_OF_THE_NETWORK)]
    return differences(network(stored_policy_config(checkpoint)), network(cfg), free)


def check_spec_fits(checkpoint: Checkpoint, spec: Spec | None) -> None:
    before = stored_spec(checkpoint)
    if spec is None or (type(before) is type(spec) and before.fits(spec)):
        return
    if isinstance(before, EnvSpec):
        raise CheckpointError(f"{checkpoint.path} was trained on an env with {before}, but this env has {spec}.")
    raise CheckpointError(f"{checkpoint.path} was trained from {before}, but this is {spec}.")


def check_custom_fits(checkpoint: Checkpoint, custom: CustomModule | None) -> None:
    """A checkpoint holds no code, so the user's own network must be passed again, and only then."""
    name, argument = checkpoint.custom_model, checkpoint.custom_argument
    if name and (custom is None or custom.argument != argument):
        raise CheckpointError(
            f"{checkpoint.path} was trained with your own network, {name}, and a checkpoint holds no code. "
            f"Pass a new one as {argument}=, as in load_policy(path, {argument}={name}(...))."
        )
    if custom is not None and not name:
        raise CheckpointError(
            f"{checkpoint.path} was trained with the built-in network, so leave out {custom.argument}=."
        )


def load_weights(policy: BasePolicy, checkpoint: Checkpoint) -> None:
    """Give the policy the checkpoint's whole state: weights, targets, optimisers and normalisers."""
    check_spec_fits(checkpoint, policy.spec)
    misfits = misfits_of(policy, checkpoint.policy)
    if misfits:
        shown = misfits[:_MISFITS_SHOWN]
        if len(misfits) > len(shown):
            shown.append(f"and {len(misfits) - len(shown)} more")
        raise CheckpointError(f"The weights in {checkpoint.path} do not fit this network. {'; '.join(shown)}.")
    with checkpoint.blamed_for_errors("policy"):
        policy.load_state_dict(checkpoint.policy)


def misfits_of(network: nn.Module, state: Mapping[str, Any]) -> list[str]:
    """In words, each entry that is missing from the network or from `state`, or whose shapes differ."""
    built, saved = _shapes(network.state_dict()), _shapes(state)
    return [
        f"{name}: {saved.get(name, 'absent')} there, {built.get(name, 'absent')} here"
        for name in built | saved
        if built.get(name) != saved.get(name)
    ]


def _shapes(state: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(getattr(value, "shape", ())) for name, value in state.items()}


@cache
def _with_plug_in(schema: type[PolicyConfig], options: type[Any]) -> Any:
    return create_model(schema.__name__, __base__=(options, schema))


def _require_option(algorithm: str, path: str, purpose: str) -> None:
    def has_the_option(name: str) -> bool:
        return path in option_paths(POLICY_REGISTRY.get(name).Config)

    if not has_the_option(algorithm):
        able = filter(has_the_option, POLICY_REGISTRY.loadable())
        raise ConfigError(f"{algorithm} cannot {purpose}. These algorithms can: {', '.join(able)}.")
