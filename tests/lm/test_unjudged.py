"""Which completions count, and how much."""

import numpy as np
import pytest

from ding_lite import serial_pipeline
from ding_lite.config import compile_config
from ding_lite.lm.held_out import half_of
from ding_lite.lm.rewards import RewardConfig, Rewards
from ding_lite.lm.rows import read_rows
from ding_lite.rl_utils.policy_gradient import gae
from ding_lite.rl_utils.returns import group_advantages, leave_one_out
from tests.lm.tiny import config, prompts
from tests.running import checkpoint, metrics, opened_task, result

NAN = np.nan


def test_an_unknown_score_has_no_advantage_and_is_no_part_of_the_baseline():
    scores = np.array([[-1, NAN, -3, NAN], [NAN, -2, NAN, NAN], [NAN] * 4])
    np.testing.assert_allclose(group_advantages(scores), [[0.707, 0, -0.707, 0], [0] * 4, [0] * 4], atol=1e-3)
    assert leave_one_out(scores).tolist() == [[2, 0, -2, 0], [0] * 4, [0] * 4]


def test_evading_one_of_two_rewards_gains_nothing():
    functions = [RewardConfig(function=lambda completions: [], name=name) for name in "ab"]
    each = dict(a=np.array([-0.1, -0.1, -0.1, NAN, NAN, NAN, NAN, NAN]), b=np.array([1, 1, 1, 1, 2, 3, NAN, 4]))
    scores = Rewards(functions, read_rows(prompts(), "", False)).scores_for_learning(each, 4)
    np.testing.assert_array_equal(scores, [0.9, 0.9, 0.9, 0.9, 2, 3, NAN, 4])


def costs_unless_it_starts_with_a_letter(completions):
    return [None if text[:1] in tuple("abc") else -1.0 for text in completions]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["grpo", "rloo", "lm_ppo"])
def test_a_model_does_not_learn_to_be_unjudgeable_nor_is_it_scored_for_that(name):
    serial_pipeline(config(name, steps=30, env=dict(rewards=[costs_unless_it_starts_with_a_letter])))
    shares = [line["collect/unjudged_share"] for line in metrics() if "collect/unjudged_share" in line]
    assert 0 < np.mean(shares[-5:]) < np.mean(shares[:5]) + 0.2
    assert all(line["eval/return_mean"] == -1 for line in metrics() if line.get("eval/unjudged_share", 1) < 1)


@pytest.mark.slow
def test_an_evaluation_that_nothing_judged_is_neither_the_best_nor_a_reason_to_stop():
    def late(completions, trainer_state):
        is_training = len(completions) == 32
        return [-1.0 if is_training or trainer_state.global_step == 2 else None] * len(completions)

    serial_pipeline(config(steps=3, env=dict(rewards=[late], stop_value=-0.5), eval=dict(evaluator=dict(eval_freq=1))))
    assert (result()["best_eval_value"], result()["stop"], checkpoint(name="best")["clock"]["train_iter"]) == (
        -1,
        False,
        2,
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Every reward function")
def test_an_evaluation_has_a_figure_for_each_held_out_row_so_that_its_halves_keep_their_rows():
    def stated(completions, worth):
        return worth

    held_out = [dict(prompt="x " * count + "a", worth=worth) for count, worth in enumerate([1, None, 3, 4, None, 8])]
    task, policy = opened_task(config(env=dict(eval_data=held_out, rewards=[stated])))
    evaluation = task.evaluator(policy).evaluate()
    assert (evaluation.mean, half_of(evaluation, 0).scores, half_of(evaluation, 1).scores) == (4, [1, 3], [4, 8])
    assert half_of(evaluation, 1).other_metrics == {"eval/rewards/stated": 6, "eval/unjudged_share": 1 / 3}


@pytest.mark.slow
def test_the_completions_that_dynamic_sampling_discards_count_as_steps():
    serial_pipeline(config("dapo", steps=1, env=dict(rewards=[lambda completions: [0.0] * len(completions)])))
    assert result()["env_step"] == metrics()[-1]["collect/episodes"] == 4 * 32


def test_by_default_the_score_reaches_the_first_of_128_tokens():
    cfg = dict(env=dict(data=prompts, rewards=["exact_answer"]), policy=dict(type="lm_ppo", model=dict(name="any")))
    learn, zeros, successor = compile_config(cfg).policy.learn, np.zeros(128), np.append(np.arange(1, 128), -1)
    advantage = gae(
        np.eye(128)[-1], zeros, zeros, learn.discount_factor * (successor >= 0), successor, learn.gae_lambda
    )
    assert advantage[0] == 1


@pytest.mark.slow
def test_a_run_resumes_with_the_default_that_it_was_started_with():
    serial_pipeline(config("lm_ppo", learn=dict(gae_lambda=0.95)))
    serial_pipeline(config("lm_ppo", steps=4), resume=True)
    assert checkpoint()["config"]["policy"]["learn"]["gae_lambda"] == 0.95
