"""Masks that have the structure of the action, and masks that a wrapper hides."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import FilterObservation, FlattenObservation, TransformObservation

from ding_lite.config import ConfigError
from ding_lite.envs import BaseEnvManager, DingEnvWrapper, EnvError, check_env
from ding_lite.envs.contract.actions import read_action_space
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.factories import BatchFactory
from ding_lite.envs.contract.masks import mask_field, read_mask

TWO, THREE, DIAL = spaces.Discrete(2), spaces.Discrete(3), spaces.Box(0, 1, (1,))
TICKET = spaces.Dict([("side", TWO), ("price", DIAL), ("lots", THREE)])


def read(space, mask, agents=0, rows=()):
    action = read_action_space(space, boxed=False, rescales=False, agents=agents)
    return read_mask(mask, "mask", mask_field(action, agents), rows, action).astype(int).tolist()


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (TICKET, dict(lots=[1, 0, 0], side=[0, 1]), [0, 1, 1, 0, 0]),
        (TICKET, dict(lots=[1, 0, 0], price=None, side=None), [1, 1, 1, 0, 0]),
        (TICKET, [0, 1, 1, 0, 0], [0, 1, 1, 0, 0]),
        (spaces.Tuple([DIAL, TICKET]), (None, dict(lots=[0, 1, 0], side=[1, 0])), [1, 0, 0, 1, 0]),
        (spaces.Dict(a=TWO, b=spaces.MultiDiscrete([2, 3])), dict(b=([0, 1], [1, 0, 0])), [1, 1, 0, 1, 1, 0, 0]),
    ],
)
def test_a_masks_parts_are_matched_to_the_actions(space, mask, expected):
    assert read(space, mask) == expected
    assert read(space, [mask, mask], rows=(2,)) == [expected, expected]


def test_a_teams_mask_may_be_keyed_by_agent_or_by_part():
    by_agent = spaces.Dict([("north", TWO), ("east", TWO)])
    assert read(by_agent, dict(east=[1, 0], north=[0, 1]), agents=2) == [[0, 1], [1, 0]]
    expected = [[0, 1, 1, 0, 0], [1, 0, 0, 0, 1]]
    assert read(TICKET, dict(lots=[[1, 0, 0], [0, 0, 1]], side=[[0, 1], [1, 0]]), agents=2) == expected
    assert read(TICKET, [dict(lots=[1, 0, 0], side=[0, 1]), dict(lots=[0, 0, 1], side=[1, 0])], agents=2) == expected


@pytest.mark.parametrize(
    ("space", "mask", "words"),
    [
        (TICKET, dict(side=[0, 1], lot=[1, 0, 0]), r"has the keys \['side', 'lot'\]"),
        (TICKET, dict(side=[1, 0, 0], lots=[0, 1]), r"mask\['side'\] has 3 entries; it must have 2"),
        (spaces.MultiDiscrete([2, 3]), ([1, 0, 0], [0, 1]), r"mask\[0\] has 3 entries; it must have 2"),
        (spaces.MultiDiscrete([2, 3]), dict(a=[0, 1], b=[1, 0, 0]), "the action has none"),
    ],
)
def test_parts_that_only_add_up_to_the_right_size_are_refused(space, mask, words):
    with pytest.raises(ContractViolation, match=words):
        read(space, mask)


class Desk(gymnasium.Env):
    """One side and one number of lots are open at each step, and any other order is an error."""

    action_space = spaces.Dict([("side", TWO), ("lots", THREE)])

    def __init__(self, place="obs"):
        self.place, self.observation_space = place, spaces.Dict(cash=DIAL)
        if place == "obs":
            self.observation_space["action_mask"] = spaces.Dict(lots=spaces.MultiBinary(3), side=spaces.MultiBinary(2))
        if place == "method":
            self.action_masks = lambda: self.open

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        sizes = dict(lots=3, side=2)
        self.open = {key: np.eye(size, dtype=np.int8)[self.np_random.integers(size)] for key, size in sizes.items()}
        obs, mask = {"cash": np.zeros(1, np.float32)}, {"action_mask": self.open}
        return obs | mask if self.place == "obs" else obs, mask if self.place == "info" else {}

    def step(self, action):
        assert self.open["side"][action["side"]] and self.open["lots"][action["lots"]], "illegal order"
        obs, info = self.reset()
        return obs, 1.0, bool(self.np_random.random() < 0.3), False, info


@pytest.mark.parametrize("place", ["obs", "info", "method"])
def test_a_keyed_mask_is_obeyed_in_single_and_batched_envs(place):
    check_env(partial(Desk, place), steps=40)
    check_env(lambda num_envs: SyncVectorEnv([partial(Desk, place)] * num_envs), steps=40)


@pytest.mark.parametrize(
    "wrap",
    [
        FlattenObservation,
        lambda env: FilterObservation(env, ["cash"]),
        lambda env: DingEnvWrapper(FlattenObservation(env)),
    ],
)
def test_a_mask_that_a_wrapper_hides_is_still_stored(wrap):
    desk = Desk()
    with BaseEnvManager([lambda: wrap(desk)]) as manager:
        manager.launch()
        for _ in range(10):
            mask = manager.ready_arrays()["action_mask"]
            assert mask.tolist() == [[*desk.open["side"], *desk.open["lots"]]]
            action = dict(side=mask[:, :2].argmax(1), lots=mask[:, 2:].argmax(1))
            manager.step_batch(action)


@pytest.mark.parametrize(
    "factory",
    [
        lambda: TransformObservation(Desk(), lambda obs: obs["cash"], None),
        BatchFactory(lambda num_envs: gymnasium.wrappers.vector.FlattenObservation(SyncVectorEnv([Desk])), {}),
        BatchFactory(lambda num_envs: SyncVectorEnv([lambda: FlattenObservation(Desk())]), {}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*departs from its observation_space")
def test_a_hidden_mask_that_cannot_be_reached_is_refused(factory):
    manager = BaseEnvManager([factory])
    manager.for_a_policy = True
    with pytest.raises(ConfigError, match=r"a wrapper takes obs\['action_mask'\] out"):
        manager.launch()


def test_an_observations_mask_must_forbid_what_the_infos_does():
    class Torn(Desk):
        def reset(self, *, seed=None, options=None):
            obs, _ = super().reset(seed=seed)
            return obs, {"action_mask": self.open | {"side": 1 - self.open["side"]}}

    with pytest.raises(EnvError, match=r"allows actions that info\['action_mask'\] forbids"):
        BaseEnvManager([Torn]).launch()


def test_the_trial_step_picks_an_item_that_is_there():
    class Queue(gymnasium.Env):
        max_sequence_length, action_picks_from = 50, True
        observation_space, action_space = spaces.Sequence(DIAL, stack=True), spaces.Discrete(50)

        def reset(self, *, seed=None, options=None):
            return np.ones((1, 1), np.float32), {}

        def step(self, action):
            assert action == 0
            return self.reset()[0], 0.0, False, False, {"action_mask": np.ones(50, bool)}

    with BaseEnvManager([Queue]) as manager:
        manager.mask_search = "step"
        manager.launch()
        assert manager.spec.obs.has_outside_mask


class Counting(gymnasium.Env):
    """Observes a random tag and the step. Each step's info is the one that it was made with."""

    def __init__(self, info, action_space):
        self.info, self.action_space, self.steps = info, action_space, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return [self.np_random.random(), np.random.random(), self.t], {}

    def step(self, action):
        self.t += 1
        self.steps += 1
        return [self.np_random.random(), np.random.random(), self.t], 0.0, self.t == 3, False, self.info


def searching(search, factories):
    manager = BaseEnvManager(factories)
    manager.mask_search = search
    manager.seed(0)
    manager.launch()
    return manager


def test_a_mask_is_found_in_a_step_although_the_envs_code_never_names_it():
    with searching("step", [partial(Counting, {"action_mask": [0, 1]}, spaces.Discrete(2))]) as manager:
        assert manager.ready_arrays()["action_mask"].tolist() == [[True, True]]
        assert manager.step_batch([0]).flat_obs["action_mask"].tolist() == [[False, True]]


def test_the_trial_step_leaves_the_seeded_episodes_as_they_would_be_without_it():
    def played(search):
        with searching(search, [partial(Counting, {}, spaces.Discrete(2))] * 2) as manager:
            first, batches = manager.ready_arrays()["obs"], [manager.step_batch([0, 0]) for _ in range(4)]
        return first.tolist(), [(batch.obs.tolist(), batch.episodes) for batch in batches]

    assert played("step") == played("reset")


@pytest.mark.parametrize(("space", "steps"), [(spaces.Discrete(2), [1, 0]), (DIAL, [0, 0])])
def test_only_the_first_env_takes_a_trial_step_and_only_if_it_has_choices(space, steps):
    with searching("step", [partial(Counting, {}, space)] * 2) as manager:
        assert manager.get_attr("steps") == steps


def test_an_env_that_only_looks_like_a_team_survives_the_trial_step():
    class Alone(gymnasium.Env):
        action_space = spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return {"agent_state": np.zeros((3, 2))}, {}

        def step(self, action):
            return self.reset()[0], float(action), False, False, {}

    with searching("step", [Alone]) as manager:
        assert manager.step_batch([1]).reward.tolist() == [1.0]
