import json
import signal
import socket
from pathlib import Path

import pytest

from ding_lite.utils.telemetry import SWITCHES
from tests.no_internet import CAN_FORBID
from tests.running import ENVIRON, result, script

needs_seccomp = pytest.mark.skipif(not CAN_FORBID, reason="only Linux can forbid a process its sockets")
# A user's shell. On a build server the libraries keep quiet by themselves, which would hide a missing switch.
USERS_ENVIRON = {name: ENVIRON[name] for name in ("PATH", "PYTHONPATH", "SYSTEMROOT") if name in ENVIRON}
FORBID = "from tests.no_internet import forbid_internet_sockets\nforbid_internet_sockets()\n"
DEFAULT_RUN = """
import os, sys

def refuse_an_unswitched_runtime(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
        os._exit(3)  # its first upload could come after a short run has ended

sys.addaudithook(refuse_an_unswitched_runtime)
from ding_lite import serial_pipeline

cfg = dict(exp_name="run", env=dict(env_id="CartPole-v1"), policy=dict(type="a2c"))
serial_pipeline(cfg, max_env_step=500).export("policy.onnx")
assert "onnxruntime" in sys.modules
"""


@pytest.mark.slow
@needs_seccomp
def test_a_default_run_and_its_export_open_no_connection():
    run = script(FORBID + DEFAULT_RUN, env=USERS_ENVIRON)
    errors = run.communicate(timeout=300)[1]
    assert run.returncode == 0, errors
    assert result()["env_step"] >= 500 and Path("run/report.html").exists()


@needs_seccomp
def test_a_connection_from_native_code_would_be_seen_and_stopped():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        program = f"import time, zmq\npeer = zmq.Context().socket(zmq.PUSH)\npeer.connect('tcp://127.0.0.1:{port}')\n"
        run = script(FORBID + program + "time.sleep(30)")
        run.communicate(timeout=60)
        assert run.returncode == -signal.SIGSYS
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_importing_the_package_sets_every_switch_that_the_user_has_not():
    program = "import json, os\nimport ding_lite.envs\nprint(json.dumps(dict(os.environ)))"
    output = script(program, env=USERS_ENVIRON | {"WANDB_ERROR_REPORTING": "true"}).communicate(timeout=60)[0]
    assert (SWITCHES | {"WANDB_ERROR_REPORTING": "true"}).items() <= json.loads(output).items()


@pytest.mark.slow
def test_the_libraries_themselves_say_that_they_are_switched_off():
    program = """
import os, ding_lite

assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"  # or the import itself could call out
import huggingface_hub.constants, mlflow.telemetry.utils, wandb.env
from ray._common.usage import usage_lib

assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY and mlflow.telemetry.utils.is_telemetry_disabled()
assert not wandb.env.error_reporting_enabled() and not usage_lib.usage_stats_enabled()
"""
    run = script(program, env=USERS_ENVIRON)
    errors = run.communicate(timeout=120)[1]
    assert run.returncode == 0, errors
