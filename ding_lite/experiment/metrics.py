"""`metrics.jsonl` and its TensorBoard twin. A failure to log is reported, and never ends a run."""

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from ding_lite.config.nesting import flattened, plain
from ding_lite.utils.files import replacing
from ding_lite.utils.notices import notify

Line = dict[str, Any]
_POSITION = ("env_step", "train_iter", "wall_seconds")


def read_metrics(run_dir: Path) -> list[Line]:
    path = run_dir / "metrics.jsonl"
    return [line for text in (path.read_bytes().splitlines() if path.exists() else ()) if (line := _ours(text))]


def _ours(text: bytes) -> Line | None:
    """None for a line that is blank, was torn by a kill, or was written by someone else."""
    try:
        line = json.loads(text)
        is_ours = all(type(line[key]) in (int, float) for key in _POSITION)
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return line if is_ours else None


def step_of(line: Line) -> int:
    """Where a line stands on a curve: at its env steps, or its gradient steps in a run that takes none."""
    return int(line["env_step"] or line["train_iter"])


def _position(line: Line) -> tuple[int, int]:
    return line["env_step"], line["train_iter"]


def _scalar(name: str, value: float) -> Summary:
    """tensorboardX's own `scalar` would give "x>0" and "x<0" one tag, though TensorBoard takes any text."""
    return Summary(value=[Summary.Value(tag=name.encode(errors="backslashreplace").decode(), simple_value=value)])


class MetricsLog:
    """One line for each position, (env_step, train_iter), in rising order."""

    def __init__(self, run_dir: Path, config: Mapping[str, Any], resumed_at: tuple[int, int] | None) -> None:
        self._path = run_dir / "metrics.jsonl"
        self._last: Line = {}
        self._last_offset = 0
        self._board: Any = None
        self.listeners: list[Callable[[int, Line], None]] = []  # each gets a step, and the values that are new at it
        with _reported("metrics.jsonl"):
            self._rewind(resumed_at or (-1, -1))
        with _reported("TensorBoard"):
            self._open_board(run_dir / "log", config)

    def write(self, line: Line) -> Line:
        """Returns the line as written: merged with the last one if that has the same position."""
        new = {name: value for name, value in line.items() if math.isfinite(value)}
        repeated = bool(self._last) and _position(self._last) == _position(line)
        logged = self._last if repeated else {}
        if "eval/env_step" in new:  # a parallel run's last evaluation may come right after the one before it
            logged = {name: value for name, value in logged.items() if not name.startswith(("eval/", "parallel/"))}
        self._last = new | {name: value for name, value in logged.items() if name != "wall_seconds"}
        with _reported("metrics.jsonl"), self._path.open("r+b") as file:
            file.seek(self._last_offset)
            tail = file.read()
            if repeated:  # whatever the user's code has added since is kept
                tail = b"".join(text for text in tail.splitlines(True) if not _ours(text))
            tail += b"\n" * (not tail.endswith(b"\n") and bool(tail))
            file.seek(self._last_offset)
            file.write(tail + json.dumps(self._last).encode() + b"\n")
            file.truncate()
            self._last_offset += len(tail)
        fresh = {name: value for name, value in new.items() if name not in (*_POSITION, *logged)}
        if self._board:
            with _reported("TensorBoard"):
                for name, value in fresh.items():
                    self._emit(step=step_of(line), summary=_scalar(name, value))
                self._board.flush()
        for listener in self.listeners:
            listener(step_of(line), fresh)
        return self._last

    def close(self) -> None:
        if self._board:
            with _reported("TensorBoard"):
                self._board.close()

    def _rewind(self, position: tuple[int, int]) -> None:
        """Lines past the checkpoint describe training that was lost, and will be written anew."""
        self._path.touch()
        texts, kept, size = self._path.read_bytes().splitlines(True), [], 0
        for text in texts:
            line = _ours(text)
            is_torn = (
                not line and text is texts[-1] and not text.endswith(b"\n") and b'{"env_step"'.startswith(text[:11])
            )
            if is_torn or (line and _position(line) > position):
                continue
            if line:
                self._last, self._last_offset = line, size
            kept.append(text)
            size += len(text)
        if kept != texts:
            with replacing(self._path) as file:
                file.writelines(kept)

    def _open_board(self, folder: Path, config: Mapping[str, Any]) -> None:
        # This writer is synchronous. SummaryWriter's thread would die on a full disk and then block its queue.
        earlier = len(list(folder.glob("events.out.tfevents.*")))
        self._board = EventsWriter(str(folder / "events"), f".{earlier:04}")
        if earlier:  # TensorBoard drops what it has read from this step on
            step = step_of(self._last) + 1 if self._last else 0
            self._emit(step=step, session_log=SessionLog(status=SessionLog.START))
        values = {
            key: value if isinstance(value, bool | int | float | str) else json.dumps(value)
            for key, value in flattened(plain(config)).items()
        }
        for part in summary.hparams(values, {"eval/return_mean": 0})[:2]:
            self._emit(step=step_of(self._last) + 1 if self._last else 0, summary=part)
        self._board.flush()

    def _emit(self, **content: Any) -> None:
        self._board.write_event(Event(wall_time=time.time(), **content))


@contextmanager
def _reported(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        notify(f"Logging to {what} failed, and training goes on: {type(error).__name__}: {error}")
