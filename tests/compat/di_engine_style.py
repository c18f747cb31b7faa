"""An env and networks as DI-engine's users write them, with the one rename made."""

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from ding_lite.envs.common.common_function import affine_transform
from ding_lite.envs.env.base_env import BaseEnv, BaseEnvTimestep
from ding_lite.torch_utils import to_ndarray
from ding_lite.utils import ENV_REGISTRY, MODEL_REGISTRY


@ENV_REGISTRY.register("signal")
class Signal(BaseEnv):
    """Answer each of 8 signs with that sign, for a score of up to 8. Controls span 0 to 4."""

    def __init__(self, cfg):
        self._cfg, self._replay_path = cfg, None

    def reset(self):
        if self._replay_path:
            with open(self._replay_path, "a") as file:
                file.write("episode\n")
        self._steps, self._return = 0, 0.0
        return self._draw()

    def _draw(self):
        self._sign = np.random.choice([-1.0, 1.0])
        return to_ndarray([self._sign, 1.0]).astype(np.float32)

    def step(self, action):
        assert isinstance(action, np.ndarray) and action.shape == (1,)
        answer = (
            affine_transform(action, min_val=0, max_val=4)[0] / 2 - 1
            if self._cfg.get("act_scale")
            else 2 * action[0] - 1
        )
        reward = float(answer * self._sign)
        self._steps, self._return = self._steps + 1, self._return + reward
        done = self._steps == 8
        return BaseEnvTimestep(
            self._draw(), to_ndarray([reward]), done, {"eval_episode_return": self._return} if done else {}
        )

    def seed(self, seed, dynamic_seed=True):
        np.random.seed(seed)

    def enable_save_replay(self, replay_path=None):
        self._replay_path = replay_path

    @staticmethod
    def create_collector_env_cfg(cfg):
        count = cfg.pop("collector_env_num")
        return [cfg for _ in range(count)]

    @property
    def action_space(self):
        return spaces.Box(0, 4, (1,)) if self._cfg.get("act_scale") else spaces.Discrete(2)


def layers(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs))


@MODEL_REGISTRY.register("small_q")
class Q(nn.Module):
    def __init__(self, obs_shape=2, action_shape=2):
        super().__init__()
        self.layers = layers(obs_shape, action_shape)

    def forward(self, x):
        return {"logit": self.layers(x)}


class VAC(nn.Module):
    def __init__(self, continuous=False):
        super().__init__()
        self.actor, self.critic, self.continuous = layers(2, 2), layers(2, 1), continuous

    def forward(self, inputs, mode):
        return getattr(self, mode)(inputs)

    def compute_actor(self, x):
        output = self.actor(x)
        return {"logit": {"mu": output[:, :1], "sigma": output[:, 1:].exp()} if self.continuous else output}

    def compute_actor_critic(self, x):
        return self.compute_actor(x) | {"value": self.critic(x).squeeze(1)}


class QAC(nn.Module):
    def __init__(self, shared=False):
        super().__init__()
        encoder = nn.Linear(2, 2) if shared else nn.Identity()
        self.actor = nn.Sequential(encoder, layers(2, 2))
        self.critic = nn.ModuleList([encoder, layers(3, 1), layers(3, 1)])

    def forward(self, inputs, mode):
        if mode == "compute_actor":
            mu, log_sigma = self.actor(inputs).chunk(2, 1)
            return {"logit": [mu, log_sigma.exp()]}
        x = torch.cat([self.critic[0](inputs["obs"]), inputs["action"]], 1)
        return {"q_value": [critic(x).squeeze(1) for critic in self.critic[1:]]}


def pair(kind, env=None, env_type="signal", **policy):
    main = dict(
        exp_name="run",
        log_level="warning",
        env=dict(collector_env_num=4, evaluator_env_num=2, n_evaluator_episode=4, **env or {}),
        policy=policy,
    )
    create = dict(
        env=dict(type=env_type, import_names=[__name__]),
        env_manager=dict(type="base"),
        policy=dict(type=kind, import_names=[f"ding.policy.{kind}"]),
    )
    return main, create
