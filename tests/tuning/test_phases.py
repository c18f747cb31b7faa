"""What a study does with its runs' outcomes. The outcomes are scripted, so nothing is trained."""

import pickle
from pathlib import Path

import pytest
import torch

from ding_lite.entry import tune
from ding_lite.tuning.records import TrialOutcome
from ding_lite.utils.errors import CheckpointError, ConfigError, TrainingError
from tests.own_problem.envs import Pay
from tests.running import config

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_this_process")]
HANGS = None
FAILS = TrialOutcome("failed", error="It broke.")


def scored(score, **fields):
    return TrialOutcome("finished", score, [score] * 3, **fields)


@pytest.fixture
def runs(monkeypatch):
    """`runs.outcomes` is by the name of a run's folder, and any other run scores 1. `runs.jobs` are those started."""

    class Runs:
        outcomes, jobs = {}, {}

    def run_trial(packed_job):
        job = pickle.loads(packed_job)
        Runs.jobs[job.folder.name] = job
        job.folder.mkdir(parents=True)
        outcome = Runs.outcomes.get(job.folder.name, scored(1.0))
        if outcome is KeyboardInterrupt:
            raise KeyboardInterrupt
        return outcome

    monkeypatch.setattr("ding_lite.tuning.study.run_trial", run_trial)
    monkeypatch.setattr("ding_lite.tuning.executor._SLACK_SECONDS", 0)
    return Runs


def study(**keys):
    space = {"policy": None, "policy.learn.eps": (1e-8, 1e-4)}
    return config(Pay, "ppo", tune=dict(space=space, trials=2, seeds=2, workers=1) | keys.pop("tune", {}), **keys)


def test_the_best_three_are_retrained_on_fresh_seeds_and_later_trials_get_the_median_as_their_threshold(runs):
    runs.outcomes = {"0": scored(4.0), "1": scored(2.0), "2": TrialOutcome("pruned", rungs=[0.0]), "3": scored(3.0)}
    runs.outcomes |= {"4": scored(9.0), "5": scored(0.0), "3_11": scored(7.0), "3_12": scored(7.0)}
    tuning = tune(study(seed=10), trials=6)
    assert runs.jobs["2"].prune_thresholds == [None] * 3 and runs.jobs["3"].prune_thresholds == [2, None, None]
    assert runs.jobs["4"].prune_thresholds == [2.5, 3, 3] and not runs.jobs["4_11"].prune_thresholds
    assert [finalist["trial"] for finalist in tuning.result["finalists"]] == [4, 3, 1]
    assert [runs.jobs[name].config["seed"] for name in ("3", "3_11", "3_12")] == [10, 11, 12]
    assert tuning.result["helped"] and tuning.result["best"]["trial"] == 3
    assert tuning.config["policy"]["learn"]["eps"] == runs.jobs["3_11"].config["policy"]["learn"]["eps"]
    assert sorted(path.name for path in Path("run/trials").iterdir()) == list("012345")


@pytest.mark.parametrize(
    ("run", "outcome", "error", "words"),
    [
        ("0", FAILS, TrainingError, "The config as given fails: It broke"),
        ("0", TrialOutcome("failed", is_bad_config=True), ConfigError, "The config as given fails"),
        ("0", HANGS, TrainingError, "as given did not finish.*step_timeout"),
        ("0_2", FAILS, TrainingError, "as given fails with seed 2: It broke"),
        ("0_2", HANGS, TrainingError, "as given was being retrained.*tune.seconds"),
    ],
)
def test_a_config_that_fails_or_hangs_as_given_ends_the_study(runs, run, outcome, error, words):
    runs.outcomes = {run: outcome}
    with pytest.raises(error, match=words):
        tune(study(), seconds=0.01)


def test_a_hung_trial_is_stopped_at_the_time_limit_and_the_study_still_concludes(runs, capsys):
    runs.outcomes = {"1": HANGS}
    result = tune(study(), trials=9, seconds=0.01).result
    original, hung = result["trials"]
    assert (original["state"], hung["state"]) == ("finished", "failed") and "time limit" in hung["error"]
    warned = capsys.readouterr().err
    assert "Trial 1 failed" in warned and "over its limit" in warned and result["original"]["scores"] == [1, 1]


@pytest.mark.parametrize(("outcome", "scores"), [(FAILS, [None, 1]), (HANGS, [None, None])], ids=["fails", "hangs"])
def test_a_finalist_that_fails_loses_one_seed_and_one_that_hangs_is_not_run_again(runs, outcome, scores):
    runs.outcomes = {"1_1": outcome}
    assert tune(study(), seconds=0.01).result["finalists"][0]["scores"] == scores
    assert ("1_2" in runs.jobs) == (outcome is FAILS)


def test_a_resumed_study_makes_only_the_runs_that_it_lacks(runs, capsys):
    runs.outcomes = {"0_1": scored(5.0), "0_2": KeyboardInterrupt}
    with pytest.raises(KeyboardInterrupt):
        tune(study())
    assert "2 trials are kept" in capsys.readouterr().err
    runs.outcomes, runs.jobs = {}, {}
    assert tune(study(), resume=True).result["original"]["scores"] == [5, 1]
    assert list(runs.jobs) == ["0_2", "1_1", "1_2"]


def test_a_study_resumes_only_with_its_config_space_and_network_and_keeps_the_options_that_are_left_out(runs):
    with pytest.raises(CheckpointError, match="no run to resume"):
        tune(study(), resume=True)
    tune(study(policy_keys=dict(learn=dict(clip_ratio=0.123))))
    with pytest.raises(CheckpointError, match=r"env\.n_evaluator_episode: 4 in the study, 3 now"):
        tune(study(env_keys=dict(n_evaluator_episode=3)), resume=True)
    with pytest.raises(CheckpointError, match=r"searched\.policy\.learn\.eps"):
        tune(study(tune=dict(space={"policy": None, "policy.learn.eps": (1e-8, 1e-2)})), resume=True)
    with pytest.raises(CheckpointError, match="your network: None in the study, 'encoder=Flatten' now"):
        tune(study(), resume=True, encoder=torch.nn.Flatten())
    tune(study(), trials=3, resume=True)
    assert runs.jobs["2"].config["policy"]["learn"]["clip_ratio"] == 0.123


def test_a_warning_that_trials_share_is_shown_once_and_the_user_is_told_to_pass_their_network_again(runs, capsys):
    runs.outcomes = {name: scored(1.0, warnings=[f"Reward {name} is large."]) for name in "01"}
    tune(study(), encoder=torch.nn.Flatten())
    warned = capsys.readouterr().err
    assert warned.count("is large") == 1 and "A config holds no encoder" in warned
