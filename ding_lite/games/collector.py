"""Collects a policy's own moves in games against itself, its earlier snapshots and scripted opponents."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import inf
from time import perf_counter

import numpy as np

from ding_lite.data.rollout import Rollout, take
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.batch import StepBatch
from ding_lite.games.env import TURN, TurnStatus
from ding_lite.games.pool import RESULT, SnapshotPolicy, pool_of
from ding_lite.games.seating import NetworkPlayer, Seating, without_turn
from ding_lite.games.settings import SelfPlayConfig
from ding_lite.policy.actor import Actor, Choose
from ding_lite.policy.env_policy import Policy
from ding_lite.worker.collector import Collector, add_episode_info
from ding_lite.worker.episodes import Player

_LEARNER = 0  # among the seating's players, where the scripted opponents and then the pool's slots follow


class _LearningPlayer(NetworkPlayer):
    """The player that is being trained. It keeps its latest observation and move in each seat of each env.

    They become a transition once that seat's next observation shows what came of the move.
    """

    def __init__(self, policy: Policy, manager: EnvManager, seats: int) -> None:
        super().__init__(policy, lambda: policy.random if self.is_random else policy.explore, manager, seats)
        lanes, example = manager.env_num * seats, Actor(policy).example_rollout()
        self.obs, self.action = (take(part, np.zeros(lanes, np.int64)) for part in (example.obs, example.action))
        self.has_moved, self.is_first, self.is_random = np.zeros(lanes, bool), np.ones(lanes, bool), False

    def start(self, env_id: int, episode: int, obs: Arrays, row: int) -> None:
        super().start(env_id, episode, obs, row)
        self.is_first[env_id] = True

    def noted_action(self, obs: Arrays, lanes: np.ndarray) -> Arrays:
        action = super().noted_action(obs, lanes)
        for kept, new in (self.obs, obs), (self.action, action):
            for key, array in kept.items():
                array[lanes] = new[key]
        self.has_moved[lanes] = True
        return action


class GameCollector(Collector):
    """The collector for self-play. A transition runs from a move to the same player's next observation.

    Its `env_id` is the player's lane, which numbers one seat of one env (see `Seating`).
    """

    def __init__(
        self,
        manager: EnvManager,
        policy: Policy,
        info_keys: Sequence[str],
        cfg: SelfPlayConfig,
        seats: int,
        scripted: Mapping[str, Player],
    ) -> None:
        self._cfg = cfg
        self._pool = pool_of(policy)
        self._learner = _LearningPlayer(policy, manager, seats)
        snapshot = SnapshotPolicy(policy, policy.rng)

        def exploring(slot: int) -> Choose:
            return snapshot.become(slot).explore

        slots = range(cfg.pool_size)
        past = [NetworkPlayer(snapshot.policy, partial(exploring, slot), manager, seats) for slot in slots]
        self._seating = Seating(manager, seats, [self._learner, *scripted.values(), *past])
        self._labels = ["latest", *scripted, *["pool"] * cfg.pool_size]
        self._opponent, self._number = np.zeros((2, manager.env_num), np.int64)  # of each env's game
        self._next_seat = np.arange(manager.env_num) % seats
        super().__init__(manager, policy, info_keys)

    def start_over(self) -> None:
        self._env_id, self._obs = np.array(self._manager.ready_obs_id), self._manager.ready_arrays()
        self._weigh_opponents()
        for env_id in self._env_id.tolist():
            self._start_game(env_id)

    def collect(self, n_sample: int, random: bool = False, n_episode: float = inf) -> Rollout:
        self._learner.is_random, last_episode, parts = random, self.episodes + n_episode, list[Rollout]()
        self._weigh_opponents()
        while not self.rows or (self.rows < n_sample and self.episodes < last_episode):
            if (started := perf_counter()) > self.deadline and self.rows:
                break
            moves = self._seating.moves(self._obs, self._env_id, np.full(len(self._env_id), self.episodes))
            acted = perf_counter()
            batch = self._manager.step_batch(moves)
            self.acting_seconds += acted - started
            self.env_seconds += perf_counter() - acted
            self._env_id, self._obs = batch.env_id, batch.flat_obs
            parts.append(self._finished_rows(batch))
            self.rows += len(parts[-1])
            self._count_discarded(int(np.count_nonzero(batch.valid)))
            if batch.has_endings:
                self._end_games(batch)
            if self._info_keys:
                self._note_infos(batch)
        self.rows = 0
        return Rollout.joined(parts)

    def _finished_rows(self, batch: StepBatch) -> Rollout:
        learner, lanes = self._learner, self._seating.see(batch)
        rows = np.flatnonzero(learner.has_moved[lanes] & batch.valid)
        lanes, views = lanes[rows], take(batch.flat_final_obs, rows)
        status, first = views[TURN][:, 1], learner.is_first[lanes]
        learner.has_moved[lanes] = learner.is_first[lanes] = False
        done, number = status != TurnStatus.TO_MOVE, self._number[batch.env_id[rows]]
        result = np.stack([number, self._seating.returns[lanes]], 1, dtype=np.float32) * (done & (number > 0))[:, None]
        obs, action = take(learner.obs, lanes), take(learner.action, lanes) | {RESULT: result}
        terminated = status == TurnStatus.TERMINATED
        return Rollout(obs, action, batch.reward[rows], terminated, without_turn(views), lanes, first, done)

    def _end_games(self, batch: StepBatch) -> None:
        seating, seats = self._seating, self._seating.seats
        for env_id, _, length in batch.episodes:
            lanes = slice(env_id * seats, (env_id + 1) * seats)
            learners_return = float(seating.returns[lanes][seating.seated[lanes] == _LEARNER].mean())
            self.means.add("collect/return_mean", learners_return)
            self.means.add(f"collect/return_against/{self._labels[self._opponent[env_id]]}", learners_return)
            self.means.add("collect/length_mean", length + 1 - seats)
        self.episodes += len(batch.episodes)
        for info in batch.infos_by_env().values():
            add_episode_info(self.means, "", info)
        for env_id in batch.env_id[batch.terminated | batch.truncated | ~batch.valid].tolist():
            self._start_game(env_id)

    def _weigh_opponents(self) -> None:
        """Set each opponent's chance. The latest weights stand in for a pool that is still empty."""
        (latest, scripted, past), chances = self._cfg.shares, self._pool.chances()
        count = len(self._cfg.opponents)
        shares = [latest + past * (1 - chances.sum()), *[scripted / (count or 1)] * count, *(past * chances)]
        self._bounds, self._numbers = np.cumsum(shares), [0] * (1 + count) + self._pool.number.tolist()

    def _start_game(self, env_id: int) -> None:
        """Draw the opponent of this env's next game, and seat the players.

        Against any opponent but itself the learner has one seat, the next one in each game.
        """
        opponent = int(self._bounds.searchsorted(self._policy.rng.random() * self._bounds[-1], "right"))
        seats = self._seating.seats
        seated = [opponent] * seats
        if opponent != _LEARNER:
            seated[self._next_seat[env_id]] = _LEARNER
            self._next_seat[env_id] = (self._next_seat[env_id] + 1) % seats
        self._opponent[env_id], self._number[env_id] = opponent, self._numbers[opponent]
        self._learner.has_moved[env_id * seats : (env_id + 1) * seats] = False
        self._seating.start(env_id, 0, seated)
