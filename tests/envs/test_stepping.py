import threading
import time
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from ding_lite.config import ConfigError
from ding_lite.envs import BaseEnvManager, EnvError, SubprocessEnvManager, create_env_manager
from ding_lite.envs.manager.auto import manager_for
from ding_lite.process import channel
from tests.envs.managers import every_kind, launched, play
from tests.toy_envs import Counter, Faulty

synchronous = pytest.mark.parametrize("kind", ["base", "subprocess", "pipes"])


@synchronous
@pytest.mark.parametrize("truncate", [False, True])
def test_the_step_that_ends_an_episode_also_starts_the_next(kind, truncate):
    with launched(kind, [partial(Counter, dict(length=n, truncate=truncate)) for n in (2, 3)]) as manager:
        first, second = manager.step_batch([1, 2]), manager.step_batch([3, 4])
    assert first.obs[:, 1:].tolist() == [[1, 1], [1, 2]], "an earlier batch is not overwritten"
    assert second.final_obs[:, 1:].tolist() == [[2, 3], [2, 4]]
    assert second.obs[:, 1:].tolist() == [[0, -1], [2, 4]]
    assert (second.terminated.tolist(), second.truncated.tolist()) == ([not truncate, False], [truncate, False])
    assert second.episodes == [(0, 4.0, 2)]


@synchronous
def test_the_dict_view_has_the_last_observation_and_ready_obs_the_next(kind):
    with launched(kind, [partial(Counter, dict(length=1))] * 3) as manager:
        timesteps = manager.step({2: np.array([4]), 0: 3})
        assert list(timesteps) == [2, 0]
        obs, reward, done, info = timesteps[2]
        assert (obs[1:].tolist(), reward, done, info["eval_episode_return"]) == ([1, 4], 4, True, 4)
        assert [obs[1] for obs in manager.ready_obs.values()] == [0, 0, 0]


def test_eval_episode_return_overrides_the_summed_reward():
    scored = partial(Faulty, "step", 4, lambda step: step._replace(info={"eval_episode_return": np.array([9.5])}))
    with launched("base", [scored]) as manager:
        assert play(manager, 4)[-1].episodes == [(0, 9.5, 4)]


def test_without_copies_observations_are_views_that_outlive_the_manager():
    with launched("subprocess", [Counter] * 2, copy_on_get=False) as manager:
        first = manager.step_batch([0, 0])
        manager.step_batch([0, 0])
    assert first.obs[:, 1].tolist() == [2, 2]


def random_space(rng, depth=0):
    kind = rng.integers(7 if depth < 2 else 5)
    shape = tuple(rng.integers(1, 4, rng.integers(1, 4)).tolist())
    if kind == 5:
        return spaces.Tuple([random_space(rng, depth + 1) for _ in range(rng.integers(1, 4))])
    if kind == 6:
        return spaces.Dict({name: random_space(rng, depth + 1) for name in "abc"[: rng.integers(1, 4)]})
    return [
        spaces.Box(-2, 3, shape, np.float32),
        spaces.Box(0, 255, shape, np.uint8),
        spaces.Discrete(int(rng.integers(2, 9)), start=int(rng.integers(-2, 2))),
        spaces.MultiDiscrete(rng.integers(2, 5, shape)),
        spaces.MultiBinary(shape),
    ][kind]


def leaves(value):
    if isinstance(value, dict):
        return [leaf for key in sorted(value) for leaf in leaves(value[key])]
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple) else [np.asarray(value)]


class Random(gymnasium.Env):
    """Random spaces and episode lengths. It draws from its own generator and from `np.random`."""

    def __init__(self, case):
        rng = np.random.default_rng(case)
        self.observation_space, self.action_space = random_space(rng), random_space(rng)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**30)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = sum(float(leaf.sum()) for leaf in leaves(action)) + np.random.randn()
        obs = self.observation_space.sample()
        return obs, reward, np.random.rand() < 0.15, self.np_random.random() < 0.15, {"sent": obs}


def stream(kind, case, **options):
    actions = batch_space(Random(case).action_space, 5)
    actions.seed(case)
    rows = []
    with launched(kind, [partial(Random, case)] * 5, seed=case, **options) as manager:
        for _ in range(25):
            batch = manager.step_batch(actions.sample())
            for row, info in enumerate(batch.info):
                assert all(map(np.array_equal, leaves(info["sent"]), (leaf[row] for leaf in leaves(batch.final_obs))))
            parts = (batch.obs, batch.final_obs, batch.reward, batch.terminated, batch.truncated, batch.valid)
            rows.append([(leaf.dtype, leaf.tobytes()) for leaf in leaves(parts)] + batch.episodes)
    return rows


@pytest.mark.parametrize("case", [*range(2), *(pytest.param(case, marks=pytest.mark.slow) for case in range(2, 8))])
def test_streams_are_identical_across_managers_and_worker_counts(case):
    expected = stream("base", case)
    for workers in (1, 2, 5):
        assert stream("subprocess", case, num_workers=workers) == expected
    assert stream("pipes", case, num_workers=3) == expected
    assert stream("async", case, wait_num=5) == expected


@pytest.mark.parametrize("context", ["spawn", "forkserver"])
def test_every_start_method_gives_the_same_stream(context):
    assert stream("subprocess", 3, context=context, num_workers=1) == stream("base", 3)


def tags(seed, **options):
    with BaseEnvManager([partial(Counter, dict(length=1))] * 8) as manager:
        manager.seed(seed, **options)
        manager.launch()
        return np.array([batch.final_obs[:, 0] for batch in play(manager, 5)])


def test_no_two_envs_share_a_stream_even_across_neighbouring_seeds():
    assert len(np.unique([tags(0), tags(1)])) == 80


def test_a_static_seed_replays_each_envs_first_episode():
    repeated = tags(0, dynamic_seed=False)
    assert (repeated == repeated[0]).all() and len(set(repeated[0])) == 8


def test_envs_in_this_process_leave_its_numpy_stream_alone():
    np.random.seed(1)
    expected = np.random.rand()
    np.random.seed(1)
    tags(0)
    assert np.random.rand() == expected


@synchronous
def test_without_auto_reset_a_finished_env_waits(kind):
    with launched(kind, [partial(Counter, dict(length=n)) for n in (1, 9)], auto_reset=False) as manager:
        manager.step_batch([0, 0])
        assert manager.ready_obs_id == [1]
        with pytest.raises(ValueError, match="env 0 cannot be stepped: it has finished"):
            manager.step({0: 0})
        manager.reset([0])
        assert manager.step_batch([0, 0]).final_obs[:, 1].tolist() == [1, 2]


@every_kind
def test_an_info_that_cannot_be_pickled_loses_that_value_with_one_warning(kind):
    class Locked(Counter):
        def step(self, action):
            return super().step(action)._replace(info={"lock": threading.Lock(), "profit": 2})

    with (
        pytest.warns(UserWarning, match=r"info\['lock'\] cannot be pickled") as caught,
        launched(kind, [Locked] * 4) as m,
    ):
        assert all(info == {"profit": 2} for batch in play(m, 7) for info in batch.info)
    assert len(caught) == 1


@every_kind
def test_call_and_get_attr_reach_the_envs_and_their_errors_do_no_harm(kind):
    with launched(kind, [partial(Counter, dict(length=n)) for n in (7, 8, 9)]) as manager:
        play(manager, 1)
        assert manager.get_attr("length") == [7, 8, 9]
        assert manager.call("__getattribute__", "length", env_id=[2, 0]) == [9, 7]
        with pytest.raises(EnvError, match=r"env 0 \(Counter\), attribute absent: raised AttributeError"):
            manager.get_attr("absent")
        assert all(batch.valid.all() for batch in play(manager, 3))
        assert manager.action_space == spaces.Discrete(5)


def test_async_lets_fast_workers_run_on_while_a_slow_one_is_awaited():
    factories = [partial(Counter, dict(length=10**6, sleep=0.3)), partial(Counter, dict(length=10**6))]
    with launched("async", factories) as manager:
        sent, steps = {}, [0, 0]
        while steps[0] < 2:
            actions = {env_id: steps[env_id] % 5 for env_id in manager.ready_obs}
            sent |= actions
            for env_id, timestep in manager.step(actions).items():
                steps[env_id] += 1
                assert timestep.obs[1:].tolist() == [steps[env_id], sent[env_id]]
    assert steps[1] > 20


def test_step_wait_timeout_gives_stragglers_time():
    with launched("async", [partial(Counter, dict(sleep=0.05)), Counter], step_wait_timeout=20) as manager:
        assert manager.step_batch([0, 0]).env_id.tolist() == [0, 1]


def test_auto_keeps_cheap_envs_here_and_sends_slow_ones_to_workers():
    def chosen(cfg, **options):
        return create_env_manager(dict(num_workers=2, **options), [partial(Counter, cfg)] * 2)

    assert "base manager (auto: a step takes" in str(chosen({}))
    assert "subprocess manager on 2 workers (auto: a step takes" in str(chosen(dict(sleep=0.005)))
    assert chosen({}, step_timeout=1).kind == chosen({}, on_error="restart").kind == "subprocess"


@pytest.mark.parametrize(("steps", "kind"), [(100, "base"), (10**6, "subprocess")])
def test_auto_counts_the_workers_start_up_against_the_runs_length(steps, kind):
    manager = manager_for(dict(num_workers=2), [partial(Counter, dict(sleep=0.005))] * 2, steps)
    assert manager.kind == kind and ("too short" in str(manager)) == (kind == "base")


def test_auto_does_not_take_a_slices_fixed_cost_for_the_envs(monkeypatch):
    monkeypatch.setattr("ding_lite.envs.manager.env_slice.EnvSlice._check_finite", lambda self: time.sleep(0.002))
    assert create_env_manager(dict(num_workers=2), [Counter] * 4).kind == "base"


class Stalling(Counter):
    """Its first `stalls` episodes are slow to end."""

    def step(self, action):
        timestep = super().step(action)
        if timestep.done and self.cfg["stalls"]:
            self.cfg["stalls"] -= 1
            time.sleep(0.1)
        return timestep


@pytest.mark.parametrize(("stalls", "kind"), [(1, "base"), (1000, "subprocess")])
def test_auto_counts_a_pause_only_if_it_recurs(stalls, kind):
    assert create_env_manager(dict(num_workers=2), [lambda: Stalling(dict(stalls=stalls))] * 2).kind == kind


def test_options_are_checked():
    with pytest.raises(ConfigError, match=r"step_timout is not an option.*Did you mean env\.manager\.step_timeout"):
        SubprocessEnvManager([Counter], dict(step_timout=5))
    with pytest.raises(ConfigError, match="step_timeout does not work with the base manager"):
        BaseEnvManager([Counter], dict(step_timeout=5))
    with pytest.raises(ConfigError, match="a list of functions"):
        BaseEnvManager([Counter()])
    with pytest.raises(RuntimeError, match=r"call launch\(\) first"):
        BaseEnvManager([Counter]).step({0: 0})


@pytest.mark.parametrize("dynamic_seed", [True, False])
def test_envs_in_this_process_leave_its_torch_stream_alone(dynamic_seed):
    import torch

    before = torch.get_rng_state()
    tags(0, dynamic_seed=dynamic_seed)
    assert torch.equal(torch.get_rng_state(), before)


class TwoArguments(Exception):
    def __init__(self, code, text):
        super().__init__(text)


def test_infos_are_each_envs_own_and_one_bad_value_spoils_no_other():
    shared = {"error": TwoArguments(1, "pickles, but does not unpickle")}

    class Sharing(Counter):
        def step(self, action):
            shared["action"] = int(action[0])
            return super().step(action)._replace(info=shared)

    with pytest.warns(UserWarning, match=r"info\['error'\]"), launched("base", [Sharing] * 2) as manager:
        assert manager.step_batch([3, 4]).info == [{"action": 3}, {"action": 4}]


@pytest.mark.parametrize(("seconds_lost", "spins"), [(20e-6, 50), (3e-3, 3)])
def test_a_waiter_stops_spinning_where_each_yield_loses_its_core(monkeypatch, seconds_lost, spins):
    clock = [0.0]
    monkeypatch.setattr(channel, "perf_counter", lambda: clock[-1])
    monkeypatch.setattr(channel, "_yield", lambda: clock.append(clock[-1] + seconds_lost))
    poller, spun = channel.Poller(), 0
    for _ in range(50):
        before = len(clock)
        assert not poller.wait(0)
        spun += len(clock) > before
    assert spun == spins
