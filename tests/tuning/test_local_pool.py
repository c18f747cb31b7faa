"""The worker processes of a local study."""

import os
import signal
from contextlib import closing
from pathlib import Path

import pytest

from ding_lite.tuning.local_pool import LocalTrialPool
from tests.running import KILLED, is_running, script, wait_until
from tests.tuning.light_jobs import hang_with_helpers, job, run_job, wait_for_file


@pytest.fixture
def pool():
    with closing(LocalTrialPool(run_job)) as pool:
        yield pool


def pid_of_next_worker(pool):
    pool.submit("pid", job(os.getpid))
    name, outcome = pool.next_outcome(60)
    assert (name, outcome.state) == ("pid", "finished")
    return outcome.score


def pids_of_the_hung_job():
    wait_until(Path("pids").exists)
    pids = list(map(int, Path("pids").read_text().split()))
    assert len(pids) >= 3 and all(map(is_running, pids))
    return pids


def test_a_worker_serves_run_after_run_until_the_pool_closes(pool):
    assert not pool.has_a_ready_worker
    pid = pid_of_next_worker(pool)
    assert pool.has_a_ready_worker and pid_of_next_worker(pool) == pid != os.getpid()
    pool.close()
    assert not is_running(pid)


@pytest.mark.parametrize("ending", ["exited with code 3", "exited with code 0", KILLED])
def test_a_worker_that_dies_fails_only_its_own_run(pool, ending):
    pool.submit("neighbour", job(wait_for_file, "go"))
    pid = pid_of_next_worker(pool)
    pool.submit("dying", job(os.kill, pid, 9) if ending == KILLED else job(os._exit, int(ending[-1])))
    name, outcome = pool.next_outcome(60)
    assert (name, outcome.state) == ("dying", "failed") and ending in outcome.error
    Path("go").touch()
    name, outcome = pool.next_outcome(60)
    assert (name, outcome.state) == ("neighbour", "finished")


def test_a_worker_that_dies_between_runs_fails_none(pool):
    pid = pid_of_next_worker(pool)
    os.kill(pid, 9)
    wait_until(lambda: not pool.has_a_ready_worker)
    assert pid_of_next_worker(pool) != pid


def test_a_hung_run_is_stopped_with_its_env_workers_and_programs(pool):
    pool.submit("hung", job(hang_with_helpers))
    pids = pids_of_the_hung_job()
    assert pool.next_outcome(0.01) is None
    pool.stop("hung")
    wait_until(lambda: not any(map(is_running, pids)), 20)
    assert pid_of_next_worker(pool) not in pids


UNGUARDED = """
from contextlib import closing
from ding_lite.tuning.local_pool import LocalTrialPool
from tests.tuning.light_jobs import hang_with_helpers, job, run_job

print("the script runs", flush=True)
with closing(LocalTrialPool(run_job)) as pool:
    pool.submit("hung", job(hang_with_helpers))
    pool.next_outcome(100)
"""


@pytest.mark.posix
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_a_script_needs_no_main_guard_and_nothing_outlives_it(signal_name):
    run = script(UNGUARDED)
    pids = pids_of_the_hung_job()
    run.send_signal(signal.Signals[signal_name])
    wait_until(lambda: not any(map(is_running, pids)), 20)
    assert run.communicate(timeout=20)[0] == "the script runs\n"
