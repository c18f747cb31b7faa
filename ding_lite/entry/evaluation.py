"""`eval`: score a checkpoint, and make videos of its episodes."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from ding_lite.compat.calls import with_input_cfg
from ding_lite.config.comparing import leaves_out
from ding_lite.config.describing import plain
from ding_lite.config.nesting import flattened, value_in
from ding_lite.config.reading import ConfigSource
from ding_lite.engine.threads import torch_threads
from ding_lite.entry.policies import custom_network, policy_from
from ding_lite.entry.resolve import Experiment, resolve
from ding_lite.entry.stored_config import config_for_playing
from ding_lite.envs.section import EnvSetting
from ding_lite.experiment.checkpoint import Checkpoint, checkpoint_from, checkpoint_path, read_checkpoint
from ding_lite.experiment.console import Console
from ding_lite.experiment.report import evaluation_sections
from ding_lite.experiment.run_folder import read_result
from ding_lite.model.custom import CustomModule, custom_module
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.building import check_spec_fits, network_differences
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.fixed_action import FixedActionPolicy
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify
from ding_lite.utils.seeding import shared_generators_preserved
from ding_lite.worker.baselines import RANDOM
from ding_lite.worker.evaluation import FAILED, EvalRequest, Evaluation
from ding_lite.worker.evaluator import Evaluator
from ding_lite.worker.task import OpenRequest, OpenTask


class Playing(NamedTuple):
    """A checkpoint's policy, and the config of the env to play it in."""

    experiment: Experiment
    checkpoint: Checkpoint
    policy: BasePolicy
    console: Console
    stack: ExitStack

    def open_task(self, seed: int, video_folder: str | None = None) -> OpenTask:
        """Launch the evaluation envs, and check that the policy fits them."""
        request = OpenRequest(seed, self.policy.clock, weights_spec=self.policy.spec, video_folder=video_folder)
        opened = self.experiment.task.open(request, self.stack)
        check_spec_fits(self.checkpoint, opened.spec)
        return opened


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
    with loaded_for_playing(cfg, env_setting, custom_module(model, encoder), state_dict, load_path) as playing:
        experiment, checkpoint = playing.experiment, playing.checkpoint
        video = replay_path or experiment.translation.replay_path
        opened = playing.open_task(
            checkpoint.config["seed"] if seed is None else seed, os.fspath(video) if video else None
        )
        is_as_logged = seed is None and len(opened.eval_seeds) == len(checkpoint.eval_seeds)
        if is_as_logged:
            opened.eval_seeds = checkpoint.eval_seeds
        request = EvalRequest()
        if load_path is not None and Path(load_path).expanduser().is_dir():
            chosen = (read_result(checkpoint.path.parent.parent) or {}).get("policy")
            if chosen:
                request = EvalRequest("score", chosen["rounds"] if is_as_logged else 1)
        evaluator = opened.evaluator(playing.policy)
        if isinstance(evaluator, Evaluator) and not experiment.run.evaluation.baselines:
            evaluator.rules = None
        evaluation = evaluator.play(request)
        _mention_missing_opponents(experiment, checkpoint)
    _print_evaluation(evaluation, playing)
    return evaluation.mean


@contextmanager
def loaded_for_playing(
    cfg: ConfigSource | None,
    env_setting: EnvSetting | None,
    custom: CustomModule | None,
    state_dict: Mapping[str, Any] | None,
    load_path: str | os.PathLike[str] | None,
) -> Iterator[Playing]:
    """Load a checkpoint's policy and resolve its env's config, from the arguments of `eval`.

    Whatever the block opens through `stack` is closed at its end.
    """
    experiment = None if cfg is None else resolve(cfg, env_setting=env_setting, is_for_training=False)
    if experiment and load_path is None and state_dict is None:
        load_path = experiment.translation.load_path
    if (load_path is None) == (state_dict is None):
        raise ConfigError("Give one checkpoint: either its path (--load-path), or state_dict=.")
    if load_path is None:
        checkpoint = checkpoint_from(state_dict, Path("state_dict"))
    else:
        checkpoint = read_checkpoint(checkpoint_path(load_path))
    if experiment is None:
        config = config_for_playing(checkpoint, has_env_setting=env_setting is not None)
        experiment = resolve(config, env_setting=env_setting, is_for_training=False)
    if experiment.task.why_unplayable:
        raise ConfigError(f"This policy has nothing to play in, since {experiment.task.why_unplayable}.")
    console = Console(experiment.run.log_level)
    with ExitStack() as stack:
        stack.enter_context(console.saying_each_notice_once())
        stack.enter_context(shared_generators_preserved())
        _mention_other_options(experiment, checkpoint)
        policy = policy_from(checkpoint, custom or custom_network(experiment), experiment.policy)
        if checkpoint.fixed_action and isinstance(policy, Policy):
            policy = FixedActionPolicy(policy, checkpoint.fixed_action.value)
        policy.threads = stack.enter_context(torch_threads(policy.cfg.num_threads, policy.is_heavy))
        yield Playing(experiment, checkpoint, policy, console, stack)


def _mention_other_options(experiment: Experiment, checkpoint: Checkpoint) -> None:
    stored_keys = flattened(checkpoint.config["policy"])
    left_out = [f"policy.{key}" for key in stored_keys if leaves_out(experiment.translation.policy, key)]
    if ignored := network_differences(experiment.policy, checkpoint, left_out):
        notify("\n".join(["The policy is the checkpoint's, so these options are not used:", *ignored]))
    before, now = (plain(env.get("wrappers") or []) for env in (checkpoint.config["env"], experiment.task.section))
    if before != now:
        notify(f"The policy was trained with env.wrappers={before}, and now has {now}.")


def _mention_missing_opponents(experiment: Experiment, checkpoint: Checkpoint) -> None:
    def opponents_in(config: Mapping[str, Any]) -> set[str]:
        return {name for option in experiment.task.opponent_options for name in value_in(config, option) or ()}

    missing = sorted(opponents_in(checkpoint.config) - opponents_in(experiment.resolved()) - {RANDOM})
    if missing:
        notify(f"This score leaves out {', '.join(missing)}, unlike training's. Give the run's config with -c.")


def _print_evaluation(evaluation: Evaluation, playing: Playing) -> None:
    console, scores, metrics = playing.console, evaluation.scores, evaluation.metrics()
    episodes = "1 episode" if len(scores) == 1 else f"{len(scores)} episodes"
    fixed = playing.checkpoint.fixed_action
    which = f"the fixed action {fixed.name}" if fixed else f"after {playing.policy.clock.train_iter:,} gradient steps"
    console.say(
        f"{playing.checkpoint.path}, {which}: mean return "
        f"{evaluation.mean!r} over {episodes}, from {min(scores):.6g} to {max(scores):.6g}."
    )
    if failed := metrics.get(FAILED):
        message = f"The env failed in {failed:.0%} of the episodes. Each counts as no better than the worst other."
        console.say(message, logging.WARNING)
    for section in [*evaluation_sections(metrics), *playing.experiment.task.evaluation_sections(metrics)]:
        console.say(f"\n{section.as_text()}")
