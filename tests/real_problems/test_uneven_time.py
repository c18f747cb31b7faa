"""Steps of uneven length. The hand-worked cases have γ = ½, and three steps that last 2, 0 and 1 typical steps."""

from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.wrappers import MaxAndSkipObservation

from ding_lite import load_policy, serial_pipeline
from ding_lite.data.hindsight import Hindsight
from ding_lite.data.replay import ReplayBuffer
from ding_lite.data.rollout import Rollout
from ding_lite.data.sequences import SequenceIndex
from ding_lite.entry import collect_demo_data, parallel_pipeline
from ding_lite.envs import EnvError, check_env
from ding_lite.policy.reward_scale import RewardScale
from ding_lite.policy.typical_step import TypicalStep
from ding_lite.rl_utils.policy_gradient import vtrace
from ding_lite.rl_utils.returns import UNTIMED
from ding_lite.utils.errors import ConfigError
from tests.real_problems.envs import Shop, Timed, timed_batch
from tests.running import checkpoint, config, opened_task, same


def three_steps(duration=(2, 0, 1)):
    """Rewards of 4, 8 and 16, and then a time limit."""
    obs = np.arange(4, dtype=np.float32)[:, None]
    action = {"choice": np.zeros((3, 1), np.int64), "output": np.zeros((3, 2), np.float32)}
    return Rollout(
        obs={"obs": obs[:3]},
        action=action,
        reward=np.float32([4, 8, 16]),
        terminated=np.zeros(3, bool),
        next_obs={"obs": obs[1:]},
        env_id=np.zeros(3, np.int64),
        first=np.array([True, False, False]),
        done=np.array([False, False, True]),
        duration=None if duration is None else np.float32(duration),
    )


def stored(*rollouts):
    buffer = ReplayBuffer(20, rollouts[0].obs, rollouts[0].action)
    return buffer, np.concatenate([buffer.add(rollout)[1] for rollout in rollouts])


def policy_with(algorithm, **keys):
    with ExitStack() as stack:
        return opened_task(config(Timed, algorithm, policy_keys=keys | dict(reward_norm=False)), stack)[1]


@pytest.mark.parametrize(
    "nstep, rewards, discounts",
    [
        (1, [4, 8, 16], [1 / 4, 1, 1 / 2]),
        (2, [6, 24, 16], [1 / 4, 1 / 2, 1 / 2]),
        (3, [10, 24, 16], [1 / 8, 1 / 2, 1 / 2]),
    ],
)
def test_one_step_and_n_step_returns(nstep, rewards, discounts):
    buffer, slots = stored(three_steps())
    read = buffer.read(slots, 0.5, nstep)
    assert read.reward.tolist() == rewards and read.discount.tolist() == discounts


def test_steps_with_no_duration_count_as_typical_also_in_a_restored_buffer():
    buffer, slots = stored(three_steps(None), three_steps((2, UNTIMED, 0)), three_steps(None))
    restored = ReplayBuffer(20, three_steps().obs, three_steps().action)
    restored.restore(buffer.state())
    assert restored.read(slots, 0.5, 1).discount.tolist() == [0.5] * 3 + [0.25, 0.5, 1] + [0.5] * 3
    assert Rollout.joined([three_steps(None), three_steps()]).discounts(0.5).tolist() == [0.5] * 3 + [0.25, 1, 0.5]


def test_gae():
    policy = policy_with("ppo", collect=dict(discount_factor=0.5))
    policy._in_pieces = lambda method, obs, state: {"value": np.full(len(obs["obs"]), 8.0)}
    advantage, _, _ = policy.advantages(three_steps(), 0.5, value_norm=False)
    # The errors are 4 + ¼·8 − 8, 8 + 1·8 − 8 and 16 + ½·8 − 8.
    assert advantage.tolist() == [-2 + 14 / 8, 8 + 12 / 2, 12]


def test_reinforces_returns():
    policy = policy_with("pg", collect=dict(discount_factor=0.5), learn=dict(adv_norm=False))
    [batch] = policy.minibatches(three_steps())
    assert sorted(batch.advantage.tolist()) == [10, 16, 24]


def sequence_batch(nstep):
    buffer, slots = stored(three_steps())
    return policy_with("impala").prepare.sequences(SequenceIndex(buffer, 3, 0).read(slots[:1]), 0.5, nstep, None)


def test_n_step_returns_in_a_sequence():
    batch = sequence_batch(2)
    assert batch.reward[batch.real].tolist() == [6, 24, 16] and batch.discount[batch.real].tolist() == [0.25, 0.5, 0.5]


def test_v_trace():
    batch, value = sequence_batch(1), torch.full((1, 4), 8.0)
    target, _ = vtrace(batch.reward, value, value, batch.discount, batch.real.float(), 1.0, (1.0, 1.0, 1.0))
    assert target[batch.real].tolist() == [10 + 8 / 8, 24 + 8 / 2, 16 + 8 / 2]


def test_the_reward_scale():
    scale = RewardScale(0.5)
    scale.observe(three_steps())
    assert scale.moments.root_mean_square == pytest.approx(np.sqrt(np.mean(np.square([4, 8 + 4, 16 + 12 / 2]))))


def test_relabelled_goals_keep_their_steps_discounts():
    rollout = three_steps()
    obs, next_obs = ({"achieved_goal": x["obs"], "desired_goal": x["obs"]} for x in (rollout.obs, rollout.next_obs))
    buffer, slots = stored(replace(rollout, obs=obs, next_obs=next_obs))
    envs = SimpleNamespace(
        spec=SimpleNamespace(obs=SimpleNamespace(fields={key: array[0] for key, array in obs.items()})),
        ready_arrays=lambda rows: obs,
        call=lambda method, achieved, *_, env_id: [np.zeros(len(achieved))],
    )
    read = buffer.read(slots, 0.5, 1)
    Hindsight(envs, 1.0, 5).relabel(read, buffer, slots, 0.5, np.random.default_rng(0))
    assert read.reward.tolist() == [0, 0, 0] and read.discount.tolist() == [0.25, 1, 0.5]


def test_the_typical_step_is_the_mean_of_the_first_and_waits_for_a_step_with_a_length():
    typical = TypicalStep()
    for _ in range(400):
        typical.observe(three_steps((0, 0, 0)))
    assert typical.converted(three_steps((0, 0, 0))).duration.tolist() == [0, 0, 0]
    typical.observe(three_steps((2404, 2404, UNTIMED)))
    typical.observe(three_steps((9e9, 9e9, 9e9)))
    assert typical.converted(three_steps((8, 0, UNTIMED))).duration.tolist() == [2, 0, UNTIMED]


@pytest.mark.parametrize(
    "env, keys",
    [
        (Timed, {}),
        (Timed, dict(manager=dict(type="subprocess"))),
        (Timed, dict(manager=dict(type="async_subprocess"))),
        *((timed_batch, dict(mode=mode)) for mode in ("NextStep", "SameStep", "Disabled")),
    ],
)
def test_each_row_gets_its_own_duration_and_cost_under_every_manager(env, keys):
    with ExitStack() as stack:
        task, policy = opened_task(config(env, "ppo", env_keys=keys, constraints=dict(wear=1)), stack)
        collector = task.collector(policy)
        rollout = Rollout.joined([collector.collect(30), collector.collect(30)])
    assert rollout.duration.tolist() == (rollout.obs["obs"][:, 0] % 3).tolist()
    assert rollout.cost[:, 0].tolist() == (10 * rollout.duration).tolist()


@pytest.mark.parametrize("duration, problem", [(-1, "less than 0"), (np.nan, "is NaN"), ("long", "must be a number")])
def test_a_bad_duration_is_refused(duration, problem):
    with pytest.raises(EnvError, match=rf"step\(\) call \d: info\['step_duration'\].*{problem}"):
        serial_pipeline(config(Timed, env_keys=dict(duration=duration)))
    with pytest.raises(EnvError, match=problem):
        check_env(Timed(duration), steps=2)


def test_a_wrapper_that_would_lose_durations_is_refused():
    with pytest.raises(EnvError, match="MaxAndSkipObservation keeps only the last info"):
        serial_pipeline(config(Timed, "ppo", env_keys=dict(wrappers=["MaxAndSkipObservation"])))
    with pytest.raises(EnvError, match="MaxAndSkipObservation keeps only the last info"):
        check_env(lambda: MaxAndSkipObservation(Timed()))


def test_a_duration_may_be_a_timedelta():
    policy = serial_pipeline(config(Timed, "ppo", 128, env_keys=dict(duration=timedelta(minutes=2))))
    assert policy._policy.typical_step == TypicalStep(128 * 120, 128)


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_the_unit_of_time_does_not_change_the_weights(algorithm):
    for name, minute in ("seconds", 64), ("days", 2**-10):
        serial_pipeline(config(Shop, algorithm, 256, exp_name=name, env_keys=dict(minute=minute)))
    first, second = (checkpoint(name)["policy"] for name in ("seconds", "days"))
    assert first.pop("_extra_state") != second.pop("_extra_state") and same(first, second)


def test_a_resumed_run_keeps_its_typical_step_and_a_new_run_measures_its_own():
    first = serial_pipeline(config(Shop, "ppo", 1024))._policy.typical_step
    assert first.is_fixed and serial_pipeline(config(Shop, "ppo", 1152), resume=True)._policy.typical_step == first
    start = dict(learn=dict(learner=dict(hook=dict(load_ckpt_before_run="run"))))
    later = serial_pipeline(config(Shop, "ppo", 128, exp_name="later", env_keys=dict(minute=60), policy_keys=start))
    assert later._policy.typical_step.count == 128 and later._policy.typical_step.total >= 128 * 60


def test_recorded_data_has_its_durations_and_is_discounted_by_them():
    serial_pipeline(config(Timed, "ppo", 128))
    collect_demo_data(config(Timed, "ppo"), 0, 24, "data.npz", state_dict_path="run")
    arrays = dict(np.load("data.npz"))
    assert arrays["step_duration"].tolist() == [0, 1, 2] * 8
    table = pd.DataFrame({name: array.ravel() for name, array in arrays.items() if array.ndim})
    for data in "data.npz", table.assign(step_duration=60 * table.step_duration):
        keys = dict(collect=dict(data_path=data), learn=dict(discount_factor=0.5), nstep=1)
        with ExitStack() as stack:
            task, policy = opened_task(config(Timed, "cql", None, policy_keys=keys), stack)
            assert set(next(task.batch_source(policy).batches()).discount.tolist()) == {1, 0.5, 0.25}
    demos = dict(collect=dict(demo_path=table.drop(columns="step_duration")))
    with pytest.raises(ConfigError, match="does not say how long its steps lasted"):
        serial_pipeline(config(Timed, exp_name="demos", policy_keys=demos))


@pytest.mark.slow
@pytest.mark.parametrize(
    "pipeline, algorithm", [(serial_pipeline, "ppo"), (serial_pipeline, "dqn"), (parallel_pipeline, "ppo")]
)
def test_the_shop_takes_the_jobs_that_pay_most_for_their_time(pipeline, algorithm):
    pipeline(dict(exp_name="run", max_env_step=12_000, env=dict(type=Shop), policy=dict(type=algorithm)))
    assert Shop().play(load_policy("run")) == {"return": 100, "wear": 0}
