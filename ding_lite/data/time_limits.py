"""Tells time limits from true endings in a dataset whose flags do not separate the two."""

from collections.abc import Set
from dataclasses import replace
from hashlib import blake2b

import numpy as np

from ding_lite.data.rollout import Rollout
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import MASK, Arrays
from ding_lite.utils.notices import inform, notify

_MOST_EXTRA_REWARD = 0.1  # the share of all reward that cut-off steps may hold, beyond their share of the rows


def with_time_limits(data: Rollout, source_arrays: Set[str], limit: int, is_enforced: bool) -> Rollout:
    """`data` with each episode that ends at the env's `limit` of steps marked as truncated, not terminated.

    `source_arrays` names the arrays that the source had. Flags for both kinds of ending are believed. So is `done`
    alone, unless the limit `is_enforced`: an env that only declares its longest episode may truly end there.
    """
    if not limit or "truncated" in source_arrays or {"terminated", "done"} <= source_arrays:
        return data
    has_next_obs = any(name.partition("/")[0] == "next_obs" for name in source_arrays)
    first = np.append(True, data.done[:-1]) if "episode" in source_arrays and has_next_obs else data.first
    steps = _steps_since(first)
    if "terminated" in source_arrays:
        _mention_endings_at_the_limit(data.terminated[steps == limit], limit)
        if has_next_obs or "episode" in source_arrays:
            return data
        cut_off = (steps % limit == 0) & ~data.terminated  # the next row is a reset, which nothing marks
    else:
        cut_off = data.terminated & (steps == limit)
        if has_next_obs and "episode" not in source_arrays:
            cut_off |= data.terminated & (_steps_of_scattered_rows(data, steps, limit) == limit)
    if not cut_off.any():
        return data
    if not (is_enforced or "terminated" in source_arrays):
        notify(
            f"{np.count_nonzero(cut_off):,} episodes of the data last the env's max_episode_steps of {limit:,}, "
            "and are read as truly ending there. To say whether they do, give the data both terminated and truncated."
        )
        return data
    _refuse_rewarding_last_steps(cut_off, data.reward, limit)
    inform(
        f"{np.count_nonzero(cut_off):,} episodes of the data stop at the env's time limit of {limit:,} steps, so they "
        "are read as cut off. If they truly end there, give the data both terminated and truncated."
    )
    starts = data.first | np.append(False, cut_off[:-1])
    data = replace(data, terminated=data.terminated & ~cut_off, done=data.done | cut_off, first=starts)
    return data if has_next_obs else data.select(np.flatnonzero(~cut_off))  # where such a step led is unknown


def _refuse_rewarding_last_steps(cut_off: np.ndarray, reward: np.ndarray, limit: int) -> None:
    """Refuse data that pays mostly at the limit: its episodes probably end there, and cutting them would lose that."""
    size = np.abs(reward).reshape(len(reward), -1).sum(1)
    share = size[cut_off].sum() / size.sum() if size.any() else 0.0
    if cut_off.all() or share > cut_off.mean() + _MOST_EXTRA_REWARD:
        raise ContractViolation(
            f"its steps at the env's time limit of {limit:,} hold {share:.0%} of its reward, and nothing says whether "
            "those episodes truly end. Give it both terminated and truncated, and next_obs if they are cut off."
        )


def _mention_endings_at_the_limit(terminated: np.ndarray, limit: int) -> None:
    if len(terminated) > 1 and terminated.all():
        notify(
            f"Every episode of the data that reaches the env's time limit of {limit:,} steps is marked as terminated, "
            "and is read as truly ending there. If that flag includes time limits, give it as done instead."
        )


def _steps_since(first: np.ndarray) -> np.ndarray:
    """Each row's place in its run of consecutive rows, counted from 1."""
    rows = np.arange(len(first))
    return rows - np.maximum.accumulate(np.where(first, rows, 0)) + 1


def _steps_of_scattered_rows(data: Rollout, steps: np.ndarray, limit: int) -> np.ndarray:
    """The length of the episode that ends in each row, where several envs took turns or the rows were shuffled.

    A run of rows continues the one unfinished run whose last `next_obs` is its first `obs`. Lengths above `limit` are
    not counted to their end.
    """
    heads = np.flatnonzero(steps == 1)
    tails = np.append(heads[1:], len(data)) - 1
    unfinished: dict[bytes, int] = {}  # each run by its last next_obs; -1 where several runs share one
    for run in np.flatnonzero(~data.done[tails]).tolist():
        key = _digest(data.next_obs, tails[run])
        unfinished[key] = -1 if key in unfinished else run
    run_before = np.array([unfinished.get(_digest(data.obs, head), -1) for head in heads.tolist()])
    lengths = steps.copy()
    ended = np.flatnonzero(data.done[tails])
    rows, runs = tails[ended], run_before[ended]
    while (goes_back := (runs >= 0) & (lengths[rows] <= limit)).any():
        rows, runs = rows[goes_back], runs[goes_back]
        lengths[rows] += steps[tails[runs]]
        runs = run_before[runs]
    return lengths


def _digest(obs: Arrays, row: int) -> bytes:
    return blake2b(b"".join(array[row].tobytes() for key, array in obs.items() if key != MASK), digest_size=16).digest()
