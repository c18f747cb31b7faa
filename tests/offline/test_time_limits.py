"""Recorded episodes that stop at the env's time limit have not truly ended."""

import warnings

import numpy as np
import pandas as pd
import pytest
from gymnasium.wrappers import TimeLimit

from ding_lite.config import ConfigError
from ding_lite.policy.building import policy_config
from ding_lite.utils.notices import DingLiteWarning
from ding_lite.utils.registry import POLICY_REGISTRY
from ding_lite.worker.learner import batch_source
from tests.envs.managers import launched
from tests.own_problem.envs import Pay

LENGTHS = [5, 3, 5, 5]  # the env's limit is 5
EPISODE = np.repeat(np.arange(4), LENGTHS)
STEP = np.concatenate([np.arange(length) for length in LENGTHS])
OBS = np.column_stack([STEP, EPISODE]).astype(np.float32)
IS_LAST = np.append(np.diff(EPISODE) != 0, True)
STEPS = dict(obs=OBS, action=STEP % 2, reward=np.ones(len(STEP)))
TRANSITIONS = STEPS | dict(next_obs=OBS + np.array([1, 0]))
TRUE_ENDING = IS_LAST & (EPISODE == 1)


def recorded(data, as_demonstrations=False, make=lambda: TimeLimit(Pay(length=99), 5)):
    if isinstance(data, dict):
        np.savez("data.npz", **data)
        data = "data.npz"
    keys = (
        dict(type="dqn", collect=dict(demo_path=data))
        if as_demonstrations
        else dict(type="iql", collect=dict(data_path=data))
    )
    with launched("base", [make]) as envs:
        policy = POLICY_REGISTRY.get(keys["type"])(policy_config(keys), envs.spec)
        return batch_source(policy, 0, envs).recorded


def endings(data):
    """The episodes that truly end."""
    return sorted(data.obs["obs"][data.terminated, 1].tolist())


def table(arrays):
    return pd.DataFrame({name: list(array) for name, array in arrays.items()})


@pytest.mark.parametrize("as_demonstrations", [False, True])
def test_done_at_the_time_limit_is_no_true_ending(as_demonstrations):
    data = recorded(TRANSITIONS | dict(done=IS_LAST), as_demonstrations)
    assert endings(data) == [1] and data.done.tolist() == IS_LAST.tolist()


@pytest.mark.parametrize("flags", [dict(done=IS_LAST), dict(episode=EPISODE), dict(done=IS_LAST, episode=EPISODE)])
def test_the_same_holds_for_a_table(flags):
    assert endings(recorded(table(TRANSITIONS | flags))) == [1]


@pytest.mark.parametrize("order", [STEP.argsort(kind="stable"), np.random.default_rng(0).permutation(len(STEP))])
def test_the_same_holds_for_interleaved_and_shuffled_rows(order):
    assert endings(recorded({name: array[order] for name, array in (TRANSITIONS | dict(done=IS_LAST)).items()})) == [1]


@pytest.mark.parametrize("flags", [dict(done=IS_LAST), dict(terminated=TRUE_ENDING)])
def test_without_next_obs_no_step_leads_into_the_next_episode(flags):
    data = recorded(STEPS | flags)
    goes_on = ~data.terminated
    assert endings(data) == [1] and len(data) == len(STEP) - 3
    assert np.array_equal(data.next_obs["obs"][goes_on], data.obs["obs"][goes_on] + [1, 0])
    assert data.obs["obs"][data.first, 0].tolist() == [0, 0, 0, 0]


def test_data_that_tells_the_two_apart_is_believed():
    never = np.zeros(len(STEP), bool)
    with warnings.catch_warnings():
        warnings.simplefilter("error", DingLiteWarning)
        for flags in (dict(terminated=IS_LAST, truncated=never), dict(done=IS_LAST, truncated=never)):
            assert endings(recorded(TRANSITIONS | flags)) == [0, 1, 2, 3]
        assert endings(recorded(TRANSITIONS | dict(terminated=IS_LAST & (EPISODE < 2)))) == [0, 1]
    with pytest.warns(DingLiteWarning, match="give it as done instead"):
        assert endings(recorded(TRANSITIONS | dict(terminated=IS_LAST))) == [0, 1, 2, 3]


class Horizon(Pay):
    max_episode_steps = 5


@pytest.mark.parametrize("arrays", [STEPS, TRANSITIONS])
def test_done_at_a_limit_that_is_only_declared_is_a_true_ending(arrays):
    with pytest.warns(DingLiteWarning, match="read as truly ending"):
        data = recorded(arrays | dict(done=IS_LAST, reward=IS_LAST * 1.0), make=lambda: Horizon(length=5))
    assert endings(data) == [0, 1, 2, 3] and data.reward.sum() == 4


@pytest.mark.parametrize("arrays", [STEPS, TRANSITIONS])
def test_cutting_off_the_steps_that_pay_is_refused(arrays):
    with pytest.raises(ConfigError, match=r"hold 75% of its reward.*both terminated and truncated"):
        recorded(arrays | dict(done=IS_LAST, reward=IS_LAST * 1.0))


def test_cutting_off_every_step_is_refused():
    with pytest.raises(ConfigError, match="time limit of 1 "):
        recorded(STEPS | dict(done=np.ones(len(STEP), bool)), make=lambda: TimeLimit(Pay(), 1))
