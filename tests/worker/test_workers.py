import random
from functools import partial

import numpy as np
import pytest
import torch

from ding_lite.algorithms.dqn import DQNPolicy
from ding_lite.envs import BaseEnvTimestep, EnvError
from ding_lite.policy.building import policy_config
from ding_lite.worker.collector import Collector
from ding_lite.worker.evaluation import evaluation_seeds
from ding_lite.worker.evaluator import Evaluator
from tests.envs.managers import every_kind, launched
from tests.envs.test_faults import FailsOnce
from tests.toy_envs import Counter, Guess


def dqn(manager, **keys):
    return DQNPolicy(policy_config(dict(type="dqn", **keys)), manager.spec, seed=0)


class Flaky(Counter):
    def step(self, action):
        timestep = super().step(action)
        return BaseEnvTimestep(None, None, False, {"abnormal": True}) if np.random.rand() < 0.1 else timestep


@every_kind
@pytest.mark.filterwarnings("ignore:Restarting")
def test_rollouts_hold_only_true_transitions_linked_within_episodes(kind):
    failing = partial(FailsOnce, "step", "raise" if kind == "base" else "kill")
    factories = [Flaky, partial(Counter, dict(length=3, truncate=True, sleep=0.001)), Counter, failing]
    with launched(kind, factories, on_error="restart") as manager:
        collector = Collector(manager, dqn(manager))
        rollouts = [collector.collect(size) for size in (1, 7, 30, 2, 200)]
    latest = {}
    for rollout in rollouts:
        obs, next_obs, choice = rollout.obs["obs"], rollout.next_obs["obs"], rollout.action["choice"][:, 0]
        assert (next_obs == np.stack([obs[:, 0], obs[:, 1] + 1, choice], 1)).all() and (rollout.reward == choice).all()
        assert (rollout.first == (obs[:, 1] == 0)).all()
        assert (rollout.terminated == ((next_obs[:, 1] == 5) & (rollout.env_id != 1))).all()
        linked = rollout.successor >= 0
        assert (obs[rollout.successor[linked]] == next_obs[linked]).all()
        for row, env_id in enumerate(rollout.env_id):
            assert rollout.first[row] or (obs[row] == latest[env_id]).all(), "no step is lost between collections"
            latest[env_id] = next_obs[row]
    assert manager.restarts == 1 and len(rollouts[-1]) >= 200


def test_a_mask_that_allows_nothing_names_its_env():
    class Stuck(Guess):
        def step(self, action):
            obs, *rest = super().step(action)
            return obs | {"action_mask": np.zeros(3)}, *rest

    with launched("base", [partial(Guess, masked=True), partial(Stuck, masked=True)]) as manager:  # noqa: SIM117
        with pytest.raises(EnvError, match=r"env 1 .*allows no action"):
            Collector(manager, dqn(manager)).collect(10)


class Lottery(Counter):
    """Episodes of very different lengths, drawn from NumPy's, Python's and torch's global generators."""

    def reset(self):
        self.length = np.random.choice([1, 30]) + random.randrange(5) + int(torch.randint(5, ()))
        return super().reset()

    def step(self, action):
        return super().step(action)._replace(reward=1)


def evaluator_of(env, envs, episodes, kind="base", limit=None):
    manager = launched(kind, [env] * envs, auto_reset=False)
    return Evaluator(manager, dqn(manager), evaluation_seeds(0, episodes), limit)


def test_each_seed_is_played_once_however_many_envs_share_the_work():
    scores = evaluator_of(Lottery, 1, 11).evaluate().scores
    assert len(scores) == 11 and min(scores) < 10 < max(scores)
    assert evaluator_of(Lottery, 4, 11).evaluate().scores == scores
    assert evaluator_of(Lottery, 3, 11, "subprocess").evaluate().scores == scores


def test_evaluation_repeats_itself_and_disturbs_no_random_stream():
    evaluator = evaluator_of(Lottery, 2, 6)

    def streams():
        policy = evaluator._policy.get_extra_state()
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(), policy

    before = streams()
    assert evaluator.evaluate() == evaluator.evaluate()
    assert streams() == before


def test_an_endless_episode_is_cut_off_and_said_to_be(with_compiling):
    with pytest.warns(UserWarning, match="cut off after 10,000 steps"):
        assert evaluator_of(partial(Counter, dict(length=-1)), 1, 1).evaluate().lengths == [10_000]
    with pytest.warns(UserWarning, match="cut off after 7 steps"):
        assert evaluator_of(partial(Counter, dict(length=-1)), 2, 3, limit=7).evaluate().lengths == [7, 7, 7]


def test_an_env_that_is_always_abnormal_is_an_error_not_a_hang():
    class Hopeless(Counter):
        def step(self, action):
            return BaseEnvTimestep(None, None, False, {"abnormal": True})

    with pytest.raises(EnvError, match="No evaluation episode"):
        evaluator_of(Hopeless, 1, 2).evaluate()
    with launched("base", [Hopeless]) as manager, pytest.raises(EnvError, match="abnormal"):
        Collector(manager, dqn(manager)).collect(1)


@pytest.mark.filterwarnings("ignore:Restarting")
@pytest.mark.parametrize(("kind", "disaster"), [("base", "raise"), ("subprocess", "kill")])
def test_a_restart_does_not_change_the_scenarios(kind, disaster):
    class Tagged(FailsOnce):
        def step(self, action):
            return super().step(action)._replace(reward=self.obs[0])

    with launched(kind, [partial(Tagged, "reset", disaster)] * 2, auto_reset=False, on_error="restart") as manager:
        evaluator = Evaluator(manager, dqn(manager), evaluation_seeds(0, 4), None)
        assert evaluator.evaluate() == evaluator.evaluate() and manager.restarts > 0


def test_a_mask_that_allows_nothing_is_caught_at_an_episodes_start_too():
    class Stuck(Guess):
        resets = 0

        def reset(self, **options):
            obs, info = super().reset(**options)
            self.resets += 1
            return obs | {"action_mask": obs["action_mask"] * (self.resets < 2)}, info

    with launched("base", [partial(Stuck, masked=True)]) as manager, pytest.raises(EnvError, match="allows no action"):
        Collector(manager, dqn(manager)).collect(5)
