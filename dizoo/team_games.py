"""The two PettingZoo games that DI-engine's configs name, with its keys. All agents get the sum of the rewards."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from ding_lite.config import Schema
from dizoo.petting_zoo import PettingZooEnv


class SimpleSpreadConfig(Schema):
    n_agent: int = Field(default=3, ge=2)
    """Agents, and landmarks for them to cover."""
    max_cycles: int = Field(default=25, ge=1)
    """Steps in an episode."""
    continuous_actions: bool = False
    """Forces, instead of five moves."""
    agent_specific_global_state: bool = False
    """Each agent has a `global_state` of its own, which starts with what it sees."""


class SimpleSpreadEnv(PettingZooEnv):
    """`global_state` is the agents' positions and velocities, the landmarks' positions and the agents' messages."""

    config_schema = SimpleSpreadConfig  # type: ignore[assignment]
    parallel_env = "mpe2.simple_spread_v4"

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        own = self._own = SimpleSpreadConfig.within(cfg)
        arguments = dict(N=own.n_agent, max_cycles=own.max_cycles, continuous_actions=own.continuous_actions)
        super().__init__(dict(arguments=arguments, team_reward=True))

    def global_state(self, states: np.ndarray) -> np.ndarray:
        agents = len(states)
        landmarks = states[0, 4 : 4 + 2 * agents].reshape(agents, 2) + states[0, 2:4]  # seen relative to the agent
        shared = np.concatenate([part.ravel() for part in (states[:, :4], landmarks, states[:, 2 - 2 * agents :])])
        return np.hstack([states, np.tile(shared, (agents, 1))]) if self._own.agent_specific_global_state else shared


class PistonballConfig(Schema):
    n_pistons: int = Field(default=20, ge=2)
    """Agents."""
    max_cycles: int = Field(default=125, ge=1)
    """Steps in an episode."""
    continuous_actions: bool = False
    """A speed for each piston, instead of three moves."""


class PistonballEnv(PettingZooEnv):
    """Extra `pistonball`."""

    config_schema = PistonballConfig  # type: ignore[assignment]
    parallel_env = "pettingzoo.butterfly.pistonball_v6"

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        own = PistonballConfig.within(cfg)
        arguments = dict(n_pistons=own.n_pistons, max_cycles=own.max_cycles, continuous=own.continuous_actions)
        super().__init__(dict(arguments=arguments, team_reward=True))
