"""What a policy is compared with: random play and the user's own rules, on the policy's own seeds."""

import copy
import inspect
import random
from collections import deque
from collections.abc import Callable, Mapping
from numbers import Number
from types import SimpleNamespace
from typing import Any

import numpy as np

from ding_lite.config.schema import Schema
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.errors import explain
from ding_lite.envs.contract.layout import BOUNDS, MASK, Arrays, nest
from ding_lite.envs.manager.batch import obs_of_row
from ding_lite.model.outputs import Outputs
from ding_lite.rl_utils.moments import margin_of_the_mean
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.lazy import callable_named
from ding_lite.utils.notices import notify
from ding_lite.utils.seeding import Stream, derive_seed
from ding_lite.worker.episodes import EpisodeOutcome, Player

RANDOM = "random"
_STEPS_CHECKED_FOR_MEMORY = 50
_MEMORY_TYPES = (type(None), Number, str, tuple, list, dict, set, deque, np.ndarray, np.generic, SimpleNamespace)
Rule = Callable[..., Any]
Rules = Mapping[str, Rule | None]


class EvaluationConfig(Schema):
    env: dict[str, Any] = {}
    """Keys laid over `env` for evaluation alone, such as held-out data or a larger problem."""
    baselines: dict[str, Any] = {}
    """`{name: function(obs) -> action}`, scored on the policy's seeds. `random=None` leaves out random play."""
    best_by: str | None = None
    """The `eval/` metric that [chooses the run's policy](runs.md#the-runs-policy), in place of the return. With a `-`
    in front, lower is better, as in `"-eval/episode_info/wear"`."""


class RandomPlayer(Player):
    def __init__(self, spec: EnvSpec, seed: int) -> None:
        # An env that seeds its own generator with `seed` would draw the same numbers.
        self._spec, self._rng = spec, np.random.default_rng(derive_seed(seed, Stream.RANDOM_PLAYER))

    def choose(self, obs: Arrays, env_ids: np.ndarray, episodes: np.ndarray) -> Any:
        return self._spec.sample(self._rng, obs)


class RulePlayer(RandomPlayer):
    """Plays a rule of the user's.

    `rule(obs)` gets one env's observation, and any mask or bounds from outside that, if it has a parameter
    `action_mask` or `action_bounds`.
    """

    def __init__(self, spec: EnvSpec, seed: int, key: str, rule: Rule) -> None:
        super().__init__(spec, seed)
        self._name, self._rule = key, rule
        self._wants_mask = spec.obs.has_outside_mask and MASK in inspect.signature(rule).parameters
        self._wants_bounds = spec.obs.has_outside_bounds and BOUNDS in inspect.signature(rule).parameters
        self._outputs = None if spec.obs.agents else Outputs(spec)
        self._copies: dict[int, Rule] = {}
        self._unchecked_steps = _STEPS_CHECKED_FOR_MEMORY

    def start(self, env_id: int, episode: int, obs: Arrays, row: int) -> None:
        """Give the episode its own copy of the rule.

        Several episodes are under way at once, so a rule with a memory is copied for each of them.
        """
        try:
            copied: dict[int, Any] = {}
            self._copies[env_id] = copy.deepcopy(self._rule, copied)
            for part in copied.values():  # or each copy would draw the same numbers
                if isinstance(part, random.Random | np.random.RandomState):
                    part.seed(int(self._rng.integers(2**31)))
                elif isinstance(part, np.random.Generator):
                    part.bit_generator.state = type(part.bit_generator)(self._rng.integers(2**31)).state
        except Exception as error:
            raise ConfigError(
                f"{self._name} cannot be copied for each episode ({error}). Give its class a __deepcopy__. If it "
                "keeps no memory between steps, give a function instead, as in: lambda obs: rule(obs)"
            ) from None

    def choose(self, obs: Arrays, env_ids: np.ndarray, episodes: np.ndarray) -> Any:
        layout, ids = self._spec.action, env_ids.tolist()
        at_random = layout.check(super().choose(obs, env_ids, episodes), ids)  # for the rows that only wait
        columns = {key: column.copy() for key, column in at_random.items()}
        variables = _outer_variables(self._rule) if self._unchecked_steps else {}
        for row in np.flatnonzero(episodes >= 0).tolist():
            try:
                one_obs = obs_of_row(
                    self._spec.obs, {key: array[row : row + 1].copy() for key, array in obs.items()}, 0
                )
                allowed: dict[str, Any] = {MASK: obs[MASK][row].copy()} if self._wants_mask else {}
                if self._wants_bounds:
                    allowed[BOUNDS] = tuple(obs[BOUNDS][row].reshape(2, *layout.continuous_field.shape).copy())
                action = self._copies[ids[row]](one_obs, **allowed)
                for key, column in layout.check([action], [ids[row]]).items():
                    columns[key][row] = column[0]
            except Exception as error:
                raise ConfigError(f"{self._name}, in episode {episodes[row]}: {explain(error)}") from None
        if variables:
            self._warn_of_shared_memory(variables)
        if bounds := self._spec.bounds(obs):  # the rule is held to them, as it is to the action space's own
            key = next(key for key, field in layout.fields.items() if field.kind == "continuous")
            columns[key] = columns[key].clip(*(bound.reshape(columns[key].shape) for bound in bounds))
        if self._outputs and self._outputs.masked:
            illegal = self._outputs.is_masked_out(self._outputs.encode(columns, obs)["choice"], obs) & (episodes >= 0)
            if illegal.any():
                taken = nest(layout.tree, lambda key: columns[key][illegal.argmax()].tolist())
                problem = f"{self._name} chose {taken}, which was not legal then."
                if self._spec.obs.has_outside_mask:
                    problem += " Give it a parameter action_mask to see the mask."
                raise ConfigError(problem)
        return nest(layout.tree, columns.__getitem__)

    def _warn_of_shared_memory(self, before: Mapping[str, str]) -> None:
        """Warn if the rule has changed one of its outer variables. Only the user knows whether it reads that back."""
        self._unchecked_steps -= 1
        changed = [name for name, value in _outer_variables(self._rule).items() if before.get(name) != value]
        if changed:
            self._unchecked_steps = 0
            notify(
                f"{self._name} changes {changed[0]!r}, which all its episodes share, and several are played at once. "
                "If the rule keeps a memory there, its score is wrong. Give a callable object instead, which is "
                "copied for each episode."
            )


def _outer_variables(rule: Rule) -> dict[str, str]:
    """The plain values and containers that a function reaches outside itself, each as a short text."""
    if not inspect.isfunction(rule):
        return {}
    try:
        outer = inspect.getclosurevars(rule)
    except ValueError:  # a variable that the enclosing function has not set yet
        return {}
    variables = {**outer.globals, **outer.nonlocals, "its default arguments": rule.__defaults__}
    return {name: brief(value) for name, value in variables.items() if isinstance(value, _MEMORY_TYPES)}


def rules_of(baselines: Mapping[str, Any]) -> Rules:
    """`evaluation.baselines`, imported and checked. Random play needs no rule."""
    named = {name: rule for name, rule in baselines.items() if (name, rule) != (RANDOM, RANDOM)}
    return {name: rule_of(rule, f"evaluation.baselines[{name!r}]") for name, rule in named.items()}


def rule_of(value: Any, key: str) -> Rule | None:
    """The function that the config gives, or names, under `key`."""
    rule = callable_named(value, key) if isinstance(value, str) else value
    if rule is not None and not callable(rule):
        raise ConfigError(f"{key} is {brief(rule)}, but it must be a function from an observation to an action.")
    if inspect.isfunction(rule) and not inspect.signature(rule).parameters:
        raise ConfigError(f"{key} takes no argument, but it is called with an observation.")
    return rule


def players_of(rules: Rules, spec: EnvSpec, seed: int) -> dict[str, Player]:
    """A player for each baseline. Random play is one, unless its name is given another rule, or None."""
    players: dict[str, Player] = {}
    for name, rule in rules.items():
        if rule is not None:
            players[name] = RulePlayer(spec, seed, f"evaluation.baselines[{name!r}]", rule)
    if RANDOM not in rules:
        players[RANDOM] = RandomPlayer(spec, seed)
    return players


def baseline_figure(name: str, metric: str) -> str:
    """The name under which a baseline has one of the policy's `eval/` metrics."""
    return f"eval/baseline_info/{name}/{metric.removeprefix('eval/')}"


def comparison(
    name: str, policy: Mapping[int, EpisodeOutcome], baseline: Mapping[int, EpisodeOutcome]
) -> dict[str, float]:
    """The baseline's mean, and the policy's lead over it in the same episodes, with the margin of a 95% interval."""
    leads = np.array([outcome.score - baseline[episode].score for episode, outcome in policy.items()])
    metrics = {"baseline": np.mean([outcome.score for outcome in baseline.values()]), "lead": leads.mean()}
    if len(leads) > 1:
        metrics["lead_margin"] = margin_of_the_mean(leads)
    return {f"eval/{kind}/{name}": float(value) for kind, value in metrics.items()}
