"""A real cluster of two nodes, on loopback."""

import json
import os
import secrets
from pathlib import Path
from types import SimpleNamespace

import pytest

from ding_lite.parallel.ray_launcher import RayLauncher
from tests.running import ENVIRON, metrics, result, script

pytestmark = pytest.mark.slow
LOOPBACK = dict(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
AUTHENTICATED = dict(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))  # as in the docs' recipe

ENV = """
import os
from pathlib import Path

from tests.toy_envs import Guess


class Local(Guess):
    def __init__(self, folder):
        super().__init__()
        Path(folder, f"made by {os.getpid()}").write_text(__file__)
        if "mine" not in Path(__file__).parts:
            assert not Path(__file__).with_name(".env").exists()
"""
PROGRAM = """
import os, sys, tempfile, threading
from pathlib import Path

from ray.cluster_utils import Cluster

from ding_lite import Callback
from ding_lite.config import ConfigError
from ding_lite.entry import parallel_pipeline, tune
from tests.lm import tiny
from tests.running import config

node = dict(node_ip_address="127.0.0.1", object_store_memory=80 * 2**20)
cluster = Cluster(initialize_head=True, head_node_args=dict(num_cpus=2, include_dashboard=False, **node))
try:
    second = cluster.add_node(num_cpus=2, resources=dict(envs=2), **node)
    sys.path.append("mine")  # which no node has on its path
    from my_env import Local

    class Outage(Callback):
        replaced_at = None

        def after_collect(self, run, metrics):
            global second
            if second and run.env_step > 500:
                cluster.add_node(num_cpus=2, resources=dict(envs=2), **node)
                cluster.remove_node(second, allow_graceful=False)
                second = None
            if not self.replaced_at and len(list(Path().glob("made by *"))) == 7:
                self.replaced_at = run.env_step
            if self.replaced_at and run.env_step > self.replaced_at + 2000:
                run.stop()

    ray = dict(launcher="ray", address=cluster.address, collectors=2, learners=2)
    ray["collector"] = dict(resources=dict(envs=1))
    cfg = config(Local, "dqn", 10**6, env_keys=dict(folder=os.getcwd()), parallel=ray)
    try:
        parallel_pipeline(cfg | dict(parallel=ray | dict(evaluator=dict(gpus=1))))
    except ConfigError as error:
        print(error)
    parallel_pipeline(cfg, callbacks=[Outage()])
    study = config(Local, exp_name="study", tune=dict(seeds=2, workers=2))
    study["env"]["folder"] = tempfile.mkdtemp(dir=os.getcwd())
    tune(study | dict(parallel=dict(launcher="ray", address=cluster.address)), trials=3)
    language = tiny.config(steps=5, lora={}) | dict(exp_name="language")
    parallel_pipeline(language | dict(parallel=ray | dict(collectors=1, learners=1)))
finally:
    cluster.shutdown()
"""


def test_a_run_ships_its_env_and_outlives_its_collectors_node_and_a_misfit_is_refused():
    Path("mine/my_env").mkdir(parents=True)
    Path("mine/my_env/__init__.py").write_text(ENV)
    Path("mine/my_env/.env").write_text("which must stay here")
    # Without this file in its home, Ray's head asks the clouds' metadata addresses, even with its usage reports off.
    Path("ray_bootstrap_config.yaml").write_text("max_workers: 0")
    run = script(PROGRAM, env=ENVIRON | LOOPBACK | AUTHENTICATED | dict(HOME=os.getcwd()))
    output, errors = run.communicate(timeout=300)
    assert run.returncode == 0, errors
    assert "cannot fit this run: the evaluator needs {'CPU': 1.0, 'GPU': 1.0}" in output
    assert "collector 0 is being replaced" in errors and "collector 1 is being replaced" in errors
    assert metrics()[-1]["parallel/restarts"] == 2 and result()["eval_value"] == 5
    assert result("language")["train_iter"] == 5
    sources = [path.read_text() for path in Path().glob("made by *") if path.name != f"made by {run.pid}"]
    assert len(sources) == 6 and not any(source.startswith(("mine", f"{os.getcwd()}/mine")) for source in sources)
    trials = json.loads(Path("study/tuning.json").read_text())["trials"]
    assert [trial["state"] for trial in trials] == ["finished"] * 3 and not Path("study/trials").exists()


def test_a_role_whose_result_ray_has_lost_track_of_counts_as_lost_and_is_still_killed():
    def wait(*_, **__):
        raise ValueError("An application is trying to access a Ray object whose owner is unknown")

    killed, launcher = [], RayLauncher.__new__(RayLauncher)
    launcher._ray = SimpleNamespace(wait=wait, kill=killed.append, exceptions=SimpleNamespace(RayError=RuntimeError))
    role = SimpleNamespace(actor="the actor", run_result="its result")
    assert launcher.ending(role).startswith("was lost (ValueError)")
    launcher.stop([role], gently=True)
    assert killed == ["the actor"]
