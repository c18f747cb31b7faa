"""When a study speaks of a long run, and when it stops one."""

import math

import pytest

from ding_lite.tuning.trial import Outcome
from ding_lite.tuning.watchdog import Watchdog
from ding_lite.utils.notices import captured


class OneRun:
    """A pool whose run ends after `seconds` on its own clock."""

    has_a_ready_worker = True

    def __init__(self, seconds):
        self.seconds, self.now, self.busy = seconds, 0.0, {}

    def submit(self, tag, packed):
        self.busy["handle"] = tag
        return "handle"

    def next_outcome(self, timeout):
        self.now += timeout
        return (self.busy.pop("handle"), Outcome("finished", 1.0)) if self.now >= self.seconds else None

    def stop(self, handle):
        return self.busy.pop(handle)


def watch(seconds, slowest, deadline):
    """The run's state, when it ended, and what was said."""
    pool, said = OneRun(seconds), []
    watchdog = Watchdog(pool, slowest, lambda: pool.now)
    watchdog.submit("Trial 7", "tag", b"")
    with captured(lambda notice, _: said.append(notice.text)):
        tag, outcome = watchdog.next_outcome(deadline)
    assert tag == "tag" and not pool.busy
    return outcome.state, pool.now, said


@pytest.mark.parametrize(
    ("seconds", "deadline", "expected"),
    [(math.inf, 50, ("failed", 50.5)), (math.inf, 1, ("failed", 35.5)), (30, 1, ("finished", 30))],
    ids=["hung", "hung past the limit", "only slow"],
)
def test_a_run_is_stopped_once_it_is_both_overdue_and_past_the_deadline(seconds, deadline, expected):
    assert watch(seconds, 10, deadline)[:2] == expected


def test_without_a_time_limit_a_long_run_is_mentioned_at_doubling_times_and_never_stopped():
    state, _, said = watch(300, 10, math.inf)
    assert state == "finished" and len(said) == 3 and "Trial 7 has run for 1 min" in said[0]


def test_a_run_of_the_usual_length_is_not_mentioned_but_the_first_is():
    assert watch(300, 200, math.inf)[2] == [] and "still running" in watch(100, 0, math.inf)[2][0]
