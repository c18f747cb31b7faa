"""Every row counts as much as it should."""

from functools import partial

import numpy as np
import pytest
import torch

from ding_lite.envs import BaseEnvManager
from ding_lite.policy import create_policy
from ding_lite.worker import Collector, Learner
from tests.toy_envs import Counter


def filled(keys, length, steps):
    with BaseEnvManager([partial(Counter, dict(length=length))] * 4) as manager:
        manager.seed(0)
        manager.launch()
        policy = create_policy(keys, manager)
        learner, collector = Learner(policy, manager), Collector(manager, policy)
        for _ in range(steps // 200):
            learner.store(collector.collect(200))
    return policy, learner


@pytest.mark.parametrize(
    "keys",
    [
        dict(type="r2d2", priority=False, random_collect_size=0, learn=dict(update_per_collect=16)),
        dict(type="impala", learn=dict(update_per_collect=64), other=dict(replay_buffer=dict(replay_buffer_size=500))),
    ],
)
def test_sequence_replay_learns_from_each_step_of_an_episode_equally_often(keys):
    _, learner = filled(keys | dict(obs_norm=False), length=25, steps=1000)
    steps = [batch.obs["obs"][batch.real.ravel(), 1].numpy() for batch in learner.source.batches()]
    counts = np.bincount(np.concatenate(steps).astype(int))
    assert len(counts) == 25 and counts.min() > 0.9 * counts.max()


@pytest.mark.slow
def test_long_sequences_soon_all_have_priorities_of_their_own():
    keys = dict(type="r2d2", burnin_step=20, learn_unroll_len=80, random_collect_size=0, collect=dict(n_sample=32))
    _, learner = filled(keys | dict(learn=dict(batch_size=64, update_per_collect=2)), length=200, steps=3200)
    admitted = learner.source.state()["priority"].copy()
    learner.learn()
    assert (learner.source.state()["priority"] != admitted)[admitted > 0].mean() > 0.95


@pytest.mark.parametrize("name", ["ppo", "a2c"])
def test_lagging_data_is_clipped_around_the_learner_and_weighted_by_the_ratio_to_the_actor(name):
    batches = []
    for lags in False, True:
        learn = dict(batch_size=200) | (dict(kl_limit=None) if name == "ppo" and not lags else {})
        policy, learner = filled(dict(type=name, learn=learn), length=5, steps=200)
        with torch.no_grad():
            policy.network.actor.layers[-1].bias += torch.tensor([0.5, 0, 0, 0, -0.5])  # learnt since it acted
        policy.data_lags = lags
        batches.append(next(learner.source.batches()))
    stale, fresh = batches
    now = policy.evaluate_actions(fresh).log_prob.detach()
    assert torch.allclose(fresh.log_prob, now, atol=1e-5) and (stale.log_prob - now).abs().max() > 0.4
    assert torch.allclose(fresh.advantage, stale.advantage * (now - stale.log_prob).exp(), atol=1e-5)
