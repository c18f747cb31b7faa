"""What a run says about how it read the config and the env, where the user may have meant something else."""

from ding_lite.compat.actions import mention_scaling
from ding_lite.envs.contract.factories import is_atari
from ding_lite.model.custom import CustomNetwork
from ding_lite.model.inputs import MOST_ONE_HOT
from ding_lite.policy.base import Policy
from ding_lite.run.env_section import EnvSection
from ding_lite.run.experiment import Experiment
from ding_lite.utils.notices import inform, notify
from ding_lite.worker.callbacks import Callback, Run


def describe(experiment: Experiment, policy: Policy) -> None:
    if policy.team:
        inform(str(policy.team))
    given = experiment.given["policy"].get("model", {})
    custom = next((part for part in policy.modules() if isinstance(part, CustomNetwork)), None)
    shaping = ["_shape", "encoder_hidden", "share_"]
    if custom and custom.is_encoder:
        inform(f"model is the encoder: {policy.cfg.type} puts its own layers on its {custom.width} features.")
    else:
        shaping += ["hidden", "layer_num", "dueling", "activation"]
    idle = [key for key in given if given[key] is not None and any(part in key for part in shaping)]
    if idle and policy.has_custom_model and not experiment.make_model:
        notify(f"model= takes the place of the layers that these policy.model keys describe: {', '.join(idle)}.")
    if not isinstance(experiment.env, EnvSection):
        return
    for field in (policy.inputs.layout.fields[key] for key in policy.inputs.in_digits):
        inform(f"{field.label} has over {MOST_ONE_HOT:,} values, so the network reads its digits, each one-hot.")
    if experiment.env.cls is None and policy.inputs.images and is_atari(experiment.env.name):
        notify(
            f"{experiment.env.name} gives raw frames, one at a time, from which little can be learnt. For the usual "
            "preprocessing, set env.type='atari'."
        )
    if experiment.env.written_for_di_engine and "act_scale" not in experiment.given["env"]:
        mention_scaling(experiment.env.name, policy.spec.action)
    if experiment.run.defaults != "di-engine" and "float_images" not in given and not policy.obs_as_given:
        _mention_float_images(policy)


def _mention_float_images(policy: Policy) -> None:
    for field in (policy.inputs.layout.fields[key] for key in policy.inputs.images):
        if field.dtype == "float32":
            notify(
                f"{field.label} has shape {field.shape}, so it is read as an image, and is not standardised. If it is "
                "a table of numbers, set policy.model.float_images=False; True confirms that it is an image."
            )


class _LimitWatch(Callback):
    def __init__(self, name: str, limit: int) -> None:
        self._name, self._limit = name, limit

    def after_evaluation(self, run: Run, metrics: dict[str, float]) -> None:
        if metrics.get("eval/length_mean", 0) > self._limit:
            notify(
                f"env.max_episode_steps is {self._limit:,}, but {self._name}'s episodes are longer. The key only goes "
                "to the env, which must end its own episodes, with info['TimeLimit.truncated'] = True."
            )


def watchers(experiment: Experiment) -> list[Callback]:
    """Gymnasium's `make` enforces `max_episode_steps`, so users expect that of a class of their own too."""
    limit = getattr(experiment.env.cfg, "max_episode_steps", None)
    return [_LimitWatch(experiment.env.name, limit)] if isinstance(limit, int) else []
