"""Checks on tensors within a function that may become a CUDA graph, where no value can be read until it has run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor


class Check(NamedTuple):
    passed: Tensor  # one bool
    on_failure: Callable[[], None]  # it may read tensors, and raises the error


_deferred: ContextVar[list[Check] | None] = ContextVar("deferred", default=None)


def check(passed: Tensor, on_failure: Callable[[], None]) -> None:
    """Call `on_failure` unless `passed` is true: at once, or within `deferring_checks` when the function has run."""
    deferred = _deferred.get()
    if deferred is not None:
        deferred.append(Check(passed, on_failure))
    elif not passed:
        on_failure()


@contextmanager
def deferring_checks() -> Iterator[list[Check]]:
    """Within this context, `check` only adds to the yielded list, which the caller must pass to `run_checks`."""
    checks: list[Check] = []
    token = _deferred.set(checks)
    try:
        yield checks
    finally:
        _deferred.reset(token)


def run_checks(checks: list[Check]) -> None:
    """Call `on_failure` of each check that failed. If all passed, this waits for the GPU only once."""
    if checks and not torch.stack([deferred.passed for deferred in checks]).all():
        for deferred in checks:
            if not deferred.passed:
                deferred.on_failure()
