"""What actions an env takes: reading its space, checking a batch, and handing each env its own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from dataclasses import field as dataclass_field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import Arrays, Tree, leaf_names, nest
from ding_lite.envs.contract.spaces import choices_of, is_simplex, space_kind
from ding_lite.envs.contract.validator import checked_leaves, numeric_array
from ding_lite.utils.errors import brief

FEW_ROWS = 64
"""Up to this many integers are quicker to check and to pickle as a list than as an array."""
_STANDS_FOR_INFINITY = 1e18  # such as the largest float32 or int64; a square of it overflows
SHARES_SLACK = 1e-3  # by which a sum of shares may miss 1, as rounded ones do


@dataclass(frozen=True)
class ActionField:
    """One array of an action. `low` and `high` are inclusive, and hold one number for each element."""

    label: str
    kind: Literal["discrete", "continuous"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[int | float, ...]
    high: tuple[int | float, ...]
    is_simplex: bool = False  # the elements along its last axis are shares, which sum to 1

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """`low` and `high` as arrays of this field's shape and dtype."""
        low, high = (np.array(bound, self.dtype).reshape(self.shape) for bound in (self.low, self.high))
        return low, high

    @property
    def sizes(self) -> tuple[int, ...]:
        """For a discrete field, the number of choices of each element."""
        return tuple(int(high - low) + 1 for low, high in zip(self.low, self.high))

    def with_true_infinities(self) -> "ActionField":
        """This field with each huge continuous bound, which only means "no limit", made infinite.

        Nothing is then scaled to such a bound.
        """
        if self.kind != "continuous":
            return self
        return replace(self, low=tuple(map(_true_bound, self.low)), high=tuple(map(_true_bound, self.high)))

    def check(self, values: Any, env_ids: Sequence[int], agents: int) -> np.ndarray:
        """Validate one action for each env, and return them as an array. Continuous ones are clipped to the bounds."""
        is_numeric = type(values) is np.ndarray and values.dtype.kind in "if"
        array = values if is_numeric else numeric_array(values, self.label)
        rows = len(env_ids)
        if array.shape != (rows, *self.shape):
            array = self._reshaped(array, rows, agents)
        if array.ndim == 1 and array.dtype.kind == "i" and self.kind == "discrete" and self._all_within(array):
            return array
        low, high = self.bounds
        if self.is_simplex:
            wrong = self.are_no_shares(array)
            if not wrong.any():
                shares = array.clip(0, 1)
                return np.asarray(shares / shares.sum(-1, keepdims=True), self.dtype)
        elif self.kind == "continuous":
            if np.isfinite(array).all():
                return np.minimum(np.maximum(array.astype(self.dtype, copy=False), low), high)
            wrong = ~np.isfinite(array)
        else:
            wrong = (array < low) | (array > high) | (array != np.round(array))
            if not wrong.any():
                return array.astype(self.dtype)
        row = int(np.argwhere(wrong)[0, 0])
        raise ContractViolation(
            f"{self.label} for env {env_ids[row]} is {array[row].tolist()}, but the env takes {self}."
        )

    @staticmethod
    def are_no_shares(array: np.ndarray) -> np.ndarray:
        """For each element, whether it is negative or in a row that does not sum to 1. NaN is no share either."""
        return np.asarray(~((array >= -SHARES_SLACK) & (np.abs(array.sum(-1, keepdims=True) - 1) <= SHARES_SLACK)))

    def _all_within(self, array: np.ndarray) -> bool:
        values = array.tolist() if len(array) <= FEW_ROWS else [array.min(), array.max()]
        return not values or (self.low[0] <= min(values) and max(values) <= self.high[0])

    def _reshaped(self, array: np.ndarray, rows: int, agents: int) -> np.ndarray:
        """Reshape a batch of actions to this field's shape, or raise.

        A single number may come with or without an axis of its own, and a team that declares one member's space gives
        an action for each agent.
        """
        leading_shapes = [(rows,), (rows, agents)] if agents else [(rows,)]
        spellings = [(), (1,)] if self.shape in ((), (1,)) else [self.shape]
        for leading in leading_shapes:
            if any(array.shape == leading + shape for shape in spellings):
                return array.reshape(leading + self.shape)
        raise ContractViolation(f"{self.label} has shape {array.shape}, but {rows} envs take {(rows, *self.shape)}.")

    def __str__(self) -> str:
        if self.is_simplex:
            return f"{self.shape[-1]} shares that sum to 1"
        low, high = (bound[0] if len(set(bound)) == 1 else list(bound) for bound in (self.low, self.high))
        shape = f" of shape {self.shape}" if self.shape else ""
        return f"{self.kind} actions{shape} from {low} to {high}"


def _true_bound(bound: float) -> float:
    return math.copysign(math.inf, bound) if abs(bound) >= _STANDS_FOR_INFINITY else bound


@dataclass(frozen=True)
class ActionLayout:
    """An env's action space as flat fields, and the tree that nests them as the env takes them."""

    tree: Tree
    fields: dict[str, ActionField]
    boxed: bool  # a BaseEnv gets a discrete action as an array of shape (1,); other envs get an int
    agents: int = 0  # the size of the team, or 0
    # The keys of a Dict space with one space for each agent, in the order of the stacked action's rows.
    agent_names: tuple[str, ...] = dataclass_field(default=(), compare=False)

    @property
    def is_single_agents_space(self) -> bool:
        """Whether a team's env declares a single agent's action space, and so takes one such action for each agent."""
        shapes = (field.shape[:-1] if field.is_simplex else field.shape for field in self.fields.values())
        has_agent_axis = all(shape[:1] == (self.agents,) for shape in shapes)
        return bool(self.agents) and not (self._is_keyed_by_agent or has_agent_axis)

    @property
    def has_row_for_each_agent(self) -> bool:
        """Whether each of a team's fields is stacked by agent, rather than being one agent's own."""
        return bool(self.agents) and not self._is_keyed_by_agent

    @property
    def _is_keyed_by_agent(self) -> bool:
        """Whether the space is a Dict or Tuple with one entry for each agent."""
        return type(self.tree) is not str and len(self.tree) == self.agents

    @cached_property
    def choices(self) -> int:
        """The number of choices, summed over all the discrete elements. A mask has this many entries."""
        return sum(sum(field.sizes) for field in self.fields.values() if field.kind == "discrete")

    @cached_property
    def continuous_field(self) -> ActionField:
        """The first continuous field. An env that gives `action_bounds` has no other."""
        return next(field for field in self.fields.values() if field.kind == "continuous")

    @property
    def first_size(self) -> int:
        """The number of choices of the first discrete element, or 0."""
        return next((field.sizes[0] for field in self.fields.values() if field.kind == "discrete"), 0)

    def check(self, actions: Any, env_ids: Sequence[int]) -> Arrays:
        """Validate a batch of actions, and return a column for each field.

        `actions` is arrays in the space's structure, or a list with one action for each env.
        """
        if type(self.tree) is str:
            if type(actions) is list and len({np.shape(action) for action in actions}) > 1:
                actions = [np.squeeze(action) for action in actions]
            return {self.tree: self.fields[self.tree].check(actions, env_ids, self.agents)}
        if type(actions) is list:
            flat_actions = [checked_leaves(self.tree, action, "action") for action in actions]
            leaves = {key: [action[key] for action in flat_actions] for key in self.fields}
        else:
            leaves = checked_leaves(self.tree, actions, "action")
        return {key: field.check(leaves[key], env_ids, self.agents) for key, field in self.fields.items()}

    def per_env(self, columns: Mapping[str, Any]) -> Sequence[Any]:
        """Split a batch into one action for each env, as its `step` takes it. A column is an array or list of ints."""
        if type(self.tree) is str:
            return self._column(columns[self.tree])
        lists = {key: self._column(column) for key, column in columns.items()}
        return [nest(self.tree, dict(zip(lists, row)).__getitem__) for row in zip(*lists.values())]

    def _column(self, column: Any) -> Any:
        """One field's values, as a sequence with an item for each env in the form that the env takes."""
        if type(column) is list:
            return np.array(column, np.int64)[:, None] if self.boxed else column
        if column.ndim > 1:
            return column
        return self._column(column.tolist()) if column.dtype.kind == "i" else [np.array(item) for item in column]

    def sample(
        self,
        rng: np.random.Generator,
        rows: int,
        mask: np.ndarray | None = None,
        bounds: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Any:
        """Uniformly random legal actions, as a batch. Unbounded ones are standard normal.

        `bounds` has each row's lows and highs for the continuous field.
        """
        legal = {} if mask is None else self._mask_by_element(mask)

        leading = (rows, self.agents) if self.is_single_agents_space else (rows,)

        def leaf(key: str) -> np.ndarray:
            field = self.fields[key]
            low, high = field.bounds
            shape = leading + field.shape
            if field.is_simplex:
                return rng.dirichlet(np.ones(shape[-1]), shape[:-1])
            if field.kind == "continuous" and bounds:
                least, most = (bound.reshape(shape).clip(low, high) for bound in bounds)
                return least + rng.random(shape) * (most - least)
            if field.kind == "continuous":
                bounded = np.isfinite(low) & np.isfinite(high)
                uniform = rng.uniform(np.where(bounded, low, 0), np.where(bounded, high, 1), shape)
                return np.where(bounded, uniform, rng.standard_normal(shape))
            if key in legal:
                choices = [(rng.random(head.shape) + head).argmax(-1) for head in legal[key]]
                return low + np.stack(choices, -1).reshape(shape)
            return rng.integers(low, high, shape, endpoint=True)

        return nest(self.tree, leaf)

    def are_legal(self, columns: Arrays, mask: np.ndarray) -> bool:
        """Whether a batch's `mask` allows all of its checked actions."""
        for key, heads in self._mask_by_element(mask).items():
            indices = (columns[key] - self.fields[key].bounds[0]).astype(int).reshape(-1, len(heads))
            for index, head in zip(indices.T, heads):
                if not head.reshape(len(index), -1)[np.arange(len(index)), index].all():
                    return False
        return True

    def _mask_by_element(self, mask: np.ndarray) -> dict[str, list[np.ndarray]]:
        """Split a batch's `mask` into a part for each element of each discrete field, by the field's key.

        The mask lists element after element, and in a team does so for each agent in turn.

        Empty if the mask does not fit the actions, which `EnvSpec.check_mask` reports.
        """
        sizes = {key: field.sizes for key, field in self.fields.items() if field.kind == "discrete"}
        stacked = self.has_row_for_each_agent and not self.is_single_agents_space
        if stacked:
            sizes = {key: heads[: len(heads) // self.agents] for key, heads in sizes.items()}
        leading = (len(mask), self.agents) if stacked or self.is_single_agents_space else (len(mask),)
        widths = [size for heads in sizes.values() for size in heads]
        if mask.size != math.prod(leading) * sum(widths):
            return {}
        parts = iter(np.split(mask.reshape(*leading, -1), np.cumsum(widths), -1))
        return {key: [next(parts) for _ in heads] for key, heads in sizes.items()}

    def to_plain(self) -> dict[str, Any]:
        plain = asdict(self)
        if not self.agent_names:
            del plain["agent_names"]
        for field in plain["fields"].values():
            if not field["is_simplex"]:
                del field["is_simplex"]
        return plain

    def __str__(self) -> str:
        if type(self.tree) is str:
            return str(self.fields[self.tree])
        return ", ".join(f"{field.label}: {field}" for field in self.fields.values())


def read_action_space(space: Any, *, boxed: bool, rescales: bool, agents: int) -> ActionLayout:
    """The layout of a Gymnasium or gym action space. `rescales` says that the env maps [-1, 1] onto its bounds."""
    fields: dict[str, ActionField] = {}

    def visit(space: Any, path: tuple[Any, ...]) -> Tree:
        kind = space_kind(space)
        if kind == "Dict":
            return {name: visit(branch, (*path, name)) for name, branch in space.spaces.items()}
        if kind == "Tuple":
            return tuple(visit(branch, (*path, i)) for i, branch in enumerate(space.spaces))
        key, label = leaf_names("action", path)
        if key in fields:
            raise ContractViolation(f"{label} and {fields[key].label} would both be stored as {key!r}; rename one.")
        fields[key] = _read_leaf(space, label, rescales)
        return key

    tree = visit(space, ())
    distinct = {replace(field, label="action") for field in fields.values()}
    if type(tree) is dict and len(tree) == len(fields) == agents and len(distinct) == 1:
        single = distinct.pop()  # a Dict keyed by agent: the env takes the agents' actions stacked
        team = replace(single, shape=(agents, *single.shape), low=single.low * agents, high=single.high * agents)
        return ActionLayout("action", {"action": team}, boxed, agent_names=tuple(map(str, tree)))
    return ActionLayout(tree, fields, boxed, agents)


def _read_leaf(space: Any, label: str, rescales: bool) -> ActionField:
    """The field for a space that is neither a Dict nor a Tuple."""
    kind = space_kind(space)
    if kind is None:
        verb = "is" if label == "action" else "is or holds"
        raise ContractViolation(
            f"action_space {verb} {brief(space)}. After reset() it must be a "
            "Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict, such as gymnasium.spaces.Discrete(3)."
        )
    shape = tuple(int(size) for size in space.shape)
    dtype = np.dtype(space.dtype)

    def by_element(bound: Any) -> tuple[int | float, ...]:
        return tuple(np.broadcast_to(bound, shape).ravel().tolist())

    if is_simplex(space):
        return ActionField(label, "continuous", shape, dtype.name, by_element(0.0), by_element(1.0), is_simplex=True)
    if kind == "Box" and dtype.kind == "f":
        low, high = (-1.0, 1.0) if rescales else (space.low, space.high)
        field = ActionField(label, "continuous", shape, dtype.name, by_element(low), by_element(high))
        return field.with_true_infinities()
    if kind in ("Box", "MultiBinary"):
        low, high = (space.low, space.high) if kind == "Box" else (0, 1)
        return ActionField(label, "discrete", shape, dtype.name, by_element(low), by_element(high))
    sizes, starts = choices_of(space)
    highs = tuple(start + size - 1 for start, size in zip(starts, sizes))
    return ActionField(label, "discrete", shape, dtype.name if shape else "int64", starts, highs)
