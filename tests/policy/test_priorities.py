"""Priorities come with the importance weights that correct their bias."""

import pytest

from ding_lite.entry.resolve import resolve
from tests.running import config

UNWEIGHTED_IN_DI_ENGINE = ["dqn", "c51", "qrdqn", "iqn", "ddpg", "td3", "sac", "discrete_sac", "qmix"]


def priorities(name, defaults="ding_lite", **keys):
    return resolve(config(policy=name, defaults=defaults, policy_keys=keys)).policy.data_plan().source.priorities


@pytest.mark.parametrize("name", [*UNWEIGHTED_IN_DI_ENGINE, "rainbow", "r2d2", "xqc"])
def test_priorities_have_importance_weights_unless_those_are_turned_off(name):
    assert priorities(name, priority=True).beta is not None
    assert priorities(name, priority=True, priority_IS_weight=False).beta is None
    assert priorities(name, priority=False) is None


@pytest.mark.parametrize("name", [*UNWEIGHTED_IN_DI_ENGINE, "rainbow", "r2d2"])
def test_di_engines_configs_have_them_where_di_engine_does(name):
    assert (priorities(name, "di-engine", priority=True).beta is None) == (name in UNWEIGHTED_IN_DI_ENGINE)
    assert priorities(name, "di-engine", priority=False) is None
