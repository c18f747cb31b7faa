"""The range of each of a policy's inputs in training, and the names of those inputs."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ding_lite.envs.contract.layout import MASK, Arrays, ObsLayout

if TYPE_CHECKING:
    from ding_lite.policy.env_policy import Policy

MOST_ELEMENTS = 1024
"""A larger field, such as an image, has one range and one name."""
_FAR = 2.0  # widths of the range, beyond its end
_DEVIATIONS = 4.0


class InputRanges:
    """The lowest and highest value of each element of the observations. A sequence's items share one range."""

    def __init__(self, layout: ObsLayout) -> None:
        self._fields = {key: field for key, field in layout.fields.items() if key != MASK and field.dtype != "bool"}
        self._present = {key: sequence.present for sequence in layout.sequences for key in sequence.items}
        self.is_whole = True  # false if the weights had learnt from data that it has not seen
        self.by_field: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def observe(self, obs: Arrays) -> None:
        for key in self._fields if self.is_whole else ():
            rows = self.real_rows(obs, key)
            if len(rows):
                axis = 0 if rows[0].size <= MOST_ELEMENTS else None
                low, high = rows.min(axis), rows.max(axis)
                known = self.by_field.get(key)
                self.by_field[key] = (np.minimum(low, known[0]), np.maximum(high, known[1])) if known else (low, high)

    def real_rows(self, obs: Arrays, key: str) -> np.ndarray:
        return obs[key][obs[self._present[key]]] if key in self._present else obs[key]

    def state(self) -> dict[str, Any] | None:
        return {key: [end.tolist() for end in ends] for key, ends in self.by_field.items()} if self.is_whole else None

    def restore(self, state: dict[str, Any] | None) -> None:
        self.is_whole = state is not None
        self.by_field = {
            key: (np.array(low), np.array(high)) for key, (low, high) in (state or {}).items() if key in self._fields
        }


class Range(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    is_exact: bool  # otherwise it is four standard deviations about the mean


def range_of(policy: "Policy", key: str) -> Range | None:
    """A field's range in training. Where none was kept, it is judged from the normaliser, if there is one."""
    if known := policy.input_ranges.by_field.get(key):
        return Range(np.asarray(known[0], float), np.asarray(known[1], float), True)
    normaliser = policy.inputs.normalisers.get(key)
    if normaliser is None or not normaliser.moments.count:
        return None
    mean, reach = normaliser.moments.mean, _DEVIATIONS * np.sqrt(normaliser.moments.variance)
    return Range(np.asarray(mean - reach), np.asarray(mean + reach), False)


def given_names(policy: "Policy", key: str) -> tuple[str, ...]:
    """The user's names for a field's elements, or for those along its last axis. Empty if there are none."""
    shape = policy.spec.obs.fields[key].shape
    sources = policy.inputs.names.get(key, ()), policy.obs_columns.get(key, ()), policy.spec.obs.fields[key].names
    return next((tuple(map(str, names)) for names in sources if len(names) in (math.prod(shape), *shape[-1:])), ())


def element_names(policy: "Policy", key: str) -> list[str]:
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


def far_inputs(policy: "Policy", obs: Arrays) -> dict[str, str]:
    """By name, a sentence for each input of `obs` that is far outside its range in training."""
    sentences: dict[str, str] = {}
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


def _names_of_a_row(policy: "Policy", key: str, size: int) -> list[str]:
    """A name for each of `size` elements: those of a field, or of one item of a sequence."""
    field, given = policy.spec.obs.fields[key], given_names(policy, key)
    if size > MOST_ELEMENTS:
        return [field.label] * size
    if size == math.prod(field.shape):
        return element_names(policy, key)
    return list(given) if len(given) == size else [f"element {index} of {field.label}" for index in range(size)]
