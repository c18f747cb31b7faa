"""What a policy makes of some observations, in the env's own units."""

from typing import Any

import numpy as np

from ding_lite.envs.contract.layout import Arrays, rows_in
from ding_lite.policy.env_policy import Policy


def inspected(policy: Policy, obs: Arrays, state: np.ndarray | None) -> Arrays:
    """`Policy.inspect` for envs' rows, with one row for each player, and values in the env's rewards."""
    state = None if state is None else state.reshape(-1, policy.state_size)
    found = policy.infer_eagerly(type(policy).inspect, rows := policy.players.split(obs), state)
    factor = policy.reward_scale.factor if policy.reward_scale else 1.0
    found |= {name: found[name] / factor for name in ("value", "q") if name in found}
    if "q" in found and found["q"].ndim == 3:
        found["q"] = np.where(policy.outputs.legal_choices(rows), found["q"], -np.inf)
    return found


def as_the_env_has_it(policy: Policy, obs: Arrays, found: Arrays) -> dict[str, Any]:
    """With one row for each env, controls in their fields' shapes and units, and no axis for a lone Discrete's head."""
    players, envs = policy.players, rows_in(obs)
    shown: dict[str, Any] = {}
    for name in ("probs", "value", "q"):
        if (array := found.get(name)) is not None:
            array = array[:, 0] if array.ndim == 3 and array.shape[1] == 1 else array
            shown[name] = array.reshape(envs, *[players.count] * bool(players.agents), *array.shape[1:])
    for name, part in (("mean", "control"), ("std", "spread")):
        if name in found:
            shown[name] = players.decode(players.joined({part: found[name]}))
    is_one_field = type(policy.spec.action.tree) is str
    return {name: x["action"] if isinstance(x, dict) and is_one_field else x for name, x in shown.items()}
