from dataclasses import replace

import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from ding_lite.config import ConfigError
from ding_lite.envs import EnvError, create_env_manager
from ding_lite.envs.contract.errors import Call
from ding_lite.envs.contract.factories import BatchFactory, GymFactory, gym_spec
from tests.envs.managers import launched, play
from tests.own_problem.envs import Signs
from tests.toy_envs import Guess, one_faulty

native = pytest.mark.parametrize("kind", ["gym_vector", pytest.param("env_pool", marks=pytest.mark.slow)])


def cartpoles(count):
    return [GymFactory("CartPole-v1", {}, gym_spec("CartPole-v1"))] * count


@native
def test_the_reset_step_is_no_transition(kind):
    with launched(kind, cartpoles(3)) as manager:
        obs, batches = manager.ready_arrays()["obs"], play(manager, 40)
    ended = np.zeros(3, bool)
    for batch in batches:
        assert (batch.valid == ~ended).all()
        moved = obs[:, 0] + 0.02 * obs[:, 1]  # CartPole's own physics
        assert np.allclose(batch.final_obs[batch.valid, 0], moved[batch.valid], atol=1e-5)
        assert all(episode.score == episode.length > 5 for episode in batch.episodes)
        ended, obs = batch.terminated | batch.truncated, batch.obs
    assert sum(len(batch.episodes) for batch in batches) >= 9


@native
def test_a_seed_repeats_and_neighbouring_seeds_share_no_stream(kind):
    def starts(seed):
        with launched(kind, cartpoles(4), seed) as manager:
            return [obs.tobytes() for obs in manager.ready_obs.values()]

    assert starts(0) == starts(0)
    assert len({*starts(0), *starts(1)}) == 8


def test_the_validator_names_the_row_at_fault():
    class Spoilt(CartPoleVectorEnv):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, np.array([0, np.nan]), *rest

    factory = GymFactory("CartPole-v1", {}, replace(gym_spec("CartPole-v1"), vector_entry_point=Spoilt))
    with launched("gym_vector", [factory] * 2) as manager:  # noqa: SIM117
        with pytest.raises(EnvError, match=r"env 1 \(Spoilt\), step\(\) call 1: reward is NaN"):
            manager.step_batch([0, 0])


@pytest.mark.parametrize("count", [2, 100])
def test_a_batched_env_may_change_its_actions_in_place_and_never_gets_a_wrong_one(count):
    class Shifting(CartPoleVectorEnv):
        def step(self, action):
            result = super().step(action)
            action -= 1
            return result

    factory = GymFactory("CartPole-v1", {}, replace(gym_spec("CartPole-v1"), vector_entry_point=Shifting))
    with launched("gym_vector", [factory] * count) as manager:
        actions = np.ones(count, int)
        manager.step_batch(actions)
        assert actions.tolist() == [1] * count
        for wrong in -1, 2:
            actions[-1] = wrong
            with pytest.raises(ValueError, match=f"env {count - 1} is {wrong}"):
                manager.step_batch(actions)


def test_an_env_with_no_batched_version_is_still_validated_one_by_one():
    extra = one_faulty("step", 2, lambda step: step._replace(obs=step.obs | {"more": 1}))
    with launched("gym_vector", extra) as manager, pytest.raises(EnvError, match=r"env 2 .*extra key"):
        play(manager, 2)


@pytest.mark.parametrize("kind", ["gym_vector", "env_pool"])
@pytest.mark.parametrize(("key", "value"), [("on_error", "restart"), ("step_timeout", 1), ("auto_reset", False)])
def test_options_for_single_envs_are_refused(kind, key, value):
    with pytest.raises(ConfigError, match=f"{key} does not work with the {kind} manager"):
        launched(kind, [Guess], **{key: value})


def test_gym_vector_says_whether_it_found_a_batched_env():
    batched, single = (create_env_manager(dict(type="gym_vector"), envs) for envs in (cartpoles(3), [Guess] * 3))
    assert str(batched) == "3 batched envs, base manager (gym_vector)"
    assert str(single) == "3 envs, base manager (gym_vector: the env has no batched version)"


def test_different_envs_are_not_made_as_one_batch():
    other = GymFactory("Acrobot-v1", {}, gym_spec("Acrobot-v1"))
    with pytest.raises(ConfigError, match="makes one batched env, but these envs' configs differ"):
        launched("gym_vector", [*cartpoles(1), other])


def test_an_error_from_a_batched_env_carries_its_call_and_class():
    with pytest.raises(EnvError) as caught:
        launched("base", [BatchFactory(lambda num_envs: 1 / 0, {})] * 2)
    assert (caught.value.call, caught.value.raised) == (Call.BUILD, "ZeroDivisionError")


class Undeclared(Signs):
    def __init__(self, num_envs, mode, without=(), pays=False):
        super().__init__(num_envs, mode)
        self.metadata, self.without, self.pays = {}, without, pays

    def step(self, actions):
        obs, reward, terminated, truncated, info = super().step(actions)
        info = {key: value for key, value in info.items() if key not in self.without}
        return obs, reward * self.pays, terminated, truncated, info


def played(cls, steps=40, **arguments):
    with launched("base", [BatchFactory(cls, arguments)] * 4) as manager:
        return play(manager, steps)


@pytest.mark.parametrize(
    ("arguments", "sign"),
    [
        ({}, r"gives info\['final_obs'\]"),
        (dict(without=["final_obs"], pays=True), "pays a reward in the step after an ending"),
        (dict(without=["final_obs"]), "shows what looks like a new episode"),
    ],
)
def test_an_undeclared_reset_within_the_ending_step_is_refused(arguments, sign):
    with pytest.raises(EnvError, match=f"declares no autoreset mode, and {sign}.*SAME_STEP"):
        played(Undeclared, mode="SameStep", **arguments)


def test_gymnasiums_default_mode_needs_no_declaration():
    batches = played(Undeclared, 200, mode="NextStep", pays=True)
    assert {episode.length for batch in batches for episode in batch.episodes} == {3, 4, 5}


def test_a_reset_that_ignores_its_mask_is_refused():
    class Heedless(Signs):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)

    with pytest.raises(EnvError, match=r"envs outside options\['reset_mask'\]"):
        played(Heedless, 80, mode="Disabled")


@pytest.mark.parametrize("is_noisy_at_reset", [True, False])
def test_noisy_readings_are_no_reset(is_noisy_at_reset):
    class Noisy(Signs):
        def reset(self, **options):
            obs, info = super().reset(**options)
            return self.read(obs) if is_noisy_at_reset else obs * [0, 1], info

        def step(self, actions):
            obs, *rest = super().step(actions)
            return self.read(obs), *rest

        def read(self, obs):
            return obs * [0, 1] + self.np_random.normal(0, 0.01, obs.shape)

    batches = played(Noisy, 200, mode="Disabled")
    assert {episode.length for batch in batches for episode in batch.episodes} == {3, 4, 5}


def test_a_time_limit_without_its_last_observation_is_refused():
    class Forgetful(Signs):
        def step(self, actions):
            obs, reward, ended, never, _ = super().step(actions)
            return obs, reward, never, ended, {}

    with pytest.raises(EnvError, match=r"time limit, but gives no info\['final_obs'\]"):
        played(Forgetful, mode="SameStep")
