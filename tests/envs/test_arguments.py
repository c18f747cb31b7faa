"""How the keys of the config's `env` section reach each kind of env."""

from functools import partial

import gym
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from ding_lite.config import ConfigError
from ding_lite.envs import BaseEnv, BaseEnvTimestep, DingEnvWrapper, EnvError, check_env
from ding_lite.envs.section import EnvSection
from tests.envs.managers import QUICKEST
from tests.own_problem.envs import Pay


def first_episode(section, manager=None):
    """The batch in which it ends, and the manager's description."""
    envs = EnvSection.from_config(section | dict(collector_env_num=2, manager=manager or dict(type="base")))
    with envs.collector_manager() as stepped:
        stepped.seed(0)
        stepped.launch()
        for _ in range(50):
            if (batch := stepped.step_batch([1, 1])).episodes:
                return batch, stepped.description
    raise AssertionError("no episode ended")


class Kiln(gym.Env):
    """In gym's four-value convention."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, log=None, hours=20):
        self.hours = hours

    def reset(self):
        self.hour = 0
        return self.np_random.random(1, np.float32)

    def step(self, action):
        self.hour += 1
        return self.np_random.random(1, np.float32), 1.0, self.hour == self.hours, {}


class ConfiguredKiln(Kiln):
    def __init__(self, cfg):
        super().__init__(hours=cfg.hours)


class NewerKiln(Kiln):
    def reset(self, *, seed=None, options=None):
        return super().reset(), {}

    def step(self, action):
        obs, reward, done, info = super().step(action)
        return obs, reward, done, False, info


@pytest.mark.filterwarnings("error:.*generator of its own")
@pytest.mark.parametrize("cls", [Kiln, ConfiguredKiln])
def test_an_old_gym_class_gets_its_arguments_and_a_seed(cls):
    first, again = (first_episode(dict(type=cls, hours=6))[0] for _ in range(2))
    assert first.episodes[0].length == 6 and first.terminated.all()
    assert (first.obs == again.obs).all() and first.obs[0] != first.obs[1]


@pytest.mark.parametrize("cls", [Kiln, NewerKiln])
def test_an_id_of_gyms_registry_has_its_arguments_and_its_time_limit(cls, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Kiln-v0", cls, max_episode_steps=9, kwargs=dict(hours=12))
    monkeypatch.setitem(gym.envs.registry, spec.id, spec)
    batch, description = first_episode(dict(env_id="Kiln-v0"), dict(type="subprocess", context=QUICKEST))
    assert batch.episodes[0].length == description.time_limit == 9 and batch.truncated.all()
    assert first_episode(dict(env_id="Kiln-v0", hours=4))[0].episodes[0].length == 4
    assert first_episode(dict(env_id="Kiln-v0", max_episode_steps=30))[0].episodes[0].length == 12
    if cls is NewerKiln:
        assert DingEnvWrapper(cfg=dict(env_id="Kiln-v0")).max_episode_steps == 9


class Endless(BaseEnv):
    action_space = spaces.Discrete(2)

    def reset(self):
        return np.zeros(1)

    def step(self, action):
        return BaseEnvTimestep(np.zeros(1), 1.0, False, {})


def test_an_env_that_takes_max_episode_steps_is_not_cut_off_there():
    class Overtime(Kiln):
        def __init__(self, cfg):
            super().__init__(hours=cfg.max_episode_steps + 1)

    for maker in (Overtime, lambda max_episode_steps: Pay(length=max_episode_steps + 1)):
        batch, _ = first_episode(dict(type=maker, max_episode_steps=5))
        assert batch.episodes[0].length == 6 and batch.terminated.all()


class RequiredSection(Kiln):
    def __init__(self, settings):
        super().__init__(hours=settings["hours"])


class OptionalSection(Kiln):
    def __init__(self, params=None, **others):
        super().__init__(hours=(params or {}).get("hours", 3))


class InheritedSection(OptionalSection):
    def __init__(self, *arguments, **others):
        super().__init__(*arguments, **others)


class RequiredKey(Kiln):
    def __init__(self, hours):
        super().__init__(hours=hours)


class KeyAfterSection(Kiln):
    def __init__(self, glaze_params=None, hours=3):
        super().__init__(hours=hours)


class BaseKiln(Endless):
    def __init__(self, env_cfg=None, hours=3):
        self.left = env_cfg.get("hours", hours)

    def step(self, action):
        self.left -= 1
        return BaseEnvTimestep(np.zeros(1), 1.0, not self.left, {})


@pytest.mark.parametrize(
    "cls", [RequiredSection, OptionalSection, InheritedSection, RequiredKey, KeyAfterSection, BaseKiln]
)
def test_a_key_reaches_the_env_in_its_section_or_as_an_argument(cls):
    assert first_episode(dict(type=cls, hours=7))[0].episodes[0].length == 7


def test_a_first_parameter_that_may_be_meant_for_the_section_is_refused():
    class Doubtful(Kiln):
        def __init__(self, options=None, **others):
            super().__init__(**others)

    with pytest.raises(ConfigError, match=r"rename it to cfg\. If not, set env\.options too"):
        first_episode(dict(type=Doubtful, hours=7))
    assert first_episode(dict(type=Doubtful, hours=7, options=None))[0].episodes[0].length == 7


def test_a_parameter_that_would_keep_its_default_is_refused():
    class Windowed(Endless):
        def __init__(self, prices=None, window=3):
            pass

    with pytest.raises(EnvError, match="window would keep its default"):
        first_episode(dict(type=Windowed, window=8))


def test_wrappers_that_would_wrap_nothing_are_refused():
    with pytest.raises(ConfigError, match="would wrap nothing in Endless"):
        EnvSection.from_config(dict(type=Endless, wrappers=["ClipAction"]))


def test_names_with_the_same_flat_key_are_refused():
    class Clashing(Pay):
        action_space = spaces.Dict({"a/b": spaces.Discrete(2), "a": spaces.Dict(b=spaces.Discrete(2))})

    with pytest.raises(EnvError, match="would both be stored as 'a/b'"):
        check_env(Clashing)


class Unseeded(Pay):
    def reset(self):
        return super().reset()


@pytest.mark.parametrize("factory", [Unseeded, lambda: gymnasium.wrappers.TimeLimit(Unseeded(), 5)])
def test_a_reset_that_takes_no_seed_is_told_what_to_take(factory):
    with pytest.raises(EnvError, match=r"Unseeded.reset takes no seed. Define it as reset\(self, \*, seed=None"):
        check_env(factory)


def test_a_parameter_with_the_name_of_one_of_our_options_is_pointed_out():
    with pytest.warns(UserWarning, match="env.stop_value is one of our options"):
        EnvSection.from_config(dict(type=lambda stop_value=1: Pay(), stop_value=3))


@pytest.mark.parametrize("name", ["id", "keys", "items", "self"])
def test_an_argument_of_a_registered_id_may_have_any_name(name, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Named-v0", partial(lambda **given: Pay(rate=given[name])))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert first_episode({"env_id": "Named-v0", name: 3.0})[0].episodes[0].score == 12
