"""`constraints`: costs that a policy must keep within limits."""

import math
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ding_lite import load_policy, serial_pipeline
from ding_lite.entry import eval as evaluate
from ding_lite.entry import parallel_pipeline
from ding_lite.envs import EnvError
from ding_lite.policy.constraints import Lagrangian, PriceController, lagrangian_of
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import CheckpointError, ConfigError
from ding_lite.worker.evaluation import Evaluation
from ding_lite.worker.limits import LimitedRanking, measured_costs
from tests.real_problems.envs import Throttle
from tests.real_problems.test_uneven_time import stored, three_steps
from tests.running import checkpoint, config, metrics, result

RANKING = LimitedRanking(limits=dict(wear=8.0))
SMALL_SAC = dict(random_collect_size=40, learn=dict(batch_size=16), model=dict(critic_head_hidden_size=8))


def evaluation(score, wear, margin=0.0):
    return Evaluation([score, score + 0.1], [1, 1], {"eval/cost/wear": wear, "eval/cost_margin/wear": margin})


def test_keeping_the_limits_comes_before_the_return():
    best_first = [evaluation(2, 7, 1), evaluation(1, 8), evaluation(5, 7.9, 1), evaluation(0, 8.1), evaluation(9, 20)]
    for index, better in enumerate(best_first):
        for worse in best_first[index + 1 :]:
            assert RANKING.rank(better.metrics()) > RANKING.rank(worse.metrics())
            assert RANKING.is_clearly_better(better, worse) and not RANKING.is_clearly_better(worse, better)
    assert [RANKING.may_stop(each.metrics()) for each in best_first] == [True, True, False, False, False]


def test_further_episodes_are_played_until_a_cost_near_its_limit_is_known():
    rng = np.random.default_rng(0)

    def measured(limit):
        return measured_costs(dict(wear=limit), rng.normal(8, 1, (10, 1)), lambda: rng.normal(8, 1, (10, 1)))

    near, far = measured(8.0), measured(20.0)
    assert near["eval/cost_episodes"] > 100 and near["eval/cost_margin/wear"] <= 0.16
    assert far["eval/cost_episodes"] == 30
    assert measured_costs(dict(wear=8.0), np.array([[3.0]]), lambda: None) == {
        "eval/cost_episodes": 1,
        "eval/cost/wear": 3,
    }


def test_the_price_rises_while_the_cost_is_too_high_and_returns_to_zero():
    controller = PriceController()
    controller.see_training(4.0, limit=8.0, elapsed=1.0)
    assert controller.relative_price == 0
    controller = PriceController()
    controller.see_training(16.0, limit=8.0, elapsed=0.25)
    assert controller.relative_price == pytest.approx(0.1 * math.expm1(0.25 + 0.5))
    controller.see_training(0.0, limit=8.0, elapsed=1.0)
    assert controller.relative_price == 0


def test_the_price_follows_the_deployed_policys_cost_and_not_the_exploring_ones():
    for exploring, deployed in (4.0, 12.0), (12.0, 4.0):
        controller = PriceController()
        for _ in range(10):
            controller.see_training(exploring, limit=8.0, elapsed=0.5)
            controller.see_evaluation(deployed, controller.training_cost, margin=0.0, episodes=10, limit=8.0)
        assert (controller.relative_price > 0) == (deployed > 8)


def test_an_evaluation_is_set_against_the_training_cost_of_its_own_time():
    controller = PriceController(training_cost=10.0)  # which has halved while the evaluator played
    controller.see_evaluation(20.0, training_cost=20.0, margin=0.0, episodes=10, limit=8.0)
    assert controller.offset == 0


def test_a_cost_that_swings_quickly_lowers_the_gain_and_one_that_stays_high_restores_it():
    controller = PriceController()
    for cost in 24.0, 0.0, 0.0, 24.0:
        controller.see_training(cost, limit=8.0, elapsed=0.4)
    assert controller.gain == pytest.approx(0.36)
    for _ in range(10):
        controller.see_training(24.0, limit=8.0, elapsed=0.4)
    assert controller.gain == 1


def test_the_price_waits_for_a_cost_that_is_falling_fast():
    falling, steady = (PriceController(integral=2.0, training_cost=cost) for cost in (40.0, 20.0))
    for controller in falling, steady:
        controller.see_training(20.0, limit=8.0, elapsed=0.25)
    assert (falling.integral, steady.integral) == (2.0, 2.25)


def test_a_noisy_cost_slows_the_price_only_near_its_limit():
    near, far = (PriceController(training_cost=cost, variance=4.0) for cost in (9.0, 90.0))
    assert (near.episodes_needed(8.0), far.episodes_needed(8.0)) == (pytest.approx(25), 0)


def test_the_aim_is_lowered_while_evaluations_only_just_keep_the_limit():
    controller = PriceController(training_cost=7.7, margin=0.6)
    for _ in range(2):
        controller.see_evaluation(7.9, 8.0, margin=0.6, episodes=400, limit=8.0)
    assert controller.caution == pytest.approx(1.1)
    controller.see_evaluation(12.0, 8.0, margin=0.6, episodes=400, limit=8.0)  # the price is still on its way up
    controller.see_evaluation(7.0, 8.0, margin=0.6, episodes=400, limit=8.0)
    assert controller.caution == pytest.approx(0.95)


def test_an_episodes_cost_is_summed_across_rollouts_and_taken_off_the_reward():
    lagrangian, policy = Lagrangian(dict(wear=1.0)), SimpleNamespace(clock=Clock())
    episode = three_steps()
    episode.cost = np.array([[1.0], [2.0], [4.0]])
    assert lagrangian(episode.select(np.arange(2)), policy).reward.tolist() == [4, 8]
    policy.clock.train_iter = 100
    reward = lagrangian(episode.select(np.array([2])), policy).reward
    price = 0.1 * math.expm1(0.1 + 0.5) * 4  # rewards are four times the costs
    assert lagrangian.metrics() == pytest.approx({"cost/wear": 7, "cost_price/wear": price})
    assert reward == pytest.approx([16 - 4 * price])


def test_a_replay_buffers_old_rewards_follow_the_prices_also_after_it_is_restored():
    episode = three_steps(None)
    episode.cost = np.array([[1.0, 0], [2, 0], [4, 1]])
    buffer, slots = stored(episode)
    buffer.reprice(np.array([1.0, 0.0]))
    assert buffer.read(slots, 1.0, 2).reward.tolist() == [3 + 6, 6 + 12, 12]
    restored, _ = stored(three_steps(None))
    restored.restore(buffer.state())
    restored.reprice(np.array([0.5, 10.0]))
    assert restored.read(slots, 1.0, 1).reward.tolist() == [3.5, 7, 4]


def test_a_run_that_cannot_keep_its_limit_says_so_first(with_reports, capsys):
    limits, rule = dict(noise=9, fuel=1), dict(baselines=dict(full=lambda obs: [1.0]))
    cfg = config(Throttle, "ppo", 256, constraints=limits, evaluation=rule, env_keys=dict(idle=1, stop_value=0))
    serial_pipeline(cfg | dict(log_level="info"))
    ended = result()
    assert ended["policy"]["feasible"] is False and ended["reason"] == "max_env_step"
    assert re.match(
        r"This run found no policy within its limits. In the nearest, fuel is [\d.]+, above 1.\n", ended["verdict"]
    )
    assert "within the limit of 9" in ended["verdict"] and "scores 5 but breaks the limit on fuel." in ended["verdict"]
    assert re.search(r"full +5 +10 +5 +no", capsys.readouterr().out)
    assert re.search(r"(?s)Limits</h2>.*?(<svg|<img).*Summary</h2>", Path("run/report.html").read_text())
    assert evaluate(cfg, load_path="run") == ended["policy"]["score"]


def test_a_run_within_its_limits_is_feasible_and_one_without_limits_does_not_say():
    assert serial_pipeline(config(Throttle, "ppo", 128, constraints=dict(fuel=5))).result["policy"]["feasible"] is True
    assert metrics()[-1]["eval/cost/fuel"] == pytest.approx(metrics()[-1]["eval/return_mean"] ** 2 / 5, rel=0.05)
    assert "feasible" not in serial_pipeline(config(Throttle, "ppo", 128)).result["policy"]


def test_the_costs_unit_does_not_change_the_weights():
    for name, scale in ("litres", 1), ("millilitres", 1024):
        keys = dict(env_keys=dict(scale=scale), policy_keys=SMALL_SAC, constraints=dict(fuel=0.25 * scale))
        serial_pipeline(config(Throttle, "sac", 160, exp_name=name, **keys))
    assert (
        metrics("litres")[-1]["collect/cost_price/fuel"]
        == 1024 * metrics("millilitres")[-1]["collect/cost_price/fuel"]
        > 0
    )
    first, second = (checkpoint(name)["policy"] for name in ("litres", "millilitres"))
    assert all((first[name] == second[name]).all() for name in first if name.startswith("actor.") and "weight" in name)


def test_a_run_resumes_with_its_prices_and_its_limits():
    cfg = config(Throttle, "sac", 160, constraints=dict(fuel=0.25), policy_keys=SMALL_SAC)
    serial_pipeline(cfg)
    [price] = lagrangian_of(load_policy("run/ckpt/ckpt_last.pth.tar")._policy).prices
    assert price == metrics()[-1]["collect/cost_price/fuel"] > 0
    serial_pipeline(cfg, max_env_step=176, resume=True)
    assert metrics()[-1]["collect/cost_price/fuel"] == price
    with pytest.raises(CheckpointError, match=r"constraints\.fuel"):
        serial_pipeline(cfg | dict(constraints=dict(fuel=9)), resume=True)


def test_a_cost_that_the_env_never_gives_is_refused_early():
    with pytest.raises(ConfigError, match=r"no step of Throttle has had info\['feul'\]. Check the spelling"):
        serial_pipeline(config(Throttle, "ppo", constraints=dict(feul=1)))


def test_a_policy_that_never_has_a_cost_can_be_evaluated_and_resumed():
    class Careful(Throttle):
        def step(self, action):
            *results, _ = super().step(action)
            return *results, {"skids": 1} if action[0] > self.scale else {}

    cfg = config(Careful, "ppo", 128, constraints=dict(skids=0), env_keys=dict(scale=0.95))
    ended = serial_pipeline(cfg | dict(evaluation=dict(baselines=dict(random=None)))).result
    assert ended["policy"]["feasible"] and evaluate(cfg, load_path="run") == ended["policy"]["score"]
    assert serial_pipeline(cfg, max_env_step=132, resume=True).result["env_step"] == 132


def test_episodes_that_never_end_are_refused():
    class Endless(Throttle):
        def step(self, action):
            self.steps = 0
            return super().step(action)

    keys = dict(eval=dict(evaluator=dict(max_episode_steps=5)))
    with pytest.raises(ConfigError, match="no training episode has ended in 32 steps"):
        serial_pipeline(config(Endless, "ppo", 128, constraints=dict(fuel=1), policy_keys=keys))


def test_a_wrapper_that_would_lose_costs_is_refused():
    with pytest.raises(ConfigError, match="MaxAndSkipObservation keeps only the last info"):
        serial_pipeline(
            config(Throttle, "ppo", constraints=dict(fuel=1), env_keys=dict(wrappers=["MaxAndSkipObservation"]))
        )


def test_a_cost_that_is_no_number_is_refused():
    with pytest.raises(EnvError, match=r"step\(\) call 1: info\['fuel'\] is NaN"):
        serial_pipeline(config(Throttle, "ppo", constraints=dict(fuel=1), env_keys=dict(idle=np.nan)))


@pytest.mark.parametrize(
    "algorithm, sections, message",
    [
        ("ppo", dict(constraints=dict(fuel=np.inf)), "constraints.fuel"),
        ("ppo", dict(constraints=dict(abnormal=1)), "a meaning of its own"),
        ("iql", dict(policy_keys=dict(collect=dict(data_path="data.npz"))), "its data has no costs"),
        ("sac", dict(policy_keys=dict(collect=dict(demo_path="data.npz"))), "demonstrations have no costs"),
        ("sac", dict(policy_keys=dict(other=dict(replay_buffer=dict(her={})))), "her"),
        ("ppo", dict(policy_keys=dict(curiosity={})), "curiosity"),
        ("ppo", dict(policy_keys=dict(multi_agent=True)), "a team"),
        ("ppo", dict(env_keys=dict(type="game", game="dizoo.kuhn_poker")), "a game"),
        ("ppo", dict(parallel=dict(learners=2)), "several parallel.learners"),
    ],
)
def test_what_cannot_keep_limits_is_refused_at_the_start(algorithm, sections, message):
    with pytest.raises(ConfigError, match=message):
        serial_pipeline(config(Throttle, algorithm, None, **dict(constraints=dict(fuel=1)) | sections))
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "pipeline, algorithm, steps",
    [(serial_pipeline, "ppo", 60_000), (serial_pipeline, "sac", 10_000), (parallel_pipeline, "ppo", 60_000)],
)
def test_the_policy_goes_as_near_to_the_tighter_limit_as_it_may(pipeline, algorithm, steps):
    cfg = dict(
        exp_name="run", constraints=dict(fuel=0.45, noise=4), env=dict(type=Throttle), policy=dict(type=algorithm)
    )
    policy = pipeline(cfg, max_env_step=steps)
    settings = policy.predict(np.arange(5.0)[:, None])
    assert policy.result["policy"]["feasible"] and np.square(settings).sum() <= 0.45
    assert settings.sum() >= 0.9 * 1.5
    assert not {"final_below_best", "no_better_than_random"} & set(policy.result["findings"])  # both pass the limit
