"""Whole programs: how they may be written, and that they leave nothing behind however they end."""

import gc
import multiprocessing
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from ding_lite.config import ConfigError
from tests.envs.managers import launched
from tests.running import ENVIRON, WINDOWS, is_running, script, wait_until
from tests.toy_envs import Counter

PROGRAM = """
import ctypes, multiprocessing, pathlib, sys, threading, time
from gymnasium import spaces
from ding_lite.envs import BaseEnv, BaseEnvTimestep, SubprocessEnvManager
print("top level ran")

class Defined(BaseEnv):
    action_space = spaces.Discrete(3)
    def __init__(self):
        self.lock = threading.Lock()
        self.child = multiprocessing.Process(target=time.sleep, args=(600,))
        self.child.start()
    def reset(self):
        return [0.0]
    def step(self, action):
        if action[0]:
            pathlib.Path("stuck").touch()
            (time.sleep if action[0] == 1 else ctypes.PyDLL(None).sleep)(600)  # the second keeps the GIL
        return BaseEnvTimestep([1.0], 0, False, {{}})

manager = SubprocessEnvManager([lambda: Defined()] * 2, dict(num_workers=2, context={context!r}))
manager.launch()
assert manager.step_batch([0, 0]).obs.tolist() == [[1], [1]]
pathlib.Path("ready").touch()
while not pathlib.Path("go").exists():
    time.sleep(0.01)
{ending}
"""
ENDINGS = {
    "forgets close": ("", None),
    "raises": ("1 / 0", None),
    "SIGINT while an env hangs": ("manager.step_batch([0, 1])", signal.SIGINT),
    "SIGTERM while idle": ("pathlib.Path('stuck').touch(); time.sleep(600)", signal.SIGTERM),
    "SIGKILL while an env hangs": ("manager.step_batch([0, 1])", 9),
}


def assert_nothing_is_left(ending, signal_number, context):
    segments = set(Path("/dev/shm").glob("*"))
    with script(PROGRAM.format(ending=ending, context=context), stderr=None) as program:
        wait_until(Path("ready").exists)
        family = psutil.Process(program.pid).children(recursive=True)
        assert len(family) >= 4
        Path("go").touch()
        try:
            if signal_number:
                wait_until(Path("stuck").exists)
                time.sleep(0.05)
                program.kill() if WINDOWS else program.send_signal(signal_number)
            wait_until(lambda: program.poll() is not None and not any(is_running(p.pid) for p in family), seconds=5)
        finally:
            for process in [*family, program]:
                if is_running(process.pid):
                    process.kill()
    assert set(Path("/dev/shm").glob("*")) <= segments


@pytest.mark.parametrize("name", ENDINGS)
def test_no_worker_child_or_segment_outlives_the_trainer(name):
    assert_nothing_is_left(*ENDINGS[name], "spawn")


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize("context", ["fork", "forkserver"])
@pytest.mark.parametrize("name", ["forgets close", "SIGINT while an env hangs", "SIGKILL while an env hangs"])
def test_nor_with_the_other_start_methods(name, context):
    assert_nothing_is_left(*ENDINGS[name], context)


@pytest.mark.slow
@pytest.mark.posix
def test_a_worker_stuck_with_the_gil_still_dies_with_the_trainer():
    ending = "manager.step_batch([0, 2])"
    assert_nothing_is_left(ending, signal.SIGKILL, "spawn")


@pytest.mark.slow
@pytest.mark.parametrize("context", ["spawn", pytest.param("forkserver", marks=pytest.mark.posix)])
def test_a_script_needs_no_main_guard_and_may_have_no_file_at_all(context):
    Path("go").touch()
    source = PROGRAM.format(ending="manager.close()", context=context)
    for command, given in (([sys.executable, "-"], source), ([sys.executable, "script.py"], None)):
        Path("script.py").write_text(source)
        done = subprocess.run(command, input=given, capture_output=True, text=True, env=ENVIRON, timeout=60)
        assert (done.returncode, done.stdout, done.stderr) == (0, "top level ran\n", "")


def test_a_manager_that_is_dropped_takes_its_workers_along():
    launched("subprocess", [Counter] * 2)
    gc.collect()
    assert not multiprocessing.active_children()


@pytest.mark.slow
def test_a_manager_outlives_the_thread_that_launched_it():
    managers = []
    thread = threading.Thread(target=lambda: managers.append(launched("subprocess", [Counter] * 2, context="spawn")))
    thread.start()
    thread.join()
    time.sleep(3.5)
    with managers[0] as manager:
        assert manager.step_batch([0, 0]).valid.all()


@pytest.mark.parametrize("workers", [None, pytest.param(256, marks=pytest.mark.slow)])
@pytest.mark.posix
def test_256_envs_fit_under_a_limit_of_1024_open_files(workers):
    program = script(f"""
import resource
from ding_lite.envs import SubprocessEnvManager
from tests.toy_envs import Counter
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
options = dict(num_workers={workers}, context="fork" if {workers} else "spawn")
with SubprocessEnvManager([Counter] * 256, options) as manager:
    manager.launch()
    print(manager.step_batch([2] * 256).reward.sum())
""")
    assert program.communicate(timeout=120) == ("512.0\n", "")


@pytest.mark.posix
def test_too_little_shared_memory_is_reported_with_the_size_needed():
    program = script("""
import resource, numpy
from ding_lite.envs import SubprocessEnvManager
from tests.toy_envs import Counter
class Large(Counter):
    def reset(self):
        return numpy.zeros(250_000, "float32")
resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))  # refuses the allocation as a full /dev/shm does
SubprocessEnvManager([Large] * 4).launch()
""")
    error = program.communicate(timeout=60)[1].splitlines()[-1]
    assert "need 8 MB of shared memory" in error and "shared_memory=False" in error


def test_a_factory_that_cannot_be_pickled_is_explained():
    lock = threading.Lock()
    with pytest.raises(ConfigError, match=r"cannot be sent to a worker.*lock"):
        launched("subprocess", [lambda: Counter({"lock": lock})], context="spawn")


def test_workers_load_no_heavy_library():
    class Spy(Counter):
        def modules(self):
            return {"torch", "pandas", "matplotlib", "pydantic"} & sys.modules.keys()

    with launched("subprocess", [Spy], context="spawn") as manager:
        assert manager.call("modules") == [set()]


@pytest.mark.posix
def test_workers_run_without_the_calls_that_only_posix_has(monkeypatch):
    for name in ("select.poll", "os.posix_fallocate", "os.killpg", "os.setpgid", "os.sched_getaffinity"):
        monkeypatch.delattr(name)
    monkeypatch.setattr("ding_lite.process.channel._yield", None)
    with launched("subprocess", [Counter] * 2) as manager:
        assert manager.step_batch([1, 2]).reward.tolist() == [1, 2]


def test_an_env_from_a_script_keeps_its_source_in_tracebacks_and_is_told_what_workers_lack():
    program = script("""
import functools, time
from ding_lite.envs import EnvError, create_env_manager
from tests.toy_envs import Counter
@functools.cache
def load():
    return dict(sleep=0.005)
for factory in (lambda: 1 / 0, lambda: Counter(load())):
    try:
        create_env_manager(dict(type="subprocess"), [factory]).launch()
    except EnvError as error:
        print(error)
print(create_env_manager(dict(num_workers=2), [factory] * 2))
""")
    output = program.communicate(timeout=60)[0]
    assert 'script.py", line 8' in output and "lambda: 1 / 0" in output
    assert output.count("A worker does not run your script") == 1 and "works only in this process" in output
