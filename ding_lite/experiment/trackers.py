"""A run's config and metrics, sent on to MLflow or Weights & Biases. A tracker's failure never ends a run."""

import contextvars
import inspect
import json
import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol, Self

from ding_lite.config.nesting import flattened
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.files import write_json
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.notices import notify

CLOSING_SECONDS = 60.0  # that the end of a run waits for its trackers
_MLFLOW_PARAMS_AT_ONCE = 100
_MLFLOW_LONGEST_PARAM = 6000
Values = Mapping[str, float]


class _Tracker(Protocol):
    def start(self, run_dir: Path, config: Mapping[str, Any], earlier_id: str | None) -> str: ...

    def log(self, step: int, values: Values) -> None: ...

    def finish(self, report: Path | None, ending: BaseException | None) -> None: ...


class _MLflow:
    """It uses a client of its own, so the user's active run stays as it is, and becomes this one's parent."""

    def __init__(
        self,
        tracking_uri: str | os.PathLike[str] | None = None,
        experiment_name: str | None = None,
        run_name: str | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        self._mlflow: Any = import_extra("mlflow", "mlflow", "The tracker mlflow")
        self._uri = os.fspath(tracking_uri) if tracking_uri else self._mlflow.get_tracking_uri()
        self._parent = self._mlflow.active_run() if self._uri == self._mlflow.get_tracking_uri() else None
        self._experiment = experiment_name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        is_the_users_store = self._uri == self._mlflow.get_tracking_uri()
        self._chosen = os.environ.get("MLFLOW_EXPERIMENT_ID") if is_the_users_store else None  # by `set_experiment`
        self._name, self._tags = run_name, {key: str(value) for key, value in (tags or {}).items()}

    def start(self, run_dir: Path, config: Mapping[str, Any], earlier_id: str | None) -> str:
        client = self._client = self._mlflow.MlflowClient(self._uri)
        if earlier_id and self._reopens(earlier_id):
            self._id = earlier_id
            return earlier_id
        experiment = None if self._experiment else self._parent.info.experiment_id if self._parent else self._chosen
        if experiment is None:
            found = client.get_experiment_by_name(name := self._experiment or "ding_lite")
            experiment = found.experiment_id if found else client.create_experiment(name)
        if self._parent:
            self._tags["mlflow.parentRunId"] = self._parent.info.run_id
        self._id = client.create_run(experiment, tags=self._tags, run_name=self._name or _name_of(run_dir)).info.run_id
        params = {_mlflow_name(key): str(value)[:_MLFLOW_LONGEST_PARAM] for key, value in flattened(config).items()}
        entries = [self._mlflow.entities.Param(*pair) for pair in params.items()]
        for first in range(0, len(entries), _MLFLOW_PARAMS_AT_ONCE):
            client.log_batch(self._id, params=entries[first : first + _MLFLOW_PARAMS_AT_ONCE])
        return str(self._id)

    def _reopens(self, run_id: str) -> bool:
        """False if it has been deleted, or is in another store."""
        try:
            self._client.update_run(run_id, status="RUNNING")
        except self._mlflow.exceptions.MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE", "INVALID_STATE"):
                raise
            return False
        return True

    def log(self, step: int, values: Values) -> None:
        metric, now = self._mlflow.entities.Metric, round(1000 * time.time())
        self._client.log_batch(self._id, [metric(_mlflow_name(name), x, now, step) for name, x in values.items()])

    def finish(self, report: Path | None, ending: BaseException | None) -> None:
        status = "KILLED" if isinstance(ending, KeyboardInterrupt) else "FAILED" if ending else "FINISHED"
        self._client.set_terminated(self._id, status)
        if report:
            self._client.log_artifact(self._id, str(report))


class _WandB:
    """The arguments are those of `wandb.init`."""

    def __init__(self, **arguments: Any) -> None:
        self._wandb: Any = import_extra("wandb", "wandb", "The tracker wandb")
        _require_arguments("wandb", self._wandb.init, arguments)
        self._arguments = arguments

    def start(self, run_dir: Path, config: Mapping[str, Any], earlier_id: str | None) -> str:
        ours = {"name": _name_of(run_dir), "dir": run_dir, "reinit": "create_new", "settings": {"console": "off"}}
        ours |= {} if os.environ.get("WANDB_PROJECT") else {"project": "ding_lite"}
        resumed = {"id": earlier_id, "resume": "allow"} if earlier_id else {}
        config = {**config, **self._arguments.get("config", {})}
        self._run = self._wandb.init(**ours | self._arguments | resumed | {"config": config})
        self._run.define_metric("*", step_metric="step")  # its own step may never go back, but a resumed run's does
        return str(self._run.id)

    def log(self, step: int, values: Values) -> None:
        self._run.log({**values, "step": step})

    def finish(self, report: Path | None, ending: BaseException | None) -> None:
        if report:
            self._run.log({"report": self._wandb.Html(report.read_text(encoding="utf-8"), inject=False)})
        self._run.finish(exit_code=int(ending is not None))


_KINDS: dict[str, Callable[..., _Tracker]] = {"mlflow": _MLflow, "wandb": _WandB}


class Trackers:
    """Each has a thread of its own, so that a slow server does not slow training."""

    def __init__(self, entries: Sequence[Any]) -> None:
        self._trackers = [_tracker_for(entry, f"trackers[{index}]") for index, entry in enumerate(entries)]
        self._queues: list[SimpleQueue[Any]] = []
        self._threads: list[threading.Thread] = []
        self._ending: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._ending, deadline = error, time.monotonic() + CLOSING_SECONDS
        for queue in self._queues:
            queue.put(None)
        for thread in self._threads:
            with suppress(KeyboardInterrupt):
                thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                notify(f"The tracker {thread.name} is not answering, so it lacks some metrics. metrics.jsonl has all.")

    def start(self, run_dir: Path, config: Mapping[str, Any], resumes: bool) -> None:
        kinds = [kind for kind, _ in self._trackers]
        for index, (kind, tracker) in enumerate(self._trackers):
            id_file = run_dir / "log" / f"{kind}{kinds[:index].count(kind) or ''}.json"
            self._queues.append(queue := SimpleQueue[Any]())
            work = (self._feed, kind, tracker, queue, id_file, config, resumes)
            self._threads.append(
                threading.Thread(target=contextvars.copy_context().run, args=work, name=kind, daemon=True)
            )
            self._threads[-1].start()

    def log(self, step: int, values: Values) -> None:
        for queue in self._queues if values else ():
            queue.put((step, values))

    def _feed(
        self,
        kind: str,
        tracker: _Tracker,
        queue: SimpleQueue[Any],
        id_file: Path,
        config: Mapping[str, Any],
        resumes: bool,
    ) -> None:
        def attempt(action: Callable[..., Any], *arguments: Any) -> bool:
            try:
                action(*arguments)
            except Exception as error:
                notify(f"The tracker {kind} failed, and training goes on: {type(error).__name__}: {error}")
                return False
            return True

        def start() -> None:
            earlier = json.loads(id_file.read_bytes())["id"] if resumes and id_file.exists() else None
            write_json(id_file, {"id": tracker.start(run_dir, config, earlier)})

        run_dir = id_file.parent.parent
        started = attempt(start)
        for step, values in iter(queue.get, None):
            if started:
                attempt(tracker.log, step, values)
        if started:
            attempt(tracker.finish, report if (report := run_dir / "report.html").exists() else None, self._ending)


def _tracker_for(entry: Any, where: str) -> tuple[str, _Tracker]:
    arguments = dict(entry) if isinstance(entry, Mapping) else {"type": entry}
    if not isinstance(kind := arguments.pop("type", None), str) or kind not in _KINDS:
        hint = " TensorBoard logs are always written." if kind == "tensorboard" else did_you_mean(str(kind), _KINDS)
        raise ConfigError(f"{where} is {brief(entry)}, but its type must be one of: {', '.join(_KINDS)}.{hint}")
    _require_arguments(kind, _KINDS[kind], arguments)
    return kind, _KINDS[kind](**arguments)


def _require_arguments(kind: str, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    known = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
        for key in arguments.keys() - known.keys():
            hint = did_you_mean(key, known) or f" It takes: {', '.join(known)}."
            raise ConfigError(f"The tracker {kind} takes no {key}.{hint}")


def _name_of(run_dir: Path) -> str:
    return f"{run_dir.parent.name}/{run_dir.name}" if re.fullmatch(r"(seed|fold)\d+", run_dir.name) else run_dir.name


def _mlflow_name(name: str) -> str:
    """It refuses other characters, and names that would be odd as paths."""
    return "/".join(part.strip(".") or "_" for part in re.sub(r"[^\w\-. /]", "_", name).split("/"))[:250]
