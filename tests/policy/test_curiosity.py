import pickle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError, compile_config
from ding_lite.config.nesting import merged
from ding_lite.data.rollout import Rollout
from ding_lite.entry import parallel_pipeline, serial_pipeline_reward_model_offpolicy
from ding_lite.policy import create_policy
from ding_lite.policy.curiosity import BonusSize, Visits, noveld
from ding_lite.rl_utils.moments import RunningMoments
from ding_lite.rl_utils.schedules import Clock
from ding_lite.worker import Collector
from tests.engine.test_agreement import assert_replayed
from tests.envs.managers import launched
from tests.offline.test_offline import at_random
from tests.parallel.starting import fork_roles
from tests.policy.algorithms import CONTINUOUS_ONLY, quick
from tests.policy.test_deploying import Everything
from tests.running import checkpoint, config, metrics, result, same
from tests.teams.games import Seats
from tests.toy_envs import Aim, Guess

slow = pytest.mark.slow


class Ladder(gymnasium.Env):
    """One of three moves climbs each rung, and the others slip down one. Only the top pays."""

    RUNGS = 24
    UP = np.random.default_rng(0).integers(3, size=RUNGS)
    action_space, observation_space = spaces.Discrete(3), spaces.Discrete(RUNGS + 1)

    def reset(self, *, seed=None, options=None):
        self.t = self.rung = 0
        return 0, {}

    def step(self, action):
        self.t, self.rung = self.t + 1, max(0, self.rung + (1 if action == self.UP[self.rung] else -1))
        return self.rung, float(self.rung == self.RUNGS), self.rung == self.RUNGS, self.t == 40, {}


def curious(env, name, steps=400, env_keys=None, **keys):
    keys = merged(quick(name) | dict(curiosity={}), keys)
    return config(env, name, steps, env_keys=env_keys or {}, policy_keys=keys)


def steps(env_id, first, obs, next_obs):
    zeros, (now, later) = np.zeros(len(obs), bool), ({"obs": np.array(values)} for values in (obs, next_obs))
    return Rollout(now, {}, zeros.astype(np.float32), zeros, later, np.array(env_id), np.array(first, bool), zeros)


def bonuses(rounds=1, clock=None, **keys):
    """The policy, and the bonuses of each time that it sees the same rollout."""
    with launched("base", [Guess] * 4) as manager:
        torch.manual_seed(0)
        policy = create_policy(merged(dict(type="ppo", curiosity={}, compile=False), keys), manager)
        vars(policy.clock).update(vars(clock or Clock()))
        rollout = Collector(manager, policy).collect(200)
    return policy, np.array([policy.transformed(rollout).reward - rollout.reward for _ in range(rounds)])


def test_noveld_pays_for_a_rise_over_half_the_novelty_before():
    assert noveld(np.array([1.0, 4.0]), np.array([3.0, 1.0])).tolist() == [2.5, 0.0]


def test_visits_are_counted_for_each_episode_across_collections_and_include_its_start():
    visits = Visits()
    assert visits.are_first(steps([0, 1, 0, 1], [1, 1, 0, 0], [5, 5, 6, 6], [6, 6, 5, 7])).tolist() == [1, 1, 0, 1]
    assert visits.are_first(steps([0, 1, 1, 1], [0, 0, 1, 0], [5, 7, 5, 6], [7, 6, 6, 6])).tolist() == [1, 0, 1, 0]


def test_the_loss_is_the_mean_squared_error_of_the_prediction():
    policy = bonuses(0)[0]
    curiosity = policy.rollout_transforms.curiosity
    for network, output in (curiosity.network.target, 1.0), (curiosity.network.predictor, torch.tensor([2.0, 4.0])):
        network.output.weight.data.zero_()
        network.output.bias.data.view(-1, 2).copy_(output)
    obs = policy.tensors(policy.spec.obs.zeros(3))
    assert curiosity._update(obs)["curiosity_loss"].item() == (1 + 9) / 2


@pytest.mark.parametrize(
    ("rewards", "size"),
    [([0] * 4, 0.05), ([0] * 999 + [200], 10), ([0, 200], 10), ([-2] * 4, 0.1), ([0, -2], 0.1 + 1), ([0, 2e-4], 1e-5)],
)
def test_the_bonus_is_sized_by_the_prize_however_rare_and_by_the_spread_of_the_costs(rewards, size):
    assert BonusSize()(np.array(rewards, np.float32)) == pytest.approx(size)


@pytest.mark.parametrize(("gains", "share_of_the_spread"), [(0, 1), (1, 0.5), (2, 0), (10, 0)])
def test_costs_stop_counting_once_a_tenth_of_the_steps_gain(gains, share_of_the_spread):
    rewards = np.array([-2] * 10 + [2] * gains + [0] * (10 - gains), np.float32)  # a prize of 2, and a spread of 1
    assert BonusSize()(rewards) == pytest.approx(0.1 + share_of_the_spread)


def test_running_moments_with_a_memory_forget():
    moments = RunningMoments(memory=2)
    moments.update(np.zeros(100))
    moments.update(np.full(2, 4.0))
    assert (moments.mean, moments.variance) == (2, 4)


def test_the_bonus_has_mean_zero_and_follows_its_weight_and_the_runs_progress():
    half_way, (usual,) = Clock(500, max_env_step=1000), bonuses()[1]
    assert usual.mean() == pytest.approx(0, abs=1e-6) and usual.std() == pytest.approx(0.05, rel=1e-3)
    assert bonuses(curiosity=dict(weight=3))[1][0] == pytest.approx(3 * usual, abs=1e-6)
    assert bonuses(clock=half_way)[1][0] == pytest.approx(usual / 2, abs=1e-6)
    assert bonuses(clock=half_way, curiosity=dict(decay=False))[1][0] == pytest.approx(usual, abs=1e-6)
    assert not np.allclose(bonuses(curiosity=dict(type="rnd"))[1][0], usual, atol=1e-3)


def test_what_is_seen_often_stops_being_novel_at_the_given_rate():
    def novelty(rounds, **keys):
        return bonuses(rounds, curiosity=keys)[0].exploration_metrics()["novelty"]

    assert novelty(30) < novelty(1) / 5 < novelty(30, learning_rate=1e-6)


def test_the_replayed_bonus_is_the_eager_one(with_compiling):
    (policy, replayed), (_, eager) = bonuses(6, compile=None), bonuses(6)
    compiler = policy.rollout_transforms.curiosity._compiler
    assert not compiler.obstacles and len(compiler._recordings) >= 2
    np.testing.assert_allclose(replayed, eager, atol=1e-3)


@slow
@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_it_finds_a_reward_that_chance_never_sees(name):
    # At 0.99, a slip costs dqn less than the old bonuses in its buffer differ by, so it finds the top but loses it.
    serial_pipeline(curious(Ladder, name, 20_000, **(dict(discount_factor=0.9) if name == "dqn" else {})))
    assert result()["eval_value"] == 1 and not result()["findings"]
    first = next(line for line in metrics() if "collect/return_mean" in line)
    assert first["collect/return_mean"] == 0 < first["collect/curiosity_bonus"]


def test_a_run_that_never_sees_a_reward_is_told_of_it(capsys):
    serial_pipeline(config(Ladder, "ppo", 256, log_level="info"))
    said = capsys.readouterr()
    assert "no_reward" in str(result()["findings"]) and "Set policy.curiosity" in said.out + said.err


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_what_is_learnt_does_not_depend_on_the_unit_of_a_reward_that_comes_late(name):
    class Late(Ladder):
        def __init__(self, prize):
            self.prize, self.steps = prize, 0

        def step(self, action):
            self.steps += 1
            obs, _, *rest = super().step(action)
            return obs, self.prize * (self.steps > 70 and action == 0), *rest

    weights = []
    for prize in 1.0, 2.0**-12:
        serial_pipeline(curious(Late, name, 512, dict(prize=prize), compile=False) | dict(exp_name=f"run{prize}"))
        state = checkpoint(f"run{prize}")["policy"]
        weights.append({key: x for key, x in state.items() if key.startswith(("q.", "network."))})
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("given", "is_on"), [(True, True), (False, False)])
def test_true_and_false_turn_it_on_and_off(given, is_on):
    assert bool(compile_config(config(Guess, "ppo", policy_keys=dict(curiosity=given))).policy.curiosity) == is_on


def test_it_is_checkpointed_but_not_needed_to_act_and_a_new_run_may_turn_it_on_or_off(with_compiling):
    policy = serial_pipeline(cfg := curious(Guess, "dqn"))
    assert_replayed(policy._policy)
    assert not any("curiosity" in name for name in policy._policy.acting_state())
    before = checkpoint()["policy"]
    serial_pipeline(cfg, resume=True)
    assert (
        same(before, checkpoint()["policy"]) and before["rollout_transforms.curiosity.bonuses._extra_state"][0] == 400
    )
    obs = Guess().reset(seed=0)[0]
    assert pickle.loads(pickle.dumps(load_policy("run/ckpt/ckpt_last.pth.tar"))).predict(obs) == policy.predict(obs)
    for source, name, curiosity in ("run", "off", None), ("off", "on", {}):
        keys = dict(
            curiosity=curiosity, compile=False, learn=dict(learner=dict(hook=dict(load_ckpt_before_run=source)))
        )
        serial_pipeline(merged(cfg, dict(exp_name=name, max_env_step=50, policy=keys)))
        assert metrics(name)[0]["eval/return_mean"] == result()["best_eval_value"]


def test_demonstrations_keep_their_own_rewards_and_stay_novel():
    np.savez("demos.npz", **at_random(Guess(), 300))
    serial_pipeline(curious(Guess, "dqn", 200, compile=False, collect=dict(demo_path="demos.npz")))
    assert checkpoint()["policy"]["rollout_transforms.curiosity.bonuses._extra_state"][0] == result()["env_step"]


@slow
@pytest.mark.parametrize("name", ["r2d2", "impala", "sac"])
def test_each_other_family_still_learns_an_easy_task_with_it(name):
    env, goal = (Aim, 4.3) if name in CONTINUOUS_ONLY else (Guess, 5)
    serial_pipeline(curious(env, name, 2400, dict(n_evaluator_episode=20)))
    assert result()["eval_value"] >= goal and any("collect/curiosity_bonus" in line for line in metrics())


@slow
@pytest.mark.parametrize(
    ("env", "name", "keys"),
    [(Everything, "ppo", {}), (Seats, "ppo", dict(multi_agent=True)), (Seats, "qmix", {})],
)
def test_it_reads_any_observation_and_a_teams(env, name, keys):
    serial_pipeline(curious(env, name, 600, compile=False, **keys))
    assert 0 < metrics()[-1]["collect/curiosity_bonus"] < np.inf and result()["train_iter"]


@slow
def test_it_works_in_a_parallel_run(monkeypatch):
    fork_roles(monkeypatch)
    cfg = curious(Ladder, "ppo", 30_000, dict(stop_value=1), eval=dict(evaluator=dict(eval_freq=20)))
    parallel_pipeline(cfg | dict(parallel=dict(collectors=2, learners=2)))
    assert result()["eval_value"] == 1


def test_an_offline_algorithm_refuses_it():
    with pytest.raises(ConfigError, match=r"bc cannot add an exploration bonus\. These algorithms can: a2c, c51"):
        serial_pipeline(config(Guess, "bc", policy_keys=dict(curiosity={}, collect=dict(data_path="x.npz"))))


def theirs(kind="rnd", **keys):
    main = dict(exp_name="run", env=dict(collector_env_num=2, evaluator_env_num=1), reward_model=keys, policy={})
    parts = dict(env=dict(type="cartpole"), env_manager=dict(type="base"), policy=dict(type="dqn"))
    return merged(main, dict(policy=dict(collect=dict(n_sample=50)))), parts | dict(reward_model=dict(type=kind))


def test_di_engines_rnd_is_translated_and_the_keys_that_are_not_used_are_named():
    cfg = theirs(intrinsic_reward_type="add", intrinsic_reward_weight=0.02, learning_rate=5e-4, obs_shape=4)
    with pytest.warns(UserWarning, match="these keys are not used: obs_shape"):
        assert compile_config(cfg).policy.curiosity == dict(type="rnd", weight=2, learning_rate=5e-4, decay=True)
    serial_pipeline_reward_model_offpolicy(cfg, seed=0, max_env_step=100)
    assert metrics()[-1]["collect/novelty"] > 0


@pytest.mark.parametrize(
    ("cfg", "message"),
    [
        (theirs("icm"), "reward_model.type is 'icm', but .* only 'rnd' is here"),
        (theirs(intrinsic_reward_type="assign"), "only 'add' is supported"),
        (theirs(learning_rat=1), "reward_model.learning_rat is not an option. Did you mean learning_rate"),
    ],
)
def test_the_rest_of_its_reward_models_are_refused_by_name(cfg, message):
    with pytest.raises(ConfigError, match=message):
        compile_config(cfg)


@pytest.mark.parametrize("kind", ["noveld", "rnd"])
def test_standing_still_in_a_novel_place_earns_less_than_arriving_there(kind):
    with launched("base", [Ladder]) as manager:
        policy = create_policy(dict(type="ppo", curiosity=dict(type=kind), compile=False), manager)
    rollout = steps([0] * 4, [1, 0, 0, 0], [0, 9, 9, 9], [9, 9, 9, 9])
    arriving, *staying = policy.transformed(rollout).reward
    assert arriving > 0 > max(staying) == min(staying)
