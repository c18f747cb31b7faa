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
    """The caller must give the list to `run_checks`."""
    checks: list[Check] = []
    token = _deferred.set(checks)
    try:
        yield checks
    finally:
        _deferred.reset(token)


def run_checks(checks: list[Check]) -> None:
    """While all pass, this waits for the GPU once."""
    if checks and not torch.stack([each.passed for each in checks]).all():
        for each in checks:
            if not each.passed:
                each.on_failure()
