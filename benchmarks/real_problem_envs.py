"""The envs of `real_problems`, and the exact answers that their policies are judged by."""

import random
from collections.abc import Callable
from itertools import product
from typing import Any

import gymnasium
import numpy as np
import simpy
from gymnasium.spaces import Discrete

from ding_lite.envs import SimulationEnv
from examples import battery

ARRIVAL_RATE, FIRST_SERVERS_RATE, SECOND_SERVERS_RATE = 0.6, 2.0, 1.5
_MOST_JOBS = 24  # of each class, in the exact chain; the chance of that many is far below 1e-4
SPEED_LIMIT = 3.2096  # Safety-Gymnasium's, for HalfCheetah


class Shop(SimulationEnv):
    """A job pays 1 in 1 minute, or 3 in 10. A shift has 100 minutes, and the clock counts `cfg.minute` for each."""

    action_space = Discrete(2)

    def run(self) -> list[float]:
        minutes = 0
        while minutes < 100:
            pay, length = ((1, 1), (3, 10))[self.decide([0.0], time=minutes * self.cfg.minute)]
            minutes += length
            self.reward(pay, time=minutes * self.cfg.minute)
        return [0.0]


class CrissCross(SimulationEnv):
    """The criss-cross network. Server A serves classes 1 and 3, and a job of class 1 goes on to B as class 2.

    Whenever the jobs change and both of its classes wait, A chooses between them. Each job costs 1 while it is present.
    """

    action_space = Discrete(2)

    def run(self) -> list[int]:
        self.sim, self.jobs, self.counted_until = simpy.Environment(), [0, 0, 0], 0.0
        self.changed = self.sim.event()
        for process in self.arrivals(0), self.arrivals(2), self.server_a(), self.server_b():
            self.sim.process(process)
        self.sim.run(until=1000)
        self.move(None, None)
        return self.jobs

    def move(self, source: int | None, target: int | None) -> None:
        self.reward(-sum(self.jobs) * (self.sim.now - self.counted_until), time=self.sim.now)
        self.counted_until = self.sim.now
        if source is not None:
            self.jobs[source] -= 1
        if target is not None:
            self.jobs[target] += 1
        self.changed.succeed()
        self.changed = self.sim.event()

    def arrivals(self, job_class: int) -> Any:
        while True:
            yield self.sim.timeout(random.expovariate(ARRIVAL_RATE))
            self.move(None, job_class)

    def server_a(self) -> Any:
        while True:
            if not (self.jobs[0] or self.jobs[2]):
                yield self.changed
                continue
            serves_third = self.decide(self.jobs, time=self.sim.now) if self.jobs[0] and self.jobs[2] else self.jobs[2]
            service = self.sim.timeout(random.expovariate(FIRST_SERVERS_RATE))
            if service in (yield service | self.changed):
                self.move(*((2, None) if serves_third else (0, 1)))

    def server_b(self) -> Any:
        while True:
            while not self.jobs[1]:
                yield self.changed
            yield self.sim.timeout(random.expovariate(SECOND_SERVERS_RATE))
            self.move(1, None)


def mean_jobs(choose: Callable[[np.ndarray], np.ndarray] | None = None) -> float:
    """The criss-cross network's mean number of jobs under a policy for batches of states, or under the best.

    It is exact, by relative value iteration on the uniformised chain.
    """
    states = np.array(list(product(range(_MOST_JOBS + 1), repeat=3)))

    def after(*change: int) -> np.ndarray:
        moved = states + change
        moved = np.where((moved < 0).any(1, keepdims=True), states, moved).clip(max=_MOST_JOBS)
        return np.asarray(np.ravel_multi_index(tuple(moved.T), [_MOST_JOBS + 1] * 3))

    first, third = after(-1, 1, 0), after(0, 0, -1)
    first, third = np.where(states[:, 0] > 0, first, third), np.where(states[:, 2] > 0, third, first)
    if choose:
        first = third = np.where(choose(states.astype(np.float32)) == 1, third, first)
    others = [(ARRIVAL_RATE, after(1, 0, 0)), (ARRIVAL_RATE, after(0, 0, 1)), (SECOND_SERVERS_RATE, after(0, -1, 0))]
    total_rate = 2 * ARRIVAL_RATE + FIRST_SERVERS_RATE + SECOND_SERVERS_RATE
    value, jobs = np.zeros(len(states)), states.sum(1)
    while True:
        served = FIRST_SERVERS_RATE * np.minimum(value[first], value[third])
        updated = jobs + (served + sum(rate * value[to] for rate, to in others)) / total_rate
        gain = updated - value
        if np.ptp(gain) < 1e-5:
            return float(gain.mean())
        value = updated - updated[0]


def best_battery_saving(limit: float = battery.WEAR_LIMIT) -> float:
    """The highest mean saving of a day within the limit, for a policy that does not know the coming hours' demand.

    It is the least of the Lagrangian's dual, which is convex in the price of wear.
    """
    low, high = 0.0, 0.5
    for _ in range(25):
        prices = low + (high - low) / 3, high - (high - low) / 3
        duals = [_best_priced_saving(price) + price * limit for price in prices]
        low, high = (low, prices[1]) if duals[0] < duals[1] else (prices[0], high)
    return min(duals)


def _best_priced_saving(price: float, step: float = 0.025) -> float:
    """By dynamic programming over the hours, with the stored energy on a grid of `step` kWh."""
    levels, moves = round(battery.CAPACITY / step) + 1, round(battery.POWER / step)
    charge = step * np.arange(-moves, moves + 1)
    days = []
    for sunshine, occupancy in product(battery.SUNSHINE, battery.OCCUPANCY):
        value = np.zeros(levels)
        for hour in reversed(range(24)):
            later = np.lib.stride_tricks.sliding_window_view(np.pad(value, moves, constant_values=-np.inf), len(charge))
            expected = occupancy * battery.USUAL_DEMAND[hour] - sunshine * battery.CLEAR_SKY[hour]
            gains = [battery.saving(hour, expected + more, charge) - price * abs(charge) for more in battery.SURPRISE]
            value = np.mean([(later + gain).max(1) for gain in gains], 0)
        days.append(value[0])
    return float(np.mean(days))


class ScaledWear(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The battery's wear in Wh, in place of kWh."""

    def step(self, action: Any) -> Any:
        *results, info = self.env.step(action)
        return *results, info | {"wear": 1000 * info["wear"]}


class SpeedLimit(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A cost of 1 for each step that is faster than the limit."""

    def step(self, action: Any) -> Any:
        *results, info = self.env.step(action)
        return *results, info | {"speeding": float(info["x_velocity"] > SPEED_LIMIT)}
