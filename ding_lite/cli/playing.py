"""`-m play`: a person plays a trained policy in the terminal."""

import ast
import pprint
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ding_lite.cli.boards import MARKS, printer_for
from ding_lite.config.nesting import merged, value_in
from ding_lite.entry.evaluation import opened
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.game import TURN, Status
from ding_lite.envs.contract.layout import Arrays, flatten, nest
from ding_lite.policy.env_policy import Policy
from ding_lite.run.game_task import GameTask
from ding_lite.run.loading import check_env_fits
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.printing import show
from ding_lite.worker.episodes import Player
from ding_lite.worker.table import NetworkPlayer, Table, margins_of, without_turn
from ding_lite.worker.task import OpenRequest

_PERSON, _POLICY = 0, 1  # among the table's players
_ONE_ENV = dict(evaluator_env_num=1, manager=dict(type="base"))


def play(config: Mapping[str, Any], path: Path, seed: int | None) -> None:
    """Games follow one another until the person types q."""
    held_out = dict(evaluation=dict(env=_ONE_ENV)) if value_in(config, "evaluation.env") else {}
    config = merged(config, dict(env=_ONE_ENV) | held_out)
    with ExitStack() as stack, suppress(EOFError):
        experiment, checkpoint, _, policy, _ = opened(config, None, None, None, path, stack)
        if not (isinstance(task := experiment.task, GameTask) and isinstance(policy, Policy)):
            raise ConfigError(f"The mode play is for a game, given as env.type='game', but this env is {task.name}.")
        policy.rng = np.random.default_rng(seed)
        task.open(OpenRequest(int(policy.rng.integers(2**31)), policy.clock, known=policy.spec), stack)
        check_env_fits(checkpoint, path, task.spec)
        terminal = _Terminal(task, policy)
        show(f"You play {task.name} against the policy in {path}. Type q to stop.")
        while True:
            terminal.play_a_game()


class _Terminal(Player):
    """The person's side of the table."""

    def __init__(self, task: GameTask, policy: Policy) -> None:
        self._manager, self._names = task.evaluation_envs, task.seat_names
        self._spec, self._outputs = task.spec, policy.outputs
        way = policy.act if task.self_play.deterministic else policy.explore
        opponent = NetworkPlayer(policy, lambda: way, self._manager, task.seats)
        self._table, self._seat = Table(self._manager, task.seats, [self, opponent]), -1
        metadata = self._manager.get_attr("metadata")[0]
        self._printer, self._moves_at_once = printer_for(metadata, task.spec), metadata.get("is_parallelizable")

    def play_a_game(self) -> None:
        manager, table, ids = self._manager, self._table, np.zeros(1, np.int64)
        self._seat, self._untold = self._asked_seat(), list[tuple[int, Any]]()
        manager.reset()
        table.start(0, 0, [_PERSON if seat == self._seat else _POLICY for seat in range(table.seats)])
        obs, is_over, text = manager.ready_arrays(), False, None
        while not is_over:
            moves, (seat, status) = table.moves(obs, ids, ids), obs[TURN][0]
            if seat != self._seat and status == Status.TO_MOVE:
                self._untold.append((seat, self._plain(self._spec.action.check(moves, [0]))))
            table.see(batch := manager.step_batch(moves))
            obs, is_over = batch.flat_obs, batch.eventful
            if obs[TURN][0, 1] != Status.TO_MOVE:
                text = self._rendered() if status == Status.TO_MOVE else text  # while all the players are still there
                if obs[TURN][0, 0] == self._seat:
                    self._tell_of_moves(is_due=True)
                    self._show_board(without_turn(obs), text)
        self._tell_of_moves(is_due=True)
        margins = margins_of(table.returns[None], np.array([self._seat]))
        if margins.min() == 0:
            result = "You share first place" if margins.any() else "It is a draw"
        else:
            result = "You win" if margins.min() > 0 else "You lose"
        returns = ", ".join(f"{name} {value:g}" for name, value in zip(self._names, table.returns))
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
        """Enter takes the seat after the last one."""
        usual = (self._seat + 1) % len(self._names)
        labels = [f"{name} ({MARKS[seat]})" if self._printer else name for seat, name in enumerate(self._names)]
        seats = ", ".join(f"{seat} for {label}" for seat, label in enumerate(labels, 1))
        answers = {name: seat for seat, name in enumerate(self._names)}
        answers |= {"": usual} | {str(seat + 1): seat for seat in range(len(self._names))}
        while (typed := _typed(f"Your seat: {seats} [{usual + 1}]: ")) not in answers:
            show(f"{typed!r} is not a seat.")
        return answers[typed]

    def _tell_of_moves(self, is_due: bool) -> None:
        """Where all move at once, this round's moves stay secret until the person has moved too."""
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
        """Of a Discrete action."""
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
