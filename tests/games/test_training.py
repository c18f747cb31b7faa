"""Whole runs on games."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_lite import Callback, load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.config import ConfigError
from ding_lite.config.nesting import merged
from ding_lite.entry import eval, parallel_pipeline, tune
from ding_lite.envs import EnvError
from ding_lite.games.evaluator import GameEvaluator
from ding_lite.worker.evaluator import Evaluation
from tests import running
from tests.games.games import Bids, Nim, ThreeMoves, config, perfect_nim
from tests.parallel.starting import fork_roles
from tests.running import checkpoint, metrics, result, same

slow, LAST = pytest.mark.slow, "run/ckpt/ckpt_last.pth.tar"
WINNING = [1, 2, 4, 5, 7, 8]
OFTEN = dict(snapshot_freq=200, pool_size=3)


def tensors_of(saved):
    return {name: value for name, value in saved["policy"].items() if torch.is_tensor(value)}


def plays_nim_perfectly(policy):
    views = [dict(observation=stones, action_mask=[1, stones > 1]) for stones in WINNING]
    return policy.predict(views).tolist() == [stones % 3 for stones in WINNING]


@slow
@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_it_learns_nim_resumes_with_its_pool_and_reports_its_rating(name, with_reports):
    keys = dict(eval=dict(evaluator=dict(eval_freq=60)), self_play=OFTEN, learn=dict(learning_rate=3e-3))
    keys["learn"] |= dict(target_update_freq=20) if name == "dqn" else {}  # its 600 updates must carry a win back
    if name == "ppo":  # the rating's gain is from the untrained network's, which depends on its kind
        keys["model"] = dict(norm_type=None, activation="tanh")
    cfg = config(Nim, name, 1500, env_keys=dict(n_evaluator_episode=40, collector_env_num=16), **keys)
    cfg["evaluation"] = dict(baselines=dict(perfect=perfect_nim))
    serial_pipeline(cfg)
    before, first = tensors_of(checkpoint()), metrics()[-1]
    serial_pipeline(cfg, resume=True)
    assert same(before, tensors_of(checkpoint())) and (before["rollout_transforms.self_play.number"][:3] > 0).all()
    serial_pipeline(cfg, max_env_step=5000, resume=True)
    last = metrics()[-1]
    assert plays_nim_perfectly(load_policy(LAST)) and last["eval/rating"] > metrics()[0]["eval/rating"] + 100
    assert all(last[key] == value for key, value in first.items() if "opponent_rating" in key)
    assert eval(cfg, load_path=LAST) == result()["eval_value"] and result()["findings"] == []
    assert all(words in Path("run/report.html").read_text() for words in ("Cross-play", "Rating", "perfect", "losses"))


@slow
@pytest.mark.parametrize("name", ["pg", "impala", "rainbow", "r2d2", "discrete_sac", "recurrent"])
def test_each_family_of_algorithms_trains_within_a_mask_from_the_info(name):
    keys = dict(model=dict(lstm_type="gru")) if name == "recurrent" else {}
    name = "ppo" if keys else name
    keys |= {} if name in ("pg", "a2c", "ppo", "impala") else dict(random_collect_size=100)
    trained = serial_pipeline(config(Nim, name, 1200, dict(mask_in_info=True), self_play=OFTEN, compile=False, **keys))
    assert (
        trained.predict(1, action_mask=[1, 0]) == 1
        and checkpoint()["policy"]["rollout_transforms.self_play.games"].any()
    )


def test_it_learns_a_simultaneous_game_in_borrowed_envs():
    cfg = config(Bids, steps=1500, env_keys=dict(evaluator_env_num=0), learn=dict(learning_rate=3e-3))
    assert serial_pipeline(cfg).predict([0, 2]).tolist() == [2, 2]


@slow
def test_the_pool_and_scripted_opponents_reach_parallel_collectors(monkeypatch):
    fork_roles(monkeypatch)
    self_play = OFTEN | dict(opponents=dict(perfect="tests.games.games:perfect_nim", random="random"))
    cfg = config(Nim, steps=8000, self_play=self_play, learn=dict(learning_rate=3e-3))
    assert plays_nim_perfectly(parallel_pipeline(cfg | dict(parallel=dict(collectors=2))))
    names = {name for line in metrics() for name in line}
    assert {f"collect/return_against/{name}" for name in ("pool", "perfect", "random", "latest")} <= names
    assert checkpoint()["policy"]["rollout_transforms.self_play.games"].sum() > 10 and any(
        "/against/self_" in name for name in names
    )


@pytest.mark.parametrize(("stop_value", "best"), [(None, 2), (9, 3)])
def test_the_best_checkpoint_has_the_highest_rating_or_with_a_stop_value_the_highest_return(
    stop_value, best, monkeypatch
):
    class Stop(Callback):
        def after_evaluation(self, run, line):
            if line["eval/return_mean"] == 0:
                run.stop()

    figures = iter([(1, 10), (2, 300), (3, 200), (0, 0)])

    def scripted(_, request):
        score, rating = (0, 0) if request.is_fresh else next(figures)
        return Evaluation([score], [1], {"eval/rating": rating}, {"eval/rating": [0]})

    monkeypatch.setattr(GameEvaluator, "play", scripted)
    cfg = config(Nim, env_keys=dict(stop_value=stop_value), eval=dict(evaluator=dict(eval_freq=1)))
    serial_pipeline(cfg, max_env_step=128)
    serial_pipeline(cfg, resume=True, callbacks=[Stop()])
    assert checkpoint(name="best")["history"]["eval_value"] == result()["best_eval_value"] == best


def test_a_new_run_starts_from_the_weights_with_an_empty_pool_of_its_own_size():
    serial_pipeline(config(Nim, self_play=OFTEN) | dict(exp_name="first"))
    start = dict(learner=dict(hook=dict(load_ckpt_before_run="first")))
    serial_pipeline(config(Nim, steps=128, learn=start))
    assert checkpoint()["policy"]["rollout_transforms.self_play.number"].tolist() == [0] * 16
    with pytest.raises(ConfigError, match="only from weights that fit"):
        serial_pipeline(config(Nim, "dqn", learn=start))


@slow
def test_a_game_can_be_tuned():
    assert tune(config(Nim, steps=300, compile=False) | dict(tune=dict(trials=2, seeds=2, workers=1))).result["verdict"]


def test_a_game_gets_more_entropy_unless_the_config_says():
    for learn, weight in [({}, 0.05), (dict(entropy_weight=0.0), 0)]:
        serial_pipeline(config(Nim, steps=10, learn=learn) | dict(exp_name=f"run{weight}"))
        assert checkpoint(f"run{weight}")["config"]["policy"]["learn"]["entropy_weight"] == weight


class Unequal(Nim):
    def action_space(self, agent):
        return spaces.Discrete(2 + (agent == "b"))


class Stuck(Nim):
    def leave(self, stones):
        super().leave(stones)
        self.mask[:] = 0


class OldStyle(Bids):
    def reset(self, seed=None, options=None):
        return super().reset()[0]


class Vanishing(Nim):
    def step(self, action):
        super().step(action)
        self.agents = self.agents if self.stones else []


@pytest.mark.parametrize(
    ("cfg", "words"),
    [
        (running.config(Nim, "ppo"), r"type='game', game=\.\.\.\)\.$"),
        (merged(running.config(None, "ppo"), dict(env=dict(type="petting_zoo", parallel_env=Nim))), "type='game'"),
        (running.config(policy_keys=dict(self_play={})), "policy.self_play is for a game"),
        (config(None), "env.game must give"),
        (config(Nim()), "give its class"),
        (config("no_such.game"), "cannot be imported"),
        (config("tictactoe_v3"), "A game is a PettingZoo class"),
        (config("CartPole-v1"), "A game is a PettingZoo class"),
        (config(dict), "has no possible_agents"),
        (config(Nim, arguments=dict(players=1)), "two or more players"),
        (config(Unequal), r"b's is Discrete\(3\)"),
        (config(Stuck), "has no legal move"),
        (config(OldStyle), "must return observations, infos"),
        (config(Nim) | dict(evaluation=dict(env=dict(arguments=dict(players=3)))), "2 players in training"),
        (config(Vanishing), "_was_dead_step"),
        (config(Nim, "bc", None, collect=dict(data_path="x.npz")), "which bc cannot do"),
        (config(Nim, multi_agent=True), "leave out policy.multi_agent"),
        (config(Nim, env_keys=dict(wrappers=["FlattenObservation"])), "To wrap a game"),
        (config(Nim, self_play=dict(scripted_share=0.1)), "opponents gives none"),
        (config(Nim, self_play=dict(opponents=dict(random="random"), scripted_share=0.6)), "more than 1"),
        (config(Nim, self_play=dict(opponents=dict(mine=3))), r"opponents\['mine'\] is 3"),
        (config(Nim, self_play=dict(opponents=dict(pool=perfect_nim))), "cannot name an opponent 'pool'"),
        (
            config(Nim, self_play=dict(opponents=dict(greedy=lambda obs: 2))),
            r"\['greedy'\] chose 2, which was not legal",
        ),
    ],
)
def test_a_wrong_config_or_game_is_explained(cfg, words):
    with pytest.raises((ConfigError, EnvError), match=words):
        serial_pipeline(cfg)


def test_a_game_that_never_clears_its_summed_rewards_is_refused():
    class Forgetful(ThreeMoves):
        def step(self, action):
            owed = self._cumulative_rewards[mover := self.agent_selection]
            super().step(action)
            if mover in self.agents:
                self._cumulative_rewards[mover] += owed

    with pytest.raises(EnvError, match="_cumulative_rewards"):
        serial_pipeline(config(Forgetful, steps=10))


def test_a_checkpoint_cannot_name_a_function_to_call(capsys):
    serial_pipeline(config("dizoo.kuhn_poker", steps=10, self_play=dict(opponents=dict(calls=lambda obs: 1))))
    assert main(["-m", "eval", "--load-path", LAST]) == 0 and "leaves out calls" in capsys.readouterr().err
    assert main(["-m", "collect", "--load-path", LAST, "--env-step", "5", "-o", "games.npz"]) == 2
    saved, mkdir = checkpoint(), "os:mkdir"
    for kind, keys in dict(
        game=dict(game=mkdir), petting_zoo=dict(parallel_env=mkdir), trading=dict(rules=dict(function=mkdir))
    ).items():
        saved["config"]["env"] = dict(type=kind, arguments=dict(path="made")) | keys
        torch.save(saved, LAST)
        assert main(["-m", "eval", "--load-path", LAST]) == 2
        assert "cannot rebuild its env by itself" in capsys.readouterr().err and not Path("made").exists()


@slow
@pytest.mark.parametrize("game", ["pettingzoo.classic.connect_four_v3", "classic/rps-v2", "mpe2.simple_spread_v4"])
def test_a_policy_for_one_of_pettingzoos_games_plays_it_from_its_own_observations_and_exports(game, capsys):
    import onnxruntime

    from ding_lite.games.env import maker_of

    serial_pipeline(config(game, self_play=OFTEN, compile=False))
    assert "_cumulative_rewards" not in capsys.readouterr().err
    policy, env = load_policy("run"), maker_of(game)()
    policy.export("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    env.reset(seed=0)
    for _ in env.agent_iter():
        obs, _, terminated, truncated, _ = env.last()
        if not (terminated or truncated):
            fields = {f"obs/{key}": x for key, x in obs.items()} if isinstance(obs, dict) else {"obs": obs}
            feeds = {key: np.asarray(x, bool if "mask" in key else None)[None] for key, x in fields.items()}
            assert session.run(None, feeds)[0] == policy.predict(obs)
        env.step(None if terminated or truncated else policy.predict(obs))


def test_kuhn_poker_pays_as_its_rules_say():
    from pettingzoo.test import api_test

    from dizoo.kuhn_poker import KuhnPoker

    (game := KuhnPoker()).reset(seed=0)
    higher = np.sign(game.observe("player_0")[2:5].argmax() - game.observe("player_1")[2:5].argmax())
    for moves, first_wins in {"00": higher, "10": 1, "11": 2 * higher, "010": -1, "011": 2 * higher}.items():
        game.reset(seed=0)
        for move in moves:
            game.step(int(move))
        assert all(game.terminations.values()) and list(game.rewards.values()) == [first_wins, -first_wins]
    api_test(game)
