"""`SimulationEnv`, the class that users subclass when their simulator is in charge, and calls the policy."""

import inspect
import sys
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from numbers import Number
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
from easydict import EasyDict

from ding_lite.envs.contract.base_env import BaseEnv, BaseEnvTimestep
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import BOUNDS, MASK
from ding_lite.envs.contract.step_measures import DURATION, RESERVED_KEYS, as_amount_of_time
from ding_lite.envs.contract.validator import read_number
from ding_lite.envs.simulation.coroutine import Coroutine
from ding_lite.envs.simulation.playing import chooser
from ding_lite.utils.errors import brief

_MOST_RUNS_WITHOUT_A_DECISION = 1000


class _Decision(NamedTuple):
    obs: Any
    restrictions: dict[str, Any]  # the mask and the bounds that were given, by their keys in an info


class _Episode:
    """One call of `run`, and what it has reported since its latest decision."""

    def __init__(self, env: "SimulationEnv") -> None:
        self.model = Coroutine(env.run, int(np.random.randint(2**31 - 1)))
        self.decision = _Decision(None, {})
        self.reward = 0.0
        self.costs: dict[str, float] = {}
        self.total_costs = Counter[str]()
        self.time: Any = None  # the latest that the model has given
        self.is_timed: bool | None = None  # whether its decisions have times; None before the first

    def advance_to(self, time: Any, method: str) -> None:
        if isinstance(time, datetime) and time.tzinfo:  # within one zone, Python subtracts the wall clock's times
            time = time.astimezone(UTC)
        try:
            elapsed = as_amount_of_time(time - (time if self.time is None else self.time), f"{method}()'s time")
        except TypeError:
            raise ContractViolation(f"{method}() has time={brief(time)}; it must be a number or a datetime.") from None
        if elapsed < 0:
            raise ContractViolation(f"{method}() has time={time}, which is before the earlier time={self.time}.")
        self.time = time


class SimulationEnv(BaseEnv):
    """An env whose model runs by itself, and asks for each action. See docs/simulators.md.

    A subclass has an `action_space` and defines `run`. The model calls `decide` and `reward`, from any depth.
    """

    _takes_boxed_actions = False
    _episode: _Episode | None = None

    def __init__(self, cfg: Any = None) -> None:
        super().__init__(EasyDict(cfg) if type(cfg) is dict else cfg)  # as in a run, also where `play` is called

    @abstractmethod
    def run(self) -> Any:
        """Run the model for one episode. Return None for a true ending, or a last observation for a time limit."""

    def decide(self, obs: Any, time: Any = None, action_mask: Any = None, action_bounds: Any = None) -> Any:
        """Ask the policy for an action, which comes as a Gymnasium env would get it.

        `time` is the model's clock, as a number in any unit or as a datetime. `action_mask` has a 1 for each legal
        choice, and `action_bounds` is (low, high) for a continuous action.
        """
        episode = self._running_episode("decide")
        if episode.is_timed == (time is None):
            raise ContractViolation("decide() must be given a time in every call, or in none.")
        episode.is_timed = time is not None
        if episode.is_timed:
            episode.advance_to(time, "decide")
        given = {MASK: action_mask, BOUNDS: action_bounds}
        return episode.model.pause(_Decision(obs, {key: value for key, value in given.items() if value is not None}))

    def reward(self, amount: Any = 0.0, time: Any = None, **costs: Any) -> None:
        """Add to the reward of the latest decision, and to each named cost, such as `wear=0.3`.

        `time` matters after an episode's last decision, where it tells how long that step lasted.
        """
        if isinstance(sys.exception(), GeneratorExit):
            return  # from the `finally` of an earlier episode's process, which Python is only now freeing
        episode = self._running_episode("reward")
        episode.reward += read_number(amount, "reward()'s amount")
        if time is not None:
            episode.advance_to(time, "reward")
        for name, cost in costs.items():
            if name in RESERVED_KEYS:
                raise ContractViolation(f"reward() has a cost named {name!r}, which means something else in an info.")
            episode.costs[name] = episode.costs.get(name, 0.0) + read_number(cost, f"reward()'s {name}")

    def play(self, policy: Any) -> dict[str, float]:
        """Run one episode with a trained policy, or with a function from an observation to an action.

        Returns the sum of the rewards under "return", and that of each cost under its name.
        """
        choose = chooser(policy, self, self.reset())
        episode, total, done = self._episode, 0.0, False
        assert episode
        while not done:
            _, reward, done, _ = self.step(choose(*episode.decision))
            total += reward
        return {"return": total, **episode.total_costs}

    def reset(self) -> Any:
        """Stop any episode that is under way, and run a new one up to its first decision."""
        for _ in range(_MOST_RUNS_WITHOUT_A_DECISION):
            self._stop()
            episode = self._episode = _Episode(self)
            first = episode.model.resume()
            if not episode.model.has_ended:
                episode.decision = first
                self._wrapped_reset_info = first.restrictions
                return first.obs
            if inspect.isgenerator(first) or inspect.iscoroutine(first):
                raise ContractViolation(
                    "run() must run the model to its end, so it cannot be async or have a yield. Move that code to "
                    "another method, and start it from run(), as in: sim.process(self.shop()); sim.run(until=480)"
                )
        raise ContractViolation(f"run() ended {_MOST_RUNS_WITHOUT_A_DECISION:,} times in a row with no decide().")

    def step(self, action: Any) -> BaseEnvTimestep:
        """Give the model its action, and run it up to its next decision or its end."""
        episode = self._episode
        if episode is None or episode.model.has_ended:
            raise ContractViolation("no episode is under way. Call reset() first.")
        began = episode.time
        outcome = episode.model.resume(action)
        done = episode.model.has_ended
        reward, costs = episode.reward, episode.costs
        episode.reward, episode.costs = 0.0, dict.fromkeys(costs, 0.0)
        episode.total_costs.update(costs)
        info: dict[str, Any] = dict(costs)
        if episode.is_timed and not (done and episode.time == began):  # the model need not say when it ended
            info[DURATION] = as_amount_of_time(episode.time - began, DURATION)
        if not done:
            episode.decision = outcome
            return BaseEnvTimestep(outcome.obs, reward, False, info | outcome.restrictions)
        _check_is_an_observation(outcome, episode.decision.obs)
        info |= _ending_info(outcome is not None, episode.total_costs)
        return BaseEnvTimestep(episode.decision.obs if outcome is None else outcome, reward, True, info)

    def close(self) -> None:
        self._stop()

    def __init_subclass__(cls, **options: Any) -> None:
        """Have a subclass's own `close` stop the model first, whether or not it calls the inherited one."""
        super().__init_subclass__(**options)
        if own_close := vars(cls).get("close"):

            def close(self: SimulationEnv) -> None:
                self._stop()
                own_close(self)

            cls.close = close  # type: ignore[method-assign]

    def _stop(self) -> None:
        if self._episode:
            try:
                self._episode.model.stop()
            finally:
                self._episode = None

    def _running_episode(self, method: str) -> _Episode:
        if self._episode is None or not self._episode.model.is_running:
            raise ContractViolation(
                f"{method}() works only in a run() that ding_lite has started. To run an episode, call play(policy)."
            )
        return self._episode


def _check_is_an_observation(outcome: Any, latest: Any) -> None:
    """Refuse a total or a dict of results from `run`, which the validator would report as a wrong observation."""
    is_a_total = isinstance(outcome, Number) and length_hint(latest) > 1
    is_other_dict = isinstance(outcome, Mapping) and not (
        isinstance(latest, Mapping) and latest.keys() & outcome.keys()
    )
    if is_a_total or is_other_dict:
        raise ContractViolation(
            f"run() returned {brief(outcome)}. It must return None for a true ending, or a last observation for a time "
            "limit. Give rewards and costs to reward()."
        )


def _ending_info(is_time_limit: bool, total_costs: Mapping[str, float]) -> dict[str, Any]:
    info: dict[str, Any] = {"episode_info": dict(total_costs)} if total_costs else {}
    return info | ({"TimeLimit.truncated": True} if is_time_limit else {})
