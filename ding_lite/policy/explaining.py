"""Which inputs drive a policy's decisions: how much its action changes when one input is taken from another row."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from ding_lite.data.rollout import concatenate, take
from ding_lite.envs.contract.layout import MASK, Arrays, rows_in
from ding_lite.policy.actor import Actor
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.input_ranges import MOST_ELEMENTS
from ding_lite.policy.inspection import estimates_for
from ding_lite.policy.known_inputs import given_names

Elements = Mapping[str, list[int] | slice]
"""One input: by field, its places in a flat row."""
FEWEST_ROWS = 10
_PAIRS, _MOST_BYTES = 2000, 1 << 24  # of rows to compare, and of their prepared observations
_MOST_UNNAMED = 256  # elements of a field that are told apart


def inputs_of(policy: Policy) -> dict[str, Elements]:
    """The inputs by name. A field's elements with one name are one input, as is an image or a sequence."""
    layout = policy.spec.obs
    inputs: dict[str, dict[str, list[int] | slice]] = {}
    for sequence in layout.sequences:
        inputs[sequence.label] = dict.fromkeys([*sequence.items, sequence.present], slice(None))
    taken = {key for elements in inputs.values() for key in elements} | {*layout.bounds_keys}
    fields_with = Counter(name for key in layout.fields for name in {*policy.inputs.names.get(key, ())})
    for key, field in layout.fields.items():
        if key in taken or key.partition("/")[0] == MASK:
            continue
        size, names = math.prod(field.shape), given_names(policy, key)
        names = tuple(f"{key}: {name}" if fields_with[name] > 1 else name for name in names)
        if not names and (size == 1 or key in policy.inputs.images or field.shape[-1] > _MOST_UNNAMED):
            inputs[field.label] = {key: slice(None)}
            continue
        if not names and len(field.shape) > 1 and (policy.players.agents or size > _MOST_UNNAMED):
            names = tuple(f"{field.label}[..., {index}]" for index in range(field.shape[-1]))
        names = names or tuple(f"{field.label}{list(index)}" for index in np.ndindex(*field.shape))
        places = defaultdict(list)
        for place in range(size):
            places[names[place % len(names)]].append(place)
        for name, listed in list(places.items())[:MOST_ELEMENTS]:
            inputs.setdefault(name, {})[key] = listed
    return dict(inputs)


def with_input(obs: Arrays, elements: Elements, source: Arrays) -> Arrays:
    """`obs`, with these elements from the same rows of `source`."""
    changed = dict(obs)
    for key, places in elements.items():
        flat = obs[key].reshape(len(obs[key]), -1).copy()
        flat[:, places] = source[key].reshape(len(source[key]), -1)[:, places]
        changed[key] = flat.reshape(obs[key].shape)
    return changed


def decisions(policy: Policy, obs: Arrays) -> Arrays:
    """The policy's "choice" and "control" for each row, from a blank memory."""
    actor = Actor(policy)

    def choose(rows: Arrays, state: np.ndarray | None) -> Arrays:
        return policy.infer_eagerly(type(policy).deployed, rows, state)

    action = actor.choose(choose, obs, actor.first_state(rows_in(obs)))
    action.pop("next_state", None)
    if "control" in action and policy.outputs.bounded and not _has_shares(policy):
        action["control"] = action["control"].clip(-1, 1)
    return action


def _has_shares(policy: Policy) -> bool:
    return any(field.is_simplex for field in policy.spec.action.fields.values())


def preferences(policy: Policy, obs: Arrays) -> Arrays:
    """The scores behind the decisions, which move also where those do not."""
    estimates = estimates_for(policy, obs, Actor(policy).first_state(rows_in(obs)))
    found: Arrays = {name: estimates[name] for name in ("probs", "mean") if name in estimates}
    if not found and "q" in estimates and estimates["q"].ndim == 3:
        q = estimates["q"]
        found["q"] = np.where(np.isfinite(q), q - q.max(2, keepdims=True), 0)
    return {name: array.reshape(rows_in(obs), -1) for name, array in found.items()}


def influences(
    policy: Policy, obs: Arrays, inputs: Mapping[str, Elements], outputs: Callable[[Policy, Arrays], Arrays] = decisions
) -> dict[str, float]:
    """Each input's share of the influence, largest first. Empty if no input changes the `outputs`.

    An input's influence is the square of the mean change that it causes, relative to the change from all the inputs
    together. So for a linear policy of independent inputs it is that input's share of the action's variance. An input
    that the policy ignores has none, however it is correlated with the others.
    """
    rng, rows = np.random.default_rng(0), rows_in(obs)
    count = int(np.clip(_MOST_BYTES // (policy.inputs.row_bytes * policy.players.count), 2 * FEWEST_ROWS, _PAIRS))
    count = min(count, max(200, 100_000 // max(1, len(inputs))))
    own, other = (take(obs, np.resize(rng.permutation(rows), count)[rng.permutation(count)]) for _ in range(2))
    before = outputs(policy, own)
    everything = {key: slice(None) for elements in inputs.values() for key in elements}
    changed = (with_input(own, elements, other) for elements in [everything, *inputs.values()])
    whole, *each = (_mean_changes(before, outputs(policy, one)) for one in changed)
    moving = whole > 1e-6
    sizes = np.array([np.square(changes[moving] / whole[moving]).sum() for changes in each])
    if not sizes.sum() > 0:
        return {}
    names = list(inputs)
    return {names[index]: float(sizes[index] / sizes.sum()) for index in np.argsort(-sizes, kind="stable")}


def _mean_changes(before: Arrays, after: Arrays) -> np.ndarray:
    """For each discrete element the share of rows in which it changes, and for each other part its mean change."""
    changes = [np.zeros(0)]
    for name, old in before.items():
        is_discrete = name == "choice"
        changes.append((old != after[name]).mean(0) if is_discrete else np.abs(old - after[name]).mean()[None])
    return np.concatenate(changes)


def along(policy: Policy, obs: Arrays, elements: Elements, rows: np.ndarray) -> Arrays:
    """The decisions for each of `obs`, with this input set to that of each of `rows` in turn: (rows, obs, ...)."""
    sample = take(obs, np.random.default_rng(0).permutation(rows_in(obs))[:200])
    changed = [with_input(sample, elements, take(obs, np.full(rows_in(sample), row))) for row in rows]
    joined = concatenate(changed)
    action = policy.players.decode(decisions(policy, joined), obs=joined)
    return {key: array.reshape(len(rows), rows_in(sample), -1) for key, array in action.items()}
