"""The pipelines, as users call them."""

import os
import signal
from collections.abc import Iterable
from typing import Any

from torch import nn

from ding_lite.compat.calls import PolicyAndStop, with_input_cfg
from ding_lite.config.nesting import merged
from ding_lite.config.reading import ConfigSource, load_config
from ding_lite.model.custom import custom_module
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.run.env_section import EnvSetting
from ding_lite.run.experiment import Experiment, compile_experiment
from ding_lite.run.results import is_part_of_a_run
from ding_lite.run.resuming import Resume
from ding_lite.run.training import Training
from ding_lite.utils.errors import ConfigError
from ding_lite.worker.callbacks import Callback
from ding_lite.worker.interrupts import Terminated


@with_input_cfg
def serial_pipeline(
    cfg: ConfigSource,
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
    `exp_name`, and `resume=folder` that very run.
    """
    experiment = compile_experiment(
        cfg, env_setting, seed=seed, max_train_iter=max_train_iter, max_env_step=max_env_step, max_seconds=max_seconds
    )
    return _train("serial_pipeline", experiment, resume, False, custom_module(model, encoder), dynamic_seed, callbacks)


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
    experiment = compile_experiment(cfg, env_setting, seed=seed, max_train_iter=max_train_iter, max_seconds=max_seconds)
    if not experiment.policy.offline:
        raise ConfigError(
            f"{experiment.policy.type} learns from an env, so call serial_pipeline. "
            "From recorded data, these learn: bc, cql, iql, td3_bc."
        )
    policy = _train(
        "serial_pipeline_offline", experiment, resume, False, custom_module(model, encoder), True, callbacks
    )
    return PolicyAndStop(policy)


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
    cfg: ConfigSource,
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
    experiment = compile_experiment(
        cfg, env_setting, seed=seed, max_train_iter=max_train_iter, max_env_step=max_env_step, max_seconds=max_seconds
    )
    return _train("parallel_pipeline", experiment, resume, True, custom_module(model, encoder), dynamic_seed, callbacks)


def _train(name: str, experiment: Experiment, resume: Resume, *options: Any) -> TrainedPolicy:
    try:
        return Training(
            experiment, resume, lambda run_dir: f"{name}(cfg, ..., resume={str(run_dir)!r})", *options
        ).run()
    except Terminated:
        if is_part_of_a_run():
            raise
        raise SystemExit(128 + signal.SIGTERM) from None
