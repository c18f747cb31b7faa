"""The pipelines, as users call them, and the one path that every run takes."""

import copy
import os
import signal
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from easydict import EasyDict
from torch import nn

from ding_lite.compat.calls import PolicyAndStop, with_input_cfg
from ding_lite.config.nesting import merged
from ding_lite.config.reading import ConfigSource, load_config
from ding_lite.entry.many import InThisProcess, Variant, run_many
from ding_lite.entry.report import after_the_run, report, report_failure
from ding_lite.entry.resolve import Experiment, policy_class, resolve, top_level
from ding_lite.entry.result import Result
from ding_lite.entry.resume import Resume, reopen_run, wanted_resume
from ding_lite.entry.session import HowToResume, Session, is_inside_a_run, open_session
from ding_lite.entry.stored_config import stored_run
from ding_lite.entry.train import TrainOptions, train
from ding_lite.envs.section import EnvSetting
from ding_lite.model.custom import custom_module
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.worker.callbacks import Callback, listed_callbacks
from ding_lite.worker.interrupts import Terminated

FurtherRuns = Mapping[str, Mapping[str, Any]]
"""By subfolder, the keys to lay over a run's config."""


def run_pipeline(
    config: Mapping[str, Any], resume: Resume, options: TrainOptions, how_to_resume: HowToResume
) -> TrainedPolicy:
    """One run from its config to its report. Every pipeline and the command line come through here."""
    run = top_level(config)
    if is_inside_a_run():  # the outer run says how to resume the whole
        how_to_resume = None
    with open_session(run.log_level) as session:
        checkpoint = reopen_run(wanted_resume(resume, config, run.exp_name), run.exp_name, session)
        experiment = resolve(config, checkpoint, options.env_setting)
        further_runs = _further_runs_of(experiment)
        final_runs = experiment.task.hooks.final_runs
        for_other_runs = TrainOptions(custom=copy.deepcopy(options.custom) if further_runs or final_runs else None)
        result = None
        try:
            result = train(experiment, session, options)
            if further_runs and result.choice:
                _train_further_runs(result, further_runs, for_other_runs, session)
            result, sections = after_the_run(result)
            if final_runs and result.choice and not options.env_setting:
                runs = final_runs(EasyDict(experiment.resolved()), result.policy)
                _train_further_runs(result, runs, for_other_runs, session)
            report(result, sections, session)
        except BaseException as error:
            report_failure(error, experiment, result, session, how_to_resume)
            raise
        return result.policy


def run_variant(variant: Variant, options: TrainOptions, how_to_resume: HowToResume) -> None:
    """One of many runs, in its own folder. A run that is there already is resumed."""
    config = merged(variant.config, {"exp_name": variant.folder})
    has_begun = variant.folder.is_dir() and any(variant.folder.iterdir())
    run_pipeline(config, has_begun, replace(options, custom=copy.deepcopy(options.custom)), how_to_resume)


@with_input_cfg
def serial_pipeline(
    cfg: ConfigSource | None = None,
    seed: int | None = None,
    env_setting: EnvSetting | None = None,
    model: nn.Module | None = None,
    max_train_iter: int | None = None,
    max_env_step: int | None = None,
    dynamic_seed: bool = True,
    callbacks: Iterable[Callback] = (),
    *,
    resume: Resume = False,
    encoder: nn.Module | None = None,
    max_seconds: float | None = None,
) -> TrainedPolicy:
    """Train, and return the run's policy: its last weights, or its best if those are clearly better.

    `cfg` is a path, a dict or a `(main_config, create_config)` pair, and is not changed. `seed` (by default the
    config's, or 0) and the three limits win over the config's. `model` is your own network, and `encoder` your own
    module from observations to features, under our heads; either is trained in place.
    With `dynamic_seed=False` each training env replays one seed. `resume=True` continues the newest run in
    `exp_name`, and `resume=folder` that very run, for which `cfg` may be left out.
    """
    options = TrainOptions(custom_module(model, encoder), listed_callbacks(callbacks), env_setting, dynamic_seed)
    overrides = dict(seed=seed, max_train_iter=max_train_iter, max_env_step=max_env_step, max_seconds=max_seconds)
    return _run_for_a_caller("serial_pipeline", cfg, overrides, resume, options)


serial_pipeline_onpolicy = serial_pipeline
serial_pipeline_reward_model_onpolicy = serial_pipeline_reward_model_offpolicy = serial_pipeline


@with_input_cfg
def serial_pipeline_offline(
    cfg: ConfigSource,
    seed: int | None = None,
    env_setting: EnvSetting | None = None,
    model: nn.Module | None = None,
    max_train_iter: int | None = None,
    callbacks: Iterable[Callback] = (),
    *,
    resume: Resume = False,
    encoder: nn.Module | None = None,
    max_seconds: float | None = None,
) -> PolicyAndStop:
    """`serial_pipeline` for the algorithms that learn from `policy.collect.data_path`. The env only evaluates."""
    config = load_config(cfg)
    section = top_level(config).policy
    if not policy_class(section).Config.offline:
        raise ConfigError(
            f"{section['type']} learns from an env, so call serial_pipeline. "
            "From recorded data, these learn: bc, cql, iql, td3_bc."
        )
    options = TrainOptions(custom_module(model, encoder), listed_callbacks(callbacks), env_setting)
    overrides = dict(seed=seed, max_train_iter=max_train_iter, max_seconds=max_seconds)
    return PolicyAndStop(_run_for_a_caller("serial_pipeline_offline", config, overrides, resume, options))


@with_input_cfg
def serial_pipeline_bc(
    cfg: ConfigSource,
    seed: int,
    data_path: str | os.PathLike[str],
    model: nn.Module | None = None,
    max_iter: int | None = None,
    *,
    encoder: nn.Module | None = None,
) -> PolicyAndStop:
    """`serial_pipeline_offline`, with DI-engine's arguments."""
    config = merged(load_config(cfg), dict(policy=dict(collect=dict(data_path=data_path))))
    return serial_pipeline_offline(config, seed, model=model, max_train_iter=max_iter, encoder=encoder)


@with_input_cfg
def parallel_pipeline(
    cfg: ConfigSource | None = None,
    seed: int | None = None,
    *,
    env_setting: EnvSetting | None = None,
    model: nn.Module | None = None,
    max_train_iter: int | None = None,
    max_env_step: int | None = None,
    dynamic_seed: bool = True,
    callbacks: Iterable[Callback] = (),
    resume: Resume = False,
    encoder: nn.Module | None = None,
    max_seconds: float | None = None,
) -> TrainedPolicy:
    """As `serial_pipeline`, but collecting, learning and evaluating at the same time. See the config's `parallel`."""
    custom = custom_module(model, encoder)
    options = TrainOptions(custom, listed_callbacks(callbacks), env_setting, dynamic_seed, in_parallel=True)
    overrides = dict(seed=seed, max_train_iter=max_train_iter, max_env_step=max_env_step, max_seconds=max_seconds)
    return _run_for_a_caller("parallel_pipeline", cfg, overrides, resume, options)


def _run_for_a_caller(
    name: str, cfg: ConfigSource | None, overrides: Mapping[str, Any], resume: Resume, options: TrainOptions
) -> TrainedPolicy:
    """Run a pipeline that was called from Python.

    `name` is the function that the user called, and `overrides` are its arguments that are top-level options.
    """
    if cfg is not None:
        config = load_config(cfg)
    elif isinstance(resume, str | os.PathLike):
        config, call = stored_run(resume, options)
        options = replace(options, dynamic_seed=options.dynamic_seed and call.dynamic_seed)
    else:
        raise ConfigError(f"{name} needs a config, or resume= with the folder of a run.")
    config = merged(config, {key: value for key, value in overrides.items() if value is not None})
    try:
        return run_pipeline(config, resume, options, lambda run_dir: f"{name}(cfg, ..., resume={str(run_dir)!r})")
    except Terminated:
        if is_inside_a_run():
            raise
        raise SystemExit(128 + signal.SIGTERM) from None


def _further_runs_of(experiment: Experiment) -> FurtherRuns:
    hook = experiment.task.hooks.further_runs
    runs = hook(EasyDict(experiment.resolved())) if hook else {}
    if not (isinstance(runs, Mapping) and all(isinstance(keys, Mapping) for keys in runs.values())):
        raise ConfigError(
            f"{experiment.task.name}.further_runs returned {brief(runs)}; it must return a dict of dicts."
        )
    return runs


def _train_further_runs(result: Result, runs: FurtherRuns, options: TrainOptions, session: Session) -> None:
    """Train the runs that the env asks for, such as a walk-forward's folds. They print only their warnings."""
    experiment = result.experiment
    log_level = "error" if experiment.run.log_level == "error" else "warning"
    config = merged(experiment.resolved(), dict(log_level=log_level, policy=dict(learn=dict(resume_training=False))))

    def announced(name: str) -> Variant:
        variant = Variant(name, merged(config, runs[name]), result.run_dir / name)
        session.console.say(f"Training {name} in {variant.folder}.")
        if _further_runs_of(resolve(variant.config, is_for_training=False)) == runs:
            raise ConfigError(
                f"{experiment.task.name}.further_runs would never end: each of its runs asks for the same."
            )
        return variant

    run_many(map(announced, runs), InThisProcess(partial(run_variant, options=options, how_to_resume=None)))
