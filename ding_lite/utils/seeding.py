"""Independent random streams from one seed."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np


class Stream(IntEnum):
    """Who draws from a stream. Changing a number changes every seeded run."""

    COLLECTOR = 0
    EVALUATOR = 1
    POLICY = 2
    BUFFER = 3
    GLOBAL = 4
    RECORDING = 5
    CHOICE = 6
    SCORE = 7
    RANDOM_PLAYER = 8


def derive_seed(seed: int, *path: int) -> int:
    """The seed of the child `path` of `seed`. It has 31 bits, which every simulator accepts.

    Children are hashed, not counted up, so that env 1 of seed 0 is not env 0 of seed 1.
    """
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0] >> 1)


def seed_shared_generators(seed: int) -> None:
    """Seed the process-wide generators that are too slow to swap per env: Python's, and torch's if it is loaded."""
    random.seed(seed)
    for generator in _torch_generators():
        generator.manual_seed(seed)


@contextmanager
def shared_generators_preserved(python_too: bool = True) -> Iterator[None]:
    """Undo whatever the block does to the generators of `seed_shared_generators`."""
    python_state, torch_states = random.getstate(), [(each, each.get_state()) for each in _torch_generators()]
    try:
        yield
    finally:
        if python_too:
            random.setstate(python_state)
        for generator, state in torch_states:
            generator.set_state(state)


def _torch_generators() -> list[Any]:
    """The CPU's, and each GPU's once CUDA is in use."""
    if not (torch := sys.modules.get("torch")):
        return []
    return [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]
