"""What counts in an evaluation's score, and how evaluations are ranked."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from ding_lite import serial_pipeline
from ding_lite.envs import BaseEnv, BaseEnvTimestep
from ding_lite.experiment.progress import ProgressMeter, RunStatus
from ding_lite.lm.held_out import half_of
from ding_lite.worker.evaluation import FAILED, SUCCESS, EvalRequest, Evaluation
from ding_lite.worker.evaluator import UNTRAINED_STEP_LIMIT
from ding_lite.worker.ranking import Ranking
from tests.running import config, metrics, result
from tests.toy_envs import Counter
from tests.worker.test_workers import evaluator_of


class Brittle(BaseEnv):
    """Three steps pay `pay` each. About half of the scenarios break the simulator at the second."""

    action_space = spaces.Discrete(2)
    pay = 1.0

    def reset(self):
        self.breaks, self.steps = np.random.rand() < 0.5, 0
        return np.zeros(1)

    def step(self, action):
        self.steps += 1
        return BaseEnvTimestep(np.zeros(1), self.pay, self.steps == 3, {"abnormal": self.breaks and self.steps == 2})


@pytest.mark.parametrize(("pay", "finished", "failed"), [(1.0, 3, 1), (-1.0, -3, -3)])
def test_a_failed_episode_scores_its_rewards_so_far_but_never_more_than_a_finished_one(pay, finished, failed):
    evaluation = evaluator_of(type("Paying", (Brittle,), dict(pay=pay)), 3, 20).evaluate()
    has_failed = np.array(evaluation.figures[FAILED], bool)
    assert evaluation.scores == np.where(has_failed, failed, finished).tolist()
    assert 0 < evaluation.other_metrics[FAILED] == has_failed.mean() < 1


def test_failed_episodes_keep_a_run_from_ending_as_solved_and_are_in_its_verdict():
    serial_pipeline(config(Brittle, "ppo", 128, env_keys=dict(stop_value=0, n_evaluator_episode=20)))
    assert not result()["stop"] and result()["eval_value"] > 0 and "The env failed in" in result()["verdict"]


def test_the_three_purposes_share_no_seed():
    seeds = [EvalRequest(purpose, 2).seeds([5, 6, 7]) for purpose in ("training", "choice", "score")]
    assert [len(each) for each in seeds] == [3, 6, 6] and len({seed for each in seeds for seed in each}) == 15


@pytest.mark.parametrize(
    ("challenger", "is_better"),
    [
        ([11, 22, 33], False),  # leads of 1, 2 and 3: 2 ± 2.48
        ([12, 23, 34], True),  # 3 ± 2.48
        ([10, 20, 30], False),
        ([90, 19, 29], False),
    ],
)
def test_the_best_must_lead_by_more_than_luck_episode_by_episode(challenger, is_better):
    assert Ranking().is_clearly_better(Evaluation(challenger, [1] * 3), Evaluation([10, 20, 30], [1] * 3)) == is_better


def test_a_policy_that_breaks_the_env_more_often_never_wins():
    whole, failing = Evaluation([1] * 4, [1] * 4), Evaluation([9] * 4, [1] * 4, {FAILED: 0.25}, {FAILED: [1, 0, 0, 0]})
    assert Ranking().rank(whole.metrics()) > Ranking().rank(failing.metrics())
    assert not Ranking().is_clearly_better(failing, whole)


def test_success_that_was_never_mentioned_is_failure():
    succeeding = Evaluation([0] * 3, [1] * 3, {SUCCESS: 1}, {SUCCESS: [1] * 3})
    ranking, silent = Ranking().by("success_rate"), Evaluation([5] * 3, [1] * 3)
    assert SUCCESS not in ranking.ranked_metrics(silent)
    assert ranking.is_clearly_better(succeeding, silent) and not ranking.is_clearly_better(silent, succeeding)


def test_the_halves_of_a_fixed_set_share_no_row_even_where_some_are_unscored():
    figures = {"eval/return_mean": [1, 2, np.nan, 4, 5], "eval/length_mean": [1] * 5, "eval/x": [0, 1, 2, 3, 4]}
    whole = Evaluation([1, 2, 4, 5], [1] * 4, {}, figures)
    assert (half_of(whole, 0).scores, half_of(whole, 1).scores, half_of(whole, 0).other_metrics) == (
        [1, 5],
        [2, 4],
        {"eval/x": 2},
    )


def test_training_starts_without_waiting_for_an_untrained_policys_long_episode(capsys):
    evaluation_steps = []

    class Long(Counter):
        def step(self, action):
            if self.length > 10:
                evaluation_steps.append(1)
            return super().step(action)

    class Starts:
        def after_collect(self, run, metrics):
            assert len(evaluation_steps) < UNTRAINED_STEP_LIMIT + 10
            raise KeyboardInterrupt

    held_out = dict(env=dict(length=9000, evaluator_env_num=1))
    with pytest.raises(KeyboardInterrupt):
        serial_pipeline(config(Long, "ppo", evaluation=held_out, log_level="info"), callbacks=[Starts()])
    assert not any("eval/return_mean" in line for line in metrics()) and "not scored" in capsys.readouterr().out


def test_the_display_shows_an_evaluations_progress_in_place_of_a_pace_of_zero():
    evaluator, shown = evaluator_of(Counter, 1, 3), []
    evaluator.evaluate(watch=lambda *_: shown.append(evaluator.activity))
    assert (shown[0], shown[-1]) == ("0 of 3 episodes, 0 steps", "2 of 3 episodes, 14 steps")
    phrases = ProgressMeter(lambda: RunStatus(0, None, None, None, None, None, shown[-1])).phrases()
    assert phrases == ["0 steps", "evaluating: 2 of 3 episodes, 14 steps"]


def test_random_play_does_not_draw_the_envs_own_numbers():
    class Echo(VectorEnv):
        metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        single_observation_space = single_action_space = spaces.Discrete(5)

        def __init__(self, num_envs):
            self.num_envs = num_envs

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.wanted = self.np_random.integers(5, size=self.num_envs)
            return self.wanted, {}

        def step(self, actions):
            reward, done = 1.0 * (actions == self.wanted), np.ones(self.num_envs, bool)
            return self.reset()[0], reward, done, ~done, {}

    serial_pipeline(config(Echo, "ppo", 128, env_keys=dict(n_evaluator_episode=200)))
    for line in metrics()[-1], result()["policy"]["metrics"]:
        assert line["eval/baseline/random"] == pytest.approx(0.2, abs=0.1)


def test_an_evaluation_waits_to_borrow_the_envs_until_a_training_episode_has_ended():
    one_env = dict(collector_env_num=1, evaluator_env_num=0, n_evaluator_episode=1, length=150, stop_value=1e9)
    options = dict(collect=dict(n_sample=20), eval=dict(evaluator=dict(eval_freq=None)))
    serial_pipeline(config(Counter, "a2c", 400, env_keys=one_env, policy_keys=options))
    assert metrics()[-1]["collect/episodes"] == 2
