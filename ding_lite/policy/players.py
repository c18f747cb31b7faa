"""Rows to players. Envs and buffers have one row for each env step, and algorithms one for each player."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ding_lite.data.rollout import Rollout, take
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.outputs import Outputs

Constant = Callable[[np.ndarray], Any]
"""`np.asarray`, or `torch.tensor` where the rows are tensors."""


class Players:
    """One player for each env. A subclass, such as `Team`, has `count` of them, whose rows follow one another."""

    count, agents = 1, 0  # `agents` is 0 outside a team
    critics_only: Sequence[str] = ()  # the keys of an observation that a player's actor may not read
    reward_shape: tuple[int, ...] = ()  # of one env step
    absence_matters = False  # whether an absent player has a value to learn

    def __init__(self, member: EnvSpec) -> None:
        """`member` is what one player sees and does."""
        self.member, self._outputs = member, Outputs(member)

    def split(self, obs: Mapping[str, Any], constant: Constant = np.asarray) -> dict[str, Any]:
        """Envs' observations as players'."""
        return dict(obs)

    def rows(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Actions and states, stored as (B, count·width), as (B·count, width)."""
        if self.count == 1:
            return dict(columns)
        return {key: x.reshape(-1, x.shape[1] // self.count) for key, x in columns.items()}

    def joined(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        if self.count == 1:
            return dict(columns)
        return {key: x.reshape(-1, x.shape[1] * self.count) for key, x in columns.items()}

    def rows_of(self, rollout: Rollout) -> Rollout:
        """The rollout as if each player had an env of its own."""
        return rollout

    def live(self, obs: Arrays) -> np.ndarray | None:
        """For players' rows: whether each is in the game. None if they always are."""
        return None

    def live_only(self, obs: Arrays) -> Arrays:
        live = self.live(obs)
        return obs if live is None or live.all() else take(obs, np.flatnonzero(live))

    def observe(self, rollout: Rollout) -> None:
        """Learn how the env treats its players."""

    def has_no_choice(self, obs: Arrays) -> np.ndarray:
        """The envs in which a mask leaves some player nothing to choose."""
        masks = {key: obs[key].reshape(len(obs[key]) * self.count, -1) for key in self._outputs.mask_keys if key in obs}
        each = self._outputs.has_no_choice(masks)
        return np.asarray(each.reshape(-1, self.count).any(1))

    def decode(self, action: Mapping[str, Any], constant: Constant = np.asarray) -> dict[str, Any]:
        """Each field of the envs' actions, from the players' joined ones."""
        return self._outputs.decode(action, constant)
