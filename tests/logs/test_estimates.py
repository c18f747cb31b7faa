"""Estimates of rules whose true returns are known, and the cases in which the logs cannot tell."""

import numpy as np
import pytest

from ding_lite.entry import estimate
from ding_lite.utils.errors import ConfigError
from tests.logs.tables import by_age, logs_config, offers, savings

pytestmark = pytest.mark.usefixtures("with_compiling")


def holds(interval, value, widest):
    return interval["low"] <= value <= interval["high"] and interval["high"] - interval["low"] < widest


@pytest.mark.parametrize("probability", [None, "p"])
def test_calls_get_no_credit_for_the_keen_customers_that_they_went_to(probability):
    frame = offers()
    assert frame.reward[frame.action == "call"].mean() > 3.8
    found = estimate(logs_config(frame, probability=probability), lambda row: "call")
    for_these_customers = (1 + (frame.age > 50) + 3 * (frame.mood == "keen")).mean()
    assert found["policy"]["value"] == pytest.approx(for_these_customers, abs=0.04) and not found["better"]
    assert ("logged" if probability else "estimated") in found["method"]


def test_a_better_rule_is_called_better_and_a_baseline_is_estimated_beside_it(capsys):
    cfg = logs_config(offers()) | dict(log_level="info", evaluation=dict(baselines=dict(emails=lambda row: "email")))
    found = estimate(cfg, by_age)
    assert found["better"] and holds(found["gain"], 0.5, widest=0.15)
    assert holds(found["baselines"]["emails"]["policy"], 3.0, widest=0.25)
    printed = capsys.readouterr().out
    assert "It is better than the baseline emails" in printed and "missing from the table" in printed


@pytest.mark.parametrize("probability", [None, "p"])
def test_a_cost_now_that_pays_later_is_valued(probability):
    found = estimate(logs_config(savings(), obs=["saved"], probability=probability), lambda row: "save")
    assert holds(found["policy"], -4 + 0 + 1 + 2 + 3, widest=0.3) and found["better"]


def test_logged_probabilities_need_no_state_where_episodes_are_short():
    frame = savings(2000, steps=2).assign(noise=np.random.default_rng(1).random(4000))
    found = estimate(logs_config(frame, obs=["noise"], probability="p"), lambda row: "save")
    assert "multiplied along each episode" in found["method"] and holds(found["policy"], -2 + 1, widest=0.2)


def test_a_continuous_action_is_valued_at_the_rules_own_amount():
    rng = np.random.default_rng(0)
    frame = offers(2000).assign(action=lambda f: f.age / 20 + rng.normal(0, 1, len(f)))
    frame["reward"] = 5 - (frame.action - frame.age / 20 - 0.5) ** 2 + rng.normal(0, 0.5, len(frame))
    cfg = logs_config(frame, obs=["age"])
    assert holds(estimate(cfg, lambda row: row["age"] / 20 + 0.5)["policy"], 5, widest=0.2)
    assert "hardly ever take" in estimate(cfg, lambda row: row["age"] / 20 + 5)["reason"]


def test_nothing_is_claimed_where_the_logs_lack_the_action_and_the_place_is_named():
    frame = offers().assign(age=lambda f: f.age // 10 * 10)
    found = estimate(logs_config(frame[(frame.age <= 50) | (frame.action == "email")]), by_age)
    assert found["policy"] == dict(value=None, low=None, high=None) and found["better"] is False
    assert found["reason"].endswith("above all 'call' where age > 50")


@pytest.mark.parametrize(
    "frame, columns, rule, reason",
    [
        (offers(300), {}, lambda row: "letter", "the action 'letter', which the logs never show"),
        (offers(600).assign(p=0.1), dict(probability="p"), by_age, "as often as the column of probabilities says"),
        (offers(60), {}, by_age, "they have 60 episodes"),
        (offers(300).assign(step=range(300)), dict(step="step"), by_age, "they have 1 episode,"),
        (offers(300).assign(reward=[1.0] + [0.0] * 299), {}, by_age, "have the same return, 0"),
    ],
)
def test_other_logs_that_cannot_tell_say_why(frame, columns, rule, reason):
    found = estimate(logs_config(frame, **columns), rule)
    assert reason in found["reason"] and found["gain"]["value"] is None


def test_a_faulty_rule_is_named_with_its_row():
    with pytest.raises(ConfigError, match=r"(?s)The rule failed on the row .*'mood'.*KeyError"):
        estimate(logs_config(offers(300)), lambda row: row["agee"])
