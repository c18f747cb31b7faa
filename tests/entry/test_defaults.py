"""Defaults that follow a run's budget."""

import json
from pathlib import Path

import pytest

from ding_lite import Callback, serial_pipeline
from ding_lite.algorithms.ppo import PPOLearnConfig
from ding_lite.config import compile_config
from ding_lite.config.nesting import flattened
from ding_lite.policy import PPOConfig, PPOPolicy
from ding_lite.utils import POLICY_REGISTRY
from ding_lite.utils.errors import CheckpointError
from tests.running import metrics
from tests.toy_envs import Guess

LONG = 1_000_000


class AtOnce(Callback):
    def after_update(self, run, metrics):
        run.stop()


def cfg(steps=None, name="ppo", **policy):
    env = dict(type=Guess, manager=dict(type="base"), n_evaluator_episode=2)
    return dict(exp_name="run", max_env_step=steps, env=env, policy=dict(type=name, compile=False, **policy))


def steps_of(config):
    policy = compile_config(config).policy
    learn = policy.learn
    return (
        learn.learning_rate,
        learn.lr_scheduler and learn.lr_scheduler.type,
        learn.batch_size,
        policy.collect.n_sample,
    )


def saved():
    return flattened(json.loads(Path("run/config.json").read_text())["policy"])


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (None, (1e-3, None, 128, 1024)),
        (99_999, (1e-3, None, 128, 1024)),
        (100_000, (1e-3, "linear", 256, 1024)),
        (500_000, (5e-4, "linear", 256, 2048)),
    ],
)
def test_ppo_takes_smaller_steps_in_a_longer_run(steps, expected):
    assert steps_of(cfg(steps)) == expected


def test_what_the_config_gives_wins_even_if_it_is_the_short_runs_default():
    assert steps_of(cfg(LONG, learn=dict(learning_rate=1e-3, lr_scheduler=None))) == (1e-3, None, 256, 2048)
    assert steps_of(cfg(LONG, learn=dict(lr_scheduler=dict(type="cosine"))))[1] == "cosine"


def test_di_engines_defaults_do_not_follow_the_budget():
    short, long = (compile_config(cfg(steps) | dict(defaults="di-engine")).policy for steps in (1000, LONG))
    assert short == long and long.learn.lr_scheduler is None


def test_a_subclass_follows_the_budget_except_where_it_has_a_default_of_its_own(monkeypatch):
    class Careful(PPOPolicy):
        class Config(PPOConfig):
            learn: PPOLearnConfig = PPOLearnConfig(learning_rate=1e-5)

    monkeypatch.setitem(POLICY_REGISTRY._entries, "careful_ppo", Careful)
    assert steps_of(cfg(LONG, "careful_ppo")) == (1e-5, "linear", 256, 2048)


def test_a_run_with_no_limit_gets_the_defaults_of_the_limit_that_it_is_given():
    serial_pipeline(cfg(), callbacks=[AtOnce()])
    assert saved()["learn.lr_scheduler.type"] == "linear" and metrics()[-1]["train/learning_rate"] < 1e-3


@pytest.mark.parametrize(("first", "then"), [(5000, LONG), (LONG, 5000), (LONG, None)])
def test_a_resumed_run_keeps_the_defaults_that_it_began_with(first, then, capsys):
    serial_pipeline(cfg(first), callbacks=[AtOnce()])
    began = saved()
    serial_pipeline(cfg(then), callbacks=[AtOnce()], resume=True)
    assert saved() == began and ("The run keeps what it began with" in capsys.readouterr().out) == bool(then)
    with pytest.raises(CheckpointError, match=r"learn.batch_size: \d+ in the checkpoint, 7 now"):
        serial_pipeline(cfg(then, learn=dict(batch_size=7)), resume=True)
