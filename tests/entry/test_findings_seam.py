from ding_lite import serial_pipeline
from ding_lite.entry import findings
from tests.running import config


def test_a_check_that_fails_is_named_and_the_others_still_count(monkeypatch, capsys):
    def _broken(run):
        raise KeyError("x")

    def _short(run):
        return f"It ran for {run.lines[-1]['env_step']} steps.", "Train for longer."

    monkeypatch.setattr(findings, "CHECKS", [_broken, _short])
    assert serial_pipeline(config(steps=160)).result["findings"] == ["short"]
    assert "could not be checked for broken: KeyError" in capsys.readouterr().err
