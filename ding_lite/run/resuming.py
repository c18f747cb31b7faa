"""Whether a config may continue a checkpoint's run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ding_lite.config.nesting import flattened, plain, value_in
from ding_lite.config.schema import option_paths
from ding_lite.experiment.checkpoint import read_checkpoint
from ding_lite.experiment.metrics import read_metrics, step_of
from ding_lite.experiment.run_folder import RunFolder, newest_folder, runs_named
from ding_lite.policy.settings import PolicyConfig
from ding_lite.run.experiment import Experiment, policy_config
from ding_lite.utils.errors import CheckpointError, brief
from ding_lite.utils.notices import inform, notify
from ding_lite.utils.redaction import redacted_keys

Resume = bool | str | os.PathLike[str]
"""True for the newest run of the config's `exp_name`, or one run's folder."""
_ONLY_CHECKS = (
    "obs_shape",
    "agent_num",
    "agent_obs_shape",
    "global_obs_shape",
    "action_shape",
    "action_space",
    "init_log_sigma",
    "dropout",
)
_GIVEN_ANEW = ("collect.data_path", "collect.demo_path")  # a checkpoint may hold only a description of the data
_FREE_TO_CHANGE = (
    "exp_name",
    "max_env_step",
    "max_train_iter",
    "max_seconds",
    "log_level",
    "trackers",
    "evaluation.baselines",
    "evaluation.baselines.",
    "evaluation.env.stop_value",
    "evaluation.env.manager.",
    "defaults",
    "parallel.",
    "tune.",
    "env.import_names",
    "env.stop_value",
    "env.collector_env_num",
    "env.manager.",
    "env.real_moves",
    "policy.import_names",
    "policy.compile",
    "policy.cuda",
    "policy.device",
    "policy.num_threads",
    "policy.eval.evaluator.eval_freq",
    "policy.learn.resume_training",
    "policy.learn.micro_batch_size",
    "policy.learn.learner.",
)


def folder_to_resume(resume: Resume, exp_name: str) -> Path:
    """The folder that `resume` names, or else the newest of `exp_name` and its siblings."""
    if not isinstance(resume, str | os.PathLike):
        return newest_folder(exp_name)
    if not (runs := runs_named(os.fspath(resume))) or runs[0] != Path(resume).expanduser().resolve():
        raise CheckpointError(f"There is no run to resume at {resume}.")
    return runs[0]


def refuse_to_start_over(folder: RunFolder) -> None:
    """For a folder with no `ckpt_last`. Only a run that stopped before it had anything to show may be overwritten."""
    path, advice = folder.path, "Start a new run without --resume."
    if (path / "config.json").is_file() and b'"ding_lite"' not in (path / "config.json").read_bytes():
        raise CheckpointError(f"{path} is not a ding_lite run: another program wrote its config.json.")
    kept = [file for file in folder.best.parent.glob("*.pth.tar") if file != folder.best]
    trained = any("eval/return_mean" in line and step_of(line) for line in read_metrics(path))
    if folder.best.exists():
        advice = "Start a new run from the best weights with --load-path."
        trained = trained or any(read_checkpoint(folder.best)["clock"][key] for key in ("env_step", "train_iter"))
    if trained or kept or (path / "result.json").exists():
        raise CheckpointError(f"{folder.last} is missing, and starting over would overwrite the run. {advice}")


def continuing(experiment: Experiment, checkpoint: Mapping[str, Any], path: Path) -> Experiment:
    """`experiment` with the run's own seed and limits where it gives none. Any other difference is refused."""
    saved, given = {"max_seconds": None, "evaluation": {"env": {}}} | checkpoint["config"], experiment.given
    inherited = [] if "seed" in given else ["seed"]
    if experiment.run.max_env_step is None and experiment.run.max_train_iter is None:
        inherited += ["max_env_step", "max_train_iter"] + ["max_seconds"] * (experiment.run.max_seconds is None)
    experiment = replace(experiment, run=experiment.run.model_copy(update={key: saved[key] for key in inherited}))
    saved["policy"] = policy_config(saved["policy"]).model_dump()  # with any options that are newer than the run
    if saved["policy"]["type"] == experiment.policy.type:
        experiment.follow_the_budget()
        _keep_its_defaults(experiment, saved["policy"])
    before, now = saved | {"env data": checkpoint["env"]["data"]}, experiment.resolved()
    data = before["env data"] and experiment.task.identity()["data"]  # release 1 did not ask a Gymnasium id's class
    changes = differences(before, now | {"env data": data}, _FREE_TO_CHANGE)
    if changes:
        advice = "Put them back, or start a new run from these weights with --load-path."
        raise CheckpointError("\n".join([f"The config no longer fits {path}. These keys differ:", *changes, advice]))
    start, started = (config["policy"]["learn"]["learner"]["hook"]["load_ckpt_before_run"] for config in (now, saved))
    if start and start != started and Path(start).expanduser().resolve() != path.resolve():
        notify(f"A run resumes from {path}, so {start} is not loaded. To start from that one, do not resume.")
    for key in "max_env_step", "max_train_iter":
        if saved[key] and now[key] != saved[key]:
            inform(f"The run's {key} was {saved[key]:,}, and is now {f'{now[key]:,}' if now[key] else 'unset'}.")
    return experiment


def _keep_its_defaults(experiment: Experiment, saved: Mapping[str, Any]) -> None:
    """An option that the config leaves out has the run's value, whatever today's default is."""
    now, options = experiment.policy.model_dump(), set(option_paths(type(experiment.policy)))
    changed = [
        key
        for key, value in flattened(saved).items()
        if key in options
        and key not in (*_GIVEN_ANEW, *redacted_keys(saved))
        and not _is_free(f"policy.{key}", _FREE_TO_CHANGE)
        and experiment.leaves_out(key)
        and plain(value) != plain(value_in(now, key))
    ]
    if changed:
        experiment.fill_in(kept := {key: value_in(saved, key) for key in changed})
        inform(f"The run keeps what it began with: {', '.join(f'policy.{key}={kept[key]}' for key in kept)}.")


def network_differences(cfg: PolicyConfig, checkpoint: Mapping[str, Any], free: Sequence[str] = ()) -> list[str]:
    """The options in which `cfg` would make other actions of the checkpoint's weights."""
    networks = (
        {"model": dict(one.model), "obs_norm": one.obs_norm}
        for one in (policy_config(checkpoint["config"]["policy"]), cfg)
    )
    before, now = ({"policy": section} for section in networks)
    return differences(before, now, [*free, *(f"policy.model.{key}" for key in _ONLY_CHECKS)])


def differences(
    saved: Mapping[str, Any], current: Mapping[str, Any], free: Sequence[str], where: str = "checkpoint"
) -> list[str]:
    before, now = flattened(plain(saved)), flattened(plain(current))
    return [
        f"  {key}: {brief(before.get(key))} in the {where}, {brief(now.get(key))} now"
        for key in before | now
        if before.get(key) != now.get(key) and not _is_free(key, free)
    ]


def _is_free(key: str, free: Sequence[str]) -> bool:
    return any(key == path or (path.endswith(".") and key.startswith(path)) for path in free)
