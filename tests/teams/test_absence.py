"""Agents that have left are not learnt from."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_lite.envs import BaseEnv, BaseEnvManager, BaseEnvTimestep
from ding_lite.policy import create_policy
from ding_lite.worker import Collector, Learner
from tests.running import same

SMALL = dict(random_collect_size=0, model=dict(actor_head_hidden_size=16, critic_head_hidden_size=16))
KEYS = dict(
    ppo=dict(learn=dict(entropy_weight=0.1, epoch_per_collect=2)),
    **dict.fromkeys(["sac", "td3", "discrete_sac"], SMALL | dict(learn=dict(batch_size=32, update_per_collect=4))),
    qmix=dict(random_collect_size=0),
)


class Leaving(BaseEnv):
    """Two of three agents leave after the first of six steps. From then on they see `ghost`."""

    def __init__(self, continuous=False, ghost=0.0, shared=False, flags=(3, 1)):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.ghost, self.shared, self.flags = ghost, shared, flags

    def observe(self):
        self.present = np.array([True, self.t == 0, self.t == 0])
        own = np.where(self.present[:, None], 100 + np.random.rand(3, 1), self.ghost)
        return {"agent_state": own, "global_state": [self.t], "agent_present": self.present.reshape(self.flags)}

    def reset(self):
        self.t = 0
        return self.observe()

    def step(self, action):
        self.t, reward = self.t + 1, 1.0 if self.shared else self.present * 1.0
        return BaseEnvTimestep(self.observe(), reward, self.t == 6, {})


def stored(name, **env):
    with BaseEnvManager([lambda: Leaving(name in ("sac", "td3"), **env)] * 4) as manager:
        manager.seed(0)
        manager.launch()
        policy = create_policy(dict(type=name, multi_agent=True, **KEYS[name]), manager)
        learner = Learner(policy, manager)
        learner.store(Collector(manager, policy).collect(96, random=name != "ppo"))
    return policy, learner


@pytest.mark.parametrize(("name", "flags"), [("ppo", (3, 1)), ("sac", (3,)), ("td3", (3, 1)), ("discrete_sac", (3,))])
def test_what_an_absent_agent_sees_changes_no_weight_no_normaliser_and_no_temperature(name, flags):
    states = []
    for ghost in 0.0, 1e4:
        policy, learner = stored(name, ghost=ghost, flags=flags)
        assert learner.learn() and abs(policy.inputs.normalisers["agent_state"].moments.mean - 100.5) < 0.1
        states.append(policy.state_dict())
    assert same(*states)


def test_an_absent_agents_action_is_no_part_of_the_teams_value():
    losses = []
    for choice in 0, 1:
        policy, learner = stored("qmix")
        batch = next(learner.source.batches())
        batch.action["choice"][~batch.live] = choice
        losses.append(policy.update(batch)["q_loss"])
    assert losses[0] == losses[1]


@pytest.mark.parametrize("shared", [False, True])
def test_leaving_is_an_ending_unless_the_team_goes_on_paying_those_who_left(shared):
    policy, learner = stored("sac", shared=shared)
    batch = next(learner.source.batches())
    leaving = (batch.live > 0) & (batch.next_live == 0)
    assert leaving.any() and bool((batch.discount[leaving] > 0).all()) == shared == (batch.weight is None)
    assert batch.live.mean() == pytest.approx(1) and (batch.live == 0).any()
    fresh, _ = stored("sac")
    fresh.load_state_dict(policy.state_dict())
    assert fresh.players.absence_matters == shared


def test_under_a_shared_reward_only_ppos_critic_learns_from_absent_agents(monkeypatch):
    monkeypatch.setitem(KEYS, "ppo", dict(learn=dict(kl_limit=None)))  # so that no advantage has an importance weight
    _, learner = stored("ppo", shared=True)
    batch = next(learner.source.batches())
    absent = batch.live == 0
    assert absent.any() and not batch.advantage[absent].any() and batch.value_target[absent].any()
    assert torch.isclose(batch.advantage.mean(), torch.zeros(()), atol=1e-5)
