"""What is collected from a game, and whom it is played against."""

import random
from collections import Counter
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_lite.config import ConfigError
from ding_lite.envs import EnvError
from ding_lite.games.pool import RESULT, SnapshotPolicy, pool_of
from ding_lite.model.board import BoardEncoder
from ding_lite.rl_utils.rating import fitted_rating
from ding_lite.worker import Learner
from ding_lite.worker.evaluation import EvalRequest
from tests.envs.managers import KINDS
from tests.games.games import Bids, Nim, ThreeMoves, config
from tests.running import opened_task

ALONE = dict(collector_env_num=1)


@pytest.fixture
def opened():
    def open_(cfg):
        task, policy = opened_task(cfg, stack)
        return task, policy, task.collector(policy)

    with ExitStack() as stack:
        yield open_


def rows_of(rollout):
    columns = rollout.env_id, rollout.obs["obs"], rollout.action["choice"][:, 0], rollout.reward
    columns += rollout.next_obs["obs"], rollout.first, rollout.terminated, rollout.done
    return list(zip(*(column.tolist() for column in columns)))


def snapshot(policy):
    policy.clock.train_iter, policy.clock.env_step = 1, policy.clock.env_step + policy.cfg.self_play.snapshot_freq
    pool_of(policy)._admit(policy.acting_state(), policy.clock.env_step)


@pytest.mark.parametrize("is_cut_off", [False, True])
@pytest.mark.parametrize("order", ["aba", "aab"])
def test_each_row_runs_to_its_players_next_turn_and_sums_the_rewards_between(order, is_cut_off, opened):
    """The moves pay (a, b) = (1, 10), (2, 20), (4, -40). What b gets before its first move is no move's reward."""
    _, policy, collector = opened(
        config(ThreeMoves, "dqn", arguments=dict(order=order, is_cut_off=is_cut_off), env_keys=ALONE)
    )
    policy.explore = lambda obs, state: {"choice": (2 - obs["obs"][:, :1]).astype(np.int64)}  # the moves are 2, 1, 0
    ends = not is_cut_off
    game = {  # seat, view, move, reward, next view, first, terminated, done
        "aba": [
            (0, [0, 0, -1], 2, 1 + 2, [2, 0, 1], True, False, False),
            (0, [2, 0, 1], 0, 4, [3, 0, 0], False, ends, True),
            (1, [1, 1, 2], 1, 20 - 40, [3, 1, 0], True, ends, True),
        ],
        "aab": [
            (0, [0, 0, -1], 2, 1, [1, 0, 2], True, False, False),
            (1, [2, 1, 1], 0, -40, [3, 1, 0], True, ends, True),
            (0, [1, 0, 2], 1, 2 + 4, [3, 0, 0], False, ends, True),
        ],
    }[order]
    assert rows_of(collector.collect(2)) + rows_of(collector.collect(4)) == game * 2
    assert collector.means.take() == {
        "collect/return_mean": (7 - 10) / 2,
        "collect/return_against/latest": (7 - 10) / 2,
        "collect/length_mean": 3,
    }


def test_seats_alternate_and_a_scripted_opponents_moves_are_not_kept(opened):
    self_play = dict(opponents=dict(ones=lambda obs: 1), latest_share=0, scripted_share=1)
    _, policy, collector = opened(config(ThreeMoves, "dqn", env_keys=ALONE, self_play=self_play))
    policy.explore = lambda obs, state: {"choice": np.full((1, 1), 2)}
    two_games = [
        (0, [0, 0, -1], 2, 3, [2, 0, 1], True, False, False),
        (0, [2, 0, 1], 2, 4, [3, 0, 2], False, True, True),
        (1, [1, 1, 1], 2, -20, [3, 1, 1], True, True, True),
    ]
    assert rows_of(collector.collect(6)) == two_games * 2


def test_a_past_self_plays_with_its_own_weights_in_one_pass_and_its_moves_are_not_kept(opened, monkeypatch):
    keys = dict(self_play=dict(latest_share=0), env_keys=dict(collector_env_num=16))
    task, policy, _ = opened(config(ThreeMoves, **keys))
    *_, bias = (weight for weight in policy.network.parameters() if weight.shape == (3,))
    for move in range(3):  # two past selves that always play 0 and 1, and a present one that plays 2
        bias.data.copy_(50 * torch.eye(3)[move])
        snapshot(policy) if move < 2 else None
    collector, passes, become = task.collector(policy), Counter(), SnapshotPolicy.become
    monkeypatch.setattr(SnapshotPolicy, "become", lambda self, slot: passes.update([slot]) or become(self, slot))
    rollout = collector.collect(24)  # one game in each env
    assert passes == {0: 3, 1: 3} and (rollout.action["choice"] == 2).all()
    ended, replies = rollout.select(np.flatnonzero(rollout.done)), rollout.obs["obs"][rollout.done, 2]
    assert (ended.action[RESULT][:, 0] == replies + 1).all() and set(replies) == {0, 1}
    assert ended.action[RESULT][:, 1].tolist() == [(7, -10)[lane % 2] for lane in ended.env_id]
    assert RESULT not in policy.transformed(rollout).action and pool_of(policy).games.sum() == 16


def test_in_a_simultaneous_game_neither_sees_the_others_move_before_its_own(opened):
    _, _, collector = opened(config(Bids, env_keys=ALONE))
    rollout = collector.collect(40)
    left, right = (rollout.select(np.flatnonzero(rollout.env_id == seat)) for seat in (0, 1))
    moves = [each.action["choice"][:, 0] for each in (left, right)]
    assert (left.next_obs["obs"] == moves[1]).all() and (right.next_obs["obs"] == moves[0]).all()
    assert not rollout.obs["obs"][rollout.first].any() and left.done.tolist() == [False, True] * 10
    assert (left.reward == np.sign(moves[0] - moves[1])).all() and (right.reward == -left.reward).all()


@pytest.mark.parametrize(
    "manager", [KINDS["base"], dict(type="subprocess", num_workers=1), KINDS["async"]], ids=["base", "spawned", "async"]
)
def test_with_three_players_every_loser_gets_the_final_reward(manager, opened):
    _, _, collector = opened(config(Nim, arguments=dict(players=3), env_keys=dict(manager=manager)))
    rollout = collector.collect(400)
    assert not rollout.reward[~rollout.done].any() and set(rollout.reward[rollout.done]) == {1, -1}
    linked = np.flatnonzero(rollout.successor >= 0)
    assert (rollout.next_obs["observation"][linked] == rollout.obs["observation"][rollout.successor[linked]]).all()
    assert set(rollout.env_id) == set(range(12)) and rollout.next_obs["action_mask"].any(1).all()


def test_the_pool_is_bounded_plays_hard_members_most_and_drops_the_easiest(opened):
    _, policy, _ = opened(config(Nim, self_play=dict(pool_size=3, snapshot_freq=10)))
    pool = pool_of(policy)
    assert not pool.chances().any()
    for _ in range(3):
        snapshot(policy)
    pool._tally(np.repeat([1, 2, 3], 3), np.array([-1, -1, -1, 1, 1, 1, 1, -1, 0.0]))
    weights = (1 - np.array([0.5, 3.5, 2]) / 4) ** 2  # each has one more game, a draw
    assert pool.chances() == pytest.approx(weights / weights.sum())
    snapshot(policy)
    assert pool.number[:3].tolist() == [1, 4, 3] and pool.fixed() == {3: 10, 4: 30}


def test_a_rating_is_the_one_at_which_the_scores_are_expected():
    assert fitted_rating([0], [10 / 11], 10**9) == pytest.approx(400, abs=0.01)
    assert fitted_rating([0, 800], [10 / 11, 1 / 11], 10**9) == pytest.approx(400, abs=0.01)
    assert fitted_rating([100], [1], 49.5) == pytest.approx(900, abs=0.01)  # 50 of 50.5 is odds of 100 to 1


def test_results_by_seat_are_those_of_the_game(opened):
    """Seat a always ends with 7, and b with -10."""
    task, policy, _ = opened(config(ThreeMoves) | dict(evaluation=dict(baselines=dict(ones=lambda obs: 1))))
    snapshot(policy)
    found = (evaluator := task.evaluator(policy)).play(EvalRequest())
    assert found.scores == [7, -10] * 6 and set(found.lengths) == {3} and found == evaluator.play(EvalRequest())
    for name in ("random", "ones", "self_10000"):
        assert (
            found.other_metrics[f"eval/against/{name}/a/wins"]
            == found.other_metrics[f"eval/against/{name}/b/losses"]
            == 1
        )
        assert (
            found.other_metrics[f"eval/cross_play/policy/{name}"] == 0.5
            and found.other_metrics[f"eval/opponent_rating/{name}"] == 0
        )


class Stakes(ThreeMoves):
    """Each pays itself its move times `unit`, and a 2 is sometimes worth twenty times that. Or both get it all."""

    def __init__(self, unit=1, shared=False):
        self.order, self.unit, self.shared = "aba", unit, shared

    def move(self, mover, action):
        won = self.unit * (20 if action == 2 and self.rng.random() < 0.1 else min(action, 1))
        return [won * (self.shared or agent == mover) for agent in "ab"], super().move(mover, action)[1]


def test_a_rare_large_win_raises_a_rating(opened):
    baselines = dict(zero=lambda obs: 0, one=lambda obs: 1, two=lambda obs: 2)
    cfg = config(Stakes, env_keys=dict(n_evaluator_episode=40)) | dict(evaluation=dict(baselines=baselines))
    task, policy, _ = opened(cfg)
    found = task.evaluator(policy).play(EvalRequest()).other_metrics
    assert found["eval/opponent_rating/zero"] < found["eval/opponent_rating/one"] < found["eval/opponent_rating/two"]


def test_equal_returns_are_a_draw_however_they_were_summed(opened):
    task, policy, _ = opened(
        config(Stakes, arguments=dict(unit=0.1, shared=True), env_keys=dict(n_evaluator_episode=40))
    )
    found = task.evaluator(policy).play(EvalRequest()).other_metrics
    assert (
        found["eval/rating"] == 0 and found["eval/against/random/a/draws"] == found["eval/against/random/b/draws"] == 1
    )


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_an_opponent_with_a_generator_of_its_own_does_not_repeat_one_game(make, opened):
    class Dice:
        def __init__(self):
            self.parts = dict(rng=make(0))

        def __call__(self, obs):
            return int(3 * self.parts["rng"].random())

    _, _, collector = opened(
        config(ThreeMoves, self_play=dict(opponents=dict(dice=Dice()), latest_share=0, scripted_share=1))
    )
    obs = collector.collect(60).obs["obs"]
    assert set(obs[obs[:, 0] == 1, 2]) == {0, 1, 2}


def test_a_simultaneous_game_may_leave_out_what_is_empty(opened):
    class Sparse(Bids):
        def step(self, actions):
            views, rewards, *_ = super().step(actions)
            return views if self.agents else {}, {agent: x for agent, x in rewards.items() if x}, {}, {}, {}

    full, sparse = (opened(config(game))[2].collect(80) for game in (Bids, Sparse))
    assert (full.reward == sparse.reward).all() and (full.terminated == sparse.terminated).all() and full.reward.any()


def test_a_mask_is_obeyed_though_the_space_leaves_it_out(opened):
    class Undeclared(Nim):
        def observation_space(self, agent):
            return super().observation_space(agent)["observation"]

    with pytest.warns(UserWarning, match="departs from its observation_space"):
        assert opened(config(Undeclared))[2].collect(200).obs["action_mask"].dtype == bool  # Nim checks each move


def test_a_board_is_read_by_a_convolution_and_replayed(opened, with_compiling):
    class Grid(ThreeMoves):
        def observation_space(self, agent):
            return spaces.Box(0, 1, (4, 5, 2))

        def observe(self, agent):
            return self.rng.random((4, 5, 2), np.float32)

    task, policy, collector = opened(config(Grid, model=dict(board=dict(filters=6), norm_type=None)))
    board, x = next(part for part in policy.modules() if isinstance(part, BoardEncoder)), torch.rand(7, 4, 5, 2)
    weight, bias = board.filters.parameters()
    convolved = torch.conv2d(x.permute(0, 3, 1, 2), weight.view(6, 2, 3, 3), bias, padding=1)
    torch.testing.assert_close(board(x), board.filters.activations[0](convolved).permute(0, 2, 3, 1).flatten(1))
    (learner := Learner(policy, task.batch_source(policy))).store(collector.collect(128))
    assert learner.learn() and not policy.compiler.obstacles
    with pytest.raises(ConfigError, match="board needs an array"):
        opened(config(Nim, model=dict(board={})))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
def test_a_board_as_large_as_an_image_is_still_a_board(opened, dtype):
    class Gomoku(ThreeMoves):
        def observation_space(self, agent):
            return spaces.Box(0, 1, (15, 15, 2), dtype)

        def observe(self, agent):
            return self.rng.integers(2, size=(15, 15, 2)).astype(dtype)

    task, policy, collector = opened(config(Gomoku, model=dict(board=dict(filters=2))))
    (learner := Learner(policy, task.batch_source(policy))).store(collector.collect(128))
    assert learner.learn() and any(isinstance(part, BoardEncoder) for part in policy.modules())


def test_a_game_whose_last_repeats_old_rewards_is_refused(opened):
    class Hoarding(ThreeMoves):
        def move(self, mover, action):
            return [1, 1], super().move(mover, action)[1]

        def step(self, action):
            mover, before = self.agent_selection, self._cumulative_rewards[self.agent_selection]
            super().step(action)
            if mover in self.agents:
                self._cumulative_rewards[mover] += before

    with pytest.raises(EnvError, match="but its rewards since its last turn sum to"):
        opened(config(Hoarding))[2].collect(40)
