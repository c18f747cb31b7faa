"""Policies from checkpoints."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from torch import nn

from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.experiment.checkpoint import blaming, read_checkpoint
from ding_lite.model.custom import CustomModule
from ding_lite.policy.base import BasePolicy, Spec
from ding_lite.policy.settings import PolicyConfig
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.rl_utils.schedules import Clock
from ding_lite.run.experiment import policy_config, task_class
from ding_lite.utils.errors import CheckpointError
from ding_lite.utils.seeding import shared_generators_preserved


def load_trained(path: Path, custom: CustomModule | None) -> TrainedPolicy:
    checkpoint = read_checkpoint(path)
    policy: Any = policy_from(checkpoint, path, custom)
    run_dir = path.resolve().parent.parent if path.parent.name == "ckpt" else None
    return task_class(policy.cfg).trained(policy, run_dir, path, checkpoint["env"]["wrappers"])


def policy_from(
    checkpoint: Mapping[str, Any], path: Path, custom: CustomModule | None, beside: PolicyConfig | None = None
) -> BasePolicy:
    """It is on the CPU, or on the device that `beside` asks for."""
    check_custom(checkpoint, path, custom)
    place = dict(device=beside.device, cuda=beside.cuda) if beside else dict(device=None, cuda=False)
    with blaming(path, "config"):
        cfg = policy_config({**checkpoint["config"]["policy"], **place})
    spec = spec_in(checkpoint, path)
    built_in = checkpoint["config"]["env"].get("type") if checkpoint["env"].get("built_in") else None
    with shared_generators_preserved(), blaming(path, "spec") if custom is None else nullcontext():
        policy = task_class(cfg).new_policy(cfg, spec, 0, custom, Clock(**checkpoint["clock"]), built_in)
    restore_policy(policy, checkpoint, path)
    return policy


def check_custom(checkpoint: Mapping[str, Any], path: Path, custom: CustomModule | None) -> None:
    name, argument = checkpoint["custom_model"], checkpoint.get("custom_argument") or "model"
    if name and (custom is None or custom.argument != argument):
        raise CheckpointError(
            f"{path} was trained with your own network, {name}, and a checkpoint holds no code. "
            f"Pass a new one as {argument}=, as in load_policy(path, {argument}={name}(...))."
        )
    if custom is not None and not name:
        raise CheckpointError(f"{path} was trained with the built-in network, so leave out {custom.argument}=.")


def spec_in(checkpoint: Mapping[str, Any], path: Path) -> Spec:
    task = task_class(policy_config(checkpoint["config"]["policy"]))
    with blaming(path, "spec"):
        return task.read_spec(checkpoint["spec"])


def check_env_fits(checkpoint: Mapping[str, Any], path: Path, spec: Spec | None) -> None:
    before = spec_in(checkpoint, path)
    if spec is not None and not (type(before) is type(spec) and before.fits(spec)):
        then, now = ("on an env with", "this env has") if isinstance(before, EnvSpec) else ("from", "this is")
        raise CheckpointError(f"{path} was trained {then} {before}, but {now} {spec}.")


def restore_policy(policy: BasePolicy, checkpoint: Mapping[str, Any], path: Path) -> None:
    check_env_fits(checkpoint, path, policy.spec)
    if misfits := misfits_of(policy, checkpoint["policy"]):
        more = f"; and {len(misfits) - 3} more" if len(misfits) > 3 else ""
        raise CheckpointError(f"The weights in {path} do not fit this network. {'; '.join(misfits[:3])}{more}.")
    with blaming(path, "policy"):
        policy.load_state_dict(checkpoint["policy"])


def misfits_of(network: nn.Module, state: Mapping[str, Any]) -> list[str]:
    built, saved = _shapes(network.state_dict()), _shapes(state)
    return [
        f"{name}: {saved.get(name, 'absent')} there, {built.get(name, 'absent')} here"
        for name in built | saved
        if built.get(name, "absent") != saved.get(name, "absent")
    ]


def _shapes(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(getattr(value, "shape", ())) for name, value in state.items()}
