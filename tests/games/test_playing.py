"""`-m play`."""

import io
from pathlib import Path

import numpy as np
import pytest

from ding_lite import serial_pipeline
from ding_lite.cli.main import main
from ding_lite.games.boards import PRINTERS
from tests import running
from tests.games.games import config


@pytest.fixture
def played(monkeypatch, capsys):
    def play(game, typed, more=None):
        """The game comes from a config file, as a user's own does."""
        Path("my_config.py").write_text(f"main_config = {(cfg := config(game, steps=10) | (more or {}))}")
        serial_pipeline(cfg)
        monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(typed) + "\n"))
        assert main(["-m", "play", "-c", "my_config.py", "--load-path", "run", "-s", "0"]) == 0
        return capsys.readouterr().out

    return play


def test_an_illegal_move_is_asked_again_and_a_game_with_no_text_shows_the_view(played):
    shown = played("tests.games.games:Nim", ["9", "b", "0", "3", "two", "", "1.5", *"1" * 4, "q"])
    assert "'9' is not a seat" in shown and shown.count("is not a legal move") == 5 and "Your move (1, 2)" in shown
    assert shown.index("a plays") < shown.index("'observation'") and ("You win" in shown or "You lose" in shown)


def test_a_simultaneous_move_is_told_only_after_the_persons_own(played):
    shown = played("tests.games.games:Bids", ["right", "2", "2"])
    turns = shown.split("Your move")
    assert [turn.count("left plays") for turn in turns] == [0, 1, 1] and "You lose" not in shown
    assert [turn.count("The bids") for turn in turns] == [0, 0, 1]  # its rendering, which waits for the round's end


def test_a_game_that_renders_as_text_is_shown_so(played):
    shown = played("dizoo.kuhn_poker", ["1", "1", "2", "1"], dict(evaluation=dict(env=dict(evaluator_env_num=3))))
    assert "0 checks, 1 bets" in shown and shown.count("player_0 had the") == shown.count("Returns: player_0") > 0
    assert shown.count("You hold the") == shown.count("Your move")


def test_the_boards_show_each_seats_own_mark():
    planes = np.zeros((6, 7, 2), np.int8)
    planes[5, 3, 1] = planes[4, 3, 0] = planes[0, 1, 1] = 1
    board = PRINTERS["connect_four_v3", (6, 7, 2)](dict(observation=planes), 1).splitlines()
    assert board[-3:] == [" . . . O . . .", " . . . X . . .", " 0 1 2 3 4 5 6"]
    assert PRINTERS["tictactoe_v3", (3, 3, 2)](dict(observation=planes[:3, :3]), 0).splitlines()[0] == " 0 | O | 2"


def test_it_is_only_for_games(capsys):
    serial_pipeline(running.config(steps=120))
    assert main(["-m", "play", "--load-path", "run"]) == 2 and "is for a game" in capsys.readouterr().err
