import numpy as np
import psutil
import pytest

from ding_lite.config import ConfigError
from ding_lite.data.priorities import Priorities, SumTree
from ding_lite.data.replay import ReplayBuffer
from ding_lite.data.rollout import Rollout
from ding_lite.data.sequences import SequenceIndex
from ding_lite.utils import TrainingError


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
        return Rollout(
            {"obs": obs}, {"choice": action}, reward, terminated, {"obs": next_obs}, env_id, first, terminated
        )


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
        assert len(buffer) == buffer.starts.sum()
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
    with pytest.raises(ConfigError, match=r"1,000,000,000 transitions needs 28\.\d TB.*replay_buffer_size"):
        ReplayBuffer(10**9, {"obs": np.zeros((1, 7, 1008), np.float32)}, {})


def test_the_size_that_a_refusal_suggests_fits_when_samples_are_sequences():
    obs = {"obs": np.zeros((1, 250_000), np.float32)}
    with pytest.raises(ConfigError, match=r"1,000,000 sequences of 20 steps needs 20\.0 TB") as refusal:
        ReplayBuffer(10**6, obs, {}, sample_steps=20)
    suggested = int(str(refusal.value).split("enough for ")[1].split(".")[0].replace(",", ""))
    assert 0 < suggested * 20 * obs["obs"].nbytes < psutil.virtual_memory().total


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


def stacked(rollout):
    """Three frames, each (episode, step); those from before the episode's start count backwards."""
    for side in (rollout.obs, rollout.next_obs):
        side["frames"] = (side["obs"][:, None] - [[0, 2], [0, 1], [0, 0]]).astype(np.uint8)
    return rollout


@pytest.mark.parametrize("seed", range(30))
def test_stacks_come_back_whole_though_each_frame_is_stored_once(seed):
    rng = np.random.default_rng(seed)
    world, buffer = World(rng, envs=rng.integers(1, 5)), None
    for _ in range(60):
        rollout = stacked(world.rollout(rng.integers(1, 7)))
        buffer = buffer if buffer is not None else ReplayBuffer([900, 50, 24][seed % 3], rollout.obs, rollout.action, 3)
        buffer.add(rollout)
        assert len(buffer) == buffer.starts.sum()
        got = buffer.read(np.flatnonzero(buffer.starts), gamma=1, nstep=2)
        for side in (got.obs, got.next_obs):
            assert (side["frames"] == (side["obs"][:, None] - [[0, 2], [0, 1], [0, 0]]).astype(np.uint8)).all()
    assert buffer.obs["frames"].shape[1:] == (2,) and len(buffer) > 0


def test_frames_that_are_no_stack_are_refused():
    rollout = stacked(World(np.random.default_rng(0), 1).rollout(3))
    rollout.next_obs["frames"] += 1
    with pytest.raises(TrainingError, match="did not shift 'frames'"):
        ReplayBuffer(50, rollout.obs, rollout.action, 3).add(rollout)


def test_100000_atari_transitions_take_under_a_gigabyte():
    obs, action = {"obs": np.zeros((1, 4, 84, 84), np.uint8)}, {"choice": np.zeros((1, 1), int)}
    buffer = ReplayBuffer(105_000, obs, action, frame_stack=4)  # with room for episodes as short as 80 steps
    assert sum(array.nbytes for array in buffer._columns().values()) < 0.8e9


@pytest.mark.parametrize("seed", range(10))
def test_sequences_are_consecutive_steps_after_their_burn_in(seed):
    rng = np.random.default_rng(seed)
    world = World(rng, 3)
    rollout = world.rollout(200)
    rollout.action["state"] = rollout.obs["obs"].copy()
    buffer = buffer_for(rollout, 500)
    cuts = SequenceIndex(buffer, length=3, burn_in=2)
    heads = rng.choice(cuts.add(buffer.add(rollout)[1], rng), 40)
    got, room = cuts.read(heads), 3 - cuts.place[heads]
    obs, width = got.obs["obs"], len(got.reward) // 40
    assert (obs[got.rows + 1] == obs[got.rows] + [0, 1]).all() and (got.first_state == obs[::width]).all()
    assert got.reward[got.rows].tolist() == [world.episodes[episode][step][0] for episode, step in obs[got.rows]]
    assert (np.flatnonzero(got.successor >= 0) == np.intersect1d(got.rows, got.rows - 1)).all()
    for index, (episode, step) in enumerate(obs[::width]):
        assert room[index] == 3 or step == 0
        assert (got.rows // width == index).sum() == min(room[index], len(world.episodes[episode]) - step)
        if got.has_lead_in[index]:
            assert got.lead_in["obs"][2 * index : 2 * index + 2].tolist() == [[episode, step - 2], [episode, step - 1]]
            assert got.lead_in_state[index].tolist() == [episode, step - 2]
        else:
            assert step == 0


@pytest.mark.parametrize("seed", range(10))
def test_each_stored_step_is_in_exactly_one_sequence_however_it_was_collected(seed):
    rng = np.random.default_rng(seed)
    world, heads, length = World(rng, 3), set(), int(rng.integers(1, 7))
    buffer = buffer_for(World(rng, 1).rollout(1), 1000)
    cuts = SequenceIndex(buffer, length, burn_in=int(rng.integers(length + 1)))
    for _ in range(40):
        heads |= set(cuts.add(buffer.add(world.rollout(rng.integers(1, 12)))[1], rng))
        steps = cuts.steps(np.array(list(heads)))
        assert sorted(steps[steps >= 0]) == np.flatnonzero(buffer.starts).tolist()


def test_a_rollouts_sequences_cover_each_row_once():
    rollout = World(np.random.default_rng(0), 3).rollout(100)
    sequences = rollout.sequences(4)
    assert sorted(sequences[sequences >= 0]) == list(range(100))
    following = sequences[:, 1:] >= 0
    assert (rollout.successor[sequences[:, :-1][following]] == sequences[:, 1:][following]).all()
