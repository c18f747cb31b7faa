"""Tables as people have them, read with no env."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from ding_lite.logs.conditions import give_aways, where
from ding_lite.logs.split import record_of_use, split_of, unused_episodes
from ding_lite.utils.errors import ConfigError
from tests.logs.tables import offers, read, savings


def cells_of(logs):
    return logs.codec.frame(logs.values)


def mixed():
    return pd.DataFrame(
        dict(
            price=[1234.5, np.nan, 0.25, 7.0, 8.0] * 6,
            town=["Köln", "Bonn", None, "Köln", "Bonn"] * 6,
            since=pd.to_datetime(["2024-01-31", "2024-02-01", None, "2024-02-03", "2024-02-04"] * 6),
            action=["call", "none"] * 15,
            reward=np.arange(30) / 4,
        )
    )


def as_a_german_spreadsheet(frame):
    text = frame.to_csv(sep=";", decimal=",", index=False, date_format="%d.%m.%Y").replace("1234,5", "1.234,50 €")
    Path("logs.csv").write_bytes(f"Angebote;;;;\r\n{text}".replace("\n;", "\nn/a;").encode("cp1252"))
    return "logs.csv"


def as_a_workbook(frame):
    frame.to_excel("logs.xlsx", index=False)
    return "logs.xlsx"


def as_a_folder(frame):
    Path("months").mkdir()
    frame[:10].to_csv("months/2.csv", index=False)
    frame[10:20].iloc[:, ::-1].to_csv("months/9.csv", index=False, sep=";", decimal=",")
    frame[20:].to_excel("months/10.xlsx", index=False)
    Path("months/notes.txt").write_text("Exported by the CRM.")
    return "months"


def as_a_list(frame):
    folder = as_a_folder(frame)
    return [f"{folder}/{name}" for name in ("2.csv", "9.csv", "10.xlsx")]


@pytest.mark.parametrize("save", [as_a_german_spreadsheet, as_a_workbook, as_a_folder, as_a_list])
def test_a_saved_table_reads_as_its_dataframe(save):
    source = save(mixed())
    saved, clean = (read(data, obs=["price", "town", "since"]) for data in (source, mixed()))
    pd.testing.assert_frame_equal(cells_of(saved), cells_of(clean))
    assert saved.checksum == clean.checksum
    # The first date is a Wednesday, 19,753 days after 1970 began. The gaps get the medians, 7.5 and 2 February.
    assert clean.steps.obs["numbers"][:3].tolist() == [[1234.5, 19753], [7.5, 19754], [0.25, 19755]]
    assert clean.steps.obs["labels"][:3].tolist() == [[0, 2, 2, 0], [1, 1, 3, 0], [0, 0, 4, 1]]
    assert clean.codec.action.choices == [["call"], ["none"]]


def test_a_pattern_names_several_files_and_one_that_lacks_a_column_is_named():
    offers(30).to_csv("a1.csv", index=False)
    offers(20, 1).to_csv("a2.csv", index=False)
    assert len(read("a*.csv", obs=["age"]).episode) == 50
    offers(20, 2).drop(columns="age").to_csv("a3.csv", index=False)
    with pytest.raises(ConfigError, match=r"a3\.csv has no column 'age'"):
        read("a*.csv", obs=["age"])
    with pytest.raises(ConfigError, match=r"a1\.csv twice"):
        read(["a1.csv", "a*.csv"], obs=["age"])
    offers(30)[10:].to_csv("b.csv", index=False)
    with pytest.raises(ConfigError, match=r"20 rows of b\.csv are in an earlier file too"):
        read(["a1.csv", "b.csv"], obs=["age"])


@pytest.mark.parametrize(
    "column, row, cell, message",
    [
        ("age", 7, "4o", r"column 'age' holds '4o' in row 7"),
        ("age", 7, np.inf, r"column 'age' holds inf in row 7"),
        ("action", 3, None, r"column 'action' is empty in row 3"),
        ("reward", 3, None, r"column 'reward' is empty in row 3"),
        ("p", 2, 0.0, r"column 'p' holds 0 in row 2"),
        ("day", 9, "soon", r"'soon' in row 9"),
    ],
)
def test_a_bad_cell_is_refused_with_its_row(column, row, cell, message):
    frame = offers(60).assign(day="2024-03-01").astype({column: object})
    frame.loc[row, column] = cell
    with pytest.raises(ConfigError, match=message):
        read(frame, obs=["age", "day"], probability="p")


@pytest.mark.parametrize(
    "more, obs, message",
    [
        (dict(who=[f"C{row}" for row in range(60)]), ["who"], "as an id or free text"),
        (dict(day=["01/02/2024", "02/01/2024"] * 30), ["day"], "either number could be the month"),
        ({}, ["age", "reward"], "both the reward and part of obs"),
    ],
)
def test_a_column_that_cannot_be_an_observation_is_refused(more, obs, message):
    with pytest.raises(ConfigError, match=message):
        read(offers(60).assign(**more), obs=obs, reward="reward")


def test_labels_are_one_whatever_their_case_and_rare_ones_are_read_alike():
    logs = read(offers(13).assign(town=["Bonn"] * 6 + [" bonn"] * 5 + ["Ulm", "Aue"]), obs=["town"])
    assert logs.codec.obs[0].labels == ["Bonn", "Aue", "Ulm"]
    assert logs.steps.obs["labels"][:, 0].tolist() == [0] * 11 + [1, 1]


@pytest.mark.parametrize(
    "cells, declared, choices, bounds",
    [
        ([0, 5, 10] * 20, None, [[0], [5], [10]], None),
        (["5%", "10%"] * 30, None, [[0.05], [0.1]], None),
        (["TRUE", "FALSE"] * 30, None, [[False], [True]], None),
        (["yes", "no"] * 30, None, [["no"], ["yes"]], None),
        (np.arange(60), None, [], ([0], [59])),
        ([0, 5, 10] * 20, spaces.Box(-1, np.inf, (1,)), [], ([-1], [10])),
        ([0, 2] * 30, spaces.Discrete(3), [[0], [1], [2]], None),
        (["b", "a"] * 30, ["b", "c", "a"], [["b"], ["c"], ["a"]], None),
    ],
)
def test_the_action_space_comes_from_the_cells_or_the_declaration(cells, declared, choices, bounds):
    action = read(offers(60).assign(action=cells), dict(action_space=declared), obs=["age"]).codec.action
    assert repr(action.choices) == repr(choices)
    assert [(each.low, each.high) for each in action.controls] == ([bounds] if bounds else [])


@pytest.mark.parametrize(
    "declared, message",
    [
        (dict(action_space=["call"]), r"holds \['email'\], which env.action_space does not list"),
        (dict(observation_space={"mod": ["keen"]}), "it names 'mod'"),
    ],
)
def test_a_declaration_that_the_table_contradicts_is_refused(declared, message):
    with pytest.raises(ConfigError, match=message):
        read(offers(60), declared, obs=["mood"])


def test_many_whole_numbers_are_codes_if_they_have_probabilities_or_are_named_as_ids():
    frame = offers(60).assign(item=range(60), item_id=range(60))
    for columns, count in (
        (dict(action="item"), 0),
        (dict(action="item_id"), 60),
        (dict(action="item", probability="p"), 60),
    ):
        assert len(read(frame, obs=["age"], **columns).codec.action.choices) == count


def test_several_action_columns_have_only_the_combinations_that_were_logged():
    frame = offers(60).assign(action=["call", "call", "email"] * 20, gift=[0, 5, 0] * 20)
    logs = read(frame, obs=["age"], action=["action", "gift"])
    assert logs.codec.action.choices == [["call", 0], ["call", 5], ["email", 0]]
    assert logs.steps.action["choice"][:3, 0].tolist() == [0, 1, 2]


def test_rows_are_put_into_episodes_by_their_time():
    frame = savings(3, 2).assign(date=lambda f: pd.Timestamp("2024-01-01") + pd.to_timedelta(f.step, unit="D"))
    logs = read(frame.drop(columns="step").iloc[[1, 0, 4, 3, 5, 2]], obs=["saved"])
    assert logs.steps.reward.tolist() == pytest.approx(frame.reward[[0, 1, 4, 5, 2, 3]].tolist())
    assert (logs.step.tolist(), logs.steps.terminated.tolist()) == ([0, 1] * 3, [False, True] * 3)


def test_the_next_observation_may_be_empty_after_an_ending():
    frame = pd.DataFrame(dict(x=["a", "b"], next_x=["b", None], action=[0, 1], reward=1, terminated=["no", "yes"]))
    logs = read(frame, obs=["x"], next_obs=["next_x"])
    assert logs.episode.tolist() == [0, 0] and logs.can_be_learnt.all()


def test_the_split_keeps_episodes_whole_and_the_latest_for_the_estimate():
    frame = savings(200)
    assert [len(part) for part in split_of(read(frame, obs=["saved"]))[:3]] == [110, 30, 60]
    dated = frame.assign(date=pd.Timestamp("2024-01-01") - pd.to_timedelta(frame.episode, unit="D"))
    assert split_of(read(dated, obs=["saved"])).final.tolist() == list(range(60))


def test_the_step_and_the_date_keep_their_roles_in_the_observation():
    frame = savings(3, 2).assign(date="2024-01-31")[::-1]
    logs = read(frame, obs=["saved", "step", "date"])
    assert logs.values["step"][:, 0].tolist() == [0, 1] * 3 and logs.time.tolist() == [19753] * 6


@pytest.mark.parametrize("as_given", [str, pd.Period])
def test_a_month_is_a_time(as_given):
    frame = offers(2).assign(date=pd.Categorical([as_given("1970-01"), as_given("1970-02")]))
    assert read(frame, obs=["age"]).time.tolist() == [0, 31]


def test_episodes_that_had_no_time_to_end_are_not_scored():
    frame = savings(500).assign(day=lambda f: f.episode + 100 * f.step, terminated=lambda f: f.step == 3)
    split = split_of(read(frame[frame.day < 500], obs=["saved"], time="day"))
    assert split.final.tolist() == list(range(144, 206)) and split.learning[-1] == 499


def test_a_policy_is_never_scored_on_the_episodes_that_made_it():
    def unused(frame, earlier):
        logs = read(earlier.assign(x=earlier.age + earlier.reward), obs=["x"])
        return unused_episodes(
            read(frame.assign(x=frame.age + frame.get("old", frame.reward)), obs=["mood", "x"]),
            record_of_use(logs, split_of(logs)),
        ).tolist()

    grown = offers(400)
    assert unused(grown, grown) == split_of(read(grown, obs=["age"])).final.tolist()
    assert unused(grown.assign(old=grown.reward, reward=0), grown) == unused(grown, grown)
    assert unused(offers(400, seed=1), grown) == list(range(400))
    for overlapping in grown, grown[:200][::-1]:
        with pytest.raises(ConfigError, match="has episodes that the policy learnt from"):
            unused(overlapping, grown[:200])
    dated = grown.assign(date=pd.date_range("2024-01-01", periods=400))
    assert unused(dated, dated[:200]) == list(range(140, 400))


def test_a_column_that_gives_away_the_action_or_the_reward_is_pointed_out():
    frame = offers().assign(reward=lambda f: f.reward + np.random.default_rng(1).normal(0, 1, len(f)))
    frame = frame.assign(minutes=np.where(frame.action == "call", frame.age / 10, np.nan), revenue=2 * frame.reward + 1)
    found = give_aways(read(frame, obs=["age", "mood", "minutes", "revenue"]))
    assert [sentence.partition(".")[0] for sentence in found] == [
        "Column 'minutes' gives away the action",
        "Column 'revenue' gives away the reward",
    ]


def test_rows_are_described_by_their_columns_and_chance_is_not():
    frame = offers().assign(age=lambda f: f.age // 10 * 10)
    logs, rows = read(frame, obs=["age", "mood"]), np.arange(len(frame))
    conditions = where(logs, rows, ((frame.age > 50) & (frame.mood == "keen")).to_numpy()).split(" and ")
    assert "age > 50" in conditions and {"mood is 'keen'", "mood is not 'cool'"} & set(conditions)
    assert where(logs, rows, np.random.default_rng(1).random(len(rows)) < 0.3) == ""


@pytest.mark.parametrize("has_a_time", [True, False])
def test_a_date_that_advances_with_the_decisions_gives_its_weekday_alone_and_a_birthday_its_day_too(has_a_time):
    frame, rng = offers(300), np.random.default_rng(1)
    date = pd.date_range("2024-01-01", periods=300)
    frame["due"] = date + pd.to_timedelta(rng.integers(1, 5, 300), "D")
    frame["born"] = pd.Timestamp("2000-01-01") + pd.to_timedelta(rng.integers(300, size=300), "D")
    if has_a_time:
        frame = frame.assign(date=date).sample(frac=1, random_state=1)
    due, born = read(frame, obs=["due", "born"]).codec.obs
    assert (due.parts, born.parts) == (["weekday"], ["days", "weekday"])
