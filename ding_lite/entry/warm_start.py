"""What a new run takes from a checkpoint: the whole policy if it fits, and otherwise a teacher."""

import copy
import logging
from collections.abc import Mapping
from typing import Any

from torch import nn

from ding_lite.entry.policies import policy_from
from ding_lite.experiment.checkpoint import Checkpoint
from ding_lite.experiment.console import Console
from ding_lite.model.custom import CustomModule
from ding_lite.model.inputs import image_axes
from ding_lite.model.trunk import Encoder
from ding_lite.policy.base import TRANSFORMS, BasePolicy
from ding_lite.policy.building import (
    check_custom_fits,
    check_spec_fits,
    load_weights,
    misfits_of,
    network_differences,
    stored_policy_config,
)
from ding_lite.policy.distillation import can_be_taught
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.typical_step import TypicalStep
from ding_lite.utils.errors import CheckpointError, ConfigError
from ding_lite.utils.notices import inform
from ding_lite.worker.env_task import OpenEnvs
from ding_lite.worker.handover import Handover
from ding_lite.worker.learner import Learner
from ding_lite.worker.task import OpenTask, Task
from ding_lite.worker.training_sample import TrainingSample


def warm_start(policy: BasePolicy, checkpoint: Checkpoint, custom: CustomModule | None) -> Policy | None:
    """Load the checkpoint's weights. If they are another algorithm's and do not fit, return it as a teacher."""
    state, changes = _state_for_a_new_run(policy, checkpoint.policy), _differences(policy, checkpoint)
    is_another_algorithm = checkpoint.algorithm != policy.cfg.type
    if isinstance(policy, Policy) and is_another_algorithm and (changes or misfits_of(policy, state)):
        return _teacher_for(policy, checkpoint, custom)
    check_custom_fits(checkpoint, custom)
    if changes:
        raise ConfigError("\n".join([f"The weights in {checkpoint.path} are for another network:", *changes]))
    own_stream = policy.rng.bit_generator.state
    load_weights(policy, checkpoint.model_copy(update={"policy": state}))
    policy.rng.bit_generator.state = own_stream
    policy.typical_step = TypicalStep()  # this run's env may tell the time in another unit
    for optimiser in policy.optimisers:
        optimiser.brake = 1.0  # the old run's was for its own rate, and for its last, smallest steps
    inform(f"Starting from the policy in {checkpoint.path}.")
    return None


def hand_over(
    teacher: Policy,
    learner: Learner,
    opened: OpenTask,
    task: Task,
    sample: TrainingSample,
    deadline: float,
    console: Console,
) -> None:
    """Have the learner's policy learn to act like the teacher, in the training envs."""
    if task.opponent_options or not isinstance(opened, OpenEnvs):
        raise ConfigError("A run on a game can start only from weights that fit it, not from another algorithm's.")
    try:
        with opened.training_manager() as manager:
            Handover(teacher, learner, deadline).run(manager, sample.see)
    except KeyboardInterrupt:
        console.say("Interrupted in the handover, so nothing is saved. Start the run again.", logging.ERROR)
        raise


def _differences(policy: BasePolicy, checkpoint: Checkpoint) -> list[str]:
    """The options in which the policy's network differs from the checkpoint's.

    Two values of `float_images` are no difference if they make the same fields images.
    """
    free = []
    if isinstance(policy, Policy):
        before, now = dict(stored_policy_config(checkpoint).model).get("float_images"), policy.cfg.model.float_images
        if all(image_axes(field, before) == image_axes(field, now) for field in policy.inputs.layout.fields.values()):
            free = ["policy.model.float_images"]
    return network_differences(policy.cfg, checkpoint, free)


def _state_for_a_new_run(policy: BasePolicy, saved: Mapping[str, Any]) -> dict[str, Any]:
    """The saved state, fitted to the new run's rollout transforms, which may be others than the old run's."""

    def under(prefix: str, state: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in state.items() if name.startswith(prefix)}

    state = {name: value for name, value in saved.items() if not name.startswith(TRANSFORMS)}
    for name, transform in zip(policy.rollout_transforms, policy.active_transforms()):
        old, new = under(f"{TRANSFORMS}{name}.", saved), under(f"{TRANSFORMS}{name}.", policy.state_dict())
        state |= old if transform.carries_over and old.keys() == new.keys() else new
    return state


def _teacher_for(student: Policy, checkpoint: Checkpoint, custom: CustomModule | None) -> Policy:
    check_spec_fits(checkpoint, student.spec)
    path, teachers_network = checkpoint.path, None
    if checkpoint.custom_argument and custom:
        teachers_network = CustomModule(copy.deepcopy(custom.module), checkpoint.custom_argument)
    try:
        teacher = policy_from(checkpoint, teachers_network, student.cfg)
    except ConfigError as error:
        if not checkpoint.custom_model:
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
    message = f"Starting from the {source} policy in {path}. "
    message += f"Its weights do not fit {target}, which first learns to act like it."
    if copied := _copy_what_fits(teacher, student):
        message += f" Copied as they are: {' and '.join(copied)}."
    inform(message)
    return teacher


def _obstacle(teacher: Policy, student: Policy) -> str | None:
    """Why the student cannot learn from the teacher, if it cannot."""
    same = f"Start a run of {teacher.cfg.type} from it instead."
    if student.plan.collection is None:
        return "it takes no env steps. Record the policy with -m collect, and give that as policy.collect.data_path."
    if teacher.players.agents or student.players.agents:
        return f"that does not work for a team. {same}"
    if teacher.state_size or student.state_size:
        return f"that does not work with a recurrent network. {same}"
    return None if can_be_taught(student) else f"its inspect() gives no probs, q or mean for its actions. {same}"


def _copy_what_fits(teacher: Policy, student: Policy) -> list[str]:
    """Copy the layers that read observations, and return their names in words.

    An image encoder is too large to be learnt anew in a short handover.
    """
    pairs: list[tuple[str, nn.Module, nn.Module]] = [("the observations' scaling", teacher.inputs, student.inputs)]
    reads_the_same = not misfits_of(student.inputs, teacher.inputs.state_dict())
    if not reads_the_same and student.custom_argument and teacher.custom_argument:
        inform("Your encoder learns anew, since the two runs differ in how they scale observations.")
    encoders = zip(teacher.trunk.acting[:1], student.trunk.acting) if reads_the_same else ()
    for old, new in encoders:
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
