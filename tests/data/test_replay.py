import numpy as np
import pytest

from ding_lite.config import ConfigError
from ding_lite.data.priorities import Priorities
from ding_lite.data.replay import ReplayBuffer
from ding_lite.data.rollout import Rollout
from ding_lite.data.sum_tree import SumTree


class World:
    """Envs that step in random order. An observation is (episode, step), so every sample can be looked up."""

    def __init__(self, rng, envs):
        self.rng, self.episodes, self.current = rng, [], [None] * envs

    def rollout(self, size):
        rows = []
        for env_id in self.rng.integers(len(self.current), size=size):
            if first := self.current[env_id] is None:
                self.current[env_id] = len(self.episodes)
                self.episodes.append([])
            episode = self.current[env_id]
            step, reward, fate = len(self.episodes[episode]), self.rng.integers(9), self.rng.random()
            self.episodes[episode].append((reward, fate < 0.1))
            self.current[env_id] = None if fate < 0.2 else episode
            rows.append(((episode, step), step, reward, fate < 0.1, (episode, step + 1), env_id, first))
        obs, action, reward, terminated, next_obs, env_id, first = map(np.array, zip(*rows))
        return Rollout({"obs": obs}, {"choice": action}, reward, terminated, {"obs": next_obs}, env_id, first)


def buffer_for(rollout, capacity):
    return ReplayBuffer(capacity, rollout.obs, rollout.action)


@pytest.mark.parametrize("seed", range(30))
def test_every_sample_is_a_true_nstep_return_within_one_episode(seed):
    rng = np.random.default_rng(seed)
    capacity = [10_000, 40, 12][seed % 3]
    world, buffer = World(rng, envs=rng.integers(1, 5)), None
    for _ in range(40):
        rollout = world.rollout(rng.integers(1, 7))
        buffer = buffer or buffer_for(rollout, capacity)
        buffer.add(rollout)
        rollout.obs["obs"][:] = rollout.next_obs["obs"][:] = -1  # the buffer must hold copies
        assert len(buffer) == (buffer.next_slot >= 0).sum()
        got = buffer.read(buffer.draw(rng, 20), gamma=0.5, nstep=3)
        for row, (episode, step) in enumerate(got.obs["obs"]):
            reached = got.next_obs["obs"][row, 1]
            steps = world.episodes[episode][step:reached]
            assert got.next_obs["obs"][row, 0] == episode and got.action["choice"][row] == step
            assert got.reward[row] == sum(0.5**k * reward for k, (reward, _) in enumerate(steps))
            assert got.discount[row] == (0 if steps[-1][1] else 0.5 ** len(steps))
            if capacity == 10_000:  # nothing was overwritten, so returns run on across every collection
                assert reached == min(step + 3, len(world.episodes[episode]))


def test_draws_are_uniform_over_transitions():
    rng = np.random.default_rng(0)
    buffer = buffer_for(rollout := World(rng, 2).rollout(20), 100)
    buffer.add(rollout)
    counts = np.unique(buffer.draw(rng, 40_000), return_counts=True)[1]
    assert len(counts) == 20 and np.abs(counts - 2000).max() < 200


def test_a_buffer_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(ConfigError, match=r"1,000,000,000 transitions needs 28\.\d TB.*replay_buffer_size to"):
        ReplayBuffer(10**9, {"obs": np.zeros((1, 7, 1008), np.float32)}, {})


@pytest.mark.parametrize("capacity", [1, 5, 32, 33, 5000])
def test_the_sum_tree_finds_what_a_cumulative_sum_does(capacity):
    rng, tree, priorities = np.random.default_rng(capacity), SumTree(capacity), np.zeros(capacity)
    for _ in range(5):
        index = np.unique(rng.integers(capacity, size=capacity // 3 + 1))
        priorities[index] = rng.integers(1, 9, len(index))
        tree.set(index, priorities[index])
    fractions = np.append(rng.random(500), [0, np.nextafter(1, 0)])
    assert (tree.find(fractions) == priorities.cumsum().searchsorted(fractions * priorities.sum(), "right")).all()


def test_priorities_set_the_odds_and_weights_undo_them():
    priorities = Priorities(8, alpha=0.5)
    priorities.admit(np.arange(3), np.arange(2))
    priorities.update(np.arange(2), np.array([1.0, -9.0]))
    slots, weights = priorities.draw(np.random.default_rng(0), 400, beta=1.0)
    assert np.bincount(slots).tolist() == [100, 300]
    assert weights[[0, -1]] == pytest.approx([1, 1 / 3])
    priorities.admit(np.array([1]), np.array([2]))
    assert np.bincount(priorities.draw(np.random.default_rng(0), 400, 1.0)[0]).tolist() == [100, 0, 300]
