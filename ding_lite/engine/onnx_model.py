"""A graph's values as an ONNX model."""

from collections.abc import Sequence
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np

from ding_lite.engine.graph import ELEMENT_TYPES, Value

_ATTRIBUTE_FIELDS = {float: ("f", "FLOAT"), int: ("i", "INT"), str: ("s", "STRING"), list: ("ints", "INTS")}


@cache
def _messages() -> Any:
    """onnx's protobuf classes alone. Its package also imports ml_dtypes, which would delay each process by 0.7 s."""
    package: Any = find_spec("onnx")
    spec: Any = PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


def serialised(outputs: Sequence[Value]) -> tuple[bytes, dict[str, np.ndarray]]:
    """The model whose outputs are "out0", "out1", ..., and the memory that each of its inputs reads.

    What the outputs do not need is left out, and equal values are computed once.
    """
    model = _messages().ModelProto(ir_version=9, opset_import=[dict(version=20)], graph=dict(name="recording"))
    graph, names, by_content, inputs = model.graph, dict[Value, str](), dict[Any, str](), dict[str, np.ndarray]()
    waiting = list(outputs)
    while waiting:  # depth first, without recursion: an unrolled sequence is thousands of nodes deep
        if missing := [each for each in waiting[-1].inputs if each not in names]:
            waiting += missing
            continue
        value = waiting.pop()
        sources, array = [names[each] for each in value.inputs], value.array
        data = None if array is None else array.tobytes() if value.op == "constant" else array.ctypes.data
        content = value.op, value.shape, value.dtype, data, repr(value.attributes), *sources
        if content not in by_content:
            name = by_content[content] = f"v{len(by_content)}"
            if value.op == "input":
                inputs[name] = array
                graph.input.add(**_described(name, value))
            elif value.op == "constant":
                kind = ELEMENT_TYPES[value.dtype.name]
                graph.initializer.add(name=name, data_type=kind, dims=value.shape, raw_data=data)
            else:
                attributes = [_attribute(*pair) for pair in value.attributes.items()]
                graph.node.add(op_type=value.op, input=sources, output=[name], attribute=attributes)
        names[value] = by_content[content]
    for place, value in enumerate(outputs):
        graph.node.add(op_type="Identity", input=[names[value]], output=[f"out{place}"])
        graph.output.add(**_described(f"out{place}", value))
    return model.SerializeToString(), inputs


def _described(name: str, value: Value) -> dict[str, Any]:
    shape = dict(dim=[dict(dim_value=size) for size in value.shape])
    return dict(name=name, type=dict(tensor_type=dict(elem_type=ELEMENT_TYPES[value.dtype.name], shape=shape)))


def _attribute(name: str, setting: Any) -> dict[str, Any]:
    field, kind = _ATTRIBUTE_FIELDS[type(setting)]
    return {"name": name, "type": kind, field: setting.encode() if isinstance(setting, str) else setting}
