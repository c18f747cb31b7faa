"""Logging a run to MLflow (extra `mlflow`)."""

import itertools
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ding_lite.config.describing import plain
from ding_lite.config.nesting import flattened
from ding_lite.experiment.tracker_names import portable_name, prefix_within, run_name
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.notices import inform

_PARAMS_AT_ONCE = 100
_LONGEST_PARAM = 6000


class MLflowTracker:
    """Logs to a new MLflow run. If the user has an active run, that becomes the parent and gets the metrics too."""

    def __init__(
        self,
        tracking_uri: str | os.PathLike[str] | None = None,
        experiment_name: str | None = None,
        run_name: str | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        self._mlflow: Any = import_extra("mlflow", "mlflow", "The tracker mlflow")
        self._uri = os.fspath(tracking_uri) if tracking_uri else self._mlflow.get_tracking_uri()
        is_the_users_store = self._uri == self._mlflow.get_tracking_uri()
        self._parent = self._mlflow.active_run() if is_the_users_store else None
        self._experiment = experiment_name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        # `mlflow.set_experiment` sets this variable.
        self._active_experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID") if is_the_users_store else None
        self._name = run_name
        self._tags = plain({key: str(value) for key, value in (tags or {}).items()})
        self._id = ""

    def start(self, run_dir: Path, config: Mapping[str, Any], earlier_id: str | None) -> str:
        client = self._client = self._mlflow.MlflowClient(self._uri)
        if self._parent:
            self._tags["mlflow.parentRunId"] = self._parent.info.run_id
            self._prefix_in_parent = prefix_within(self._parent.info.run_id, run_dir)
        if earlier_id and self._reopens(earlier_id):
            self._id = earlier_id
            return earlier_id
        if not self._id:  # a start that failed half-way has made one
            run = client.create_run(self._experiment_id(), tags=self._tags, run_name=self._name or run_name(run_dir))
            self._id = run.info.run_id
        params = [
            self._mlflow.entities.Param(portable_name(key), str(value)[:_LONGEST_PARAM])
            for key, value in flattened(config).items()
        ]
        for first in range(0, len(params), _PARAMS_AT_ONCE):
            client.log_batch(self._id, params=params[first : first + _PARAMS_AT_ONCE])
        return self._id

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self._log_to(self._id, "", step, values)
        if self._parent:
            self._log_to(self._parent.info.run_id, self._prefix_in_parent, step, values)

    def finish(self, report: Path | None, ending: BaseException | None) -> None:
        if ending is None:
            status = "FINISHED"
        elif isinstance(ending, KeyboardInterrupt):
            status = "KILLED"
        else:
            status = "FAILED"
        self._client.set_terminated(self._id, status)
        if report:
            self._client.log_artifact(self._id, str(report))

    def _log_to(self, run_id: str, prefix: str, step: int, values: Mapping[str, float]) -> None:
        milliseconds = round(1000 * time.time())
        metrics = [
            self._mlflow.entities.Metric(portable_name(prefix + name), value, milliseconds, step)
            for name, value in values.items()
        ]
        self._client.log_batch(run_id, metrics)

    def _reopens(self, run_id: str) -> bool:
        """Mark the run as running again. False if that run has been deleted, or is in another store."""
        try:
            self._client.update_run(run_id, status="RUNNING")
        except self._mlflow.exceptions.MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE", "INVALID_STATE"):
                raise
            return False
        return True

    def _experiment_id(self) -> str:
        """The experiment to log to, or "<name>-2" if that is deleted, since restoring it would revive its runs."""
        chosen = self._parent.info.experiment_id if self._parent else self._active_experiment_id
        if chosen and not self._experiment:
            wanted = self._client.get_experiment(chosen)
        else:
            wanted = self._experiment_named(self._experiment or "ding_lite")
        experiment = wanted
        numbers = itertools.count(2)
        while experiment.lifecycle_stage == "deleted":
            experiment = self._experiment_named(f"{wanted.name}-{next(numbers)}")
        if experiment is not wanted:
            inform(f"The MLflow experiment {wanted.name} has been deleted, so this run goes to {experiment.name}.")
        return str(experiment.experiment_id)

    def _experiment_named(self, name: str) -> Any:
        """The experiment of this name, which is created if there is none."""
        if self._client.get_experiment_by_name(name) is None:
            try:
                self._client.create_experiment(name)
            except self._mlflow.exceptions.MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # a run that started alongside was quicker
                    raise
        return self._client.get_experiment_by_name(name)
