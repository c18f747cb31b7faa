"""Assigns players to the seats of many envs' games, and gets each player's moves in all its games as one batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ding_lite.data.rollout import take
from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.contract.layout import Arrays, nest
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.batch import StepBatch
from ding_lite.games.env import TURN, TurnStatus, players_spec
from ding_lite.policy.actor import Actor, Choose
from ding_lite.policy.env_policy import Policy
from ding_lite.worker.episodes import Player

_PASS = "End the game, skip that player, or give it a move that passes."
_ROUNDING = 1e-5  # of the largest return; seats sum the same float32 rewards in different groups


class Seating:
    """Asks each of `players` for its moves in all the games at once.

    A lane is one seat of one env, numbered env_id · seats + seat. The players get lanes in place of env ids.
    """

    def __init__(self, manager: EnvManager, seats: int, players: Sequence[Player]) -> None:
        self.seats, self._players, self._spec = seats, players, players_spec(manager.spec)
        self._layout, self._game = self._spec.action, manager.description.name
        self.seated = np.zeros(manager.env_num * seats, np.int64)  # in each lane, as an index into `players`
        self.returns = np.zeros(len(self.seated))  # in the game so far
        any_moves = self._layout.sample(np.random.default_rng(0), manager.env_num)
        self._ignored = self._layout.check(any_moves, range(manager.env_num))  # for players that have finished

    def start(self, env_id: int, episode: int, seated: Sequence[int]) -> None:
        for lane, index in enumerate(seated, env_id * self.seats):
            self.seated[lane], self.returns[lane] = index, 0
            self._players[index].start(lane, episode, {}, 0)

    def lanes(self, obs: Arrays, env_ids: np.ndarray) -> np.ndarray:
        return np.asarray(env_ids * self.seats + obs[TURN][:, 0])

    def moves(self, obs: Arrays, env_ids: np.ndarray, episodes: np.ndarray) -> Any:
        """The move of whoever's turn it is in each env, as a batch for `step_batch`."""
        lanes, views = self.lanes(obs, env_ids), without_turn(obs)
        movers = np.where(obs[TURN][:, 1] == TurnStatus.TO_MOVE, self.seated[lanes], -1)
        legal = self._spec.legal(views)
        stuck = [] if legal is None else env_ids[~legal.any(1) & (movers >= 0)].tolist()
        if stuck:
            raise EnvError(f"env {stuck[0]} ({self._game}): the player to move has no legal move. {_PASS}", stuck[0])
        columns = {key: column[: len(lanes)].copy() for key, column in self._ignored.items()}
        for index in sorted(set(movers.tolist()) - {-1}):
            rows = np.flatnonzero(movers == index)
            chosen = self._players[index].choose(take(views, rows), lanes[rows], episodes[rows])
            for key, column in self._layout.check(chosen, env_ids[rows].tolist()).items():
                columns[key][rows] = column
        return nest(self._layout.tree, columns.__getitem__)

    def see(self, batch: StepBatch) -> np.ndarray:
        """Add the step's rewards to the returns, and give the lane that each row of the batch belongs to."""
        lanes = self.lanes(batch.flat_final_obs, batch.env_id)
        self.returns[lanes] += batch.reward
        return lanes


class NetworkPlayer(Player):
    """A `Player` whose moves come from a policy's network.

    `chooser()` puts the right weights into `policy`, and returns the method to choose with.
    """

    def __init__(self, policy: Policy, chooser: Callable[[], Choose], manager: EnvManager, seats: int) -> None:
        self._actor, self._chooser, self._seats, self._game = Actor(policy), chooser, seats, manager.description.name
        self._state = self._actor.first_state(manager.env_num * seats)

    def start(self, env_id: int, episode: int, obs: Arrays, row: int) -> None:
        if self._state is not None:
            self._state[env_id] = 0

    def choose(self, obs: Arrays, env_ids: np.ndarray, episodes: np.ndarray) -> Any:
        return self._actor.for_envs(self.noted_action(obs, env_ids))

    def noted_action(self, obs: Arrays, lanes: np.ndarray) -> Arrays:
        """Choose actions in the policy's own encoding, with the extras that a rollout stores, such as the state."""
        self._actor.check_masks(self._game, lanes // self._seats, obs)
        state = None if self._state is None else self._state[lanes]
        action = self._actor.choose(self._chooser(), obs, state)
        if self._state is not None and state is not None:
            self._state[lanes], action["state"] = action.pop("next_state"), state
        return action


def margins_of(returns: np.ndarray, seat: np.ndarray) -> np.ndarray:
    """In each game, the return of the player in `seat` minus each other player's: (games, seats − 1).

    `returns` is (games, seats), and `seat` is (games,).
    """
    is_the_seat = np.arange(returns.shape[1]) == seat[:, None]
    margins = returns[is_the_seat][:, None] - returns[~is_the_seat].reshape(len(returns), -1)
    return np.asarray(margins * (np.abs(margins) > _ROUNDING * np.abs(returns).max()))


def partners_in(returns: np.ndarray) -> np.ndarray:
    """Whether each pair of seats are partners, which always had the same return: (seats, seats).

    `returns` is (games, seats). If all the seats always had the same return, each is only its own partner.
    """
    gaps = np.abs(returns[:, :, None] - returns[:, None, :]).max(0)
    partners = gaps <= _ROUNDING * np.abs(returns).max()
    return np.eye(len(partners), dtype=bool) if partners.all(1).any() else np.asarray(partners)


def without_turn(obs: Arrays) -> Arrays:
    return {key: array for key, array in obs.items() if key != TURN}
