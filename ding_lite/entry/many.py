"""Many runs of one config: seeds, an env's further runs, and a study's trials."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar


@dataclass(frozen=True)
class Variant:
    """One of many runs: a whole config, and the folder to run it in. A subclass can carry more to its executor."""

    name: str
    config: Mapping[str, Any]
    folder: Path


V = TypeVar("V", bound=Variant)
R = TypeVar("R", covariant=True)


class Executor(Protocol[V, R]):
    """A place where runs are made. It takes variants of the type `V`, and gives a result of the type `R` for each."""

    @property
    def has_room(self) -> bool:
        """Whether another run can start now."""

    @property
    def is_busy(self) -> bool:
        """Whether a run has been started whose result has not been taken."""

    def start(self, variant: V) -> None: ...

    def next_result(self) -> tuple[V, R]:
        """Wait for any run to end."""


def run_many(
    variants: Iterable[V | None], executor: Executor[V, R], on_result: Callable[[V, R], None] | None = None
) -> None:
    """Start each variant as soon as the executor has room, and give each result to `on_result` as it comes.

    A variant is asked for only when it can start, so a generator may choose it from the results so far. The generator
    yields None to wait for the next result. If no run is under way then, `run_many` returns.
    """
    waiting = iter(variants)
    while True:
        variant = next(waiting, None) if executor.has_room else None
        if variant is not None:
            executor.start(variant)
        elif not executor.is_busy:
            return
        else:
            variant, result = executor.next_result()
            if on_result:
                on_result(variant, result)


class InThisProcess(Generic[R]):
    """The executor that calls `run` on one variant at a time. An error in a run is raised, and so ends `run_many`."""

    def __init__(self, run: Callable[[Variant], R]) -> None:
        self._run = run
        self._ended: list[tuple[Variant, R]] = []

    @property
    def has_room(self) -> bool:
        return not self._ended

    @property
    def is_busy(self) -> bool:
        return bool(self._ended)

    def start(self, variant: Variant) -> None:
        self._ended.append((variant, self._run(variant)))

    def next_result(self) -> tuple[Variant, R]:
        return self._ended.pop()
