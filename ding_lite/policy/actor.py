"""A policy as envs meet it, with one row for each env however many players that has."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ding_lite.data.rollout import Rollout, take
from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.contract.layout import MASK, Arrays, ObsLayout, nest
from ding_lite.envs.contract.mask_parts import mask_part_keys
from ding_lite.policy.env_policy import Policy

Choose = Callable[[Arrays, np.ndarray | None], Arrays]
"""A policy's `act`, `explore` or `random`."""


def mask_label(layout: ObsLayout) -> str:
    """What rules this env's choices out."""
    labels = [layout.picked.label] if layout.picked else []
    if MASK in layout.fields:
        labels.append(layout.fields[MASK].label)
    elif mask_part_keys(layout):
        labels.append(f"obs[{MASK!r}]")
    return " with ".join(labels)


class Actor:
    def __init__(self, policy: Policy) -> None:
        self._policy, self._players = policy, policy.players
        self.state_size = policy.state_size * self._players.count

    def first_state(self, envs: int) -> np.ndarray | None:
        return np.zeros((envs, self.state_size), np.float32) if self.state_size else None

    def choose(self, choose: Choose, obs: Arrays, state: np.ndarray | None) -> Arrays:
        state = None if state is None else state.reshape(-1, self._policy.state_size)
        return self._players.joined(choose(self._players.split(obs), state))

    def for_envs(self, action: Arrays) -> Any:
        """A batch for `step_batch`."""
        return nest(self._policy.spec.action.tree, self._players.decode(action).__getitem__)

    def check_masks(self, env_name: str, env_ids: np.ndarray, obs: Arrays, over: Any = False) -> None:
        """Every observation must leave a choice, except an episode's last: the rows `over`."""
        if self._policy.outputs.masked and (stuck := self._players.has_no_choice(obs) & ~np.asarray(over)).any():
            env_id, label = int(env_ids[stuck][0]), mask_label(self._policy.spec.obs)
            raise EnvError(
                f"env {env_id} ({env_name}): {label} allows no action, though the episode is not over.", env_id
            )

    def example_rollout(self) -> Rollout:
        """One row, of the shapes and dtypes that a collector gives."""
        policy, players, flag = self._policy, self._players, np.zeros(1, bool)
        obs, sizes = policy.spec.obs.zeros(1), {"state": policy.state_size} | policy.noted_sizes()
        action = policy.outputs.random(np.random.default_rng(0), take(players.split(obs), np.arange(1)))
        action |= {key: np.zeros((1, size), np.float32) for key, size in sizes.items() if size}
        action = {key: np.tile(array, players.count) for key, array in action.items()}
        reward = np.zeros((1, *players.reward_shape), np.float32)
        return Rollout(obs, action, reward, flag, obs, np.zeros(1, np.int64), flag, flag)
