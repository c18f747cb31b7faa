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
from ding_lite.worker.step_measures import costs_of

_ATTEMPTS = 3


class EpisodeOutcome(NamedTuple):
    score: float
    length: int
    info: dict[Any, Any] | None  # of the last step; None if the episode was cut off, or failed
    failed: bool = False  # each attempt was abnormal, or ended in a restart
    costs: tuple[float, ...] = ()  # the sums of the manager's `cost_names`

    @property
    def was_cut_off(self) -> bool:
        return self.info is None and not self.failed


class EpisodeTooLong(Exception):
    """An episode has passed the length at which the evaluation is to be given up."""


class Player:
    """Chooses the actions of an evaluation's episodes: a policy, a rule or chance."""

    def start(self, env_id: int, episode: int, obs: Arrays, row: int) -> None:
        """Called when an env begins an episode, whose first observation is that row of `obs`."""

    def choose(self, obs: Arrays, env_ids: np.ndarray, episodes: np.ndarray) -> Any:
        """The actions for `step_batch`. A row whose episode is -1 is in a batched env, and only waits for the rest."""
        raise NotImplementedError

    def see(self, batch: StepBatch) -> None:
        """Called with the result of each step."""


class Episodes:
    """Plays one episode for each seed. Of N envs, env i plays episodes i, i + N, and so on.

    So short episodes cannot crowd out long ones. A batched env takes one seed for all its rows, and plays N at a time.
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
        """How far the play under way has got."""
        return f"{len(self._outcomes):,} of {len(self.seeds):,} episodes, {self.steps - self._steps_before:,} steps"

    def play(self, player: Player, watch: Callable[[int, int], None] | None = None) -> dict[int, EpisodeOutcome]:
        """Play all the episodes, and return each one's outcome. `watch(env_id, episode)` comes before every step."""
        restarts, self._failures = self._manager.restarts, Counter[int]()
        self._outcomes, self._steps_before = {}, self.steps
        with shared_generators_preserved():
            seed_shared_generators(self.seeds[0])
            self._play(player, watch)
        self.was_disturbed = bool(self._failures) or restarts != self._manager.restarts
        return with_failures_scored(dict(sorted(self._outcomes.items())))

    def _play(self, player: Player, watch: Callable[[int, int], None] | None) -> None:
        manager, envs = self._manager, self._manager.env_num
        is_batched = manager.description.is_batched  # then all rows step together, and start together
        episode = np.arange(envs)  # each env's present episode, or its next
        playing = np.zeros(envs, bool)
        total, length = np.zeros(envs), np.zeros(envs, np.int64)
        costs = np.zeros((envs, len(manager.cost_names)))
        while (episode < len(self.seeds)).any():
            due = (episode < len(self.seeds)) & ~playing
            if is_batched and playing.any():
                due[:] = False
            self._reset(np.flatnonzero(due), episode)
            playing |= due
            total[due], length[due], costs[due] = 0, 0, 0
            env_ids = np.flatnonzero(playing | is_batched)
            obs, episodes = manager.ready_arrays(env_ids.tolist()), np.where(playing, episode, -1)[env_ids]
            for row in np.flatnonzero(due[env_ids]).tolist():
                player.start(int(env_ids[row]), int(episodes[row]), obs, row)
            over = np.zeros(len(env_ids), bool)
            while not over.any():
                if watch:
                    for env_id in np.flatnonzero(playing).tolist():
                        watch(env_id, int(episode[env_id]))
                batch = manager.step_batch(player.choose(obs, env_ids, episodes), env_ids)
                player.see(batch)
                obs = batch.flat_obs
                self.steps += len(env_ids)
                total[env_ids] += batch.reward * batch.valid
                length[env_ids] += 1
                if manager.cost_names:
                    costs[env_ids] += costs_of(batch, manager.cost_names)
                ended = batch.terminated | batch.truncated | ~batch.valid | (length[env_ids] >= self.step_limit)
                over = ended & (episodes >= 0)
                if self.give_up_after < self.step_limit and length[playing].max() > self.give_up_after:
                    raise EpisodeTooLong
            for env_id, is_valid in zip(env_ids[over].tolist(), batch.valid[over]):
                playing[env_id] = False
                so_far = EpisodeOutcome(
                    float(total[env_id]), int(length[env_id]), None, not is_valid, tuple(costs[env_id])
                )
                if self._note_ending(int(episode[env_id]), so_far, batch, env_id):
                    episode[env_id] += envs

    def _note_ending(self, episode: int, so_far: EpisodeOutcome, batch: StepBatch, env_id: int) -> bool:
        """Keep the outcome of an episode that is over. Returns False if it failed, and is to be played again."""
        if so_far.failed:
            self._failures[episode] += 1
            if self._failures[episode] < _ATTEMPTS:
                return False
        self._outcomes[episode] = so_far
        for ended in batch.episodes:
            if ended.env_id == env_id and not so_far.failed:
                self._outcomes[episode] = so_far._replace(score=ended.score, info=batch.infos_by_env().get(env_id, {}))
        return True

    def _reset(self, due: np.ndarray, episode: np.ndarray) -> None:
        """Reset these envs with their episodes' seeds. A restart would give an env a fresh seed, so it is retried."""
        manager, restarts = self._manager, None
        seeds = {env_id: self.seeds[episode[env_id]] for env_id in due.tolist()}
        if seeds and manager.description.is_batched:  # each worker's part takes the seed of its first row
            seeds = {env_id: seeds.get(env_id, self.seeds[0]) for env_id in range(manager.env_num)}
        while seeds and restarts != manager.restarts:
            restarts = manager.restarts
            manager.seed(seeds, dynamic_seed=False)
            manager.reset(seeds)


def with_failures_scored(outcomes: dict[int, EpisodeOutcome]) -> dict[int, EpisodeOutcome]:
    """Cap the scores of failed episodes.

    A failed episode scores its rewards so far, but no more than the worst of the others: failing must not pay.
    Likewise its costs are at least the highest of any.
    """
    worst = min((outcome.score for outcome in outcomes.values() if not outcome.failed), default=inf)
    highest = tuple(map(max, zip(*(outcome.costs for outcome in outcomes.values()))))
    return {
        episode: outcome._replace(score=min(outcome.score, worst), costs=highest) if outcome.failed else outcome
        for episode, outcome in outcomes.items()
    }
