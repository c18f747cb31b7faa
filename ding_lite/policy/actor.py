"""Runs a policy for a batch of envs: converts between one row for each env and one row for each player."""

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
    """Name the observation fields that rule choices out, for an error message."""
    labels = [layout.picked.label] if layout.picked else []
    if MASK in layout.fields:
        labels.append(layout.fields[MASK].label)
    elif mask_part_keys(layout):
        labels.append(f"obs[{MASK!r}]")
    return " with ".join(labels)


class Actor:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._players = policy.players
        self.state_size = policy.state_size * self._players.count

    def first_state(self, envs: int) -> np.ndarray | None:
        """The recurrent state at an episode's start, (envs, state_size), or None if the policy has none."""
        return np.zeros((envs, self.state_size), np.float32) if self.state_size else None

    def choose(self, choose: Choose, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """Call `choose` with one row for each player, and return its actions with one row for each env."""
        state = None if state is None else state.reshape(-1, self._policy.state_size)
        return self._players.joined(choose(self._players.split(obs), state))

    def for_envs(self, action: Arrays, obs: Arrays | None = None) -> Any:
        """Decode the policy's actions into the env's own structure and units, as `step_batch` takes them."""
        return nest(self._policy.spec.action.tree, self._players.decode(action, obs=obs).__getitem__)

    def check_masks(self, env_name: str, env_ids: np.ndarray, obs: Arrays, over: np.ndarray | bool = False) -> None:
        """Raise `EnvError` if an env's mask allows no action. `over` marks rows to skip, whose episodes have ended."""
        if not self._policy.outputs.masked:
            return
        is_stuck = self._players.has_no_choice(obs) & ~np.asarray(over)
        if is_stuck.any():
            env_id = int(env_ids[is_stuck][0])
            label = mask_label(self._policy.spec.obs)
            raise EnvError(
                f"env {env_id} ({env_name}): {label} allows no action, though the episode is not over.", env_id
            )

    def example_rollout(self) -> Rollout:
        """A rollout of one row, with the shapes and dtypes that a collector gives."""
        policy = self._policy
        players = self._players
        obs = policy.spec.obs.zeros(1)
        first_players_obs = take(players.split(obs), np.arange(1))
        action = policy.outputs.random(np.random.default_rng(0), first_players_obs)
        extra_sizes = {"state": policy.state_size} | policy.noted_sizes()
        action |= {key: np.zeros((1, size), np.float32) for key, size in extra_sizes.items() if size}
        false = np.zeros(1, bool)
        return Rollout(
            obs=obs,
            action={key: np.tile(array, players.count) for key, array in action.items()},
            reward=np.zeros((1, *players.reward_shape), np.float32),
            terminated=false,
            next_obs=obs,
            env_id=np.zeros(1, np.int64),
            first=false,
            done=false,
        )
