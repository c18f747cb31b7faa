"""Shares, and bounds that move. The envs raise at any action that does not fit, so a finished run took none."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from ding_lite import load_policy, serial_pipeline
from ding_lite.entry import collect_demo_data, parallel_pipeline
from ding_lite.entry import eval as evaluate
from ding_lite.envs import BaseEnvManager, EnvError, Simplex, SimulationEnv, check_env
from ding_lite.envs.contract.action_bounds import read_bounds
from ding_lite.envs.contract.actions import read_action_space
from ding_lite.model import controls
from ding_lite.utils.errors import ConfigError
from tests.real_problems.envs import Budget, Tank, tank_batch
from tests.running import config, result

SMALL = dict(random_collect_size=40, learn=dict(batch_size=16, update_per_collect=1), collect=dict(n_sample=16))


def trained(env, algorithm="ppo", pipeline=serial_pipeline, **env_keys):
    keys = {} if algorithm == "ppo" else SMALL
    return pipeline(config(env, algorithm, 128, env_keys=env_keys, policy_keys=keys))


def deciding(space, **arguments):
    run = lambda self: self.decide([0.0], **arguments) is None or None  # noqa: E731
    return type("Model", (SimulationEnv,), dict(run=run, action_space=space))


def test_controls_span_the_bounds_and_zero_stays_zero_in_a_signed_action():
    low, high, control = np.array([-1.0, 1.0, 2.0]), np.array([3.0, 2.0, 6.0]), np.array([[-2], [-0.5], [0], [1]])
    neutral = controls.neutral_action(low, high, np.array([1, 1, 0]))
    actions = controls.within_bounds(control, low, neutral, high)
    assert actions.tolist() == [[-1, 1, 2], [-0.5, 1, 3], [0, 1, 4], [3, 2, 6]]
    encoded = controls.controls_within_bounds(actions, low, neutral, high)
    assert encoded.tolist() == [[-1, 0, -1], [-0.5, 0, -0.5], [0, 0, 0], [1, 1, 1]]


def test_shares_survive_encoding_and_their_spread_is_that_of_samples():
    shares = np.array([[0.2, 0.3, 0.5], [1, 0, 0]])
    encoded = controls.controls_of_shares(shares)
    assert abs(encoded).max() <= 1 and controls.shares_of(encoded) == pytest.approx(shares, abs=1e-3)
    spread = np.array([0.01, 0.02, 0.0])
    samples = controls.shares_of(np.random.default_rng(0).normal(encoded[0], spread, (20_000, 3)))
    assert controls.spread_of_shares(encoded[0], spread) == pytest.approx(samples.std(0), rel=0.03)


def test_bounds_are_rounded_inwards_and_the_spaces_own_hold_too():
    action = read_action_space(spaces.Box(-1, 1, (2,)), boxed=False, rescales=False, agents=0)
    low, high = read_bounds(([-np.inf, -0.1], 0.1), "bounds", action).astype(float)
    assert low[0] == -1 and -0.1 <= low[1] < -0.0999999 and (high > 0.0999999).all() and (high <= 0.1).all()
    assert read_bounds((1e-9, 0.0), "bounds", action) == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize(
    "env, algorithm, keys",
    [
        *((Tank, algorithm, dict(place=place)) for algorithm in ("ppo", "sac") for place in ("info", "obs")),
        (Tank, "td3", dict(manager=dict(type="async_subprocess", shared_memory=False))),
        *((tank_batch, "ppo", dict(mode=mode)) for mode in ("NextStep", "SameStep", "Disabled")),
        (tank_batch, "ppo", dict(place="obs")),
        (Budget, "ppo", {}),
        (Budget, "sac", {}),
    ],
)
def test_every_action_fits_in_warm_up_exploration_evaluation_and_random_play(env, algorithm, keys):
    trained(env, algorithm, **keys)
    assert result()["train_iter"] and "eval/baseline/random" in result()["policy"]["metrics"]


@pytest.mark.parametrize("env", [Tank, Tank("obs"), tank_batch, Budget])
def test_check_env_takes_actions_that_fit(env):
    assert check_env(env, steps=30) is None


def test_predict_needs_the_bounds_and_keeps_to_them():
    trained(Tank)
    policy, rng = load_policy("run"), np.random.default_rng(0)
    low = rng.uniform(-2, 1, (50, 2))
    for deterministic in True, False:
        actions = policy.predict(np.zeros((50, 1)), action_bounds=(low, low + 0.1), deterministic=deterministic)
        assert ((low <= actions) & (actions <= low + 0.1)).all()
    assert policy.predict([0], action_bounds=(1.5, 1.5)).tolist() == [1.5, 1.5]
    seen = policy.inspect([0], action_bounds=(1.5, 1.5))
    assert seen["mean"].tolist() == [1.5, 1.5] and seen["std"].tolist() == [0, 0]
    with pytest.raises(ValueError, match=r"action_bounds=\(low, high\)"):
        policy.predict([0])
    with pytest.raises(ValueError, match="low=1 and high=0"):
        policy.predict([0], action_bounds=(1, 0))


def test_a_policy_with_fixed_bounds_refuses_moving_ones():
    policy = trained(Budget)
    assert policy.inspect([0.2, 0.3, 0.5])["mean"].sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="trained with fixed bounds"):
        policy.predict([0.2, 0.3, 0.5], action_bounds=(0, 1))


def test_a_rule_gets_the_bounds_and_is_held_to_them():
    rules = dict(highest=lambda obs, action_bounds: action_bounds[1], greedy=lambda obs: [2, 2])
    scores = serial_pipeline(config(Tank, "ppo", 128, evaluation=dict(baselines=rules))).result["policy"]["metrics"]
    assert scores["eval/baseline/highest"] == scores["eval/baseline/greedy"] > scores["eval/baseline/random"]


def test_numbers_that_are_no_shares_are_refused():
    with BaseEnvManager([Budget]) as manager, pytest.raises(ValueError, match="3 shares that sum to 1"):
        manager.launch()
        manager.step_batch([[0.5, 0.5, 0.5]])
    with pytest.raises(ValueError, match="at least 2"):
        Simplex(1)


@pytest.mark.parametrize(
    "env, message",
    [
        (lambda: Tank("late"), "gave none at its first reset"),
        (lambda: gymnasium.wrappers.RescaleAction(Tank(), np.float32(0), np.float32(1)), "behind RescaleAction"),
        (deciding(spaces.Discrete(2), action_bounds=(0, 1)), "one continuous Box"),
        (deciding(Simplex(2), action_bounds=(0, 1)), "one continuous Box"),
        (deciding(spaces.Box(0, np.inf), action_bounds=(0, 1)), "needs finite bounds"),
        (deciding(spaces.Box(0, 1), action_bounds=(2, 3)), "low=2 and high=3, which leave none"),
        (deciding(spaces.Box(0, 1), action_bounds=(np.nan, 1)), "low=nan"),
        (deciding(spaces.Box(0, 1), action_bounds=([0, 0], 1)), r"must be \(low, high\)"),
        (deciding(spaces.Box(0, 1), action_bounds=0.5), r"must be \(low, high\)"),
    ],
)
def test_bounds_that_cannot_be_obeyed_are_refused(env, message):
    with pytest.raises(EnvError, match=message):
        check_env(env, steps=3)
    with pytest.raises(EnvError, match=message):
        trained(env)


@pytest.mark.parametrize(
    "env, message",
    [
        (lambda: gymnasium.wrappers.FlattenObservation(Tank("obs")), "FlattenObservation hides"),
        (lambda: gymnasium.wrappers.ClipAction(Budget()), "ClipAction turns a Simplex into a plain Box"),
    ],
)
def test_a_wrapper_that_hides_what_fits_is_refused(env, message):
    with pytest.raises(EnvError, match=message):
        check_env(env, steps=3)
    with pytest.raises(ConfigError, match=message):
        serial_pipeline(config(env, "ppo", env_keys=dict(manager=dict(type="base"))))


@pytest.mark.parametrize("agents", [2, 3])
def test_each_agent_of_a_team_may_take_shares(agents):
    def run(self):
        shares = self.decide({"agent_state": np.eye(agents, 2)}, time=0)
        assert shares.shape == (agents, 3) and all(map(self.action_space.contains, shares))
        self.reward(1, time=2)

    team = type("Team", (SimulationEnv,), dict(run=run, action_space=Simplex(3)))
    policy = serial_pipeline(config(team, "ppo", 128, policy_keys=dict(multi_agent=True)))
    seen = policy.inspect({"agent_state": np.eye(agents, 2)})
    assert seen["mean"].sum(1) == pytest.approx(1) and seen["std"].shape == (agents, 3)


def test_a_policy_from_before_the_env_gave_bounds_still_plays_but_starts_no_new_run(capsys):
    box = spaces.Box(0, 1)
    trained(deciding(box))
    bounded = config(deciding(box, action_bounds=(0, 0.5)), "ppo")
    assert evaluate(bounded, load_path="run") == 0
    assert "action_bounds are not obeyed" in "".join(capsys.readouterr())
    bounded["policy"]["learn"] |= dict(learner=dict(hook=dict(load_ckpt_before_run="run")))
    with pytest.raises(ConfigError, match="action_bounds"):
        serial_pipeline(bounded)


@pytest.mark.parametrize("env", [Tank, Budget])
def test_recorded_actions_are_the_envs_and_can_be_learnt_from(env):
    trained(env)
    collect_demo_data(config(env, "ppo"), 0, 40, "data.npz", state_dict_path="run", epsilon=0.5)
    data = np.load("data.npz")
    if env is Tank:
        assert (np.diff(np.insert(data["obs/action_bounds"], 1, data["action"], 1), axis=1) >= 0).all()
    else:
        assert data["action"].sum(1) == pytest.approx(1)
    cfg = config(
        env, "bc", None, exp_name="clone", max_train_iter=2, policy_keys=dict(collect=dict(data_path="data.npz"))
    )
    assert serial_pipeline(cfg).train_iter == 2


@pytest.mark.slow
def test_exports_keep_to_the_bounds_and_give_shares():
    import onnxruntime

    bounds = np.float32([[[-1, 0.5], [-0.5, 0.75]], [[-9, 1], [9, 1]]])
    policy = trained(Tank, pipeline=parallel_pipeline)
    policy.export("tank.onnx")
    [actions] = onnxruntime.InferenceSession("tank.onnx").run(
        None, {"obs": np.float32([[0], [1]]), "action_bounds": bounds}
    )
    assert actions == pytest.approx(policy.predict([[0], [1]], action_bounds=(bounds[:, 0], bounds[:, 1])), abs=1e-5)
    assert ((bounds[:, 0] <= actions) & (actions <= bounds[:, 1])).all()
    policy = trained(Budget, "sac")
    policy.export("budget.onnx")
    [shares] = onnxruntime.InferenceSession("budget.onnx").run(None, {"obs": np.float32([[0.2, 0.3, 0.5]])})
    assert Budget.action_space.contains(shares[0])


@pytest.mark.slow
@pytest.mark.parametrize("algorithm, steps", [("ppo", 30_000), ("sac", 4000)])
def test_the_best_shares_are_learnt(algorithm, steps):
    policy = serial_pipeline(
        dict(exp_name="run", env=dict(type=Budget), policy=dict(type=algorithm)), max_env_step=steps
    )
    best = np.random.default_rng(1).dirichlet([2, 2, 2], 200)
    assert abs(policy.predict(best) - best).sum(1).mean() < 0.15  # equal shares miss by 0.44
