"""The configs of the runs in `fixtures/format_*_runs`. Each is one that a new run would read or train differently."""

import gymnasium
import numpy as np
from gymnasium import spaces


class MaskedBoard(gymnasium.Env):
    """A board of small codes, with a mask in its info, and one prize at the end."""

    observation_space, action_space = spaces.Box(0, 2, (12, 12, 3), np.uint8), spaces.Discrete(3)

    def observe(self):
        return self.np_random.integers(3, size=(12, 12, 3), dtype=np.uint8), {"action_mask": np.arange(3) != self.t % 3}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.total = 0
        return self.observe()

    def step(self, action):
        self.t, self.total = self.t + 1, self.total + action
        obs, info = self.observe()
        return obs, float(self.total * (self.t == 10)), self.t == 10, False, info


class Unbounded(gymnasium.Env):
    observation_space = spaces.Discrete(10_001)
    action_space = spaces.Box(np.finfo("f").min, np.finfo("f").max, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return int(self.np_random.integers(10_001)), {}

    def step(self, action):
        return 0, float(np.sign(action[0])), True, False, {}


def _config(env, **policy):
    sizes = dict(collector_env_num=2, evaluator_env_num=1, n_evaluator_episode=3, manager=dict(type="base"))
    return dict(exp_name="run", max_env_step=64, log_level="warning", env=env | sizes, policy=policy)


_SOON = dict(random_collect_size=16, learn=dict(batch_size=4))
RUNS = dict(
    qrdqn=_config(dict(type=MaskedBoard), type="qrdqn", model=dict(encoder_hidden_size_list=[2, 2, 2, 4]), **_SOON),
    r2d2=_config(
        dict(env_id="CartPole-v1"),
        type="r2d2",
        model=dict(encoder_hidden_size_list=[4]),
        collect=dict(n_sample=1),
        other=dict(replay_buffer=dict(replay_buffer_size=20)),
        **_SOON,
    ),
    ppo=_config(dict(type=Unbounded), type="ppo", model=dict(encoder_hidden_size_list=[1], share_encoder=True)),
)


class MaskInParts(gymnasium.Env):
    """The env of `fixtures/format_2_mask_parts.pth.tar`, whose policy reads the mask as an input, and scored 1.2."""

    action_space = spaces.Dict(a=spaces.Discrete(3), b=spaces.Discrete(3))
    observation_space = spaces.Dict(
        x=spaces.Box(0, 1, (1,)), action_mask=spaces.Dict(a=spaces.MultiBinary(3), b=spaces.MultiBinary(3))
    )

    def observe(self):
        x = self.np_random.random(1, np.float32)
        return dict(x=x, action_mask={key: np.eye(3, dtype=np.int8)[self.np_random.integers(3)] for key in "ab"})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), float(action["a"]), True, False, {}
