import re

import pytest

from ding_lite.cli.main import main


def test_help_explains_every_mode_that_the_command_takes(capsys):
    with pytest.raises(SystemExit):
        main(["-m", "?"])
    modes = re.findall(r"\w+", capsys.readouterr().err.partition("choose from")[2])
    with pytest.raises(SystemExit) as stopped:
        main(["--help"])
    text = capsys.readouterr().out
    assert stopped.value.code == 0 and "check_env" in modes and "--resume DIR [options]" in text
    for mode in modes:
        assert re.search(rf"^  {mode} +[A-Z].{{20}}", text, re.MULTILINE), mode


@pytest.mark.parametrize(
    ("argv", "mode", "was_given"),
    [([], "serial", False), (["-q", "env"], "list", False), (["-m", "serial"], "serial", True)],
)
def test_a_mode_that_was_given_is_told_from_the_default(monkeypatch, argv, mode, was_given):
    seen = []
    monkeypatch.setattr("ding_lite.cli.modes.run", seen.append)
    assert main(argv) == 0 and (seen[0].mode, seen[0].mode_was_given) == (mode, was_given)


def test_a_flag_that_the_mode_would_ignore_is_refused_even_if_it_is_zero(capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["-m", "list", "--seconds", "0"])
    assert stopped.value.code == 2 and "--seconds has no meaning" in capsys.readouterr().err
