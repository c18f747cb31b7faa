"""Policies, new or from checkpoints."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from torch import nn

from ding_lite.compat.models import class_for
from ding_lite.compat.translating import translated
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.layout import flatten
from ding_lite.envs.manager.base import EnvManager
from ding_lite.experiment.checkpoint import blaming, checkpoint_path, read_checkpoint
from ding_lite.model.custom import take_over
from ding_lite.policy.base import Policy
from ding_lite.policy.trained import TrainedPolicy, trained
from ding_lite.rl_utils.schedules import Clock
from ding_lite.run.experiment import policy_class, policy_config
from ding_lite.utils.errors import CheckpointError, ConfigError
from ding_lite.utils.registry import POLICY_REGISTRY
from ding_lite.utils.seeding import seed_shared_generators, shared_generators_preserved


def load_policy(path: str | os.PathLike[str], model: nn.Module | None = None) -> TrainedPolicy:
    """The policy in a checkpoint, or the best one in a run folder. It needs no config and no env, and runs on the CPU.

    A policy trained with your own network needs `model`: a new instance of that network, which gets the weights.
    """
    file = checkpoint_path(path)
    return trained(policy_from(read_checkpoint(file), file, model), run_dir_of(file))


def create_policy(cfg: Mapping[str, Any], manager: EnvManager, seed: int = 0, model: nn.Module | None = None) -> Policy:
    """A new policy for a loop of your own, from a config's `policy` section, for the envs of a launched manager."""
    if policy_class(cfg).Task:
        raise ConfigError(f"{cfg['type']} learns from text, not from envs, so call serial_pipeline.")
    _, section, make_model = translated({}, cfg, theirs=False)
    own = policy_config(section)
    if own.learn.lr_scheduler and not own.learn.lr_scheduler.epoch_num:
        raise ConfigError("In a loop of your own the run's end is unknown, so learn.lr_scheduler needs epoch_num.")
    with shared_generators_preserved():
        seed_shared_generators(seed)
        return new_policy(own, manager.spec, seed, make_model() if make_model and model is None else model)


def new_policy(
    cfg: Any, spec: Any, seed: int, model: nn.Module | None, built_in_env: str | None = None, clock: Clock | None = None
) -> Policy:
    if model is not None:
        take_over(model)
    return class_for(POLICY_REGISTRY.get(cfg.type), cfg, spec, model, built_in_env)(cfg, spec, seed, model, clock)


def run_dir_of(checkpoint: Path) -> Path | None:
    return checkpoint.resolve().parent.parent if checkpoint.parent.name == "ckpt" else None


def policy_from(checkpoint: Mapping[str, Any], path: Path, model: nn.Module | None, cuda: bool = False) -> Policy:
    check_model(checkpoint, path, model)
    cfg = policy_config({**checkpoint["config"]["policy"], "cuda": cuda})
    with shared_generators_preserved():
        spec = spec_in(checkpoint, path)
        built_in_env = checkpoint["config"]["env"].get("type") if checkpoint["env"].get("built_in") else None
        with blaming(path, "spec") if model is None else nullcontext():
            policy = new_policy(cfg, spec, 0, model, built_in_env)
    restore_policy(policy, checkpoint, path)
    vars(policy.clock).update(checkpoint["clock"])
    return policy


def check_model(checkpoint: Mapping[str, Any], path: Path, model: nn.Module | None) -> None:
    if checkpoint["custom_model"] and model is None:
        raise CheckpointError(
            f"{path} was trained with your own network, {checkpoint['custom_model']}, and a checkpoint holds no code. "
            f"Pass a new one as model=, as in load_policy(path, model={checkpoint['custom_model']}(...))."
        )
    if model is not None and not checkpoint["custom_model"]:
        raise CheckpointError(f"{path} was trained with the built-in network, so leave out model=.")


def spec_in(checkpoint: Mapping[str, Any], path: Path) -> Any:
    kind = EnvSpec if "obs" in checkpoint["spec"] else POLICY_REGISTRY.get(checkpoint["config"]["policy"]["type"]).Spec
    with blaming(path, "spec"):
        spec = TypeAdapter(kind).validate_python(checkpoint["spec"])
        for layout in (spec.obs.observed, spec.action) if kind is EnvSpec else ():
            if flatten(layout.tree, layout.tree).keys() != layout.fields.keys():
                raise ValueError("its tree and its fields differ")
        return spec


def check_env_fits(checkpoint: Mapping[str, Any], path: Path, spec: EnvSpec) -> None:
    before = spec_in(checkpoint, path)
    if not (type(before) is type(spec) and before.fits(spec)):
        then, now = ("on an env with", "this env has") if isinstance(before, EnvSpec) else ("from", "this is")
        raise CheckpointError(f"{path} was trained {then} {before}, but {now} {spec}.")


def restore_policy(policy: Policy, checkpoint: Mapping[str, Any], path: Path) -> None:
    check_env_fits(checkpoint, path, policy.spec)
    own, saved = _shapes(policy.state_dict()), _shapes(checkpoint["policy"])
    misfits = [
        f"{name}: {saved.get(name, 'absent')} there, {own.get(name, 'absent')} here"
        for name in own | saved
        if own.get(name, "absent") != saved.get(name, "absent")
    ]
    if misfits:
        more = f"; and {len(misfits) - 3} more" if len(misfits) > 3 else ""
        raise CheckpointError(f"The weights in {path} do not fit this network. {'; '.join(misfits[:3])}{more}.")
    with blaming(path, "policy"):
        policy.load_state_dict(checkpoint["policy"])


def _shapes(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(getattr(value, "shape", ())) for name, value in state.items()}
