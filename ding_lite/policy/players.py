"""Converts between rows of envs and rows of players. A player is one agent, alone or in a team.

Buffers have one row for each env step, and algorithms one for each player.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ding_lite.data.rollout import Rollout, take
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.outputs import Outputs

Constant = Callable[[np.ndarray], Any]
"""A function that turns a NumPy constant into the rows' type: `np.asarray`, or `torch.tensor` for tensors."""


class Players:
    """Maps envs' rows to players' rows. This base class is for one player in each env, and changes nothing.

    A subclass, such as `Team`, has `count` players in each env, whose rows follow one another.
    """

    count = 1  # rows for each env step
    agents = 0  # the team's size, or 0 outside a team
    critics_only: Sequence[str] = ()  # the keys of an observation that a player's actor may not read
    reward_shape: tuple[int, ...] = ()  # of one env step
    absence_matters = False  # whether an absent player has a value to learn

    def __init__(self, member: EnvSpec) -> None:
        """`member` is the spec of one player's observations and actions."""
        self.member = member
        self._outputs = Outputs(member)

    def split(self, obs: Mapping[str, Any], constant: Constant = np.asarray) -> dict[str, Any]:
        """Turn observations with one row for each env into observations with one row for each player."""
        return dict(obs)

    def rows(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Reshape actions and states from envs' rows, (B, count·width), to players' rows, (B·count, width)."""
        if self.count == 1:
            return dict(columns)
        return {key: x.reshape(-1, x.shape[1] // self.count) for key, x in columns.items()}

    def joined(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """The inverse of `rows`."""
        if self.count == 1:
            return dict(columns)
        return {key: x.reshape(-1, x.shape[1] * self.count) for key, x in columns.items()}

    def rows_of(self, rollout: Rollout) -> Rollout:
        """The rollout as if each player had an env of its own."""
        return rollout

    def live(self, obs: Arrays) -> np.ndarray | None:
        """Whether the player of each row of `obs` is present. None if players are never absent."""
        return None

    def live_only(self, obs: Arrays) -> Arrays:
        live = self.live(obs)
        return obs if live is None or live.all() else take(obs, np.flatnonzero(live))

    def without_absent_values(self, obs: Arrays) -> Arrays:
        """Envs' observations, in which a present player's values stand in for those of any absent one."""
        return obs

    def observe(self, rollout: Rollout) -> None:
        """Update `absence_matters` from a new rollout."""

    def has_no_choice(self, obs: Arrays) -> np.ndarray:
        """For each env, whether a mask leaves some player no legal action."""
        masks = {key: obs[key].reshape(len(obs[key]) * self.count, -1) for key in self._outputs.mask_keys if key in obs}
        is_stuck = self._outputs.has_no_choice(masks)
        return np.asarray(is_stuck.reshape(-1, self.count).any(1))

    def decode(self, action: Mapping[str, Any], constant: Constant = np.asarray, obs: Any = None) -> dict[str, Any]:
        """Decode actions with one row for each env into the env's action fields. See `Outputs.decode`."""
        return self._outputs.decode(action, constant, obs)

    def decode_spread(self, mean: np.ndarray, spread: np.ndarray, obs: Arrays) -> Arrays:
        """The deviations of controls with one row for each player, as the env's action fields."""
        return self._outputs.decode_spread(mean, spread, obs)
