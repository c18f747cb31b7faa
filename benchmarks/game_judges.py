"""Judges for `games`. They implement each game themselves, and call only a policy's `predict` and `inspect`."""

import json
import random
from functools import cache

import numpy as np

from benchmarks.peers import install, measure
from ding_lite.policy import TrainedPolicy

_ROWS_OF_THREE = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
_FOURS = [  # every line of four cells on Connect Four's board of 6 rows and 7 columns
    [(row + step * down) * 7 + column + step * across for step in range(4)]
    for row in range(6)
    for column in range(7)
    for down, across in [(0, 1), (1, 0), (1, 1), (1, -1)]
    if row + 3 * down < 6 and 0 <= column + 3 * across < 7
]
_FOURS_THROUGH = [[four for four in _FOURS if cell in four] for cell in range(42)]
_GAMES = 1000
Board = tuple[int, ...]
"""1 for a piece of the player to move, -1 for the other's, and 0 for none. The top row comes first."""


def _view(board: Board, shape: tuple[int, int], moves: int) -> dict[str, np.ndarray]:
    """The board as PettingZoo's observation. Move `i` is legal if cell `i` is empty."""
    cells = np.reshape(board, shape)
    return dict(
        observation=np.stack([cells == 1, cells == -1], 2).astype(np.int8), action_mask=cells.ravel()[:moves] == 0
    )


def _after(board: Board, cell: int) -> Board:
    """The board after a move on `cell`, as the next player sees it."""
    return tuple(-1 if index == cell else -piece for index, piece in enumerate(board))


def tic_tac_toe(policy: TrainedPolicy) -> dict[str, float]:
    """Count the lines of play that an opponent can choose against the policy, and those that the policy loses."""

    @cache
    def lines(board: Board, is_policys_turn: bool) -> np.ndarray:
        """[the number of lines of play from `board`, the number of those that the policy loses]."""
        if any(all(board[cell] == -1 for cell in row) for row in _ROWS_OF_THREE):
            return np.array([1, is_policys_turn])
        free = [cell for cell in range(9) if not board[cell]]
        if not free:
            return np.array([1, 0])
        moves = [policy.predict(_view(board, (3, 3), 9))] if is_policys_turn else free
        assert set(moves) <= set(free)
        return np.sum([lines(_after(board, cell), not is_policys_turn) for cell in moves], 0)

    total, lost = (lines((0,) * 9, True) + lines((0,) * 9, False)).tolist()
    return dict(lines=total, lost=lost)


def _drops(board: Board) -> dict[int, int]:
    """The cell that a piece lands in, for each column with room."""
    return {column: max(x for x in range(column, 42, 7) if not board[x]) for column in range(7) if not board[column]}


def _wins(board: Board, cell: int) -> bool:
    return any(all(board[other] == 1 for other in four if other != cell) for four in _FOURS_THROUGH[cell])


def _minimax(board: Board, cell: int, depth: int) -> int:
    """The value of dropping a piece on `cell`, looking `depth` moves ahead, this move included."""
    if depth == 0 or _wins(board, cell):
        return int(depth > 0)
    after = _after(board, cell)
    return -max((_minimax(after, reply, depth - 1) for reply in _drops(after).values() if depth > 1), default=0)


def connect_four(policy: TrainedPolicy) -> dict[str, float]:
    """The share of games won, half in each seat. Depth 0 is random play; depth 2 takes a win and blocks one."""

    def is_won(depth: int, rng: random.Random, is_policys_turn: bool) -> bool:
        board: Board = (0,) * 42
        while drops := _drops(board):
            if is_policys_turn:
                cell = drops[policy.predict(_view(board, (6, 7), 7))]
            else:
                cell = max(drops.values(), key=lambda cell: (_minimax(board, cell, depth), rng.random()))
            if _wins(board, cell):
                return is_policys_turn
            board = _after(board, cell)
            is_policys_turn = not is_policys_turn
        return False

    def share_won(depth: int) -> float:
        return sum(is_won(depth, random.Random(game), game % 2 == 0) for game in range(_GAMES)) / _GAMES

    return dict(random=share_won(0), minimax=share_won(2))


def kuhn_poker(policy: TrainedPolicy) -> dict[str, float]:
    """The policy's exploitability, by OpenSpiel. A state there is a card and the moves so far, such as "2pb"."""
    table = {}
    for card in range(3):
        for moves in ("", "p", "b", "pb"):
            view = np.zeros(9, np.float32)
            view[len(moves) % 2] = 1  # the seat
            view[2 + card] = 1
            for turn, move in enumerate(moves):
                view[5 + 2 * turn + "pb".index(move)] = 1
            table[f"{card}{moves}"] = np.ravel(policy.inspect(view)["probs"]).tolist()
    install("open_spiel")
    return dict(exploitability=measure("open_spiel", "kuhn_exploitability", json.dumps(table)))
