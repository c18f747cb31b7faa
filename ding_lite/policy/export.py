"""The whole path from raw observation to the env's action, as one ONNX graph."""

import contextlib
import copy
import io
import json
import logging
import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.engine.devices import cpu_copy
from ding_lite.envs.contract.actions import ActionLayout
from ding_lite.envs.contract.layout import MASK, Arrays, ObsLayout
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.errors import TrainingError
from ding_lite.utils.lazy import import_extra

CHECKED_ROWS = 256


class _Graph(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        policy = self.policy
        obs, players = dict(zip(policy.spec.obs.fields, tensors)), policy.players
        state = tensors[-1].reshape(-1, policy.state_size) if policy.state_size else None
        action = players.joined(policy.greedy(policy.inputs(players.split(obs, torch.tensor)), state))
        fields = players.decode(action, torch.tensor)
        return (*fields.values(), *([action["next_state"]] if policy.state_size else []))


def to_onnx(policy: Policy, doc_string: str) -> tuple[bytes, str]:
    """The model, checked with onnxruntime against the policy itself, and a description of its inputs and outputs."""
    import onnxruntime

    import_extra("onnxscript", "onnx", "Export")
    policy = cpu_copy(policy, policy.device)
    feeds = _examples(policy, CHECKED_ROWS)
    actions = _names("action", policy.spec.action)
    outputs = actions + ["next_state"] * bool(policy.state_size)
    graph, tensors = _Graph(policy).eval(), tuple(torch.from_numpy(array) for array in feeds.values())
    rows = torch.export.Dim("rows")
    try:
        with _hushed():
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
            expected = graph(*(tensor[:count] for tensor in tensors))
        got = session.run(outputs, {name: array[:count] for name, array in feeds.items()})
        for name, ours, theirs in zip(outputs, expected, got):
            close = np.isclose(theirs, ours.numpy(), rtol=1e-4, atol=1e-4 * float(ours.abs().max()))
            wrong = np.count_nonzero(~close.reshape(count, -1).all(1))
            if wrong > (0 if ours.is_floating_point() else count // 100):  # rounding may break a near tie differently
                raise TrainingError(f"The ONNX model's {name} differs from the policy's on {wrong} of {count} rows.")
    sides = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    described = (
        f"{side}: " + ", ".join(f"{x.name} {x.type[7:-1]} {x.shape}" for x in nodes) for side, nodes in sides.items()
    )
    return model, "\n".join(described)


def _names(root: str, layout: ObsLayout | ActionLayout) -> list[str]:
    """A bare array has the root's name. A field has its key under that, also if the key is the root's name."""
    return [root if key == root == layout.tree else f"{root}/{key}" for key in layout.fields]


def _examples(policy: Policy, rows: int) -> Arrays:
    """Random observations, spread as training's were where a normaliser remembers that."""
    rng, feeds = np.random.default_rng(0), {}
    values: np.ndarray
    for name, (key, field) in zip(_names("obs", policy.spec.obs), policy.spec.obs.fields.items()):
        shape, normaliser = (rows, *field.shape), policy.inputs.normalisers.get(key)
        if field.sizes:
            values = np.reshape(field.starts, field.shape) + rng.integers(
                np.reshape(field.sizes, field.shape), size=shape
            )
        elif field.dtype != "float32":
            values = rng.integers(256 if field.dtype == "uint8" else 2, size=shape)
        elif normaliser:
            values = rng.normal(normaliser.moments.mean, np.sqrt(normaliser.moments.variance) + 1e-3, shape)
        else:
            values = rng.standard_normal(shape)
        is_outside = key == MASK and policy.spec.obs.has_outside_mask
        feeds[key if is_outside else name] = values.astype(field.dtype)
    if policy.state_size:
        feeds["state"] = rng.uniform(-1, 1, (rows, policy.state_size * policy.players.count)).astype(np.float32)
    return feeds


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """The exporter talks at length about its own internals."""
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
