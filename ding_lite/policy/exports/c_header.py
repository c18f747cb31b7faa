"""The header of a policy in C: its card as a comment, its sizes and its inputs' places as macros, and its functions."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from ding_lite.policy.exports.c_text import comment, identifier
from ding_lite.policy.exports.card import Card, Port

_MOST_LABELS = 1000
_UNNAMED = re.compile(r"(obs|action)(\[.*\])?")  # as in obs[3], for an element that the user has not named
_MEANINGS = dict(
    obs="The observation, raw, as one row of numbers.",
    action="The action, as the env takes it.",
    continuous_action="The action's continuous part.",
    action_mask="",
    action_bounds="",
    state="The policy's memory, which each call changes.",
)


def header(name: str, card: Card, arguments: Mapping[str, Sequence[Port]], signature: str, sizes: str) -> str:
    """`arguments` has the ports that lie end to end in each of the function's arguments."""
    guard, text = f"{name.upper()}_H_INCLUDED", [card.description, "", sizes]
    if card.memory:
        text += ["", "Set state to zeros before an episode's first step, and pass it on from each call to the next."]
    for argument, ports in arguments.items():
        text += ["", f"{argument}: {_MEANINGS[argument]}".rstrip(), *(line for line in _described(argument, ports))]
    text += ["", f"Written by ding_lite {card.version}. The weights' digest is {card.weights}."]
    lines = [
        *comment(text),
        f"#ifndef {guard}\n#define {guard}\n\n#include <stdint.h>\n",
        *_macros(name.upper(), arguments),
        '\n#ifdef __cplusplus\nextern "C" {\n#endif\n',
        "/* Chooses the action for one observation. It checks nothing, and may be called from several threads. */",
        f"{signature};\n",
        "/* Runs a few inputs whose outputs were recorded from the Python policy. Returns 0 if they all agree. */",
        f"int {name}_self_test(void);",
        "\n#ifdef __cplusplus\n}\n#endif\n\n#endif",
    ]
    return "\n".join(lines) + "\n"


def _placed(ports: Sequence[Port]) -> Iterator[tuple[int, Port]]:
    start = 0
    for port in ports:
        yield start, port
        start += math.prod(port.shape)


def _described(argument: str, ports: Sequence[Port]) -> Iterator[str]:
    for start, port in _placed(ports) if argument != "state" else ():
        size = math.prod(port.shape)
        if len(ports) > 1 or len(port.shape) > 1:
            order = ", row by row" if len(port.shape) > 1 else ""
            yield f"{port.name}, of shape {tuple(port.shape)}{order}:"
        if port.note:
            yield port.note
        for place, (name, low, high) in enumerate(zip(port.names, port.low, port.high)):
            where = f"{start + place}" if len(port.names) == size else f"{start} to {start + size - 1}"
            ends = ["no bound" if end is None else f"{end:g}" for end in (low, high)]
            extent = f"{ends[0]} to {ends[1]}"
            if port.is_range_of_training:
                extent = "its range in training is unknown" if low is None else f"{extent} in training"
            yield f"  [{where}] {name}: {extent}"
            for value, label in enumerate(port.labels[place][:_MOST_LABELS] if port.labels else ()):
                yield f"      {int(low or 0) + value} is {label or '(empty)'}"


def _macros(prefix: str, arguments: Mapping[str, Sequence[Port]]) -> list[str]:
    """Each argument's size, the place of each field and named element, and the number of each named choice."""
    macros = {
        f"{prefix}_{name.upper()}_SIZE": sum(math.prod(x.shape) for x in ports) for name, ports in arguments.items()
    }

    def add(argument: str, name: str, value: int) -> None:
        macro = f"{prefix}_{argument.upper()}_{identifier(name, 'N').upper()}"
        while macro in macros:
            macro += f"_{value}".replace("-", "")
        macros[macro] = value

    for argument in "obs", "action", "continuous_action":
        for start, port in _placed(arguments.get(argument, ())):
            if "/" in port.name:
                add(argument, port.name.partition("/")[2], start)
            for place, name in enumerate(port.names):
                if not _UNNAMED.fullmatch(name):
                    add(argument, name, start + place)
            if argument == "action" and port.labels:
                for value, label in enumerate(port.labels[0]):
                    add("choice", label, int(port.low[0] or 0) + value)
    return [f"#define {macro} {value if value >= 0 else f'({value})'}" for macro, value in macros.items()]
