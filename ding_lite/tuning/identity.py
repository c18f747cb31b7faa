"""What a study's scores depend on, and whether a config may continue a stored study."""

from collections.abc import Mapping
from hashlib import file_digest
from pathlib import Path
from typing import Any

from ding_lite.config.comparing import differences, leaves_out
from ding_lite.config.describing import plain
from ding_lite.config.nesting import flattened, value_in, with_values
from ding_lite.entry.resolve import Experiment
from ding_lite.entry.resume import kept_env_options, with_newer_env_options
from ding_lite.tuning.plan import StudyPlan
from ding_lite.tuning.records import Values
from ding_lite.tuning.space import space_in_words
from ding_lite.utils.errors import CheckpointError

FREE_TO_CHANGE = ("exp_name", "log_level", "trackers", "parallel", "tune", "policy.num_threads", "env.manager")


def identity_of(plan: StudyPlan) -> dict[str, Any]:
    """The resolved config, the space, the network and the data, as `study.db` stores them: plain and without secrets.

    The added keys are phrases, because an error shows them to the user.
    """
    custom = plan.job.custom
    identity = plan.original | {
        "searched": space_in_words(plan.space),
        "scored with": plan.evaluation_values or None,
        "env data": plan.experiment.task.identity().data,
        "your network": None,
    }
    if custom:
        identity["your network"] = f"{custom.argument}={type(custom.module).__name__}"
        identity["its weights"] = sum(parameter.numel() for parameter in custom.module.parameters())
    data_file = _recorded_data_file(plan.experiment)
    if data_file:
        with data_file.open("rb") as file:
            identity["recorded data"] = file_digest(file, "sha256").hexdigest()[:12]
    return dict(plain(identity))


def kept_options(stored: Mapping[str, Any], experiment: Experiment) -> Values:
    """The stored study's value of each option that the config leaves out, where today's default is another."""
    policy = plain(experiment.policy.model_dump())
    if stored["policy"]["type"] != policy["type"]:
        return {}
    in_env = kept_env_options(stored["env"], experiment.translation.env, experiment.task)
    return {f"env.{key}": value for key, value in in_env.items()} | {
        f"policy.{key}": value
        for key, value in flattened(stored["policy"]).items()
        if leaves_out(experiment.translation.policy, key) and value != value_in(policy, key)
    }


def check_same_study(stored: Mapping[str, Any], now: Mapping[str, Any], experiment: Experiment, folder: Path) -> None:
    """Refuse an identity that differs from the stored one. An option newer than the study may have its default."""
    stored_options = flattened(stored["policy"])
    newer_options = {
        f"policy.{key}": value
        for key, value in flattened(now["policy"]).items()
        if key not in stored_options and leaves_out(experiment.translation.policy, key)
    }
    stored = with_values(with_newer_env_options(stored, experiment.task), newer_options)
    changes = differences(stored, now, FREE_TO_CHANGE, "study")
    if changes:
        advice = "Put them back, or start a new study."
        raise CheckpointError("\n".join([f"The config no longer fits the study in {folder}:", *changes, advice]))


def _recorded_data_file(experiment: Experiment) -> Path | None:
    dataset = experiment.policy.data_plan().dataset
    if not (dataset and isinstance(dataset.source, str)):
        return None
    path = Path(dataset.source).expanduser()
    return path if path.is_file() else None
