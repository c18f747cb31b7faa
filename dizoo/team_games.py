"""PettingZoo's Simple Spread and Pistonball, with DI-engine's config keys. All agents get the sum of the rewards."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from ding_lite.config import Schema
from dizoo.petting_zoo import PettingZooEnv


class SimpleSpreadConfig(Schema):
    n_agent: int = Field(default=3, ge=2)
    """The number of agents, which is also the number of landmarks to cover."""
    max_cycles: int = Field(default=25, ge=1)
    """Steps in an episode."""
    continuous_actions: bool = False
    """Each action is a continuous force, instead of one of five moves."""
    agent_specific_global_state: bool = False
    """Give each agent a separate `global_state`: the agent's observation, followed by the shared state."""


class SimpleSpreadEnv(PettingZooEnv):
    """MPE's Simple Spread, in which agents cover landmarks without colliding (extra `mpe`)."""

    config_schema = SimpleSpreadConfig  # type: ignore[assignment]
    parallel_env = "mpe2.simple_spread_v4"

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        options = self._spread_options = SimpleSpreadConfig.within(cfg)
        arguments = dict(
            N=options.n_agent, max_cycles=options.max_cycles, continuous_actions=options.continuous_actions
        )
        super().__init__(dict(arguments=arguments, team_reward=True))

    def global_state(self, states: np.ndarray) -> np.ndarray:
        """The agents' velocities and positions, the landmarks' positions, and the messages that the agents hear.

        `states` has each agent's observation as a row: its velocity (2), its position (2), the landmarks relative to
        it (2 each), the other agents relative to it (2 each), and their messages (2 each).
        """
        agents = len(states)
        motion = states[:, :4]
        first_position = states[0, 2:4]
        landmarks = states[0, 4 : 4 + 2 * agents].reshape(agents, 2) + first_position
        messages = states[:, -2 * (agents - 1) :]
        shared = np.concatenate([motion.ravel(), landmarks.ravel(), messages.ravel()])
        if self._spread_options.agent_specific_global_state:
            return np.hstack([states, np.tile(shared, (agents, 1))])
        return shared


class PistonballConfig(Schema):
    n_pistons: int = Field(default=20, ge=2)
    """The number of pistons. Each is an agent."""
    max_cycles: int = Field(default=125, ge=1)
    """Steps in an episode."""
    continuous_actions: bool = False
    """Each action is a continuous speed, instead of one of three moves."""


class PistonballEnv(PettingZooEnv):
    """PettingZoo's Pistonball, in which pistons roll a ball to the left wall (extra `pistonball`)."""

    config_schema = PistonballConfig  # type: ignore[assignment]
    parallel_env = "pettingzoo.butterfly.pistonball_v6"

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        options = PistonballConfig.within(cfg)
        arguments = dict(
            n_pistons=options.n_pistons, max_cycles=options.max_cycles, continuous=options.continuous_actions
        )
        super().__init__(dict(arguments=arguments, team_reward=True))
