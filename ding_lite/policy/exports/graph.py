"""What every export holds: the path from raw observations to the env's actions, and examples to check it on."""

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.envs.contract.actions import ActionLayout
from ding_lite.envs.contract.layout import BOUNDS, MASK, Arrays, ObsLayout, flatten
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.known_inputs import range_of
from ding_lite.utils.errors import TrainingError

STATE, NEXT_STATE = "state", "next_state"
_ROUNDING = 1e-3  # of an element's size
_LEAST_SIZE = 1e-2


class DeployedGraph(nn.Module):
    """Raw observation fields and any state → the env's action fields and any next state."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        policy = self.policy
        players = policy.players
        obs = dict(zip(policy.spec.obs.fields, tensors))
        if policy.spec.obs.has_outside_bounds:  # the network reads them as they are stored: within the space's own
            low, high = (torch.tensor(x.ravel().astype(np.float32)) for x in policy.spec.action.continuous_field.bounds)
            obs[BOUNDS] = obs[BOUNDS].maximum(low).minimum(high)
        state = tensors[-1].reshape(-1, policy.state_size) if policy.state_size else None
        prepared = policy.inputs(players.split(obs, torch.tensor))
        action = players.joined(policy.deployed(prepared, state))
        outputs = list(players.decode(action, torch.tensor, obs).values())
        if policy.state_size:
            outputs.append(action["next_state"])
        return tuple(outputs)


def input_names(policy: Policy) -> list[str]:
    """The name of each of the graph's inputs. A mask or bounds from outside the observation have their own."""
    layout = policy.spec.obs
    inside = flatten(layout.tree, layout.tree)
    names = [name if key in inside else key for key, name in zip(layout.fields, _names("obs", layout))]
    return names + [STATE] * bool(policy.state_size)


def output_names(policy: Policy) -> list[str]:
    return _names("action", policy.spec.action) + [NEXT_STATE] * bool(policy.state_size)


def _names(root: str, layout: ObsLayout | ActionLayout) -> list[str]:
    """`root` for a bare array, and "root/key" for a field of a dict or tuple."""
    return [root if key == root == layout.tree else f"{root}/{key}" for key in layout.fields]


def examples(policy: Policy, rows: int) -> Arrays:
    """Random inputs by name, within the ranges of training. An export holds none of the user's own data."""
    rng, layout = np.random.default_rng(0), policy.spec.obs
    fields: Arrays = {}
    values: np.ndarray
    for key, field in layout.fields.items():
        shape = (rows, *field.shape)
        if field.sizes:
            starts, sizes = np.reshape(field.starts, field.shape), np.reshape(field.sizes, field.shape)
            values = starts + rng.integers(sizes, size=shape)
        elif field.dtype == "bool" or key.partition("/")[0] == MASK:
            values = rng.random(shape) < 0.7
        elif known := range_of(policy, key):
            values = known.low + (known.high - known.low) * rng.beta(2, 2, shape)
        else:
            values = rng.standard_normal(shape) if field.dtype == "float32" else rng.integers(256, size=shape)
        fields[key] = values.astype(field.dtype)
    if layout.has_outside_bounds:
        fields[BOUNDS].sort(1)
    for sequence in layout.sequences:
        fields[sequence.present] = np.arange(sequence.limit) <= rng.integers(sequence.limit, size=(rows, 1))
    if policy.state_size:
        fields[NEXT_STATE] = rng.uniform(-1, 1, (rows, policy.state_size * policy.players.count)).astype(np.float32)
    return dict(zip(input_names(policy), fields.values()))


def tolerances(expected: np.ndarray) -> np.ndarray:
    """How far rounding may move each element of a row. Each has its own, since their units may differ."""
    if expected.dtype.kind != "f":
        return np.zeros(expected.shape[1:], np.float32)
    return np.asarray(_ROUNDING * np.abs(expected).max(0).clip(min=_LEAST_SIZE), np.float32)


def differing_rows(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """For each row, whether the two differ by more than rounding."""
    is_close = np.abs(actual - expected) <= tolerances(expected)
    return np.asarray(~is_close.reshape(len(expected), -1).all(1))


def check_output(what: str, expected: np.ndarray, actual: np.ndarray) -> None:
    """Raise if an export's output `actual` is not the policy's. `what` names it."""
    wrong, count = np.count_nonzero(differing_rows(expected, actual)), len(expected)
    allowed = 0 if expected.dtype.kind == "f" else count // 100  # rounding may break a near tie differently
    if wrong > allowed:
        raise TrainingError(f"{what} differs from the policy's on {wrong} of {count} rows.")
