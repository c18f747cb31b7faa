"""Reads an `obs["action_mask"]` that is a dict or tuple, like the action. Each of its parts is a field of its own."""

import math
from typing import NamedTuple

import numpy as np

from ding_lite.envs.contract.actions import ActionLayout
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import MASK, Arrays, ObsLayout


class MaskPart(NamedTuple):
    """A run of the action's choices, and the observation's field that masks them."""

    key: str | None  # of the observation's field; None where the env restricts nothing
    width: int  # the choices that it covers


def mask_part_keys(obs: ObsLayout) -> list[str]:
    """The keys of the fields under `obs["action_mask"]`. Empty if that mask is one array, or is absent."""
    return [key for key, field in obs.fields.items() if key.startswith(f"{MASK}/") and field.dtype == "bool"]


def mask_parts(obs: ObsLayout, action: ActionLayout) -> list[MaskPart]:
    """Match the parts of `obs["action_mask"]` to the action's discrete elements by key, and list them in that order."""
    mask_keys = mask_part_keys(obs)
    if not mask_keys:
        return []
    parts = []
    for name, field in action.fields.items():
        if field.kind != "discrete":
            continue
        key = MASK if type(action.tree) is str else f"{MASK}/{name}"
        by_element = [MaskPart(f"{key}/{index}", size) for index, size in enumerate(field.sizes)]
        if all(part.key in mask_keys for part in by_element):
            parts += by_element
        else:
            parts.append(MaskPart(key if key in mask_keys else None, sum(field.sizes)))
    widths = {part.key: part.width for part in parts}
    for key in mask_keys:
        label = obs.fields[key].label
        size = math.prod(obs.fields[key].shape)
        if key not in widths:
            raise ContractViolation(f"{label} matches no discrete part of the action: the env takes {action}.")
        if size != widths[key] and not (action.is_single_agents_space and size == widths[key] * action.agents):
            raise ContractViolation(f"{label} has {size} entries; it must have {widths[key]}, one for each choice.")
    return parts


def joined_mask(parts: list[MaskPart], obs: Arrays) -> np.ndarray:
    """A batch's mask parts joined in the action's order: (rows, agents, choices), with 1 agent outside a team."""
    arrays = {key: obs[key].reshape(len(obs[key]), -1, width) for key, width in parts if key is not None}
    leading = np.broadcast_shapes(*(array.shape[:2] for array in arrays.values()))
    columns = [np.broadcast_to(True if key is None else arrays[key], (*leading, width)) for key, width in parts]
    return np.concatenate(columns, 2)
