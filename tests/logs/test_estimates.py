"""Estimates of rules whose true returns are known, and the cases in which the logs cannot tell."""

import numpy as np
import pandas as pd
import pytest

from ding_lite.entry import estimate
from ding_lite.logs.context import nearby_means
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


def stays(lengths):
    """Each day of a stay costs 1, whichever of the 8 treatments is given."""
    rng = np.random.default_rng(0)
    episode = np.repeat(np.arange(len(lengths)), lengths)
    treatments = rng.choice(list("abcdefgh"), len(episode))
    return pd.DataFrame(dict(episode=episode, vital=rng.random(len(episode)), action=treatments, p=1 / 8, reward=-1.0))


@pytest.mark.parametrize("probability", [None, "p"])
def test_thin_data_does_not_flatter_a_rule_whose_every_step_costs(probability):
    found = estimate(logs_config(stays([12] * 200), obs=["vital"], probability=probability), lambda row: "a")
    assert found["policy"]["value"] == pytest.approx(-12) and not found["better"]


def test_products_are_not_used_where_only_the_short_episodes_follow_a_rule_throughout():
    frame = stays([1] * 3000 + [5] * 600)
    repeats = (frame.action == "a") & (frame.groupby("episode").action.shift() == "a")
    frame = frame[~frame.episode.isin(frame.episode[repeats])]
    found = estimate(logs_config(frame, obs=["vital"], probability="p"), lambda row: "a")
    assert "ratio of visits" in found["method"] and holds(found["gain"], 0, widest=1)


def test_a_continuous_action_is_valued_at_the_rules_own_amount():
    rng = np.random.default_rng(0)
    frame = offers(2000).assign(action=lambda f: f.age / 20 + rng.normal(0, 1, len(f)))
    frame["reward"] = 5 - (frame.action - frame.age / 20 - 0.5) ** 2 + rng.normal(0, 0.5, len(frame))
    cfg = logs_config(frame, obs=["age"])
    assert holds(estimate(cfg, lambda row: row["age"] / 20 + 0.5)["policy"], 5, widest=0.3)
    assert "hardly ever take" in estimate(cfg, lambda row: row["age"] / 20 + 5)["reason"]


def test_nothing_is_claimed_where_the_logs_lack_the_action_and_the_place_is_named():
    frame = offers().assign(age=lambda f: f.age // 10 * 10)
    found = estimate(logs_config(frame[(frame.age <= 50) | (frame.action == "email")]), by_age)
    assert found["policy"] == dict(value=None, low=None, high=None) and found["better"] is False
    assert "mostly 'call' where age > 50" in found["reason"]


@pytest.mark.parametrize(
    "frame, columns, rule, reason",
    [
        (offers(300), {}, lambda row: "letter", "the action 'letter', which the logs never show"),
        (offers(600).assign(p=0.1), dict(probability="p"), by_age, "as often as the column of probabilities says"),
        (offers(60), {}, by_age, "they have 60 episodes"),
        (offers(300).assign(step=range(300)), dict(step="step"), by_age, "they have 1 episode,"),
        (offers(300).assign(reward=[1.0] + [0.0] * 299), {}, by_age, "a return other than 0 is too rare"),
    ],
)
def test_other_logs_that_cannot_tell_say_why(frame, columns, rule, reason):
    found = estimate(logs_config(frame, **columns), rule)
    assert reason in found["reason"] and found["gain"]["value"] is None


def test_a_faulty_rule_is_named_with_its_row():
    with pytest.raises(ConfigError, match=r"(?s)The rule failed on the row .*'mood'.*KeyError"):
        estimate(logs_config(offers(300)), lambda row: row["agee"])


def test_a_small_randomised_trial_gives_its_arms_mean_however_it_is_sorted():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 8)), columns=list("abcdefgh")).assign(action=rng.integers(2, size=400))
    frame["reward"] = frame.action + rng.normal(size=400)
    for table in frame, frame.sort_values("action"), frame.sort_values("action", ascending=False):
        found = estimate(logs_config(table, obs="abcdefgh"), lambda row: row["a"] < 99)
        assert found["policy"]["value"] == pytest.approx(frame.reward[frame.action == 1].mean(), abs=0.08)
        assert found["effective_episodes"] > 0.9 * frame.action.sum()


def test_an_action_gets_no_credit_for_the_good_months_in_which_it_was_common():
    rng, day = np.random.default_rng(1), np.arange(4000) * 360 // 4000
    is_good = day // 30 % 2
    frame = offers(4000).assign(action=np.where(rng.random(4000) < 0.25 + 0.5 * is_good, "call", "email"), day=day)
    frame["reward"] = is_good + rng.normal(0, 1, 4000)
    assert holds(estimate(logs_config(frame, time="day"), lambda row: "call")["gain"], 0, widest=0.2)
    assert estimate(logs_config(frame), lambda row: "call")["better"]  # nothing then tells of the months


def test_a_rows_context_holds_nothing_of_its_own_episode():
    episode, values = np.arange(4000) // 10, np.zeros((4000, 1))
    values[episode == 200] = 1
    means = nearby_means(values, np.arange(4000.0), episode)
    assert np.abs(means[episode == 200]).max() < 1e-6 and means[:, 0].max() == pytest.approx(10 / 25)


def test_the_interval_allows_for_a_sharp_peak_in_a_continuous_action():
    rng = np.random.default_rng(1)  # the ages are from seed 0
    frame = offers(3000).assign(action=rng.uniform(0, 10, 3000))
    frame["reward"] = 10 - (frame.action - 5).abs() + rng.normal(0, 1, 3000)
    found = estimate(logs_config(frame), lambda row: 5.0)
    assert holds(found["policy"], 10, widest=1.5) and found["better"]
    assert found["policy"]["value"] == pytest.approx(10, abs=0.2)
    with_another_zero = estimate(logs_config(frame.assign(reward=frame.reward + 1000)), lambda row: 5.0)
    assert with_another_zero["gain"] == pytest.approx(found["gain"], abs=0.02)


def test_a_rare_large_loss_anywhere_in_the_logs_widens_the_interval():
    frame = offers(1000).assign(reward=lambda f: (f.action == "call") + f.reward / 100)
    frame.loc[frame.index[(frame.action == "call") & (frame.age < 50)][0], "reward"] = -400
    found = estimate(logs_config(frame), by_age)
    assert found["policy"]["high"] - found["policy"]["low"] > 2
