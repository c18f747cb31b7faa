"""An env's `observation_names` and `action_names`, which label its fields' elements for the user."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import MASK, flatten
from ding_lite.envs.contract.wrapping import is_wrapper, optional_attribute, passes_results_on
from ding_lite.utils.errors import brief

FieldNames = dict[str, tuple[str, ...]]
"""By a field's key, a name for each of its elements, or for each along its last axis."""


class Names(NamedTuple):
    obs: FieldNames = {}
    action: FieldNames = {}  # for a single discrete action, a name for each choice


def names_of(layers: list[Any], spec: EnvSpec) -> Names:
    """The names that the outermost of the `layers` gives. Those from inside a wrapper count only if they still fit."""
    keys = [key for key in flatten(spec.obs.tree, spec.obs.tree) if key.partition("/")[0] != MASK]
    flags = {sequence.present for sequence in spec.obs.sequences}
    obs_shapes = {key: spec.obs.fields[key].shape for key in keys if key not in flags}
    action_shapes = {
        key: field.sizes if field.kind == "discrete" and len(field.sizes) == 1 else field.shape
        for key, field in spec.action.fields.items()
    }
    return Names(_given(layers, "observation_names", obs_shapes), _given(layers, "action_names", action_shapes))


def _given(layers: list[Any], attribute: str, shapes: Mapping[str, tuple[int, ...]]) -> FieldNames:
    for depth, layer in enumerate(layers):
        if attribute in getattr(layer, "__dict__", {}) or hasattr(type(layer), attribute):
            try:
                return _by_field(optional_attribute(layer, attribute), attribute, shapes)
            except ContractViolation:
                space = attribute.replace("names", "space")
                is_changed = any(
                    is_wrapper(outer) and optional_attribute(outer, space) != optional_attribute(layer, space)
                    for outer in layers[:depth]
                )
                if not is_changed:
                    raise
                break
        if not passes_results_on(layer):
            break
    return {}


def _by_field(given: Any, attribute: str, shapes: Mapping[str, tuple[int, ...]]) -> FieldNames:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        if len(shapes) > 1:
            raise ContractViolation(f"{attribute} must be a dict, with a list for any of: {', '.join(shapes)}.")
        given = dict.fromkeys(shapes, given)
    names = {}
    for key, listed in given.items():
        key = f"{key}/items" if f"{key}/items" in shapes else str(key)  # a sequence's names are those of its items
        if key not in shapes:
            raise ContractViolation(f"{attribute} has the key {key!r}, but the fields are: {', '.join(shapes)}.")
        if not isinstance(listed, Iterable):
            raise ContractViolation(f"{attribute} must list names, but it has {brief(listed)}.")
        names[key] = texts = (listed,) if isinstance(listed, str) else tuple(map(str, listed))
        shape = shapes[key]
        if len(texts) not in (math.prod(shape), *shape[-1:]):
            raise ContractViolation(f"{attribute} has {len(texts)} names for {key}, which needs {math.prod(shape)}.")
    return names
