"""Which algorithms the tests expect to do what."""

import pytest

VALUE_BASED = ["dqn", "c51", "rainbow", "qrdqn", "iqn", "r2d2"]
GRADIENT = ["pg", "a2c", "ppo", "impala"]
CONTINUOUS_ONLY = ["ddpg", "td3", "sac", "xqc"]
DISCRETE = [*VALUE_BASED, *GRADIENT, "discrete_sac"]
CONTINUOUS = GRADIENT + CONTINUOUS_ONLY
ALL = DISCRETE + CONTINUOUS_ONLY
OFFLINE = ["bc", "cql", "iql", "td3_bc"]
LANGUAGE = ["grpo", "dapo", "rloo", "lm_ppo"]
MOSTLY_SLOW = [name if name in ("dqn", "ppo", "sac") else pytest.param(name, marks=pytest.mark.slow) for name in ALL]


def quick(name):
    """Small networks and a short warm-up, so that a few hundred steps make updates."""
    keys = {} if name in GRADIENT else dict(random_collect_size=100)
    if "sac" in name or name in CONTINUOUS_ONLY:
        keys |= dict(model=dict(actor_head_hidden_size=32, critic_head_hidden_size=32), learn=dict(batch_size=32))
    return keys
