"""Converts between a dataset's named arrays and a `Rollout`, checking them as strictly as an env's own steps."""

from dataclasses import dataclass

import numpy as np

from ding_lite.data.rollout import Rollout, take
from ding_lite.envs.contract.actions import ActionField
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.diagnostics import WATCHED_OBSERVATIONS, Span, may_lose_precision
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import BOUNDS, MASK, Arrays, Field
from ding_lite.envs.contract.step_measures import DURATION
from ding_lite.rl_utils.returns import UNTIMED
from ding_lite.utils.notices import inform

_BOUND_SLACK = 1e-4  # of an action's range: float32's rounding, and no more
_TEXT_KINDS = "USO"  # of dtypes; HDF5 gives strings as objects. Text is left out, as it is of an env's observation
ARRAY_SPELLINGS = {
    **dict(observation="obs", observations="obs", next_observation="next_obs", next_observations="next_obs"),
    **dict(actions="action", rewards="reward", timeouts="truncated", truncations="truncated"),
    **dict(state="obs", states="obs", next_state="next_obs", next_states="next_obs", obs_next="next_obs"),
    **dict(dones="done", terminals="terminated", terminations="terminated"),
}
"""Our name for each array that other libraries name otherwise."""

Headings = dict[str, tuple[str, ...]]
"""The columns of a table that each array is read from, in order."""


@dataclass(frozen=True)
class TableOptions:
    """The options of `policy.collect` for reading a table's file. None leaves each to be detected."""

    encoding: str | None = None
    decimal: str | None = None
    sheet: str | int | None = None


@dataclass(frozen=True)
class DatasetContent:
    """A dataset's arrays by name, as read from a file or a DataFrame, and where each came from."""

    arrays: Arrays
    given: frozenset[str]  # the arrays that the source itself has, by our names; any others were derived
    headings: Headings  # empty unless the source is a table

    def observation_columns(self, spec: EnvSpec) -> Headings:
        """The table's columns for each field of the observation, by the field's key."""
        names = {key: column_name("obs", key, type(spec.obs.tree) is str) for key in spec.obs.fields}
        return {key: self.headings[name] for key, name in names.items() if name in self.headings}


def column_name(root: str, key: str, is_only: bool) -> str:
    """A field's array name in a dataset, such as "obs/cash"; or just `root`, such as "obs", if it is the only field."""
    return root if is_only and key not in (MASK, BOUNDS) else f"{root}/{key}"


def column_shapes(spec: EnvSpec) -> dict[str, tuple[int, ...]]:
    """One row's shape, for each array of observations or actions."""
    shapes = {}
    for root, layout in (("obs", spec.obs), ("next_obs", spec.obs), ("action", spec.action)):
        for key, field in layout.fields.items():
            shapes[column_name(root, key, type(layout.tree) is str)] = field.shape
    return shapes


def as_columns(rollout: Rollout, spec: EnvSpec) -> Arrays:
    """A rollout as a dataset's named arrays: the inverse of `as_rollout`.

    Each env's rows are put together, and an episode that is unfinished at their end is marked as truncated.
    """
    rows = rollout.select(rollout.env_id.argsort(kind="stable"))
    columns = {
        "reward": rows.reward,
        "terminated": rows.terminated,
        "truncated": (rows.successor < 0) & ~rows.terminated,
    }
    if rows.duration is not None and (is_timed := rows.duration != UNTIMED).any():
        columns[DURATION] = np.where(is_timed, rows.duration, rows.duration[is_timed].mean())
    for root, arrays, tree in (
        ("obs", rows.obs, spec.obs.tree),
        ("next_obs", rows.next_obs, spec.obs.tree),
        ("action", rows.action, spec.action.tree),
    ):
        columns |= {column_name(root, key, type(tree) is str): array for key, array in arrays.items()}
    return columns


def as_rollout(
    columns: Arrays, spec: EnvSpec, for_values: bool = True, ignore_done: bool = False
) -> tuple[Rollout, np.ndarray]:
    """Check a dataset's named arrays against the env. Returns a `Rollout`, and which rows have a known next_obs.

    Actions stay as the env takes them. An error names the field and row that do not fit. `for_values` says that the
    algorithm learns values, and so needs rewards and endings; otherwise only obs and action are needed.
    """
    checker = _Checker(columns)
    if for_values or "reward" in columns:
        reward = checker.numbers("reward", (), "float32")
    else:
        reward = np.zeros(checker.rows, np.float32)
    never = np.zeros(checker.rows, bool)
    truncated = checker.flags("truncated") if "truncated" in columns else never
    ended = checker.flags("done") if "done" in columns else never
    needs_terminated = "terminated" in columns or (for_values and "done" not in columns)
    terminated = checker.flags("terminated") if needs_terminated else ended & ~truncated
    done = terminated | truncated | ended
    if ignore_done:
        terminated = np.zeros(checker.rows, bool)
    obs = checker.observations("obs", spec)
    is_only = type(spec.action.tree) is str
    action = {
        key: checker.action(column_name("action", key, is_only), field) for key, field in spec.action.fields.items()
    }
    kept = np.ones(len(reward), bool)
    if any(name.partition("/")[0] == "next_obs" for name in columns):
        next_obs = checker.observations("next_obs", spec)
    elif not for_values:
        next_obs = obs
    else:  # each row leads to the next. What follows a true ending does not matter, and after a cut it is unknown
        next_obs = take(obs, np.minimum(np.arange(len(reward)) + ~done, len(reward) - 1))
        inform("The data has no next_obs, so each row is taken to lead to the one after it.")
        kept = ~done | terminated
        kept[-1] = terminated[-1]
        if not kept.any():
            raise ContractViolation("it has no next_obs, and no row that another continues.")
    first = np.append(True, done[:-1])
    for key, array in obs.items():  # shuffled or interleaved rows do not continue one another
        first[1:] |= (array[1:] != next_obs[key][:-1]).any(tuple(range(1, array.ndim)))
    duration = checker.durations() if DURATION in columns else None
    env_id = np.zeros(len(reward), np.int64)
    return Rollout(obs, action, reward, terminated, next_obs, env_id, first, done, duration), kept


class _Checker:
    """Hands out a dataset's arrays in the env's dtypes and shapes, and refuses values that do not fit."""

    def __init__(self, columns: Arrays) -> None:
        self._columns = columns
        self._reference = "reward" if "reward" in columns or not columns else next(iter(columns))  # gives the row count
        self.rows = len(np.atleast_1d(self._get(self._reference)))
        if not self.rows:
            raise ContractViolation("it has no rows.")

    def observations(self, root: str, spec: EnvSpec) -> Arrays:
        names = {key: column_name(root, key, type(spec.obs.tree) is str) for key in spec.obs.fields}
        if spec.obs.has_outside_mask and names[MASK] not in self._columns:
            self._columns = self._columns | {names[MASK]: np.ones((self.rows, *spec.obs.fields[MASK].shape), bool)}
            if root == "obs":
                inform(f"The data has no {names[MASK]}, so the env's mask is obeyed in acting, but not in learning.")
        arrays = {key: self._observation(names[key], field) for key, field in spec.obs.fields.items()}
        others = [name for name in self._columns if name.partition("/")[0] == root and name not in names.values()]
        extra = [name for name in others if self._get(name).dtype.kind not in _TEXT_KINDS]
        if extra:
            raise ContractViolation(f"it has {extra[0]}, which the env's observation lacks: that has {spec.obs}.")
        return arrays

    def numbers(self, name: str, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        array = self._get(name)
        if array.dtype.kind not in "biuf":
            raise ContractViolation(f"{name} holds {array.dtype}, not numbers.")
        if array.shape[:1] != (self.rows,):
            raise ContractViolation(f"{name} has shape {array.shape}, but {self._reference} has {self.rows:,} rows.")
        if array.shape[1:] != shape and not {array.shape[1:], shape} <= {(), (1,)}:
            raise ContractViolation(f"each row of {name} has shape {array.shape[1:]}, but the env's has {shape}.")
        with np.errstate(all="ignore"):
            cast = array.astype(dtype, copy=False).reshape(self.rows, *shape)
        original = array.reshape(cast.shape)
        if cast.dtype.kind == "f":
            self._refuse(name, original, ~np.isfinite(cast), "which is not a finite float32 number")
        elif cast.dtype != original.dtype:
            self._refuse(name, original, cast != original, f"which is not a value of {dtype}")
        return cast

    def flags(self, name: str) -> np.ndarray:
        return self.numbers(name, (), "bool")

    def durations(self) -> np.ndarray:
        array = self.numbers(DURATION, (), "float64")
        self._refuse(DURATION, array, array < 0, "but a step cannot last less than 0")
        return array

    def action(self, name: str, field: ActionField) -> np.ndarray:
        array = self.numbers(name, field.shape, "int64" if field.kind == "discrete" else field.dtype)
        low, high = field.bounds
        slack = 0 if field.kind == "discrete" else _BOUND_SLACK * np.nan_to_num(high - low, posinf=0)
        self._refuse(name, array, (array < low - slack) | (array > high + slack), f"but the env takes {field}")
        if field.is_simplex:
            self._refuse(name, array, field.are_no_shares(array), f"but the env takes {field}")
        return array.clip(low, high)

    def _observation(self, name: str, field: Field) -> np.ndarray:
        array = self.numbers(name, field.shape, field.dtype)
        if name.startswith("obs") and not field.sizes and may_lose_precision(self._get(name)):
            span = Span()
            span.add(self._get(name)[:WATCHED_OBSERVATIONS].reshape(-1, *field.shape))
            span.mention_if_lost(f"The data's {name}")
        if field.sizes:
            starts = np.reshape(field.starts, field.shape)
            sizes = np.reshape(field.sizes, field.shape)
            self._refuse(name, array, (array < starts) | (array >= starts + sizes), "which is outside the env's space")
        return array

    def _get(self, name: str) -> np.ndarray:
        if name not in self._columns:
            raise ContractViolation(
                f"it lacks {name}. Of the arrays that are read, it has: {', '.join(self._columns) or 'none'}."
            )
        return np.asarray(self._columns[name])

    @staticmethod
    def _refuse(name: str, array: np.ndarray, wrong: np.ndarray, why: str) -> None:
        if wrong.any():
            row, *place = (int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
            count = np.count_nonzero(wrong.reshape(len(wrong), -1).any(1))
            more = f" So do {count - 1:,} more rows." if count > 1 else ""
            raise ContractViolation(f"{name}{place or ''} in row {row:,} holds {array[(row, *place)]}, {why}.{more}")
