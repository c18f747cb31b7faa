"""Scores the greedy policy, and its baselines on the same episodes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from math import inf, nan
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from ding_lite.data.even_sample import EvenSample
from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.batch import StepBatch
from ding_lite.policy.actor import Actor
from ding_lite.policy.constraints import COST
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.means import Means
from ding_lite.utils.notices import notify
from ding_lite.utils.seeding import Stream, derive_seed
from ding_lite.worker.baselines import Rules, baseline_figure, comparison, players_of
from ding_lite.worker.collector import add_episode_info, add_number
from ding_lite.worker.episodes import EpisodeOutcome, Episodes, EpisodeTooLong, Player
from ding_lite.worker.evaluation import (
    CUT_OFF,
    FAILED,
    LENGTH,
    STEPS,
    SUCCESS,
    EvalRequest,
    Evaluation,
    means_of_figures,
)
from ding_lite.worker.limits import Limits, measured_costs
from ding_lite.worker.scenarios import Trace

DEFAULT_STEP_LIMIT = 10_000
UNTRAINED_STEP_LIMIT = 2_000
_SUCCESS_KEYS = ("is_success", "success")  # the second is that of Gymnasium-Robotics' mazes
_KEPT_OBSERVATIONS = 32  # batches of them, spread over an evaluation
# The most env steps that an evaluation spends on measuring costs, as a number and as a share of the run's.
_FOR_COSTS, _FINALLY_FOR_COSTS = (10_000, 0.1), (50_000, 2.0)


class Evaluating(Protocol):
    """What a task's evaluator offers."""

    @property
    def restarts(self) -> int:
        """How often its envs have been rebuilt."""
        return 0

    @property
    def progress(self) -> int:
        """A number that changes with every step, which shows that it has not hung."""
        return 0

    @property
    def activity(self) -> str:
        """How far the evaluation under way has got, such as "3 of 10 episodes"."""
        return ""

    def play(self, request: EvalRequest) -> Evaluation: ...


class EvalRunner:
    """Runs the loop's evaluations in this process. A subclass runs them elsewhere, while training goes on."""

    lags = False  # its results are of earlier weights than the policy's
    is_waited_for = False

    def __init__(self, evaluator: Evaluating) -> None:
        self._evaluator, self._seconds = evaluator, 0.0

    @property
    def activity(self) -> str:
        return self._evaluator.activity

    def begin(self, request: EvalRequest) -> None:
        """Evaluate the weights as they are now."""
        self._request = request

    def result(self, wait: bool) -> Evaluation | None:
        started, self.is_waited_for = perf_counter(), True
        evaluation = self._evaluator.play(self._request)
        self._seconds += perf_counter() - started
        self.is_waited_for = False
        return evaluation

    def play(self, request: EvalRequest) -> Evaluation:
        self.begin(request)
        evaluation = self.result(wait=True)
        assert evaluation is not None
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
        self.seeds = list(seeds)
        self._first_trace: Trace | None = None
        self._repeats = True
        self._success_key: str | None = None
        self._baselines: dict[str, dict[int, EpisodeOutcome]] | None = None
        self.rules: Rules | None = None  # the baselines beside random play; None for no baseline at all
        self.limits: Limits = {}  # on the manager's `cost_names`
        self._training_rounds = count()  # numbers the rounds that training's evaluations play for their costs
        self.watch: Callable[[int, int], None] | None = None  # called before every step, as for a video
        self.afterwards: Callable[[], None] = lambda: None  # called after every evaluation

    @property
    def restarts(self) -> int:
        return self._manager.restarts

    @property
    def progress(self) -> int:
        return self._episodes.steps

    @property
    def activity(self) -> str:
        return self._episodes.activity

    def evaluate(self, watch: Callable[[int, int], None] | None = None) -> Evaluation:
        """Play and score the episodes. `watch(env_id, episode)` is called before every step."""
        return self.play(EvalRequest(), watch)

    def play(self, request: EvalRequest, watch: Callable[[int, int], None] | None = None) -> Evaluation:
        episodes, steps_before = self._episodes, self._episodes.steps
        episodes.seeds = request.seeds(self.seeds)
        episodes.give_up_after = UNTRAINED_STEP_LIMIT if request.purpose == "untrained" else inf
        try:
            evaluation = self._evaluation(request, watch or self.watch)
        except EpisodeTooLong:
            evaluation = Evaluation([], [], {STEPS: episodes.steps - steps_before})
        self.afterwards()
        return evaluation

    def _evaluation(self, request: EvalRequest, watch: Callable[[int, int], None] | None) -> Evaluation:
        player, steps_before = _GreedyPlayer(self._policy, self._manager), self._episodes.steps
        outcomes = self._episodes.play(player, watch)
        steps = self._episodes.steps - steps_before
        figures = unfinished_figures(outcomes.values(), self._episodes.step_limit)
        if not (self._episodes.was_disturbed or request.is_fresh):
            self._check_scenarios_repeat(player.trace)
        baselines = self._played_baselines(request)
        self._look_for_success([outcomes, *baselines.values()])
        figures |= self._figures_from_infos(outcomes)
        metrics = means_of_figures(figures) | player.clipped_inputs()
        for name, baseline in baselines.items():
            metrics |= comparison(name, outcomes, baseline)
            reported = self._figures_from_infos(baseline) | _failures(baseline.values())
            metrics |= {baseline_figure(name, metric): mean for metric, mean in means_of_figures(reported).items()}
            if request.is_fresh:  # for the verdict's comparison by `best_by`
                reported[LENGTH] = [each.length for each in baseline.values()]
                figures |= {baseline_figure(name, metric): values for metric, values in reported.items()}
        if self.limits:
            before_costs = self._episodes.steps
            metrics |= self._costs(request, outcomes, steps)
            metrics[STEPS] = steps + self._episodes.steps - before_costs
        scores, lengths = [each.score for each in outcomes.values()], [each.length for each in outcomes.values()]
        return Evaluation(scores, lengths, metrics, figures, self._manager.env_num, player.trace.distinct_starts)

    def _costs(self, request: EvalRequest, outcomes: Mapping[int, EpisodeOutcome], steps: int) -> dict[str, float]:
        """The policy's mean costs. `outcomes` are the evaluation's own episodes, which took `steps` steps.

        Training's are the same each time, so their luck would never average out. New episodes take their place.
        """
        episodes, first_seed = self._episodes, self._episodes.seeds[0]
        most, share = _FINALLY_FOR_COSTS if request.is_fresh else _FOR_COSTS
        last_step = episodes.steps + min(most, share * (self._policy.clock.max_env_step or inf))
        rounds = count() if request.is_fresh else self._training_rounds

        def play_a_round() -> np.ndarray:
            this_round = next(rounds)
            episodes.seeds = [derive_seed(first_seed, Stream.COSTS, this_round, episode) for episode in outcomes]
            played = episodes.play(_GreedyPlayer(self._policy, self._manager))
            return np.array([outcome.costs for outcome in played.values()])

        def more() -> np.ndarray | None:
            return play_a_round() if request.purpose != "untrained" and episodes.steps + steps <= last_step else None

        first = play_a_round() if request.purpose == "training" else np.array([x.costs for x in outcomes.values()])
        return measured_costs(self.limits, first, more)

    def _played_baselines(self, request: EvalRequest) -> dict[str, dict[int, EpisodeOutcome]]:
        """The baselines' outcomes, by name. Training's episodes never change, so the baselines play those once."""
        if self.rules is None or request.purpose == "choice":
            return {}
        if self._baselines is not None and not request.is_fresh:
            return self._baselines
        players = players_of(self.rules, self._manager.spec, self._episodes.seeds[0])
        played = {name: self._episodes.play(player) for name, player in players.items()}
        if not request.is_fresh:
            self._baselines = played
        return played

    def _look_for_success(self, plays: Sequence[Mapping[int, EpisodeOutcome]]) -> None:
        infos = [outcome.info or {} for outcomes in plays for outcome in outcomes.values()]
        reported = (key for key in _SUCCESS_KEYS if any(key in info for info in infos))
        self._success_key = self._success_key or next(reported, None)

    def _figures_from_infos(self, outcomes: Mapping[int, EpisodeOutcome]) -> dict[str, list[float]]:
        """Each number in the episodes' last infos, by episode.

        Some envs mention success only when it comes, so silence is failure.
        """
        rows = []
        for outcome in outcomes.values():
            numbers, info = Means(), outcome.info or {}
            add_episode_info(numbers, "eval/", info)
            if self._success_key:
                add_number(numbers, SUCCESS, info.get(self._success_key, False))
            rows.append(numbers.take() | {COST + name: cost for name, cost in zip(self.limits, outcome.costs)})
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name, nan) for row in rows] for name in names}

    def _check_scenarios_repeat(self, trace: Trace) -> None:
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


def unfinished_figures(outcomes: Iterable[EpisodeOutcome], step_limit: int) -> dict[str, list[float]]:
    """By metric, a 1 for each episode that failed or was cut off. Raises if every episode failed."""
    outcomes = list(outcomes)
    if all(outcome.failed for outcome in outcomes):
        raise EnvError("No evaluation episode reached its end: each was abnormal or failed, every time.", 0)
    figures = _failures(outcomes)
    if any(outcome.was_cut_off for outcome in outcomes):
        figures[CUT_OFF] = [float(outcome.was_cut_off) for outcome in outcomes]
        notify(
            f"An evaluation episode was cut off after {step_limit:,} steps and scored by its rewards so far. "
            "policy.eval.evaluator.max_episode_steps sets this limit."
        )
    return figures


def _failures(outcomes: Iterable[EpisodeOutcome]) -> dict[str, list[float]]:
    failed = [float(outcome.failed) for outcome in outcomes]
    return {FAILED: failed} if any(failed) else {}


class _GreedyPlayer(Player):
    """Plays the policy's best actions, and keeps a sample of the observations and a trace of the scenarios."""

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
        return self._actor.for_envs(self._action, obs)

    def see(self, batch: StepBatch) -> None:
        self.trace.step(self._action, batch)
        if self._policy.inputs.normalisers and self._seen.is_due():
            self._seen.add(batch.flat_final_obs)

    def clipped_inputs(self) -> dict[str, float]:
        kept = self._seen.rows()
        obs = self._policy.players.split(kept) if kept else {}
        return {f"eval/clipped/{label}": share for label, share in self._policy.inputs.most_clipped(obs).items()}
