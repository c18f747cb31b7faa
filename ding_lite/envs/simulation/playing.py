"""Lets a trained policy or a rule of the user's choose a simulation's actions, with no env manager."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ding_lite.envs.contract.action_bounds import read_bounds
from ding_lite.envs.contract.adapter import Adapter
from ding_lite.envs.contract.base_env import BaseEnv
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import BOUNDS, MASK
from ding_lite.envs.contract.masks import mask_field, read_mask
from ding_lite.envs.contract.sequences import padding_writer, unpadded

Choose = Callable[[Any, Mapping[str, Any]], Any]
"""Gives the action for an observation, and for the mask and bounds that came with it, by their keys in an info."""


def chooser(policy: Any, env: BaseEnv, first_obs: Any) -> Choose:
    if not hasattr(policy, "predict"):
        return _as_a_baseline(policy, Adapter(env), first_obs)
    policy.reset()
    return lambda obs, restrictions: policy.predict(obs, **{**policy._unrestricted(), **restrictions})


def _as_a_baseline(rule: Callable[..., Any], adapter: Adapter, first_obs: Any) -> Choose:
    """As in an evaluation, the rule is given arrays, and its action is checked and held to the bounds."""
    layout = adapter.layout(first_obs)
    action = adapter.action_layout(layout.agents)
    parameters = inspect.signature(rule).parameters

    def choose(obs: Any, restrictions: Mapping[str, Any]) -> Any:
        arrays = layout.zeros(1)
        padding_writer(layout, arrays)(obs, 0)
        allowed: dict[str, Any] = {}
        if (MASK in parameters or MASK in restrictions) and (field := mask_field(action, layout.agents)):
            allowed[MASK] = read_mask(restrictions.get(MASK), MASK, field, (), action)
        if BOUNDS in parameters or BOUNDS in restrictions:
            bounds = read_bounds(restrictions.get(BOUNDS), BOUNDS, action)
            allowed[BOUNDS] = tuple(bounds.reshape(2, *action.continuous_field.shape))
        seen = unpadded(layout, layout.nest({key: array[0] for key, array in arrays.items()}))
        columns = action.check([rule(seen, **{key: allowed[key] for key in allowed.keys() & parameters})], [0])
        if MASK in allowed and not action.are_legal(columns, allowed[MASK][None]):
            raise ContractViolation(
                f"the rule chose {action.per_env(columns)[0]}, which was not legal then. Give it a parameter "
                "action_mask to see the mask."
            )
        for key, leaf in action.fields.items():
            if leaf.kind == "continuous" and BOUNDS in allowed:
                columns[key] = columns[key].clip(*allowed[BOUNDS])
        return action.per_env(columns)[0]

    return choose
