"""An export's card: what the policy is, and what its inputs and outputs mean. docs/deploying.md has its format."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ding_lite.envs.contract.layout import BOUNDS, MASK
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.exports.graph import NEXT_STATE, STATE, input_names, output_names
from ding_lite.policy.input_ranges import MOST_ELEMENTS
from ding_lite.policy.known_inputs import element_names, range_of
from ding_lite.utils.version import __version__

ValueLabels = Callable[[str, int], Sequence[str]]
"""From a field's key and an element's place, what each of that element's values stands for, if anything."""


@dataclass
class Port:
    """An input or an output. `names`, `low` and `high` have an entry for each element, or one for a large field."""

    name: str
    shape: list[int]
    dtype: str
    names: list[str]
    low: list[float | None]
    high: list[float | None]
    labels: list[list[str]] = field(default_factory=list)  # for each element, what its values from `low` on stand for
    note: str = ""
    is_range_of_training: bool = False  # otherwise `low` and `high` are all that the space allows


@dataclass
class Card:
    description: str
    checkpoint: str | None
    train_iter: int
    weights: str  # a digest, by which two exports of one policy are known
    score: float | None
    margin: float | None
    wrappers: list[str]
    inputs: list[Port]
    outputs: list[Port]
    memory: str | None
    version: str = __version__


def weights_digest(policy: Policy) -> str:
    digest = hashlib.sha256()
    for tensor in policy.parameters():
        digest.update(tensor.detach().numpy().tobytes())
    return digest.hexdigest()[:16]


def input_ports(policy: Policy, value_labels: ValueLabels, notes: Sequence[str] = ()) -> list[Port]:
    """`notes` are for the first port."""
    ports, layout = list[Port](), policy.spec.obs
    flags = {sequence.present for sequence in layout.sequences}
    for name, (key, each) in zip(input_names(policy), layout.fields.items()):
        size = math.prod(each.shape)
        count = size if size <= MOST_ELEMENTS and key not in policy.inputs.images else 1
        names = element_names(policy, key) if count == size else [each.label]
        ends: Any = (0, 1) if each.dtype == "bool" else (math.nan, math.nan)
        note = ""
        if each.sizes:
            ends = np.reshape(each.starts, each.shape), np.reshape(np.add(each.starts, each.sizes) - 1, each.shape)
        elif known := range_of(policy, key):
            ends, note = known[:2], "" if known.is_exact else "The ranges are four standard deviations about the mean."
        if key.partition("/")[0] == MASK:
            ends, note = (0, 1), "1 for each legal choice."
        elif key in flags:
            note = "1 for each real item of the sequence, and 0 for each that only pads it."
        elif name == BOUNDS:
            note = "The lows of the next continuous action, and then its highs."
        elif key in layout.bounds_keys:
            note = "The next continuous action keeps within these bounds."
        is_seen = not each.sizes and each.dtype != "bool" and key.partition("/")[0] != MASK
        low, high = (np.broadcast_to(end, each.shape).ravel() for end in ends)
        low, high = (low, high) if count == size else (low.min(keepdims=True), high.max(keepdims=True))
        labels = [list(value_labels(key, place)) for place in range(count)]
        note = " ".join([note, *(() if ports else notes)]).strip()
        labels = labels if any(labels) else []
        ports.append(Port(name, list(each.shape), each.dtype, names, _plain(low), _plain(high), labels, note, is_seen))
    return ports + _state_port(policy, STATE)


def output_ports(policy: Policy) -> list[Port]:
    ports = []
    for name, (key, each) in zip(output_names(policy), policy.spec.action.fields.items()):
        team = [policy.players.agents] * (policy.players.agents > 0 and policy.spec.action.is_single_agents_space)
        shape, given = [*team, *each.shape], action_names(policy, key)
        size, is_one_choice = math.prod(shape), each.kind == "discrete" and len(each.sizes) == 1
        names = [f"{each.label}{list(index) or ''}" for index in np.ndindex(*shape)]
        if given and not is_one_choice:
            names = (
                list(given)
                if len(given) == size
                else [f"{given[i % len(given)]}[{i // len(given)}]" for i in range(size)]
            )
        low, high = (_plain(np.broadcast_to(bound, shape).ravel()) for bound in each.bounds)
        labels = [list(given)] * size if given and is_one_choice else []
        note = "Shares that sum to 1." if each.is_simplex else ""
        if each.kind == "continuous" and policy.spec.obs.bounds_keys:
            note = "It also keeps within the bounds that are given."
        ports.append(
            Port(name, shape, "int64" if each.kind == "discrete" else each.dtype, names, low, high, labels, note)
        )
    return ports + _state_port(policy, NEXT_STATE)


def action_names(policy: Policy, key: str) -> tuple[str, ...]:
    """The env's names for an action field's elements, or for its choices if it is one discrete element."""
    return policy.action_names.get(key, ())


def _state_port(policy: Policy, name: str) -> list[Port]:
    size = policy.state_size * policy.players.count
    return [Port(name, [size], "float32", [name], [None], [None], note="The policy's memory.")] if size else []


def _plain(numbers: np.ndarray) -> list[float | None]:
    """With None for one that is unknown or infinite, and reals to the digits that float32 holds."""
    if numbers.dtype.kind != "f":
        return list(map(int, numbers))
    return [float(f"{number:.7g}") if math.isfinite(number) else None for number in numbers.tolist()]
