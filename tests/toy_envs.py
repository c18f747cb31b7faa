"""Small envs for tests. This module loads no torch, since workers import it."""

import faulthandler
import os
import sys
import time
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_lite.envs import BaseEnv, BaseEnvTimestep


class Counter(BaseEnv):
    """Observes (a random tag for the episode, the step, the last action). The reward is the action."""

    action_space = spaces.Discrete(5)

    def __init__(self, cfg=None):
        self.cfg = cfg or {}
        self.length = self.cfg.get("length", 5)

    def reset(self):
        self.obs = np.array([np.random.randint(2**20), 0, -1], np.float32)
        return self.obs  # the same array all episode long

    def step(self, action):
        if "sleep" in self.cfg:
            time.sleep(self.cfg["sleep"])
        self.obs[1:] = self.obs[1] + 1, action[0]
        done = bool(self.obs[1] == self.length)
        return BaseEnvTimestep(self.obs, action[0], done, {"TimeLimit.truncated": self.cfg.get("truncate", False)})


def good_obs():
    return {"state": np.zeros((4, 6), np.float32), "image": np.zeros((2, 2), np.uint8), "nested": {"x": 0.5}}


def stuck_in_here():
    time.sleep(600)


def boom():
    raise ValueError("the market is closed")


def crash_in_here():
    faulthandler._sigsegv()


DISASTERS = {
    "raise": boom,
    "sys.exit": partial(sys.exit, 3),
    "exit": partial(os._exit, 7),
    "segfault": crash_in_here,
    "kill": lambda: os.kill(os.getpid(), 9),
    "hang": stuck_in_here,
}


class Faulty(BaseEnv):
    """Passes what its `at`-th call of `call` would return through `fault`. Episodes last 4 steps."""

    action_space = spaces.Discrete(2)

    def __init__(self, call=None, at=1, fault=None):
        self.plan, self.calls = (call, at, fault), dict.fromkeys(["constructor", "reset", "step", "close"], 0)
        self.maybe("constructor", None)

    def maybe(self, call, result):
        self.calls[call] += 1
        fault = self.plan[2]
        if (call, self.calls[call]) != self.plan[:2]:
            return result
        return DISASTERS[fault]() if isinstance(fault, str) else fault(result)

    def reset(self):
        self.t = 0
        return self.maybe("reset", good_obs())

    def step(self, action):
        self.t += 1
        return self.maybe("step", BaseEnvTimestep(good_obs(), 1.0, self.t == 4, {}))

    def close(self):
        self.maybe("close", None)


def one_faulty(call, at, fault, envs=4, culprit=2):
    return [partial(Faulty, call, at, fault) if index == culprit else Faulty for index in range(envs)]


class Guess(gymnasium.Env):
    """Shows one of three signs, and pays 1 for naming it. Episodes last 5 steps, so the best return is 5."""

    def __init__(self, view="vector", masked=False):
        self.view, self.masked = view, masked
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Discrete(3) if view == "discrete" else None

    def observe(self):
        self.sign = int(self.np_random.integers(3))
        vector = np.eye(3, dtype=np.float32)[self.sign] * 50 + 1000  # as unscaled as prices are
        image = np.zeros((12, 12, 3), np.uint8)
        image[:, :, self.sign] = 255
        obs = {"vector": vector, "discrete": self.sign, "image": image, "dict": {"a": {"b": vector}, "c": 1.0}}[
            self.view
        ]
        self.illegal = (self.sign + 1 + int(self.np_random.integers(2))) % 3 if self.masked else None
        return {"observation": obs, "action_mask": np.arange(3) != self.illegal} if self.masked else obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert type(action) is int and action != self.illegal, f"illegal action {action!r}"
        self.t, reward = self.t + 1, float(action == self.sign)
        return self.observe(), reward, self.t == 5, False, {}


class Aim(gymnasium.Env):
    """Pays up to 1 a step for naming the target shown, within the lopsided bounds 10 to 30. The best return is 5."""

    def __init__(self):
        self.action_space = spaces.Box(10, 30, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.target = 0, self.np_random.uniform(13, 27, 1)
        return self.target, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = 1 - abs(float(action[0] - self.target[0])) / 10
        self.t, self.target = self.t + 1, self.np_random.uniform(13, 27, 1)
        return self.target, reward, self.t == 5, False, {}


class Recall(gymnasium.Env):
    """Shows a sign at the first step only, and pays 1 for naming it at the fifth. Guessing earns ½."""

    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.sign = 0, int(self.np_random.integers(2))
        return [2.0 * self.sign - 1, 0], {}

    def step(self, action):
        self.t += 1
        return [0, self.t], float(self.t == 5 and action == self.sign), self.t == 5, False, {}


class Corridor(gymnasium.Env):
    """Walk to the far end, six steps away. Only arriving pays, and each step costs, so the best return is 0.75."""

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-3, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = self.place = 0
        return [0], {}

    def step(self, action):
        move = (float(action[0]) + 1) / 2 * 1.1 if np.ndim(action) else 2 * action - 1
        self.t, self.place = self.t + 1, max(0, self.place + move)
        return [self.place], 1.0 if self.place >= 6 else -0.05, self.place >= 6, self.t == 40, {}


class Lock(gymnasium.Env):
    """Twelve right keys in a row pay 1, and a wrong one ends the episode. Chance opens it once in 17 million tries."""

    CODE = (2, 0, 3, 3, 1, 0, 2, 1, 1, 3, 0, 2)
    action_space, observation_space = spaces.Discrete(4), spaces.Discrete(13)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        is_right = bool(action == self.CODE[self.place])
        self.place += is_right
        is_open = self.place == len(self.CODE)
        return self.place, float(is_open), is_open or not is_right, False, {}


class BitFlip(gymnasium.Env):
    """A goal env: flip bits until they match. With many bits, chance never finds the reward."""

    def __init__(self, bits=10):
        self.bits, self.action_space = bits, spaces.Discrete(bits)

    def observe(self):
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, (self.state, self.goal) = 0, self.np_random.integers(2, size=(2, self.bits))
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        self.state[action] ^= 1
        solved = bool(self.compute_terminated(self.state, self.goal, {}))
        return self.observe(), solved - 1.0, solved, self.t == self.bits, {"eval_episode_return": float(solved)}

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)
