import numpy as np
import pytest

from ding_lite import serial_pipeline
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config
from ding_lite.envs import check_env
from dizoo.atari import AtariEnv
from tests.envs.managers import QUICKEST
from tests.lm.tiny import tiny
from tests.running import ROOT, result

pytestmark = pytest.mark.slow
PORTFOLIO = ROOT / "dizoo/trading/portfolio_config.py"
SPAWNED = ("pong_dqn", "spread_ppo", "connect_four_ppo")  # one of each kind of env; the others fork their workers


@pytest.mark.parametrize("path", [*sorted(ROOT.glob("configs/*.py")), PORTFOLIO], ids=lambda path: path.stem)
def test_each_shipped_config_gets_through_updates_and_evaluations(path):
    cfg = load_config(path)
    if path.stem.startswith("lm_sentiment"):
        cfg["env"] |= dict(data=[dict(prompt=f"{word} say", chosen=" a", rejected=" b") for word in "abcxyz" * 8])
    if path.stem == "lm_sentiment_ppo":
        judge = load_config(path.with_stem("lm_sentiment_reward_model")) | dict(env=dict(data=cfg["env"]["data"]))
        serial_pipeline(merged(judge, dict(policy=dict(model=dict(name=tiny("llama", 128))))), max_train_iter=2)
    if path.stem.startswith("lm_"):  # the tiny model has its own words, so this checks the config and its rewards
        policy = dict(model=dict(name=tiny("llama", 128)))
        policy |= dict(collect=dict(n_sample=16)) if "collect" in cfg["policy"] else {}
        serial_pipeline(merged(cfg, dict(exp_name="run", policy=policy)), max_train_iter=2)
        assert result()["train_iter"] == 2
        return
    policy = dict(eval=dict(evaluator=dict(max_episode_steps=10)), cuda=False)
    policy |= dict(random_collect_size=200) if "random_collect_size" in cfg["policy"] else {}
    env = dict(n_evaluator_episode=2, manager=dict(context="spawn" if path.stem in SPAWNED else QUICKEST))
    serial_pipeline(merged(cfg, dict(exp_name="run", env=env, policy=policy)), max_train_iter=2)
    assert result()["train_iter"] == 2
    if path.stem == "pong_dqn":
        assert np.load("run/ckpt/replay_buffer.npz")["obs/obs"].shape[1:] == (84, 84)


@pytest.mark.parametrize("name", ["cartpole_ppo", "cartpole_dqn"])
def test_a_whole_healthy_run_gets_no_findings(name):
    """`benchmarks.scores` lists the findings of all the others."""
    serial_pipeline(load_config(ROOT / f"configs/{name}.py") | dict(exp_name="run"))
    assert result()["findings"] == []


def test_atari_trains_on_lives_and_signs_and_scores_whole_games():
    def play(cfg):
        env, rng, lives, rewards = AtariEnv(cfg), np.random.default_rng(0), 0, []
        env.seed(0)
        while True:
            obs, done, lives = env.reset(), False, lives + 1
            while not done:
                obs, reward, done, info = env.step(rng.integers(6, size=1))
                rewards.append(reward)
            if "episode_info" in info:
                return obs, lives, rewards, info["eval_episode_return"]

    cfg = dict(env_id="ALE/SpaceInvaders-v5", evaluator_env_num=1)
    obs, lives, rewards, score = play(cfg)
    assert (obs.shape, obs.dtype, lives, max(rewards)) == ((4, 84, 84), np.uint8, 3, 1) and score >= 5 * sum(rewards)
    _, lives, rewards, score = play(AtariEnv.create_evaluator_env_cfg(cfg)[0])
    assert lives == 1 and score == sum(rewards) > 0
    check_env(lambda: AtariEnv(cfg), steps=300)
