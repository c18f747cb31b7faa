"""The space, the verdict and `best.yaml`, which need no Optuna."""

from pathlib import Path

import numpy as np
import pytest

from ding_lite.config.nesting import with_assignment
from ding_lite.config.reading import load_config
from ding_lite.rl_utils.moments import margin_of_the_mean
from ding_lite.run.experiment import compile_experiment, policy_config
from ding_lite.tuning import space as spaces
from ding_lite.tuning.results import write_best
from ding_lite.tuning.search import Trial
from ding_lite.tuning.space import Choices, Range, space_for, with_values
from ding_lite.tuning.trial import Outcome
from ding_lite.tuning.verdict import verdict_of
from ding_lite.utils import POLICY_REGISTRY
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import DingLiteWarning
from tests.own_problem.envs import Pay
from tests.policy.algorithms import CONTINUOUS_ONLY, GRADIENT, OFFLINE, VALUE_BASED
from tests.running import config


def space_of(given, cfg=None):
    cfg = cfg or config(Pay, "ppo")
    return space_for(compile_experiment(cfg).policy, given, lambda values: compile_experiment(with_values(cfg, values)))


@pytest.mark.parametrize("name", sorted({*VALUE_BASED, *GRADIENT, *CONTINUOUS_ONLY, *OFFLINE, "qmix"}))
def test_each_algorithm_takes_every_value_of_its_own_space(name):
    keys = dict(type=name, **dict(collect=dict(data_path="x")) if POLICY_REGISTRY.get(name).Config.offline else {})
    cfg = policy_config(keys)
    space = space_for(cfg, {}, lambda values: policy_config(with_values(dict(policy=keys), values)["policy"]))
    assert space.keys() == dict(spaces._built_in(cfg, "policy.")).keys() and len(space) >= 3
    assert any("learning_rate" in key for key in space)


def test_the_users_space_replaces_adds_and_removes():
    given = {"policy.learn.batch_size": [32, 8], "env.rate": (0.5, 2.0), "policy.collect": None}
    space = space_of(with_assignment(given, "policy.learn.eps=dict(low=1e-8, high=1e-4)"))
    assert space["policy.learn.batch_size"] == Choices([8, 32]) and space["env.rate"] == Range(0.5, 2.0, "linear")
    assert space["policy.learn.eps"] == Range(1e-8, 1e-4, "log") and "policy.learn.learning_rate" in space
    assert not any(key.startswith("policy.collect") for key in space)


def test_a_built_in_entry_that_the_config_rules_out_gives_way():
    her = dict(nstep=1, other=dict(replay_buffer=dict(her={})))
    assert "policy.nstep" in space_of({}, config()).keys() - space_of({}, config(policy_keys=her)).keys()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"policy.learn.lerning_rate": [1e-3]}, "Did you mean policy.learn.learning_rate"),
        ({"policy.learn.lerning_rate": None}, "not among the built-in keys"),
        ({"learning_rate": [1e-3]}, "whole path"),
        ({"policy.learn.batch_size": [0, 8]}, "includes 0"),
        ({"policy.learn.batch_size": 8}, "a list of choices"),
        ({"env.rat": [1]}, "Did you mean env.rate"),
        ({"env.rate": dict(low=2, high=1)}, "the lower first"),
        ({"env.rate": dict(low=0, high=1, scale="log")}, "log above 0"),
    ],
)
def test_a_wrong_space_is_refused_by_its_key(given, words):
    with pytest.raises(ConfigError, match=words):
        space_of(given)


def test_drawn_values_are_short_and_within_their_range():
    assert Range(0.9, 0.999, "near_one").decoded(0.0123456) == 0.9877
    assert Range(1000.0, 1001.0, "linear").decoded(1000.4567) == 1000.46
    assert Range(0.12344, 0.5, "linear").decoded(0.123441) == 0.12344


@pytest.mark.parametrize(("count", "level", "quantile"), [(2, 0.95, 12.706), (5, 0.99, 4.604), (1001, 0.95, 1.962)])
def test_students_quantiles_are_the_tabulated_ones(count, level, quantile):
    values = np.arange(count) * 1.0
    assert margin_of_the_mean(values, level) / values.std(ddof=1) * count**0.5 == pytest.approx(quantile, rel=1e-3)


def judged(*scores):
    trials = [Trial(number, {"key": number} if number else {}, Outcome("finished", 0)) for number in range(len(scores))]
    return verdict_of(trials[0], trials[1:], dict(enumerate(scores)))


def test_the_best_of_three_equal_configs_is_rarely_called_a_gain():
    claims = [judged(*scores.tolist()).helped for scores in np.random.default_rng(0).normal(size=(400, 4, 5))]
    assert 0 < np.mean(claims) < 0.05


@pytest.mark.parametrize(
    ("scores", "winner", "words"),
    [
        ([[0, 1, 2], [10, 12, 14]], 1, "Tuning helped: on 3 fresh seeds the tuned config scores 12 and the original 1"),
        ([[0, 1, 2], [10, 12, 14]], 1, "a gain of 11 (95% interval 8.516 to 13.48)"),
        ([[0, 1, 2], [3, 0, 2]], 1, "cannot be told from luck"),
        ([[0, 1, 2], [0, 1, 2], [9, 9, None]], 0, "did not help"),
        ([[9, None, 9], [0, 1, 2]], 1, "the original broke on 1 of them"),
        ([[0, 1, 2]], 0, "no other trial finished"),
    ],
)
def test_the_verdict(scores, winner, words):
    verdict = judged(*scores)
    assert verdict.winner.trial.number == winner and words in verdict.sentence()


def test_best_yaml_extends_a_python_config_for_what_it_cannot_hold():
    Path("mine.py").write_text(
        "class Env: ...\nmain_config = dict(env=dict(type=Env, span=(1, 2), name='no'), policy={})"
    )
    Path("study").mkdir()
    tuned = {"policy.learn.learning_rate": 1e-05}
    write_best(Path("study/best.yaml"), with_values(load_config("mine.py"), tuned), tuned, Path("mine.py").resolve())
    best = load_config("study/best.yaml")
    assert (best["env"]["type"].__name__, best["env"]["span"], best["env"]["name"]) == ("Env", (1, 2), "no")
    assert best["policy"] == dict(learn=dict(learning_rate=1e-05))


def test_without_such_a_file_it_says_what_is_missing():
    with pytest.warns(DingLiteWarning, match="cannot hold env.type"):
        write_best(Path("best.yaml"), config(Pay), {}, None)
    with pytest.raises(ConfigError, match="<Pay>"):
        compile_experiment("best.yaml")
