"""The keys, shapes and dtypes of an env's observations, and the conversion between nested values and flat dicts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
"""A batch as a flat dict. Each array has one row for each env or transition."""
Tree = Any
"""Nested dicts and tuples, like the env's own value, with the key of a flat dict at each leaf."""

MASK = "action_mask"
BOUNDS = "action_bounds"
ITEMS, PRESENT = "items", "present"  # the two branches of a `PaddedSequence`


def rows_in(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def nest(tree: Tree, leaf: Callable[[str], Any]) -> Any:
    """A value of `tree`'s structure, with `leaf(key)` at each leaf."""
    if type(tree) is str:
        return leaf(tree)
    if type(tree) is dict:
        return {name: nest(branch, leaf) for name, branch in tree.items()}
    return tuple(nest(branch, leaf) for branch in tree)


def flatten(tree: Tree, value: Any) -> dict[str, Any]:
    """The leaves of `value`, which has `tree`'s structure, by key."""
    if type(tree) is str:
        return {tree: value}
    flat: dict[str, Any] = {}
    for name, branch in tree.items() if type(tree) is dict else enumerate(tree):
        flat |= flatten(branch, value[name])
    return flat


def leaf_names(root: str, path: tuple[Any, ...]) -> tuple[str, str]:
    """A leaf's key in flat dicts, and its label in messages: ("book/bid", "obs['book']['bid']")."""
    return "/".join(map(str, path)) or root, root + "".join(f"[{part!r}]" for part in path)


@dataclass(frozen=True)
class Field:
    """One array of an observation."""

    label: str
    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...] = ()  # for Discrete and MultiDiscrete: the number of values of each element
    starts: tuple[int, ...] = ()  # and the lowest of them
    names: tuple[str, ...] = ()  # of a pandas row's entries, or a frame's columns
    # These three say how a network reads the field, so they belong to a policy, and two envs are alike without them.
    high: Any = field(default=None, compare=False)  # integers' declared upper bounds, as lists that broadcast
    fixed_encoding: bool = field(default=False, compare=False)  # one-hot however large; an image ignores `high`
    pixel_range: bool | None = field(default=None, compare=False)  # whether floats span what pixels do; None if unclear

    @cached_property
    def one_row(self) -> "Field":
        """This field without its first axis, as for one agent of a team or one item of a sequence."""
        size = math.prod(self.shape[1:])
        return replace(self, shape=self.shape[1:], sizes=self.sizes[:size], starts=self.starts[:size])


@dataclass(frozen=True)
class PaddedSequence:
    """A Sequence space, stored padded to `limit` items.

    In the tree it is a dict: "items" has its fields, each with `limit` rows, and "present" marks the real rows.
    """

    path: tuple[str | int, ...]  # the keys that lead to it in the observation
    limit: int
    items: tuple[str, ...]  # keys of fields, as is `present`
    present: str
    stacked: bool  # the env gives arrays with a row for each item, not a tuple of items
    picked: bool  # choice i of the action's first discrete element picks item i

    @property
    def label(self) -> str:
        return leaf_names("obs", self.path)[1]


@dataclass(frozen=True)
class ObsLayout:
    """An env's observation as flat fields, and the tree that nests them as the env gives them."""

    tree: Tree
    fields: dict[str, Field]
    sequences: tuple[PaddedSequence, ...] = ()
    caveat: str = field(default="", compare=False)  # why later observations may not fit, and what to do then
    ignores_outside_mask: bool = field(default=False, compare=False)  # its policy was trained without the env's mask
    bounds_keys: tuple[str, ...] = ()  # the one or two fields that hold the next action's bounds; see `action_bounds`

    @cached_property
    def picked(self) -> PaddedSequence | None:
        """The sequence from which the action picks an item, or None."""
        return next((sequence for sequence in self.sequences if sequence.picked), None)

    @property
    def agents(self) -> int:
        """The size of the team, or 0 if this is not a team's observation."""
        state = self.fields.get("agent_state")
        return state.shape[0] if state and len(state.shape) > 1 else 0

    @cached_property
    def has_outside_mask(self) -> bool:
        """Whether `fields` has an action mask that the env gives outside its observation. See `masks`."""
        return MASK in self.fields and MASK not in flatten(self.tree, self.tree)

    @cached_property
    def has_outside_bounds(self) -> bool:
        """Whether `fields` has action bounds that the env gives in its info."""
        return self.bounds_keys == (BOUNDS,) and BOUNDS not in flatten(self.tree, self.tree)

    @property
    def observed(self) -> "ObsLayout":
        """This layout without a mask from outside the observation: the fields that a network reads."""
        fields = {key: field for key, field in self.fields.items() if key != MASK}
        return replace(self, fields=fields) if self.has_outside_mask else self

    def with_mask(self, mask: Field | None) -> "ObsLayout":
        """This layout with a field for a mask from outside the observation, unless `mask` is None."""
        return self if mask is None else replace(self, fields=self.fields | {MASK: mask})

    def nest(self, flat: Mapping[str, Any]) -> Any:
        return nest(self.tree, flat.__getitem__)

    def flatten(self, obs: Any) -> Arrays:
        return flatten(self.tree, obs)

    def zeros(self, rows: int) -> Arrays:
        return {key: np.zeros((rows, *field.shape), field.dtype) for key, field in self.fields.items()}

    def to_plain(self) -> dict[str, Any]:
        plain = asdict(self)
        if not self.bounds_keys:
            del plain["bounds_keys"]
        return plain

    def __str__(self) -> str:
        return ", ".join(
            f"{field.label} {field.dtype} {field.shape}" + (f" of {list(field.sizes)} values" if field.sizes else "")
            for field in self.fields.values()
        )
