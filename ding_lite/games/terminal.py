"""`-m play`: a person plays a trained policy in the terminal."""

import ast
import pprint
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import Arrays, flatten, nest
from ding_lite.games.boards import MARKS, printer_for
from ding_lite.games.env import TURN, TurnStatus
from ding_lite.games.seating import NetworkPlayer, Seating, margins_of, without_turn
from ding_lite.games.task import OpenGame
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.printing import show
from ding_lite.worker.episodes import Player

_PERSON, _POLICY = 0, 1  # among the seating's players


def play_in_the_terminal(game: OpenGame, policy: Policy, deterministic: bool) -> None:
    """Play games between a person and `policy` until the person types q. `game` must have one evaluation env."""
    terminal = _Terminal(game, policy, deterministic)
    with suppress(EOFError):
        while True:
            terminal.play_a_game()


class _Terminal(Player):
    """The human player: shows the board in the terminal, and reads the moves that are typed."""

    def __init__(self, game: OpenGame, policy: Policy, deterministic: bool) -> None:
        self._manager = game.evaluation_manager
        self._names = game.seat_names
        self._spec = game.spec
        self._outputs = policy.outputs
        choose = policy.act if deterministic else policy.explore
        opponent = NetworkPlayer(policy, lambda: choose, self._manager, game.seats)
        self._seating = Seating(self._manager, game.seats, [self, opponent])
        self._seat = -1  # the person's
        metadata = self._manager.get_attr("metadata")[0]
        self._printer = printer_for(metadata, game.spec)
        self._moves_at_once = metadata.get("is_parallelizable")

    def play_a_game(self) -> None:
        manager, seating, ids = self._manager, self._seating, np.zeros(1, np.int64)
        self._seat, self._untold = self._asked_seat(), list[tuple[int, Any]]()
        manager.reset()
        seating.start(0, 0, [_PERSON if seat == self._seat else _POLICY for seat in range(seating.seats)])
        obs, is_over, text = manager.ready_arrays(), False, None
        while not is_over:
            moves, (seat, status) = seating.moves(obs, ids, ids), obs[TURN][0]
            if seat != self._seat and status == TurnStatus.TO_MOVE:
                self._untold.append((seat, self._plain(self._spec.action.check(moves, [0]))))
            seating.see(batch := manager.step_batch(moves))
            obs, is_over = batch.flat_obs, batch.has_endings
            if obs[TURN][0, 1] != TurnStatus.TO_MOVE:
                text = (
                    self._rendered() if status == TurnStatus.TO_MOVE else text
                )  # while all the players are still there
                if obs[TURN][0, 0] == self._seat:
                    self._tell_of_moves(is_due=True)
                    self._show_board(without_turn(obs), text)
        self._tell_of_moves(is_due=True)
        margins = margins_of(seating.returns[None], np.array([self._seat]))
        if margins.min() == 0:
            result = "You share first place" if margins.any() else "It is a draw"
        else:
            result = "You win" if margins.min() > 0 else "You lose"
        returns = ", ".join(f"{name} {value:g}" for name, value in zip(self._names, seating.returns))
        show(f"{result}. Returns: {returns}.\n")

    def choose(self, obs: Arrays, env_ids: np.ndarray, episodes: np.ndarray) -> Any:
        self._tell_of_moves(is_due=False)
        self._show_board(obs, None if self._untold else self._rendered())  # which could show a secret move
        layout, outputs, legal = self._spec.action, self._outputs, self._legal_moves(obs)
        while True:
            typed = _typed(f"Your move ({', '.join(map(str, legal)) or layout}): ")
            with suppress(ValueError, SyntaxError, TypeError, LookupError, ContractViolation):
                columns = layout.check([move := ast.literal_eval(typed)], [0])
                given = flatten(layout.tree, move)
                is_within_bounds = all(np.allclose(columns[key].ravel(), np.ravel(given[key])) for key in columns)
                is_masked = outputs.masked and outputs.is_masked_out(outputs.encode(columns)["choice"], obs).any()
                if is_within_bounds and not is_masked:
                    return nest(layout.tree, columns.__getitem__)
            show(f"{typed!r} is not a legal move.")

    def _asked_seat(self) -> int:
        """Ask the person for a seat. An empty answer means the one after their last."""
        usual = (self._seat + 1) % len(self._names)
        labels = [f"{name} ({MARKS[seat]})" if self._printer else name for seat, name in enumerate(self._names)]
        seats = ", ".join(f"{seat} for {label}" for seat, label in enumerate(labels, 1))
        answers = {name: seat for seat, name in enumerate(self._names)}
        answers |= {"": usual} | {str(seat + 1): seat for seat in range(len(self._names))}
        while (typed := _typed(f"Your seat: {seats} [{usual + 1}]: ")) not in answers:
            show(f"{typed!r} is not a seat.")
        return answers[typed]

    def _tell_of_moves(self, is_due: bool) -> None:
        """Print the opponents' moves that the person has not yet been shown.

        Where all move at once, this round's moves stay secret until `is_due` says that the person has moved too.
        """
        secret = self._seat if self._moves_at_once and not is_due else 0
        told = len(self._untold) - min(secret, len(self._untold))
        for seat, move in self._untold[:told]:
            show(f"{self._names[seat]} plays {move}.")
        self._untold = self._untold[told:]

    def _rendered(self) -> str | None:
        return None if self._printer else self._manager.call("as_text")[0]

    def _show_board(self, obs: Arrays, text: str | None) -> None:
        view = self._spec.obs.nest({key: array[0] if array.ndim > 1 else array.item() for key, array in obs.items()})
        text = self._printer(view, self._seat) if self._printer else text
        show(f"\n{pprint.pformat(view) if text is None else text}\n")

    def _legal_moves(self, obs: Arrays) -> Sequence[int]:
        """The legal values of a Discrete action. For any other action it is empty."""
        if self._outputs.kind != "discrete" or len(self._outputs.sizes) != 1:
            return []
        mask = self._spec.legal(obs)
        choices = np.arange(self._outputs.choices) if mask is None else np.flatnonzero(mask)
        return np.ravel(next(iter(self._outputs.decode({"choice": choices[:, None]}).values()))).tolist()

    def _plain(self, columns: Arrays) -> Any:
        return nest(self._spec.action.tree, lambda key: columns[key][0].tolist())


def _typed(prompt: str) -> str:
    if (typed := input(prompt).strip()).lower() in ("q", "quit", "exit"):
        raise EOFError
    return typed
