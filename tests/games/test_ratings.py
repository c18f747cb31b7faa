"""Who has won a game, and ratings that keep their meaning."""

import numpy as np
import pytest

from ding_lite import serial_pipeline
from ding_lite.games.evaluator import _Match
from ding_lite.games.seating import partners_in
from ding_lite.utils.errors import ConfigError
from ding_lite.worker.episodes import EpisodeOutcome
from tests.running import checkpoint, config, metrics


def match_of(returns, failed=()):
    """From the first seat."""
    returns = np.array(returns, float)
    outcomes = {game: EpisodeOutcome(row[0], 1, {}, game in failed) for game, row in enumerate(returns)}
    return _Match(outcomes, returns, np.zeros(len(returns), int), partners_in(returns))


def test_partners_win_together():
    match = match_of([[1, -1, 1, -1], [1, -1, 1, -1], [0, 0, 0, 0], [-1, 1, -1, 1]])
    assert match.record(0) == dict(wins=0.5, draws=0.25, losses=0.25) and match.score(stake=2) == 0.625


def test_rivals_who_share_first_place_draw():
    assert match_of([[1, 1, -2], [2, -1, -1]]).record(0) == dict(wins=0.5, draws=0.5, losses=0)
    assert match_of([[3, 3], [1, 1]]).record(0) == dict(wins=0, draws=1, losses=0)


def test_a_game_that_failed_is_lost():
    assert match_of([[1, -1], [0, 0]], failed=[1]).record(0) == dict(wins=0.5, draws=0, losses=0.5)


def test_ratings_stand_when_a_baseline_joins_on_resuming():
    def ratings():
        return {name: value for name, value in metrics()[-1].items() if name.startswith("eval/opponent_rating/")}

    game = dict(game="pettingzoo.classic.tictactoe_v3:raw_env", n_evaluator_episode=10)
    options = dict(compile=False, collect=dict(n_sample=32), self_play=dict(snapshot_freq=32))
    cfg = config(None, "a2c", 160, env_keys=game | dict(type="game"), policy_keys=options)
    serial_pipeline(cfg)
    before = ratings()
    first_free = dict(baselines=dict(first_free=lambda obs: int(obs["action_mask"].argmax())))
    serial_pipeline(cfg | dict(evaluation=first_free), max_env_step=192, resume=True)
    assert len(before) == 3 and "eval/opponent_rating/first_free" in ratings()
    assert {name: ratings()[name] for name in before} == pytest.approx(before)


def test_a_game_of_chance_gives_its_last_weights_which_draw_their_moves_and_play_each_seat_equally():
    game = dict(type="game", game="dizoo.kuhn_poker", n_evaluator_episode=3)
    options = dict(compile=False, collect=dict(n_sample=16), self_play=dict(deterministic=False))
    options["eval"] = dict(evaluator=dict(eval_freq=1))
    policy = serial_pipeline(config(None, "a2c", 160, env_keys=game, policy_keys=options))
    assert policy.checkpoint.name == "ckpt_last.pth.tar" and len(checkpoint()["eval_seeds"]) == 4
    obs = {key: np.ones(field.shape, field.dtype) for key, field in policy._policy.spec.obs.fields.items()}
    obs = policy._policy.spec.obs.nest(obs)
    assert len({policy.predict(obs) for _ in range(40)}) == 2
    assert len({policy.predict(obs, deterministic=True) for _ in range(40)}) == 1
    with pytest.raises(ConfigError, match="by chance"):
        policy.export("p.onnx")


def test_a_game_with_no_chance_of_its_own_is_scored_on_other_games_than_trainings():
    game = dict(type="game", game="pettingzoo.classic.tictactoe_v3:raw_env", n_evaluator_episode=20)
    policy = serial_pipeline(config(None, "a2c", 32, env_keys=game, policy_keys=dict(compile=False)))
    fresh, trainings = policy.result["policy"]["metrics"], metrics()[-1]
    names = "eval/return_mean", "eval/length_mean", "eval/baseline/random"
    assert [fresh[name] for name in names] != [trainings[name] for name in names]
