"""Many runs of one config, each in a subfolder: seeds, or the further runs that an env asks for."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ding_lite.config.nesting import merged
from ding_lite.run.experiment import Experiment, compile_experiment


def train_many(
    config: Mapping[str, Any],
    variants: Mapping[str, Mapping[str, Any]],
    parent: Path,
    train: Callable[[Experiment, bool], object],
) -> None:
    """Train `config` in `parent/name` with each variant's keys laid over it. A run that is there already is resumed.

    `train` gets the experiment, and whether to resume it.
    """
    for name, keys in variants.items():
        train(compile_experiment(merged(config, keys), exp_name=parent / name), (parent / name).exists())
