"""The task of a run that learns a game by playing it."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from ding_lite.data.rollout import Rollout
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.game import players_spec
from ding_lite.experiment.game_tables import RATING
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.pool import RESULT
from ding_lite.policy.settings import PolicyConfig, SelfPlayConfig, SelfPlayOption
from ding_lite.run.env_dressing import WRAPPERS
from ding_lite.run.env_section import EnvSection
from ding_lite.run.env_task import EnvTask
from ding_lite.run.held_out import rule_of
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import inform
from ding_lite.worker.baselines import RANDOM, RandomPlayer, Rule, RulePlayer
from ding_lite.worker.episodes import Player
from ding_lite.worker.evaluation import evaluation_seeds
from ding_lite.worker.game_collector import GameCollector
from ding_lite.worker.game_evaluator import POLICY, GameEvaluator
from ding_lite.worker.task import OpenRequest

_ENV_DEFAULTS = dict(collector_env_num=32, evaluator_env_num=25, n_evaluator_episode=100)
_OPPONENTS, _BASELINES = "policy.self_play.opponents", "evaluation.baselines"


class GameTask(EnvTask):
    """The managers step `GameEnv`s, and the policy's spec is that of one player's view."""

    policy_defaults = {"learn.entropy_weight": 0.05}  # with less, each side overfits the other's latest habits

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._scripted = _scripted(self.self_play)
        if self.stop_value is None:
            self.best_by = RATING
        # Where the best play needs chance, a high rating may only exploit weak opponents.
        self.trusts_the_best = self.self_play.deterministic
        for name, rule in self.rules.items():
            _check_name(name, _BASELINES)
            if name in self._scripted and self._scripted[name] is not rule:
                raise ConfigError(f"{name!r} is in both {_OPPONENTS} and {_BASELINES}, as two different opponents.")
        self._opponents = {RANDOM: None} | self._scripted | {name: rule for name, rule in self.rules.items() if rule}
        self._games = self.most_scores
        game = dict(self.envs.cfg).get("game")
        self.name = game if isinstance(game, str) else getattr(game, "__name__", "a game")

    @classmethod
    def from_section(cls, section: Mapping[str, Any], policy: PolicyConfig, setting: Any, theirs: bool) -> Self:
        if not isinstance(policy, SelfPlayOption):
            raise ConfigError(f"A game is learnt by self-play, which {policy.type} cannot do. Use ppo or dqn.")
        if policy.is_team:
            raise ConfigError("In a game each player has its own reward, so leave out policy.multi_agent.")
        envs = EnvSection.from_section(_ENV_DEFAULTS | dict(section), setting, theirs)
        if envs.dressing.get(WRAPPERS):
            raise ConfigError("env.wrappers is for Gymnasium envs. To wrap a game, give a function as env.game.")
        return cls(envs, policy.model_copy(update={"self_play": policy.self_play or SelfPlayConfig()}))

    def with_evaluation(self, section: Mapping[str, Any], evaluation: Any) -> Self:
        if evaluation.baselines.get(RANDOM) not in (RANDOM, None):
            raise ConfigError(f"A game's ratings start from random play, so {_BASELINES} cannot change 'random'.")
        return super().with_evaluation(_ENV_DEFAULTS | dict(section), evaluation)

    @property
    def self_play(self) -> SelfPlayConfig:
        assert isinstance(self.cfg, SelfPlayOption) and self.cfg.self_play
        return self.cfg.self_play

    def shipped(self, workers: int) -> Self:
        """The opponents travel as functions, since the other process may not find their modules by name."""
        task, opponents = super().shipped(workers), {name: rule or RANDOM for name, rule in self._scripted.items()}
        task.cfg = self.cfg.model_copy(update={"self_play": self.self_play.model_copy(update={"opponents": opponents})})
        return task

    def open(self, opening: OpenRequest, stack: ExitStack) -> None:
        super().open(opening, stack)
        self.spec = players_spec(self.spec)
        self.seat_names = [name.replace("/", "_") for name in self._managers[0].get_attr("seats", [0])[0]]
        self.seats, evaluated = len(self.seat_names), len(self.evaluation_envs.get_attr("seats", [0])[0])
        if evaluated != self.seats:
            raise ConfigError(f"The game has {self.seats} players in training, but {evaluated} with evaluation.env.")
        games = math.ceil(self._games / self.seats) * self.seats  # or the score would favour the first seats
        self.eval_seeds, self.most_scores = evaluation_seeds(opening.seed, games), games * len(self._opponents)

    def collector(self, policy: Policy) -> GameCollector:
        seeds = policy.rng.integers(2**31, size=len(self._scripted)).tolist()
        scripted = {name: self._player(policy.spec, name, seed) for name, seed in zip(self._scripted, seeds)}
        keys = self.envs.cfg.manager.info_keys or ()
        self._collector = GameCollector(self._managers[0], policy, keys, self.self_play, self.seats, scripted)
        return self._collector

    def evaluator(self, policy: Policy) -> GameEvaluator:  # type: ignore[override]
        seeds, deterministic = self.eval_seeds, self.self_play.deterministic
        fixed = {name: partial(self._player, policy.spec, name) for name in self._opponents}
        envs, earlier = self.evaluation_envs, self._opening.last_evaluation
        evaluator = GameEvaluator(envs, policy, seeds, self.seat_names, fixed, deterministic, earlier)
        evaluator.compares_with_random_play = RANDOM not in self.rules
        return self._attended(evaluator)

    def _player(self, spec: EnvSpec, name: str, seed: int) -> Player:
        if (rule := self._opponents[name]) is None:
            return RandomPlayer(spec, seed)
        return RulePlayer(spec, seed, f"{_OPPONENTS if name in self._scripted else _BASELINES}[{name!r}]", rule)

    def training_envs(self, spec: EnvSpec) -> AbstractContextManager[Any]:  # type: ignore[override]
        raise ConfigError("A run on a game can start only from weights that fit it, not from another algorithm's.")

    def example_rollout(self, policy: Policy) -> tuple[Rollout, dict[str, Any]]:
        row, limits = super().example_rollout(policy)
        return replace(row, action=row.action | {RESULT: np.zeros((1, 2), np.float32)}), limits

    def diagnose(self, policy: Policy, given: Mapping[str, Any]) -> None:
        latest, scripted, past = self.self_play.shares
        shares = {"itself": latest, "its past selves": past, " and ".join(self._scripted): scripted}
        against = ", ".join(f"{share:.0%} against {name}" for name, share in shares.items() if share)
        inform(f"One policy plays {', '.join(self.seat_names)}. Its games: {against}.")
        super().diagnose(policy, given)


def _scripted(cfg: SelfPlayConfig) -> dict[str, Rule | None]:
    """None stands for random play."""
    rules = {}
    for name, given in cfg.opponents.items():
        _check_name(name, _OPPONENTS)
        if (name == RANDOM) != (isinstance(given, str) and given == RANDOM) or given is None:
            raise ConfigError(f"{_OPPONENTS}[{name!r}] must be a function, but for random play: random='random'.")
        rules[name] = None if name == RANDOM else rule_of(f"{_OPPONENTS}[{name!r}]", given)
    return rules


def _check_name(name: str, where: str) -> None:
    if "/" in name or name in (POLICY, "latest", "pool") or name.startswith("self_"):
        raise ConfigError(f"{where} cannot name an opponent {name!r}, since metrics would be confused. Rename it.")
