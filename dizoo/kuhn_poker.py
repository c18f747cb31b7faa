"""Kuhn poker (Kuhn 1950), a tiny game in which the best play bluffs by chance. It needs the extra `games`."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

PASS, BET = 0, 1
_CARDS = ("Jack", "Queen", "King")


class KuhnPoker(AECEnv):
    """Each player antes a chip and gets one of three cards. A pass checks or folds, and a bet of one chip also calls.

    A view is the seat, the card and the first two moves, each one-hot.
    """

    metadata = {"name": "kuhn_poker", "render_modes": ["ansi"]}
    possible_agents = ["player_0", "player_1"]

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode, self._rng = render_mode, np.random.default_rng()
        self._views, self._actions = spaces.Box(0, 1, (9,), np.float32), spaces.Discrete(2)

    def observation_space(self, agent: str) -> spaces.Box:
        return self._views

    def action_space(self, agent: str) -> spaces.Space:
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self._cards, self._moves = self._rng.permutation(3).tolist(), list[int]()
        self.agents, self.agent_selection = self.possible_agents[:], "player_0"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0.0), dict.fromkeys(self.agents, 0.0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos: dict[str, Any] = {agent: {} for agent in self.agents}

    def observe(self, agent: str) -> np.ndarray:
        seat, view = self.possible_agents.index(agent), np.zeros(9, np.float32)
        view[[seat, 2 + self._cards[seat], *(5 + 2 * turn + move for turn, move in enumerate(self._moves[:2]))]] = 1
        return view

    def step(self, action: Any) -> None:
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        moves = self._moves = [*self._moves, int(action)]
        self.agent_selection = self.possible_agents[len(moves) % 2]
        if len(moves) > 1 and moves != [PASS, BET]:
            has_folded = moves[-2:] == [BET, PASS]
            first_wins = len(moves) == 2 if has_folded else self._cards[0] > self._cards[1]
            won = (1.0 + moves[-1]) * (1 if first_wins else -1)
            self.rewards, self.terminations = dict(zip(self.agents, (won, -won))), dict.fromkeys(self.agents, True)
            self._accumulate_rewards()

    def render(self) -> str:
        """What the player to move knows, and both cards once the hand is over."""
        if any(self.terminations.values()):
            return f"player_0 had the {_CARDS[self._cards[0]]}, and player_1 the {_CARDS[self._cards[1]]}."
        card = _CARDS[self._cards[len(self._moves) % 2]]
        return f"You hold the {card}. " + ("0 folds, 1 calls." if BET in self._moves else "0 checks, 1 bets.")

    def close(self) -> None:
        """PettingZoo asks this of a game that renders."""


env = KuhnPoker
