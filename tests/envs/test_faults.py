import multiprocessing
import os
import re
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from ding_lite.envs import BaseEnvTimestep, EnvError, SubprocessEnvManager
from ding_lite.envs.contract.errors import Call
from tests.envs.managers import QUICKEST, every_kind, launched, play
from tests.running import KILLED, WINDOWS
from tests.toy_envs import DISASTERS, Counter, Faulty, one_faulty

needs_forking = pytest.mark.posix  # a spawned worker takes longer than these limits to import its env
CALLS = {
    "constructor": (1, "constructor"),
    "reset": (2, "reset() call 2"),
    "step": (5, "step() call 5"),
    "close": (1, "close()"),
}


def error_from(kind, call, disaster, **options):
    with (
        pytest.raises(EnvError) as caught,
        launched(kind, one_faulty(call, CALLS[call][0], disaster, culprit=3), **options) as m,
    ):
        play(m, 8)
    assert caught.value.env_id == 3 and str(caught.value).startswith("env 3")
    assert f", {CALLS[call][1]}: " in str(caught.value)
    assert not multiprocessing.active_children()
    return str(caught.value)


@pytest.mark.parametrize(
    ("kind", "call"), [*product(["base", "subprocess"], CALLS), ("pipes", "reset"), ("async", "step")]
)
def test_an_exception_comes_with_the_envs_own_traceback(kind, call):
    message = error_from(kind, call, "raise")
    assert "raised ValueError: the market is closed" in message
    assert "in boom" in message and "env_slice.py" not in message


@pytest.mark.parametrize(
    ("kind", "options", "call", "fault", "expected"),
    [
        ("base", {}, "constructor", "raise", (Call.BUILD, "ValueError")),
        ("subprocess", {}, "constructor", "raise", (Call.BUILD, "ValueError")),
        ("subprocess", {}, "step", "exit", (Call.STEP, None)),
        ("subprocess", {}, "reset", lambda _: __import__("no_such_module"), (Call.RESET, "ModuleNotFoundError")),
        ("base", dict(on_error="restart", max_restarts=0), "step", "raise", (Call.STEP, "ValueError")),
        ("base", {}, "step", lambda step: step._replace(reward=np.nan), (Call.STEP, None)),
    ],
)
def test_an_error_carries_the_call_and_the_class_of_what_was_raised(kind, options, call, fault, expected):
    with pytest.raises(EnvError) as caught, launched(kind, one_faulty(call, 1, fault), **options) as manager:
        play(manager, 2)
    assert (caught.value.call, caught.value.raised) == expected


@every_kind
def test_sys_exit_in_an_env_is_its_fault_not_ours(kind):
    assert "raised SystemExit: 3" in error_from(kind, "step", "sys.exit")


DEATHS = dict(
    exit="exited with code 7", kill=KILLED, segfault="(exited|crashed) with" if WINDOWS else "killed by SIGSEGV"
)


@pytest.mark.parametrize(
    ("kind", "call", "disaster"),
    [
        *(("subprocess", call, "segfault") for call in CALLS),
        ("subprocess", "step", "exit"),
        ("subprocess", "constructor", "kill"),
        ("pipes", "step", "kill"),
        ("pipes", "reset", "exit"),
        ("async", "step", "kill"),
        ("async", "close", "exit"),
    ],
)
def test_a_dead_worker_is_traced_to_its_env_and_call(kind, call, disaster):
    message = error_from(kind, call, disaster)
    assert re.search(DEATHS[disaster], message)
    assert disaster != "segfault" or message.endswith("in crash_in_here")


@pytest.mark.parametrize(
    ("kind", "call", "option"),
    [
        ("subprocess", "step", "step"),
        ("subprocess", "reset", "reset"),
        pytest.param("subprocess", "constructor", "connect", marks=needs_forking),
        ("pipes", "reset", "reset"),
        ("async", "step", "step"),
    ],
)
def test_a_timeout_shows_where_the_env_stuck(kind, call, option):
    message = error_from(kind, call, "hang", **{f"{option}_timeout": 0.3})
    assert f"env.manager.{option}_timeout, 0.3 s" in message
    assert message.endswith("in stuck_in_here")


def test_a_timeout_is_for_each_env_not_for_its_whole_worker():
    with launched("subprocess", [partial(Counter, dict(sleep=0.1))] * 12, num_workers=1, step_timeout=0.8) as manager:
        assert manager.step_batch([0] * 12).valid.all()


@pytest.mark.parametrize("kind", ["base", "subprocess", "async"])
@needs_forking
def test_a_long_wait_without_a_timeout_is_mentioned_once(kind, monkeypatch):
    monkeypatch.setattr("ding_lite.envs.manager.host.PATIENCE_SECONDS", 0.2)
    with pytest.warns(UserWarning, match=r"waiting for env 1, step\(\) call 1") as caught:  # noqa: SIM117
        with launched(kind, [Counter, partial(Counter, dict(sleep=0.6))]) as manager:
            play(manager, 2)
    assert len(caught) == 1


def test_a_worker_killed_between_steps_is_reported_at_the_next():
    with launched("subprocess", [type("Counter", (Counter,), dict(pid=lambda self: os.getpid()))] * 4) as manager:
        os.kill(manager.call("pid")[2], 9)
        time.sleep(0.1)
        with pytest.raises(
            EnvError, match=rf"env 2 \(Counter\), step\(\).*{KILLED}.*between calls, taking envs 2 to 3"
        ):
            manager.step_batch([0] * 4)
        with pytest.raises(EnvError, match=f"closed by an earlier error.*{KILLED}"):
            manager.step_batch([0] * 4)


@pytest.mark.posix
def test_a_death_is_noticed_though_the_envs_child_lives_on():
    def fork_and_die(step):
        if os.fork() == 0:
            time.sleep(60)
        os._exit(9)

    started = time.monotonic()
    with (
        pytest.raises(EnvError, match="exited with code 9"),
        launched("subprocess", one_faulty("step", 1, fork_and_die)) as m,
    ):
        play(m, 1)
    assert time.monotonic() - started < 30


@every_kind
def test_the_first_error_is_shown_not_one_from_closing(kind):
    factories = [partial(Faulty, "close", 1, "raise"), partial(Faulty, "step", 2, lambda step: None)]
    with pytest.warns(UserWarning, match="While closing"), pytest.raises(EnvError, match="returned None"):  # noqa: SIM117
        with launched(kind, factories) as manager:
            play(manager, 3)


class SlowTeam:
    """No base class and no close(). One env's second reset is slow, once."""

    action_space = spaces.Discrete(100)

    def __init__(self, marker=None):
        self.marker, self.resets = marker, 0

    def obs(self, action):
        return {"agent_state": np.full((4, 62), action, float), "global_state": np.full((4, 9), self.t, float)}

    def reset(self):
        self.resets, self.t = self.resets + 1, 0
        if self.marker and self.resets == 2 and not self.marker.exists():
            self.marker.touch()
            time.sleep(2.5)
        return self.obs(-1)

    def step(self, action):
        self.t += 1
        return BaseEnvTimestep(self.obs(action[0]), np.array([action[0]], np.float32), self.t == 3, {"profit": 1})


def play_slow_team(on_error):
    factories = [partial(SlowTeam, Path("slept").resolve() if index == 6 else None) for index in range(10)]
    with SubprocessEnvManager(factories, dict(context=QUICKEST, reset_timeout=1, on_error=on_error)) as manager:
        manager.launch()
        for step in range(30):
            before = manager.ready_obs
            for env_id, timestep in manager.step({i: np.full(4, step + i) for i in before}).items():
                if not timestep.info.get("abnormal"):
                    assert timestep.reward == timestep.obs["agent_state"][0, 0] == step + env_id
                    assert timestep.obs["global_state"][0, 0] == before[env_id]["global_state"][0, 0] + 1
        return manager.restarts


def test_a_reset_that_outlasts_its_timeout_is_named():
    with pytest.raises(EnvError, match=r"env 6 \(SlowTeam\), reset\(\) call 2: timed out.*reset_timeout, 1 s"):
        play_slow_team("raise")


@pytest.mark.filterwarnings("ignore:Restarting")
def test_after_a_reset_outlasts_its_timeout_steps_still_line_up_with_their_actions():
    assert play_slow_team("restart") == 1


class FailsOnce(Counter):
    """The marker file makes the fault happen once, not once for each rebuilt env."""

    def __init__(self, call, disaster):
        super().__init__(dict(length=5))
        self.plan, self.calls = (call, disaster), 0
        self.maybe("constructor", 1)

    def maybe(self, call, at):
        self.calls += call == self.plan[0]
        if call == self.plan[0] and self.calls == at and not Path("failed").exists():
            Path("failed").touch()
            return np.nan if self.plan[1] == "nan" else DISASTERS[self.plan[1]]()
        return 0

    def reset(self):
        return super().reset() + self.maybe("reset", 2)

    def step(self, action):
        timestep = super().step(action)
        return timestep._replace(obs=timestep.obs + self.maybe("step", 3))


RESTARTS = [
    *product(["base", "subprocess"], ["raise", "nan"]),
    *product(["subprocess", "async"], ["kill", "hang"]),
    ("pipes", "kill"),
    ("async", "raise"),
]


@pytest.mark.parametrize(("kind", "disaster"), RESTARTS)
@pytest.mark.parametrize("call", ["step", "reset"])
def test_a_restart_discards_the_failed_step_and_scores_no_broken_episode(kind, disaster, call):
    options = dict(step_timeout=0.3, reset_timeout=0.3) if disaster == "hang" else {}
    factories = [Counter, Counter, Counter, partial(FailsOnce, call, disaster)]
    with (
        pytest.warns(UserWarning, match="Restarting"),
        launched(kind, factories, on_error="restart", **options) as manager,
    ):
        last, batches = manager.ready_obs, play(manager, 14)
    discarded, tags = [], {obs[0] for obs in last.values()}
    for batch in batches:
        assert all(episode[1:] == (5, 5) for episode in batch.episodes)
        for row, env_id in enumerate(batch.env_id):
            if batch.valid[row]:
                assert batch.final_obs[row].tolist() == [last[env_id][0], last[env_id][1] + 1, 1]
            else:
                discarded.append(env_id)
                assert batch.obs[row, 1] == 0 and batch.obs[row, 0] not in tags, "a new episode, from a fresh seed"
                assert not (batch.terminated[row] or batch.truncated[row] or batch.reward[row])
            last[env_id] = batch.obs[row]
    assert manager.restarts == 1
    assert discarded == ([2, 3] if disaster in ("kill", "hang") else [3] if call == "step" else [])


@pytest.mark.filterwarnings("ignore:Restarting")
@pytest.mark.parametrize(("kind", "disaster"), [("base", "raise"), ("subprocess", "raise"), ("subprocess", "kill")])
def test_a_failure_at_launch_is_restarted_too(kind, disaster):
    with launched(kind, [partial(FailsOnce, "constructor", disaster), Counter, Counter], on_error="restart") as manager:
        assert all(batch.valid.all() for batch in play(manager, 6))
    assert manager.restarts == 1


@pytest.mark.filterwarnings("ignore:Restarting")
def test_an_env_rebuilt_while_it_was_not_asked_reports_that_at_its_next_step():
    with launched(
        "subprocess", [Counter, partial(FailsOnce, "step", "kill")], num_workers=1, on_error="restart"
    ) as manager:
        manager.step({0: 1})
        assert [bool(manager.step({1: 1})[1].info.get("abnormal")) for _ in range(3)] == [False, False, True]
        batch = manager.step_batch([1, 1])
    assert (batch.valid.tolist(), batch.obs[:, 1].tolist()) == ([False, True], [0, 1])


@every_kind
@pytest.mark.filterwarnings("ignore:Restarting")
def test_past_max_restarts_the_cause_is_raised(kind):
    with pytest.raises(EnvError, match=r"(?s)env 2.*the market is closed.*All 3 restarts"):  # noqa: SIM117
        with launched(kind, one_faulty("step", 2, "raise"), on_error="restart", max_restarts=3) as manager:
            play(manager, 20)


@every_kind
def test_an_abnormal_step_is_discarded_unchecked_and_its_env_reset(kind):
    abnormal = BaseEnvTimestep(None, None, False, {"abnormal": True})
    with launched(kind, one_faulty("step", 2, lambda step: abnormal), wait_num=4) as manager:
        batches = play(manager, 6)
    assert [batch.valid[2] for batch in batches] == [True, False, True, True, True, True]
    assert batches[5].episodes == [(2, 4, 4)] and manager.restarts == 0
