"""Recorded transitions in the batches of the off-policy algorithms."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError
from ding_lite.config.nesting import merged
from ding_lite.entry import parallel_pipeline
from ding_lite.policy import create_policy
from ding_lite.rl_utils.losses import large_margin_loss
from ding_lite.utils.errors import CheckpointError
from ding_lite.worker import Collector, Learner
from tests.engine.test_agreement import assert_replayed, trained
from tests.envs.managers import launched
from tests.offline.test_offline import at_random, play
from tests.policy.algorithms import VALUE_BASED, quick
from tests.policy.seeded_updates import small_keys
from tests.running import checkpoint, config, metrics, result, same
from tests.teams.games import Seats
from tests.toy_envs import Aim, BitFlip, Guess, Lock

slow = pytest.mark.slow
MARK = 1000.0  # a reward that only the demonstrations have


def shown(env, name="dqn", steps=400, path="demos.npz", **keys):
    return config(env, name, steps, policy_keys=merged(merged(quick(name), dict(collect=dict(demo_path=path))), keys))


def openings(rows=60):
    return play(Lock(), lambda obs: Lock.CODE[int(obs)], rows)


def first_batches(env, name="dqn", rounds=1, **keys):
    """After the buffer has had `rounds` collections of 64 steps."""
    base = dict(type=name, compile=False, reward_norm=False, obs_norm=False, random_collect_size=0, nstep=1)
    base |= dict(learn=dict(batch_size=16), collect=dict(demo_path="demos.npz"))
    with launched("base", [env] * 2) as manager:
        learner = Learner(policy := create_policy(merged(base, keys), manager), manager)
        collector = Collector(manager, policy)
        for _ in range(rounds):
            learner.store(collector.collect(64))
        return learner, list(learner.source.batches())


def test_the_margin_loss_is_how_far_the_shown_action_falls_short_of_leading_by_the_margin():
    q = torch.tensor([[1.0, 3.0, 2.0], [1.0, 3.0, 2.0], [1.0, 3.0, 2.75]])
    assert large_margin_loss(q, torch.tensor([0, 1, 1]), 0.5).tolist() == [2.5, 0.0, 0.25]


def test_the_margin_is_a_mean_over_the_demonstrations_alone_and_ignores_illegal_actions():
    data = play(Guess(masked=True), lambda obs: int(obs["action_mask"].argmax()), 40)
    for root in "obs", "next_obs":
        rows = data.pop(root)
        data |= {f"{root}/{key}": np.array([row[key] for row in rows]) for key in rows[0]}
    np.savez("demos.npz", **data)
    learner, batches = first_batches(lambda: Guess(masked=True), learn=dict(demo_margin=50.0))
    batch, policy = batches[0], learner.policy
    q, legal = policy.q(batch.obs).detach().numpy(), batch.obs["action_mask"].numpy() > 0
    choices = batch.action["choice"][:, 0].tolist()
    by_hand = [
        max(q[row, a] + 50 * (a != choices[row]) for a in np.flatnonzero(legal[row])) - q[row, choices[row]]
        for row in range(8, 16)
    ]
    assert not legal.all() and policy.margin_loss(batch).item() == pytest.approx(np.mean(by_hand))


@pytest.mark.parametrize(("ratio", "rows"), [(0.5, 8), (0.25, 4)])
def test_every_batch_has_its_share_long_after_the_buffer_has_been_overwritten(ratio, rows):
    np.savez("demos.npz", **at_random(Guess(), 30) | dict(reward=np.full(30, MARK)))
    keys = dict(collect=dict(demo_ratio=ratio), other=dict(replay_buffer=dict(replay_buffer_size=50)))
    batches = first_batches(Guess, rounds=5, **keys)[1]
    assert len(batches) == 80
    for batch in batches:
        assert (batch.reward == MARK).tolist() == [False] * (16 - rows) + [True] * rows
        assert batch.demo.tolist() == [0] * (16 - rows) + [16 / rows] * rows


def test_returns_are_summed_along_a_demonstration_and_stop_at_its_end():
    np.savez("demos.npz", **openings(24))
    seen = set()
    for batch in first_batches(Lock, rounds=3, nstep=3, discount_factor=0.5)[1]:
        places, later = (obs["obs"][8:].argmax(1).tolist() for obs in (batch.obs, batch.next_obs))
        seen |= set(zip(places, later, batch.reward[8:].tolist(), batch.discount[8:].tolist()))
    early = {(place, place + 3, 0.0, 0.125) for place in range(9)}
    assert seen == early | {(9, 12, 0.25, 0.0), (10, 12, 0.5, 0.0), (11, 12, 1.0, 0.0)}


def test_priorities_are_kept_for_the_runs_own_steps_and_demonstrations_weigh_as_much():
    np.savez("demos.npz", **at_random(Guess(), 30))
    learner, _ = first_batches(Guess, priority=True, priority_IS_weight=True)
    slots, source = learner.source._slots, learner.source
    source.report(torch.tensor([2.0] * 8 + [MARK] * 8))
    priority = source.state()["priority"]
    assert priority[slots] == pytest.approx(2**0.6) and priority.max() == pytest.approx(2**0.6)
    source._credit = 32
    weight = next(source.batches()).weight
    assert weight.min() < 1 and weight[8:].sum() == pytest.approx(weight[:8].sum())


def test_demonstrations_are_relabelled_in_hindsight_too():
    data = play(BitFlip(8), lambda _: 0, 40)
    for root in "obs", "next_obs":
        rows = data.pop(root)
        data |= {f"{root}/{key}": np.array([row[key] for row in rows]) for key in rows[0]}
    np.savez("demos.npz", **data)
    batches = first_batches(lambda: BitFlip(8), other=dict(replay_buffer=dict(her={})))[1]
    assert data["reward"].max() == -1 and max(batch.reward[8:].max() for batch in batches) == 0


@pytest.mark.parametrize("with_next_obs", [True, False])
def test_stacked_frames_come_back_as_they_were_recorded(with_next_obs):
    class Film(gymnasium.Env):
        action_space, observation_space = spaces.Discrete(2), spaces.Box(0, 255, (12, 12), np.uint8)

        def reset(self, *, seed=None, options=None):
            self.t = 1
            return np.full((12, 12), self.t, np.uint8), {}

        def step(self, action):
            self.t += 1
            return np.full((12, 12), self.t, np.uint8), float(self.t), self.t == 7, False, {}

    def stacked():
        return gymnasium.wrappers.FrameStackObservation(Film(), 4)

    data = at_random(stacked(), 12)
    np.savez("demos.npz", **{key: data[key] for key in data if with_next_obs or key != "next_obs"})
    buffer = first_batches(stacked)[0].source.buffer
    read = buffer.read(buffer.kept, 1.0, 1)
    assert buffer.obs["obs"].shape[1:] == (12, 12) and np.array_equal(read.obs["obs"], data["obs"])
    going = ~data["terminated"]
    assert np.array_equal(read.next_obs["obs"][going], data["next_obs"][going])


@pytest.mark.parametrize(
    "name", ["dqn", *(pytest.param(name, marks=slow) for name in [*VALUE_BASED[1:], "discrete_sac"])]
)
def test_five_demonstrations_open_a_lock_that_chance_never_would(name, with_compiling):
    np.savez("demos.npz", **openings())
    updates = 16 if name == "discrete_sac" else 4  # with no margin, the reward must be carried back step by step
    serial_pipeline(shown(Lock, name, 5000, learn=dict(update_per_collect=updates)))
    assert result()["eval_value"] == 1 and not result()["findings"]
    assert ("train/margin_loss" in {key for line in metrics() for key in line}) == (name != "discrete_sac")


@slow
def test_without_demonstrations_the_lock_stays_shut():
    serial_pipeline(shown(Lock, "dqn", 5000, path=None, learn=dict(update_per_collect=4)))
    assert result()["eval_value"] == 0


@slow
@pytest.mark.parametrize("name", ["td3", "sac", "xqc"])
def test_the_continuous_algorithms_learn_from_recorded_steps_what_their_own_few_could_not_teach(name):
    np.savez("demos.npz", **at_random(Aim()))
    updates = 1200 if name == "xqc" else 400  # whose actor learns in every third
    keys = dict(random_collect_size=0, learn=dict(update_per_collect=updates), collect=dict(demo_ratio=0.9))
    serial_pipeline(shown(Aim, name, 64, **keys))
    assert result()["eval_value"] >= 4.2


@pytest.mark.parametrize(
    "name", ["dqn", *(pytest.param(name, marks=slow) for name in [*VALUE_BASED[1:], "discrete_sac"])]
)
def test_a_replayed_update_with_demonstrations_is_the_eager_one(name, with_compiling):
    np.savez("data.npz", **at_random(Guess()))
    keys = dict(collect=dict(demo_path="data.npz"))
    with launched("base", [Guess] * 4) as manager:
        keys = merged(small_keys(name), keys)
        rollout = Collector(manager, create_policy(keys | dict(compile=False), manager)).collect(128)
        (policy, *replayed), (_, *eager) = (trained(manager, keys | dict(compile=x), rollout) for x in (None, False))
    assert_replayed(policy)
    torch.testing.assert_close(replayed, eager, rtol=1e-3, atol=1e-4)


def test_a_run_resumes_unless_its_demonstrations_have_changed_and_its_policy_loads_without_them():
    np.savez("demos.npz", **openings())
    serial_pipeline(cfg := shown(Lock, steps=120))
    count = checkpoint()["policy"]
    assert np.load("run/ckpt/replay_buffer.npz")["reward"].max() == 0  # they are not saved with the buffer
    serial_pipeline(cfg, max_env_step=160, resume=True)
    assert result()["env_step"] >= 160 and not same(count, checkpoint()["policy"])
    np.savez("demos.npz", **openings(48))
    with pytest.raises(CheckpointError, match=r"demos\.npz has changed since this run started"):
        serial_pipeline(cfg, max_env_step=200, resume=True)
    Path("demos.npz").unlink()
    assert load_policy("run").predict(0) in range(4)


def test_a_table_is_read_by_its_columns():
    logs = pd.DataFrame(dict(place=range(12), key=Lock.CODE, paid=[0] * 11 + [1], visit=7))
    columns = dict(obs="place", action="key", reward="paid", episode="visit")
    serial_pipeline(cfg := shown(Lock, steps=120, path=logs, collect=dict(columns=columns)))
    serial_pipeline(cfg, max_env_step=160, resume=True)
    assert json.loads(Path("run/config.json").read_text())["policy"]["collect"]["columns"] == columns
    assert "train/margin_loss" in {key for line in metrics() for key in line}


@slow
@pytest.mark.usefixtures("with_forked_roles")
def test_demonstrations_reach_the_learners_of_a_parallel_run():
    np.savez("demos.npz", **openings())
    cfg = shown(Lock, steps=4000, learn=dict(update_per_collect=4))
    parallel_pipeline(cfg | dict(parallel=dict(collectors=1, learners=2)))
    assert result()["eval_value"] == 1


@pytest.mark.parametrize(
    ("env", "name", "keys", "message"),
    [
        (Lock, "dqn", dict(path="demo.npz"), r"collect.demo_path is 'demo.npz', but there is no such file.*demos.npz"),
        (Guess, "dqn", {}, "demos.npz cannot be learnt from: each row of obs has shape"),
        (Lock, "dqn", dict(collect=dict(demo_ratio=0.001)), "gives demonstrations 0 of the 64 samples"),
        (Lock, "dqn", dict(path=None, collect=dict(columns=dict(obs="x"))), "but demo_path gives none"),
        (Lock, "dqn", dict(path=None, collect=dict(demo_ratio=0.2)), "but demo_path gives none"),
        (Lock, "dqn", dict(path=None, learn=dict(demo_margin=0.8)), "but collect.demo_path gives none"),
        (Seats, "discrete_sac", dict(multi_agent=True), "does not work for a team"),
        (Lock, "ppo", {}, "ppo cannot mix demonstrations into its batches. These algorithms can: c51, ddpg"),
        (Lock, "dqfd", {}, "DI-engine's dqfd is not here. Use dqn with policy.collect.demo_path"),
        (Lock, "dqn", dict(expert_random_collect_size=9), "DI-engine's SQIL is not here. Call serial_pipeline with"),
        (Lock, "sqil_sac", {}, "DI-engine's sqil_sac is not here. Use sac with policy.collect.demo_path"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(env, name, keys, message):
    np.savez("demos.npz", **openings())
    with pytest.raises(ConfigError, match=message):
        serial_pipeline(shown(env, name, **keys))


def test_a_margin_that_the_algorithm_would_ignore_is_refused(monkeypatch):
    monkeypatch.setattr("ding_lite.policy.q_learning.QLearning.margin_loss", lambda self, batch: None)
    np.savez("data.npz", **openings())
    keys = dict(compile=False, collect=dict(demo_path="data.npz"), learn=dict(demo_margin=0.5))
    with pytest.raises(ConfigError, match="demo_margin is set, but dqn's update does not use it"):
        serial_pipeline(config(Lock, "dqn", 200, policy_keys=keys))
