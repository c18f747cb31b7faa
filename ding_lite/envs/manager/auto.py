"""Making the manager that `env.manager.type` asks for.

`base`, `subprocess` and `async_subprocess` name a manager, and `auto` chooses between the first two. `gym_vector` and
`env_pool` name a way to make one batched env, which the base manager steps.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ding_lite.config.schema import validate
from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.contract.factories import BatchFactory, GymFactory, batched_version, pool_version
from ding_lite.envs.manager.base import EnvManager, check_factories
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.manager.kinds import KINDS, BaseEnvManager, worker_count
from ding_lite.envs.manager.settings import ManagerConfig
from ding_lite.envs.manager.timing import time_step, time_worker_start
from ding_lite.utils.errors import ConfigError

_LEAST_START_SECONDS = 0.25  # for a worker to load Python and NumPy


def create_env_manager(
    manager_cfg: Mapping[str, Any] | ManagerConfig | None, env_fn: Sequence[EnvFactory]
) -> EnvManager:
    """The manager that `manager_cfg["type"]` names. `print(manager)` tells what `auto` chose, and why."""
    return manager_for(manager_cfg, env_fn, math.inf)


def manager_for(
    manager_cfg: Mapping[str, Any] | ManagerConfig | None, env_fn: Sequence[EnvFactory], env_steps: float
) -> EnvManager:
    """`create_env_manager` for a run of at most `env_steps`. `auto` starts no workers for a run that is too short."""
    config = validate(ManagerConfig, manager_cfg or {}, "env.manager", "an env manager")
    check_factories(env_fn)
    if config.type == "auto":
        kind, reason = _choose_kind(config, env_fn, env_steps)
        manager = KINDS[kind](env_fn, config, reason=f"auto: {reason}")
        logging.getLogger("ding_lite").debug("%s", manager)
        return manager
    if config.type in ("gym_vector", "env_pool"):
        _refuse_single_env_options(config)
        factories = _batched_factories(config.type, env_fn)
        is_batched = isinstance(factories[0], BatchFactory)
        reason = config.type if is_batched else f"{config.type}: the env has no batched version"
        return BaseEnvManager(factories, config, reason=reason)
    return KINDS[config.type](env_fn, config)


def _choose_kind(config: ManagerConfig, factories: Sequence[EnvFactory], env_steps: float) -> tuple[str, str]:
    """`base` or `subprocess`, whichever should finish the run sooner, and the reason in words."""
    if config.timeouts or config.on_error == "restart":
        return "subprocess", "a timeout or restart needs workers"
    if isinstance(factories[0], BatchFactory):
        return "base", "the env is batched"
    workers = worker_count(config, len(factories))
    if workers == 1:
        return "base", "one worker would gain nothing"
    timing = time_step(factories[0])
    if timing is None:
        return "base", "the env could not be timed"
    reason = f"a step takes {timing.step_seconds * 1e6:,.0f} microseconds"
    saved_per_step = timing.step_seconds * (1 - 1 / workers) - timing.round_trip_seconds / len(factories)
    if saved_per_step <= 0:
        return "base", reason
    # Workers start three times: once to be timed, once for the training envs and once for the evaluation envs.
    saved_seconds = saved_per_step * env_steps
    if saved_seconds > 3 * _LEAST_START_SECONDS:
        try:
            start_seconds = time_worker_start(factories[0], config)
        except (ConfigError, EnvError):
            return "base", "the env works only in this process"
        if saved_seconds > 2 * start_seconds:
            return "subprocess", reason
    return "base", f"{reason}, and this run is too short to pay for starting workers"


def _refuse_single_env_options(config: ManagerConfig) -> None:
    """Raise for timeouts, restarts or `auto_reset=False`, which `gym_vector` and `env_pool` cannot honour.

    A batched env in this process cannot be stopped, and its rows cannot be restarted or held back one by one.
    """
    refused = config.timeouts
    if config.on_error == "restart":
        refused.append("on_error")
    if not config.auto_reset:
        refused.append("auto_reset")
    if refused:
        raise ConfigError(
            f"env.manager.{refused[0]} does not work with the {config.type} manager: its envs are one object, which "
            "resets them itself. Use 'subprocess'."
        )


def _batched_factories(manager_type: str, factories: Sequence[EnvFactory]) -> list[EnvFactory]:
    """Each factory's batched version, by Gymnasium for `gym_vector` and by EnvPool for `env_pool`."""
    to_batched = _env_pool_factory if manager_type == "env_pool" else _gym_vector_factory
    distinct = {id(factory): factory for factory in factories}
    batched = {key: to_batched(factory) for key, factory in distinct.items()}
    gym_ids = {factory.env_id if isinstance(factory, GymFactory) else None for factory in factories}
    if isinstance(batched[id(factories[0])], BatchFactory) and len(gym_ids) > 1:
        raise ConfigError(f"The {manager_type} manager makes one batched env, but these envs' configs differ.")
    return [batched[id(factory)] for factory in factories]


def _gym_vector_factory(factory: EnvFactory) -> EnvFactory:
    """The batched version that the env's Gymnasium id registers, or `factory` itself if there is none.

    Gymnasium's own loop over single envs is never used, since it casts their values before the validator sees them.
    """
    if isinstance(factory, GymFactory) and factory.spec.vector_entry_point:
        return batched_version(factory.spec, factory.arguments)
    return factory


def _env_pool_factory(factory: EnvFactory) -> EnvFactory:
    if isinstance(factory, BatchFactory) and factory.is_pool:
        return factory
    if not isinstance(factory, GymFactory):
        raise ConfigError("env.manager.type='env_pool' needs an env.env_id that EnvPool knows, not an env of your own.")
    return pool_version(factory.env_id, factory.arguments)
