"""What a study decides before it trains, and how it spends its time. None of this needs Optuna."""

import threading
from types import SimpleNamespace

import pytest

from ding_lite.entry.settings import TuneConfig
from ding_lite.tuning.budget import StudyBudget
from ding_lite.tuning.plan import plan_study
from ding_lite.tuning.records import Trial, TrialOutcome
from ding_lite.utils.errors import ConfigError
from tests.own_problem.envs import Pay
from tests.running import config
from tests.toy_envs import Counter

ONE_KEY = dict(space={"policy": None, "policy.learn.eps": [1e-8]})


def test_a_key_of_the_space_that_may_be_misspelt_is_questioned():
    space = {"policy": None, "env.colector_env_num": [2, 4]}
    with pytest.raises(ConfigError, match=r"Did you mean env\.collector_env_num\?"):
        plan_study(config(Counter, "ppo", tune=dict(space=space)), None, [])


def test_a_callback_that_cannot_be_sent_to_a_worker_is_refused_at_once():
    with pytest.raises(ConfigError, match="callback cannot be sent to a worker"):
        plan_study(config(Pay, "ppo", tune=ONE_KEY), None, [SimpleNamespace(lock=threading.Lock())])


@pytest.mark.parametrize(
    ("workers", "manager", "expected"),
    [(1, {}, (None, "auto")), (2, {}, (1, "base")), (2, dict(step_timeout=9), (1, "auto"))],
    ids=["alone", "side by side", "a timeout needs env workers"],
)
def test_trials_side_by_side_keep_to_one_core_each(workers, manager, expected):
    cfg = config(Pay, "ppo", env_keys=dict(manager=dict(type="auto") | manager), tune=ONE_KEY)
    trial = plan_study(cfg, None, []).trial_config({"policy.learn.eps": 1e-8}, workers)
    assert (trial["policy"].get("num_threads"), trial["env"]["manager"]["type"]) == expected
    assert trial["policy"]["learn"]["eps"] == 1e-8 and trial["trackers"] == []


def ended(count):
    """The original and further trials, which each took 10 s and scored their own number."""
    return [Trial(n, {"key": n} if n else {}, TrialOutcome("finished", n, seconds=10)) for n in range(count)]


@pytest.mark.parametrize(("seconds", "expected"), [(None, [4, 3, 2]), (200, [4, 3, 2]), (150, [4, 3]), (10, [4])])
def test_a_time_limit_leaves_as_many_finalists_as_can_be_retrained_in_half_of_it(seconds, expected):
    retrained = StudyBudget(TuneConfig(seconds=seconds), workers=2).trials_to_retrain(ended(5))
    assert [trial.number for trial in retrained] == [0, *expected]


def test_trials_with_the_same_values_are_one_finalist():
    repeat = Trial(3, {"key": 1}, TrialOutcome("finished", 9))
    retrained = StudyBudget(TuneConfig(), workers=1).trials_to_retrain([*ended(3), repeat])
    assert [trial.number for trial in retrained] == [0, 3, 2]


@pytest.mark.parametrize(
    ("limits", "count", "under_way", "elapsed", "expected"),
    [
        ({}, 28, 1, 1e6, True),
        ({}, 28, 2, 0, False),
        (dict(trials=5, seconds=1000), 5, 0, 0, False),
        (dict(seconds=1), 1, 0, 99, True),  # a study makes at least two trials
        (dict(seconds=1000), 40, 0, 884, True),  # 15 s for a trial, and 4 configs · 5 seeds · 10 s / 2 workers
        (dict(seconds=1000), 40, 0, 886, False),
        (dict(seconds=1000), 1, 1, 934, True),  # the original and one finalist to come
        (dict(seconds=1000), 1, 1, 936, False),
    ],
)
def test_a_trial_starts_only_within_the_limits(limits, count, under_way, elapsed, expected):
    budget = StudyBudget(TuneConfig(**limits), workers=2)
    assert budget.allows_another_trial(ended(count), under_way, elapsed) == expected


def test_the_search_must_end_in_time_for_the_retraining():
    budget = StudyBudget(TuneConfig(seconds=1000), workers=2)
    assert (budget.search_seconds([]), budget.search_seconds(ended(5))) == (1000, 900)
