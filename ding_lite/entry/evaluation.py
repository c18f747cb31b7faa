"""`eval`: score a checkpoint, and record what it does."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torch import nn

from ding_lite.compat.calls import with_input_cfg
from ding_lite.config.nesting import flattened, plain
from ding_lite.config.reading import ConfigSource
from ding_lite.engine.threads import torch_threads
from ding_lite.experiment.checkpoint import checked, checkpoint_path, read_checkpoint
from ding_lite.experiment.console import Console
from ding_lite.experiment.report import evaluation_sections
from ding_lite.experiment.run_folder import read_result
from ding_lite.model.custom import CustomModule, custom_module
from ding_lite.policy.base import BasePolicy
from ding_lite.run.env_section import EnvSetting
from ding_lite.run.experiment import Experiment, compile_experiment
from ding_lite.run.loading import check_env_fits, policy_from
from ding_lite.run.resuming import network_differences
from ding_lite.run.stored_config import config_in
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify
from ding_lite.utils.seeding import shared_generators_preserved
from ding_lite.worker.baselines import RANDOM
from ding_lite.worker.evaluation import FAILED, EvalRequest
from ding_lite.worker.evaluator import Evaluator
from ding_lite.worker.task import OpenRequest


@with_input_cfg
def eval(
    cfg: ConfigSource | None = None,
    seed: int | None = None,
    env_setting: EnvSetting | None = None,
    model: nn.Module | None = None,
    state_dict: Mapping[str, Any] | None = None,
    load_path: str | os.PathLike[str] | None = None,
    replay_path: str | os.PathLike[str] | None = None,
    *,
    encoder: nn.Module | None = None,
) -> float:
    """The mean return of the checkpoint at `load_path`, or of `state_dict`, a checkpoint already loaded.

    The policy is the checkpoint's; `cfg` supplies the env, and may be left out where the checkpoint can name it.
    Without `seed` the result is the score that was logged: for a run's folder the verdict's, on the same episodes,
    and for a checkpoint that of training's evaluation.
    `replay_path` is a folder for one video of each episode.
    """
    custom = custom_module(model, encoder)
    with ExitStack() as stack:
        experiment, checkpoint, path, policy, console = opened(cfg, env_setting, custom, state_dict, load_path, stack)
        task, video = experiment.task, replay_path or experiment.translation.replay_path
        root = checkpoint["config"]["seed"] if seed is None else seed
        task.open(
            OpenRequest(root, policy.clock, known=policy.spec, replay_path=os.fspath(video) if video else None), stack
        )
        check_env_fits(checkpoint, path, task.spec)
        is_as_logged = seed is None and len(task.eval_seeds) == len(checkpoint["eval_seeds"])
        if is_as_logged:
            task.eval_seeds = checkpoint["eval_seeds"]
        request = EvalRequest()
        is_folder = load_path is not None and Path(load_path).expanduser().is_dir()
        if is_folder and (chosen := (read_result(path.parent.parent) or {}).get("policy")):
            request = EvalRequest("score", chosen["rounds"] if is_as_logged else 1)
        evaluator = task.evaluator(policy)
        if isinstance(evaluator, Evaluator) and not experiment.run.evaluation.baselines:
            evaluator.rules = None
        evaluation = evaluator.play(request)
        if missing := sorted(_opponents_in(checkpoint["config"]) - _opponents_in(experiment.resolved())):
            notify(f"This score leaves out {', '.join(missing)}, unlike training's. Give the run's config with -c.")
    scores, episodes = evaluation.scores, "episodes" if len(evaluation.scores) > 1 else "episode"
    console.say(
        f"{path}, after {policy.clock.train_iter:,} gradient steps: mean return {evaluation.mean!r} over "
        f"{len(scores)} {episodes}, from {min(scores):.6g} to {max(scores):.6g}."
    )
    if failed := evaluation.more.get(FAILED):
        message = f"The env failed in {failed:.0%} of the episodes. Each counts as no better than the worst other."
        console.say(message, logging.WARNING)
    for section in evaluation_sections(evaluation.metrics()):
        console.say(f"\n{section.as_text()}")
    return evaluation.mean


def _opponents_in(config: Mapping[str, Any]) -> set[str]:
    """The user's, of a game."""
    self_play = config["policy"].get("self_play")
    return {*self_play["opponents"], *config["evaluation"].get("baselines", ())} - {RANDOM} if self_play else set()


def opened(
    cfg: ConfigSource | None,
    env_setting: EnvSetting | None,
    custom: CustomModule | None,
    state_dict: Mapping[str, Any] | None,
    load_path: str | os.PathLike[str] | None,
    stack: ExitStack,
) -> tuple[Experiment, dict[str, Any], Path, BasePolicy, Console]:
    """A checkpoint's policy, and the config of the env to play it in. `stack` undoes what playing it needs."""
    experiment = None if cfg is None else compile_experiment(cfg, env_setting)
    if experiment and load_path is None and state_dict is None:
        load_path = experiment.translation.load_path
    if (load_path is None) == (state_dict is None):
        raise ConfigError("Give one checkpoint: either its path (--load-path), or state_dict=.")
    path = Path("state_dict") if load_path is None else checkpoint_path(load_path)
    checkpoint = checked(state_dict, path) if load_path is None else read_checkpoint(path)
    experiment = experiment or compile_experiment(config_in(checkpoint, path, env_setting), env_setting)
    console = Console(experiment.run.log_level)
    stack.enter_context(console.saying_each_notice_once())
    stack.enter_context(shared_generators_preserved())
    left_out = [f"policy.{key}" for key in flattened(checkpoint["config"]["policy"]) if experiment.leaves_out(key)]
    if ignored := network_differences(experiment.policy, checkpoint, left_out):
        notify("\n".join(["The policy is the checkpoint's, so these options are not used:", *ignored]))
    before, now = (plain(env.get("wrappers") or []) for env in (checkpoint["config"]["env"], experiment.task.section()))
    if before != now:
        notify(f"The policy was trained with env.wrappers={before}, and now has {now}.")
    policy = policy_from(checkpoint, path, experiment.custom_or(custom), experiment.policy)
    policy.threads = stack.enter_context(torch_threads(policy.cfg.num_threads, policy.is_heavy))
    return experiment, checkpoint, path, policy, console
