"""Every trial of a study is scored in the config's own env."""

import pytest

from ding_lite.config.nesting import with_values
from ding_lite.entry.resolve import resolve
from ding_lite.tuning.evaluation_env import check_agent_keys, evaluation_values
from ding_lite.tuning.space import Choices
from ding_lite.utils.errors import ConfigError
from tests.own_problem.envs import Pay
from tests.running import config
from tests.toy_envs import Counter


def held(cfg, choices, agent_keys=()):
    space = {key: Choices(values) for key, values in choices.items()}
    return evaluation_values(
        space,
        agent_keys,
        resolve(cfg).task,
        lambda values: resolve(with_values(cfg, values)).resolved(),
    )


@pytest.mark.parametrize(
    ("cfg", "key", "expected"),
    [
        (config(Pay, env_keys=dict(rate=2.0)), "env.rate", 2.0),
        (config(Pay), "env.rate", 1.0),
        (config("Pendulum-v1", "ppo"), "env.g", 10.0),
        (config("Pendulum-v1", "ppo"), "env.max_episode_steps", 200),
        (config("FrozenLake8x8-v1"), "env.map_name", "8x8"),
    ],
    ids=["given", "default", "Gymnasium's default", "time limit", "registered"],
)
def test_evaluation_keeps_the_value_that_the_config_as_given_has(cfg, key, expected):
    assert held(cfg, {key: [3, 4]}) == {f"evaluation.{key}": expected}


def test_keys_that_cannot_change_the_scoring_are_left_alone():
    cfg = config(Pay, evaluation=dict(env=dict(rate=7.0)))
    choices = {"env.rate": [3], "env.collector_env_num": [2], "env.offset": [1], "policy.nstep": [2]}
    assert held(cfg, choices, ["env.offset"]) == {}


@pytest.mark.parametrize(
    ("cfg", "choices", "words"),
    [
        (config(Counter), {"env.bonus": [1]}, "gives env.bonus no value"),
        (config(Counter, env_keys=dict(pay=dict(a=1))), {"env.pay": [dict(b=2)]}, "keys that the config's env.pay"),
        (config(Pay, env_keys=dict(evaluator_env_num=0)), {"env.rate": [2]}, "borrows the training envs"),
        (config(Pay), {"policy.eval.evaluator": [dict(max_episode_steps=2)]}, "what a score means"),
    ],
)
def test_a_key_that_evaluation_cannot_hold_still_is_refused(cfg, choices, words):
    with pytest.raises(ConfigError, match=words):
        held(cfg, choices)


def test_an_agent_key_that_is_not_searched_is_refused():
    with pytest.raises(ConfigError, match="'window'"):
        check_agent_keys(["window"], {"env.window": Choices([1, 2])})
