"""Calling the reward functions, checking what they return, and weighing it."""

import asyncio
import inspect
import os
import pkgutil
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np
from pydantic import Field, model_validator

from ding_lite.config.schema import Schema
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.validator import read_number
from ding_lite.lm import rules
from ding_lite.lm.rows import Row, form_of
from ding_lite.lm.scorer import RewardModelScore
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import ConfigError, TrainingError, brief, did_you_mean
from ding_lite.utils.notices import notify

_BUILT_IN: dict[str, Any] = dict(
    exact_answer=rules.exact_answer, format=rules.format, countdown=rules.countdown, reward_model=RewardModelScore
)
_PATIENCE = 32  # completions: one group may well have a prompt that a reward cannot judge
_GIVEN = ("prompts", "completions", "completion_ids", "trainer_state")


class RewardConfig(Schema):
    function: Any
    """A function, `"module:function"`, or one of `exact_answer`, `format`, `countdown` and `reward_model`."""
    weight: float = Field(1.0, allow_inf_nan=False)
    """Its weight in the score."""
    name: str | None = None
    """Its name in the metrics; by default the function's."""
    arguments: dict[str, Any] = {}
    """Further keywords for it: `pattern` for `format`, and `path` for `reward_model`."""

    @model_validator(mode="before")
    @classmethod
    def _alone(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"function": value}

    def resolved(self) -> Callable[..., Any]:
        function = self.function
        if isinstance(function, str) and ":" in function:
            try:
                function = pkgutil.resolve_name(function)
            except (ImportError, AttributeError, ValueError) as error:
                raise ConfigError(f"env.rewards has {function!r}, which cannot be imported: {error}.") from None
        elif isinstance(function, str):
            function = _BUILT_IN.get(function, function)
        if not callable(function):
            raise ConfigError(
                f"env.rewards has {brief(function)}, but a reward is a function, 'module:function', or one of: "
                f"{', '.join(_BUILT_IN)}.{did_you_mean(str(function), _BUILT_IN)}"
            )
        return function() if isinstance(function, type) else function


class Rewards:
    """Functions get lists, by keyword, and only the keywords that they take. Each gives a number, or None for no
    opinion, for each completion."""

    def __init__(self, configs: Sequence[RewardConfig], rows: Sequence[Row]) -> None:
        self._functions: dict[str, tuple[Callable[..., Any], RewardConfig, list[str]]] = {}
        self._columns = list(dict.fromkeys(name for row in rows for name in row.columns))
        for config in configs:
            function = config.resolved()
            name = config.name or getattr(function, "__name__", None) or type(function).__name__
            if name in self._functions:
                raise ConfigError(f"env.rewards has two named {name}. Give one as dict(function=..., name=...).")
            self._functions[name] = function, config, self._keywords(name, function, config)
            for row in rows if isinstance(config.function, str) else ():
                if fault := rules.fault_in(config.function, row.columns):
                    raise ConfigError(f"{row.place}: for the reward {name}, {fault}.")
        self._asked, self._silent = 0, set(self._functions)

    def try_on(self, rows: Sequence[Row], clock: Clock) -> None:
        """Before anything slow: can every function be called, and does it answer in the right form?

        They are given the first two rows, and one whose prompt has the other form if there is any.
        """
        forms = {form_of(row.prompt) for row in rows[:2]}
        rows = [*rows[:2], *islice((row for row in rows if form_of(row.prompt) not in forms), 1)]
        try:
            for name in self._functions:
                self._ask(name, rows, ["The answer is 4."] * len(rows), [[0]] * len(rows), clock)
        except TrainingError as error:
            raise ConfigError(f"On a trial completion: {error}") from error.__cause__

    def score(
        self, rows: Sequence[Row], texts: Sequence[str], ids: Sequence[list[int]], clock: Clock
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The weighted sums, and each function's own numbers. NaN is no opinion: in a sum, of any function."""
        each = {name: self._ask(name, rows, texts, ids, clock) for name in self._functions}
        table = np.array(list(each.values()))
        self._asked += len(rows)
        self._silent = {name for name in self._silent if np.isnan(each[name]).all()}
        if self._asked >= _PATIENCE and self._silent and len(self._silent) < len(each):
            notify(f"The reward {min(self._silent)} has returned only None so far, so it teaches nothing.")
        if self._asked >= _PATIENCE and len(self._silent) == len(each):
            raise TrainingError(
                f"No reward ({', '.join(each)}) gave a number for any of {self._asked} completions, such as "
                f"those of {rows[0].place}, so there is nothing to learn from."
            )
        if np.isnan(table).all(0).any():
            notify("Every reward function returned None for a completion, which is neither learnt from nor scored.")
        return self._weighed(table), each

    def for_comparing(self, each: Mapping[str, np.ndarray], group_size: int) -> np.ndarray:
        """The sums, with a function's mean over the group where it had no opinion.

        Counting that as 0 would teach a model to evade any function whose numbers are negative.
        """
        table = np.array(list(each.values()))
        groups = np.ma.masked_invalid(table.reshape(len(table), -1, group_size))
        usual = np.ma.clip(groups.mean(2), groups.min(2), groups.max(2)).filled(np.nan).repeat(group_size, 1)
        return np.where(np.isnan(table).all(0), np.nan, self._weighed(np.where(np.isnan(table), usual, table)))

    def _weighed(self, table: np.ndarray) -> np.ndarray:
        weights = np.array([config.weight for _, config, _ in self._functions.values()])
        return np.where(np.isnan(table).all(0), np.nan, weights @ np.nan_to_num(table))

    def _keywords(self, name: str, function: Callable[..., Any], config: RewardConfig) -> list[str]:
        parameters, offered = inspect.signature(function).parameters.values(), [*_GIVEN, *self._columns]
        named = [one for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
        for one in named:
            if one.default is one.empty and one.name not in (*offered, *config.arguments):
                raise ConfigError(
                    f"The reward {name} needs {one.name}, which is neither a column of the data nor in its "
                    f"arguments. It can be given: {', '.join(offered)}."
                )
        takes_all = any(one.kind is one.VAR_KEYWORD for one in parameters)
        return [key for key in offered if takes_all or key in [one.name for one in named]]

    def _ask(self, name: str, rows: Sequence[Row], texts: Sequence[str], ids: Sequence[list[int]], clock: Clock) -> Any:
        function, config, keywords = self._functions[name]
        given: dict[str, Any] = {key: [row.columns.get(key) for row in rows] for key in self._columns}
        given |= dict(
            prompts=[row.prompt for row in rows],
            completions=[
                text if isinstance(row.prompt, str) else [dict(role="assistant", content=text)]
                for row, text in zip(rows, texts)
            ],
            completion_ids=list(ids),
            trainer_state=SimpleNamespace(global_step=clock.train_iter, max_steps=clock.max_train_iter),
        )
        try:
            values = function(**{key: given[key] for key in keywords} | config.arguments)
            values = (
                asyncio.run_coroutine_threadsafe(values, _event_loop(os.getpid())).result()
                if inspect.iscoroutine(values)
                else values
            )
        except ConfigError:
            raise
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__)[1:]).rstrip()
            raise TrainingError(f"The reward {name} raised {type(error).__name__}: {error}\n{frames}") from error
        values = values.tolist() if hasattr(values, "tolist") else values
        if not isinstance(values, list | tuple) or len(values) != len(rows):
            raise TrainingError(
                f"The reward {name} returned {brief(values)}; it must return a list of {len(rows)} numbers, one for "
                "each completion."
            )
        numbers = np.full(len(rows), np.nan)
        for index, value in enumerate(values):
            try:
                numbers[index] = np.nan if value is None else read_number(value, "its value")
            except ContractViolation as violation:
                raise TrainingError(f"The reward {name}, on a completion of {rows[index].place}: {violation}") from None
        return numbers


@cache
def _event_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """One for all calls, since a client is tied to its loop, and in a thread, since a notebook runs one already.

    A forked child lacks that thread, so each process has its own.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
