"""Calling the reward functions, checking what they return, and summing it into each completion's score."""

import asyncio
import inspect
import os
import pkgutil
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, model_validator

from ding_lite.config.schema import Schema
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.validator import read_number
from ding_lite.lm import rules
from ding_lite.lm.rows import Row, Text, form_of
from ding_lite.lm.scorer import RewardModelScore
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import ConfigError, TrainingError, brief, did_you_mean
from ding_lite.utils.notices import notify

_BUILT_IN: dict[str, Callable[..., Any]] = dict(
    exact_answer=rules.exact_answer, format=rules.format, countdown=rules.countdown, reward_model=RewardModelScore
)
# How many completions must go unjudged before that is reported. A reward may well be unable to judge one whole group.
_UNJUDGED_TO_REPORT = 32
_STANDARD_KEYWORDS = ("prompts", "completions", "completion_ids", "trainer_state")


class RewardConfig(Schema):
    function: Any
    """A function, `"module:function"`, or one of `exact_answer`, `format`, `countdown` and `reward_model`."""
    weight: float = Field(1.0, allow_inf_nan=False)
    """The reward's weight in the sum that is a completion's score."""
    name: str | None = None
    """The reward's name in the metrics. By default the function's name."""
    arguments: dict[str, Any] = {}
    """Further keyword arguments for the function, such as `pattern` for `format` or `path` for `reward_model`."""

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_function(cls, value: object) -> object:
        return value if isinstance(value, dict) else {"function": value}

    def resolved(self) -> Callable[..., Any]:
        """The callable that `function` names. A class is instantiated with no arguments."""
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


class _RewardFunction(NamedTuple):
    name: str
    call: Callable[..., Any]
    config: RewardConfig
    keywords: list[str]  # the standard keywords and data columns that `call` takes


class Rewards:
    """The run's reward functions, which together score completions.

    A function is called with keyword arguments, and gets only those that its signature takes. Each argument but
    `trainer_state` is a list with an entry for each completion. The function returns such a list too, of numbers, with
    None for a completion that it cannot judge.
    """

    def __init__(self, configs: Sequence[RewardConfig], rows: Sequence[Row]) -> None:
        self._columns = list(dict.fromkeys(name for row in rows for name in row.columns))
        self._functions: list[_RewardFunction] = []
        for config in configs:
            call = config.resolved()
            name = config.name or getattr(call, "__name__", None) or type(call).__name__
            if any(function.name == name for function in self._functions):
                raise ConfigError(f"env.rewards has two named {name}. Give one as dict(function=..., name=...).")
            self._functions.append(_RewardFunction(name, call, config, self._keywords_for(name, call, config)))
            if isinstance(config.function, str):
                _check_columns(config.function, name, rows)
        self._weights = np.array([config.weight for config in configs])
        self._completions_seen = 0
        self._never_judged = {function.name for function in self._functions}  # these have returned only None

    def try_on(self, rows: Sequence[Row], clock: Clock) -> None:
        """Call each function on a made-up completion, so that a broken one is refused before the model is loaded.

        The trial uses the first two rows. If the data mixes chats and plain text, it includes a row of each form.
        """
        trial_rows = list(rows[:2])
        forms = {form_of(row.prompt) for row in trial_rows}
        other_form = next((row for row in rows if form_of(row.prompt) not in forms), None)
        if other_form is not None:
            trial_rows.append(other_form)
        texts = ["The answer is 4."] * len(trial_rows)
        ids = [[0]] * len(trial_rows)
        try:
            for function in self._functions:
                self._rewards_from(function, trial_rows, texts, ids, clock)
        except TrainingError as error:
            raise ConfigError(f"On a trial completion: {error}") from error.__cause__

    def score(
        self, rows: Sequence[Row], texts: Sequence[str], ids: Sequence[list[int]], clock: Clock
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each completion's score, the weighted sum of its rewards, and each function's rewards by name.

        All have shape (completions,). A reward is NaN where its function returned None, and a score is NaN where
        every function did.
        """
        by_name = {function.name: self._rewards_from(function, rows, texts, ids, clock) for function in self._functions}
        self._report_silent_functions(by_name, rows)
        scores = self._weighted_sums(np.array(list(by_name.values())))
        if np.isnan(scores).any():
            notify("Every reward function returned None for a completion, which is neither learnt from nor scored.")
        return scores, by_name

    def scores_for_learning(self, by_name: Mapping[str, np.ndarray], group_size: int) -> np.ndarray:
        """The scores to learn from, in which a function's missing reward counts as its mean over the group.

        Counting a missing reward as 0 would teach a model to evade any function whose rewards are negative.
        """
        rewards = np.array(list(by_name.values()))  # (functions, completions)
        groups = np.ma.masked_invalid(rewards.reshape(len(rewards), -1, group_size))
        # Clipping makes the mean of equal rewards exactly equal to them, in spite of rounding.
        means = np.ma.clip(groups.mean(2), groups.min(2), groups.max(2)).filled(np.nan)
        is_missing = np.isnan(rewards)
        filled = np.where(is_missing, means.repeat(group_size, 1), rewards)
        return np.where(is_missing.all(0), np.nan, self._weighted_sums(filled))

    def _weighted_sums(self, rewards: np.ndarray) -> np.ndarray:
        """Sum (functions, completions) over the functions. A completion with only NaN gets NaN."""
        return np.where(np.isnan(rewards).all(0), np.nan, self._weights @ np.nan_to_num(rewards))

    def _report_silent_functions(self, by_name: Mapping[str, np.ndarray], rows: Sequence[Row]) -> None:
        """Warn of a function that has returned only None so far, and end the run if that is true of every function."""
        self._completions_seen += len(rows)
        self._never_judged = {name for name in self._never_judged if np.isnan(by_name[name]).all()}
        if self._completions_seen < _UNJUDGED_TO_REPORT:
            return
        if len(self._never_judged) == len(by_name):
            raise TrainingError(
                f"No reward ({', '.join(by_name)}) gave a number for any of {self._completions_seen} completions, such "
                f"as those of {rows[0].place}, so there is nothing to learn from."
            )
        if self._never_judged:
            notify(f"The reward {min(self._never_judged)} has returned only None so far, so it teaches nothing.")

    def _keywords_for(self, name: str, call: Callable[..., Any], config: RewardConfig) -> list[str]:
        """The standard keywords and data columns that `call` takes. Refuses a function that needs anything else."""
        offered = [*_STANDARD_KEYWORDS, *self._columns]
        named = set()
        takes_any_keyword = False
        for parameter in inspect.signature(call).parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                takes_any_keyword = True
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                named.add(parameter.name)
                if parameter.default is parameter.empty and parameter.name not in (*offered, *config.arguments):
                    raise ConfigError(
                        f"The reward {name} needs {parameter.name}, which is neither a column of the data nor in its "
                        f"arguments. It can be given: {', '.join(offered)}."
                    )
        return [keyword for keyword in offered if takes_any_keyword or keyword in named]

    def _rewards_from(
        self,
        function: _RewardFunction,
        rows: Sequence[Row],
        texts: Sequence[str],
        ids: Sequence[list[int]],
        clock: Clock,
    ) -> np.ndarray:
        """Call one function, which may be async, and return its checked rewards with NaN for None."""
        offered: dict[str, object] = {}
        for column in self._columns:
            offered[column] = [row.columns.get(column) for row in rows]
        offered["prompts"] = [row.prompt for row in rows]
        offered["completions"] = [_in_form_of(row.prompt, text) for row, text in zip(rows, texts)]
        offered["completion_ids"] = list(ids)
        offered["trainer_state"] = SimpleNamespace(global_step=clock.train_iter, max_steps=clock.max_train_iter)
        arguments = {keyword: offered[keyword] for keyword in function.keywords} | function.config.arguments
        try:
            values = function.call(**arguments)
            if inspect.iscoroutine(values):
                values = asyncio.run_coroutine_threadsafe(values, _event_loop(os.getpid())).result()
        except ConfigError:
            raise
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__)[1:]).rstrip()
            raise TrainingError(
                f"The reward {function.name} raised {type(error).__name__}: {error}\n{frames}"
            ) from error
        return _checked_rewards(function.name, values, rows)


def _check_columns(built_in: str, name: str, rows: Sequence[Row]) -> None:
    """Refuse the first row whose columns the built-in reward cannot read."""
    for row in rows:
        fault = rules.fault_in(built_in, row.columns)
        if fault:
            raise ConfigError(f"{row.place}: for the reward {name}, {fault}.")


def _in_form_of(prompt: Text, completion: str) -> Text:
    """The completion as plain text after a plain prompt, and as an assistant's message after a chat."""
    return completion if isinstance(prompt, str) else [dict(role="assistant", content=completion)]


def _checked_rewards(name: str, values: object, rows: Sequence[Row]) -> np.ndarray:
    """What the reward function `name` returned, as an array of shape (completions,) with NaN for None."""
    if hasattr(values, "tolist"):  # an array or a tensor
        values = values.tolist()
    if not isinstance(values, list | tuple) or len(values) != len(rows):
        raise TrainingError(
            f"The reward {name} returned {brief(values)}; it must return a list of {len(rows)} numbers, one for "
            "each completion."
        )
    rewards = np.full(len(rows), np.nan)
    for index, value in enumerate(values):
        if value is None:
            continue
        try:
            rewards[index] = read_number(value, "its value")
        except ContractViolation as violation:
            raise TrainingError(f"The reward {name}, on a completion of {rows[index].place}: {violation}") from None
    return rewards


@cache
def _event_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """The event loop on which this process runs all async reward functions.

    There is one loop because an async HTTP client is tied to its loop. The loop has its own thread because a notebook
    already runs a loop in the main thread. A forked child lacks that thread, so `process_id` is the cache's key.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
