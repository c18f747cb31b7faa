"""Action masks that an env gives outside its observation: in `info["action_mask"]`, or by `action_masks()`.

Such a mask is stored beside the observation's fields, but is no part of its structure, and no network reads it.
"""

import marshal
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, Literal

import numpy as np

from ding_lite.envs.contract.actions import ActionLayout
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import MASK, Field
from ding_lite.envs.contract.validator import conform, numeric_array
from ding_lite.utils.notices import notify

MaskSearch = Literal["reset", "step", "always", "never"]
"""When a manager stores such a mask: if the first reset shows one, if that or one trial step does, or regardless."""

METHOD = "action_masks"
_IN_INFO, _FROM_METHOD = f"info[{MASK!r}]", f"{METHOD}()"
LATE_MASK = (
    "{}'s info['action_mask'] is not obeyed, because the env gave none at its start. Give it from the first reset on, "
    "or from a method action_masks()."
)
UNMASKED_RUN = (
    "{}'s action mask is not obeyed, because this policy's run began without one. A new run obeys a mask that is there "
    "from the start, and --load-path starts one from these weights."
)


def wrapped_attribute(env: Any, name: str) -> Any:
    """An attribute of `env` or of anything that it wraps, or None."""
    try:
        return env.get_wrapper_attr(name) if hasattr(env, "get_wrapper_attr") else getattr(env, name)
    except (AttributeError, NotImplementedError):
        return None


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The env's `action_masks`, which may also be a property."""
    found = wrapped_attribute(env, METHOD)
    return found if found is None or callable(found) else lambda: wrapped_attribute(env, METHOD)


def batch_mask_method(env: Any) -> Callable[[], Any] | None:
    """A batched env's own, or else those of the single envs that it is made of."""
    inner = getattr(env, "unwrapped", env)
    if own := mask_method(env) or mask_method(inner):
        return own
    if hasattr(inner, "env_fns") and all(inner.call("has_wrapper_attr", METHOD)):
        return lambda: np.stack(inner.call(METHOD))
    return None


def names_a_mask(env: Any) -> bool:
    """Whether the key is in the code of the env or of one that it wraps. No other env is given a trial step."""
    members = (member for cls in type(env).__mro__ for member in vars(cls).values())
    if any(MASK.encode() in marshal.dumps(method.__code__) for method in members if isinstance(method, FunctionType)):
        return True
    inner = (getattr(env, "__dict__", {}).get(name) for name in ("env", "_env"))
    return any(names_a_mask(wrapped) for wrapped in inner if wrapped is not None and wrapped is not env)


def given_mask(info: Mapping[Any, Any], method: Callable[[], Any] | None) -> tuple[Any, str]:
    """The mask as the env gives it, or None, and the name of its source."""
    if (mask := info.get(MASK)) is not None or method is None:
        return mask, _IN_INFO
    return method(), _FROM_METHOD


def mask_field(action: ActionLayout, agents: int, example: tuple[Any, str] | None = None) -> Field | None:
    """How masks are stored for these actions. None if they have no choices, or `example` does not fit them."""
    whole = action.choices * (agents if action.is_one_members else 1)
    size = whole if example is None else _flat(*example).size
    if whole and size == whole and agents and whole % agents == 0:
        return Field(MASK, (agents, whole // agents), "bool")
    if action.choices and size == action.choices:
        return Field(MASK, (size,), "bool")
    if example is not None:
        notify(
            f"{example[1]} is not obeyed: it has {size} entries, but the env takes {action}. A mask needs one entry "
            f"for each of the {whole} discrete choices, which is 1 if that choice is legal."
        )
    return None


def read_mask(mask: Any, label: str, field: Field, rows: tuple[int, ...] = ()) -> np.ndarray:
    """`mask` in the field's shape, after any leading `rows`. None allows everything."""
    shape = rows + field.shape
    if mask is None:
        return np.ones(shape, bool)
    array = _flat(mask, label, len(rows))
    if array.size != np.prod(shape):
        raise ContractViolation(
            f"{label} has {array.size} entries; it must have {np.prod(shape)}, one for each discrete choice."
        )
    array = array.reshape(shape)
    return array if array.dtype == bool else conform(array, Field(label, shape, "bool"))


def _flat(mask: Any, label: str, leading_axes: int = 0) -> np.ndarray:
    """Gymnasium spells the mask of a MultiDiscrete or Dict action as one array for each head."""
    if isinstance(mask, Mapping):
        mask = tuple(mask.values())
    if isinstance(mask, tuple | list) and len(mask) and not np.isscalar(mask[0]):
        parts = [_flat(part, label, leading_axes * isinstance(mask, tuple)) for part in mask]
        return np.concatenate(parts, -1)
    array = numeric_array(mask, label)
    return array.reshape(*array.shape[:leading_axes], -1)
