"""What a run says about how it read the config and the env, where the user may have meant something else."""

from collections.abc import Mapping
from typing import Any

from ding_lite.compat.actions import mention_scaling
from ding_lite.envs.contract.factories import is_atari
from ding_lite.model.inputs import MOST_ONE_HOT
from ding_lite.policy.env_policy import Policy
from ding_lite.run.env_section import EnvSection
from ding_lite.utils.notices import inform, notify
from ding_lite.utils.registry import MODEL_REGISTRY


def diagnose(envs: EnvSection, policy: Policy, given: Mapping[str, Any]) -> None:
    if policy.players.agents:
        inform(str(policy.players))
    keys = given["policy"].get("model", {})
    if policy.custom_argument and str(keys.get("type")) not in MODEL_REGISTRY:
        _mention_replaced_layers(policy, [key for key in keys if keys[key] is not None])
    for field in (policy.inputs.layout.fields[key] for key in policy.inputs.in_digits):
        inform(f"{field.label} has over {MOST_ONE_HOT:,} values, so the network reads its digits, each one-hot.")
    if envs.cls is None and policy.inputs.images and is_atari(envs.name):
        notify(
            f"{envs.name} gives raw frames, one at a time, from which little can be learnt. For the usual "
            "preprocessing, set env.type='atari'."
        )
    if envs.written_for_di_engine and "act_scale" not in given["env"]:
        mention_scaling(envs.name, policy.spec.action)


def _mention_replaced_layers(policy: Policy, keys: list[str]) -> None:
    replaced = ["_shape"] if policy.players.agents else ["_shape", "encoder_hidden"]  # a team's critics use the second
    if policy.trunk.custom is None:
        replaced += ["share_", "hidden", "layer_num", "dueling", "activation"]
    elif policy.custom_argument == "model":
        inform(f"model is the encoder: {policy.cfg.type} puts its own layers on its features.")
    if idle := [key for key in keys if any(part in key for part in replaced)]:
        what = f"{policy.custom_argument}= takes the place of the layers that these policy.model keys describe"
        notify(f"{what}: {', '.join(idle)}.")
