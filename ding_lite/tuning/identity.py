"""What a study's scores depend on, and whether a config may continue a stored study."""

from collections.abc import Mapping
from hashlib import file_digest
from pathlib import Path
from typing import Any

from ding_lite.config.comparing import differences, leaves_out
from ding_lite.config.describing import plain
from ding_lite.config.nesting import flattened, value_in, with_values
from ding_lite.entry.resolve import Experiment
from ding_lite.model.custom import CustomModule
from ding_lite.tuning.space import Values
from ding_lite.utils.errors import CheckpointError

FREE_TO_CHANGE = ("exp_name", "log_level", "trackers", "parallel", "tune", "policy.num_threads", "env.manager")


def inputs_of(experiment: Experiment, custom: CustomModule | None) -> dict[str, Any]:
    """What the scores depend on, outside the config."""
    dataset = experiment.policy.data_plan().dataset
    network = custom and f"{custom.argument}={type(custom.module).__name__}"
    inputs: dict[str, Any] = {"env data": experiment.task.identity().data, "your network": network}
    if custom:
        inputs["its weights"] = sum(each.numel() for each in custom.module.parameters())
    if dataset and isinstance(dataset.source, str) and (data := Path(dataset.source).expanduser()).is_file():
        with data.open("rb") as file:
            inputs["recorded data"] = file_digest(file, "sha256").hexdigest()[:12]
    return inputs


def kept_options(stored: Mapping[str, Any], experiment: Experiment) -> Values:
    """The stored study's values of the policy's options that the config omits, where the defaults now differ."""
    now = plain(experiment.policy.model_dump())
    if stored["policy"]["type"] != now["type"]:
        return {}
    return {
        f"policy.{key}": value
        for key, value in flattened(stored["policy"]).items()
        if leaves_out(experiment.translation.policy, key) and value != value_in(now, key)
    }


def check_same_study(stored: Mapping[str, Any], now: Mapping[str, Any], experiment: Experiment, folder: Path) -> None:
    """An option that is newer than the stored study may have its default."""
    known = flattened(stored["policy"])
    newer = {
        f"policy.{key}": value
        for key, value in flattened(now["policy"]).items()
        if key not in known and leaves_out(experiment.translation.policy, key)
    }
    if changes := differences(with_values(stored, newer), now, FREE_TO_CHANGE, "study"):
        advice = "Put them back, or start a new study."
        raise CheckpointError("\n".join([f"The config no longer fits the study in {folder}:", *changes, advice]))
