"""Policies outside a run's training: from a checkpoint, or new for a loop of your own."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from torch import nn

from ding_lite.compat.models import with_di_engines_protocol
from ding_lite.compat.translating import translate
from ding_lite.entry.resolve import Experiment, policy_class, task_class_for
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.manager.base import EnvManager
from ding_lite.experiment.checkpoint import Checkpoint, checkpoint_path, read_checkpoint
from ding_lite.model.custom import CustomModule, custom_module
from ding_lite.policy.base import BasePolicy, Spec
from ding_lite.policy.building import check_custom_fits, load_weights, policy_config, stored_policy_config, stored_spec
from ding_lite.policy.constraints import constrain
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.settings import PolicyConfig
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.registry import POLICY_REGISTRY
from ding_lite.utils.seeding import Stream, derive_seed, seed_shared_generators, shared_generators_preserved


def load_policy(
    path: str | os.PathLike[str], model: nn.Module | None = None, *, encoder: nn.Module | None = None
) -> TrainedPolicy:
    """The policy in a checkpoint, or the one that a run folder chose. It needs no config or env, and runs on the CPU.

    A policy trained with your own `model` or `encoder` needs a new instance of it, which gets the weights.
    """
    return load_trained(checkpoint_path(path), custom_module(model, encoder))


def create_policy(
    cfg: Mapping[str, Any],
    manager: EnvManager,
    seed: int = 0,
    model: nn.Module | None = None,
    *,
    encoder: nn.Module | None = None,
) -> Policy:
    """A new policy for a loop of your own, from a config's `policy` section, for the envs of a launched manager."""
    if not issubclass(policy_class(cfg), Policy):
        raise ConfigError(f"{cfg['type']} learns from text, not from envs, so call serial_pipeline.")
    translation = translate({}, cfg, is_di_engine_config=False)
    checked = policy_config(translation.policy)
    if checked.learn.lr_scheduler and checked.learn.lr_scheduler.needs_an_end:
        raise ConfigError("In a loop of your own the run's end is unknown, so learn.lr_scheduler needs epoch_num.")
    with shared_generators_preserved():
        seed_shared_generators(seed)
        if model is None and translation.make_model:
            model = translation.make_model()
        custom = custom_module(model, encoder)
        policy = policy_class_for(checked, manager.spec, custom, None)(checked, manager.spec, seed, custom, Clock())
    assert isinstance(policy, Policy)
    return policy


def load_trained(path: Path, custom: CustomModule | None) -> TrainedPolicy:
    checkpoint = read_checkpoint(path)
    policy = policy_from(checkpoint, custom)
    run_dir = path.resolve().parent.parent if path.parent.name == "ckpt" else None
    trained_class: type[TrainedPolicy] = task_class_for(type(policy), checkpoint.config["env"]).trained_class
    trained, fixed = trained_class(policy, run_dir, path, checkpoint.env.wrappers), checkpoint.fixed_action
    is_scored = "eval/no_estimate" not in checkpoint.history.eval_ranked
    if checkpoint.history.position == (checkpoint.clock.env_step, checkpoint.clock.train_iter) and is_scored:
        trained._logged_score = checkpoint.history.eval_value
    return trained._replaced_by(fixed.name, fixed.value, path) if fixed else trained


def policy_from(checkpoint: Checkpoint, custom: CustomModule | None, beside: PolicyConfig | None = None) -> BasePolicy:
    """The checkpoint's learnt policy, on the CPU, or on the device that the config `beside` asks for."""
    check_custom_fits(checkpoint, custom)
    device, cuda = (beside.device, beside.cuda) if beside else (None, False)
    cfg, spec = stored_policy_config(checkpoint, device=device, cuda=cuda), stored_spec(checkpoint)
    built_in_env = checkpoint.config["env"].get("type") if checkpoint.env.built_in else None
    # With the user's own network, an error may as well be that network's.
    with shared_generators_preserved(), nullcontext() if custom else checkpoint.blamed_for_errors("spec"):
        policy = policy_class_for(cfg, spec, custom, built_in_env)(cfg, spec, 0, custom, checkpoint.clock.restored())
        constrain(policy, checkpoint.config["constraints"])
    load_weights(policy, checkpoint)
    return policy


def policy_class_for(
    cfg: PolicyConfig, spec: Spec | None, custom: CustomModule | None, built_in_env: str | None
) -> type[BasePolicy]:
    """The algorithm's class, in the version for these actions and for a `model` in DI-engine's protocol."""
    algorithm: type[BasePolicy] = POLICY_REGISTRY.get(cfg.type)
    if not (issubclass(algorithm, Policy) and isinstance(spec, EnvSpec)):
        return algorithm
    for_the_actions = algorithm.for_actions(spec)
    if custom and custom.argument == "model":
        return with_di_engines_protocol(for_the_actions, cfg, spec, custom.module, built_in_env)
    return for_the_actions


def custom_network(experiment: Experiment) -> CustomModule | None:
    """A new instance of the user's network, if `policy.model.type` names one."""
    make_model = experiment.translation.make_model
    if make_model is None:
        return None
    with shared_generators_preserved():
        seed_shared_generators(derive_seed(experiment.run.seed, Stream.GLOBAL))
        try:
            return custom_module(make_model())
        except TypeError as error:
            raise ConfigError(f"policy.model's keys do not fit the class that its type names: {error}.") from error
