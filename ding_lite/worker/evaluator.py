"""Scores the greedy policy on the same scenarios every time."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Protocol

import numpy as np

from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.manager.base import EnvManager
from ding_lite.policy.actor import Actor
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify
from ding_lite.utils.seeding import Stream, derive_seed, seed_shared_generators, shared_generators_preserved
from ding_lite.worker.scenarios import Trace

_DEFAULT_STEP_LIMIT = 10_000
_ATTEMPTS = 3


def evaluation_seeds(seed: int, episodes: int) -> list[int]:
    return [derive_seed(seed, Stream.EVALUATOR, episode) for episode in range(episodes)]


@dataclass(frozen=True)
class Evaluation:
    scores: list[float]
    lengths: list[int]
    more: dict[str, float] = field(default_factory=dict)  # further metrics

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores))

    @property
    def is_blank(self) -> bool:
        """Whether no reward had an opinion, so that the scores stand for nothing, and rank below any real ones."""
        return self.more.get("eval/unjudged_share") == 1

    def metrics(self) -> dict[str, float]:
        return {
            "eval/return_mean": self.mean,
            "eval/return_std": float(np.std(self.scores)),
            "eval/length_mean": float(np.mean(self.lengths)),
        } | self.more


class Evaluating(Protocol):
    @property
    def restarts(self) -> int:
        return 0

    @property
    def progress(self) -> int:
        """Changes with every step."""
        return 0

    def evaluate(self) -> Evaluation: ...


class EvalRunner:
    """How the loop has its policy evaluated: here and now. A subclass may take its time, while training goes on."""

    lags = False

    def __init__(self, evaluator: Evaluating) -> None:
        self._evaluator, self._seconds = evaluator, 0.0

    def begin(self) -> None:
        """Evaluate the weights as they are now."""

    def result(self, wait: bool) -> Evaluation | None:
        started = perf_counter()
        evaluation = self._evaluator.evaluate()
        self._seconds += perf_counter() - started
        return evaluation

    def totals(self) -> dict[str, float]:
        return {"time/evaluation": self._seconds, "env/restarts": self._evaluator.restarts}


class Evaluator:
    """Plays one episode for each seed. Of N envs, env i plays episodes i, i + N, ..., so short episodes cannot
    crowd out long ones. It resets the envs, so `manager` must be its own."""

    def __init__(
        self, manager: EnvManager, policy: Policy, seeds: Sequence[int] = range(10), step_limit: int | None = None
    ) -> None:
        if manager.kind not in ("base", "subprocess"):
            raise ConfigError(f"An evaluator seeds each episode, which a {manager.kind} manager cannot do.")
        self._manager, self._policy, self.seeds = manager, policy, list(seeds)
        self._limit = step_limit or max(_DEFAULT_STEP_LIMIT, manager.description.time_limit)
        self.progress = 0  # steps so far
        self._first_trace: Trace | None = None
        self._repeats = True
        self.watch: Callable[[int, int], None] | None = None  # for every evaluation

    @property
    def restarts(self) -> int:
        return self._manager.restarts

    def evaluate(self, watch: Callable[[int, int], None] | None = None) -> Evaluation:
        """`watch(env_id, episode)` is called before every step."""
        with shared_generators_preserved():
            seed_shared_generators(self.seeds[0])
            results = self._play(watch or self.watch)
        if not results:
            raise EnvError("No evaluation episode reached its end: each was abnormal or failed, every time.", 0)
        scores, lengths = zip(*(results[episode] for episode in sorted(results)))
        return Evaluation(list(scores), list(lengths))

    def _reset(self, seeds: dict[int, int]) -> None:
        """A restart gives an env a fresh seed, which is another scenario, so then it is reset again."""
        restarts = None
        while restarts != self._manager.restarts:
            restarts = self._manager.restarts
            self._manager.seed(seeds, dynamic_seed=False)
            self._manager.reset(seeds)

    def _play(self, watch: Callable[[int, int], None] | None) -> dict[int, tuple[float, int]]:
        manager, actor, envs = self._manager, Actor(self._policy), self._manager.env_num
        playing = {env_id: env_id for env_id in range(min(envs, len(self.seeds)))}
        state = np.zeros((envs, actor.state_size), np.float32)
        total, length = np.zeros(envs), np.zeros(envs, np.int64)
        results: dict[int, tuple[float, int]] = {}
        failures: Counter[int] = Counter()
        due, trace, restarts = list(playing), Trace(), manager.restarts
        while playing:
            if due:
                self._reset({env_id: self.seeds[playing[env_id]] for env_id in due if env_id in playing})
                state[due] = total[due] = length[due] = 0
                env_ids = np.array(list(playing))
                obs = manager.ready_arrays(env_ids.tolist())
                for row, (env_id, episode) in enumerate(playing.items()):
                    if env_id in due:
                        trace.start(episode, obs, row)
            for env_id, episode in playing.items() if watch else ():
                watch(env_id, episode)  # type: ignore[misc]
            actor.check_masks(manager.description.name, env_ids, obs)
            action = actor.choose(self._policy.act, obs, state[env_ids] if actor.state_size else None)
            batch = manager.step_batch(actor.for_envs(action), env_ids)
            trace.step(action, batch)
            if actor.state_size:
                state[env_ids] = action["next_state"]
            obs, self.progress = batch.flat_obs, self.progress + 1
            total[env_ids] += batch.reward
            length[env_ids] += 1
            scores = {episode.env_id: episode.score for episode in batch.episodes}
            due = env_ids[batch.terminated | batch.truncated | ~batch.valid | (length[env_ids] >= self._limit)].tolist()
            for env_id in due:
                episode = playing[env_id]
                if env_id in batch.env_id[~batch.valid]:
                    failures[episode] += 1
                    if failures[episode] < _ATTEMPTS:
                        continue
                    notify(f"An evaluation episode was abnormal or failed {_ATTEMPTS} times, and is left unscored.")
                else:
                    if env_id not in scores:
                        notify(
                            f"An evaluation episode was cut off after {self._limit:,} steps and scored by its "
                            "rewards so far. policy.eval.evaluator.max_episode_steps sets this limit."
                        )
                    results[episode] = scores.get(env_id, float(total[env_id])), int(length[env_id])
                playing[env_id] += envs
                if playing[env_id] >= len(self.seeds):
                    del playing[env_id]
        if not failures and restarts == manager.restarts:
            self._compare(trace)
        return results

    def _compare(self, trace: Trace) -> None:
        self._first_trace = self._first_trace or trace
        if self._repeats and trace.differs_from(self._first_trace):
            self._repeats = False
            notify(
                f"{self._manager.description.name} played other scenarios than in the first evaluation, from the same "
                "seeds. Its scores cannot be compared, and ckpt_best is chosen partly by luck. If it takes the next of "
                "a list at each reset, draw the scenario from its seeded generator instead (np.random in a BaseEnv, "
                "self.np_random in a Gymnasium env), or give each evaluation env one in create_evaluator_env_cfg. "
                "Otherwise, seed all its generators."
            )
