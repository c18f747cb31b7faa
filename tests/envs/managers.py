"""The managers that each test runs under. Forking is only the quickest way to many real workers."""

import os
import warnings

import numpy as np
import pytest

from ding_lite.envs import create_env_manager

QUICKEST = "spawn" if os.name == "nt" else "fork"
KINDS = {
    "base": dict(type="base"),
    "subprocess": dict(type="subprocess", num_workers=2, context=QUICKEST),
    "pipes": dict(type="subprocess", num_workers=2, context=QUICKEST, shared_memory=False),
    "async": dict(type="async_subprocess", num_workers=2, context=QUICKEST),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def launched(kind, factories, seed=0, **options):
    manager = create_env_manager(KINDS.get(kind, dict(type=kind)) | options, factories)
    manager.seed(seed)
    with warnings.catch_warnings():  # from 3.12 on, Python warns of a fork beside pytest's threads
        warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
        manager.launch()
    return manager


def play(manager, steps):
    """Step every env at least `steps` times, with action 1."""
    counts, batches = np.zeros(manager.env_num), []
    while counts.min() < steps:
        batches.append(manager.step_batch(np.ones(len(manager.ready_obs_id), int)))
        counts[batches[-1].env_id] += 1
    return batches
