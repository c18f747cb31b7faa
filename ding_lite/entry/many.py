"""Many runs of one config: seeds, an env's further runs, and a study's trials."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

R = TypeVar("R", covariant=True)


@dataclass(frozen=True)
class Variant:
    name: str
    config: Mapping[str, Any]
    folder: Path


class Executor(Protocol[R]):
    """Where runs are made. `R` is what comes of one."""

    @property
    def has_room(self) -> bool:
        """Whether it can start another run now."""

    @property
    def is_busy(self) -> bool:
        """Whether a run has been started whose result has not been taken."""

    def start(self, variant: Variant) -> None: ...

    def next_result(self) -> tuple[Variant, R]:
        """Wait for any run to end."""


def run_many(
    variants: Iterable[Variant | None], executor: Executor[R], on_result: Callable[[Variant, R], None] | None = None
) -> None:
    """Start each variant as soon as the executor has room, and give each result to `on_result` as it comes.

    A variant is asked for only when it can start, so a generator may choose it from the results so far. It yields None
    to wait for the next result.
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
    """One run at a time. An error in a run ends them all."""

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
