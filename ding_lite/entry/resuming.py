"""Whether a config may continue a checkpoint's run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ding_lite.config.nesting import flattened, plain
from ding_lite.entry.compiling import Experiment, policy_config
from ding_lite.utils.errors import CheckpointError, brief
from ding_lite.utils.notices import inform, notify

_ONLY_CHECKS = (
    "obs_shape",
    "agent_num",
    "agent_obs_shape",
    "global_obs_shape",
    "action_shape",
    "action_space",
    "init_log_sigma",
)
_FREE_TO_CHANGE = (
    "exp_name",
    "max_env_step",
    "max_train_iter",
    "log_level",
    "defaults",
    "parallel.",
    "env.import_names",
    "env.stop_value",
    "env.collector_env_num",
    "env.manager.",
    "policy.import_names",
    "policy.cuda",
    "policy.num_threads",
    "policy.eval.evaluator.eval_freq",
    "policy.learn.resume_training",
    "policy.learn.micro_batch_size",
    "policy.learn.learner.",
)


def continuing(experiment: Experiment, checkpoint: Mapping[str, Any], path: Path) -> Experiment:
    """`experiment` with the run's own seed and limits where it gives none. Any other difference is refused."""
    saved, given = dict(checkpoint["config"]), experiment.given
    inherited = [] if "seed" in given else ["seed"]
    if experiment.run.max_env_step is None and experiment.run.max_train_iter is None:
        inherited += ["max_env_step", "max_train_iter"]
    experiment = replace(experiment, run=experiment.run.model_copy(update={key: saved[key] for key in inherited}))
    saved["policy"] = policy_config(saved["policy"]).model_dump()  # with any options that are newer than the run
    before, now = saved | {"env data": checkpoint["env"]["data"]}, experiment.resolved()
    differences = _differences(before, now | {"env data": experiment.env.identity()["data"]}, _FREE_TO_CHANGE)
    if differences:
        advice = "Put them back, or start a new run from these weights with --load-path."
        raise CheckpointError(
            "\n".join([f"The config no longer fits {path}. These keys differ:", *differences, advice])
        )
    start, started = (own["policy"]["learn"]["learner"]["hook"]["load_ckpt_before_run"] for own in (now, saved))
    if start and start != started and Path(start).expanduser().resolve() != path.resolve():
        notify(f"A run resumes from {path}, so {start} is not loaded. To start from that one, do not resume.")
    for key in "max_env_step", "max_train_iter":
        if saved[key] and now[key] != saved[key]:
            inform(f"The run's {key} was {saved[key]:,}, and is now {f'{now[key]:,}' if now[key] else 'unset'}.")
    return experiment


def network_differences(cfg: Any, checkpoint: Mapping[str, Any]) -> list[str]:
    """The options in which `cfg` would make other actions of the checkpoint's weights."""
    own = (
        {"model": dict(one.model), "obs_norm": one.obs_norm}
        for one in (policy_config(checkpoint["config"]["policy"]), cfg)
    )
    before, now = ({"policy": section} for section in own)
    return _differences(before, now, [f"policy.model.{key}" for key in _ONLY_CHECKS])


def _differences(saved: Mapping[str, Any], current: Mapping[str, Any], free: Sequence[str]) -> list[str]:
    before, now = flattened(plain(saved)), flattened(plain(current))
    return [
        f"  {key}: {brief(before.get(key))} in the checkpoint, {brief(now.get(key))} now"
        for key in before | now
        if before.get(key) != now.get(key)
        and not any(key == own or (own.endswith(".") and key.startswith(own)) for own in free)
    ]
