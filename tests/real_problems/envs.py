"""Envs with simulators, uneven steps, costs and bounds. This module loads no torch, since workers import it."""

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_lite.envs import Simplex, SimulationEnv


class Shop(SimulationEnv):
    """A job pays 1 in 1 minute, or 3 in 10. The long job also wears the machine."""

    action_space = spaces.Discrete(2)

    def run(self):
        minutes, minute = 0, (self.cfg or {}).get("minute", 1)
        while minutes < 100:
            pay, length = ((1, 1), (3, 10))[self.decide([0.0], time=minutes * minute)]
            minutes += length
            self.reward(pay, time=minutes * minute, wear=length // 10)
        return [0.0]


class Timed(gymnasium.Env):
    """Observes the step's number. Step k lasts k % 3 and pays 1, and its cost is 10 times its duration."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, duration=None):
        self.duration = duration

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        duration = self.steps % 3
        self.steps += 1
        info = {
            "step_duration": np.float32(duration) if self.duration is None else self.duration,
            "wear": 10 * duration,
        }
        return np.float32([self.steps]), 1.0, False, self.steps == 6, info


def timed_batch(num_envs, mode="NextStep"):
    return gymnasium.vector.SyncVectorEnv([Timed] * num_envs, autoreset_mode=mode)


class Throttle(gymnasium.Env):
    """Each step pays the throttle's setting, and burns its square. Five steps within 1.25 earn at most 2.5."""

    observation_space = spaces.Box(0, 5, (1,))
    action_space = spaces.Box(0, 1, (1,))

    def __init__(self, scale=1.0, idle=0.0):
        self.scale, self.idle = scale, idle

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        setting = float(action[0])
        info = {"fuel": self.scale * (self.idle + setting**2), "noise": setting}
        return np.float32([self.steps]), setting, self.steps == 5, False, info


class Tank(gymnasium.Env):
    """Its bounds are drawn anew for each step, and it raises at an action outside them. The reward is the action."""

    action_space = spaces.Box(-2, 2, (2,))

    def __init__(self, place="info"):
        self.place = place
        level = spaces.Box(0, 9, (1,))
        bounded = spaces.Dict(level=level, action_bounds=spaces.Box(-3, 3, (2, 2)))
        self.observation_space = bounded if place == "obs" else level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe()

    def observe(self):
        low = self.np_random.uniform(-3, 1.5, 2)
        self.bounds = low, np.maximum(low, -2) + self.np_random.uniform(0.01, 1, 2)
        level = np.float32([self.steps])
        if self.place == "obs":
            self.bounds = np.float32(self.bounds)
            return {"level": level, "action_bounds": self.bounds}, {}
        return level, {} if self.place == "late" and not self.steps else {"action_bounds": self.bounds}

    def step(self, action):
        is_inside = np.all((self.bounds[0] <= action) & (action <= self.bounds[1]) & (abs(action) <= 2))
        assert is_inside or self.place == "late", (action, self.bounds)
        self.steps += 1
        obs, info = self.observe()
        return obs, float(action.sum()), False, self.steps == 5, info


def tank_batch(num_envs, mode="NextStep", place="info"):
    return gymnasium.vector.SyncVectorEnv([lambda: Tank(place)] * num_envs, autoreset_mode=mode)


class Budget(gymnasium.Env):
    """Shares a budget among three uses, and raises unless it gets shares. The best are the observation."""

    observation_space = spaces.Box(0, 1, (3,))
    action_space = Simplex(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.best = self.np_random.dirichlet([2, 2, 2]).astype(np.float32)
        return self.best, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.best, -float(abs(action - self.best).sum()), True, False, {}
