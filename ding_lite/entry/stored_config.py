"""The config that a checkpoint holds, as far as it can be used without importing or calling anything that it names."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ding_lite.compat.imports import is_built_in_module
from ding_lite.config.nesting import flattened, merged, value_in, with_values
from ding_lite.entry.resume import folder_to_resume, seeds_in
from ding_lite.experiment.checkpoint import CallRecord, Checkpoint, read_checkpoint
from ding_lite.experiment.run_folder import LAST, STUDY_FILE
from ding_lite.policy.building import stored_policy_config
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.redaction import redacted_keys
from ding_lite.utils.registry import POLICY_REGISTRY, POLICY_SECTION_REGISTRY, TASK_REGISTRY
from ding_lite.worker.baselines import RANDOM
from ding_lite.worker.task import Task

_DATA_KEYS = {"collect.data_path", "collect.demo_path"}  # only training reads these
_DESCRIPTION = re.compile(r"<.+>")  # which a stored config has in place of an object
_TRACKER_LABELS = {"type", "experiment_name", "run_name", "project", "name", "group", "tags", "mode"}
_REMEDY = "Give the config with -c."


def config_for_playing(checkpoint: Checkpoint, has_env_setting: bool = False) -> dict[str, Any]:
    """Enough to play the policy in its env, on any machine. An env that needs the user's code is refused."""
    stored = checkpoint.config
    with checkpoint.blamed_for_errors("config"):
        task_class = TASK_REGISTRY.get(stored_policy_config(checkpoint).task)  # which refuses keys that would import
        env, held_out = _without_imports(stored["env"]), _without_imports(stored["evaluation"]["env"])
        if not has_env_setting:
            _check_env_needs_no_code(checkpoint, task_class, env, held_out)
        policy = _without_imports(stored["policy"])
        policy = with_values(policy, dict.fromkeys(_DATA_KEYS.intersection(redacted_keys(policy)), "unused"))
        for name in POLICY_SECTION_REGISTRY:
            if policy.get(name):
                policy[name] = POLICY_SECTION_REGISTRY.get(name).without_user_code(policy[name])
        if policy.get("device") not in (None, "cpu"):
            policy["device"] = "auto"
        top = {key: stored[key] for key in ("exp_name", "seed", "max_env_step", "max_train_iter", "log_level")}
        return top | {"defaults": stored["defaults"], "env": env, "policy": policy, "evaluation": {"env": held_out}}


def stored_run(folder: str | os.PathLike[str]) -> tuple[dict[str, Any], CallRecord]:
    """The config that resumes the run in this folder, or the seeds' runs, and how its pipeline was called.

    It leaves out the seed and the limits, which a resumed run inherits.
    """
    path = folder_to_resume(folder, "")
    if (path / STUDY_FILE).exists():
        raise ConfigError(f"{path} holds a study, not a run. Resume it with -m tune and its config.")
    runs = [path / f"seed{seed}" for seed in seeds_in(path)] or [path]
    saved = [run / LAST for run in runs if (run / LAST).exists()]
    if not saved:
        raise ConfigError(f"{path} has no {LAST}, so it has no config to resume with. {_REMEDY}")
    checkpoint = read_checkpoint(saved[0])
    with checkpoint.blamed_for_errors("config"):
        config = _config_for_resuming(checkpoint, path)
    if runs != [path]:  # for the seeds that are yet to start
        config |= {key: checkpoint.config[key] for key in ("max_env_step", "max_train_iter", "max_seconds")}
    return config, checkpoint.call


def _config_for_resuming(checkpoint: Checkpoint, folder: Path) -> dict[str, Any]:
    stored = checkpoint.config
    needs = _user_code_of(checkpoint)
    if needs:
        raise ConfigError(
            f"{folder} cannot be resumed from its stored config, since it needs {', '.join(needs)}. "
            "Repeat the command or the call that started it, with --resume or resume=."
        )
    playing = config_for_playing(checkpoint)
    sections = {key: stored[key] for key in ("defaults", "trackers", "parallel", "evaluation")}
    policy = _without_imports(stored["policy"])
    return sections | {"exp_name": str(folder), "env": playing["env"], "policy": policy}


def _user_code_of(checkpoint: Checkpoint) -> list[str]:
    """In words, what the run used that only the user can give again. The env is checked apart from this."""
    stored, needs = checkpoint.config, list(checkpoint.call.user_code)
    if checkpoint.custom_model:
        needs.append(f"your network {checkpoint.custom_model}")
    if not needs and not POLICY_REGISTRY.is_built_in(checkpoint.algorithm):
        needs.append(f"the algorithm {checkpoint.algorithm}")
    for section in "env", "evaluation.env", "policy":
        modules = value_in(stored, f"{section}.import_names") or ()
        needs += [f"the module {name}" for name in modules if not is_built_in_module(name)]
    for name, rule in stored["evaluation"].get("baselines", {}).items():
        if rule not in (None, RANDOM):
            needs.append(f"the baseline {name}")
    for name in POLICY_SECTION_REGISTRY:
        section = stored["policy"].get(name)
        if section and POLICY_SECTION_REGISTRY.get(name).without_user_code(section) != section:
            needs.append(f"the functions in policy.{name}")
    for key, value in flattened(stored["policy"]).items():
        if isinstance(value, str) and _DESCRIPTION.fullmatch(value):
            needs.append(f"the object in policy.{key}")
    # These say where to connect, and what to run there. That is never taken from a file that another may have written.
    if any(isinstance(entry, Mapping) and not entry.keys() <= _TRACKER_LABELS for entry in stored["trackers"]):
        needs.append("your trackers' arguments")
    needs += [f"parallel.{key}" for key in ("address", "host", "runtime_env") if stored["parallel"].get(key)]
    return needs + [f"the secret in {key}" for key in redacted_keys(stored)]


def _check_env_needs_no_code(
    checkpoint: Checkpoint, task_class: type[Task], env: Mapping[str, Any], held_out: Mapping[str, Any]
) -> None:
    for section in env, merged(env, held_out):
        key = checkpoint.env.unplain_key or task_class.key_naming_code(section, checkpoint.env.built_in)
        if key:
            name, holder = ("evaluation.env", held_out) if key in held_out else ("env", section)
            value = value_in(holder, key)
            raise ConfigError(
                f"{checkpoint.path} cannot rebuild its env by itself ({name}.{key} is {value}). {_REMEDY}"
            )


def _without_imports(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key != "import_names"}
