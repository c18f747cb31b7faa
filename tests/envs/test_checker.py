from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from ding_lite.envs import BaseEnv, BaseEnvTimestep, EnvError, check_env, create_env_manager
from tests.toy_envs import Aim, Counter, Faulty, Guess


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env", [Counter(), Aim, partial(Guess, "dict", masked=True), "CartPole-v1"])
def test_a_good_env_passes_in_silence(env):
    assert check_env(env, steps=200) is None


def test_every_problem_is_reported_once():
    class Broken(Faulty):
        def step(self, action):
            obs, _, done, _ = super().step(action)
            if self.calls["step"] == 30:
                raise KeyError("price")
            return BaseEnvTimestep({**obs, "state": np.full((4, 6), np.nan), "image": [1], "more": 1}, None, done, 5)

    with pytest.raises(EnvError, match="Broken has 7 problems") as caught:
        check_env(partial(Broken, "close", 1, "raise"))
    for words in (
        "has NaN",
        "has shape (1,)",
        "extra key",
        "reward is None",
        "info is 5",
        "KeyError",
        "close(): raised",
    ):
        assert words in str(caught.value)


def test_an_env_that_ignores_its_seed_or_never_ends_gets_a_warning():
    class Unseeded(Counter):
        def reset(self):
            return super().reset() + np.random.default_rng().random()

    with pytest.warns(UserWarning, match="plays differently twice"):
        check_env(Unseeded())
    with pytest.warns(UserWarning, match="No episode of Counter ended"):
        check_env(Counter(dict(length=-1)))


def test_every_bad_field_of_a_first_observation_is_reported():
    with pytest.raises(EnvError, match=r"(?s)obs\['day'\] is None.*obs\['price'\] has NaN"):
        check_env(partial(Faulty, "reset", 1, lambda obs: {"day": None, "price": [np.nan]}))


def test_a_long_episode_is_played_to_its_end_and_a_class_gets_a_config():
    class OffByOne(Counter):
        def __init__(self, cfg):
            super().__init__(dict(length=1500))

        def step(self, action):
            return super().step(action)._replace(reward=np.zeros(1500)[int(self.obs[1])])

    with pytest.raises(EnvError, match="IndexError"):
        check_env(OffByOne)


@pytest.mark.parametrize(
    ("space", "team", "mask", "only_legal"),
    [
        (spaces.MultiDiscrete([2, 3]), False, [0, 1, 0, 0, 1], [1, 2]),
        (spaces.MultiDiscrete([2, 2]), False, [[0, 1], [1, 0]], [1, 0]),
        (spaces.Tuple([spaces.Discrete(2, start=5), spaces.Discrete(2)]), False, [0, 1, 1, 0], [[6], [0]]),
        (spaces.Discrete(3), True, [[0, 0, 1], [0, 1, 0]], [2, 1]),
        (spaces.MultiDiscrete([3, 3]), True, [[0, 0, 1], [0, 1, 0]], [2, 1]),
        (spaces.MultiDiscrete([[2, 3]] * 2), True, [[0, 1, 0, 0, 1], [1, 0, 0, 1, 0]], [[1, 2], [0, 1]]),
    ],
)
def test_random_play_keeps_to_a_mask_of_several_heads(space, team, mask, only_legal):
    class Strict(BaseEnv):
        action_space = space

        def reset(self):
            return {"agent_state" if team else "state": np.zeros((2, 4)), "action_mask": mask}

        def step(self, action):
            assert np.array(action).tolist() == only_legal
            return self.reset(), 0.0, True, {}

    check_env(Strict, steps=30)
    assert create_env_manager(dict(num_workers=2), [Strict] * 2).kind in ("base", "subprocess")
