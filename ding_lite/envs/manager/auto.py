"""Making a manager by its config, and choosing its kind where that is `auto`."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ding_lite.config.schema import validate
from ding_lite.envs.contract.errors import ContractViolation, EnvError
from ding_lite.envs.contract.factories import BatchFactory
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.manager.kinds import KINDS, BaseEnvManager, SubprocessEnvManager
from ding_lite.envs.manager.protocol import Request
from ding_lite.envs.manager.settings import ManagerConfig
from ding_lite.envs.manager.supervisor import Supervisor
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.seeding import shared_generators_preserved

_PROBE_SECONDS, _PROBE_STEPS, _PROBE_ROUNDS = 0.1, 200, 3
# A round trip to workers that had gone to sleep: so many seconds, or on a slow machine so many steps of no env.
_ROUND_TRIP_SECONDS, _ROUND_TRIP_STEPS = 200e-6, 16
_LEAST_START_SECONDS = 0.25  # for a worker's Python and NumPy


def create_env_manager(
    manager_cfg: Mapping[str, Any] | ManagerConfig | None, env_fn: Sequence[EnvFactory]
) -> EnvManager:
    """The manager that `manager_cfg["type"]` names. `print(manager)` tells what `auto` chose, and why."""
    return manager_for(manager_cfg, env_fn, math.inf)


def manager_for(
    manager_cfg: Mapping[str, Any] | ManagerConfig | None, env_fn: Sequence[EnvFactory], env_steps: float
) -> EnvManager:
    """The same, for a run that is known to take at most `env_steps`."""
    config = validate(ManagerConfig, manager_cfg or {}, "env.manager", "an env manager")
    if config.type != "auto":
        return KINDS[config.type](env_fn, config)
    kind, reason = _choose(config, env_fn, env_steps)
    manager = KINDS[kind](env_fn, config)
    manager._reason = f" (auto: {reason})"
    logging.getLogger("ding_lite").debug("%s", manager)
    return manager


def _choose(config: ManagerConfig, factories: Sequence[EnvFactory], env_steps: float) -> tuple[str, str]:
    if config.timeouts or config.on_error == "restart":
        return "subprocess", "a timeout or restart needs workers"
    if isinstance(factories[0], BatchFactory):
        return "base", "the env is batched"
    if (workers := SubprocessEnvManager(factories, config)._worker_count()) == 1:
        return "base", "one worker would gain nothing"
    if (timing := _time_one_step(factories[0])) is None:
        return "base", "the env could not be timed"
    seconds, round_trip = timing
    reason = f"a step takes {seconds * 1e6:,.0f} microseconds"
    if (gain := seconds * (1 - 1 / workers) - round_trip / len(factories)) <= 0:
        return "base", reason
    start = _LEAST_START_SECONDS
    if gain * env_steps > 3 * start:  # a trial's worker, the training envs' and the evaluation envs'
        try:
            with SubprocessEnvManager(factories[:1], config) as trial:
                trial.gives_hints, started = False, time.perf_counter()
                trial.launch()
                start = time.perf_counter() - started
        except (ConfigError, EnvError):
            return "base", "the env works only in this process"
        if gain * env_steps > 2 * start:
            return "subprocess", reason
    return "base", f"{reason}, and this run is too short to pay for starting workers"


class _Probe(BaseEnvManager):
    seconds = 0.0  # of the part of the last step that workers would share out
    fixed_seconds: tuple[float, ...] = ()  # of the rest of each step

    def _send_steps(self, supervisor: Supervisor, columns: Arrays, env_ids: list[int]) -> None:
        started = time.perf_counter()
        supervisor.hosts[0].send(Request.STEP, ([], columns))  # a step of no env: what every slice costs anyway
        middle = time.perf_counter()
        super()._send_steps(supervisor, columns, env_ids)
        self.seconds = max(0.0, time.perf_counter() - middle - (middle - started))
        self.fixed_seconds += (middle - started,)


def _time_one_step(factory: EnvFactory) -> tuple[float, float] | None:
    """The mean cost of a throwaway env's step, resets included, in the quickest of a few rounds; and a round trip's."""
    rng, means = np.random.default_rng(0), list[float]()
    with shared_generators_preserved(), _Probe([factory], dict(info_keys=[])) as probe:
        probe.mask_search, probe.gives_hints = "always", False
        probe.seed(0)
        probe.launch()
        try:
            probe.spec.check_mask()
        except ContractViolation:
            return None  # no action is known to be legal, and the run itself will say why
        is_team = probe.spec.action.is_one_members
        for _ in range(_PROBE_ROUNDS):
            try:
                costs = _time_steps(probe, rng)
            except EnvError:
                if is_team:  # it may only look like one; if it is at fault, the run itself will say so
                    return None
                raise
            means.append(float(np.mean(costs)))
            # A few slow steps may be the env's resets, which recur, or a pause of this process, which does not.
            if means[-1] < 2 * np.median(costs):
                break
    return min(means), max(_ROUND_TRIP_SECONDS, _ROUND_TRIP_STEPS * min(probe.fixed_seconds))


def _time_steps(probe: _Probe, rng: np.random.Generator) -> list[float]:
    """The seconds that each step of a short round takes, after the first."""
    costs, obs, stop = list[float](), probe.ready_arrays(), time.perf_counter() + _PROBE_SECONDS
    while len(costs) < 3 or (len(costs) < _PROBE_STEPS and time.perf_counter() < stop):
        actions = probe.spec.action.sample(rng, 1, probe.spec.legal(obs))
        obs = probe.step_batch(actions).flat_obs
        costs.append(probe.seconds)
    return costs[1:]
