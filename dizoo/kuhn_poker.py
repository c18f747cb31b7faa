"""Kuhn poker (Kuhn 1950), a tiny game in which the best play bluffs by chance. It needs the extra `games`."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

PASS, BET = 0, 1
_CARDS = ("Jack", "Queen", "King")
# Where each one-hot part of an observation starts.
_SEAT_START = 0
_CARD_START = 2
_MOVES_START = 5
_OBS_SIZE = 9


class KuhnPoker(AECEnv):
    """Kuhn poker for two players, as a turn-based PettingZoo env.

    Each player antes a chip and gets one of three cards. A pass checks or folds, and a bet of one chip also calls.

    An observation has shape (9,): the player's seat, the player's card and the first two moves, each one-hot.
    """

    metadata = {"name": "kuhn_poker", "render_modes": ["ansi"]}
    possible_agents = ["player_0", "player_1"]

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self._rng = np.random.default_rng()
        self._observation_space = spaces.Box(0, 1, (_OBS_SIZE,), np.float32)
        self._action_space = spaces.Discrete(2)

    def observation_space(self, agent: str) -> spaces.Box:
        return self._observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self._action_space

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._cards: list[int] = self._rng.permutation(3).tolist()
        self._moves: list[int] = []
        self.agents = list(self.possible_agents)
        self.agent_selection = "player_0"
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, dict[str, Any]] = {agent: {} for agent in self.agents}

    def observe(self, agent: str) -> np.ndarray:
        seat = self.possible_agents.index(agent)
        obs = np.zeros(_OBS_SIZE, np.float32)
        obs[_SEAT_START + seat] = 1
        obs[_CARD_START + self._cards[seat]] = 1
        for turn, move in enumerate(self._moves[:2]):
            obs[_MOVES_START + 2 * turn + move] = 1
        return obs

    def step(self, action: Any) -> None:
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self._moves = [*self._moves, int(action)]
        self.agent_selection = self.possible_agents[len(self._moves) % 2]
        is_over = len(self._moves) > 1 and self._moves != [PASS, BET]
        if is_over:
            winnings = self._first_players_winnings()
            self.rewards = dict(zip(self.agents, (winnings, -winnings)))
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()

    def _first_players_winnings(self) -> float:
        """The chips that player_0 wins in a finished hand, negative for a loss."""
        if self._moves == [BET, PASS]:  # player_1 folded
            return 1.0
        if self._moves == [PASS, BET, PASS]:  # player_0 folded
            return -1.0
        stake = 2.0 if BET in self._moves else 1.0
        return stake if self._cards[0] > self._cards[1] else -stake

    def render(self) -> str:
        """Describe the card and the choices of the player to move, or both cards once the hand is over."""
        if any(self.terminations.values()):
            return f"player_0 had the {_CARDS[self._cards[0]]}, and player_1 the {_CARDS[self._cards[1]]}."
        card = _CARDS[self._cards[len(self._moves) % 2]]
        return f"You hold the {card}. " + ("0 folds, 1 calls." if BET in self._moves else "0 checks, 1 bets.")

    def close(self) -> None:
        """There is nothing to release, but PettingZoo requires `close` of a game that has `render`."""


env = KuhnPoker
