"""A mask counts only for the actions that it was made for."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import FlattenObservation, TransformAction

from ding_lite.config import ConfigError
from ding_lite.envs import BaseEnvManager, DingEnvWrapper, check_env
from ding_lite.envs.contract.factories import BatchFactory

OPEN = np.array([1, 1, 0], np.int8)
PLACES = ["obs", "info", "method"]
pytestmark = pytest.mark.filterwarnings("ignore:.*may change the actions")


class Doors(gymnasium.Env):
    action_space = spaces.Discrete(3)

    def __init__(self, place):
        self.place, self.observation_space = place, spaces.Dict(hall=spaces.Box(0, 1, (1,)))
        if place == "obs":
            self.observation_space["action_mask"] = spaces.MultiBinary(3)
        if place == "method":
            self.action_masks = lambda: OPEN

    def reset(self, *, seed=None, options=None):
        obs, mask = {"hall": np.zeros(1, np.float32)}, {"action_mask": OPEN}
        return obs | mask if self.place == "obs" else obs, mask if self.place == "info" else {}

    def step(self, action):
        obs, info = self.reset()
        return obs, 0.0, True, False, info


def doors(place):
    return FlattenObservation(Doors(place))


def mirrored(env):
    return TransformAction(env, lambda action: 2 - action, None)


def fewer(env):
    return TransformAction(env, int, spaces.Discrete(2))


def scored(env):
    return TransformAction(env, np.argmax, spaces.Box(0, 1, (3,)))


class Macros(gymnasium.Wrapper):
    def __init__(self, env, count=2):
        super().__init__(env)
        self.action_space = spaces.Discrete(count)

    def step(self, action):
        return self.env.step(action % 2)


def stored_mask(factory):
    """After a step, in a manager that a policy is to act in."""
    manager = BaseEnvManager([factory])
    manager.for_a_policy = True
    with manager:
        manager.launch()
        manager.step_batch(manager.spec.action.sample(np.random.default_rng(0), 1, None))
        mask = manager.ready_arrays().get("action_mask")
        return None if mask is None else mask[0].tolist()


def batched(factory):
    return BatchFactory(lambda num_envs: SyncVectorEnv([factory] * num_envs), {})


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("wrap", [mirrored, fewer, scored, Macros])
def test_a_mask_from_inside_a_wrapper_that_changes_actions_is_not_obeyed(wrap, place):
    def make():
        return wrap(doors(place))

    for factory in (make, lambda: DingEnvWrapper(make()), batched(make)):
        assert stored_mask(factory) is None
    check_env(make, steps=5)


@pytest.mark.parametrize("place", PLACES)
def test_it_is_obeyed_through_an_action_wrapper_that_keeps_each_choice(place):
    assert stored_mask(lambda: TransformAction(doors(place), int, None)) == [1, 1, 0]


def test_a_hidden_mask_does_not_pass_a_wrappers_own_step():
    with pytest.warns(UserWarning, match=r"give Macros a method action_masks\(\)"):
        assert stored_mask(lambda: Macros(doors("obs"), 3)) is None


@pytest.mark.parametrize("place", PLACES)
def test_the_wrappers_own_mask_is_obeyed(place):
    def make():
        env = mirrored(doors(place))
        env.action_masks = lambda: OPEN[::-1]
        return env

    assert stored_mask(make) == stored_mask(batched(make)) == [0, 1, 1]


@pytest.mark.parametrize("place", ["info", "method"])
def test_so_is_an_inner_one_that_fits_only_the_wrapper(place):
    def make():
        env = doors(place)
        env.action_space = spaces.Discrete(5)
        return TransformAction(env, lambda action: 2 * action, spaces.Discrete(3))

    assert stored_mask(make) == stored_mask(batched(make)) == [1, 1, 0]


def test_so_is_one_that_it_puts_in_info():
    class Masking(Macros):
        def reset(self, **options):
            return self.env.reset(**options)[0], {"action_mask": [0, 1]}

    assert stored_mask(lambda: Masking(doors("info"))) == [0, 1]


def test_an_observed_mask_for_other_actions_is_refused():
    with pytest.raises(ConfigError, match="TransformAction changes the actions, but obs"):
        stored_mask(lambda: mirrored(Doors("obs")))


def test_an_env_whose_methods_have_no_module_can_be_stepped():
    source = """
class Generated(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return [0.0], {}
    def step(self, action): return [0.0], 2.0, False, False, {}
"""
    namespace = {"gymnasium": gymnasium}
    exec(source, namespace)
    with BaseEnvManager([namespace["Generated"]]) as manager:
        manager.launch()
        assert manager.step_batch([0]).reward.tolist() == [2.0]
