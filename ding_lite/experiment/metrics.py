"""Writes a run's metrics to `metrics.jsonl` and to TensorBoard. A failure to log is reported, and never ends a run."""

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

from ding_lite.config.describing import plain
from ding_lite.config.nesting import flattened
from ding_lite.utils.files import replacing
from ding_lite.utils.notices import notify

Line = dict[str, Any]
"""One line of `metrics.jsonl`: `env_step`, `train_iter`, `wall_seconds`, and metrics by name."""
_POSITION = ("env_step", "train_iter", "wall_seconds")


def read_metrics(run_dir: Path) -> list[Line]:
    path = run_dir / "metrics.jsonl"
    if not path.exists():
        return []
    lines = map(_parsed, path.read_bytes().splitlines())
    return [line for line in lines if line is not None]


def _parsed(text: bytes) -> Line | None:
    """The metrics in one line of the file. None if it is blank, was cut off by a kill, or is another program's."""
    try:
        line = json.loads(text)
        has_position = all(type(line[key]) in (int, float) for key in _POSITION)
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return line if has_position else None


def _is_cut_off(text: bytes) -> bool:
    """Whether the file's last line is the start of a line of metrics whose writing was interrupted."""
    opening = b'{"env_step"'
    return _parsed(text) is None and not text.endswith(b"\n") and opening.startswith(text[: len(opening)])


def step_of(line: Line) -> int:
    """Where a line stands on a curve: at its env steps, or its gradient steps in a run that takes none."""
    return int(line["env_step"] or line["train_iter"])


def _position(line: Line) -> tuple[int, int]:
    return line["env_step"], line["train_iter"]


def _scalars(values: Mapping[str, float]) -> Summary:
    """One summary, tagged with exactly these names. tensorboardX's `scalar` would give "x>0" and "x<0" the same tag."""
    scalars = Summary()
    for name, value in values.items():
        scalars.value.add(tag=name.encode(errors="backslashreplace").decode(), simple_value=value)
    return scalars


class MetricsLog:
    """The writer of a run's metrics. It keeps one line for each position, (env_step, train_iter), in rising order."""

    def __init__(self, run_dir: Path, config: Mapping[str, Any], resumed_at: tuple[int, int] | None) -> None:
        self._path = run_dir / "metrics.jsonl"
        self._last: Line = {}
        self._last_offset = 0  # where the last line starts in the file, in bytes
        self._board: Any = None  # tensorboardX's EventsWriter
        self.listeners: list[Callable[[int, Line], None]] = []  # each gets a step, and the values that are new at it
        with _reported("metrics.jsonl"):
            self._rewind(resumed_at or (-1, -1))
        with _reported("TensorBoard"):
            self._open_board(run_dir / "log", config)

    def write(self, line: Line) -> Line:
        """Log and return the finite values of `line`, merged with the last line if that has the same position."""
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
                tail = b"".join(text for text in tail.splitlines(True) if not _parsed(text))
            if tail and not tail.endswith(b"\n"):
                tail += b"\n"
            file.seek(self._last_offset)
            file.write(tail + json.dumps(self._last).encode() + b"\n")
            file.truncate()
            self._last_offset += len(tail)
        fresh = {name: value for name, value in new.items() if name not in (*_POSITION, *logged)}
        if self._board:
            with _reported("TensorBoard"):
                self._emit(step=step_of(line), summary=_scalars(fresh))
                self._board.flush()
        for listener in self.listeners:
            listener(step_of(line), fresh)
        return self._last

    def close(self) -> None:
        if self._board:
            with _reported("TensorBoard"):
                self._board.close()

    def _rewind(self, position: tuple[int, int]) -> None:
        """Drop the lines past `position`, the checkpoint's: they describe training that was lost."""
        self._path.touch()
        texts = self._path.read_bytes().splitlines(keepends=True)
        whole = texts[:-1] if texts and _is_cut_off(texts[-1]) else texts
        kept = []
        size = 0
        for text in whole:
            line = _parsed(text)
            if line:
                if _position(line) > position:
                    continue
                self._last = line
                self._last_offset = size
            kept.append(text)
            size += len(text)
        if kept != texts:
            with replacing(self._path) as file:
                file.writelines(kept)

    def _open_board(self, folder: Path, config: Mapping[str, Any]) -> None:
        # This writer is synchronous. SummaryWriter's thread would die on a full disk and then block its queue.
        earlier = len(list(folder.glob("events.out.tfevents.*")))
        self._board = EventsWriter(str(folder / "events"), f".{earlier:04}")
        next_step = step_of(self._last) + 1 if self._last else 0
        if earlier:  # TensorBoard drops what it has read from this step on
            self._emit(step=next_step, session_log=SessionLog(status=SessionLog.START))
        values = {
            key: value if isinstance(value, bool | int | float | str) else json.dumps(value)
            for key, value in flattened(plain(config)).items()
        }
        experiment, session_start, _ = summary.hparams(values, {"eval/return_mean": 0})
        self._emit(step=next_step, summary=experiment)
        self._emit(step=next_step, summary=session_start)
        self._board.flush()

    def _emit(self, **content: Any) -> None:
        self._board.write_event(Event(wall_time=time.time(), **content))


@contextmanager
def _reported(what: str) -> Iterator[None]:
    """Turn any error in the block into a warning that logging to `what` failed."""
    try:
        yield
    except Exception as error:
        notify(f"Logging to {what} failed, and training goes on: {type(error).__name__}: {error}")
