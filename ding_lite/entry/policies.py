"""Policies outside a run: from a checkpoint, or new for a loop of your own."""

import os
from collections.abc import Mapping
from typing import Any

from torch import nn

from ding_lite.compat.translating import translate
from ding_lite.envs.manager.base import EnvManager
from ding_lite.experiment.checkpoint import checkpoint_path
from ding_lite.model.custom import custom_module
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.rl_utils.schedules import Clock
from ding_lite.run.env_task import EnvTask
from ding_lite.run.experiment import policy_class, policy_config
from ding_lite.run.loading import load_trained
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.seeding import seed_shared_generators, shared_generators_preserved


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
    translation = translate({}, cfg, theirs=False)
    checked = policy_config(translation.policy)
    if checked.learn.lr_scheduler and not checked.learn.lr_scheduler.epoch_num:
        raise ConfigError("In a loop of your own the run's end is unknown, so learn.lr_scheduler needs epoch_num.")
    with shared_generators_preserved():
        seed_shared_generators(seed)
        custom = custom_module(translation.make_model() if translation.make_model and model is None else model, encoder)
        return EnvTask.new_policy(checked, manager.spec, seed, custom, Clock(), None)
