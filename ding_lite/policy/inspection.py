"""A policy's probabilities and values for some observations, in the env's own units."""

from typing import Any

import numpy as np
from torch import Tensor

from ding_lite.envs.contract.layout import Arrays, rows_in
from ding_lite.model.inputs import Tensors
from ding_lite.policy.env_policy import Policy


def estimates_for(policy: Policy, obs: Arrays, state: np.ndarray | None) -> Arrays:
    """Run `Policy.inspect` on envs' observations. Returns one row for each player.

    Values are in the env's unscaled rewards, and an illegal choice's Q-value is -inf.
    """
    state = None if state is None else state.reshape(-1, policy.state_size)
    players_obs = policy.players.split(obs)
    estimates = policy.infer_eagerly(_inspected, players_obs, state)
    factor = policy.reward_scale.factor if policy.reward_scale else 1.0
    estimates |= {name: estimates[name] / factor for name in ("value", "q") if name in estimates}
    if "q" in estimates and estimates["q"].ndim == 3:
        estimates["q"] = np.where(policy.outputs.legal_choices(players_obs), estimates["q"], -np.inf)
    return estimates


def _inspected(policy: Policy, obs: Tensors, state: Tensor | None) -> Tensors:
    estimates = policy.inspect(policy.supported(obs), state)
    if policy.logs_support is not None and "mean" in estimates:
        estimates["mean"] = policy.logs_support.nearest_supported(obs, estimates["mean"])
    return estimates


def arranged_by_env(policy: Policy, obs: Arrays, estimates: Arrays) -> dict[str, Any]:
    """Arrange the result of `estimates_for` for the user, with one row for each env.

    Means and deviations get their action fields' shapes and units. A single Discrete action has no axis for its head.
    """
    players = policy.players
    leading_axes = (rows_in(obs), players.count) if players.agents else (rows_in(obs),)
    arranged: dict[str, Any] = {}
    for name in ("probs", "value", "q"):
        if name in estimates:
            array = estimates[name]
            if array.ndim == 3 and array.shape[1] == 1:
                array = array[:, 0]
            arranged[name] = array.reshape(*leading_axes, *array.shape[1:])
    is_bare_array = isinstance(policy.spec.action.tree, str)
    controls = {}
    if "mean" in estimates:
        controls["mean"] = players.decode(players.joined({"control": estimates["mean"]}), obs=obs)
    if "std" in estimates:
        mean = estimates.get("mean", np.zeros_like(estimates["std"]))
        controls["std"] = players.decode_spread(mean, estimates["std"], obs)
    arranged |= {name: fields["action"] if is_bare_array else fields for name, fields in controls.items()}
    return arranged
