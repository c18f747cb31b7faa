"""Independent random streams from one seed."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np


class Stream(IntEnum):
    """The independent random streams of a run, as `derive_seed`'s path. Changing a number changes every seeded run."""

    COLLECTOR = 0
    EVALUATOR = 1
    POLICY = 2
    BUFFER = 3
    GLOBAL = 4
    RECORDING = 5
    CHOICE = 6
    SCORE = 7
    RANDOM_PLAYER = 8
    COSTS = 9
    LOGS = 10


def derive_seed(seed: int, *path: int) -> int:
    """The seed of the random stream that `path`, such as (Stream.COLLECTOR, 3), names under the run's `seed`.

    The result has 31 bits, which every simulator accepts. Seeds are hashed, not counted up, so that env 1 of seed 0 is
    not env 0 of seed 1.
    """
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0] >> 1)


def generator_for_logs() -> np.random.Generator:
    """A generator that is the same in every run, for splitting and sampling a table.

    A made-up or randomised table is often drawn from `default_rng(0)`, whose numbers would give its actions away.
    """
    return np.random.default_rng(derive_seed(0, Stream.LOGS))


def seed_shared_generators(seed: int) -> None:
    """Seed the process-wide generators that are too slow to swap per env: Python's, and torch's if it is loaded."""
    random.seed(seed)
    for generator in _torch_generators():
        generator.manual_seed(seed)


@contextmanager
def shared_generators_preserved(python_too: bool = True) -> Iterator[None]:
    """Restore torch's global random state after the block, and with `python_too` that of Python's `random`."""
    python_state = random.getstate()
    torch_states = [(generator, generator.get_state()) for generator in _torch_generators()]
    try:
        yield
    finally:
        if python_too:
            random.setstate(python_state)
        for generator, state in torch_states:
            generator.set_state(state)


def _torch_generators() -> list[Any]:
    """torch's default generator for the CPU, and for each GPU once CUDA is in use. Empty unless torch is loaded."""
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    generators = [torch.default_generator]
    if torch.cuda.is_initialized():
        generators += torch.cuda.default_generators
    return generators
