"""What a manager learns from the wrappers around its envs."""

import gymnasium
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import (
    FlattenObservation,
    FrameStackObservation,
    NormalizeObservation,
    RecordEpisodeStatistics,
    TimeLimit,
)

from ding_lite.config import ConfigError
from ding_lite.envs import BaseEnvManager, DingEnvWrapper
from ding_lite.envs.contract.factories import BatchFactory
from ding_lite.envs.section import EnvSection
from tests.envs.managers import QUICKEST
from tests.own_problem.envs import Bonus, Pay


def described(factory):
    with BaseEnvManager([factory] * 2) as manager:
        manager.launch()
        return manager.description


def stacked():
    return RecordEpisodeStatistics(FlattenObservation(FrameStackObservation(TimeLimit(Pay(), 3), 2)))


@pytest.mark.parametrize(
    "factory",
    [
        stacked,
        lambda: DingEnvWrapper(stacked()),
        BatchFactory(lambda num_envs: SyncVectorEnv([stacked] * num_envs), {}),
        BatchFactory(lambda num_envs: AsyncVectorEnv([stacked] * num_envs, context=QUICKEST), {}),
    ],
)
def test_the_wrappers_and_the_time_limit_inside_a_factory_are_seen(factory):
    description = described(factory)
    assert description.wrappers == ("FrameStackObservation", "FlattenObservation")
    assert description.time_limit == 3


@pytest.mark.parametrize(("outer", "limit"), [(70, 70), (900, 500)])
def test_the_shorter_of_two_time_limits_counts(outer, limit):
    description = described(lambda: TimeLimit(gymnasium.make("CartPole-v1"), outer))
    assert description.time_limit == limit and description.wrappers == ()


def old_gym_normalised():
    import gym

    return gym.wrappers.NormalizeReward(gym.make("CartPole-v1"))


def vector_normalised(num_envs):
    return gymnasium.wrappers.vector.NormalizeObservation(SyncVectorEnv([Pay] * num_envs))


@pytest.mark.parametrize(
    ("section", "instead"),
    [
        (dict(type=Pay, wrappers=["NormalizeReward"]), "reward_norm"),
        (dict(type=lambda: TimeLimit(NormalizeObservation(Pay()), 9)), "obs_norm"),
        (dict(type=old_gym_normalised), "reward_norm"),
        (dict(type=vector_normalised), "obs_norm"),
        (dict(type=lambda num_envs: SyncVectorEnv([lambda: NormalizeObservation(Pay())] * num_envs)), "obs_norm"),
    ],
)
def test_a_wrapper_with_running_statistics_is_refused(section, instead):
    envs = EnvSection.from_config(section | dict(manager=dict(type="base")))
    for manager in envs.collector_manager(), envs.evaluator_manager():
        with pytest.raises(ConfigError, match=f"wrapped in Normalize.*use policy.{instead}.*--load-path"):
            manager.launch()
        assert manager.closed


def test_it_is_said_that_a_reward_wrapper_changes_the_scores(capsys):
    with EnvSection.from_config(
        dict(type=Pay, wrappers=[Bonus], manager=dict(type="base"))
    ).collector_manager() as envs:
        envs.launch()
    assert "rewards as changed by Bonus" in "".join(capsys.readouterr())


def test_frozen_statistics_are_an_ordinary_wrapper():
    def frozen():
        env = NormalizeObservation(Pay())
        env.update_running_mean = False
        return env

    assert not described(frozen).refusal and described(lambda: NormalizeObservation(Pay())).refusal
