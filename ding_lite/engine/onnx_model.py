"""Builds a serialised ONNX model from a graph of `Value`s."""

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
    """Load onnx's protobuf classes without its package, whose import of ml_dtypes would delay each process by 0.7 s."""
    package: Any = find_spec("onnx")
    spec: Any = PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Model:
    """The model that computes `outputs`. What they do not need is left out, and equal values are computed once.

    ONNX Runtime's own optimiser is not used: it is slow to start, and has broken a valid graph with attention.
    """

    def __init__(self, outputs: Sequence[Value]) -> None:
        model = _messages().ModelProto(ir_version=9, opset_import=[dict(version=20)], graph=dict(name="recording"))
        self._graph = model.graph
        self._names: dict[Value, str] = {}
        self._by_content: dict[Any, str] = {}  # so that equal values share a name
        self.inputs: dict[str, np.ndarray] = {}  # the memory that each input is bound to
        self.outputs: dict[str, Value] = {}
        self._sources: dict[str, list[str]] = {}  # the names that each node reads, in the graph's order
        for output in outputs:
            output = output.inputs[0] if output.op == "Reshape" else output
            while output.array is not None or self._name(output) in self.outputs:
                output = output.apply("Identity", output.shape)
            self.outputs[self._name(output)] = output
            self._graph.output.add(**_described(self._name(output), output))
        self.serialised: bytes = model.SerializeToString()

    def may_overwrite(self, output: str, memory: np.ndarray) -> bool:
        """Whether `output` may be written straight into `memory`, which inputs are bound to.

        Every node that reads the memory must run before the output's node, or be that node and read it elementwise.
        """
        earlier = {output}
        for name, sources in reversed(self._sources.items()):
            if name in earlier:
                earlier.update(sources)
        inputs = {name for name, array in self.inputs.items() if np.may_share_memory(array, memory)}
        if self.outputs[output].op not in ("Add", "Sub", "Mul", "And") or any(
            self.inputs[name].size != memory.size for name in inputs.intersection(self._sources[output])
        ):
            earlier.remove(output)
        return all(name in earlier for name, sources in self._sources.items() if not inputs.isdisjoint(sources))

    def _name(self, last: Value) -> str:
        waiting = [last]
        while waiting:  # depth first, without recursion: an unrolled sequence is thousands of nodes deep
            if missing := [each for each in waiting[-1].inputs if each not in self._names]:
                waiting += missing
            elif (value := waiting.pop()) not in self._names:
                self._names[value] = self._add(value, [self._names[each] for each in value.inputs])
        return self._names[last]

    def _add(self, value: Value, sources: list[str]) -> str:
        array = value.array
        data = None if array is None else array.tobytes() if value.op == "constant" else array.ctypes.data
        content = value.op, value.shape, value.dtype, data, repr(value.attributes), *sources
        if content in self._by_content:
            return self._by_content[content]
        name = self._by_content[content] = f"v{len(self._by_content)}"
        if value.op == "input":
            self.inputs[name] = array
            self._graph.input.add(**_described(name, value))
        elif value.op == "constant":
            kind = ELEMENT_TYPES[value.dtype.name]
            self._graph.initializer.add(name=name, data_type=kind, dims=value.shape, raw_data=data)
        else:
            self._sources[name] = sources
            attributes = [_attribute(*pair) for pair in value.attributes.items()]
            self._graph.node.add(op_type=value.op, input=sources, output=[name], attribute=attributes)
        return name


def _described(name: str, value: Value) -> dict[str, Any]:
    shape = dict(dim=[dict(dim_value=size) for size in value.shape])
    return dict(name=name, type=dict(tensor_type=dict(elem_type=ELEMENT_TYPES[value.dtype.name], shape=shape)))


def _attribute(name: str, setting: Any) -> dict[str, Any]:
    field, kind = _ATTRIBUTE_FIELDS[type(setting)]
    return {"name": name, "type": kind, field: setting.encode() if isinstance(setting, str) else setting}
