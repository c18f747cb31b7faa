"""The config that a checkpoint holds, as far as it can be used without importing or calling anything that it names."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ding_lite.compat.imports import is_built_in_module
from ding_lite.config.comparing import is_within
from ding_lite.config.nesting import flattened, merged, value_in, with_values
from ding_lite.entry.resume import folder_to_resume, seeds_in
from ding_lite.entry.train import TrainOptions
from ding_lite.experiment.checkpoint import CallRecord, Checkpoint, read_checkpoint
from ding_lite.experiment.run_folder import LAST, STUDY_FILE
from ding_lite.policy.building import stored_policy_config
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify
from ding_lite.utils.redaction import redacted_keys
from ding_lite.utils.registry import POLICY_REGISTRY, POLICY_SECTION_REGISTRY, TASK_REGISTRY
from ding_lite.worker.baselines import RANDOM
from ding_lite.worker.task import Task

_DATA_KEYS = {"collect.data_path", "collect.demo_path"}  # only training reads these
_DESCRIPTION = re.compile(r"<.+>")  # which a stored config has in place of an object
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
        top["constraints"] = stored["constraints"]
        return top | {"defaults": stored["defaults"], "env": env, "policy": policy, "evaluation": {"env": held_out}}


def config_for_estimating(checkpoint: Checkpoint) -> dict[str, Any]:
    """Enough to read the policy's own logs again."""
    stored = checkpoint.config
    with checkpoint.blamed_for_errors("config"):
        collect = stored["policy"].get("collect", {})
        if (
            not checkpoint.spec.get("table")
            or _DESCRIPTION.fullmatch(str(collect["data_path"]))
            or redacted_keys(collect)
        ):
            raise ConfigError(f"{checkpoint.path} does not name a file of logs to estimate by. {_REMEDY}")
        return {"env": stored["env"], "policy": {"collect": collect}}


def stored_run(
    folder: str | os.PathLike[str], options: TrainOptions, given_keys: Sequence[str] = ()
) -> tuple[dict[str, Any], CallRecord]:
    """The config that resumes the run in this folder, or the seeds' runs, and how its pipeline was called.

    A run that needs code, a secret or a connection is refused, unless the caller gives that again: in `options`, or by
    setting one of `given_keys`. The config leaves out the seed and the limits, which a resumed run inherits.
    """
    path = folder_to_resume(folder, "")
    if (path / STUDY_FILE).exists():
        raise ConfigError(f"{path} holds a study, not a run. Resume it with -m tune and its config.")
    runs = [path / f"seed{seed}" for seed in seeds_in(path)] or [path]
    saved = [run / LAST for run in runs if (run / LAST).exists()]
    if not saved:
        raise ConfigError(f"{path} has no {LAST}, so it has no config to resume with. {_REMEDY}")
    checkpoint = read_checkpoint(saved[0])
    stored = checkpoint.config
    with checkpoint.blamed_for_errors("config"):
        needs = _missing_code(checkpoint, options)
        needs += [words for key, words in _options_to_give_again(stored) if not is_within(key, given_keys)]
        if needs:
            raise ConfigError(
                f"{path} cannot be resumed from its stored config, since it needs {', '.join(needs)}. "
                "Repeat the command or the call that started it, with --resume or resume=."
            )
        config = {key: stored[key] for key in ("defaults", "trackers", "tune", "parallel", "constraints", "evaluation")}
        config["env"] = config_for_playing(checkpoint, has_env_setting=options.env_setting is not None)["env"]
        config["policy"] = _without_imports(stored["policy"])
    if checkpoint.call.user_code is None:
        notify(
            f"{path} is from a release that did not store a run's callbacks, env_setting or dynamic_seed=False. "
            "If it had any, stop it, and repeat the call that started it with resume=."
        )
    if runs != [path]:  # for the seeds that are yet to start
        config |= {key: stored[key] for key in ("max_env_step", "max_train_iter", "max_seconds")}
    return config | {"exp_name": str(path)}, checkpoint.call


def _missing_code(checkpoint: Checkpoint, options: TrainOptions) -> list[str]:
    """In words, the user's code that the run had and this call lacks."""
    had, has = checkpoint.call.user_code or [], options.user_code(checkpoint.algorithm)
    missing = [code for code in had if code not in has]
    if checkpoint.algorithm not in POLICY_REGISTRY and not missing:
        missing.append(f"the algorithm {checkpoint.algorithm}")
    if checkpoint.custom_model and options.custom is None:
        missing.append(f"your network {checkpoint.custom_model}")
    return missing


def _options_to_give_again(stored: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each option that is not taken from a stored config, and what it holds in words. `env` is checked apart."""
    for section in "env", "evaluation.env", "policy":
        for name in value_in(stored, f"{section}.import_names") or ():
            if not is_built_in_module(name):
                yield f"{section}.import_names", f"the module {name}"
    for name, rule in stored["evaluation"].get("baselines", {}).items():
        if rule not in (None, RANDOM):
            yield f"evaluation.baselines.{name}", f"the baseline {name}"
    for name in POLICY_SECTION_REGISTRY:
        section = stored["policy"].get(name)
        if section and POLICY_SECTION_REGISTRY.get(name).without_user_code(section) != section:
            yield f"policy.{name}", f"the functions in policy.{name}"
    for key, value in flattened(stored["policy"]).items():
        if isinstance(value, str) and _DESCRIPTION.fullmatch(value):
            yield f"policy.{key}", f"the object in policy.{key}"
    for key in redacted_keys(stored):
        yield key, f"the secret in {key}"
    # Somebody else may have written the file, so it must not choose where to connect, or what to run there.
    if stored["trackers"]:
        yield "trackers", "its trackers (--set trackers=...)"
    if stored["parallel"]["launcher"] != "local":
        yield "parallel", "its Ray cluster (--set parallel=...)"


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
