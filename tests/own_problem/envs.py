"""Envs of the kinds that users bring."""

from importlib import import_module

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space


class Pay(gymnasium.Env):
    """Pays `rate` for action 1 at each of its `length` steps, and shows the step and a random number."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2)

    def __init__(self, rate=1.0, length=4, offset=0.0):
        self.rate, self.length, self.offset = rate, length, offset

    def set_rate(self, rate):
        self.rate, before = rate, self.rate
        return before

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = self.paid = 0
        return self.obs(), {}

    def obs(self):
        return np.array([self.steps, self.offset + self.np_random.random()], np.float32)

    def step(self, action):
        self.steps, self.paid = self.steps + 1, self.paid + int(action)
        done = self.steps == self.length
        info = {"is_success": self.paid == self.length, "episode_info": {"paid": self.paid}} if done else {}
        return self.obs(), self.rate * float(action), done, False, info


def make_pay(rate=1.0):
    return Pay(rate)


def always_one(obs):
    return 1


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, amount=100.0):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount


class Signs(VectorEnv):
    """Each row shows a sign and its step, and pays 1 for naming the sign. Row i's episodes last 3 + i % 3 steps."""

    single_observation_space, single_action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(2)
    built = []

    def __init__(self, num_envs, mode="NextStep", tensors=False, nan_at=None):
        Signs.built.append(num_envs)
        self.num_envs, self.mode, self.tensors, self.nan_at, self.calls = num_envs, mode, tensors, nan_at, 0
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.steps, self.ended = np.zeros(num_envs, int), np.zeros(num_envs, bool)
        self.signs = np.zeros(num_envs, int)

    def given(self, array):
        return import_module("torch").as_tensor(array) if self.tensors else array

    def obs(self):
        return self.given(np.stack([self.signs, self.steps], 1).astype(np.float32))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rows = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        self.steps[rows], self.ended[rows] = 0, False
        self.signs[rows] = self.np_random.integers(2, size=self.num_envs)[rows]
        return self.obs(), {}

    def step(self, actions):
        assert self.mode == "NextStep" or not self.ended.any()
        self.calls += 1
        reward = (np.asarray(actions) == self.signs) * ~self.ended * 1.0
        reward[-1] = np.nan if self.calls == self.nan_at else reward[-1]
        self.steps = np.where(self.ended, 0, self.steps + 1)
        self.signs, info = self.np_random.integers(2, size=self.num_envs), {}
        self.ended = ended = self.steps == 3 + np.arange(self.num_envs) % 3
        if self.mode == "SameStep":
            info = {"final_obs": self.obs(), "_final_obs": ended}
            self.steps, self.ended = np.where(ended, 0, self.steps), np.zeros_like(ended)
        return self.obs(), self.given(reward), self.given(ended), self.given(np.zeros_like(ended)), info


class Largest(gymnasium.Env):
    """Shows some numbers, each with a colour, and pays 1 for picking the largest."""

    action_space = spaces.Discrete(8)

    def __init__(self, most=5):
        item = spaces.Dict(size=spaces.Box(0, 1, (1,)), colour=spaces.Discrete(3))
        self.observation_space, self.most = (
            spaces.Dict(things=spaces.Sequence(item), clock=spaces.Box(0, 1, (1,))),
            most,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sizes = self.np_random.random(self.np_random.integers(2, self.most + 1), np.float32)
        things = tuple({"size": size[None], "colour": int(self.np_random.integers(3))} for size in self.sizes)
        return {"things": things, "clock": self.np_random.random(1, np.float32)}, {}

    def step(self, action):
        assert action < len(self.sizes)
        reward = float(action == self.sizes.argmax())
        return self.reset()[0], reward, True, False, {}


class Rig(Pay):
    """Only one may be open in a process."""

    busy = False

    def __init__(self, length=4):
        if Rig.busy:
            raise ConnectionError("the simulator already has a client")
        super().__init__(length=length)
        Rig.busy = True

    def close(self):
        Rig.busy = False
