"""Exports a policy as one ONNX graph, from the raw observation to the env's action."""

import contextlib
import copy
import io
import json
import logging
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.engine.devices import cpu_copy
from ding_lite.envs.contract.actions import ActionLayout
from ding_lite.envs.contract.layout import BOUNDS, Arrays, ObsLayout, flatten
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.errors import TrainingError
from ding_lite.utils.lazy import import_extra

CHECKED_ROWS = 256


class _Graph(nn.Module):
    """The module to export: raw observation fields and any state → the env's action fields and any next state."""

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


def to_onnx(policy: Policy, doc_string: str) -> tuple[bytes, str]:
    """Return the serialised model, checked against the policy, and a description of its inputs and outputs."""
    onnxruntime = import_extra("onnxruntime", "onnx", "Export")
    import_extra("onnxscript", "onnx", "Export")
    policy = cpu_copy(policy, policy.device)
    feeds = _examples(policy, CHECKED_ROWS)
    outputs = _names("action", policy.spec.action)
    if policy.state_size:
        outputs.append("next_state")
    graph = _Graph(policy).eval()
    tensors = tuple(torch.from_numpy(array) for array in feeds.values())
    rows = torch.export.Dim("rows")
    try:
        with _quiet_exporter():
            program = torch.onnx.export(
                copy.deepcopy(graph),  # tracing leaves stand-ins for the weights behind
                tuple(tensor[:3].clone() for tensor in tensors),
                input_names=list(feeds),
                output_names=outputs,
                dynamic_shapes=(tuple({0: rows} for _ in tensors),),
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise TrainingError(f"torch could not export this network to ONNX: {cause}") from error
    assert program is not None
    # The exporter notes the path and the source line behind each node.
    import_extra("onnx_ir.passes.common", "onnx", "Export").ClearMetadataAndDocStringPass()(program.model)
    program.model.doc_string = doc_string
    program.model.metadata_props["ding_lite.spec"] = json.dumps(policy.spec.to_plain())
    model = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    for count in (1, CHECKED_ROWS):
        with torch.no_grad():
            from_torch = graph(*(tensor[:count] for tensor in tensors))
        from_onnx = session.run(outputs, {name: array[:count] for name, array in feeds.items()})
        for name, expected, actual in zip(outputs, from_torch, from_onnx):
            _check_output(name, expected, actual)
    return model, f"inputs: {_described(session.get_inputs())}\noutputs: {_described(session.get_outputs())}"


def _check_output(name: str, expected: Tensor, actual: np.ndarray) -> None:
    """Raise if the ONNX model's output `actual` differs from the policy's by more than rounding."""
    count = len(expected)
    is_close = np.isclose(actual, expected.numpy(), rtol=1e-4, atol=1e-4 * float(expected.abs().max()))
    wrong = np.count_nonzero(~is_close.reshape(count, -1).all(1))
    allowed = 0 if expected.is_floating_point() else count // 100  # rounding may break a near tie differently
    if wrong > allowed:
        raise TrainingError(f"The ONNX model's {name} differs from the policy's on {wrong} of {count} rows.")


def _described(nodes: Iterable[Any]) -> str:
    """Each of onnxruntime's inputs or outputs as its name, element type and shape."""
    parts = []
    for node in nodes:
        element_type = node.type.removeprefix("tensor(").removesuffix(")")
        parts.append(f"{node.name} {element_type} {node.shape}")
    return ", ".join(parts)


def _names(root: str, layout: ObsLayout | ActionLayout) -> list[str]:
    """The ONNX name of each field: `root` for a bare array, and "root/key" for a field of a dict or tuple."""
    return [root if key == root == layout.tree else f"{root}/{key}" for key in layout.fields]


def _examples(policy: Policy, rows: int) -> Arrays:
    """Random inputs for the model, by ONNX name. Normalised fields have the mean and variance seen in training."""
    rng = np.random.default_rng(0)
    feeds = {}
    values: np.ndarray
    for name, (key, field) in zip(_names("obs", policy.spec.obs), policy.spec.obs.fields.items()):
        shape = (rows, *field.shape)
        normaliser = policy.inputs.normalisers.get(key)
        if field.sizes:
            starts, sizes = np.reshape(field.starts, field.shape), np.reshape(field.sizes, field.shape)
            values = starts + rng.integers(sizes, size=shape)
        elif field.dtype != "float32":
            values = rng.integers(256 if field.dtype == "uint8" else 2, size=shape)
        elif normaliser:
            values = rng.normal(normaliser.moments.mean, np.sqrt(normaliser.moments.variance) + 1e-3, shape)
        else:
            values = rng.standard_normal(shape)
        is_outside = key not in flatten(policy.spec.obs.tree, policy.spec.obs.tree)  # a mask or bounds
        feeds[key if is_outside else name] = values.astype(field.dtype)
    if policy.state_size:
        feeds["state"] = rng.uniform(-1, 1, (rows, policy.state_size * policy.players.count)).astype(np.float32)
    return feeds


@contextlib.contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hide the logs, warnings and prints of torch's exporter, which are about its own internals."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
