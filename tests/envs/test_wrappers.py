"""What a manager learns from the wrappers around its envs."""

import gymnasium
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, RecordEpisodeStatistics, TimeLimit

from ding_lite.envs import BaseEnvManager, DingEnvWrapper
from ding_lite.envs.contract.factories import BatchFactory
from tests.own_problem.envs import Pay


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
        BatchFactory(lambda num_envs: AsyncVectorEnv([stacked] * num_envs, context="spawn"), {}),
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
