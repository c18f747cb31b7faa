"""What lasts for the whole of one pipeline call: its console, its signal handling, and its hold on the run folder."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from ding_lite.config.reading import refuse_while_reading
from ding_lite.experiment.console import Console
from ding_lite.experiment.run_folder import RunFolder
from ding_lite.utils.resources import explaining_lack_of_memory
from ding_lite.utils.seeding import shared_generators_preserved
from ding_lite.worker.interrupts import Interrupts

HowToResume = Callable[[Path], str] | None
"""From a run's folder, the command or call that resumes it. None for a run that is a part of another."""
_is_open = ContextVar("session is open", default=False)


@dataclass
class Session:
    console: Console
    interrupts: Interrupts
    stack: ExitStack  # closes the folder, the metrics and the trackers when the call ends
    started: float  # in `perf_counter` time
    folder: RunFolder | None = None  # locked; a new run has none until it has proved able to start
    what_is_saved: str | None = None  # once training has ended or failed, as a sentence without its full stop
    has_a_report: bool = False

    def lock(self, path: Path) -> RunFolder:
        self.folder = self.stack.enter_context(RunFolder(path))
        return self.folder


@contextmanager
def open_session(log_level: str) -> Iterator[Session]:
    refuse_while_reading()
    console, started = Console(log_level), perf_counter()
    with ExitStack() as stack:
        stack.callback(_is_open.reset, _is_open.set(True))
        interrupts = stack.enter_context(Interrupts())
        stack.enter_context(console.saying_each_notice_once())
        stack.enter_context(shared_generators_preserved())
        with explaining_lack_of_memory():
            yield Session(console, interrupts, stack, started)


def is_inside_a_run() -> bool:
    """Whether a pipeline call is under way in this thread, as it is in a callback or in an env's `after_run`."""
    return _is_open.get()
