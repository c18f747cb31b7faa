"""Playing one episode for each of some seeds, with the policy or with anything else that chooses actions."""

from collections import Counter
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.batch import StepBatch
from ding_lite.utils.seeding import seed_shared_generators, shared_generators_preserved

_ATTEMPTS = 3


class EpisodeOutcome(NamedTuple):
    score: float
    length: int
    info: dict[Any, Any] | None  # of the last step; None if the episode was cut off, or failed
    failed: bool = False  # each attempt was abnormal, or ended in a restart

    @property
    def was_cut_off(self) -> bool:
        return self.info is None and not self.failed


class EpisodeTooLong(Exception):
    """An episode has passed the length at which the evaluation is to be given up."""


class Player:
    def start(self, env_id: int, episode: int, obs: Arrays, row: int) -> None:
        """That row of `obs` begins an episode."""

    def choose(self, obs: Arrays, env_ids: np.ndarray, episodes: np.ndarray) -> Any:
        """A batch for `step_batch`. A row whose episode is -1 is in a batched env, and only waits for the others."""
        raise NotImplementedError

    def see(self, batch: StepBatch) -> None:
        pass


class Episodes:
    """Of N envs, env i plays episodes i, i + N, ..., so short episodes cannot crowd out long ones.

    A batched env takes one seed for all its rows, and plays N episodes at a time.
    """

    def __init__(self, manager: EnvManager, seeds: Sequence[int], step_limit: int) -> None:
        self._manager, self.seeds, self.step_limit = manager, list(seeds), step_limit
        self.give_up_after: float = inf  # steps of one episode
        self.steps = 0  # of the envs together, in all plays
        self.was_disturbed = False  # in the latest play, by a restart or an abnormal step
        self._outcomes: dict[int, EpisodeOutcome] = {}
        self._steps_before = 0

    @property
    def activity(self) -> str:
        """Of the play under way."""
        return f"{len(self._outcomes):,} of {len(self.seeds):,} episodes, {self.steps - self._steps_before:,} steps"

    def play(self, player: Player, watch: Callable[[int, int], None] | None = None) -> dict[int, EpisodeOutcome]:
        """By episode. `watch(env_id, episode)` comes before every step."""
        restarts, self._failures = self._manager.restarts, Counter[int]()
        self._outcomes, self._steps_before = {}, self.steps
        with shared_generators_preserved():
            seed_shared_generators(self.seeds[0])
            self._play(player, watch)
        self.was_disturbed = bool(self._failures) or restarts != self._manager.restarts
        return with_failures_scored(dict(sorted(self._outcomes.items())))

    def _play(self, player: Player, watch: Callable[[int, int], None] | None) -> None:
        manager, envs, together = self._manager, self._manager.env_num, self._manager.description.is_batched
        episode, playing = np.arange(envs), np.zeros(envs, bool)  # each env's present episode, or its next
        total, length, outcomes, changed = np.zeros(envs), np.zeros(envs, np.int64), self._outcomes, True
        while not changed or (episode < len(self.seeds)).any():
            if changed:
                due = (episode < len(self.seeds)) & ~playing & (not (together and playing.any()))
                self._reset(np.flatnonzero(due), episode)
                playing, total[due], length[due] = playing | due, 0, 0
                env_ids = np.flatnonzero(playing | together)
                obs, episodes = manager.ready_arrays(env_ids.tolist()), np.where(playing, episode, -1)[env_ids]
                for row in np.flatnonzero(due[env_ids]).tolist():
                    player.start(int(env_ids[row]), int(episodes[row]), obs, row)
            for env_id in np.flatnonzero(playing).tolist() if watch else ():
                watch(env_id, int(episode[env_id]))  # type: ignore[misc]
            player.see(batch := manager.step_batch(player.choose(obs, env_ids, episodes), env_ids))
            obs, self.steps = batch.flat_obs, self.steps + len(env_ids)
            total[env_ids] += batch.reward * batch.valid
            length[env_ids] += 1
            over = (batch.terminated | batch.truncated | ~batch.valid | (length[env_ids] >= self.step_limit)) & (
                episodes >= 0
            )
            if self.give_up_after < self.step_limit and length[playing].max() > self.give_up_after:
                raise EpisodeTooLong
            if changed := bool(over.any()):
                scores, infos = {each.env_id: each.score for each in batch.episodes}, batch.infos_by_env()
                for env_id, valid in zip(env_ids[over].tolist(), batch.valid[over]):
                    playing[env_id], index = False, int(episode[env_id])
                    if valid:
                        info = infos.get(env_id, {}) if env_id in scores else None
                        outcomes[index] = EpisodeOutcome(
                            scores.get(env_id, float(total[env_id])), int(length[env_id]), info
                        )
                    else:
                        self._failures[index] += 1
                        if self._failures[index] < _ATTEMPTS:
                            continue
                        outcomes[index] = EpisodeOutcome(float(total[env_id]), int(length[env_id]), None, failed=True)
                    episode[env_id] += envs

    def _reset(self, due: np.ndarray, episode: np.ndarray) -> None:
        """A restart gives an env a fresh seed, which is another scenario, so then it is reset again."""
        manager, restarts = self._manager, None
        seeds = {env_id: self.seeds[episode[env_id]] for env_id in due.tolist()}
        if seeds and manager.description.is_batched:  # each worker's part takes the seed of its first row
            seeds = {env_id: seeds.get(env_id, self.seeds[0]) for env_id in range(manager.env_num)}
        while seeds and restarts != manager.restarts:
            restarts = manager.restarts
            manager.seed(seeds, dynamic_seed=False)
            manager.reset(seeds)


def with_failures_scored(outcomes: dict[int, EpisodeOutcome]) -> dict[int, EpisodeOutcome]:
    """A failed episode scores its rewards so far, but no more than the worst of the others: failing must not pay."""
    worst = min((outcome.score for outcome in outcomes.values() if not outcome.failed), default=inf)
    return {
        episode: outcome._replace(score=min(outcome.score, worst)) if outcome.failed else outcome
        for episode, outcome in outcomes.items()
    }
