"""Prints boards as text, for PettingZoo's games that draw only pictures. A free place shows the move that takes it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ding_lite.envs.contract.adapter import EnvSpec

MARKS = "XO"  # of the first seat and the second


def _marks(view: Any, seat: int) -> np.ndarray:
    """The board as an array of "X", "O" and "", from the observation `view` of the player in `seat`.

    A view has the viewer's pieces in its first plane, and the opponent's in its second.
    """
    planes = np.asarray(view["observation"])
    return np.where(planes[..., 0], MARKS[seat], np.where(planes[..., 1], MARKS[1 - seat], ""))


def _tic_tac_toe(view: Any, seat: int) -> str:
    cells = [mark or str(move) for move, mark in enumerate(_marks(view, seat).ravel())]
    return "\n---+---+---\n".join(" " + " | ".join(cells[start : start + 3]) for start in (0, 3, 6))


def _connect_four(view: Any, seat: int) -> str:
    rows = [[mark or "." for mark in row] for row in _marks(view, seat)]
    return "\n".join(" " + " ".join(row) for row in [*rows, list("0123456")])


PRINTERS = {("tictactoe_v3", (3, 3, 2)): _tic_tac_toe, ("connect_four_v3", (6, 7, 2)): _connect_four}
"""The function that prints each game's board, by the name in the game's metadata and the board's shape.

The shape is in the key since a game adapted from one of these may keep its name.
"""


def printer_for(metadata: Mapping[str, Any], spec: EnvSpec) -> Callable[[Any, int], str] | None:
    board = spec.obs.fields.get("observation")
    return PRINTERS.get((metadata.get("name", ""), board.shape)) if board else None  # type: ignore[arg-type]
