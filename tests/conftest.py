import gc
import os
import signal
import sys
from contextlib import closing

import pytest

# Under nohup, or in a shell's background, these are ignored, and the programs that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
# Tests run on every core at once, where torch's threads would spend their time waiting for one another.
os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
_FOLDERS_OF_SHORT_RUNS = (
    "compat",
    "config",
    "entry",
    "experiment",
    "offline",
    "own_problem",
    "real_problems",
    "trading",
)


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run tests/devices on a real GPU, not the pretend one")


def pytest_ignore_collect(collection_path, config):
    return True if collection_path.name == "test_cuda.py" and not config.getoption("--gpu") else None


def pytest_collection_finish():
    gc.freeze()  # or each full garbage collection would walk torch's objects and all the collected tests


def pytest_runtest_setup(item):
    if os.name == "nt" and item.get_closest_marker("posix"):
        pytest.skip("Windows has no such thing")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # the command line adds its folder


@pytest.fixture(autouse=True)
def without_reports(request, monkeypatch):
    """Drawing a report takes longer than most tests' training. Tests that read one ask for `with_reports`."""
    if "with_reports" not in request.fixturenames and request.path.parent.name != "envs":
        monkeypatch.setattr("ding_lite.entry.report.write_report", lambda *arguments: None)


@pytest.fixture(autouse=True)
def without_compiling(request, monkeypatch):
    """Compiling takes longer than a short run saves by it. Slow tests and the engine's compile, as users' runs do.

    Any other test asks for `with_compiling`.
    """
    folder = request.path.parent.name
    wanted = "with_compiling" in request.fixturenames or request.node.get_closest_marker("slow")
    if not wanted and folder not in ("envs", "engine", "devices"):
        from ding_lite.engine.compiler import Compiler

        monkeypatch.setattr("ding_lite.policy.base.Compiler", lambda option: Compiler(bool(option)))


@pytest.fixture(autouse=True)
def without_syncing(monkeypatch):
    """A run waits for the disk a dozen times, which only a power cut would show."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(autouse=True)
def with_a_brief_choice(request, monkeypatch):
    """The episodes that choose and score a run's policy take longer than a short run's training, so there are fewer.

    Tests that count them, or that need the choice to be right, ask for `with_the_full_choice`.
    """
    folder = request.path.parent.name
    if "with_the_full_choice" not in request.fixturenames and folder in _FOLDERS_OF_SHORT_RUNS:
        from ding_lite.worker import choosing

        for name in "_USUAL", "_IF_UNCLEAR":
            monkeypatch.setattr(choosing, name, choosing._USUAL._replace(episodes=1))


@pytest.fixture(autouse=True)
def with_one_thread(request, monkeypatch):
    if "with_threads" not in request.fixturenames and request.path.parent.name != "envs":
        monkeypatch.setattr("ding_lite.engine.threads._MOST_THREADS", 1)


@pytest.fixture(autouse=True)
def with_seeded_networks(request):
    """A network that a test builds starts from the same weights, whichever tests ran before."""
    if request.path.parent.name != "envs":
        import torch

        torch.default_generator.manual_seed(0)


@pytest.fixture
def with_reports():
    pass


@pytest.fixture
def with_compiling():
    pass


@pytest.fixture
def with_the_full_choice():
    pass


@pytest.fixture
def with_threads(monkeypatch):
    """Torch may use every core, as in a user's process."""
    import torch

    monkeypatch.delenv("OMP_NUM_THREADS")
    torch.set_num_threads(os.cpu_count())
    yield
    torch.set_num_threads(1)


@pytest.fixture
def with_forked_roles(monkeypatch):
    from tests.parallel.starting import fork_roles

    fork_roles(monkeypatch)


@pytest.fixture(scope="session")
def warm_python():
    from tests.warm_python import WarmPython

    with closing(WarmPython()) as python:
        yield python
