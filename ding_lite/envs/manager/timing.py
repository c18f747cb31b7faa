"""Timing a throwaway env, so that `auto` can tell whether workers would be faster than this process."""

import time
from typing import NamedTuple

import numpy as np

from ding_lite.envs.contract.errors import ContractViolation, EnvError
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.manager.kinds import BaseEnvManager, SubprocessEnvManager
from ding_lite.envs.manager.protocol import Request
from ding_lite.envs.manager.settings import ManagerConfig
from ding_lite.envs.manager.supervisor import Supervisor
from ding_lite.utils.seeding import shared_generators_preserved

_ROUNDS = 3
_ROUND_SECONDS = 0.1
_ROUND_STEPS = 200
# A round trip to sleeping workers is taken to cost the larger of these two.
_ROUND_TRIP_SECONDS = 200e-6
_ROUND_TRIP_EMPTY_STEPS = 16


class StepTiming(NamedTuple):
    step_seconds: float  # the mean of one env's step, resets included
    round_trip_seconds: float  # an estimate, for sending a step to the workers and getting their replies


class _TimedManager(BaseEnvManager):
    """Splits the time of each step into the env's part, which workers would share out, and the manager's overhead."""

    mask_search = "always"
    gives_hints = False

    def __init__(self, factory: EnvFactory) -> None:
        super().__init__([factory], dict(info_keys=[]))
        self.env_seconds = 0.0  # of the latest step
        self.overhead_seconds: list[float] = []  # of each step so far

    def _send_steps(self, supervisor: Supervisor, columns: Arrays, env_ids: list[int]) -> None:
        started = time.perf_counter()
        supervisor.hosts[0].send(Request.STEP, ([], columns))  # an empty step, which costs only the overhead
        middle = time.perf_counter()
        super()._send_steps(supervisor, columns, env_ids)
        overhead = middle - started
        self.env_seconds = max(0.0, time.perf_counter() - middle - overhead)
        self.overhead_seconds.append(overhead)


def time_step(factory: EnvFactory) -> StepTiming | None:
    """Time a new env's steps under random actions, in a few short rounds, and keep the quickest round.

    Returns None if no legal action is known.
    """
    rng = np.random.default_rng(0)
    means: list[float] = []
    with shared_generators_preserved(), _TimedManager(factory) as manager:
        manager.seed(0)
        manager.launch()
        try:
            manager.spec.check_mask()
        except ContractViolation:
            return None  # the run itself reports the bad mask
        is_team = manager.spec.action.is_single_agents_space
        for _ in range(_ROUNDS):
            try:
                seconds = _time_round(manager, rng)
            except EnvError:
                if is_team:  # the env may only look like a team, and take one action; a real fault recurs in the run
                    return None
                raise
            means.append(float(np.mean(seconds)))
            # A few slow steps may be the env's resets, which recur, or a pause of this process, which does not.
            if means[-1] < 2 * np.median(seconds):
                break
    round_trip = max(_ROUND_TRIP_SECONDS, _ROUND_TRIP_EMPTY_STEPS * min(manager.overhead_seconds))
    return StepTiming(min(means), round_trip)


def time_worker_start(factory: EnvFactory, config: ManagerConfig) -> float:
    """The seconds that it takes to start one worker and to make and reset an env in it."""
    with SubprocessEnvManager([factory], config) as manager:
        manager.gives_hints = False
        started = time.perf_counter()
        manager.launch()
        return time.perf_counter() - started


def _time_round(manager: _TimedManager, rng: np.random.Generator) -> list[float]:
    """The env's seconds for each step of one round. The first step is a warm-up, and is left out."""
    seconds: list[float] = []
    obs = manager.ready_arrays()
    deadline = time.perf_counter() + _ROUND_SECONDS
    while len(seconds) < 3 or (len(seconds) < _ROUND_STEPS and time.perf_counter() < deadline):
        actions = manager.spec.sample(rng, obs)
        obs = manager.step_batch(actions).flat_obs
        seconds.append(manager.env_seconds)
    return seconds[1:]
