"""Each finding is tested on a run that is broken in that way. tests/test_shipped_configs.py has the healthy ones."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_lite import Callback, serial_pipeline
from ding_lite.config.nesting import merged
from tests.own_problem.envs import Pay
from tests.policy.algorithms import quick
from tests.running import config, metrics, result
from tests.toy_envs import Aim, Guess

SMALL_TD3 = dict(
    random_collect_size=200,
    model=dict(actor_head_hidden_size=32, critic_head_hidden_size=32),
    collect=dict(n_sample=8),
    learn=dict(update_per_collect=3, batch_size=64),
)


def findings(env, policy="ppo", steps=4000, callbacks=(), **sections):
    env_keys = dict(n_evaluator_episode=20, evaluator_env_num=20)
    usual = dict(env_keys=env_keys, policy_keys=dict(eval=dict(evaluator=dict(eval_freq=20))))
    serial_pipeline(config(env, policy, steps, **merged(usual, sections)), callbacks=callbacks)
    return result()["findings"]


def learn(**keys):
    return dict(learn=keys)


class Blind(Guess):
    def step(self, action):
        obs, *rest = super().step(action)
        return 0 * obs, *rest

    def reset(self, **options):
        return 0 * super().reset(**options)[0], {}


class Noise(Pay):
    def obs(self):
        return self.np_random.random(2, np.float32)

    def step(self, action):
        return self.obs(), self.np_random.normal(), True, False, {}


class Further(Pay):
    """The best action lies beyond the upper bound."""

    action_space = spaces.Box(-1, 1, (2,))

    def step(self, action):
        obs, _, *rest = super().step(0)
        return obs, float(action[1] - action[0] ** 2), *rest


class Endless(Pay):
    def step(self, action):
        return self.obs(), -1.0, False, self.np_random.random() < 0.2, {}


@pytest.mark.parametrize(
    ("env", "name"),
    [
        (Guess, "dqn"),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [(Guess, "ppo"), (Aim, "ppo"), (Aim, "td3")]),
    ],
)
def test_a_healthy_run_has_no_findings(env, name, with_compiling):
    keys = SMALL_TD3 if name == "td3" else learn(epoch_per_collect=10) if name == "ppo" else {}
    assert findings(env, name, policy_keys=keys) == []
    assert metrics()[-1]["eval/lead/random"] > metrics()[-1]["eval/lead_margin/random"]


@pytest.mark.parametrize(("env", "keys"), [(Pay, dict(rate=0.0)), (Endless, {})])
def test_a_reward_that_never_varies_is_the_first_finding(env, keys):
    assert findings(env, steps=400, env_keys=keys)[0] == "no_reward"


def test_a_constant_reward_is_a_signal_where_episodes_end():
    assert "no_reward" not in findings("CartPole-v1", steps=400, env_keys=dict(max_episode_steps=30))


def test_a_blind_policys_report_names_its_constant_inputs_and_its_random_score(with_reports, with_compiling):
    assert {"constant_inputs", "no_better_than_random"} <= set(findings(Blind, env_keys=dict(n_evaluator_episode=100)))
    ending = Path("run/report.html").read_text().split("<h2>")[2]
    assert ending.startswith("Findings") and "obs never changed" in ending and "To try: " in ending


def test_an_input_far_outside_its_training_range_is_named(capsys):
    assert "clipped_inputs" in findings(Pay, steps=400, log_level="info", evaluation=dict(env=dict(offset=50.0)))
    assert "obs[1] was over 10 standard deviations from its training mean in 100%" in capsys.readouterr().out


@pytest.mark.slow
def test_steps_that_are_too_large_are_found_and_target_kl_reins_them_in(capsys):
    hasty = dict(learning_rate=0.03, epoch_per_collect=20, kl_limit=None)
    unnormed = dict(model=dict(norm_type=None, activation="tanh"))  # layer norm alone would rein them in
    rarely = dict(eval=dict(evaluator=dict(eval_freq=200))) | unnormed
    assert "steps_too_large" in findings("CartPole-v1", log_level="info", policy_keys=learn(**hasty) | rarely)
    assert "policy.learn.learning_rate (now 0.03), or set policy.learn.target_kl" in capsys.readouterr().out
    findings("CartPole-v1", exp_name="reined", policy_keys=learn(**hasty, target_kl=0.01) | unnormed)
    assert result("reined")["train_iter"] < result()["train_iter"] / 2
    assert "steps_too_large" not in result("reined")["findings"]


def test_entropy_that_collapses_early_is_found(capsys, with_compiling):
    hasty = learn(learning_rate=1.0)
    assert "entropy_collapsed" in findings("CartPole-v1", "a2c", 8000, log_level="info", policy_keys=hasty)
    assert "To try: If a better score is possible, raise policy.learn.entropy_weight" in capsys.readouterr().out


def test_a_critic_that_explains_nothing_is_found(with_compiling):
    assert "critic_explains_nothing" in findings(Noise)


def test_values_beyond_what_the_rewards_allow_are_found(with_compiling):
    unstable = learn(learning_rate=1.0, target_update_freq=1, double_q=False) | dict(model=dict(norm_type=None))
    assert "impossible_values" in findings("CartPole-v1", "dqn", 1500, policy_keys=unstable)


@pytest.mark.slow
def test_an_action_that_is_stuck_at_its_bound_is_named(capsys):
    assert findings(Further, "td3", log_level="info", policy_keys=SMALL_TD3) == ["actions_at_bounds"]
    assert "element 1 is at its upper bound" in capsys.readouterr().out


def test_a_final_policy_far_below_the_best_is_found(with_compiling):
    class Forget(Callback):
        def after_update(self, run, metrics):
            if run.env_step >= 4000:
                with torch.no_grad():
                    for parameter in run.policy._policy.parameters():
                        parameter.zero_()

    assert "final_below_best" in findings(Guess, callbacks=[Forget()])


def test_warnings_are_in_the_report_once(with_reports):
    class Stale(Pay):
        def step(self, action):
            warnings.warn("stale <price>", stacklevel=1)
            return super().step(action)

    serial_pipeline(config(Stale, steps=120))
    assert Path("run/report.html").read_text().count("stale &lt;price&gt;") == 1


@pytest.mark.parametrize(
    ("env", "name", "more"),
    [
        (Guess, "ppo", ["approx_kl", "clip_fraction", "explained_variance", "entropy"]),
        (Guess, "a2c", ["explained_variance", "entropy"]),
        (Guess, "dqn", []),
        (Aim, "sac", []),
    ],
)
def test_the_usual_diagnostics_are_logged(env, name, more):
    serial_pipeline(config(env, name, 160, policy_keys=quick(name)))
    last = metrics()[-1]
    assert all(np.isfinite(last[f"train/{key}"]) for key in more)
    assert last["train/grad_norm"] > 0 and last["train/learning_rate"] > 0


def test_inspect_and_sampling_agree_in_the_envs_units(with_compiling):
    policy, obs = serial_pipeline(config(Aim, "ppo", 3000)), Aim().reset(seed=0)[0]
    outputs, drawn = policy.inspect(obs), policy.predict(np.tile(obs, (4000, 1)), deterministic=False)
    assert outputs.keys() == {"mean", "std", "value"} and outputs["mean"] == pytest.approx(policy.predict(obs))
    noise = np.random.default_rng(0).normal(outputs["mean"], outputs["std"], (4000, 1)).clip(10, 30)
    assert (drawn.mean(), drawn.std()) == pytest.approx((noise.mean(), noise.std()), abs=0.5)


def test_q_values_are_in_the_envs_rewards(with_compiling):
    keys = dict(discount_factor=0.5, nstep=1, learn=dict(target_update_freq=10))
    policy = serial_pipeline(config(Pay, "dqn", 6000, env_keys=dict(rate=100.0, length=2), policy_keys=keys))
    outputs = policy.inspect(np.array([0, 0.5], np.float32))
    assert outputs["q"] == pytest.approx([50, 150], abs=10) and outputs["value"] == outputs["q"].max()


def test_probabilities_are_those_of_sampling_and_obey_a_mask():
    policy, obs = serial_pipeline(config(Guess, "ppo", steps=128)), Guess().reset(seed=0)[0]
    probs = policy.inspect(obs, action_mask=[1, 0, 1])["probs"]
    drawn = policy.predict(np.tile(obs, (4000, 1)), action_mask=np.tile([1, 0, 1], (4000, 1)), deterministic=False)
    assert probs[1] == 0 and np.bincount(drawn) / 4000 == pytest.approx(probs, abs=0.04)


def test_constant_inputs_are_known_after_a_short_run_and_after_a_resume():
    serial_pipeline(config(Blind, "ppo", 128))
    assert "constant_inputs" in result()["findings"]
    assert "constant_inputs" in serial_pipeline(config(Blind, "ppo", 128), resume=True).result["findings"]


def test_a_report_says_when_the_score_could_not_be_judged(with_reports):
    serial_pipeline(config(Guess, steps=120, evaluation=dict(baselines=dict(random=None))))
    assert "The score was not judged" in Path("run/report.html").read_text()


@pytest.mark.parametrize("seed", range(4))
def test_ppos_diagnostics_do_not_keep_its_update_from_being_replayed(seed, with_compiling):
    keys = dict(obs_norm=False, collect=dict(n_sample=1024), learn=dict(batch_size=256))
    brief = dict(env=dict(max_episode_steps=5))
    serial_pipeline(config("CartPole-v1", "ppo", 1024, seed=seed, policy_keys=keys, evaluation=brief))
    assert "Updates and acting run compiled" in Path("run/log/run.log").read_text()
