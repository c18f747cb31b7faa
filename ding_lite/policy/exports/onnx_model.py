"""Exports a policy as one ONNX graph, from the raw observation to the env's action."""

import contextlib
import copy
import io
import json
import logging
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

import torch

from ding_lite.policy.env_policy import Policy
from ding_lite.policy.exports.card import Card
from ding_lite.policy.exports.graph import DeployedGraph, check_output, examples, output_names
from ding_lite.utils.errors import TrainingError
from ding_lite.utils.lazy import import_extra

CHECKED_ROWS = 256


def to_onnx(policy: Policy, card: Card) -> tuple[bytes, str]:
    """Return the serialised model, checked against the policy, and a description of its inputs and outputs."""
    onnxruntime = import_extra("onnxruntime", "onnx", "Export")
    import_extra("onnxscript", "onnx", "Export")
    feeds, outputs = examples(policy, CHECKED_ROWS), output_names(policy)
    graph = DeployedGraph(policy).eval()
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
    program.model.doc_string = card.description
    program.model.metadata_props["ding_lite.spec"] = json.dumps(replace(policy.spec, table=None).to_plain())
    program.model.metadata_props["ding_lite.card"] = json.dumps(asdict(card))
    model = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    for count in (1, CHECKED_ROWS):
        with torch.no_grad():
            from_torch = graph(*(tensor[:count] for tensor in tensors))
        from_onnx = session.run(outputs, {name: array[:count] for name, array in feeds.items()})
        for name, expected, actual in zip(outputs, from_torch, from_onnx):
            check_output(f"The ONNX model's {name}", expected.numpy(), actual)
    return model, f"inputs: {_described(session.get_inputs())}\noutputs: {_described(session.get_outputs())}"


def _described(nodes: Iterable[Any]) -> str:
    """Each of onnxruntime's inputs or outputs as its name, element type and shape."""
    parts = []
    for node in nodes:
        element_type = node.type.removeprefix("tensor(").removesuffix(")")
        parts.append(f"{node.name} {element_type} {node.shape}")
    return ", ".join(parts)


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
