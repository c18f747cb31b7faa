"""Reads a dataset with no env to go by, and finds its spaces and its episodes."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ding_lite.data.dataset import as_rollout, column_name
from ding_lite.data.dataset_files import explaining_errors, located, name_of, read_dataset
from ding_lite.data.dataset_tables import role_array, with_endings
from ding_lite.data.logged_table import LoggedTable
from ding_lite.data.rollout import Rollout, take
from ding_lite.data.table_roles import EPISODE, PROBABILITY, STEP, TIME, ColumnRoles
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import BOUNDS, MASK, Arrays
from ding_lite.envs.contract.step_measures import DURATION
from ding_lite.logs.actions import ActionColumns
from ding_lite.logs.codec import TableCodec
from ding_lite.logs.columns import Column, NumberColumn, dates_as_days, label_of, only_reading
from ding_lite.logs.inference import (
    Kind,
    action_cells,
    action_columns,
    keeps_pace_with,
    kind_of,
    observation_column,
    one_label_a_row,
)
from ding_lite.logs.settings import SpacesConfig, declared_for
from ding_lite.model.outputs import Outputs
from ding_lite.policy.data_plan import Dataset
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.notices import inform

_FLAGS = ("terminated", "truncated", "done")
_MOST_INPUTS = 2000
_MOST_BROKEN = 0.1  # the share of episodes that may stop with no ending


@dataclass(frozen=True)
class Logs:
    """A table of decisions, with each episode's rows together and in order. Each array has a row for each decision."""

    name: str
    codec: TableCodec
    values: Arrays  # of the observation's columns, by name
    steps: Rollout  # with actions as a policy encodes them
    can_be_learnt: np.ndarray  # the row's next observation is known, or does not matter
    episode: np.ndarray  # counted from 0
    has_rewards: bool
    has_whole_episodes: bool
    probability: np.ndarray | None  # of the logged action
    time: np.ndarray | None

    @cached_property
    def starts(self) -> np.ndarray:
        """Each episode's first row."""
        return np.flatnonzero(np.diff(self.episode, prepend=-1))

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.bincount(self.episode)

    @cached_property
    def step(self) -> np.ndarray:
        """Each row's place in its episode, from 0."""
        return np.arange(len(self.episode)) - self.starts[self.episode]

    @cached_property
    def is_last(self) -> np.ndarray:
        return np.append(np.diff(self.episode) != 0, True)

    @cached_property
    def returns(self) -> np.ndarray:
        return np.bincount(self.episode, self.steps.reward)

    @cached_property
    def returns_to_come(self) -> np.ndarray:
        """Each row's reward, plus the later ones of its episode."""
        earlier = self.steps.reward.cumsum(dtype=float) - self.steps.reward
        return np.asarray((earlier[self.starts] + self.returns)[self.episode] - earlier)

    @property
    def is_one_step(self) -> bool:
        return len(self.starts) == len(self.episode)

    @cached_property
    def checksum(self) -> int:
        checksum = 0
        for array in *self.steps.columns().values(), self.episode, *([] if self.time is None else [self.time]):
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return checksum

    def rows_of(self, episodes: np.ndarray) -> np.ndarray:
        """The rows of these episodes, in the table's order."""
        is_wanted = np.zeros(len(self.starts), bool)
        is_wanted[episodes] = True
        return np.flatnonzero(is_wanted[self.episode])


def read_logs(
    dataset: Dataset, spaces: SpacesConfig, takes_choices: bool = True, codec: TableCodec | None = None
) -> Logs:
    """`takes_choices` says whether the algorithm takes discrete actions. With a `codec`, nothing is inferred."""
    name = name_of(dataset.source)
    try:
        with explaining_errors(dataset.source):
            table, roles, actions_are_real = _table_of(dataset)
        return _Reader(table, roles, spaces).logs(name, dataset.needs_rewards, takes_choices, actions_are_real, codec)
    except ContractViolation as violation:
        raise ConfigError(f"{name} cannot be learnt from: {violation}") from None


def _table_of(dataset: Dataset) -> tuple[LoggedTable, ColumnRoles, bool]:
    """The table, how its columns were found, and whether it was arrays whose actions are reals."""
    found, columns, actions_are_real = located(dataset.source, dataset.option), dict(dataset.columns), False
    if isinstance(found, Path):
        arrays = read_dataset(str(found), columns, option=dataset.option, table_options=dataset.table_options).arrays
        frame, columns = _as_a_table(arrays)
        found = [frame]
        actions_are_real = all(frame[name].dtype.kind == "f" for name in columns.get("action", ()))
    roles = ColumnRoles(columns, ("obs", "next_obs", "action"), has_an_env=False)
    return LoggedTable(found, roles, dataset.table_options), roles, actions_are_real


def _as_a_table(arrays: Arrays) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """A dataset's named arrays with a column for each number, such as obs_3, and each role's columns."""
    cells, columns = dict[str, np.ndarray](), dict[str, list[str]]()
    for name, array in arrays.items():
        if name.rpartition("/")[2] in (MASK, BOUNDS):
            raise ContractViolation(f"it has {name}, which only a run with an env can obey.")
        flat = np.atleast_1d(array).reshape(len(np.atleast_1d(array)), -1)
        if flat.shape[1] > _MOST_INPUTS:
            raise ContractViolation(f"{name} has {flat.shape[1]:,} numbers a row. Over {_MOST_INPUTS:,} need an env.")
        is_one_cell = array.ndim == 1 or (flat.shape[1] == 1 and array.dtype.kind != "f")
        headings = [name] if is_one_cell else [f"{name}_{index}" for index in range(flat.shape[1])]
        cells |= dict(zip(headings, flat.T))
        columns.setdefault(name.partition("/")[0], []).extend(headings)
    if len(set(map(len, cells.values()))) > 1:
        raise ContractViolation(f"its arrays differ in length: { {name: np.shape(x) for name, x in arrays.items()} }.")
    return pd.DataFrame(cells), columns


class _Reader:
    def __init__(self, table: LoggedTable, roles: ColumnRoles, spaces: SpacesConfig) -> None:
        self._table, self._headings = table, dict(table.headings)
        self._obs_names, self._action_names = list(self._headings["obs"]), list(self._headings["action"])
        self._check_columns()
        self._declared_obs = _declared(spaces.observation_space, self._obs_names, "observation_space")
        self._declared_actions = _declared(spaces.action_space, self._action_names, "action_space")
        if TIME in self._headings and not roles.is_configured(TIME):
            heading = self._headings[TIME][0]
            kinds = ["date"] if heading.lower() == TIME else ["date", "number"]  # a "time" may be how long a call took
            if kind_of(_uncategorised(table.frame[heading]), None) not in kinds:
                inform(f"Column {heading!r} is not taken for the time of each decision, since it holds no dates.")
                del self._headings[TIME]

    def logs(
        self, name: str, needs_rewards: bool, takes_choices: bool, actions_are_real: bool, codec: TableCodec | None
    ) -> Logs:
        table, headings = self._table, self._headings
        kinds = {column.name: column.kind for column in codec.obs} if codec else self._observation_kinds()
        action_kinds = self._action_kinds(codec.action if codec else None)
        scalars = [role for role in ("reward", *_FLAGS, DURATION, PROBABILITY) if role in headings]
        numeric = [column for column, kind in (kinds | action_kinds).items() if kind == "number"]
        if missing := [column for column in kinds | action_kinds if column not in table.frame]:
            raise ContractViolation(f"it lacks {missing}, of the columns that the policy learnt from.")
        table.find_decimal_marks([*numeric, *(column for role in scalars for column in headings[role])])
        actions = action_cells(table, action_kinds)
        if codec is None:
            action = action_columns(
                actions, self._declared_actions, takes_choices and not actions_are_real, PROBABILITY in headings
            )
            codec = TableCodec(obs=[self._column(column, kind) for column, kind in kinds.items()], action=action)
        if needs_rewards and "reward" not in headings:
            raise ContractViolation("say which column holds the reward, in policy.collect.columns.")

        values = {column.name: self._values(column, column.name) for column in codec.obs}
        arrays = {role: role_array(table.numbers, role, headings[role], ()) for role in scalars}
        arrays |= _named("obs", codec.encoded(values)) | self._action_arrays(codec.action, actions)
        if "next_obs" in headings:
            arrays |= _named("next_obs", codec.encoded(self._next_values(codec, values, arrays)))
        if (time := self._times()) is not None:
            arrays[TIME] = time
        order, arrays = self._in_episodes(arrays)
        probability, time = self._probabilities(arrays.pop(PROBABILITY, None), codec), arrays.pop(TIME, None)

        spec = codec.spec()
        steps, can_be_learnt = as_rollout(arrays, spec, "reward" in headings and needs_rewards)
        steps.action = Outputs(spec).encode(steps.action)
        is_linked_by_rows = EPISODE in headings or "next_obs" not in headings
        ends = steps.done.copy() if is_linked_by_rows else np.append(steps.first[1:], True)
        ends[-1] = True
        return Logs(
            name=name,
            codec=codec,
            values=take(values, order),
            steps=steps,
            can_be_learnt=can_be_learnt,
            episode=np.append(0, ends[:-1].cumsum()),
            has_rewards="reward" in headings,
            has_whole_episodes=bool(np.count_nonzero(ends & ~steps.done) <= max(1, _MOST_BROKEN * ends.sum())),
            probability=probability,
            time=time,
        )

    def _check_columns(self) -> None:
        for role, names in self._headings.items():
            if not names:
                raise ContractViolation(f"policy.collect.columns names nothing for {role}.")
        for role in "action", "reward", PROBABILITY:
            if shared := set(self._obs_names) & set(self._headings.get(role, ())):
                raise ContractViolation(
                    f"column {min(shared)!r} is both the {role} and part of obs, which is known before the decision."
                )
        if len(self._headings.get("next_obs", self._obs_names)) != len(self._obs_names):
            raise ContractViolation(f"next_obs must have a column for each of obs's: {brief(self._obs_names)}.")
        if len(self._obs_names) > _MOST_INPUTS:
            raise ContractViolation(f"obs has {len(self._obs_names):,} columns, and the limit is {_MOST_INPUTS:,}.")

    def _observation_kinds(self) -> dict[str, Kind]:
        return {name: kind_of(self._table.frame[name], self._declared_obs.get(name)) for name in self._obs_names}

    def _action_kinds(self, known: ActionColumns | None) -> dict[str, Kind]:
        kinds: dict[str, Kind] = {}
        for name in self._action_names:
            declared = self._declared_actions.get(name)
            is_text = isinstance(declared, list) and any(isinstance(label, str) for label in declared)
            kinds[name] = "label" if is_text else kind_of(self._table.frame[name], None)
            if isinstance(declared, dict):
                kinds[name] = "number"
        if known and known.names != self._action_names:
            raise ContractViolation(f"its actions are in {self._action_names}, but the policy's were in {known.names}.")
        return kinds

    def _column(self, name: str, kind: Kind) -> Column:
        is_the_time = name in (*self._headings.get(TIME, ()), *self._headings.get(STEP, ()))
        is_the_time = is_the_time or (kind == "date" and keeps_pace_with(self._table.frame[name], self._times()))
        following = dict(zip(self._obs_names, self._headings.get("next_obs", ()))).get(name)
        return observation_column(self._table, name, kind, self._declared_obs.get(name), is_the_time, following)

    def _values(self, column: Column, heading: str) -> np.ndarray:
        if isinstance(column, NumberColumn):
            return column.checked(self._table.numbers(heading, may_have_gaps=True))
        return column.read(self._table.frame[heading])

    def _next_values(self, codec: TableCodec, values: Arrays, arrays: Arrays) -> Arrays:
        """What follows a true ending does not matter, so its cells may be empty."""
        frame, next_values = self._table.frame, {}
        has_ended = np.any([arrays[flag] != 0 for flag in ("terminated", "done") if flag in arrays], 0)
        headings = dict(zip(self._obs_names, self._headings["next_obs"]))
        for column in codec.obs:
            heading = headings.get(column.name)
            if heading is None:
                raise ContractViolation(f"policy.collect.columns leaves {column.name!r} out of obs.")
            is_left_out = has_ended & frame[heading].isna().to_numpy()
            if is_left_out.any():
                frame[heading] = frame[heading].astype(object).where(~is_left_out, frame[column.name].astype(object))
            next_values[column.name] = self._values(column.model_copy(update={"name": heading}), heading)
        return next_values

    def _action_arrays(self, action: ActionColumns, cells: Mapping[str, Any]) -> Arrays:
        fields = {}
        if action.choices:
            labels = {name: one_label_a_row(cells[name]) for name in action.label_names}
            fields[action.keys[0]] = choice = action.indices_of(labels)
            if (choice < 0).any():
                label = ", ".join(label_of(column[choice.argmin()]) for column in labels.values())
                raise ContractViolation(f"its action {label!r} is not among those that the policy learnt from.")
        if action.controls:
            fields[action.keys[1]] = np.concatenate([cells[control.name] for control in action.controls], 1)
        return {column_name("action", key, len(fields) == 1): array for key, array in fields.items()}

    def _times(self) -> np.ndarray | None:
        """When each decision was made: in the unit of a column of numbers, or else in days."""
        names = self._headings.get(TIME) or self._headings.get(STEP, ())[:1]
        if len(names) > 1:
            raise ContractViolation(f"time must be one column, not {list(names)}.")
        if not names:
            return None
        cells = _uncategorised(self._table.frame[names[0]])
        kind = kind_of(cells, None)
        if kind == "date" and (readings := dates_as_days(cells)):
            times = only_reading(cells, readings)[1] if TIME in self._headings else next(iter(readings.values()))
        elif TIME not in self._headings:
            return None
        elif kind == "number":
            times = self._table.numbers(names[0])[:, 0].astype(float)
        else:
            raise ContractViolation(
                f"column {names[0]!r} is the time, but its cells are not all dates of one form, or numbers. "
                "Write them as 2024-01-31 07:00, or set time=None in policy.collect.columns."
            )
        if np.isnan(times).any():
            raise ContractViolation(
                f"column {names[0]!r} is empty in row {np.isnan(times).argmax():,}, counted from 0. If it is not the "
                "time of each decision, set time=None in policy.collect.columns."
            )
        return times

    def _in_episodes(self, arrays: Arrays) -> tuple[np.ndarray, Arrays]:
        """The order of the rows, and the arrays in that order with flags for the episodes' endings."""
        headings, rows = self._headings, len(self._table.frame)
        order = np.arange(rows)
        if EPISODE in headings or STEP in headings:
            order, episode = self._table.order(headings.get(EPISODE, ()), headings.get(STEP) or headings.get(TIME, ()))
            arrays = take(arrays, order)
            if EPISODE in headings:
                return order, with_endings(arrays, episode)
        if ending := headings.get("terminated") or headings.get("done"):
            inform(f"The rows form episodes in the table's order, and column {ending[0]!r} says where each ends.")
            return order, arrays
        if headings.keys() & {STEP, "next_obs", "truncated"}:
            return order, arrays | {"terminated": np.zeros(rows, bool)}
        inform("No column tells of episodes, so each row is a decision of its own, with no effect on any other.")
        next_obs = {f"next_{name}": array for name, array in arrays.items() if name.partition("/")[0] == "obs"}
        return order, arrays | next_obs | {"terminated": np.ones(rows, bool)}

    def _probabilities(self, probability: np.ndarray | None, codec: TableCodec) -> np.ndarray | None:
        if probability is None:
            return None
        [name] = self._headings[PROBABILITY]
        if codec.action.controls:
            inform(f"Column {name!r} is not used: the probabilities of continuous actions are always estimated.")
            return None
        is_wrong = ~((probability > 0) & (probability <= 1 + 1e-6))
        if is_wrong.any():
            raise ContractViolation(
                f"column {name!r} holds {probability[is_wrong.argmax()]:g} in row {is_wrong.argmax():,}, counted from "
                "0, but the probability of an action that was taken is above 0, and at most 1."
            )
        return probability.astype(float)


def _uncategorised(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    return cells.astype(object).infer_objects() if isinstance(cells.dtype, pd.CategoricalDtype) else cells


def _declared(space: Any, names: Sequence[str], option: str) -> dict[str, Any]:
    try:
        return declared_for(space, list(names))
    except ValueError as error:
        raise ConfigError(f"env.{option} does not fit the table: {error}.") from None


def _named(root: str, fields: Arrays) -> Arrays:
    return {column_name(root, key, "obs" in fields): array for key, array in fields.items()}
