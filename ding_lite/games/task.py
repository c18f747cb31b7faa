"""The task of a run that learns a game by playing it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.settings import WRAPPERS
from ding_lite.experiment.metrics import Line
from ding_lite.experiment.section import ReportSection
from ding_lite.games.collector import GameCollector
from ding_lite.games.env import players_spec
from ding_lite.games.evaluator import GameEvaluator
from ding_lite.games.pool import RESULT
from ding_lite.games.settings import SelfPlayConfig, SelfPlayOption
from ding_lite.games.tables import POLICY, RATING, game_sections
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import inform
from ding_lite.worker.baselines import RANDOM, RandomPlayer, Rule, RulePlayer, rule_of
from ding_lite.worker.env_task import EnvTask, OpenEnvs
from ding_lite.worker.episodes import Player
from ding_lite.worker.evaluation import RETURN, evaluation_seeds
from ding_lite.worker.ranking import Ranking
from ding_lite.worker.task import OpenRequest, RolloutFormat, TaskConfig

_ENV_DEFAULTS = dict(collector_env_num=32, evaluator_env_num=25, n_evaluator_episode=100)
_OPPONENTS, _BASELINES = "policy.self_play.opponents", "evaluation.baselines"
Opponents = Mapping[str, Rule | None]
"""By name. None stands for random play."""


@dataclass(frozen=True, kw_only=True)
class GameTask(EnvTask):
    """Self-play. The managers step `GameEnv`s, and the policy's spec is that of one player's view."""

    # With less entropy, each side overfits the other's latest habits.
    policy_defaults = {"self_play": {}, "learn.entropy_weight": 0.05}
    opponent_options = (_OPPONENTS, _BASELINES)

    self_play: SelfPlayConfig
    scripted: Opponents  # those of training

    @classmethod
    def from_config(cls, config: TaskConfig) -> Self:
        policy, evaluation = config.policy, config.evaluation
        if policy.offline:
            raise ConfigError(f"A game is learnt by self-play, which {policy.type} cannot do. Use ppo or dqn.")
        if policy.is_team:
            raise ConfigError("In a game each player has its own reward, so leave out policy.multi_agent.")
        if evaluation.baselines.get(RANDOM) not in (RANDOM, None):
            raise ConfigError(f"A game's ratings start from random play, so {_BASELINES} cannot change 'random'.")
        assert isinstance(policy, SelfPlayOption) and policy.self_play
        envs = EnvTask.from_config(replace(config, env=_ENV_DEFAULTS | dict(config.env)))
        if envs.training_envs.wrapping.get(WRAPPERS):
            raise ConfigError("env.wrappers is for Gymnasium envs. To wrap a game, give a function as env.game.")
        scripted = _scripted_opponents(policy.self_play)
        for name, rule in envs.baselines.items():
            _check_name(name, _BASELINES)
            if name in scripted and scripted[name] is not rule:
                raise ConfigError(f"{name!r} is in both {_OPPONENTS} and {_BASELINES}, as two different opponents.")
        ranking = Ranking(RATING if envs.stop_value is None else RETURN)
        if not policy.self_play.deterministic:  # a high rating may then only exploit weak opponents
            ranking = replace(ranking, why_last="as in every game that is played by chance")
        game = envs.section["game"]
        values = {field.name: getattr(envs, field.name) for field in fields(envs)}
        values["name"] = game if isinstance(game, str) else getattr(game, "__name__", "a game")
        values["ranking"] = ranking.by(evaluation.best_by)
        return cls(**values, self_play=policy.self_play, scripted=scripted)

    def open(self, request: OpenRequest, stack: ExitStack) -> "OpenGame":
        return OpenGame(self, request, stack)

    def evaluation_sections(self, evaluation: Line, lines: Sequence[Line] = ()) -> list[ReportSection]:
        return game_sections(evaluation, lines)


class OpenGame(OpenEnvs):
    _task: GameTask

    def __init__(self, task: GameTask, request: OpenRequest, stack: ExitStack) -> None:
        super().__init__(task, request, stack)
        self.seat_names = [name.replace("/", "_") for name in self.first_manager.get_attr("seats", [0])[0]]
        self.seats = len(self.seat_names)
        evaluated_seats = len(self.evaluation_manager.get_attr("seats", [0])[0])
        if evaluated_seats != self.seats:
            raise ConfigError(
                f"The game has {self.seats} players in training, but {evaluated_seats} with evaluation.env."
            )
        baselines = {name: rule for name, rule in task.baselines.items() if rule}
        self._opponents: Opponents = {RANDOM: None, **task.scripted, **baselines}  # those of evaluation
        games = math.ceil(len(self.eval_seeds) / self.seats) * self.seats  # or the score would favour the first seats
        self.eval_seeds = evaluation_seeds(request.seed, games)
        self.most_scores = games * len(self._opponents)

    def announce(self, policy: BasePolicy, run_dir: Path) -> None:
        latest, scripted, past = self._task.self_play.shares
        shares = {"itself": latest, "its past selves": past, " and ".join(self._task.scripted): scripted}
        against = ", ".join(f"{share:.0%} against {name}" for name, share in shares.items() if share)
        inform(f"One policy plays {', '.join(self.seat_names)}. Its games: {against}.")

    def collector(self, policy: Policy) -> GameCollector:
        task = self._task
        seeds = policy.rng.integers(2**31, size=len(task.scripted)).tolist()
        scripted = {name: self._player(policy.spec, name, seed) for name, seed in zip(task.scripted, seeds)}
        info_keys = task.training_envs.cfg.manager.info_keys or ()
        self._collector = GameCollector(self.first_manager, policy, info_keys, task.self_play, self.seats, scripted)
        return self._collector

    def evaluator(self, policy: Policy) -> GameEvaluator:
        evaluator = GameEvaluator(
            self.evaluation_manager,
            policy,
            self.eval_seeds,
            self.seat_names,
            fixed={name: partial(self._player, policy.spec, name) for name in self._opponents},
            deterministic=self._task.self_play.deterministic,
            earlier=self._request.last_evaluation,
        )
        evaluator.compares_with_random_play = RANDOM not in self._task.baselines
        evaluator.watch, evaluator.afterwards = self._watch, self._return_borrowed_envs
        return evaluator

    def rollout_format(self, policy: Policy) -> RolloutFormat:
        row, limits = super().rollout_format(policy)
        return RolloutFormat(replace(row, action=row.action | {RESULT: np.zeros((1, 2), np.float32)}), limits)

    def _policy_spec(self, env_spec: EnvSpec) -> EnvSpec:
        return players_spec(env_spec)

    def _player(self, spec: EnvSpec, name: str, seed: int) -> Player:
        rule = self._opponents[name]
        if rule is None:
            return RandomPlayer(spec, seed)
        option = _OPPONENTS if name in self._task.scripted else _BASELINES
        return RulePlayer(spec, seed, f"{option}[{name!r}]", rule)


def _scripted_opponents(cfg: SelfPlayConfig) -> Opponents:
    rules = {}
    for name, value in cfg.opponents.items():
        _check_name(name, _OPPONENTS)
        means_random_play = isinstance(value, str) and value == RANDOM
        if value is None or means_random_play != (name == RANDOM):
            raise ConfigError(f"{_OPPONENTS}[{name!r}] must be a function, but for random play: random='random'.")
        rules[name] = None if means_random_play else rule_of(value, f"{_OPPONENTS}[{name!r}]")
    return rules


def _check_name(name: str, option: str) -> None:
    if "/" in name or name in (POLICY, "latest", "pool") or name.startswith("self_"):
        raise ConfigError(f"{option} cannot name an opponent {name!r}, since metrics would be confused. Rename it.")
