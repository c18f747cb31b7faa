"""Small team envs. Workers import this module, so it loads no torch."""

import numpy as np
from gymnasium import spaces

from ding_lite.envs import BaseEnv, BaseEnvTimestep


class Seats(BaseEnv):
    """Three agents see the same sign, and are paid only together: agent 0 must sit in the seat shown, and no two in
    the same one. Which of the others takes which seat is for them to settle. The best return is 4."""

    def __init__(self, cfg=None):
        self.cfg = cfg or {}
        self.action_space = spaces.Discrete(4)

    def observe(self):
        self.sign = np.random.randint(3)
        own = np.tile(np.eye(3)[self.sign], (3, 1))
        return {"agent_state": own, "global_state": own[0], "action_mask": np.tile([1, 1, 1, 0], (3, 1))}

    def reset(self):
        self.t = 0
        return self.observe()

    def step(self, action):
        assert action.shape == (3,) and action.dtype == np.int64 and action.max() < 3, action
        self.t, reward = self.t + 1, float(action[0] == self.sign and len(set(action)) == 3)
        return BaseEnvTimestep(self.observe(), np.float32([reward]), self.t == 4, {})


class Lift(BaseEnv):
    """Two agents with bounds of their own each know half of a load, and the team is paid for lifting exactly the
    whole, with the first pulling 1 harder than its half. The best return is 4."""

    action_space = spaces.Dict(left=spaces.Box(0, 4, (1,)), right=spaces.Box(-2, 2, (1,)))

    def observe(self):
        self.halves = np.random.uniform(0, 2, (2, 1))
        return {"agent_state": self.halves, "global_state": self.halves.ravel()}

    def reset(self):
        self.t = 0
        return self.observe()

    def step(self, action):
        left, right = action.values() if isinstance(action, dict) else action
        assert 0 <= left[0] <= 4 and -2 <= right[0] <= 2
        miss = abs(left[0] + right[0] - self.halves.sum()) + abs(left[0] - self.halves[0, 0] - 1)
        self.t += 1
        return BaseEnvTimestep(self.observe(), 1 - miss / 2, self.t == 4, {})


class Rivals(BaseEnv):
    """Each agent is paid for choosing 1, and costs the other twice that. Only their own rewards make them do it."""

    def __init__(self, cfg=None):
        self.continuous = cfg["continuous"]
        self.action_space = spaces.Box(0, 1, (2,)) if self.continuous else spaces.MultiDiscrete([2, 2])

    def reset(self):
        return {"agent_state": np.zeros((2, 1)), "global_state": np.zeros((2, 3))}

    def step(self, action):
        return BaseEnvTimestep(self.reset(), action - 2.0 * action[::-1], True, {})


class Desk(BaseEnv):
    """Four traders, as one user has them: the reward is (1,), the info holds a profit, and there is no mask."""

    def __init__(self, cfg):
        self.action_space = spaces.Dict({f"agent_{index}": spaces.Discrete(3) for index in range(4)})

    def observe(self):
        self.signal = np.random.randint(3, size=4)
        own = np.column_stack([100 + 5 * np.eye(3)[self.signal], np.random.randn(4, 3)]).astype(np.float32)
        return {"agent_state": own, "global_state": np.tile(own[:, :3].ravel(), (4, 1))}

    def reset(self):
        self.t = self.profit = 0
        return self.observe()

    def step(self, action):
        reward = (action == self.signal).mean()
        self.t, self.profit = self.t + 1, self.profit + reward
        info = {"profit": self.profit} | ({"eval_episode_return": self.profit} if self.t == 10 else {})
        return BaseEnvTimestep(self.observe(), np.float32([reward]), self.t == 10, info)


class Relay:
    """A PettingZoo parallel env of unlike agents. `early` leaves after two steps, and `late` is cut off after four."""

    possible_agents = ("early", "late")

    def observation_space(self, agent):
        masked = spaces.Dict(observation=spaces.Discrete(3), action_mask=spaces.MultiBinary(3))
        return spaces.Box(0, 9, (1,)) if agent == "early" else masked

    def action_space(self, agent):
        return spaces.Discrete(2, start=5) if agent == "early" else spaces.Discrete(3)

    def observe(self):
        both = {"early": np.float32([self.t + 1]), "late": {"observation": 2, "action_mask": np.int8([0, 1, 1])}}
        return {agent: both[agent] for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, list(self.possible_agents)
        return self.observe(), {}

    def step(self, actions):
        assert list(actions) == self.agents and actions.get("early", 5) in (5, 6) and actions["late"] in (1, 2)
        self.t += 1
        obs, rewards = self.observe(), {agent: float(action in (6, 2)) for agent, action in actions.items()}
        terminated = {agent: agent == "early" and self.t == 2 for agent in self.agents}
        truncated = dict.fromkeys(self.agents, self.t == 4)
        self.agents = [agent for agent in self.agents if not (terminated[agent] or truncated[agent])]
        return obs, rewards, terminated, truncated, {}

    def close(self):
        pass
