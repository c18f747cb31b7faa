"""Independent random streams from one seed."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """Who draws from a stream. Changing a number changes every seeded run."""

    COLLECTOR = 0
    EVALUATOR = 1
    POLICY = 2
    BUFFER = 3
    GLOBAL = 4
    RECORDING = 5


def derive_seed(seed: int, *path: int) -> int:
    """The seed of the child `path` of `seed`. It has 31 bits, which every simulator accepts.

    Children are hashed, not counted up, so that env 1 of seed 0 is not env 0 of seed 1.
    """
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0] >> 1)


def seed_shared_generators(seed: int) -> None:
    """Seed the process-wide generators that are too slow to swap per env: Python's, and torch's if it is loaded."""
    random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextmanager
def shared_generators_preserved(python_too: bool = True) -> Iterator[None]:
    """Undo whatever the block does to the generators of `seed_shared_generators`."""
    torch = sys.modules.get("torch")
    python_state, torch_state = random.getstate(), torch.get_rng_state() if torch else None
    try:
        yield
    finally:
        if python_too:
            random.setstate(python_state)
        if torch:
            torch.set_rng_state(torch_state)
