"""What a run says about how it read the config and the env, where the user may have meant something else."""

from ding_lite.compat.actions import mention_scaling
from ding_lite.compat.translating import has_the_users_step
from ding_lite.entry.resolve import Experiment
from ding_lite.envs.contract.factories import is_atari
from ding_lite.model.inputs import MOST_ONE_HOT
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.notices import inform, notify
from ding_lite.utils.registry import MODEL_REGISTRY
from ding_lite.worker.env_task import EnvTask


def diagnose(experiment: Experiment, policy: BasePolicy) -> None:
    if not (isinstance(policy, Policy) and isinstance(experiment.task, EnvTask)):
        return
    envs, given = experiment.task.training_envs, experiment.given
    if policy.players.agents:
        inform(str(policy.players))
    model_keys = given["policy"].get("model", {})
    if policy.custom_argument and str(model_keys.get("type")) not in MODEL_REGISTRY:
        _mention_replaced_layers(policy, [key for key in model_keys if model_keys[key] is not None])
    for key in policy.inputs.in_digits:
        label = policy.inputs.layout.fields[key].label
        inform(f"{label} has over {MOST_ONE_HOT:,} values, so the network reads its digits, each one-hot.")
    if envs.cfg.type is None and policy.inputs.images and is_atari(envs.name):
        notify(
            f"{envs.name} gives raw frames, one at a time, from which little can be learnt. For the usual "
            "preprocessing, set env.type='atari'."
        )
    is_for_di_engine = experiment.run.defaults == "di-engine" and has_the_users_step(envs.source.constructor)
    if is_for_di_engine and "act_scale" not in given["env"]:
        mention_scaling(envs.name, policy.spec.action)


def _mention_replaced_layers(policy: Policy, keys: list[str]) -> None:
    """Point out the `keys` under `policy.model` that describe layers which the user's network replaces."""
    replaced = ["_shape"] if policy.players.agents else ["_shape", "encoder_hidden"]  # a team's critics use the second
    if policy.trunk.custom is None:
        replaced += ["share_", "hidden", "layer_num", "dueling", "activation"]
    elif policy.custom_argument == "model":
        inform(f"model is the encoder: {policy.cfg.type} puts its own layers on its features.")
    if idle := [key for key in keys if any(part in key for part in replaced)]:
        what = f"{policy.custom_argument}= takes the place of the layers that these policy.model keys describe"
        notify(f"{what}: {', '.join(idle)}.")
