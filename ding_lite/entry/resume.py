"""Resuming a run: finding its folder, deciding whether a config may continue it, and restoring its state.

A run calls `reopen_run` first. Then `resolve` calls `inherited_options`, `kept_policy_options`, `kept_env_options`
and `check_continues`, and `train` calls `resumed_position` and `resumed_learner`.
"""

import os
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ding_lite.config.comparing import differences, is_within
from ding_lite.config.describing import plain, same_description
from ding_lite.config.nesting import flattened, value_in
from ding_lite.config.schema import option_paths
from ding_lite.engine.devices import restore_generator
from ding_lite.entry.session import Session
from ding_lite.entry.settings import RunConfig
from ding_lite.experiment.checkpoint import Checkpoint, History, read_buffer, read_checkpoint
from ding_lite.experiment.metrics import Line, read_metrics, step_of
from ding_lite.experiment.report import last_evaluation
from ding_lite.experiment.run_folder import STUDY_FILE, RunFolder, newest_folder, runs_named
from ding_lite.model.custom import CustomModule
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.building import check_custom_fits, load_weights, stored_policy_config
from ding_lite.policy.data_plan import Replay
from ding_lite.policy.settings import PolicyConfig
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import CheckpointError, ConfigError
from ding_lite.utils.notices import inform, notify
from ding_lite.utils.redaction import redacted_keys
from ding_lite.worker.interrupts import Interrupts
from ding_lite.worker.learner import Learner
from ding_lite.worker.task import OpenTask, Task

Resume = bool | str | os.PathLike[str]
"""True for the newest run of the config's `exp_name`, or one run's folder."""
FREE_TO_CHANGE = (
    "exp_name",
    "max_env_step",
    "max_train_iter",
    "max_seconds",
    "log_level",
    "trackers",
    "defaults",
    "parallel",
    "tune",
    "evaluation.baselines",
    "evaluation.env.stop_value",
    "evaluation.env.manager",
    "env.import_names",
    "env.stop_value",
    "env.collector_env_num",
    "env.manager",
    "policy.import_names",
    "policy.compile",
    "policy.cuda",
    "policy.device",
    "policy.num_threads",
    "policy.eval.evaluator.eval_freq",
    "policy.learn.resume_training",
    "policy.learn.micro_batch_size",
    "policy.learn.learner",
)
_GIVEN_ANEW = ("collect.data_path", "collect.demo_path")  # a checkpoint may hold only a description of the data
_LOAD_PATH = "policy.learn.learner.hook.load_ckpt_before_run"


class Histories(NamedTuple):
    latest: History
    best: History | None = None  # in `ckpt_best`, if there is one that still counts


def wanted_resume(resume: Resume, config: Mapping[str, Any], exp_name: str) -> Resume:
    """`resume`, or else True if `policy.learn.resume_training` is set and there is a run to resume."""
    return resume or bool(value_in(config, "policy.learn.resume_training") and runs_named(exp_name))


def folder_to_resume(resume: Resume, exp_name: str) -> Path:
    """The folder that `resume` names, or else the newest of `exp_name` and its siblings."""
    if not isinstance(resume, str | os.PathLike):
        return newest_folder(exp_name)
    runs = runs_named(os.fspath(resume))
    if not runs or runs[0] != Path(resume).expanduser().resolve():
        raise CheckpointError(f"There is no run to resume at {resume}.")
    return runs[0]


def seeds_in(folder: Path) -> list[int]:
    """The seeds of a folder that holds one run for each. Empty for any other folder."""
    if (folder / "config.json").exists():
        return []
    names = (run.name.removeprefix("seed") for run in folder.glob("seed*") if run.is_dir())
    return sorted(int(name) for name in names if name.isdecimal())


def reopen_run(resume: Resume, exp_name: str, session: Session) -> Checkpoint | None:
    """Lock the folder of the run to resume, and read its `ckpt_last`. None if the run is new, or starts over."""
    if not resume:
        return None
    path = folder_to_resume(resume, exp_name)
    if seeds := seeds_in(path):
        flags = " ".join(f"-s {seed}" for seed in seeds)
        raise ConfigError(f"{path} holds several seeds' runs. Resume them with: {flags} --resume")
    if (path / STUDY_FILE).exists():
        raise ConfigError(f"{path} holds a study, not a run. Resume it with -m tune and its config.")
    folder = session.lock(path)
    if not folder.last.exists():
        _refuse_to_overwrite(folder)
        inform(f"{folder.path} stopped before its first checkpoint, so it starts over.")
        return None
    try:
        return read_checkpoint(folder.last)
    except CheckpointError as error:
        raise CheckpointError(f"{error} To start a new run from the best weights, use --load-path {path}.") from None


def inherited_options(checkpoint: Checkpoint, run: RunConfig) -> dict[str, Any]:
    """The run's own seed and limits, where the config gives none."""
    keys = [] if "seed" in run.model_fields_set else ["seed"]
    if run.max_env_step is None and run.max_train_iter is None:
        keys += ["max_env_step", "max_train_iter"]
        if run.max_seconds is None:
            keys.append("max_seconds")
    return {key: checkpoint.config[key] for key in keys}


def kept_policy_options(checkpoint: Checkpoint, policy: PolicyConfig) -> dict[str, Any]:
    """By dotted path, the run's value of each option under `policy` that holds if the config leaves it out."""
    if checkpoint.algorithm != policy.type:
        return {}
    stored = stored_policy_config(checkpoint).model_dump()  # with any options that are newer than the run
    options = set(option_paths(type(policy))).difference(_GIVEN_ANEW, redacted_keys(stored))
    return {
        key: value
        for key, value in flattened(stored).items()
        if key in options and not is_within(f"policy.{key}", FREE_TO_CHANGE)
    }


def kept_env_options(stored: Mapping[str, Any], given: Mapping[str, Any], task: Task) -> dict[str, Any]:
    """From a `stored` env section, the keys that the env's class keeps, where the user's section leaves them out."""
    return {key: stored[key] for key in task.hooks.kept_on_resume if key not in given and stored.get(key) is not None}


def with_newer_env_options(stored: Mapping[str, Any], task: Task) -> dict[str, Any]:
    """A stored config, with the default of each option that the env has gained since."""
    fields = task.hooks.config_schema.model_fields if task.hooks.config_schema else {}
    defaults = {name: field.default for name, field in fields.items() if isinstance(field.default, int | float | str)}
    return {**stored, "env": defaults | stored["env"]}


def check_continues(checkpoint: Checkpoint, config: Mapping[str, Any], task: Task, as_a_new_run: PolicyConfig) -> None:
    """Refuse a resolved `config` that differs from the run's, and say what is kept and what has changed."""
    stored = with_newer_env_options(checkpoint.config, task) | {"policy": stored_policy_config(checkpoint).model_dump()}
    free = [*FREE_TO_CHANGE, *(f"env.{key}" for key in task.hooks.free_on_resume)]
    changes = differences(stored, config, free)
    if checkpoint.env.data is not None:
        changes += differences({"env data": checkpoint.env.data}, {"env data": task.identity().data}, ())
    if changes:
        advice = "Put them back, or start a new run from these weights with --load-path."
        if not checkpoint.clock.restored().steps:
            advice = "The run has not trained yet, so start it anew, without --resume."
        problem = f"The config no longer fits {checkpoint.path}. These keys differ:"
        raise CheckpointError("\n".join([problem, *changes, advice]))
    _mention_kept_options(config["policy"], as_a_new_run.model_dump())
    start = value_in(config, _LOAD_PATH)
    if (
        start
        and start != value_in(stored, _LOAD_PATH)
        and Path(start).expanduser().resolve() != checkpoint.path.resolve()
    ):
        notify(
            f"A run resumes from {checkpoint.path}, so {start} is not loaded. To start from that one, do not resume."
        )
    for key in "max_env_step", "max_train_iter":
        if stored[key] and config[key] != stored[key]:
            now = f"{config[key]:,}" if config[key] else "unset"
            inform(f"The run's {key} was {stored[key]:,}, and is now {now}.")


def resumed_position(checkpoint: Checkpoint, folder: RunFolder, custom: CustomModule | None) -> tuple[Clock, Line]:
    """The run's clock, and the metrics of its last evaluation. Lines past the checkpoint tell of lost training."""
    check_custom_fits(checkpoint, custom)
    clock = checkpoint.clock.restored()
    inform(f"Resuming {folder.path} from {clock.env_step:,} env steps.")
    position = clock.env_step, clock.train_iter
    lines = [line for line in read_metrics(folder.path) if (line["env_step"], line["train_iter"]) <= position]
    return clock, last_evaluation(lines)


def resumed_learner(
    checkpoint: Checkpoint, folder: RunFolder, policy: BasePolicy, opened: OpenTask, interrupts: Interrupts
) -> tuple[Learner, Histories]:
    """Restore the new policy's weights and optimisers, the replay buffer, the scores and the random generators."""
    load_weights(policy, checkpoint)
    learner = Learner(policy, opened.batch_source(policy), interrupts)
    if folder.buffer.exists():
        with read_buffer(folder.buffer, checkpoint, policy.plan.sequence_steps) as arrays:
            learner.restore(arrays)
    elif isinstance(policy.plan.source, Replay):
        notify(f"{folder.buffer} is missing, so the replay buffer starts empty.")
    best = _best_history(folder, policy)
    latest = checkpoint.history.model_copy(update={"best_eval_value": best.eval_value if best else None}, deep=True)
    with checkpoint.blamed_for_errors("random"):
        torch.set_rng_state(checkpoint.random.torch)
        restore_generator(policy.device, checkpoint.random.model_dump(exclude_none=True))
        random.setstate(checkpoint.random.python)
    return learner, Histories(latest, best)


def _best_history(folder: RunFolder, policy: BasePolicy) -> History | None:
    """The history in `ckpt_best`, which may be newer than `ckpt_last`. None if there is no best that still counts."""
    if not folder.best.exists():
        return None
    try:
        best = read_checkpoint(folder.best)
    except CheckpointError as error:
        kept = folder.best.replace(folder.best.with_name(f"{folder.best.name}.damaged"))
        notify(f"{error} It is kept as {kept.name}, and the best checkpoint is chosen anew from here on.")
        return None
    # A score from before the env's mask was obeyed may have been earned with illegal actions.
    before, now = (set(value_in(spec, "obs.fields") or ()) for spec in (best.spec, policy.spec.to_plain()))
    return best.history if best.history.is_trained and before == now else None


def _mention_kept_options(policy: Mapping[str, Any], as_a_new_run: Mapping[str, Any]) -> None:
    kept = [
        f"policy.{key}={value}"
        for key, value in flattened(plain(policy)).items()
        if not same_description(value, plain(value_in(as_a_new_run, key)))
    ]
    if kept:
        inform(f"The run keeps what it began with: {', '.join(kept)}.")


def _refuse_to_overwrite(folder: RunFolder) -> None:
    """Refuse a folder with no `ckpt_last`, unless its run stopped before it had anything to show."""
    path, advice = folder.path, "Start a new run without --resume."
    if (path / "config.json").is_file() and b'"ding_lite"' not in (path / "config.json").read_bytes():
        raise CheckpointError(f"{path} is not a ding_lite run: another program wrote its config.json.")
    other_checkpoints = [file for file in folder.best.parent.glob("*.pth.tar") if file != folder.best]
    has_trained = any("eval/return_mean" in line and step_of(line) for line in read_metrics(path))
    if folder.best.exists():
        advice = "Start a new run from the best weights with --load-path."
        has_trained = has_trained or read_checkpoint(folder.best).clock.restored().steps > 0
    if has_trained or other_checkpoints or (path / "result.json").exists():
        raise CheckpointError(f"{folder.last} is missing, and starting over would overwrite the run. {advice}")
