"""A run shares its process and its machine."""

import logging
import os
import pickle
import subprocess
import sys
import threading
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from ding_lite import Callback, serial_pipeline
from ding_lite.engine import threads
from ding_lite.envs import BaseEnvManager, SubprocessEnvManager
from ding_lite.policy import create_policy
from ding_lite.process.pickling import pickled
from ding_lite.worker import Collector, Learner
from tests.running import config, short_config
from tests.toy_envs import Counter


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(threads, "_MOST_THREADS", 4)
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    monkeypatch.delenv("OMP_NUM_THREADS")
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_a_heavy_policy_takes_the_cores_that_others_leave_free(two_cores, monkeypatch):
    monkeypatch.setattr(threads, "_WINDOW_SECONDS", 0)
    readings = iter(enumerate(np.cumsum([0, 1.95, 0.6, 1.2, 1.8, 8])))
    monkeypatch.setattr(threads.Threads, "_reading", lambda self: tuple(own - 100 for own in next(readings)))
    with threads.torch_threads(None, is_heavy=True) as own:
        assert torch.get_num_threads() == 1
        assert [own.adapt() or torch.get_num_threads() for _ in range(5)] == [2, 1, 1, 2, 2]


@pytest.mark.slow
def test_beside_busy_programs_a_run_falls_back_to_one_thread_unless_it_is_given_a_count(two_cores):
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2 * os.cpu_count())]
    try:
        for count, expected in (None, 1), (2, 2):
            with threads.torch_threads(count, is_heavy=True) as own:
                time.sleep(0.5)
                own.adapt()
                assert torch.get_num_threads() == expected
    finally:
        for process in busy:
            process.kill()
            process.wait()


def test_the_callers_own_limit_on_threads_is_kept(two_cores):
    torch.set_num_threads(1)  # as OMP_NUM_THREADS=1 does
    with threads.torch_threads(None, is_heavy=True):
        assert torch.get_num_threads() == 1


def test_overlapping_runs_leave_logging_and_warnings_alone_and_each_hears_its_own(capsys):
    def setup():
        return logging.StreamHandler.emit, list(handler.filters), warnings.showwarning, list(warnings.filters)

    class Meet(Callback):
        """The first to start is the first to end."""

        def __init__(self, name):
            self.name = name

        def after_collect(self, run, metrics):
            started[self.name].set()
            assert (started["b"] if self.name == "a" else ended).wait(60)
            emits.append(logging.StreamHandler.emit)
            warnings.warn(f"from {self.name}", stacklevel=1)
            for _ in range(2):
                logger.warning("the caller's own")

    def run(name):
        serial_pipeline(config(Counter, steps=4, exp_name=name), callbacks=[Meet(name)])
        ended.set()

    logger, handler = logging.getLogger("caller"), logging.StreamHandler(sys.stderr)
    logger.addHandler(handler)
    started, ended, emits, before = dict(a=threading.Event(), b=threading.Event()), threading.Event(), [], setup()
    first = threading.Thread(target=run, args=["a"])
    first.start()
    started["a"].wait(60)
    run("b")
    first.join()
    logger.removeHandler(handler)
    assert setup() == before and emits == [before[0]] * 2 and capsys.readouterr().err.count("the caller's own") == 4
    assert [["from " + own in Path(name, "log/run.log").read_text() for own in "ab"] for name in "ab"] == [
        [True, False],
        [False, True],
    ]


def peak_of(work):
    """Of NumPy's and Python's memory."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_envs_data_reaches_its_workers_uncopied_whole_and_writable():
    data = np.arange(2_500_001.0)
    with SubprocessEnvManager(
        [partial(Counter, dict(data=data[1:], odd=np.ones(3, np.uint8)))] * 2, dict(num_workers=2)
    ) as manager:
        assert peak_of(manager.launch) < data.nbytes / 4
        for own in manager.get_attr("cfg"):
            assert np.array_equal(own["data"], data[1:]) and own["data"].flags.writeable and own["odd"].sum() == 3


def test_a_rollout_costs_about_its_observations_and_their_successors():
    class Wide(gymnasium.Env):
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.ones(10_000, np.float32), {}

        def step(self, action):
            return np.ones(10_000, np.float32), 0.0, False, False, {}

    with BaseEnvManager([Wide] * 8) as manager:
        manager.launch()
        policy = create_policy(
            dict(type="a2c", learn=dict(batch_size=64), model=dict(encoder_hidden_size_list=[2])), manager
        )
        learner, collector = Learner(policy, manager), Collector(manager, policy)
        assert peak_of(lambda: (learner.store(collector.collect(1024)), learner.learn())) < 2.5 * 1024 * 40_000


def test_a_nearly_empty_buffer_makes_a_small_file_and_resumes():
    keys = dict(priority=True, other=dict(replay_buffer=dict(replay_buffer_size=10**6, max_use=100)))
    serial_pipeline(short_config(steps=200, policy_keys=keys))
    serial_pipeline(short_config(steps=400, policy_keys=keys), resume=True)
    assert Path("run/ckpt/replay_buffer.npz").stat().st_size < 50_000


def test_weights_that_share_one_buffer_are_sent_once():
    with BaseEnvManager([Counter]) as manager:
        manager.launch()
        policy = create_policy(dict(type="dqn", model=dict(encoder_hidden_size_list=[64] * 10)), manager)
    for value in policy.q.state_dict(), list(policy.q.parameters()):
        assert len(packed := pickled(value)) < 1.2 * policy.optimiser.flat.nbytes
    assert all(torch.equal(a, b) and a.requires_grad for a, b in zip(pickle.loads(packed), value))
