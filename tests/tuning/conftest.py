import pytest


class PoolInThisProcess:
    """Makes each run at once, which saves the seconds in which a worker loads torch. A run that gives None hangs."""

    has_a_ready_worker = shares_this_disk = True

    def __init__(self, run_trial):
        self.run_trial, self.outcomes = run_trial, {}

    def submit(self, name, packed_job):
        self.outcomes[name] = self.run_trial(packed_job)

    def next_outcome(self, timeout):
        ended = [name for name, outcome in self.outcomes.items() if outcome]
        return (ended[0], self.outcomes.pop(ended[0])) if ended else None

    def stop(self, name):
        del self.outcomes[name]

    def close(self):
        self.outcomes.clear()


@pytest.fixture
def in_this_process(monkeypatch):
    """A study with no worker processes, and no report to draw."""
    monkeypatch.setattr("ding_lite.tuning.study.LocalTrialPool", PoolInThisProcess)
    monkeypatch.setattr("ding_lite.tuning.conclusion.write_study_report", lambda *arguments: None)
