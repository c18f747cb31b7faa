"""Exports a policy as one C99 file and its header, printed from the engine's record of one decision."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ding_lite.data.rollout import take
from ding_lite.engine.c.loops import nested
from ding_lite.engine.c.printer import c_function, constant_array
from ding_lite.engine.graph import Unsupported
from ding_lite.engine.interpreter import interpret
from ding_lite.engine.program import Program
from ding_lite.engine.recorder import Recorder, attention_in_steps
from ding_lite.envs.contract.layout import BOUNDS, MASK, Arrays
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.exports.c_header import header
from ding_lite.policy.exports.c_text import comment, identifier
from ding_lite.policy.exports.card import Card, Port
from ding_lite.policy.exports.graph import (
    NEXT_STATE,
    STATE,
    DeployedGraph,
    check_output,
    differing_rows,
    examples,
    tolerances,
)
from ding_lite.utils.errors import ConfigError, TrainingError

CHECKED_ROWS = 100
_TESTS, _MOST_TEST_NUMBERS = 4, 4000
_LARGEST_EXACT = 2**24  # of the integers that a float holds
_CONTINUOUS = "continuous_action"
_SYSTEM_HEADERS = ("math", "stdint")


class CFiles(NamedTuple):
    source: str
    header: str
    signature: str


class _FlatGraph:
    """`DeployedGraph` with the C function's arguments, each of which holds its ports end to end in a row."""

    def __init__(self, policy: Policy, card: Card) -> None:
        self._graph, self._card = DeployedGraph(policy).eval(), card
        self.inputs: dict[str, list[Port]] = {"obs": []}
        for port in card.inputs:
            own = {MASK: MASK, f"obs/{MASK}": MASK, BOUNDS: BOUNDS, STATE: STATE}.get(port.name, "obs")
            self.inputs.setdefault(own, []).append(port)
        self.outputs: dict[str, list[Port]] = {"action": []}
        has_choices = any(port.dtype == "int64" for port in card.outputs)
        for port in card.outputs:
            own = (
                STATE if port.name == NEXT_STATE else _CONTINUOUS if has_choices and port.dtype != "int64" else "action"
            )
            self.outputs.setdefault(own, []).append(port)

    @property
    def arguments(self) -> dict[str, list[Port]]:
        """In the order of the C function's."""
        ports = self.outputs | self.inputs
        return {name: ports[name] for name in ("obs", "action", _CONTINUOUS, MASK, BOUNDS, STATE) if name in ports}

    def flattened(self, feeds: Arrays) -> Arrays:
        return {
            name: np.concatenate([feeds[x.name].reshape(len(feeds[x.name]), -1) for x in ports], 1).astype(
                np.uint8 if name == MASK else np.float32
            )
            for name, ports in self.inputs.items()
        }

    @torch.no_grad()
    def __call__(self, arguments: Mapping[str, Tensor]) -> dict[str, Tensor]:
        fields = {}
        for name, ports in self.inputs.items():
            parts = arguments[name].split([math.prod(port.shape) for port in ports], 1)
            for port, part in zip(ports, parts):
                fields[port.name] = part.reshape(-1, *port.shape).to(getattr(torch, port.dtype))
        results = self._graph(*(fields[port.name] for port in self._card.inputs))
        flat = {port.name: result.reshape(len(result), -1) for port, result in zip(self._card.outputs, results)}
        joined = {name: torch.cat([flat[port.name] for port in ports], 1) for name, ports in self.outputs.items()}
        return {name: result.float() if result.is_floating_point() else result for name, result in joined.items()}


def to_c(policy: Policy, card: Card, stem: str) -> CFiles:
    """`policy` is on the CPU. `stem` is the files' name without a suffix, which also begins the functions' names."""
    if re.search(r"""["'\\]|\?\?""", stem) or not stem.isprintable() or stem.lower() in _SYSTEM_HEADERS:
        raise ConfigError(f"C cannot include a header named {stem + '.h'!r}. Give another name.")
    name, graph = identifier(stem, "policy"), _FlatGraph(policy, card)
    feeds = graph.flattened(examples(policy, CHECKED_ROWS))
    arguments = {argument: array[:1].copy() for argument, array in feeds.items()}
    try:
        _refuse_large_integers(card)
        program = _recorded(graph, arguments)
        function = c_function(program, arguments)
    except Unsupported as obstacle:
        raise TrainingError(f"This policy cannot be written as C, because {obstacle}. Export it to ONNX.") from None
    expected = _results(graph, feeds)
    _check(program, arguments, feeds, expected)

    types = {argument: _c_type(argument, expected) for argument in graph.arguments}
    parameters = [f"{kind} *{each}" if each in expected else f"const {kind} *{each}" for each, kind in types.items()]
    signature = f"void {name}_act({', '.join(parameters)})"
    lines = [
        *comment(
            [card.description, "", f"{stem}.h says how to call it. Do not edit this file: export the policy again."]
        ),
        f'#include "{stem}.h"\n\n#include <math.h>\n',
        *function.definitions,
        f"\n{signature} {{",
        *(f"    {line}" for line in function.body),
        "}\n",
        *_self_test(name, types, feeds, expected, _test_rows(graph, feeds, expected)),
    ]
    sizes = (
        f"It has {function.constant_bytes:,} bytes of constants, and its arrays take {function.stack_bytes:,} bytes of "
        "stack. It needs only the maths library."
    )
    return CFiles("\n".join(lines) + "\n", header(name, card, graph.arguments, signature, sizes), signature)


def _c_type(argument: str, outputs: Arrays) -> str:
    if argument == MASK:
        return "uint8_t"
    return "int32_t" if argument in outputs and outputs[argument].dtype.kind != "f" else "float"


def _refuse_large_integers(card: Card) -> None:
    for port in card.inputs:
        if port.dtype.startswith("int") and any(abs(end or 0) > _LARGEST_EXACT for end in (*port.low, *port.high)):
            raise Unsupported(f"{port.name} has integers above {_LARGEST_EXACT:,}, which a float would round")


class _OneDecision(Recorder):
    defers_checks = True  # the checks for NaN, which are no part of the decision


def _recorded(graph: _FlatGraph, arguments: Arrays) -> Program:
    tensors = {name: torch.from_numpy(array) for name, array in arguments.items()}
    with attention_in_steps(), _OneDecision() as recorder:
        results = graph(tensors)
    if recorder.obstacle:
        raise Unsupported(recorder.obstacle.removesuffix(", which is left to torch"))
    program = recorder.program(results)
    if recorder.branches or program.draws or program.writes:
        raise Unsupported("its network branches on a value, draws noise or changes itself")
    return Program(program.outputs)


def _results(graph: _FlatGraph, feeds: Arrays) -> Arrays:
    return {name: x.numpy() for name, x in graph({name: torch.from_numpy(x) for name, x in feeds.items()}).items()}


def _check(program: Program, arguments: Arrays, feeds: Arrays, expected: Arrays) -> None:
    """The record is of one call, so see that it gives the policy's results on others."""
    found = []
    for row in range(CHECKED_ROWS):
        for name, array in arguments.items():
            array[:] = feeds[name][row]
        found.append(interpret(program) or {name: np.full_like(x[:1], -1) for name, x in expected.items()})
    for name, results in expected.items():
        check_output(f"The C's {name}", results, np.concatenate([each[name] for each in found]))


def _test_rows(graph: _FlatGraph, feeds: Arrays, expected: Arrays) -> np.ndarray:
    """A few of the examples that are far from any tie, so that no compiler's rounding changes their choices."""
    is_near_a_tie = np.zeros(CHECKED_ROWS, bool)
    rng = np.random.default_rng(0)
    for _ in range(4):
        noise = 1e-3 * feeds["obs"].std(0) * rng.random(feeds["obs"].shape, np.float32)
        nudged = _results(graph, feeds | {"obs": feeds["obs"] + noise * (feeds["obs"] % 1 != 0)})
        if expected["action"].dtype.kind != "f":
            is_near_a_tie |= differing_rows(expected["action"], nudged["action"])
    count = int(np.clip(_MOST_TEST_NUMBERS // sum(array[0].size for array in feeds.values()), 1, _TESTS))
    is_a_repeat = np.ones(CHECKED_ROWS, bool)
    is_a_repeat[np.unique(expected["action"], axis=0, return_index=True)[1]] = False
    return np.lexsort([is_a_repeat, is_near_a_tie])[:count]


def _self_test(name: str, types: Mapping[str, str], feeds: Arrays, expected: Arrays, rows: np.ndarray) -> list[str]:
    inputs, outputs = take(feeds, rows), take(expected, rows)
    lines = [line for each, array in inputs.items() for line in constant_array(f"test_{each}", array)]
    lines += [line for each, array in outputs.items() for line in constant_array(f"expected_{each}", array)]
    body = [f"{types[each]} {each}[{array.shape[1]}];" for each, array in outputs.items()]
    if STATE in inputs:
        size = inputs[STATE].shape[1]
        body += nested([("i", size)], [f"state[i] = test_state[{size} * test + i];"])
    given = [each if each in outputs else f"test_{each} + {inputs[each].shape[1]} * test" for each in types]
    body.append(f"{name}_act({', '.join(given)});")
    for each, array in outputs.items():
        actual, wanted = f"{each}[i]", f"expected_{each}[{array.shape[1]} * test + i]"
        is_wrong = f"{actual} != {wanted}"
        if array.dtype.kind == "f":
            lines += constant_array(f"tolerance_{each}", tolerances(expected[each]))
            is_wrong = f"!(fabsf({actual} - {wanted}) <= tolerance_{each}[i])"
        body += nested([("i", array.shape[1])], [f"wrong += {is_wrong};"])
    function = ["int wrong = 0;", *nested([("test", len(inputs["obs"]))], body), "return wrong;"]
    return [*lines, f"\nint {name}_self_test(void) {{", *(f"    {line}" for line in function), "}"]
