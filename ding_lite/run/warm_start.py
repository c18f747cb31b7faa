"""What a new run takes from a checkpoint: the whole policy if it fits, and otherwise a teacher."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from ding_lite.config.nesting import value_in
from ding_lite.data.rollout import Rollout
from ding_lite.model.custom import CustomModule
from ding_lite.model.trunk import Encoder
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.distillation import can_be_taught
from ding_lite.policy.env_policy import Policy
from ding_lite.run.experiment import Experiment
from ding_lite.run.loading import check_custom, check_env_fits, misfits_of, policy_from, restore_policy
from ding_lite.run.resuming import FIRST_EPSILON, network_differences
from ding_lite.utils.errors import CheckpointError, ConfigError
from ding_lite.utils.notices import inform
from ding_lite.worker.handover import Handover
from ding_lite.worker.learner import Learner

_REWARD_MODULE = "reward_module."
_EPSILON = 0.1
_SPREAD = 0.3  # the deviation of controls whose bounds are -1 and 1


def warm_start(
    policy: BasePolicy, checkpoint: Mapping[str, Any], path: Path, custom: CustomModule | None
) -> Policy | None:
    """Returns the checkpoint's policy if `policy` is of another algorithm, and has yet to learn to act like it."""
    whole = {**checkpoint, "policy": _with_fitting_reward_module(policy, checkpoint["policy"])}
    source, differences = checkpoint["config"]["policy"]["type"], network_differences(policy.cfg, checkpoint)
    if (
        source != policy.cfg.type
        and isinstance(policy, Policy)
        and (differences or misfits_of(policy, whole["policy"]))
    ):
        return _teacher_for(policy, checkpoint, path, custom)
    check_custom(checkpoint, path, custom)
    if differences:
        raise ConfigError("\n".join([f"The weights in {path} are for another network:", *differences]))
    stream = policy.rng.bit_generator.state
    restore_policy(policy, whole, path)
    policy.rng.bit_generator.state = stream
    inform(f"Starting from the policy in {path}.")
    return None


def hand_over(
    teacher: Policy, learner: Learner, experiment: Experiment, deadline: float, see: Callable[[Rollout], None]
) -> None:
    """Teach the learner's policy, which then explores only a little unless the config says otherwise."""
    student = learner.policy
    assert isinstance(student, Policy)
    if (least := value_in(student.cfg.model_dump(), "other.eps.end")) is not None:
        experiment.fill_in({FIRST_EPSILON: max(least, _EPSILON)})
        student.cfg = experiment.policy
    spread = _SPREAD if experiment.leaves_out("model.init_log_sigma") else None
    with experiment.task.training_envs(student.spec) as envs:
        inform(Handover(teacher, student, learner, spread, deadline).run(envs, see))


def _with_fitting_reward_module(policy: BasePolicy, saved: Mapping[str, Any]) -> dict[str, Any]:
    """A new run may turn curiosity on or off."""
    own = {name: value for name, value in policy.state_dict().items() if name.startswith(_REWARD_MODULE)}
    others = {name: value for name, value in saved.items() if not name.startswith(_REWARD_MODULE)}
    return dict(saved) if saved.keys() - others.keys() == own.keys() else others | own


def _teacher_for(student: Policy, checkpoint: Mapping[str, Any], path: Path, custom: CustomModule | None) -> Policy:
    check_env_fits(checkpoint, path, student.spec)
    its_own = None
    if checkpoint["custom_model"] and custom:
        its_own = CustomModule(copy.deepcopy(custom.module), checkpoint.get("custom_argument") or "model")
    teacher = policy_from(checkpoint, path, its_own, student.cfg.cuda)
    assert isinstance(teacher, Policy)  # since its env fits
    source, target = teacher.cfg.type, student.cfg.type
    if obstacle := _obstacle(teacher, student):
        raise CheckpointError(
            f"{path} holds {source}'s weights, which do not fit {target}. Nor can {target} learn to act like it, since "
            f"{obstacle}"
        )
    teacher.threads = student.threads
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
    for old, new in zip(teacher.trunk.acting[:1], student.trunk.acting):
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
