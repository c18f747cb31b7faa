"""Observations with a varying number of items, which are stored padded to a limit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from numbers import Integral
from operator import getitem
from typing import Any

import numpy as np

from ding_lite.envs.contract.actions import ActionLayout, read_action_space
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import (
    ITEMS,
    PRESENT,
    Arrays,
    Field,
    ObsLayout,
    PaddedSequence,
    Tree,
    flatten,
    leaf_names,
    nest,
)
from ding_lite.envs.contract.spaces import choices_of, space_kind, varying_kind
from ding_lite.envs.contract.validator import Writer, checked_leaves, conform, obs_writer
from ding_lite.envs.contract.wrapping import wrapped_attribute
from ding_lite.utils.errors import brief
from ding_lite.utils.notices import notify

LIMIT = "max_sequence_length"
PICKS = "action_picks_from"
SEQUENCE_KEYS = (LIMIT, PICKS)
FROM_THE_CONFIG = "_ding_lite_sequence_keys"
"""The attribute under which a factory leaves the config's values of `SEQUENCE_KEYS` on an env."""
_MOST_ITEMS = 100_000
_FEW_MORE_CHOICES = 2  # beside one for each item, such as waiting


@dataclass(frozen=True)
class Padding:
    """The settings for padding Sequence spaces: `max_sequence_length` and `action_picks_from`.

    They are as the config or the env gives them, and are checked on use.
    """

    limit: Any = None  # one number, or one for each sequence by its key
    picks_from: Any = None  # a sequence's key; True for the only one; False for none
    action_space: Any = None
    configured: tuple[str, ...] = ()  # the keys that came from the config

    def limit_of(self, key: str) -> int | None:
        """The number of items to which the sequence `key` is padded, or None if nothing says."""
        limit = self.limit.get(key) if isinstance(self.limit, Mapping) else self.limit
        if limit is None:
            return self._choices if self.picks(key) else None
        if isinstance(limit, bool) or not (isinstance(limit, Integral) and 1 <= int(limit) <= _MOST_ITEMS):
            raise ContractViolation(f"{LIMIT} is {brief(limit)}; it must be a whole number from 1 to {_MOST_ITEMS:,}.")
        return int(limit)

    def picks(self, key: str) -> bool:
        """Whether the action picks an item of the sequence `key`."""
        if not (self.picks_from is True or self.picks_from == key):
            return False
        if not self._choices:
            raise ContractViolation(f"{PICKS} needs a discrete action, but action_space is {brief(self.action_space)}.")
        return True

    def check_used(self, sequences: list[PaddedSequence]) -> None:
        """Refuse settings that do not fit the observation's `sequences`, and warn of those that look mistaken."""
        picked = [sequence for sequence in sequences if sequence.picked]
        keys = [_key_of(sequence.path) for sequence in sequences]
        if not sequences:
            if self.configured:
                raise ContractViolation(
                    f"env.{self.configured[0]} fits no Sequence in the env's observation_space. Declare one, or leave "
                    "the key out."
                )
        elif self.picks_from and len(picked) != 1:
            raise ContractViolation(f"{PICKS} is {brief(self.picks_from)}, but it must be one of {keys}.")
        elif picked and picked[0].limit > self._choices:
            raise ContractViolation(
                f"{picked[0].label} may have {picked[0].limit} items ({LIMIT}), but the action's first discrete "
                f"element, which picks one, has only {self._choices} choices."
            )
        elif picked and len(self._discrete_fields) > 1:
            notify(
                f"{self._discrete_fields[0]} picks the item of {picked[0].label}, as the action's first discrete "
                "field. If another should, put that one first in the action space. Gymnasium sorts a plain dict's "
                "keys."
            )
        elif self.picks_from is None and 0 <= self._choices - sequences[0].limit <= _FEW_MORE_CHOICES:
            notify(
                f"The network ignores the order of {sequences[0].label}. If action i picks item i, it can learn that "
                f"only with env.{PICKS}={keys[0]!r}. Otherwise set that to False."
            )

    @property
    def _action(self) -> ActionLayout:
        return read_action_space(self.action_space, boxed=False, rescales=False, agents=0)

    @property
    def _choices(self) -> int:
        return self._action.first_size

    @property
    def _discrete_fields(self) -> list[str]:
        return [field.label for field in self._action.fields.values() if field.kind == "discrete"]


def padding_of(env: Any, action_space: Any) -> Padding:
    """The env's padding settings. The config's keys win over the env's attributes of the same names."""
    from_config = getattr(env, "__dict__", {}).get(FROM_THE_CONFIG, {})

    def setting(key: str) -> Any:
        unwrapped = getattr(env, "unwrapped", env)
        candidates = (from_config.get(key), wrapped_attribute(env, key), wrapped_attribute(unwrapped, key))
        return next((value for value in candidates if value is not None), None)

    configured = tuple(key for key in SEQUENCE_KEYS if from_config.get(key))
    return Padding(setting(LIMIT), setting(PICKS), action_space, configured)


def sequence_layout(
    space: Any, path: tuple[Any, ...], padding: Padding, fields: dict[str, Field], sequences: list[PaddedSequence]
) -> Tree:
    """The tree for the Sequence `space` at `path`. Its fields are added to `fields`, and its record to `sequences`.

    The layout comes from the space, since the first observation may have no item.
    """
    name, label = leaf_names("obs", path)
    limit = padding.limit_of(name) or 0

    def visit(part: Any, below: tuple[Any, ...]) -> Tree:
        kind = space_kind(part)
        _, part_label = leaf_names(f"{label}[:]", below)
        if kind == "Dict":
            names = sorted((name for name, entry in part.spaces.items() if varying_kind(entry) != "Text"), key=str)
            return {name: visit(part.spaces[name], (*below, name)) for name in names}
        if kind == "Tuple":
            return tuple(visit(entry, (*below, index)) for index, entry in enumerate(part.spaces))
        if kind is None:
            raise ContractViolation(
                f"{part_label} is a {type(part).__name__} space. A Sequence's items must be a Box, Discrete, "
                "MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
            )
        sizes, starts = choices_of(part) if kind in ("Discrete", "MultiDiscrete") else ((), ())
        key = _key_of((*path, ITEMS, *below))
        dtype = "int64" if sizes else "float32"
        add_field(fields, key, Field(part_label, (limit, *part.shape), dtype, sizes * limit, starts * limit))
        return key

    items = visit(space.feature_space, ())
    present = _key_of((*path, PRESENT))
    keys = tuple(flatten(items, items))
    if not keys:
        raise ContractViolation(f"{label}'s items hold no numbers.")
    add_field(fields, present, Field(f"the length of {label}", (limit,), "bool"))
    sequences.append(PaddedSequence(path, limit, keys, present, getattr(space, "stack", False), padding.picks(name)))
    return {ITEMS: items, PRESENT: present}


def add_field(fields: dict[str, Field], key: str, field: Field) -> None:
    """Add a field under a new key. A clash is refused: `obs["a/b"]` and `obs["a"]["b"]` have the same flat key."""
    if key in fields:
        raise ContractViolation(f"{field.label} and {fields[key].label} would both be stored as {key!r}; rename one.")
    fields[key] = field


def padding_writer(layout: ObsLayout, out: Arrays, rows: tuple[int, ...] = ()) -> Writer:
    """An `obs_writer` that first pads the observation's sequences, and adds the layout's caveat to any violation."""
    write = obs_writer(layout, out, rows)

    def pad_and_write(obs: Any, row: Any) -> None:
        try:
            write(padded(layout, obs, bool(rows)), row)
        except ContractViolation as violation:
            raise ContractViolation(f"{violation} {layout.caveat}".rstrip()) from None

    return pad_and_write if layout.sequences or layout.caveat else write


def padded(layout: ObsLayout, obs: Any, is_batch: bool = False) -> Any:
    """`obs` with each sequence padded to its limit, as in the layout's tree. A batch has a sequence for each env."""
    for sequence in layout.sequences:
        obs = _replaced_at(obs, sequence.path, partial(_pad, layout, sequence, is_batch))
    return obs


def unpadded(layout: ObsLayout, obs: Any) -> Any:
    """One observation with its padding removed, so that each sequence is as the env gave it."""
    for sequence in layout.sequences:
        obs = _replaced_at(obs, sequence.path, partial(_unpad, _item_tree(layout, sequence), sequence))
    return obs


def _key_of(path: tuple[Any, ...]) -> str:
    return leaf_names("obs", path)[0]


def _item_tree(layout: ObsLayout, sequence: PaddedSequence) -> Tree:
    return reduce(getitem, (*sequence.path, ITEMS), layout.tree)


def _replaced_at(value: Any, path: tuple[Any, ...], change: Callable[[Any], Any]) -> Any:
    """A copy of `value` with `change` applied at `path`. A value that lacks the path is left for the validator."""
    if not path:
        return change(value)
    name, below = path[0], path[1:]
    if isinstance(value, Mapping) and name in value:
        return {**value, name: _replaced_at(value[name], below, change)}
    if isinstance(value, tuple | list) and isinstance(name, int) and name < len(value):
        return (*value[:name], _replaced_at(value[name], below, change), *value[name + 1 :])
    return value


def _pad(layout: ObsLayout, sequence: PaddedSequence, is_batch: bool, value: Any) -> Any:
    """One sequence, or a batch of them, as {"items": padded arrays, "present": flags}. A padded one is kept."""
    if isinstance(value, Mapping) and value.keys() == {ITEMS, PRESENT}:
        return value
    tree = _item_tree(layout, sequence)
    by_env = list(value) if is_batch else [value]
    arrays = {}
    for key in sequence.items:
        field = layout.fields[key]
        arrays[key] = np.zeros((len(by_env), *field.shape), field.dtype)
        if field.sizes:  # padding must be a legal value of a Discrete space
            arrays[key][:] = np.reshape(field.starts, field.shape)
    present = np.zeros((len(by_env), sequence.limit), bool)
    for row, items in enumerate(by_env):
        columns, count = _columns(tree, sequence, items)
        if not count:
            continue
        present[row, :count] = True
        for key, column in columns.items():
            with np.errstate(over="ignore"):  # what float32 cannot hold is then refused as not finite
                arrays[key][row, :count] = conform(column, layout.fields[key].one_row, (count,))
    rows = slice(None) if is_batch else 0
    return {ITEMS: nest(tree, lambda key: arrays[key][rows]), PRESENT: present[rows]}


def _columns(tree: Tree, sequence: PaddedSequence, value: Any) -> tuple[dict[str, Any], int]:
    """Each field's values for all the items, and their number."""
    label = sequence.label
    try:
        if type(tree) is str or isinstance(value, Mapping) or (sequence.stacked and type(tree) is tuple):
            columns = checked_leaves(tree, value, label)
        else:
            items = [checked_leaves(tree, item, f"{label}[{index}]") for index, item in enumerate(value)]
            columns = {key: [item[key] for item in items] for key in sequence.items}
        count = max(map(len, columns.values()))
    except TypeError:
        raise ContractViolation(f"{label} is {brief(value)}; it must hold a row or an entry for each item.") from None
    if count > sequence.limit:
        raise ContractViolation(f"{label} has {count:,} items, above the limit of {sequence.limit:,} ({LIMIT}).")
    return columns, count


def _unpad(tree: Tree, sequence: PaddedSequence, value: Any) -> Any:
    columns = {key: column[value[PRESENT]] for key, column in flatten(tree, value[ITEMS]).items()}
    if sequence.stacked:
        return nest(tree, columns.__getitem__)
    return tuple(nest(tree, dict(zip(columns, item)).__getitem__) for item in zip(*columns.values()))
