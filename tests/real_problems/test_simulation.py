"""`SimulationEnv`: a model that is in charge, and calls the policy."""

import ctypes
import ctypes.util
import gc
import random
import re
import threading
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import simpy
from greenlet import greenlet
from gymnasium import spaces

from ding_lite import load_policy, serial_pipeline
from ding_lite.envs import BaseEnvManager, EnvError, SimulationEnv, SubprocessEnvManager, check_env
from ding_lite.envs.contract.errors import ContractViolation
from examples import call_centre
from tests.real_problems.envs import Shop
from tests.running import ROOT, config, result


def simulation(run, space=None):
    return type("Model", (SimulationEnv,), dict(run=run, action_space=space or spaces.Discrete(3)))


def steps_of(env, actions):
    env.reset()
    return [env.step(action) for action in actions]


def test_rewards_before_the_first_decision_and_after_the_last_count_in_the_nearest_step():
    def run(self):
        self.reward(100)
        self.reward(self.decide([0]), wear=1)
        self.reward(10 * self.decide([1]))
        self.reward(1000, wear=0.5)

    first, last = steps_of(simulation(run)(), [1, 2])
    assert first == ([1], 101, False, {"wear": 1})
    assert last == ([1], 1020, True, {"wear": 0.5, "episode_info": {"wear": 1.5}})


def test_a_returned_observation_marks_a_time_limit():
    def run(self):
        self.decide([0])
        return [7]

    assert steps_of(simulation(run)(), [0]) == [([7], 0, True, {"TimeLimit.truncated": True})]


@pytest.mark.parametrize(
    "start, unit",
    [(5, 1), (datetime(2020, 1, 1), timedelta(seconds=1)), (np.datetime64("2020-01-01"), np.timedelta64(1, "s"))],
)
def test_a_step_lasts_from_its_decision_to_the_next_or_to_the_last_reward(start, unit):
    def run(self):
        for seconds in 0, 0, 3:
            self.decide([0], time=start + seconds * unit)
        self.reward(1, time=start + 10 * unit)

    assert [step.info["step_duration"] for step in steps_of(simulation(run)(), [0] * 3)] == [0, 3, 7]


def test_a_last_step_whose_end_is_not_told_has_no_duration():
    assert steps_of(simulation(lambda self: self.decide([0], time=4) and None)(), [1])[0].info == {}


def test_a_run_with_no_decision_is_skipped():
    def run(self):
        self.runs = getattr(self, "runs", 0) + 1
        self.reward(5)
        if self.runs == 3:
            self.decide([self.runs])

    env = simulation(run)()
    assert env.reset() == [3] and env.step(0).reward == 5


def as_a_process(self):
    yield self.decide([0])


def in_another_thread(self):
    errors = []

    def decide():
        try:
            self.decide([0])
        except ValueError as error:
            errors.append(error)

    thread = threading.Thread(target=decide)
    thread.start()
    thread.join()
    raise errors[0]


@pytest.mark.parametrize(
    "run, message",
    [
        (lambda self: None, "1,000 times in a row with no decide"),
        (as_a_process, "cannot be async or have a yield"),
        (lambda self: [self.decide([0], time=time) for time in (2, 1)], "time=1, which is before the earlier time=2"),
        (lambda self: [self.decide([0], time=time) for time in (2, None)], "in every call, or in none"),
        (lambda self: self.decide([0], time="noon"), "must be a number or a datetime"),
        (lambda self: self.decide([0], time=np.nan), "time is NaN"),
        (lambda self: self.reward(np.nan), "amount is NaN"),
        (lambda self: self.reward(1, abnormal=1), "means something else"),
        (in_another_thread, "in the thread in which run"),
    ],
)
def test_a_misuse_is_named(run, message):
    with pytest.raises(EnvError, match=message):
        check_env(simulation(run), steps=5)


def test_calling_run_oneself_points_to_play():
    with pytest.raises(ValueError, match=r"call play\(policy\)"):
        Shop().run()


class Bank(SimulationEnv):
    """Two tellers decide at the same instants, each from a SimPy process below a parent process."""

    action_space = spaces.Discrete(2)

    def __init__(self, cfg=None):
        self.log = []

    def teller(self):
        try:
            while True:
                if self.decide([random.random()], time=self.env.now):
                    self.fail_here()
                yield self.env.timeout(1)
        finally:
            self.reward(-1)

    def fail_here(self):
        raise KeyError("no such account")

    def manager(self):
        yield self.env.process(self.teller()) & self.env.process(self.teller())

    def run(self):
        self.env = simpy.Environment()
        self.env.process(self.manager())
        try:
            self.env.run(until=5)
        except Exception:
            self.log.append("failed")
            raise
        finally:
            self.log.append("unwound")

    def close(self):
        self.log.append("closed")


def test_a_reset_or_close_in_mid_episode_unwinds_the_model():
    env = Bank()
    steps_of(env, [0] * 3)
    env.reset()
    assert env.log == ["unwound"]
    env.close()
    env.close()
    assert env.log == ["unwound", "unwound", "closed", "closed"]


def test_an_earlier_episodes_processes_give_no_reward_when_they_are_freed():
    class Collecting(Bank):
        def decide(self, obs, time):
            gc.collect(0)
            gc.collect(1)
            return super().decide(obs, time)

    env = Collecting()
    assert [env.play(lambda obs: 0)["return"] for _ in range(3)] == [0, 0, 0]


@pytest.mark.parametrize("kind", [BaseEnvManager, SubprocessEnvManager])
def test_an_error_in_a_simpy_process_shows_the_users_traceback(kind):
    with kind([Bank]) as manager, pytest.raises(EnvError, match=r"(?s)step\(\) call \d.*no such account.*in fail_here"):
        manager.launch()
        for _ in range(3):
            manager.step_batch([1])


@pytest.mark.posix
def test_a_callback_from_c_decides_and_is_unwound_quietly(capfd):
    log = []

    def run(self):
        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int), ctypes.POINTER(ctypes.c_int))
        def compare(first, second):
            return self.decide([first[0], second[0]]) - 1

        numbers = (ctypes.c_int * 5)(3, 1, 4, 5, 2)
        try:
            ctypes.CDLL(ctypes.util.find_library("c")).qsort(numbers, 5, ctypes.sizeof(ctypes.c_int), compare)
        finally:
            log.append(list(numbers))

    env = simulation(run)()
    env.play(lambda obs: 1 + int(np.sign(obs[0] - obs[1])))
    assert log == [[1, 2, 3, 4, 5]]
    steps_of(env, [0])
    env.close()
    assert len(log) == 2 and capfd.readouterr().err == ""


def test_a_simulator_may_have_greenlets_of_its_own():
    env = simulation(lambda self: greenlet(lambda: self.reward(self.decide([0]) + self.decide([1]))).switch())()
    steps_of(env, [1])
    assert env.play(lambda obs: 2) == {"return": 4}


def test_a_model_that_will_not_stop_is_an_error_and_no_hang():
    def run(self):
        while True:
            try:  # noqa: SIM105
                self.decide([0])
            except:  # noqa: E722
                pass

    with pytest.raises(EnvError, match="cannot be stopped in mid-episode"):
        check_env(simulation(run), steps=2)


def test_check_env_resets_in_mid_episode_and_twice_in_a_row():
    calls = []

    class Logged(Shop):
        def reset(self):
            calls.append("r")
            return super().reset()

        def step(self, action):
            step = super().step(action)
            calls.append("e" if step.done else "s")
            return step

    check_env(Logged, steps=30)
    assert "rsrr" in "".join(calls)


def test_each_copy_has_its_own_stream_of_pythons_random():
    def observations(envs):
        with BaseEnvManager([Bank] * envs) as manager:
            manager.seed(list(range(envs)))
            manager.launch()
            return [manager.step_batch([0] * envs).obs[0, 0] for _ in range(25)]

    alone = observations(1)
    assert alone == observations(3) and len(set(alone)) == 25


def test_the_old_rule_is_a_baseline_and_the_same_class_plays_the_policy():
    def run(self):
        for turn in range(4):
            mask = None if turn == 2 else [turn % 2, 1 - turn % 2, 0]
            action = self.decide([turn], action_mask=mask)
            assert type(action) is int and (mask is None or mask[action])
            self.reward(1, calls=2)

    env_class = simulation(run)
    rule = dict(baselines=dict(rule=lambda obs, action_mask: action_mask.argmax()))
    serial_pipeline(config(env_class, "ppo", 128, evaluation=rule))
    assert result()["policy"]["metrics"]["eval/baseline/rule"] == 4
    assert env_class().play(load_policy("run")) == {"return": 4, "calls": 8}


def test_play_treats_a_rule_as_an_evaluation_does():
    def run(self):
        self.reward(self.decide([1, 2], action_bounds=(0, 5)).sum())

    env = simulation(run, spaces.Box(0, 9, (2,)))()
    assert env.play(lambda obs: obs * 3) == {"return": 3 + 5}
    assert env.play(lambda obs, action_bounds: action_bounds[1] - 1) == {"return": 8}


def test_the_call_centre_differs_from_its_plain_model_in_under_15_lines():
    assert 5 < len(re.findall(r"  # new", (ROOT / "examples/call_centre.py").read_text())) < 15
    check_env(call_centre.CallCentre, steps=50)


@pytest.mark.parametrize("day", ["2025-03-30", "2025-10-26"])
def test_a_step_across_a_change_of_the_clocks_lasts_its_real_time(day):
    def run(self):
        for half_hours in range(6):
            time = datetime.fromisoformat(f"{day}T00:00+00:00") + timedelta(minutes=30 * half_hours)
            self.decide([0], time=time.astimezone(ZoneInfo("Europe/Berlin")))

    assert [step.info["step_duration"] for step in steps_of(simulation(run)(), [0] * 5)] == [1800] * 5


@pytest.mark.parametrize("total", [12.5, dict(served=3)])
def test_a_total_that_run_returns_is_not_taken_for_an_observation(total):
    def run(self):
        self.decide([0, 1])
        return total

    with pytest.raises(ContractViolation, match=r"run\(\) returned"):
        steps_of(simulation(run)(), [0])


def test_play_holds_a_rule_to_the_mask_and_gives_the_model_its_config():
    def run(self):
        self.reward(self.cfg.pay * self.decide([0], action_mask=[1, 0, 1]))

    assert simulation(run)(dict(pay=3)).play(lambda obs: 2)["return"] == 6
    with pytest.raises(ContractViolation, match="chose 1, which was not legal"):
        simulation(run)(dict(pay=3)).play(lambda obs: 1)
