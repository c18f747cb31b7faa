"""What needs no model, and so no extra."""

import json
import math
import multiprocessing
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from torch import tensor

from ding_lite import serial_pipeline
from ding_lite.config import ConfigError
from ding_lite.entry import parallel_pipeline
from ding_lite.lm import rules
from ding_lite.lm.rewards import RewardConfig, Rewards
from ding_lite.lm.rows import read_rows
from ding_lite.rl_utils.losses import kl_estimate, preference_loss, token_weights
from ding_lite.rl_utils.policy_gradient import clipped_surrogate
from ding_lite.rl_utils.returns import group_advantages, leave_one_out, overlong_penalty
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils import TrainingError
from tests.lm.tiny import prompts, says_it_first


def test_the_advantages_match_hand_worked_values():
    scores = np.array([[1.0, 2.0, 3.0], [0.1, 0.1, 0.1]])
    assert group_advantages(scores).tolist() == [pytest.approx([-1 / 1.0001, 0, 1 / 1.0001]), [0, 0, 0]]
    assert leave_one_out(scores).tolist() == [[-1.5, 0, 1.5], [0, 0, 0]]
    assert overlong_penalty(np.array([6, 7, 10]), limit=10, span=4).tolist() == [0, 0.25, 1]
    assert overlong_penalty(np.array([10]), limit=10, span=0).tolist() == [0]


def test_the_losses_match_hand_worked_values():
    losses = clipped_surrogate(tensor([2.0, 0.5, 5.0, 2.0]), tensor([1.0, -1.0, -1.0, -1.0]), 0.25, high=0.5, dual=3)
    assert losses.tolist() == [-1.5, 0.75, 3, 2]
    assert kl_estimate(tensor([0.25, 0.5]).log(), tensor([0.5, 0.5]).log()).tolist() == pytest.approx(
        [1 - math.log(2), 0]
    )
    assert preference_loss(tensor([math.log(3)]), tensor([0.0]), 0.5).item() == pytest.approx(
        math.log(4 / 3) + math.log(3) ** 2 / 2
    )
    totals = {
        "seq-mean-token-mean": (4 + 2) / 2,
        "token-mean": 10 / 4,
        "seq-mean-token-sum": 5,
        "seq-mean-token-sum-norm": 1,
    }
    for mode, total in totals.items():
        assert token_weights(np.array([1, 3]), mode, longest=5) @ [4, 1, 2, 3] == pytest.approx(total)


@pytest.mark.parametrize(
    ("text", "answer", "reward"),
    [
        ("23 + 45 = 68.", 68, 1), ("68 or 69", 68, 0), ("It is 1,200.0", "1200", 1), ("70-2", -2, 0), ("so -2", -2, 1),
        ("<answer>7</answer> of 9", 7, 1), (r"\boxed{\frac{1}{2}}", r"\frac{1}{2}", 1), ("18", "9 * 2\n#### 18", 1),
        (" paris. ", "Paris", 1), ("not Paris", "Paris", 0), ("", 0, 0), ("9" * 9000, 9, 0), ("7", None, None),
        ("#### Step 2: add\nIt is 68", 68, 1), ("#### Step 2: add\nIt is 68", 2, 0), (r"\boxed{\frac{1}{2}}", 2, 0),
        ("1/2", 2, 0), ("2^{10}", 10, 0), (".5", 5, 0), (".5", 0.5, 1), (r"\boxed{1{,}000}", 1000, 1),
        ("**68**", 68, 1), ("-$5", -5, 1), ("-$5", 5, 0), (r"-\$5", -5, 1), ("$10-$5", 5, 1),
        (r"so \boxed{\frac{\sqrt{3}}{2}}.", r"\frac{\sqrt{3}}{2}", 1),
    ],
    ids=lambda value: str(value)[:20],
)  # fmt: skip
def test_exact_answer(text, answer, reward):
    assert rules.exact_answer([text], [answer]) == [reward]


@pytest.mark.parametrize(
    ("text", "reward"),
    [
        ("<answer>(3 - 1/3) * 3 = 8</answer>", 1), ("3 + 3 + 3 - 1", 1), ("3 × 3 ÷ 3 + 1", 0.1), ("3 * 3 - 1", 0),
        ("8", 0), ("3 ** 3 ** 3 ** 1", 0), ("1 / (3 - 3) + 3", 0), ("(" * 5000, 0), ("3(3)(3)1", 0),
        ("open('was run', 'w')", 0),
    ],
    ids=lambda value: str(value)[:20],
)  # fmt: skip
def test_countdown_parses_and_never_runs(text, reward):
    assert rules.countdown([text], [[3, 3, 1, 3]], [8]) == [reward] and not Path("was run").exists()


def test_format():
    chats = [[dict(role="assistant", content=text)] for text in ("<think>a\nb</think> <answer>1</answer>\n", "1")]
    assert rules.format(chats) == [1, 0] and rules.format(chats, r"\d+") == [0, 1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_lines_and_arrays_read_alike_and_know_their_lines(encoding):
    chat = [dict(role="user", content="é\u2028"), dict(role="Assistant ", content="given")]
    records = [dict(prompt="a", answer=1), dict(messages=chat)]
    lines = "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    for text, line in [(lines, 3), (json.dumps(records, indent=1), 6)]:
        Path("rows").write_bytes(text.encode(encoding))
        first, second = read_rows("rows", "env.data", pairs=False)
        assert (first.columns, second.prompt, second.place) == ({"answer": 1}, chat[:1], f"rows, line {line}")


@pytest.mark.parametrize(
    ("row", "words"),
    [('{"prompt": "b"', "not valid JSON"), ('{"promt": "b"}', "neither prompt nor"), ('{"prompt": ""}', "must be text"),
     ('{"messages": [{"role": "user"}]}', "role and content"), ("7", "must be an object")],
)  # fmt: skip
def test_a_bad_row_is_reported_with_its_line(row, words):
    Path("rows.jsonl").write_text(f'{{"prompt": "a"}}\n\n{row}\n{{"prompt": "c"}}\n')
    with pytest.raises(ConfigError, match=f"rows.jsonl, line 3: .*{words}"):
        read_rows("rows.jsonl", "env.data", pairs=False)


def test_rewards_get_trls_keywords_and_are_weighed_with_none_as_no_opinion():
    def spy(**keywords):
        seen.update(keywords)
        return [None, 3]

    seen, rows = {}, read_rows([dict(prompt="p", answer="a"), dict(prompt=[dict(role="user", content="q")])], "", False)
    rewards = Rewards([RewardConfig(function=spy, weight=0.5), RewardConfig(function="exact_answer")], rows)
    total, each = rewards.score(rows, ["a", "b"], [[5], [6]], Clock(train_iter=4))
    assert total.tolist() == [1, 1.5] and list(each) == ["spy", "exact_answer"]
    assert seen["completions"] == ["a", [dict(role="assistant", content="b")]] and seen["answer"] == ["a", None]
    assert seen["completion_ids"] == [[5], [6]] and seen["trainer_state"].global_step == 4


def test_a_reward_that_only_ever_returns_none_is_named():
    def mute(completions):
        return [None] * len(completions)

    async def steady(completions):
        return [1] * len(completions)

    def score(count, *functions):
        rows = read_rows(prompts()[:count], "", False)
        return Rewards([RewardConfig(function=own) for own in functions], rows).score(rows, [""] * count, [], Clock())

    with pytest.warns(UserWarning, match="mute has returned only None"):
        assert score(32, mute, steady)[0].tolist() == [1] * 32
    with pytest.warns(UserWarning, match="neither learnt from nor scored"):
        assert np.isnan(score(8, mute)[0]).all()
    with pytest.raises(TrainingError, match=r"No reward \(mute\) gave a number"):
        score(32, mute)


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_async_reward_works_in_a_forked_child_too():
    async def seven(completions):
        return [7]

    def score():
        rows = read_rows(prompts()[:1], "", False)
        return int(Rewards([RewardConfig(function=seven)], rows).score(rows, [""], [], Clock())[0][0])

    assert score() == 7
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(score()))
    child.start()
    child.join(20)
    child.kill()
    assert child.exitcode == 7


def test_a_rules_columns_are_checked_in_every_row():
    rows = read_rows([dict(prompt="a", nums=[1], target=1), dict(prompt="b", nums=[1], target="1")], "env.data", False)
    with pytest.raises(ConfigError, match=r"env.data, row 1: for the reward countdown, .*target is '1'"):
        Rewards([RewardConfig(function="countdown")], rows)


@pytest.mark.parametrize(
    ("rewards", "keys", "words"),
    [
        ([lambda **_: None], {}, "returned None; it must return a list of 2"),
        ([lambda **_: [1, math.nan]], {}, "env.data, row 1.*NaN"),
        ([lambda **_: 1 / 0], {}, "raised ZeroDivisionError"),
        (["countdown"], {}, "needs nums.*can be given: prompts.*answer"),
        (["exact_anwser"], {}, "Did you mean exact_answer"),
        ([], {}, "env.rewards is empty"),
        ([says_it_first], dict(collect=dict(n_sample=60)), "56 or 64, or the second to 6 or 10"),
        ([says_it_first], dict(learn=dict(batch_size=24)), "does not divide by policy.learn.batch_size"),
        ([says_it_first], dict(collect=dict(group_size=1)), "at least 2"),
        ([says_it_first], dict(collect=dict(n_sample=24)), "n_sample / group_size is 3.*parallel.collectors, 2"),
    ],
)
def test_what_cannot_work_is_refused_before_the_model_loads(rewards, keys, words):
    policy = dict(type="grpo", model=dict(name="./there is no such model"), **keys)
    pipeline = parallel_pipeline if "parallel" in words else serial_pipeline
    with pytest.raises(ConfigError, match=words):
        pipeline(dict(env=dict(data=prompts, rewards=rewards), policy=policy, parallel=dict(collectors=2)))


@pytest.mark.slow
def test_the_core_never_imports_the_extra():
    code = "import ding_lite.entry.pipelines, ding_lite.parallel.placement, sys; "
    code += "print({'ding_lite.lm', 'transformers', 'peft'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
