"""What an env takes is told by its signature and its schema, never by its code."""

from functools import partial

import gymnasium
import pytest

from ding_lite.config import ConfigError
from ding_lite.envs import sources
from ding_lite.envs.contract.factories import KeywordFactory
from ding_lite.envs.section import EnvSection
from tests.envs.test_arguments import Endless
from tests.own_problem.envs import Pay


def first_env(**section):
    return EnvSection.from_config(section).factories("collector")[0]()


def test_a_class_that_takes_any_keyword_gets_the_env_id():
    class ById(gymnasium.Wrapper):
        def __init__(self, **keys):
            super().__init__(gymnasium.make(keys.get("env_id", "CartPole-v1")))

    assert first_env(type=ById, env_id="Acrobot-v1").spec.id == "Acrobot-v1"


def test_a_base_env_gets_the_wrappers_key_that_it_declares():
    class Declaring(Endless):
        @classmethod
        def default_config(cls):
            return dict(wrappers=[])

    assert first_env(type=Declaring, wrappers=["ClipAction"]).cfg.wrappers == ["ClipAction"]


def test_a_base_env_gets_wrappers_that_may_be_its_own_with_a_warning():
    with pytest.warns(UserWarning, match="would wrap nothing in Endless"):
        assert first_env(type=Endless, wrappers=["foil"]).cfg.wrappers == ["foil"]


@pytest.mark.parametrize("wrapper", ["gymnasium.wrappers:ClipReward", gymnasium.wrappers.ClipAction])
def test_gymnasiums_wrappers_on_a_base_env_are_refused(wrapper):
    with pytest.raises(ConfigError, match="would wrap nothing"):
        first_env(type=Endless, wrappers=[wrapper])


def test_a_stable_baselines3_name_under_env_gets_ours():
    with pytest.raises(ConfigError, match="collector_env_num"):
        first_env(env_id="CartPole-v1", n_envs=4)


def test_a_new_kind_of_source_is_one_function(monkeypatch):
    class Recipe:
        rate = 7.0

    def recipe(target, cfg):
        if not isinstance(target, Recipe):
            return None
        return sources.EnvSource("a recipe", partial(KeywordFactory, partial(Pay, target.rate)), dict(length=4))

    monkeypatch.setattr(sources, "SOURCE_KINDS", [recipe, *sources.SOURCE_KINDS])
    env = first_env(type=Recipe(), length=9)
    assert (env.rate, env.length) == (7, 9)
    with pytest.raises(ConfigError, match=r"Did you mean env\.length"):
        first_env(type=Recipe(), lenght=9)
