"""A run's config and metrics, sent on to MLflow or Weights & Biases. A tracker's failure never ends a run."""

import contextvars
import inspect
import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol, Self

from ding_lite.experiment.mlflow_tracker import MLflowTracker
from ding_lite.experiment.wandb_tracker import WandBTracker, wandb_init
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.files import write_json
from ding_lite.utils.notices import notify

CLOSING_SECONDS = 60.0  # how long the end of a run waits for its trackers
Values = Mapping[str, float]
_Queue = SimpleQueue[tuple[int, Values] | None]  # steps with their metrics, and None at the end of the run


class _Tracker(Protocol):
    def start(self, run_dir: Path, config: Mapping[str, Any], earlier_id: str | None) -> str:
        """Open a run in the tracker, or reopen the run `earlier_id`, and return its id."""

    def log(self, step: int, values: Values) -> None: ...

    def finish(self, report: Path | None, ending: BaseException | None) -> None:
        """Upload the report and close the run. `ending` is the error that ended training, if any did."""


_KINDS: dict[str, Callable[..., _Tracker]] = {"mlflow": MLflowTracker, "wandb": WandBTracker}


class Trackers:
    """The trackers in the option `trackers`. Each runs in a thread, so a slow server does not slow training."""

    def __init__(self, entries: Sequence[Any]) -> None:
        self._trackers = [_tracker_for(entry, f"trackers[{index}]") for index, entry in enumerate(entries)]
        self._queues: list[_Queue] = []
        self._threads: list[threading.Thread] = []
        self._ending: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._ending = error
        deadline = time.monotonic() + CLOSING_SECONDS
        for queue in self._queues:
            queue.put(None)
        for thread in self._threads:
            with suppress(KeyboardInterrupt):
                thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                notify(f"The tracker {thread.name} is not answering, so it lacks some metrics. metrics.jsonl has all.")

    def start(self, run_dir: Path, config: Mapping[str, Any], resumes: bool) -> None:
        seen: Counter[str] = Counter()
        for kind, tracker in self._trackers:
            name = f"{kind}{seen[kind]}" if seen[kind] else kind
            seen[kind] += 1
            queue: _Queue = SimpleQueue()
            work = (self._feed, kind, tracker, queue, run_dir / "log" / f"{name}.json", config, resumes)
            thread = threading.Thread(target=contextvars.copy_context().run, args=work, name=kind, daemon=True)
            self._queues.append(queue)
            self._threads.append(thread)
            thread.start()

    def log(self, step: int, values: Values) -> None:
        if values:
            for queue in self._queues:
                queue.put((step, values))

    def _feed(
        self,
        kind: str,
        tracker: _Tracker,
        queue: _Queue,
        id_file: Path,
        config: Mapping[str, Any],
        resumes: bool,
    ) -> None:
        """A tracker's thread: start its run, send what comes through `queue`, and finish. `id_file` keeps the id."""
        run_dir = id_file.parent.parent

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

        started = attempt(start)
        missed = []  # during an outage; they get a second try when the run ends
        for step, values in iter(queue.get, None):
            if not (started and attempt(tracker.log, step, values)):
                missed.append((step, values))
        if started or attempt(start):
            for step, values in missed:
                if not attempt(tracker.log, step, values):
                    break
            report = run_dir / "report.html"
            attempt(tracker.finish, report if report.exists() else None, self._ending)


def _tracker_for(entry: Any, where: str) -> tuple[str, _Tracker]:
    arguments = dict(entry) if isinstance(entry, Mapping) else {"type": entry}
    kind = arguments.pop("type", None)
    if not isinstance(kind, str) or kind not in _KINDS:
        hint = " TensorBoard logs are always written." if kind == "tensorboard" else did_you_mean(str(kind), _KINDS)
        raise ConfigError(f"{where} is {brief(entry)}, but its type must be one of: {', '.join(_KINDS)}.{hint}")
    _require_arguments(kind, wandb_init() if kind == "wandb" else _KINDS[kind], arguments)
    return kind, _KINDS[kind](**arguments)


def _require_arguments(kind: str, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    """Refuse an argument that `function` does not take."""
    known = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
    unknown = [key for key in arguments if key not in known]
    if unknown and not takes_any:
        hint = did_you_mean(unknown[0], known) or f" It takes: {', '.join(known)}."
        raise ConfigError(f"The tracker {kind} takes no {unknown[0]}.{hint}")
