"""Callbacks that reach the envs, a time limit, trackers and notebooks."""

import json
import socket
import threading
from pathlib import Path

import pytest

from ding_lite import Callback, load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.entry import parallel_pipeline
from ding_lite.envs import EnvError
from ding_lite.experiment import trackers
from ding_lite.experiment.tracker_names import portable_name
from ding_lite.utils.errors import ConfigError
from tests.envs.managers import QUICKEST
from tests.own_problem.envs import Bonus, Pay
from tests.running import ROOT, config, metrics, result, short_config
from tests.toy_envs import Counter


class Raise(Callback):
    def __init__(self):
        self.answers = []

    def after_collect(self, run, metrics):
        self.answers.append(run.envs.call("set_rate", 1000.0))
        run.log(level=len(self.answers))


@pytest.mark.parametrize(
    ("pipeline", "manager"),
    [
        *((serial_pipeline, kind) for kind in ("base", "subprocess", "async_subprocess")),
        pytest.param(parallel_pipeline, "base", marks=pytest.mark.slow),
    ],
)
@pytest.mark.usefixtures("with_forked_roles")
def test_a_callback_reaches_the_training_envs_and_logs(pipeline, manager):
    keys = dict(manager=dict(type=manager, context=QUICKEST), wrappers=[dict(type=Bonus, amount=0.0)])
    steps = 1000 if pipeline is parallel_pipeline else 384  # a collector is some rounds ahead of the callback
    pipeline(config(Pay, "ppo", steps, env_keys=keys), callbacks=[callback := Raise()])
    last = metrics()[-1]
    assert callback.answers[:2] == [[1.0] * 4, [1000.0] * 4] and last["level"] == len(callback.answers)
    assert max(line.get("collect/return_mean", 0) for line in metrics()) > 1000 and last["eval/return_mean"] <= 4


def test_a_method_that_the_envs_lack_is_named():
    with pytest.raises(EnvError, match="set_rate"):
        serial_pipeline(short_config(), callbacks=[Raise()])


def test_a_runs_result_is_on_its_policy():
    policy = serial_pipeline(short_config())
    assert policy.result == result() == load_policy("run").result


def test_a_time_limit_ends_the_run():
    policy = serial_pipeline(config(Counter, steps=None, env_keys=dict(sleep=0.001)), max_seconds=0.5)
    assert policy.result == result()
    assert result()["reason"] == "max_seconds" and result()["wall_seconds"] >= 0.5


def test_a_time_limit_cuts_a_long_collection_short():
    slow = config(Counter, "ppo", 10**6, env_keys=dict(sleep=0.001), policy_keys=dict(collect=dict(n_sample=10**5)))
    serial_pipeline(slow | dict(max_seconds=0.5))
    assert result()["env_step"] < 1000


def test_a_resumed_run_gets_its_seconds_again():
    Path("c.json").write_text(json.dumps(short_config(steps=None)))
    assert main(["-c", "c.json", "--seconds", "1"]) == 0
    steps = result()["env_step"]
    assert main(["-c", "c.json", "--resume"]) == 0
    assert result()["reason"] == "max_seconds" and result()["env_step"] > steps


class Broken:
    def __init__(self, fails_in):
        self.fails_in = fails_in

    def __getattr__(self, name):
        def method(*arguments):
            if name == self.fails_in:
                raise ConnectionError("no route")
            if self.fails_in == "hanging":
                threading.Event().wait(30)
            return "id"

        return method


@pytest.mark.parametrize("fails_in", ["start", "log", "finish", "hanging"])
def test_a_trackers_failure_never_ends_a_run(fails_in, monkeypatch, capsys):
    monkeypatch.setitem(trackers._KINDS, "mlflow", Broken)
    monkeypatch.setattr(trackers, "CLOSING_SECONDS", 1)
    serial_pipeline(short_config(trackers=[dict(type="mlflow", fails_in=fails_in)]))
    assert result()["env_step"] == 120 and "Warning: The tracker mlflow" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("entry", "words"), [("mlfow", "Did you mean mlflow"), (dict(type="mlflow", tracking_url=""), "tracking_uri")]
)
def test_a_wrong_tracker_is_refused_before_anything_is_written(entry, words):
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(config(trackers=[entry]))
    assert not Path("run").exists()


@pytest.mark.slow
def test_mlflow_gets_one_run_across_a_resume(with_reports, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    uri = f"sqlite:///{Path.cwd()}/store.db"
    sections = dict(
        trackers=[dict(type="mlflow", tracking_uri=uri)], evaluation=dict(baselines={"1 (one)": lambda _: 1})
    )
    serial_pipeline(config(Pay, **sections), callbacks=[Raise()])
    serial_pipeline(config(Pay, steps=800, **sections), resume=True)
    client = mlflow.MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name("ding_lite").experiment_id])
    logged = sorted((each.step, each.value) for each in client.get_metric_history(run.info.run_id, "eval/return_mean"))
    assert logged == [(line["env_step"], line["eval/return_mean"]) for line in metrics() if "eval/return_mean" in line]
    assert (run.info.status, run.data.params["policy.type"]) == ("FINISHED", "dqn") and len(logged) == 3
    assert run.data.metrics[portable_name("eval/baseline/1 (one)")] == 4 and run.data.metrics["level"]
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["report.html"]


@pytest.mark.slow
def test_an_mlflow_server_that_is_down_only_warns(monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        serial_pipeline(
            short_config(trackers=dict(type="mlflow", tracking_uri=f"http://127.0.0.1:{deaf.getsockname()[1]}"))
        )
    assert result()["env_step"] == 120 and "The tracker mlflow failed" in capsys.readouterr().err


@pytest.mark.slow
def test_wandb_records_offline(with_reports, monkeypatch, capsys):
    for name in "CACHE_DIR", "CONFIG_DIR", "DATA_DIR":
        monkeypatch.setenv(f"WANDB_{name}", str(Path.cwd()))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    serial_pipeline(short_config(trackers=[dict(type="wandb", mode="offline", project="trial")]))
    (log,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert json.loads(Path("run/log/wandb.json").read_text())["id"] in log.name
    assert all(words in log.read_bytes() for words in (b"eval/return_mean", b"trial", b"CartPole-v1", b"report"))
    assert "failed" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_notebook_gets_one_display_that_updates_in_place(monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    code = (
        f"import ding_lite\npolicy = ding_lite.serial_pipeline({config(steps=None, max_seconds=7, log_level='info')})"
    )
    notebook, updates = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, *rest):
            updates.append(message["msg_type"])
            return super().process_message(message, *rest)

    outputs = Client(notebook, timeout=120).execute().cells[0].outputs
    (display,) = (output for output in outputs if output.output_type == "display_data")
    assert display.data["text/html"].startswith('<progress value="1.000">') and updates.count("update_display_data") > 3
    assert not any("steps/s" in output.get("text", "") for output in outputs)
