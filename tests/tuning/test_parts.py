"""The space, the verdict and `best.yaml`, which need no Optuna."""

from pathlib import Path

import numpy as np
import pytest

from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import with_values
from ding_lite.config.reading import load_config
from ding_lite.entry.resolve import resolve
from ding_lite.policy.building import policy_config
from ding_lite.rl_utils.moments import margin_of_the_mean
from ding_lite.tuning import space as spaces
from ding_lite.tuning.best_config import write_best
from ding_lite.tuning.records import Trial, TrialOutcome
from ding_lite.tuning.space import Choices, Range, space_for
from ding_lite.tuning.verdict import Retrained, verdict_of
from ding_lite.utils import POLICY_REGISTRY
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import DingLiteWarning
from tests.own_problem.envs import Pay
from tests.policy.algorithms import CONTINUOUS_ONLY, GRADIENT, OFFLINE, VALUE_BASED
from tests.running import config


def space_of(given, cfg=None):
    cfg = cfg or config(Pay, "ppo")
    return space_for(resolve(cfg).policy, given, lambda values: resolve(with_values(cfg, values)).resolved())


@pytest.mark.parametrize("name", sorted({*VALUE_BASED, *GRADIENT, *CONTINUOUS_ONLY, *OFFLINE, "qmix"}))
def test_each_algorithm_takes_every_value_of_its_own_space(name):
    keys = dict(type=name, **dict(collect=dict(data_path="x")) if POLICY_REGISTRY.get(name).Config.offline else {})
    cfg = policy_config(keys)
    space = space_for(
        cfg,
        {},
        lambda values: dict(policy=policy_config(with_values(dict(policy=keys), values)["policy"]).model_dump()),
    )
    assert space.keys() == dict(spaces._built_in_entries(cfg, "policy.")).keys() and len(space) >= 3
    assert any("learning_rate" in key for key in space)


def test_the_users_space_replaces_adds_and_removes():
    given = {"policy.learn.batch_size": [32, 8], "env.rate": (0.5, 2.0), "policy.collect": None}
    space = space_of(with_assignment(given, "policy.learn.eps=dict(low=1e-8, high=1e-4)"))
    assert space["policy.learn.batch_size"] == Choices([8, 32]) and space["env.rate"] == Range(0.5, 2.0, "linear")
    assert space["policy.learn.eps"] == Range(1e-8, 1e-4, "log") and "policy.learn.learning_rate" in space
    assert not any(key.startswith("policy.collect") for key in space)


def test_set_changes_part_of_a_range_and_takes_out_an_entry():
    given = {"policy.learn.eps": (1e-8, 1e-4), "env.rate": [1, 2]}
    for assignment in "policy.learn.eps.high=0.1", "env.rate=None", "policy.learn.learning_rate.scale=linear":
        given = with_assignment(given, assignment)
    space = space_of(given)
    assert space["policy.learn.eps"] == Range(1e-8, 0.1, "log") and "env.rate" not in space
    assert space["policy.learn.learning_rate"] == Range(5e-5, 5e-3, "linear")


def test_the_option_says_whether_a_range_is_of_whole_numbers():
    given = dict(entropy_weight=(0, 1), batch_size=(32, 1e3), eps=np.logspace(-4, -2, 3))
    space = {key.rpartition(".")[2]: each for key, each in space_of(dict(policy=dict(learn=given))).items()}
    assert space["entropy_weight"].decoded(0.25) == 0.25 and "whole" not in str(space["entropy_weight"])
    assert "whole numbers" in str(space["batch_size"]) and space["eps"].values == pytest.approx([1e-4, 1e-3, 1e-2])


def test_a_built_in_entry_that_the_config_rules_out_gives_way():
    her = dict(nstep=1, other=dict(replay_buffer=dict(her={})))
    assert "policy.nstep" in space_of({}, config()).keys() - space_of({}, config(policy_keys=her)).keys()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"policy.learn.lerning_rate": [1e-3]}, "Did you mean policy.learn.learning_rate"),
        ({"policy.learn.lerning_rate": None}, "not among the keys"),
        ({"policy.learn.eps": dict(min=1e-8, max=1e-4)}, r"\['policy.learn.eps'\] is .* dict\(low="),
        ({"policy.learn.eps.x": [1]}, "policy.learn.eps is 1e-05, not a section"),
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
    trials = [Trial(n, {"key": n} if n else {}, TrialOutcome("finished", 0)) for n in range(len(scores))]
    original, *finalists = map(Retrained, trials, scores)
    return verdict_of(original, finalists)


def test_the_best_of_three_equal_configs_is_rarely_called_a_gain():
    claims = [judged(*scores.tolist()).helped for scores in np.random.default_rng(0).normal(size=(400, 4, 5))]
    assert 0 < np.mean(claims) < 0.05


@pytest.mark.parametrize(
    ("scores", "winner", "words"),
    [
        ([[0, 1, 2], [10, 12, 14]], 1, "Tuning helped: on 3 fresh seeds the tuned config scores 12 and the original 1"),
        ([[0, 1, 2], [10, 12, 14]], 1, "a gain of 11 (95% interval 8.516 to 13.48)"),
        ([[0, 1, 2], [3, 0, 2]], 1, "cannot be told from luck"),
        ([[0, 1, 2], [0, 1, 2]], 0, "did not help"),
        ([[0, 1, 2], [9, 9, None]], 1, "from luck: on 3 fresh seeds the tuned config scores 6 and"),
        ([[500, None, 500], [9, 9, 9]], 0, "1 of the original's runs broke"),
        (
            [[None, None], [1, 2]],
            1,
            "Tuning helped: on 2 fresh seeds the tuned config scores 1.5, and the original broke",
        ),
        ([[None, None], [1, None]], 1, "did not help"),
        ([[None, None]], 0, "did not help"),
        ([[0, 1, 2], [10, 11, 12.1], [60, -20, 5]], 1, "Tuning helped"),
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


@pytest.mark.parametrize("assignment", ["env.span=(3, 4)", "env.stop_value=inf", "env.sizes={1: [(2,)]}"])
def test_best_yaml_is_the_config_that_was_scored(assignment):
    schedule = dict(learn=dict(lr_scheduler=dict(type="cosine", epoch_num=1)))
    Path("mine.py").write_text(f"main_config = dict(env=dict(span=(1, 2)), policy={schedule})")
    tuned = {"policy.learn.lr_scheduler": dict(type="linear")}
    scored = with_values(with_assignment(load_config("mine.py"), assignment), tuned)
    write_best(Path("best.yaml"), scored, tuned, Path("mine.py").resolve())
    assert load_config("best.yaml") == scored


def test_without_such_a_file_it_names_a_class_that_can_be_imported_and_else_says_what_is_missing():
    write_best(Path("best.yaml"), config(Pay), {}, None)
    assert resolve("best.yaml").task.training_envs.source.constructor is Pay
    with pytest.warns(DingLiteWarning, match="cannot hold env.type"):
        write_best(Path("best.yaml"), config(type("Local", (Pay,), {})), {}, None)
    with pytest.raises(ConfigError, match="<Local>"):
        resolve("best.yaml")
