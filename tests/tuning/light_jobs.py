"""Jobs for a pool's workers. They load no torch, so a worker starts quickly."""

import os
import pickle
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil

from ding_lite.tuning.records import TrialOutcome


def job(function, *arguments):
    return pickle.dumps(partial(function, *arguments))


def run_job(packed_job):
    return TrialOutcome("finished", pickle.loads(packed_job)())


def wait_for_file(name):
    while not Path(name).exists():
        time.sleep(0.01)


def hang_with_helpers():
    """Step an env in a worker and start a program, as a simulator is. List all their ids in `pids`, and hang."""
    from ding_lite.envs import SubprocessEnvManager
    from tests.own_problem.envs import Pay

    envs = SubprocessEnvManager([Pay])
    envs.launch()
    envs.step({0: 1})
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
    pids = [os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))]
    Path("pids.part").write_text(" ".join(map(str, pids)))
    Path("pids.part").rename("pids")
    time.sleep(100)
