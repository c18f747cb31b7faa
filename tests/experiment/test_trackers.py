"""Against a local MLflow store and offline W&B."""

import json
import sys
from pathlib import Path

import pytest

from ding_lite.config.describing import plain
from ding_lite.experiment import trackers
from ding_lite.experiment.metrics import MetricsLog
from ding_lite.experiment.tracker_names import portable_name
from ding_lite.experiment.trackers import Trackers

slow = pytest.mark.slow
KEY = "Jd5nWq8Tc3Yh6Kf1Gz9b"
ALIKE = ["x>0", "x<0", "x_0", "x_gt_0", "(x)", "[x]", "a//b", "a/_/b", "a*", "a?", "y" * 300 + "1", "y" * 300 + "2"]
VALUES = {name: float(index) for index, name in enumerate(ALIKE)}


def track(entry, values, folder="run"):
    Path(folder, "log").mkdir(parents=True)
    with Trackers([entry]) as tracking:
        tracking.start(Path(folder).resolve(), plain({"seed": 0, "trackers": [entry]}), resumes=False)
        tracking.log(10, values)
    return json.loads(next(Path(folder, "log").glob("*.json")).read_text())["id"]


@pytest.fixture
def mlflow(monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path.cwd()}/store.db")
    return mlflow


@pytest.fixture
def wandb(monkeypatch):
    for name in "DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR":
        monkeypatch.setenv(f"WANDB_{name}", str(Path.cwd()))
    monkeypatch.setenv("WANDB_MODE", "offline")
    import wandb

    wandb.teardown()  # or it would keep the settings that it read in an earlier test
    yield wandb
    wandb.teardown()


def test_a_name_changes_only_if_it_must_and_can_still_be_read():
    assert portable_name("eval/baseline/buy and hold-2.5") == "eval/baseline/buy and hold-2.5"
    assert portable_name("eval/x>=0").startswith("eval/x_ge_0-")
    assert len(set(map(portable_name, ALIKE))) == len(ALIKE)


def test_tensorboard_keeps_every_name_as_it_is():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    Path("log").mkdir()
    log = MetricsLog(Path(), {}, None)
    log.write(dict(env_step=1, train_iter=0, wall_seconds=0.0) | VALUES)
    log.close()
    board = EventAccumulator("log").Reload()
    assert {tag: board.Scalars(tag)[0].value for tag in board.Tags()["scalars"]} == VALUES


@pytest.mark.parametrize("failing", ["start", "log"])
def test_what_an_outage_missed_is_sent_when_the_run_ends(failing, monkeypatch):
    received, outages = [], [failing]

    class Flaky:
        def __getattr__(self, name):
            def call(*arguments):
                if name in outages:
                    raise ConnectionError(outages.pop())
                received.extend([arguments] if name == "log" else [])
                return "id"

            return call

    monkeypatch.setitem(trackers._KINDS, "mlflow", Flaky)
    with pytest.warns(UserWarning, match="mlflow failed"):
        track("mlflow", {"score": 1.0})
    assert received == [(10, {"score": 1.0})]


@slow
def test_mlflow_keeps_names_apart_and_gets_no_secret(mlflow):
    run = mlflow.get_run(track(dict(type="mlflow", tags=dict(api_key=KEY, desk="fx")), VALUES))
    assert sorted(run.data.metrics.values()) == list(VALUES.values()) and run.data.tags["desk"] == "fx"
    assert KEY.encode() not in Path("store.db").read_bytes()


@slow
def test_runs_go_to_a_successor_of_a_deleted_mlflow_experiment(mlflow, capsys):
    client = mlflow.MlflowClient()
    first = client.get_run(track("mlflow", {"score": 1.0}, "first"))
    client.delete_experiment(first.info.experiment_id)
    later = {track("mlflow", {"score": 2.0}, folder) for folder in ("second", "third")}
    successor = client.get_experiment_by_name("ding_lite-2").experiment_id
    assert {run.info.run_id for run in client.search_runs([successor])} == later
    assert client.get_experiment(first.info.experiment_id).lifecycle_stage == "deleted"
    assert "this run goes to ding_lite-2" in capsys.readouterr().out


@slow
def test_an_open_mlflow_run_gets_each_childs_metrics_and_stays_open(mlflow):
    with mlflow.start_run() as mine:
        child = track("mlflow", {"score": 1.0}, "runs/seed0")
        track("mlflow", {"score": 2.0}, "runs/seed1")
        parent = mlflow.get_run(mine.info.run_id)
    assert (parent.info.status, parent.data.metrics) == ("RUNNING", {"score": 1.0, "runs/seed1/score": 2.0})
    assert mlflow.get_parent_run(child).info.run_id == mine.info.run_id


@slow
def test_an_open_wandb_run_gets_every_metric_apart_and_stays_open(wandb):
    with wandb.init(config=dict(seed=7)) as mine:
        mine.log({"step": -1})
        assert track("wandb", VALUES | {"step": 50.0}, "runs/seed0") == mine.id
        track("wandb", {"x>0": 60.0}, "runs/seed1")
        mine.log({"afterwards": 70})
        summary = {name: mine.summary[name] for name in mine.summary.keys() if not name.startswith("_")}  # noqa: SIM118
        assert (mine.config["seed"], mine.config["ding_lite"]["seed"]) == (7, 0)
    assert (summary.pop("step"), summary.pop("ding_lite/step"), summary["runs/seed1/x>0"]) == (-1, 10, 60)
    assert sorted(summary.values()) == [*VALUES.values(), 50, 60, 70]


@slow
def test_wandb_gets_no_secret_from_the_config_or_the_command_line(wandb, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["ding-lite", "--set", f"env.api_key={KEY}"])
    track(dict(type="wandb", config=dict(api_key=KEY), settings=wandb.Settings(quiet=True)), {"score": 1.0})
    wandb.teardown()
    written = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert any(b"score" in content for content in written.values())
    assert [path for path in written if KEY.encode() in written[path]] == []
