"""A PettingZoo game as an env that managers can step: each observation is the view of whoever's turn it is."""

import math
import pkgutil
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import MASK
from ding_lite.envs.contract.spaces import space_kind
from ding_lite.envs.contract.validator import read_flag, read_number
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.lazy import how_to_install, import_extra

TURN = "(turn)"
"""The observation's key for the seat of the player shown, and its `TurnStatus`. No network reads it."""
_BARE = "obs"  # the key of a view that is no dict
_PACKAGED_GAME = re.compile(r"(pettingzoo\.\w+|mpe2)\.\w+_v\d+(:(raw_|parallel_)?env)?|\w+/\w+-v\d+|dizoo\.kuhn_poker")
_AUDITED_MOVES = 300  # and the rest of that game, since many pay only at the end


class TurnStatus(IntEnum):
    TO_MOVE = 0
    TERMINATED = 1
    TRUNCATED = 2


class GameEnv:
    """Wraps a PettingZoo game as a single-agent env, whose observations go to each player in turn.

    `step` takes the move of the player last shown. It returns the next player's observation, and that player's reward
    since its own last move. Every player is shown once more when it has finished, and the action that follows is
    ignored. The episode ends with the last such view. In a simultaneous game all players are shown the same moment, one
    after another.
    """

    def __init__(self, game: Any, arguments: Mapping[str, Any] | None = None, render_mode: str | None = None) -> None:
        arguments = dict(arguments or {})
        if render_mode:
            arguments["render_mode"] = render_mode
        self.game = _taking_turns(maker_of(game)(**arguments))
        self.unwrapped, self.metadata = getattr(self.game, "unwrapped", self.game), getattr(self.game, "metadata", {})
        self._seats = {agent: seat for seat, agent in enumerate(self.game.possible_agents)}
        self.seats = [str(agent) for agent in self._seats]
        if len(self.seats) < 2:
            raise ContractViolation(f"a game needs two or more players, but possible_agents is {self.seats}.")
        view, self.action_space = (self._shared_space(name) for name in ("observation_space", "action_space"))
        is_bare = space_kind(view) != "Dict" or list(view) == [_BARE]
        turn = {TURN: spaces.Box(0, len(self.seats), (2,), np.int64)}
        self.observation_space = spaces.Dict(({_BARE: view} if is_bare else dict(view)) | turn)
        self._turns = np.moveaxis(np.indices((len(self.seats), len(TurnStatus)), np.int64), 0, -1)
        self._audited_moves = 0
        self._any_view: Any = None

    @classmethod
    def check_config(cls, cfg: Mapping[str, Any]) -> None:
        if cfg.get("game") is None:
            raise ConfigError("env.type is 'game', so env.game must give a PettingZoo class, function or module name.")
        maker_of(cfg["game"])

    @classmethod
    def _key_naming_code(cls, section: Mapping[str, Any]) -> str | None:
        return None if _PACKAGED_GAME.fullmatch(str(section.get("game"))) else "game"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[Any, Any]]:
        self.game.reset(seed=seed)
        self._latest: dict[Any, Any] = {}  # the view of each player that has not finished
        self._owed, self._audited = dict[Any, float](), dict.fromkeys(self._seats, 0.0)
        self._is_audited = self._audited_moves < _AUDITED_MOVES and hasattr(self.game, "rewards")
        self._audit()
        obs, reward, terminated, truncated, info = self._next_view()
        if terminated or truncated:
            raise ContractViolation("the game was over as soon as it was reset.")
        self._owed[self._agent] = reward  # a reset has no reward, so an ante is told with the player's next one
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[Any, Any]]:
        if self._status == TurnStatus.TO_MOVE:
            self.game.step(action)
            self._audit()
        else:
            self.game.step(None)
        return self._next_view()

    def render(self) -> Any:
        return self.game.render()

    def as_text(self) -> str | None:
        """The game's own rendering as text, or None if it has none. It may also have printed itself."""
        modes = self.metadata.get("render_modes", ())
        if "ansi" not in modes and ("rgb_array" in modes or "human" not in modes):
            return None
        self.unwrapped.render_mode = "ansi" if "ansi" in modes else "human"
        try:
            return str(self.game.render() or "")
        except NotImplementedError:
            return None
        finally:
            self.unwrapped.render_mode = None  # or a game would render itself after every move, the opponent's too

    def close(self) -> None:
        self.game.close()

    def _next_view(self) -> tuple[Any, float, bool, bool, dict[Any, Any]]:
        game = self.game
        if (agent := game.agent_selection) not in self._seats or agent not in (agents := game.agents):
            raise ContractViolation(f"agent_selection is {agent!r}, but agents is {brief(game.agents)}. {_LEAVING}")
        view, reward, terminated, truncated, info = game.last()
        reward = read_number(reward, f"{agent}'s reward")
        if self._is_audited:
            self._compare(agent, reward)
        terminated, truncated = read_flag(terminated, "terminations"), read_flag(truncated, "truncations")
        self._agent, self._status = agent, TurnStatus(1 if terminated else 2 if truncated else 0)
        if self._status == TurnStatus.TO_MOVE:
            self._latest[agent] = self._any_view = view
        else:
            view, info = self._last_view(agent, view, info or {})
        if gone := [str(other) for other in self._latest if other not in agents]:
            raise ContractViolation(f"{' and '.join(gone)} left agents without being told of the end. {_LEAVING}")
        obs = dict(view) if isinstance(view, Mapping) and list(view) != [_BARE] else {_BARE: view}
        obs[TURN] = self._turns[self._seats[agent], self._status]
        is_over = self._status != TurnStatus.TO_MOVE and len(agents) == 1
        return obs, reward + self._owed.pop(agent, 0.0), is_over and terminated, is_over and not terminated, info or {}

    def _last_view(self, agent: Any, view: Any, info: Mapping[Any, Any]) -> tuple[Any, dict[Any, Any]]:
        """The last observation and info of a player that has finished, with a mask that allows some move.

        Games mask every move of such a player, but after a time limit its value needs a legal one.
        """
        earlier = self._latest.pop(agent, self._any_view)
        view = earlier if view is None else view
        if isinstance(view, Mapping) and MASK in view:
            view = {**view, MASK: _with_a_choice(view[MASK])}
        return view, {key: value for key, value in info.items() if key != MASK}

    def _audit(self) -> None:
        if self._is_audited:
            self._audited_moves += 1
            for agent, reward in self.game.rewards.items():
                self._audited[agent] = self._audited.get(agent, 0.0) + read_number(reward, f"rewards[{agent!r}]")

    def _compare(self, agent: Any, reward: float) -> None:
        expected, self._audited[agent] = self._audited[agent], 0.0
        if not math.isclose(reward, expected, rel_tol=1e-4, abs_tol=1e-6):
            raise ContractViolation(
                f"last() gave {agent} a reward of {reward:g}, but its rewards since "
                f"its last turn sum to {expected:g}. In step(), set the mover's "
                "_cumulative_rewards to 0, set every entry of rewards, and then call _accumulate_rewards()."
            )

    def _shared_space(self, name: str) -> Any:
        first, *others = (getattr(self.game, name)(agent) for agent in self._seats)
        for agent, space in zip(self.seats[1:], others):
            if space != first:
                raise ContractViolation(
                    f"{self.seats[0]}'s {name} is {brief(first)}, but {agent}'s is {brief(space)}. One policy plays "
                    "every seat, so they must be equal: pad the smaller, and mask the moves that a seat lacks."
                )
        return first


_LEAVING = (
    "At the end, set each player's terminations or truncations, and leave it in agents. Begin step() by returning "
    "self._was_dead_step(action) if the selected player has finished; that removes it."
)


def _with_a_choice(mask: Any) -> Any:
    """`mask`, in which the whole, or any part, that allows no action is changed to allow every action."""
    if isinstance(mask, Mapping):
        return {name: _with_a_choice(part) for name, part in mask.items()}
    if isinstance(mask, tuple) and not np.isscalar(mask[0]):
        return tuple(map(_with_a_choice, mask))
    return mask if np.any(mask) else np.ones_like(mask)


def maker_of(game: Any) -> Any:
    """The callable that makes the game: a module's `env` or `parallel_env`, or else the class or function itself."""
    if isinstance(game, str) and "/" in game:
        return lambda **arguments: import_extra("pettingzoo", "games", "A game").make("aec", game, **arguments)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            found = pkgutil.resolve_name(game) if isinstance(game, str) else game
    except (ImportError, AttributeError, ValueError) as error:
        is_in_the_extra = getattr(error, "name", None) in ("pettingzoo", "pygame")
        advice = (
            how_to_install("games")
            if is_in_the_extra
            else "A game is a PettingZoo class, a function, or a module's name, like 'pettingzoo.classic.tictactoe_v3'."
        )
        raise ConfigError(f"env.game is {game!r}, which cannot be imported: {error}. {advice}") from None
    if hasattr(found, "step") and not isinstance(found, type):
        raise ConfigError(f"env.game is {brief(game)}. Several copies are needed, so give its class, or a function.")
    maker = found if callable(found) else getattr(found, "env", getattr(found, "parallel_env", None))
    if not callable(maker):
        raise ConfigError(f"env.game is {brief(game)}, but it must be a class, a function, or a module with an env().")
    return maker


def _taking_turns(game: Any) -> Any:
    if not hasattr(game, "possible_agents"):
        raise ContractViolation(
            f"env.game made {brief(game)}, which has no possible_agents, as a PettingZoo game does."
        )
    if hasattr(game, "last"):
        return game
    conversions = import_extra("pettingzoo.utils.conversions", "games", "A simultaneous game")
    return conversions.parallel_to_aec_wrapper(_Completed(game))


class _Completed:
    """Wraps a simultaneous game to give its results an entry for every player, as PettingZoo's conversion needs."""

    def __init__(self, game: Any) -> None:
        self._game, self.metadata, self.render_mode = game, getattr(game, "metadata", {}), None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._game, name)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, dict[Any, Any]]:
        views, infos = _results(self._game.reset(seed=seed), "observations", "infos")
        return views, {agent: infos.get(agent) or {} for agent in self._game.agents}

    def step(self, actions: Mapping[Any, Any]) -> tuple[dict[Any, Any], ...]:
        """Step the game, and fill in missing entries. A player that left `agents` with no flag set is terminated."""
        names = "observations", "rewards", "terminations", "truncations", "infos"
        views, rewards, ended, cut_off, infos = _results(self._game.step(actions), *names)
        staying = self._game.agents
        agents = [*actions, *staying]
        return (
            {agent: views.get(agent) for agent in agents},
            {agent: rewards.get(agent, 0.0) for agent in agents},
            {agent: ended.get(agent) or not (agent in staying or cut_off.get(agent)) for agent in agents},
            {agent: cut_off.get(agent, False) for agent in agents},
            {agent: infos.get(agent, {}) for agent in agents},
        )


def _results(returned: Any, *names: str) -> tuple[Mapping[Any, Any], ...]:
    if type(returned) is tuple and len(returned) == len(names) and all(isinstance(x, Mapping) for x in returned):
        return returned
    raise ContractViolation(f"returned {brief(returned)}; it must return {', '.join(names)}, each a dict by player.")


def players_spec(spec: EnvSpec) -> EnvSpec:
    """The spec that a player's policy sees: a `GameEnv`'s `spec` with the game's own observations, without `TURN`."""
    tree = {key: branch for key, branch in spec.obs.tree.items() if key != TURN}
    fields, sequences = {key: field for key, field in spec.obs.fields.items() if key != TURN}, spec.obs.sequences
    if list(tree) == [_BARE]:
        tree, sequences = tree[_BARE], tuple(replace(each, path=each.path[1:]) for each in sequences)
        fields = {key: replace(x, label=x.label.replace(f"[{_BARE!r}]", "", 1)) for key, x in fields.items()}
    return replace(spec, obs=replace(spec.obs, tree=tree, fields=fields, sequences=sequences))
