"""Scores the greedy policy on the same scenarios every time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from ding_lite.data.even_sample import EvenSample
from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.batch import StepBatch
from ding_lite.policy.actor import Actor
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.means import Means
from ding_lite.utils.notices import notify
from ding_lite.utils.seeding import Stream, derive_seed
from ding_lite.worker.baselines import Rules, comparison, players_of
from ding_lite.worker.collector import add_episode_info, add_number
from ding_lite.worker.episodes import Episodes, Outcome, Player
from ding_lite.worker.scenarios import Trace

DEFAULT_STEP_LIMIT = 10_000
_SUCCESS_KEYS = ("is_success", "success")  # the second is that of Gymnasium-Robotics' mazes
_KEPT_OBSERVATIONS = 32  # batches of them, spread over an evaluation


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
    """Plays one episode for each seed. It resets the envs, so `manager` must be its own."""

    def __init__(
        self, manager: EnvManager, policy: Policy, seeds: Sequence[int] = range(10), step_limit: int | None = None
    ) -> None:
        if manager.kind == "async_subprocess":
            raise ConfigError(f"An evaluator seeds each episode, which a {manager.kind} manager cannot do.")
        self._manager, self._policy = manager, policy
        self._episodes = Episodes(manager, seeds, step_limit or max(DEFAULT_STEP_LIMIT, manager.description.time_limit))
        self.seeds = self._episodes.seeds
        self._first_trace: Trace | None = None
        self._repeats = True
        self._success_key: str | None = None
        self._baselines: dict[str, dict[int, Outcome]] | None = None
        self.rules: Rules | None = None  # to compare with, beside random play; each plays once
        self.watch: Callable[[int, int], None] | None = None  # for every evaluation
        self.afterwards: Callable[[], None] = lambda: None

    @property
    def restarts(self) -> int:
        return self._manager.restarts

    @property
    def progress(self) -> int:
        return self._episodes.steps

    def evaluate(self, watch: Callable[[int, int], None] | None = None) -> Evaluation:
        """`watch(env_id, episode)` is called before every step."""
        player, self._episodes.seeds = _Greedy(self._policy, self._manager), list(self.seeds)
        outcomes = self._episodes.play(player, watch or self.watch)
        if not outcomes:
            raise EnvError("No evaluation episode reached its end: each was abnormal or failed, every time.", 0)
        if not self._episodes.was_disturbed:
            self._compare(player.trace)
        if any(outcome.info is None for outcome in outcomes.values()):
            notify(
                f"An evaluation episode was cut off after {self._episodes.step_limit:,} steps and scored by its "
                "rewards so far. policy.eval.evaluator.max_episode_steps sets this limit."
            )
        more = self._from_infos([outcome.info or {} for outcome in outcomes.values()]) | player.clipped_inputs()
        for name, baseline in self._played_baselines().items():
            more |= comparison(name, outcomes, baseline)
        self.afterwards()
        return Evaluation([each.score for each in outcomes.values()], [each.length for each in outcomes.values()], more)

    def _played_baselines(self) -> dict[str, dict[int, Outcome]]:
        if self._baselines is None:
            players = {} if self.rules is None else players_of(self.rules, self._manager.spec, self.seeds[0])
            self._baselines = {name: self._episodes.play(player) for name, player in players.items()}
        return self._baselines

    def _from_infos(self, infos: list[dict[Any, Any]]) -> dict[str, float]:
        """Some envs mention success only when it comes, so an episode that does not has failed."""
        means, told = Means(), (key for key in _SUCCESS_KEYS if any(key in info for info in infos))
        self._success_key = key = self._success_key or next(told, None)
        for info in infos:
            add_episode_info(means, "eval/", info)
            if key:
                add_number(means, "eval/success_rate", info.get(key, False))
        return means.take()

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


class _Greedy(Player):
    def __init__(self, policy: Policy, manager: EnvManager) -> None:
        self._policy, self._actor, self._env_name, self.trace = policy, Actor(policy), manager.description.name, Trace()
        self._state, self._seen = self._actor.first_state(manager.env_num), EvenSample(_KEPT_OBSERVATIONS, 8)

    def start(self, env_id: int, episode: int, obs: Arrays, row: int) -> None:
        self.trace.start(episode, obs, row)
        if self._state is not None:
            self._state[env_id] = 0

    def choose(self, obs: Arrays, env_ids: np.ndarray, episodes: np.ndarray) -> Any:
        self._actor.check_masks(self._env_name, env_ids, obs, episodes < 0)
        self._action = self._actor.choose(self._policy.act, obs, None if self._state is None else self._state[env_ids])
        if self._state is not None:
            self._state[env_ids] = self._action["next_state"]
        return self._actor.for_envs(self._action)

    def see(self, batch: StepBatch) -> None:
        self.trace.step(self._action, batch)
        if self._policy.inputs.normalisers and self._seen.is_due():
            self._seen.add(batch.flat_final_obs)

    def clipped_inputs(self) -> dict[str, float]:
        obs = self._policy.players.split(kept) if (kept := self._seen.rows()) else {}
        return {f"eval/clipped/{label}": share for label, share in self._policy.inputs.most_clipped(obs).items()}
