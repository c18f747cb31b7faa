"""How many runs a study keeps going, when it speaks of a long run, and when it stops one."""

import math
import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest

from ding_lite.entry.many import run_many
from ding_lite.parallel.settings import Resources
from ding_lite.tuning.executor import TrialExecutor, TrialVariant
from ding_lite.tuning.ray_pool import RayTrialPool
from ding_lite.tuning.records import TrialOutcome
from ding_lite.tuning.trial import TrialJob, UserRegistrations
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import captured


class TimedPool:
    """Each run finishes after its config's `seconds`, on the pool's own clock."""

    has_a_ready_worker = shares_this_disk = True

    def __init__(self):
        self.now, self.runs, self.jobs = 0.0, {}, []

    def submit(self, name, packed_job):
        self.jobs.append(pickle.loads(packed_job))
        self.runs[name] = self.now, self.jobs[-1].config["seconds"]

    def next_outcome(self, timeout):
        self.now += timeout
        for name, (started, seconds) in self.runs.items():
            if self.now >= started + seconds:
                del self.runs[name]
                return name, TrialOutcome("finished", 1.0, seconds=seconds)

    def stop(self, name):
        del self.runs[name]


def variant(number, seconds):
    return TrialVariant(f"Trial {number}", dict(seconds=seconds), Path(str(number)), number, {}, [0.5])


def run_all(variants, slowest=10, deadline=math.inf, workers=1, pool=None):
    """Each run's number, state and time of ending; and what was said."""
    pool, ended, said = pool or TimedPool(), [], []
    job = TrialJob({}, None, (), UserRegistrations({}, {}, {}, {}))
    executor = TrialExecutor(pool, workers, job, slowest, lambda: deadline, lambda: pool.now)
    with captured(lambda notice, _: said.append(notice.text)):
        run_many(variants, executor, lambda run, outcome: ended.append((run.trial_number, outcome.state, pool.now)))
    assert not pool.runs
    return ended, said


def test_a_run_starts_as_soon_as_a_worker_is_free():
    ended, _ = run_all([variant(0, 10), variant(1, 2), variant(2, 3), variant(3, 1)], workers=2)
    assert [(number, time) for number, _, time in ended] == [(1, 2), (2, 5), (3, 6), (0, 10)]


def test_none_in_place_of_a_variant_waits_for_a_result():
    ended, _ = run_all([variant(0, 10), None, variant(1, 2)], workers=2)
    assert [time for _, _, time in ended] == [10, 12]


@pytest.mark.parametrize(("shares_this_disk", "folder"), [(True, Path("7")), (False, None)])
def test_a_job_has_its_variants_thresholds_and_a_folder_only_on_this_disk(shares_this_disk, folder):
    pool = TimedPool()
    pool.shares_this_disk = shares_this_disk
    run_all([variant(7, 1)], pool=pool)
    assert (pool.jobs[0].folder, pool.jobs[0].prune_thresholds) == (folder, [0.5])


@pytest.mark.parametrize(
    ("seconds", "deadline", "expected"),
    [(math.inf, 50, ("failed", 50.5)), (math.inf, 1, ("failed", 35.5)), (30, 1, ("finished", 30))],
    ids=["hung", "hung past the limit", "only slow"],
)
def test_a_run_is_stopped_once_it_is_both_overdue_and_past_the_deadline(seconds, deadline, expected):
    assert run_all([variant(7, seconds)], deadline=deadline)[0] == [(7, *expected)]


def test_a_run_gets_longer_in_a_new_process_and_after_a_slow_run_has_finished():
    pool = TimedPool()
    pool.has_a_ready_worker = False
    ended, _ = run_all([variant(0, 50), variant(1, math.inf)], deadline=1, pool=pool)
    assert ended == [(0, "finished", 50), (1, "failed", 50 + 3 * 50 + 30.5)]


def test_without_a_time_limit_a_long_run_is_mentioned_at_doubling_times_and_never_stopped():
    ended, said = run_all([variant(7, 300)])
    assert ended == [(7, "finished", 300)] and len(said) == 3 and "Trial 7 has run for 1 min" in said[0]


def test_a_run_of_the_usual_length_is_not_mentioned_but_the_first_is():
    assert run_all([variant(7, 300)], slowest=200)[1] == []
    assert "still running" in run_all([variant(7, 100)], slowest=0)[1][0]


def test_a_ray_cluster_holds_as_many_runs_as_fit_on_its_live_nodes():
    nodes = [
        dict(Alive=True, Resources=dict(CPU=5, GPU=1)),
        dict(Alive=True, Resources=dict(CPU=3)),
        dict(Alive=False, Resources=dict(CPU=64, GPU=8)),
    ]
    ray = SimpleNamespace(nodes=lambda: nodes, remote=lambda function: SimpleNamespace(options=dict))
    assert RayTrialPool(ray, Resources(cpus=2), may_use_gpu=False).capacity == 3
    assert RayTrialPool(ray, Resources(cpus=2), may_use_gpu=True).capacity == 1
    with pytest.raises(ConfigError, match="No node of the Ray cluster"):
        RayTrialPool(ray, Resources(cpus=6), may_use_gpu=False)
