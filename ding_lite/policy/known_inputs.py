"""What a policy can tell its user of its inputs: their names, their ranges, and which are far outside those."""

import math
from typing import NamedTuple

import numpy as np

from ding_lite.envs.contract.layout import Arrays
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.input_ranges import MOST_ELEMENTS

_FAR = 2.0  # widths of the range, beyond its end
_DEVIATIONS = 4.0


class Range(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    is_exact: bool  # otherwise it is four standard deviations about the mean


def range_of(policy: Policy, key: str) -> Range | None:
    """A field's range in training. Where none was kept, it is judged from the normaliser, if there is one."""
    if known := policy.input_ranges.by_field.get(key):
        return Range(np.asarray(known[0], float), np.asarray(known[1], float), True)
    normaliser = policy.inputs.normalisers.get(key)
    if normaliser is None or not normaliser.moments.count:
        return None
    mean, reach = normaliser.moments.mean, _DEVIATIONS * np.sqrt(normaliser.moments.variance)
    return Range(np.asarray(mean - reach), np.asarray(mean + reach), False)


def given_names(policy: Policy, key: str) -> tuple[str, ...]:
    """The user's names for a field's elements, or for those along its last axis. Empty if there are none."""
    shape = policy.spec.obs.fields[key].shape
    sources = policy.inputs.names.get(key, ()), policy.obs_columns.get(key, ()), policy.spec.obs.fields[key].names
    return next((tuple(map(str, names)) for names in sources if len(names) in (math.prod(shape), *shape[-1:])), ())


def element_names(policy: Policy, key: str) -> list[str]:
    """A name for each element of a field, in row-major order: the user's, or else one such as "obs[3]"."""
    field, given = policy.spec.obs.fields[key], given_names(policy, key)
    if len(given) == math.prod(field.shape):
        return list(given)
    for sequence in policy.spec.obs.sequences:
        if key == sequence.present:
            return [f"{sequence.label} present[{index}]" for index in range(sequence.limit)]
    places = [list(index) for index in np.ndindex(*field.shape)]
    if given:
        return [f"{given[place[-1]]}{place[:-1]}" for place in places]
    return [f"{field.label}{place or ''}" for place in places]


def far_inputs(policy: Policy, obs: Arrays) -> dict[str, str]:
    """By name, a sentence for each input of `obs` that is far outside its range in training."""
    sentences: dict[str, str] = {}
    obs = policy.players.without_absent_values(obs)
    for key, field in policy.spec.obs.fields.items():
        known = None if field.sizes or key not in obs else range_of(policy, key)
        if known is None or not len(rows := policy.input_ranges.real_rows(obs, key)):
            continue
        width = known.high - known.low
        reach = _FAR * np.where(width > 0, width, np.maximum(np.abs(known.high), 1))
        is_far = (rows > known.high + reach) | (rows < known.low - reach)
        if not is_far.any():
            continue
        low, high = (np.broadcast_to(end, rows.shape[1:]).ravel() for end in known[:2])
        rows, is_far = rows.reshape(len(rows), -1), is_far.reshape(len(rows), -1)
        names = _names_of_a_row(policy, key, rows.shape[1])
        for element in np.flatnonzero(is_far.any(0)).tolist()[:MOST_ELEMENTS]:
            name, value = names[element], rows[is_far[:, element].argmax(), element]
            seen = f"{'only' if known.is_exact else 'about'} {low[element]:.4g} to {high[element]:.4g}"
            sentences.setdefault(name, f"{name} is {value:.4g}, but training saw {seen}")
    return sentences


def _names_of_a_row(policy: Policy, key: str, size: int) -> list[str]:
    """A name for each of `size` elements: those of a field, or of one item of a sequence."""
    field, given = policy.spec.obs.fields[key], given_names(policy, key)
    if size > MOST_ELEMENTS:
        return [field.label] * size
    if size == math.prod(field.shape):
        return element_names(policy, key)
    return list(given) if len(given) == size else [f"element {index} of {field.label}" for index in range(size)]
