"""Action masks that an env gives outside its observation: in `info["action_mask"]`, or by `action_masks()`.

Such a mask is stored beside the observation's fields, but is no part of its structure, and no network reads it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from ding_lite.envs.contract.action_changes import ActionChange, action_change
from ding_lite.envs.contract.actions import ActionLayout
from ding_lite.envs.contract.batches import take_row
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import MASK, Field, Tree, flatten
from ding_lite.envs.contract.validator import conform, numeric_array
from ding_lite.envs.contract.wrapping import layers_of, wrapped_attribute

MaskSearch = Literal["reset", "step", "always", "never"]
"""When a manager stores a mask from outside the observation.

- `reset`: if the first reset shows one.
- `step`: if the first reset does, or else one trial step of the first env, which is then reset again. An env with no
  discrete choice takes no trial step, and neither does a batched env.
- `always`: for any env with a discrete choice. Where the env gives no mask, every choice is legal.
- `never`: for a policy that was trained without such masks.
"""

METHOD = "action_masks"
_IN_INFO = f"info[{MASK!r}]"
_FROM_METHOD = f"{METHOD}()"
LATE_MASK = (
    "info['action_mask'] cannot be obeyed, because the env gave none at its start. Give it from the first reset on, "
    "or from a method action_masks()."
)
UNMASKED_RUN = (
    "{}'s action mask is not obeyed, because this run began with a release that did not read such masks. "
    "--load-path starts a new run from these weights, which obeys it."
)


def mask_method(env: Any) -> Callable[[], Any] | None:
    """A function that reads the env's `action_masks`, a method or a property. None if there is none to obey."""
    found = wrapped_attribute(env, METHOD)
    if found is None:
        return None
    method = found if callable(found) else lambda: wrapped_attribute(env, METHOD)
    return None if _is_inner_method(method, action_change(layers_of(env))) else method


def _is_inner_method(method: Callable[[], Any], change: ActionChange | None) -> bool:
    """Whether `method` gives one env's mask for the actions inside a wrapper that changes them."""
    return change is not None and METHOD not in change.outer_names and not _has_new_size(method(), change)


def _has_new_size(mask: Any, change: ActionChange) -> bool:
    """Whether `mask` has an entry for each of the wrapper's choices, where the env inside has another number of them.

    An env may write its mask for the wrapper that it is always used with.
    """
    return _is_array(mask) and mask is not None and _flat(mask, MASK).size == change.new_size


def is_for_inner_actions(mask: Any, change: ActionChange | None, action: ActionLayout) -> bool:
    """Whether one env's `info["action_mask"]` comes from inside a wrapper that changes actions."""
    if change is None or _has_new_size(mask, change):
        return False
    field = mask_field(action, action.agents)
    if field is None or not change.may_rewrite_info:
        return True
    try:
        read_mask(mask, _IN_INFO, field, (), action)
    except ContractViolation:
        return True
    return False


def batch_mask_method(env: Any, change: ActionChange | None) -> Callable[[], Any] | None:
    """A function that gives all rows' masks: the batched env's `action_masks`, or else its single envs'. Or None."""
    inner = getattr(env, "unwrapped", env)
    method = mask_method(env) or mask_method(inner)
    if method is None and hasattr(inner, "env_fns") and all(inner.call("has_wrapper_attr", METHOD)):
        method = partial(_gathered_masks, inner)
    if method is None or _is_inner_method(lambda: take_row(method(), 0), change):
        return None
    return method


def _gathered_masks(env: Any) -> list[Any]:
    return list(env.call(METHOD))


def given_mask(info: Mapping[Any, Any], method: Callable[[], Any] | None) -> tuple[Any, str]:
    """The mask as the env gives it, or None, and the name of its source."""
    mask = info.get(MASK)
    if mask is not None or method is None:
        return mask, _IN_INFO
    return method(), _FROM_METHOD


def mask_field(action: ActionLayout, agents: int, example: tuple[Any, str] | None = None) -> Field | None:
    """The field in which masks for these actions are stored, or None if the actions have no discrete choice.

    Its shape is (choices,), or (agents, one agent's choices) for a team. `example` is a mask that the env gave, and
    its source's name. An example that does not fit the actions is refused.
    """
    total_choices = action.choices * (agents if action.is_single_agents_space else 1)
    if not total_choices:
        if example is None:
            return None
        raise ContractViolation(f"{example[1]} is for discrete choices, but the env takes {action}. Leave it out.")
    flat = Field(MASK, (action.choices,), "bool")
    field = Field(MASK, (agents, total_choices // agents), "bool") if agents and total_choices % agents == 0 else flat
    if example is not None:
        mask, label = example
        if _is_array(mask) and _flat(mask, label).size == action.choices != total_choices:
            return flat  # the observation only looks like a team's
        read_mask(mask, label, field, (), action)
    return field


def read_mask(mask: Any, label: str, field: Field, rows: tuple[int, ...], action: ActionLayout) -> np.ndarray:
    """Validate `mask`, and return it as a bool array of shape `rows + field.shape`. None allows everything.

    It is one array, head after head, or has the structure of `action`, as Gymnasium's `sample` takes it.
    For a batch it may also be a list with each row's mask.
    """
    shape = rows + field.shape
    if mask is None:
        return np.ones(shape, bool)
    if _is_array(mask):
        array = _flat(mask, label, len(rows))
    elif rows and isinstance(mask, list | np.ndarray) and len(mask) == rows[0]:
        array = np.stack([read_mask(row_mask, label, field, (), action) for row_mask in mask])
    else:
        array = _in_action_order(mask, label, rows, action)
    _check_size(array, label, math.prod(shape))
    array = array.reshape(shape)
    return array if array.dtype == bool else conform(array, Field(label, shape, "bool"))


def _is_array(mask: Any) -> bool:
    """Whether `mask` is one array of numbers, rather than a dict, tuple or list of parts."""
    if isinstance(mask, tuple | list):
        return all(map(np.isscalar, mask))
    return not (isinstance(mask, Mapping) or (isinstance(mask, np.ndarray) and mask.dtype.hasobject))


def _in_action_order(mask: Any, label: str, rows: tuple[int, ...], action: ActionLayout) -> np.ndarray:
    """A mask that has parts, as one array in the order of the action's elements; in a team, agent after agent."""
    if action.agent_names and isinstance(mask, Mapping):
        by_name = {str(name): part for name, part in mask.items()}
        _check_keys(by_name, action.agent_names, label)
        width = action.choices // len(action.agent_names)
        parts = [_read_leaf(by_name.get(name), f"{label}[{name!r}]", rows, width) for name in action.agent_names]
        return np.concatenate(parts, -1)
    if not action.has_row_for_each_agent:
        return _read_branch(mask, label, rows, action.tree, {key: _heads(action, key, 1) for key in action.fields})
    heads = {key: _heads(action, key, 1 if action.is_single_agents_space else action.agents) for key in action.fields}
    if isinstance(mask, tuple | list) and len(mask) == action.agents:
        parts = [_read_branch(part, f"{label}[{i}]", rows, action.tree, heads) for i, part in enumerate(mask)]
        return np.concatenate(parts, -1)
    return _read_branch(mask, label, (*rows, action.agents), action.tree, heads)


def _heads(action: ActionLayout, key: str, agents: int) -> tuple[int, ...]:
    """The number of choices of each element of a field, for one of the `agents` that share it."""
    field = action.fields[key]
    return field.sizes[: len(field.sizes) // agents] if field.kind == "discrete" else ()


def _read_branch(
    mask: Any, label: str, rows: tuple[int, ...], tree: Tree, heads: Mapping[str, tuple[int, ...]]
) -> np.ndarray:
    """The mask for one branch of the action's `tree`, as (*rows, the branch's choices). `heads` is by field key."""
    sizes = [size for key in flatten(tree, tree) for size in heads[key]]
    has_parts = isinstance(mask, tuple | list) and not _is_array(mask)
    if rows and isinstance(mask, np.ndarray) and mask.dtype.hasobject:  # as a vector env gathers tuples and Nones
        return np.stack([_read_branch(row_mask, label, rows[1:], tree, heads) for row_mask in mask])
    if isinstance(mask, Mapping):
        _check_keys(mask, list(tree) if type(tree) is dict else [], label)
        parts = [_read_branch(mask.get(name), f"{label}[{name!r}]", rows, tree[name], heads) for name in tree]
    elif has_parts and type(tree) is tuple and len(mask) == len(tree):
        parts = [_read_branch(part, f"{label}[{index}]", rows, tree[index], heads) for index, part in enumerate(mask)]
    elif has_parts and len(mask) == len(sizes) and (type(mask) is tuple or not rows):
        parts = [_read_leaf(part, f"{label}[{index}]", rows, sizes[index]) for index, part in enumerate(mask)]
    else:
        return _read_leaf(mask, label, rows, sum(sizes))
    return np.concatenate(parts, -1)


def _read_leaf(mask: Any, label: str, rows: tuple[int, ...], width: int) -> np.ndarray:
    """A part of a mask that is one array, as (*rows, width). None allows everything."""
    if mask is None:
        return np.ones((*rows, width), bool)
    array = _flat(mask, label, len(rows))
    _check_size(array, label, math.prod(rows) * width)
    return array.reshape(*rows, width)


def _check_keys(mask: Mapping[Any, Any], names: Sequence[Any], label: str) -> None:
    if not names or any(name not in names for name in mask):
        raise ContractViolation(f"{label} has the keys {list(mask)}, but the action has {list(names) or 'none'} there.")


def _check_size(array: np.ndarray, label: str, size: int) -> None:
    if array.size != size:
        raise ContractViolation(
            f"{label} has {array.size} entries; it must have {size}, one for each discrete choice, with 1 for legal."
        )


def _flat(mask: Any, label: str, leading_axes: int = 0) -> np.ndarray:
    """`mask` with all axes after the leading ones flattened.

    A tuple's arrays are joined, since Gymnasium gives a MultiDiscrete action's mask as one array for each element.
    """
    if isinstance(mask, tuple | list) and not _is_array(mask) and not (leading_axes and type(mask) is list):
        return np.concatenate([_flat(part, label, leading_axes) for part in mask], -1)
    array = numeric_array(mask, label)
    return array.reshape(*array.shape[:leading_axes], -1)
