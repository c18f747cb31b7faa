"""What a new run takes from a checkpoint: the whole policy if it fits, and otherwise a teacher."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from ding_lite.model.custom import CustomModule
from ding_lite.model.inputs import image_axes
from ding_lite.model.trunk import Encoder
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.distillation import can_be_taught
from ding_lite.policy.env_policy import Policy
from ding_lite.run.experiment import policy_config
from ding_lite.run.loading import check_custom, check_env_fits, misfits_of, policy_from, restore_policy
from ding_lite.run.resuming import network_differences
from ding_lite.utils.errors import CheckpointError, ConfigError
from ding_lite.utils.notices import inform

_REWARD_MODULE, _POOL = "reward_module.", "pool."


def needs_a_handover(policy: BasePolicy, checkpoint: Mapping[str, Any]) -> bool:
    """Whether the checkpoint is of another algorithm, and its weights do not fit."""
    if checkpoint["config"]["policy"]["type"] == policy.cfg.type or not isinstance(policy, Policy):
        return False
    state = _for_a_new_run(policy, checkpoint["policy"])
    return bool(_differences(policy, checkpoint) or misfits_of(policy, state))


def warm_start(
    policy: BasePolicy, checkpoint: Mapping[str, Any], path: Path, custom: CustomModule | None
) -> Policy | None:
    """Returns the checkpoint's policy if `policy` has yet to learn to act like it."""
    if isinstance(policy, Policy) and needs_a_handover(policy, checkpoint):
        return _teacher_for(policy, checkpoint, path, custom)
    check_custom(checkpoint, path, custom)
    if differences := _differences(policy, checkpoint):
        raise ConfigError("\n".join([f"The weights in {path} are for another network:", *differences]))
    stream = policy.rng.bit_generator.state
    restore_policy(policy, {**checkpoint, "policy": _for_a_new_run(policy, checkpoint["policy"])}, path)
    policy.rng.bit_generator.state = stream
    inform(f"Starting from the policy in {path}.")
    return None


def _differences(policy: BasePolicy, checkpoint: Mapping[str, Any]) -> list[str]:
    """Two values of `float_images` are no difference if they make the same fields images."""
    cfg = policy.cfg
    if isinstance(policy, Policy):
        before = dict(policy_config(checkpoint["config"]["policy"]).model).get("float_images")
        fields = policy.inputs.layout.fields.values()
        if all(image_axes(field, before) == image_axes(field, cfg.model.float_images) for field in fields):
            cfg = cfg.model_copy(update={"model": cfg.model.model_copy(update={"float_images": before})})
    return network_differences(cfg, checkpoint)


def _for_a_new_run(policy: BasePolicy, saved: Mapping[str, Any]) -> dict[str, Any]:
    """A new run may turn curiosity on or off, and begins with no past selves."""
    new = policy.state_dict()
    theirs, ours = ({name for name in state if name.startswith(_REWARD_MODULE)} for state in (saved, new))
    renewed = (_POOL,) if theirs == ours else (_POOL, _REWARD_MODULE)
    kept = {name: value for name, value in saved.items() if not name.startswith(renewed)}
    return kept | {name: value for name, value in new.items() if name.startswith(renewed)}


def _teacher_for(student: Policy, checkpoint: Mapping[str, Any], path: Path, custom: CustomModule | None) -> Policy:
    check_env_fits(checkpoint, path, student.spec)
    its_own = None
    if checkpoint["custom_model"] and custom:
        its_own = CustomModule(copy.deepcopy(custom.module), checkpoint.get("custom_argument") or "model")
    try:
        teacher = policy_from(checkpoint, path, its_own, student.cfg)
    except (ConfigError, CheckpointError) as error:
        if not checkpoint["custom_model"]:
            raise
        raise CheckpointError(
            f"{error} The one module that you pass must serve both the old policy and {student.cfg.type}. "
            "If it cannot, record the old policy with collect_demo_data, clone that with bc, and start from the clone."
        ) from None
    assert isinstance(teacher, Policy)  # since its env fits
    source, target = teacher.cfg.type, student.cfg.type
    if obstacle := _obstacle(teacher, student):
        raise CheckpointError(
            f"{path} holds {source}'s weights, which do not fit {target}. Nor can {target} learn to act like it, since "
            + "\n".join([obstacle, *_differences(student, checkpoint)])
        )
    teacher.threads = student.threads
    student.obs_columns = dict(teacher.obs_columns)
    copied = " and ".join(_copy_what_fits(teacher, student))
    inform(
        f"Starting from the {source} policy in {path}. Its weights do not fit {target}, which first learns to act like "
        f"it.{f' Copied as they are: {copied}.' if copied else ''}"
    )
    return teacher


def _obstacle(teacher: Policy, student: Policy) -> str | None:
    same = f"Start a run of {teacher.cfg.type} from it instead."
    if student.plan.collection is None:
        return "it takes no env steps. Record the policy with -m collect, and give that as policy.collect.data_path."
    if teacher.players.agents or student.players.agents:
        return f"that does not work for a team. {same}"
    if teacher.state_size or student.state_size:
        return f"that does not work with a recurrent network. {same}"
    return None if can_be_taught(student) else f"its inspect() gives no probs, q or mean for its actions. {same}"


def _copy_what_fits(teacher: Policy, student: Policy) -> list[str]:
    """The layers that read observations: an image's encoder is too large to be learnt anew from a short handover."""
    pairs: list[tuple[str, nn.Module, nn.Module]] = [("the observations' scaling", teacher.inputs, student.inputs)]
    reads_the_same = not misfits_of(student.inputs, teacher.inputs.state_dict())
    if not reads_the_same and student.custom_argument and teacher.custom_argument:
        inform("Your encoder learns anew, since the two runs differ in how they scale observations.")
    for old, new in zip(teacher.trunk.acting[:1], student.trunk.acting) if reads_the_same else ():
        if isinstance(old, Encoder) and isinstance(new, Encoder):
            pairs += [("the image encoder", old.cnns, new.cnns), ("the sequence encoder", old.sets, new.sets)]
        else:
            pairs.append(("your encoder", old, new))
    fitting = [
        (name, old, new) for name, old, new in pairs if old.state_dict() and not misfits_of(new, old.state_dict())
    ]
    for _, old, new in fitting:
        new.load_state_dict(old.state_dict())
    return [name for name, _, _ in fitting]
