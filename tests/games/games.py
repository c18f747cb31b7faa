"""Small PettingZoo games."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from ding_lite.config.nesting import merged
from tests import running


def config(game, name="ppo", steps=600, arguments=None, env_keys=None, **keys):
    env_keys = dict(game=game, arguments=arguments or {}, n_evaluator_episode=6) | (env_keys or {})
    cfg = running.config(None, name, steps, env_keys=env_keys, policy_keys=keys)
    return merged(cfg, dict(env=dict(type="game")))


class TakingTurns(AECEnv):
    """A subclass gives `begin`, `observe`, and `move`, which returns the rewards and the next player, or None."""

    metadata = {"name": "toy"}
    possible_agents = ["a", "b"]
    is_cut_off = False

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed) if seed is not None or not hasattr(self, "rng") else self.rng
        self.agents, self.agent_selection = list(self.possible_agents), self.possible_agents[0]
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self.begin()

    def step(self, action):
        if self.terminations[mover := self.agent_selection] or self.truncations[mover]:
            return self._was_dead_step(action)
        rewards, following = self.move(mover, action)
        self.rewards, self._cumulative_rewards[mover] = dict(zip(self.agents, rewards)), 0
        self._accumulate_rewards()
        self.agent_selection = following or mover
        if following is None:
            (self.truncations if self.is_cut_off else self.terminations).update(dict.fromkeys(self.agents, True))


class ThreeMoves(TakingTurns):
    """A view is [the moves so far, the viewer's seat, the last move]."""

    PAYMENTS = [(1, 10), (2, 20), (4, -40)]

    def __init__(self, order="aba", is_cut_off=False):
        self.order, self.is_cut_off = order, is_cut_off

    def observation_space(self, agent):
        return spaces.Box(-1, 9, (3,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def begin(self):
        self.moves = []

    def observe(self, agent):
        return np.float32([len(self.moves), agent == "b", [-1, *self.moves][-1]])

    def move(self, mover, action):
        self.moves.append(action)
        return self.PAYMENTS[len(self.moves) - 1], [*self.order, None][len(self.moves)]


class Nim(TakingTurns):
    """Take one or two stones; whoever takes the last wins. The mask is in the view, or else in the info."""

    def __init__(self, players=2, mask_in_info=False):
        self.possible_agents, self.mask_in_info = list("abc"[:players]), mask_in_info

    def observation_space(self, agent):
        stones = spaces.Discrete(9)
        return stones if self.mask_in_info else spaces.Dict(observation=stones, action_mask=spaces.MultiBinary(2))

    def action_space(self, agent):
        return spaces.Discrete(2, start=1)

    def begin(self):
        self.leave(int(self.rng.integers(4, 9)))

    def leave(self, stones):
        self.stones, self.mask = stones, np.int8([stones >= 1, stones >= 2])
        self.infos = {agent: {"action_mask": self.mask} if self.mask_in_info else {} for agent in self.agents}

    def observe(self, agent):
        return self.stones if self.mask_in_info else dict(observation=self.stones, action_mask=self.mask)

    def move(self, mover, action):
        assert 1 <= action <= min(2, self.stones), action
        self.leave(self.stones - action)
        if self.stones:
            return [0] * len(self.agents), self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        return [1 if agent == mover else -1 for agent in self.agents], None


def perfect_nim(obs):
    return int(obs["observation"] % 3) or 1


class Bids(ParallelEnv):
    """Twice, both name a number, and the higher wins a point. A view is the other's last number."""

    possible_agents, metadata = ["left", "right"], {"render_modes": ["ansi"], "name": "tictactoe_v3"}

    def render(self):
        return "The bids"

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.rounds = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        agents, lead, self.rounds = self.agents, np.sign(actions["left"] - actions["right"]), self.rounds + 1
        self.agents = [] if self.rounds == 2 else agents
        views, flags = dict(left=actions["right"], right=actions["left"]), dict.fromkeys(agents, not self.agents)
        return views, dict(left=lead, right=-lead), flags, dict.fromkeys(agents, False), {each: {} for each in agents}
