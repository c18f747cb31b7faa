"""The numbers in a step's info that learning reads: how long the step lasted, and its costs."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import BOUNDS, MASK
from ding_lite.envs.contract.validator import read_number

DURATION = "step_duration"
RESERVED_KEYS = (DURATION, MASK, BOUNDS, "abnormal", "episode_info", "eval_episode_return", "partial_episode")
"""The keys of an info that have a meaning of their own, and so cannot name a cost."""


def as_amount_of_time(value: Any, label: str) -> float:
    """A finite number from a number, or from a timedelta as its seconds."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    return read_number(value / np.timedelta64(1, "s") if isinstance(value, np.timedelta64) else value, label)


def checked_measures(info: Mapping[Any, Any], cost_names: Sequence[str], joining_wrapper: str) -> dict[str, float]:
    """The duration and those of the named costs that `info` has, validated, as plain floats.

    `joining_wrapper` is what `step_joining_wrapper` finds around the env.
    """
    measures = {name: read_number(info[name], f"info[{name!r}]") for name in cost_names if name in info}
    if DURATION in info:
        if joining_wrapper:
            raise ContractViolation(
                f"{joining_wrapper} keeps only the last info of the steps that it joins, so info[{DURATION!r}] is too "
                "short. Leave that wrapper out, or write one that sums the durations."
            )
        duration = measures[DURATION] = as_amount_of_time(info[DURATION], f"info[{DURATION!r}]")
        if duration < 0:
            raise ContractViolation(f"info[{DURATION!r}] is {duration}, but a step cannot last less than 0.")
    return measures
