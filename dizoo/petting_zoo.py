"""Any PettingZoo parallel env as a multi-agent `BaseEnv`. It needs only the env's package (extra `mpe` for `mpe2`)."""

import pkgutil
import re
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from ding_lite.config import ConfigError, Schema
from ding_lite.envs import BaseEnv, BaseEnvTimestep
from ding_lite.utils import how_to_install

_PACKAGED_ENV = re.compile(r"(pettingzoo\.\w+|mpe2)\.\w+_v\d+(:parallel_env)?")


class PettingZooConfig(Schema):
    parallel_env: Any
    """What makes the env: a class or function, or a module's name such as `"mpe2.simple_spread_v4"`."""
    arguments: dict[str, Any] = {}
    """Its keyword arguments."""
    team_reward: bool = False
    """Give every agent the sum of the rewards, instead of its own."""


class PettingZooEnv(BaseEnv):
    """A PettingZoo parallel env as a team, whose observations and actions have one row for each agent.

    The rows are in the order of `possible_agents`. Unequal observations and actions are padded.

    An agent that has finished, or not yet joined, sees zeros and earns nothing, and its action is dropped.
    """

    config_schema = PettingZooConfig
    parallel_env: ClassVar[str | None] = None  # for a subclass that is one game

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        self._env = env = _maker(self.parallel_env or cfg["parallel_env"])(**cfg.get("arguments", {}))
        if hasattr(env, "agent_iter"):
            raise ConfigError(
                "env.parallel_env made an env whose agents take turns, but a team's agents act at once. To learn it by "
                "self-play, give it as env=dict(type='game', game=...)."
            )
        self._team_reward, self._agents = cfg.get("team_reward", False), list(env.possible_agents)
        self._view_spaces = [_without_mask(env.observation_space(agent)) for agent in self._agents]
        self._action_spaces = [env.action_space(agent) for agent in self._agents]
        first = self._view_spaces[0]
        self._as_given = all(
            isinstance(view, spaces.Box) and view.shape == first.shape != () for view in self._view_spaces
        )
        shape = first.shape if self._as_given else (max(map(spaces.flatdim, self._view_spaces)),)
        dtype = np.uint8 if self._as_given and first.dtype == np.uint8 else np.float32
        self._blank = np.zeros((len(self._agents), *shape), dtype)
        member = _widest(self._action_spaces)
        each = [member] * len(self._agents)
        # A Dict of equal arrays' spaces has the agents' actions stacked, which is quicker than a Tuple.
        stacks = not isinstance(member, spaces.Dict | spaces.Tuple)
        self.action_space = spaces.Dict(list(zip(map(str, self._agents), each))) if stacks else spaces.Tuple(each)
        self._heads = np.ravel(getattr(member, "n" if isinstance(member, spaces.Discrete) else "nvec", []))
        self._seed: int | None = None
        self._state: Any = None

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        self._seed = seed

    def reset(self) -> dict[str, Any]:
        (obs, infos), self._seed = self._env.reset(seed=self._seed), None
        return self._observe(obs, infos, self._env.agents)

    def step(self, action: Any) -> BaseEnvTimestep:
        env, rows = self._env, zip(self._agents, self._action_spaces, action)
        actions = {agent: _agents_action(space, row) for agent, space, row in rows if agent in env.agents}
        obs, rewards, terminated, truncated, infos = env.step(actions)
        playing = [agent for agent in env.agents if not (terminated.get(agent) or truncated.get(agent))]
        cut_off = [] if playing else [agent for agent in truncated if truncated[agent] and not terminated.get(agent)]
        reward = np.array([rewards.get(agent, 0.0) for agent in self._agents], np.float32)
        return BaseEnvTimestep(
            self._observe(obs, infos, playing or cut_off),
            reward.sum() if self._team_reward else reward,
            not playing,
            _means(infos) | {"TimeLimit.truncated": bool(cut_off)},
        )

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    @classmethod
    def _key_naming_code(cls, section: Mapping[str, Any]) -> str | None:
        is_packaged = "parallel_env" not in section or _PACKAGED_ENV.fullmatch(str(section["parallel_env"]))
        return None if is_packaged else "parallel_env"

    @classmethod
    def check_config(cls, cfg: Any) -> None:
        _maker(cls.parallel_env or cfg["parallel_env"])

    def global_state(self, states: np.ndarray) -> Any:
        """The env's own `state()`, or None if it has none."""
        if self._state is not False:
            try:
                self._state = self._env.state()
            except (AttributeError, NotImplementedError):
                if self._state is not None:
                    raise
                self._state = False
        return None if self._state is False else self._state

    def _observe(self, obs: Mapping[Any, Any], infos: Mapping[Any, Any], present: list[Any]) -> dict[str, Any]:
        states = self._blank.copy()
        team = {"agent_state": states, "agent_present": np.array([[agent in present] for agent in self._agents])}
        if len(self._heads):
            team["action_mask"] = np.zeros((len(states), self._heads.sum()), bool)
            team["action_mask"][:, self._heads.cumsum() - self._heads] = True
        for row, agent in enumerate(self._agents):
            if agent not in present:
                continue
            view: Any = obs[agent]
            mask = (infos.get(agent) or {}).get("action_mask")
            if isinstance(view, Mapping) and "action_mask" in view:
                view, mask = {key: value for key, value in view.items() if key != "action_mask"}, view["action_mask"]
                view = view["observation"] if list(view) == ["observation"] else view
            view = view if self._as_given else spaces.flatten(self._view_spaces[row], view)
            states[row, : len(view)] = view
            if "action_mask" in team:
                width = getattr(self._action_spaces[row], "n", None)
                team["action_mask"][row, :width] = True if mask is None else np.hstack(tuple(mask))
            elif mask is not None:
                raise ConfigError(
                    f"{agent} has an action_mask, which works only for Discrete and MultiDiscrete actions."
                )
        shared = self.global_state(states)
        return team if shared is None else team | {"global_state": shared}


def _maker(source: Any) -> Any:
    try:
        found = pkgutil.resolve_name(source) if isinstance(source, str) else source
    except (ImportError, AttributeError, ValueError) as error:
        extras = [extra for extra in ("mpe", "pistonball") if extra in source and isinstance(error, ImportError)]
        advice = f" {how_to_install(extras[0])}" if extras else ""
        raise ConfigError(f"env.parallel_env is {source!r}, which cannot be imported: {error}.{advice}") from None
    maker = getattr(found, "parallel_env", found)
    if not callable(maker):
        raise ConfigError(f"env.parallel_env is {source!r}, but it must make an env: give its class, not an instance.")
    return maker


def _means(infos: Mapping[Any, Any]) -> dict[str, Any]:
    """Each number in the agents' infos, as its mean over the agents that have it."""
    numbers: dict[str, list[Any]] = {}
    for info in infos.values():
        for key, value in info.items() if isinstance(info, Mapping) else ():
            if isinstance(value, int | float | np.number):
                numbers.setdefault(key, []).append(value)
    return {key: sum(values) / len(values) for key, values in numbers.items()}


def _without_mask(space: Any) -> Any:
    if not (isinstance(space, spaces.Dict) and "action_mask" in space.spaces):
        return space
    rest = {key: part for key, part in space.spaces.items() if key != "action_mask"}
    return rest["observation"] if list(rest) == ["observation"] else spaces.Dict(rest)


def _widest(agents_spaces: list[Any]) -> Any:
    """One space that has room for every agent's action."""
    if all(isinstance(space, spaces.Discrete) for space in agents_spaces):
        return spaces.Discrete(max(space.n for space in agents_spaces))
    if all(isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.is_bounded() for space in agents_spaces):
        return spaces.Box(-1, 1, (max(map(spaces.flatdim, agents_spaces)),))
    if all(space == agents_spaces[0] for space in agents_spaces):
        return agents_spaces[0]
    raise ConfigError(
        f"The agents' action spaces must be all Discrete, all bounded Boxes, or all the same, not {agents_spaces}."
    )


def _agents_action(space: Any, row: Any) -> Any:
    if isinstance(space, spaces.Discrete):
        return np.asarray(row).item() + int(space.start)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _unboxed(space, row)
    if isinstance(space, spaces.Box) and space.dtype is not None and space.dtype.kind == "f" and space.is_bounded():
        share = (row[: space.low.size].reshape(space.shape) + 1) / 2
        return (space.low + share * (space.high - space.low)).clip(space.low, space.high).astype(space.dtype)
    return row


def _unboxed(space: Any, value: Any) -> Any:
    """`value` with each Discrete part as a plain number. A `BaseEnv` is given those as arrays of one element."""
    if isinstance(space, spaces.Dict):
        return {key: _unboxed(part, value[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_unboxed, space, value))
    return value.item() if isinstance(space, spaces.Discrete) else value
